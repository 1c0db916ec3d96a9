"""Tells the driver which evaluation runs, and what it prints, logs and reports."""

from __future__ import annotations

import contextlib
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from hone_ray.codec import Array
from hone_ray.executors import answers
from hone_ray.executors.console import Console
from hone_ray.executors.pieces import LOGGED, NOBODY, STARTED, STDERR, STDOUT
from hone_ray.executors.spool import Sender
from hone_ray.executors.streams import flush_streams

_NAMES = {STDOUT: "stdout", STDERR: "stderr"}
_QUICK, _FIRST_ROWS = 2e-4, 100  # seconds of a row that is not worth a mark, once so many have printed nothing
_FORMAT = logging.Formatter(logging.BASIC_FORMAT)


class Outbox:
    """Sends pieces under the id of the row that is running.

    While it is `marking`, each row is announced, so that what C code prints can be told apart too. Quick and silent
    rows are not worth that, and are announced only if they send something.
    """

    def __init__(self, send: Callable[[int, int, Any], None]) -> None:
        self.send = send
        self.marking, self.heard = True, False
        self.id = NOBODY  # that was announced last
        self._ids: Any = ()
        self._answers: list[Any] = []
        self._row, self._rows = -1, 0

    def open(self, ids: Array, results: answers.ChunkResults) -> None:
        """Until `close`, what this thread prints and logs belongs to a chunk's rows."""
        self._ids, self._answers, self._row, self._began = ids, results.answers, -1, time.monotonic()
        _hooks.add(self)

    def close(self) -> None:
        try:
            if self.id != NOBODY:
                self._announce(NOBODY)
        finally:
            _hooks.remove(self)
        rows = len(self._answers) or 1
        self._rows += rows
        self.marking = self.heard or self._rows < _FIRST_ROWS or time.monotonic() - self._began > rows * _QUICK

    def mark(self) -> None:
        self._row = row = len(self._answers)
        self._announce(int(self._ids[row]) if row < len(self._ids) else NOBODY)

    def _announce(self, id: int) -> None:
        if self.marking:
            flush_streams()
            console.drain()
        self.id = id
        self.send(STARTED, id, (answers.worker_name(), time.time()))

    def post(self, kind: int, payload: Any) -> None:
        if self._row != len(self._answers):
            self.mark()
        self.send(kind, self.id, payload)

    def write(self, kind: int, stream: Any, text: str) -> None:
        """Take what an evaluation prints."""
        raise NotImplementedError


class SpoolOutbox(Outbox):
    """A worker's, whose streams lead to the spool."""

    def __init__(self, sender: Sender) -> None:
        super().__init__(sender.send)
        self._sender, self._kind = sender, STDOUT

    def open(self, ids: Array, results: answers.ChunkResults) -> None:
        self._sender.has_printed()
        super().open(ids, results)

    def close(self) -> None:
        self.heard = self.heard or self._sender.has_printed()
        super().close()

    def write(self, kind: int, stream: Any, text: str) -> None:
        if self._row != len(self._answers) or kind != self._kind:
            self.post(LOGGED, "")  # which also keeps the two streams in order
            self.marking, self.heard, self._kind = True, True, kind
        stream.write(text)


class InlineOutbox(Outbox):
    def write(self, kind: int, stream: Any, text: str) -> None:
        self.marking = self.heard = True
        console.drain()
        self.post(kind, text)


class Tee:
    """Stands for sys.stdout or sys.stderr during evaluations."""

    def __init__(self, kind: int, stream: Any) -> None:
        self.kind, self.stream = kind, stream

    def write(self, text: str) -> int:
        if console.writer == threading.get_ident() or not isinstance(text, str):  # an objective has wrapped this one
            return self.stream.write(text)
        if not (around := outboxes()):
            console.write(self.stream, text)
        elif text:
            around[0].write(self.kind, self.stream, text)
            for outbox in around[1:]:
                outbox.post(LOGGED, text)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def flush(self) -> None:
        self.stream.flush()

    def isatty(self) -> bool:
        return console.is_terminal(self.stream)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("stream"), name)


class _Hooks:
    """Python's streams and loggers are the process's, so all evaluations, nested or in threads, share these."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self.open: dict[int, list[Outbox]] = {}  # by thread, the outermost first
        self.tees: dict[int, Any] = {kind: Tee(kind, None) for kind in _NAMES}
        self.call_handlers: Any = None  # as it was

    def add(self, outbox: Outbox) -> None:
        with self._lock:
            if not self.open:
                self._install()
            self.open.setdefault(threading.get_ident(), []).append(outbox)

    def remove(self, outbox: Outbox) -> None:
        with self._lock:
            if (own := self.open.get(thread := threading.get_ident())) == [outbox]:
                del self.open[thread]
            elif own and outbox in own:
                own.remove(outbox)
            if not self.open:
                self._uninstall()

    def _install(self) -> None:
        tees = self.tees
        if tees[STDOUT].stream is not sys.stdout or tees[STDERR].stream is not sys.stderr:
            for kind, stream in (STDOUT, sys.stdout), (STDERR, sys.stderr):
                tees[kind] = stream if type(stream) is Tee else Tee(kind, stream)
        sys.stdout, sys.stderr = sys.stdout and tees[STDOUT], sys.stderr and tees[STDERR]
        if not self.call_handlers:  # a handler of ours would turn off `basicConfig` and the last resort
            self.call_handlers = logging.Logger.callHandlers
            logging.Logger.callHandlers = _call_handlers  # type: ignore[method-assign, assignment]

    def _uninstall(self) -> None:
        """A stream that the objective has set stays."""
        if sys.stdout is self.tees[STDOUT]:
            sys.stdout = self.tees[STDOUT].stream
        if sys.stderr is self.tees[STDERR]:
            sys.stderr = self.tees[STDERR].stream

    def forget_in_fork(self) -> None:
        """A fork writes to its descriptors, as any other process does."""
        self._lock, self.open = threading.RLock(), {}
        self._uninstall()


_hooks = _Hooks()
os.register_at_fork(after_in_child=_hooks.forget_in_fork)
_drivers: list[int] = []


@contextlib.contextmanager
def as_driver() -> Iterator[None]:
    """What this thread prints meanwhile belongs to no other thread's evaluation."""
    _drivers.append(thread := threading.get_ident())
    try:
        yield
    finally:
        _drivers.remove(thread)


def outboxes() -> list[Outbox]:
    """Those of the evaluation that the caller is part of, and of any around it, the outermost first.

    A thread that drives no run itself is taken to work for the only one that evaluates.
    """
    everyone, thread = _hooks.open, threading.get_ident()
    if not everyone or thread in everyone or thread in _drivers or thread == threading.main_thread().ident:
        return everyone.get(thread, [])
    return _only_one()


def _only_one() -> list[Outbox]:
    threads = list(_hooks.open.values())
    return threads[0] if len(threads) == 1 else []


def post(kind: int, payload: Any) -> None:
    """Send a piece for the caller's evaluation, if there is one."""
    for outbox in outboxes()[-1:]:
        outbox.post(kind, payload)


def _receive(kind: int, text: str) -> bool:
    """What was printed past Python's streams, before the next row was announced."""
    around = [outbox for outbox in _only_one() if outbox.id != NOBODY]
    for depth, outbox in enumerate(around):
        outbox.heard = True
        outbox.send(LOGGED if depth else kind, outbox.id, text)
    return bool(around)


console = Console(_receive)


def script_stream(kind: int) -> Any:
    """The stream that the script has set, whatever has been put in its place for an evaluation."""
    return _hooks.tees[kind].stream if _hooks.open else getattr(sys, _NAMES[kind])


def _call_handlers(logger: logging.Logger, record: logging.LogRecord) -> None:
    """Puts in the evaluation's log each record that a handler takes, unless one of them prints it anyway."""
    if around := outboxes():
        around[0].post(LOGGED, "")  # which announces the row, before a handler prints
    _hooks.call_handlers(logger, record)
    if around and (takers := _takers(logger, record.levelno)) and not any(map(_prints, takers)):
        try:
            text = _FORMAT.format(record) + "\n"
        except Exception:  # the handlers have reported it
            return
        for outbox in around:
            outbox.post(LOGGED, text)


def _takers(logger: logging.Logger, level: int) -> list[logging.Handler]:
    own = [each for each in logger.handlers if level >= each.level and type(each) is not logging.NullHandler]
    return own + _takers(logger.parent, level) if logger.propagate and logger.parent else own


def _prints(handler: logging.Handler) -> bool:
    """Whether what the handler writes is captured now."""
    stream = getattr(handler, "stream", None) or getattr(getattr(handler, "console", None), "file", None)  # rich's
    return type(stream) is Tee or (stream in (sys.__stdout__, sys.__stderr__) and console.misses_nothing)
