"""Ctrl+C and SIGTERM during a run."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from hone_ray.executors.base import Executor
from hone_ray.executors.interruption import STOPS, TERMINATED, Deadline, Interrupted, signal_main_thread, undo_in_fork
from hone_ray.executors.sweeper import sweep_all

_STUCK = 4.0  # seconds after SIGTERM at which the process ends, whatever it is stuck in, unless evaluations clean up
_OWN_END = 1.0  # seconds that the driver gets beyond their grace


class Signals:
    """Notes a signal for the driver, and breaks into code only where the driver allows it."""

    def __init__(self, grace: float) -> None:
        self._grace = grace
        self._executor = Executor()
        self._deferred = self._passed_on = False  # a signal waits for a training to save; the executor knows of one
        self.on_sigterm: Callable[[], None] = lambda: None  # called in another thread, even if this one is stuck
        self.is_storing: Callable[[], bool] = lambda: False  # whether saved files are on their way to a bucket
        self.caught: int | None = None
        self.breakable: tuple[int, ...] = ()
        self.guarded = False  # an exception now could leave the table half changed, unless the code is breakable
        self.presses = 0  # of Ctrl+C
        self._before: dict[int, Any] = {}
        self._restored = False

    def watch(self, executor: Executor) -> None:
        self._executor = executor

    def install(self) -> None:
        """Call it again after anything that replaces handlers, as starting Ray does."""
        if threading.current_thread() is not threading.main_thread():
            return
        if not self._before:
            heard, self._wakeup = socket.socketpair()
            self._wakeup.setblocking(False)
            self._their_wakeup = signal.set_wakeup_fd(self._wakeup.fileno(), warn_on_full_buffer=False)
            threading.Thread(target=self._watch, args=(heard,), daemon=True).start()
            undo_in_fork.append(self.restore)
        for number in STOPS:
            self._before.setdefault(number, signal.signal(number, self._handle))

    def restore(self) -> None:
        if self.restore in undo_in_fork:
            undo_in_fork.remove(self.restore)
            self._restored = True
            signal.set_wakeup_fd(self._their_wakeup)
            self._wakeup.close()
            for number, handler in self._before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def pass_on(self) -> None:
        """Once the run is saved, call the handler that the script had for the signal. Ray's would only exit."""
        handler = self._before.get(self.caught or 0)
        package = str(getattr(handler, "__module__", "")).partition(".")[0]
        if callable(handler) and handler is not signal.default_int_handler and package != "ray":
            handler(self.caught, sys._getframe())

    def press(self) -> None:
        """Act as Ctrl+C does, if no signal has come yet. Any thread may call this."""
        if not self.caught:
            self.caught = signal.SIGINT
            if self._before:
                signal_main_thread(signal.SIGINT)
            else:
                self._executor.pause()

    def allow(self, numbers: tuple[int, ...]) -> None:
        """Raise Interrupted for these signals, also for one that has come already, until `breakable` is emptied."""
        self.breakable = numbers
        if self.caught in numbers:
            self.breakable = ()
            raise Interrupted

    def _handle(self, number: int, _frame: Any) -> None:
        reminder = self._deferred and self._executor.is_overdue
        if self.caught != signal.SIGTERM:
            self.caught = number
            self.presses += number == signal.SIGINT and not reminder
        self._deferred = bool(self.breakable) and self.presses < 2 and self._executor.defers(number)
        if self._deferred:
            return
        if not self._passed_on:
            self._passed_on = True
            self._executor.interrupt()
        if self.caught == signal.SIGINT and self.presses > (2 if self.guarded and not self.breakable else 1):
            raise KeyboardInterrupt
        self.allow(self.breakable)

    def _watch(self, heard: socket.socket) -> None:
        """Python's handlers wait while the main thread is in C, as in a call to a Ray that has died. This does not.

        The recorder's threads have written all results by the deadline.
        """
        with heard:
            while number := heard.recv(1):
                if self._their_wakeup >= 0:  # asyncio's handlers depend on it
                    with contextlib.suppress(OSError):
                        os.write(self._their_wakeup, number)
                if number[0] == signal.SIGTERM:
                    break
            if number:
                threading.Thread(target=self.on_sigterm, daemon=True).start()
                deadline = Deadline(max(self._grace + _OWN_END, _STUCK), _STUCK)
                while not deadline.passed(Interrupted.unwinding > 0 or self._executor.cleaning or self.is_storing()):
                    time.sleep(0.05)  # with the socket open, since a wrapper such as uv sends the signal again
                # A script that has caught the SystemExit lives on. One whose exit hangs in Ray's clean-up does not.
                if not (self._restored and threading.main_thread().is_alive()):
                    sweep_all()
                    os._exit(TERMINATED)
