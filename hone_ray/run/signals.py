"""Ctrl+C and SIGTERM during a run."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from typing import Any

from hone_ray.executors.sweeper import sweep_all

STOPS = (signal.SIGINT, signal.SIGTERM)
TERMINATED = 128 + signal.SIGTERM
_DEADLINE = 3.0  # seconds after SIGTERM at which the process ends, whatever it is stuck in

_installed: list[Signals] = []


class Interrupted(BaseException):
    """Unwinds the objective. It is no KeyboardInterrupt, which some libraries catch to return half-done work."""


class Signals:
    """Notes a signal for the driver, and breaks into code only where the driver allows it."""

    def __init__(self) -> None:
        self.on_signal: Callable[[], None] = lambda: None
        self.caught: int | None = None
        self.breakable: tuple[int, ...] = ()
        self.guarded = False  # an exception now could leave the table half changed, unless the code is breakable
        self.presses = 0  # of Ctrl+C
        self._before: dict[int, Any] = {}
        self._restored = False

    def install(self) -> None:
        """Call it again after anything that replaces handlers, as starting Ray does."""
        if threading.current_thread() is not threading.main_thread():
            return
        if not self._before:
            heard, self._bell = socket.socketpair()
            self._bell.setblocking(False)
            self._their_bell = signal.set_wakeup_fd(self._bell.fileno(), warn_on_full_buffer=False)
            threading.Thread(target=self._watch, args=(heard,), daemon=True).start()
            _installed.append(self)
        for number in STOPS:
            self._before.setdefault(number, signal.signal(number, self._handle))

    def restore(self) -> None:
        if self in _installed:
            _installed.remove(self)
            self._restored = True
            signal.set_wakeup_fd(self._their_bell)
            self._bell.close()
            for number, handler in self._before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def allow(self, numbers: tuple[int, ...]) -> None:
        """Raise Interrupted for these signals, also for one that has come already, until `breakable` is emptied."""
        self.breakable = numbers
        if self.caught in numbers:
            self.breakable = ()
            raise Interrupted

    def _handle(self, number: int, _frame: Any) -> None:
        if self.caught is None:
            self.on_signal()
        if self.caught != signal.SIGTERM:
            self.caught = number
            self.presses += number == signal.SIGINT
        if self.caught == signal.SIGINT and self.presses > (2 if self.guarded and not self.breakable else 1):
            raise KeyboardInterrupt
        self.allow(self.breakable)

    def _watch(self, heard: socket.socket) -> None:
        """Python's handlers wait while the main thread is in C, as in a call to a Ray that has died. This does not.

        The recorder's threads have written all results by the deadline.
        """
        with heard:
            while (number := heard.recv(1)) and number[0] != signal.SIGTERM:
                if self._their_bell >= 0:  # asyncio's handlers depend on it
                    with contextlib.suppress(OSError):
                        os.write(self._their_bell, number)
            if number:
                time.sleep(_DEADLINE)  # with the socket open, since a wrapper such as uv sends the signal again
                # A script that has caught the SystemExit lives on. One whose exit hangs in Ray's clean-up does not.
                if not (self._restored and threading.main_thread().is_alive()):
                    sweep_all()
                    os._exit(TERMINATED)


# A fork, such as a worker of a pool in the objective, must die of SIGTERM as usual, and not ring its parent's bell.
_masks = threading.local()


def _before_fork() -> None:
    _masks.before = signal.pthread_sigmask(signal.SIG_BLOCK, STOPS if _installed else ())


def _after_fork() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _masks.before)


def _in_fork() -> None:
    while _installed:
        _installed[-1].restore()
    _after_fork()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_fork)
