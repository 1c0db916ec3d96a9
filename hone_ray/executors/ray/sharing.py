"""A process has one connection to Ray, so runs that overlap share it. This module does not import Ray."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def is_connected() -> bool:
    return getattr(sys.modules.get("ray"), "is_initialized", bool)()


class Connection:
    """One that a run has made, and not the script. The first run opens it, and the last one closes it."""

    def __init__(self) -> None:
        self.users = 0
        self._counting, self._changing = threading.Lock(), threading.Lock()
        self._open: contextlib.ExitStack | None = None

    @contextlib.contextmanager
    def held(self, connect: Callable[[], contextlib.AbstractContextManager[Any]]) -> Iterator[None]:
        with self._counting:
            self.users += 1
        try:
            with self._changing:
                self._open = self._open or _entered(connect())
            yield
        finally:
            with self._changing:
                try:
                    if self.users == 1 and self._open:
                        ending, self._open = self._open, None
                        ending.close()
                finally:
                    with self._counting:
                        self.users -= 1


def _entered(connection: contextlib.AbstractContextManager[Any]) -> contextlib.ExitStack:
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.enter_context(connection)
        else:  # Ray dies with the thread that started it, so that one must outlast this run
            stack.enter_context(ThreadPoolExecutor(1)).submit(stack.enter_context, connection).result()
        return stack.pop_all()


connection = Connection()
