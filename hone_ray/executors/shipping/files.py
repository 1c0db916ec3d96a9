"""Files that the script or a module keeps open for writing: every worker appends to them."""

from __future__ import annotations

import builtins
import contextlib
import fcntl
import gc
import io
import logging
import os
import sys
import weakref
from collections.abc import Collection, Iterator
from typing import Any

from hone_ray.executors.streams import redirected

_FILES = {io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom}
_runs: list[None] = []  # one for each that goes on in this process
_appending: weakref.WeakSet[Any] = weakref.WeakSet()
_open: weakref.WeakValueDictionary[tuple[str, bool], Any] = weakref.WeakValueDictionary()  # by path, and whether text


def reduce(value: Any) -> Any:
    """How to pickle a file that is open for writing; None for anything else."""
    if value is sys.stdout or value is sys.stderr:
        return getattr, (sys, "stdout" if value is sys.stdout else "stderr")
    if type(value) not in _FILES or value.closed:
        return None
    if not (value.writable() and isinstance(name := getattr(value, "name", None), str) and _is_at(value, name)):
        return None
    value.flush()
    # Or what the script writes meanwhile would overwrite what the workers have added.
    if not (value.readable() or (flags := fcntl.fcntl(value, fcntl.F_GETFL)) & os.O_APPEND):
        fcntl.fcntl(value, fcntl.F_SETFL, flags | os.O_APPEND)
        _appending.add(value)
    mode = "a" + "+" * value.readable() + "b" * (type(value) is not io.TextIOWrapper)
    return _reopen, (os.path.abspath(name), mode, getattr(value, "encoding", None))


@contextlib.contextmanager
def sharing_files() -> Iterator[None]:
    """Around a run. After the last one, the script's files write where they are told to again: now at their ends."""
    _runs.append(None)
    try:
        yield
    finally:
        _runs.pop()
        _end_appending()


def _end_appending() -> None:
    while _appending and not _runs:
        with contextlib.suppress(OSError, ValueError):
            (file := _appending.pop()).flush()
            fcntl.fcntl(file, fcntl.F_SETFL, fcntl.fcntl(file, fcntl.F_GETFL) & ~os.O_APPEND)
            file.seek(0, os.SEEK_END)


def _is_at(file: Any, path: str) -> bool:
    return os.path.exists(path) and os.path.samestat(os.stat(path), os.fstat(file.fileno()))


def _reopen(path: str, mode: str, encoding: str | None) -> Any:
    key = path, "b" not in mode
    if (file := _open.get(key)) is None or file.closed:
        file = _open[key] = open(path, mode, 1 if key[1] else -1, encoding)  # noqa: SIM115
    _connect(file, path)
    return file


def _connect(file: Any, path: str) -> None:
    file.flush()
    with open(path, "ab") as target:
        if not file.readable():
            os.dup2(target.fileno(), file.fileno(), inheritable=False)


def flush_all() -> None:
    """What the process's exit would do, for a Ray worker, which outlives the run."""
    for file in [each for each in gc.get_objects() if type(each) in _FILES]:
        with contextlib.suppress(OSError, ValueError):
            file.writable() and file.flush()


def paths_in_use() -> set[str]:
    """The files that this process has open for writing."""
    import psutil

    return {each.path for each in psutil.Process().open_files() if getattr(each, "mode", "w") != "r"}


@contextlib.contextmanager
def repeating_imports(in_use: Collection[str]) -> Iterator[None]:
    """The driver has imported these modules already, so what they print, log or write again is dropped.

    Above all, `open("results.csv", "w")` at the top of a module must not empty that file as each worker starts.
    """
    real_open: Any = io.open
    diverted, active = [], True

    def opening(file: Any, mode: str = "r", *arguments: Any, **keywords: Any) -> Any:
        writes = active and mode.strip("bt") in ("w", "a") and not isinstance(file, int) and "opener" not in keywords
        if not (writes and os.path.isfile(file) and (os.path.getsize(file) or os.path.realpath(file) in in_use)):
            return real_open(file, mode, *arguments, **keywords)
        opened = real_open(file, mode, *arguments, **keywords, opener=lambda _, flags: os.open(os.devnull, flags))
        diverted.append((os.path.abspath(file), opened))
        return opened

    disabled = logging.root.manager.disable
    try:
        with real_open(os.devnull, "wb") as nowhere, redirected({1: nowhere.fileno()}):
            logging.disable()
            builtins.open = io.open = opening
            yield
    finally:
        builtins.open, io.open, active = real_open, real_open, False
        logging.disable(disabled)
        for path, opened in diverted:
            if not opened.closed:
                # A binary file is reconnected only as a variable itself: gzip or zip would add a trailer.
                if text := isinstance(opened, io.TextIOWrapper):
                    _connect(opened, path)
                    opened.reconfigure(line_buffering=True)  # so that the workers' lines stay whole
                _open[path, text] = opened
