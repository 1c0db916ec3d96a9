"""How an evaluation is asked to stop, and how long it may take over that."""

import _thread
import os
import signal
import threading
import time
from collections.abc import Callable
from typing import Any, ClassVar

STOPS = (signal.SIGINT, signal.SIGTERM)
TERMINATED = 128 + signal.SIGTERM  # the exit status
PATIENCE = 2.5  # seconds for which an evaluation may ignore the request, as it does inside C code
_FOR_REPORT = 0.8  # the share of the grace in which a training may reach a report; the rest is to clean up


class Interrupted(BaseException):
    """Unwinds the objective. It is no KeyboardInterrupt, which some libraries catch to return half-done work.

    It exists for as long as `finally` and `except` blocks deal with it, which tells an objective that is cleaning up
    from one that has swallowed it.
    """

    unwinding: ClassVar[int] = 0

    def __init__(self, notify: Callable[[bool], None] = lambda cleaning: None) -> None:
        self._notify = notify
        Interrupted.unwinding += 1
        notify(True)

    def __del__(self) -> None:
        Interrupted.unwinding -= 1
        self._notify(False)


class Paused(Interrupted):
    """Unwinds a training that has saved its state."""


class Pause:
    """A stop that waits for a training's next report, where that can save. `notify` is told when `able` changes."""

    def __init__(self, grace: float, notify: Callable[[bool], None] = lambda able: None) -> None:
        self._wait, self._notify, self._able = _FOR_REPORT * grace, notify, False
        self.asked = self.saving = self.overdue = self._timed = False

    @property
    def able(self) -> bool:
        """Whether the running evaluation has shown that it can save."""
        return self._able

    @able.setter
    def able(self, able: bool) -> None:
        if able != self._able:
            self._able = able
            self._notify(able)

    def defers(self, number: int) -> bool:
        """For a signal's handler: whether to leave the evaluation alone for now. If no report comes, it comes again."""
        if self.overdue or not (self._able and self._wait):
            return False
        self.asked = True
        if not self._timed:
            self._timed = True
            _thread.start_new_thread(self._remind, (number,))  # `threading` takes locks, which a handler must not
        return True

    def _remind(self, number: int) -> None:
        due = time.monotonic() + self._wait
        while self._able and (self.saving or time.monotonic() < due):
            time.sleep(0.02)
        self._timed = False
        if self._able:
            self.overdue = True
            signal_main_thread(number)


def signal_main_thread(number: int) -> None:
    """Only a signal that is sent to the main thread itself is sure to break into its system calls."""
    signal.pthread_kill(threading.main_thread().ident or 0, number)


def on_sigterm(
    defers: Callable[[int], bool], note: Callable[[], None], notify: Callable[[bool], None] = lambda cleaning: None
) -> Any:
    """In a worker: at SIGTERM, unless it is deferred, call `note` and raise Interrupted. Returns the former handler."""

    def stop(*_: Any) -> None:
        if defers(signal.SIGTERM):
            return
        note()
        if not Interrupted.unwinding:  # a second one must not cut the cleaning short
            raise Interrupted(notify)

    undo_in_fork[:] = [lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL)]
    return signal.signal(signal.SIGTERM, stop)


class Deadline:
    """The time that something gets to stop: `patience` seconds since it last cleaned up, and `grace` in all."""

    def __init__(self, grace: float, patience: float = PATIENCE) -> None:
        self._began = self._cleaned = time.monotonic()
        self._grace, self._patience = grace, patience

    def passed(self, cleaning: bool) -> bool:
        now = time.monotonic()
        if cleaning:
            self._cleaned = now
        return now >= min(self._cleaned + self._patience, self._began + self._grace)


# A fork, such as a worker of a pool in the objective, must die of SIGTERM as usual. So signals wait until these have
# removed our handlers, the last one first.
undo_in_fork: list[Callable[[], Any]] = []
_masks = threading.local()


def _before_fork() -> None:
    _masks.before = signal.pthread_sigmask(signal.SIG_BLOCK, STOPS if undo_in_fork else ())


def _after_fork() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _masks.before)


def _in_fork() -> None:
    for undo in reversed(undo_in_fork[:]):
        undo()
    undo_in_fork.clear()
    _after_fork()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_fork)
