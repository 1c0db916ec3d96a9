"""Ctrl+C and SIGTERM during a run."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable
from typing import Any


class Interrupted(BaseException):
    """Unwinds the objective. It is no KeyboardInterrupt, which some libraries catch to return half-done work."""


class Signals:
    """Notes a signal for the driver, and breaks into code that the driver has marked with `breakable`."""

    def __init__(self, on_signal: Callable[[], None]) -> None:
        self.caught: int | None = None
        self.breakable: tuple[int, ...] = ()
        self._on_signal = on_signal
        self._before: dict[int, Any] = {}

    def install(self) -> None:
        """Call it again after anything that replaces handlers, as starting Ray does."""
        if threading.current_thread() is threading.main_thread():
            for number in STOPS:
                self._before.setdefault(number, signal.signal(number, self._handle))

    def restore(self) -> None:
        for number, handler in self._before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _handle(self, number: int, _frame: Any) -> None:
        if number == signal.SIGINT and self.caught:
            raise KeyboardInterrupt
        first, self.caught = not self.caught, number
        if first:
            self._on_signal()
        if number in self.breakable:
            self.breakable = ()
            raise Interrupted


STOPS = (signal.SIGINT, signal.SIGTERM)
