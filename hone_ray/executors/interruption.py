"""How an evaluation is asked to stop, and how long it may take over that."""

import os
import signal
import threading
import time
from collections.abc import Callable
from typing import Any, ClassVar

STOPS = (signal.SIGINT, signal.SIGTERM)
TERMINATED = 128 + signal.SIGTERM  # the exit status
PATIENCE = 2.5  # seconds for which an evaluation may ignore the request, as it does inside C code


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


def on_sigterm(note: Callable[[], None], notify: Callable[[bool], None] = lambda cleaning: None) -> Any:
    """In a worker: call `note` and raise Interrupted at SIGTERM. Returns the handler that was there."""

    def stop(*_: Any) -> None:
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
