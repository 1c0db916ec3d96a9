"""The driver's own streams. While an inline evaluation runs, their descriptors point at files that this reads."""

from __future__ import annotations

import atexit
import codecs
import contextlib
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from typing import IO, Any

from hone_ray.executors.pieces import STDERR, STDOUT
from hone_ray.executors.spool import Tail
from hone_ray.executors.streams import flush_streams, redirected, shared_file
from hone_ray.executors.sweeper import unmarked

_POLL = 0.1  # seconds
# If C code aborts the process, its last words are still in the file. A shell waits for that, and passes them on.
_RESCUE = 'trap "" HUP INT TERM; exec 3<&0; (read -r _ <&2; exec cat <&3) &'


class _Stream:
    """The file for one descriptor. It lasts, since a process that an evaluation has started may go on writing to it."""

    def __init__(self, descriptor: int, lifeline: int) -> None:
        file, self._rescued = _opened_twice()
        self.tail, self.decode = Tail(file), codecs.getincrementaldecoder("utf-8")("replace").decode
        with unmarked():
            streams: Any = {"stdin": self._rescued, "stdout": descriptor, "stderr": lifeline}
            subprocess.run(["/bin/sh", "-c", _RESCUE], cwd="/", start_new_session=True, **streams)

    def take(self) -> bytes:
        if (size := self.tail.size()) == self.tail.at:  # as at nearly every print
            return b""
        data = self.tail.read(size)
        self._rescued.seek(self.tail.at)
        return data


def _opened_twice() -> tuple[IO[bytes], IO[bytes]]:
    """The second has a position of its own."""
    if sys.platform == "linux":
        return (file := shared_file()), open(f"/proc/self/fd/{file.fileno()}", "rb", 0)
    with tempfile.NamedTemporaryFile() as named:
        return open(named.name, "r+b"), open(named.name, "rb", 0)


class Console:
    """`receive` takes what has been printed past Python's streams, and returns False if it belongs to nobody."""

    def __init__(self, receive: Callable[[int, str], bool]) -> None:
        self._receive, self._lifeline = receive, -1
        self._forget()
        os.register_at_fork(after_in_child=self._forget)
        atexit.register(self.drain)

    def _forget(self) -> None:
        if self._lifeline >= 0:
            os.close(self._lifeline)
        self.lock, self._lifeline = threading.RLock(), -1
        self.writer: int | None = None  # the thread that is in `write`
        self._streams: dict[int, _Stream] = {}
        self._real: dict[int, int] = {}  # the descriptors as they were, while they point at the files
        self._users, self._undo = 0, contextlib.ExitStack()

    @contextlib.contextmanager
    def capturing(self) -> Iterator[None]:
        with self.lock:
            if not self._streams:
                self._start()
            if not self._users:
                flush_streams()
                self.drain()
                targets = {kind: stream.tail.descriptor for kind, stream in self._streams.items()}
                self._real = self._undo.enter_context(redirected(targets))
            self._users += 1
        try:
            yield
        finally:
            with self.lock:
                self._users -= 1
                if not self._users:
                    self._real = {}
                    self._undo.close()

    def _start(self) -> None:
        theirs, self._lifeline = os.pipe()
        self._streams = {kind: _Stream(kind, theirs) for kind in (STDOUT, STDERR)}
        os.close(theirs)
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        while True:
            time.sleep(_POLL)
            self.drain()

    def drain(self) -> None:
        with self.lock:
            for kind, stream in self._streams.items():
                if (data := stream.take()) and not self._receive(kind, stream.decode(data)):
                    self._pass_on(kind, data)

    def _pass_on(self, kind: int, data: bytes) -> None:
        with contextlib.suppress(OSError):
            while data:
                data = data[os.write(self._real.get(kind, kind), data) :]

    def write(self, stream: Any, text: str) -> None:
        """Write to one of the script's streams at once, and to no evaluation's log."""
        with self.lock:
            if self._real and self.writer is None:
                self.writer = threading.get_ident()
                self.drain()
            self.writer = threading.get_ident()
            try:
                stream.write(text)
                stream.flush()
            finally:
                self.writer = None
                for kind in self._real:
                    if data := self._streams[kind].take():
                        self._pass_on(kind, data)

    @property
    def misses_nothing(self) -> bool:
        """False only for quick inline rows, which are not worth it."""
        return bool(self._real) or not self._streams

    def is_terminal(self, stream: Any) -> bool:
        with self.lock, contextlib.suppress(AttributeError, OSError, ValueError):
            original = {id(sys.__stdout__): STDOUT, id(sys.__stderr__): STDERR}.get(id(stream))
            return os.isatty(self._real[original]) if original in self._real else bool(stream.isatty())
        return False
