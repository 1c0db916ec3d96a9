"""Keeps linear algebra to one thread."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any


class _OneThread(contextlib.ContextDecorator):
    """More BLAS threads only slow small matrices down, and would make the search depend on their number.

    The limit is the whole process's, so the last of several steps in threads lifts it.
    """

    def __init__(self) -> None:
        self._lock, self._steps = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._steps:
                with _in_control():
                    self._limit = _blas().limit(limits=1)
            self._steps += 1

    def __exit__(self, *_: Any) -> None:
        with self._lock:
            self._steps -= 1
            if not self._steps:
                with _in_control():
                    self._limit.restore_original_limits()


one_thread = _OneThread()


@contextlib.contextmanager
def _in_control() -> Iterator[None]:
    """A recent threadpoolctl lets one thread set OpenBLAS's limits, and ignores the others until it is released."""
    guarded = [each for each in _blas().lib_controllers if hasattr(each, "clear_controlling_thread")]
    for library in guarded:
        library.clear_controlling_thread(force=True)
    yield
    for library in guarded:
        library.clear_controlling_thread()


@functools.cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401 (it has a BLAS of its own, which must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
