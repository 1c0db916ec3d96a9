"""What a worker prints and logs, on its way to the driver's streams and handlers."""

from __future__ import annotations

import contextlib
import functools
import io
import json
import logging
import mmap
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from fcntl import F_SETFL, fcntl
from typing import IO, Any, NamedTuple

from hone_ray.introspection import is_own_module

STDOUT, STDERR, RECORDS = 1, 2, 0  # channels; the first two are also their descriptors
Output = list[tuple[int, bytes]]  # pieces, each with its channel

_PIECE = 1 << 22  # bytes
_showing = threading.RLock()


def shared_file() -> IO[bytes]:
    """A file without a name, in memory where the system can do that."""
    return open(os.memfd_create("hone_ray"), "w+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


def open_standard_descriptors() -> None:
    """If the script began with one closed, the next file or socket would take its number and get C code's prints."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= STDERR:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def replaced_streams() -> tuple[int, ...]:
    """The channels whose stream is not the process's own, as in a notebook or under `redirect_stdout`."""
    streams = (STDOUT, sys.stdout, sys.__stdout__), (STDERR, sys.stderr, sys.__stderr__)
    return tuple(channel for channel, now, original in streams if now is not original)


def flush_streams() -> None:
    """Python's buffers, and those of C's printf."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):  # a closed log must not end the run
            stream.flush()
    _libc().fflush(None)


@functools.cache
def _libc() -> Any:
    import ctypes

    return ctypes.CDLL(None)


@contextlib.contextmanager
def redirected(targets: dict[int, int]) -> Iterator[None]:
    """Point some of this process's descriptors at others for a while."""
    before = {descriptor: os.dup(descriptor) for descriptor in targets}
    for descriptor, target in targets.items():
        os.dup2(target, descriptor)
    try:
        yield
    finally:
        flush_streams()
        for descriptor, copy in before.items():
            os.dup2(copy, descriptor)
            os.close(copy)


class Spool:
    """A file for each channel, which a worker appends to. Unlike a pipe, it never makes the writer wait."""

    def __init__(self, streams: tuple[int, ...]) -> None:
        self._files = {channel: shared_file() for channel in (*streams, RECORDS)}
        self.descriptors = {channel: file.fileno() for channel, file in self._files.items()}
        self._read = dict.fromkeys(self._files, 0)
        self._lock = threading.Lock()
        for file in self._files.values():
            fcntl(file, F_SETFL, os.O_APPEND)

    def take(self, everything: bool = False) -> Output:
        """What is new. Without `everything`, a last line waits for its end, so that workers' lines stay whole."""
        pieces = []
        with self._lock:
            for channel, descriptor in self.descriptors.items():
                size = os.fstat(descriptor).st_size
                at = self._read[channel] if size >= self._read[channel] else 0  # `> /dev/stderr` empties the file
                data = os.pread(descriptor, size - at, at) if size > at else b""
                if channel == RECORDS or not (everything or len(data) > _PIECE):
                    data = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
                self._read[channel] = end = at + len(data)
                if data:
                    pieces.append((channel, data))
                if end // _PIECE > at // _PIECE and hasattr(mmap, "MADV_REMOVE"):
                    with mmap.mmap(descriptor, end - end % _PIECE) as taken:
                        taken.madvise(mmap.MADV_REMOVE)
        return pieces

    def close(self) -> None:
        with self._lock:
            self.descriptors = {}
            for file in self._files.values():
                file.close()


def show(output: Output) -> None:
    """In the driver: write to the streams that the script has now, and give records to its handlers."""
    for channel, data in output:
        with _showing, contextlib.suppress(AttributeError, OSError, ValueError):  # a closed log must not end the run
            if channel == RECORDS:
                for line in data.splitlines():
                    _handle(*json.loads(line))
            else:
                stream = sys.stdout if channel == STDOUT else sys.stderr
                stream.write(data.decode(errors="replace"))
                stream.flush()


def _handle(logger: str, done: list[str], fields: dict[str, Any]) -> None:
    record = logging.makeLogRecord(fields)
    if logging.getLogger(record.name).filter(record):
        for handler in logging.getLogger(logger).handlers:
            if record.levelno >= handler.level and type(handler).__qualname__ not in done:
                handler.handle(record)


class Logger(NamedTuple):
    """How the script has set up one logger."""

    level: int
    propagate: bool
    disabled: bool
    handled: bool


def loggers() -> dict[str, Logger]:
    """By name; the root's is empty. Ray sets up its own in each process."""
    found = {"": logging.root, **logging.root.manager.loggerDict}
    disabled_to = logging.root.manager.disable
    return {
        name: Logger(
            max(each.level, disabled_to + 1) if disabled_to else each.level,
            each.propagate,
            each.disabled,
            any(type(handler) is not logging.NullHandler for handler in each.handlers),
        )
        for name, each in found.items()
        if isinstance(each, logging.Logger) and name.partition(".")[0] != "ray"
    }


class _Forward(logging.Handler):
    """Stands for the handlers that one logger has in the driver, but for those of the types that are `kept` here."""

    def __init__(self, logger: str, descriptor: int, kept: list[logging.Handler]) -> None:
        super().__init__()
        self._done = [type(handler).__qualname__ for handler in kept]
        self._logger, self._descriptor = logger, descriptor

    def emit(self, record: logging.LogRecord) -> None:
        try:
            logging.Formatter().format(record)  # which fills in `message` and `exc_text`
            fields = {**vars(record), "msg": record.message, "args": None, "exc_info": None}
            os.write(self._descriptor, json.dumps([self._logger, self._done, fields], default=_plain).encode() + b"\n")
        except Exception:
            self.handleError(record)


def _plain(extra: Any) -> Any:
    """A number of numpy's or PyTorch's stays one, for a format such as %(loss).2f."""
    return extra.item() if getattr(extra, "shape", None) == () else str(extra)


def _may_be_read(handler: logging.Handler) -> bool:
    """Whether a module of the user's has made it to collect records, which the objective may then look at."""
    in_memory = isinstance(getattr(handler, "stream", None), io.StringIO)
    return in_memory or (is_own_module(type(handler).__module__) and not isinstance(handler, logging.StreamHandler))


@contextlib.contextmanager
def forwarding(
    states: dict[str, Logger], descriptor: int, when_imported: Callable[[str, Callable[[], None]], None]
) -> Iterator[None]:
    """In a worker: give its loggers the driver's levels, and pass their records to the driver's handlers."""
    before: dict[logging.Logger, tuple[Any, ...]] = {}

    def apply(names: list[str]) -> None:
        for name in names:
            logger, state = logging.getLogger(name), states[name]
            before.setdefault(
                logger, (logger.level, logger.propagate, logger.disabled, logger.handlers, logger.filters)
            )
            logger.setLevel(state.level)
            logger.propagate, logger.disabled = state.propagate, state.disabled
            if state.handled:
                kept = list(filter(_may_be_read, logger.handlers))
                logger.handlers, logger.filters = [*kept, _Forward(name, descriptor, kept)], []
            elif not name:
                logger.handlers = []

    packages: dict[str, list[str]] = {}
    for name in states:
        packages.setdefault(name.partition(".")[0], []).append(name)
    for package, names in packages.items():
        apply(names)
        when_imported(package, functools.partial(apply, names))  # a library sets up its loggers as it is imported
    try:
        yield
    finally:
        for logger, saved in before.items():
            level, logger.propagate, logger.disabled, logger.handlers, logger.filters = saved
            logger.setLevel(level)
