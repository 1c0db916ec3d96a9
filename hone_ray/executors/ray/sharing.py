"""A process has one connection to Ray, so runs that overlap share it. This module does not import Ray."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def is_connected() -> bool:
    return getattr(sys.modules.get("ray"), "is_initialized", bool)()


def is_for_jobs(address: str) -> bool:
    """Whether it is a dashboard's, which takes `ray job submit` and which no script can join."""
    return address.lower().startswith(("http://", "https://"))


def named_address() -> str:
    """The cluster that RAY_ADDRESS tells a script to join, or ""."""
    address = os.environ.get("RAY_ADDRESS", "").strip()
    return "" if is_for_jobs(address) else address


class Connection:
    """One that a run has made, and not the script. The first run opens it, and the last one closes it."""

    def __init__(self) -> None:
        self.users = 0
        self._counting, self._changing = threading.Lock(), threading.Lock()
        self._open: tuple[contextlib.ExitStack, Any] | None = None

    @contextlib.contextmanager
    def held(self, connect: Callable[[], contextlib.AbstractContextManager[Any]]) -> Iterator[Any]:
        """Gives what the first run's `connect` has given."""
        with self._counting:
            self.users += 1
        try:
            with self._changing:
                self._open = self._open or _entered(connect())
            yield self._open[1]
        finally:
            with self._changing:
                try:
                    if self.users == 1 and self._open:
                        ending, self._open = self._open[0], None
                        ending.close()
                finally:
                    with self._counting:
                        self.users -= 1


def _entered(connection: contextlib.AbstractContextManager[Any]) -> tuple[contextlib.ExitStack, Any]:
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            given = stack.enter_context(connection)
        else:  # Ray dies with the thread that started it, so that one must outlast this run
            given = stack.enter_context(ThreadPoolExecutor(1)).submit(stack.enter_context, connection).result()
        return stack.pop_all(), given


connection = Connection()
