"""Files that carry a worker's pieces to its supervisor. Unlike pipes, they never make the writer wait.

One holds the pieces. Two more stand in for the worker's standard streams, and get what C code and other programs print.
Each piece says how long those two were, which puts all three in one order.
"""

from __future__ import annotations

import mmap
import os
import pickle
import struct
import threading
from fcntl import F_SETFL, fcntl
from typing import IO, Any

from hone_ray.executors.pieces import LATEST, NOBODY, REPORT, RESTORED, STARTED, STDERR, STDOUT, Piece
from hone_ray.executors.streams import shared_file

_FRAME = struct.Struct("<BqqqI")  # kind, id, the lengths of the two streams, and that of the pickle that follows
_BLOCK = 1 << 22  # bytes that are given back to the system at a time, and the most of a line that waits for its end


class Tail:
    """Reads what is appended to a file."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.descriptor, self.at = file, file.fileno(), 0
        self._last = b""  # the last bytes that were read
        fcntl(file, F_SETFL, os.O_APPEND)

    def size(self) -> int:
        size = os.lseek(self.descriptor, 0, os.SEEK_END)
        last = self._last
        if size < self.at or (last and os.pread(self.descriptor, len(last), self.at - len(last)) != last):
            self.at, self._last = 0, b""  # `> /dev/stderr` empties the file
        return size

    def read(self, end: int) -> bytes:
        if end <= self.at:
            return b""
        data, before = os.pread(self.descriptor, end - self.at, self.at), self.at
        self.at += len(data)
        self._last = data[len(data) - min(self.at % _BLOCK, len(data), 64) :]
        if self.at // _BLOCK > before // _BLOCK and hasattr(mmap, "MADV_REMOVE"):
            with mmap.mmap(self.descriptor, self.at - self.at % _BLOCK) as taken:
                taken.madvise(mmap.MADV_REMOVE)
        return data


class Sender:
    """The worker's end, given the spool's `descriptors`."""

    def __init__(self, pieces: int, out: int, err: int) -> None:
        self._pieces, self._out, self._err = pieces, out, err
        self._seen = 0

    def send(self, kind: int, id: int, payload: Any) -> None:
        body = pickle.dumps(payload)
        ends = (0, 0) if kind == REPORT else (os.lseek(self._out, 0, os.SEEK_END), os.lseek(self._err, 0, os.SEEK_END))
        os.write(self._pieces, _FRAME.pack(kind, id, *ends, len(body)) + body)

    def has_printed(self) -> bool:
        """Whether the streams have grown since the last call."""
        before, self._seen = self._seen, sum(os.lseek(each, 0, os.SEEK_END) for each in (self._out, self._err))
        return self._seen != before


class Spool:
    """The supervisor's end."""

    def __init__(self) -> None:
        self._pieces = Tail(shared_file())
        self._streams = {kind: Tail(shared_file()) for kind in (STDOUT, STDERR)}
        self.streams = {kind: tail.descriptor for kind, tail in self._streams.items()}
        self.descriptors = [self._pieces.descriptor, *self.streams.values()]
        self._id = NOBODY
        self._torn = b""  # the start of a piece that is being written
        self._lines = {STDOUT: b"", STDERR: b""}  # that wait for their ends, so that workers' lines stay whole
        self._lock = threading.Lock()

    def take(self, everything: bool = False) -> list[Piece]:
        """What is new. Reports are left out if the next evaluation has begun, since outcomes hold them too."""
        taken: list[Piece] = []
        with self._lock:
            if not self.descriptors:
                return taken
            out, err = self._streams.values()
            sizes = out.size(), err.size()  # first: all that comes before these has been sent by now
            data, at = self._torn + self._pieces.read(self._pieces.size()), 0
            latest: list[Piece] = []
            while at + _FRAME.size <= len(data):
                kind, id, out_end, err_end, length = _FRAME.unpack_from(data, at)
                if (end := at + _FRAME.size + length) > len(data):
                    break
                if out_end > out.at or err_end > err.at:
                    self._read_streams((out_end, err_end), taken)
                if kind == STARTED:
                    self._end_lines(taken)
                    self._id, latest = id, latest * (id == NOBODY)
                if kind in (STARTED, REPORT, RESTORED):
                    latest.append((kind, id, data[end - length : end]))
                elif payload := pickle.loads(data[end - length : end]):
                    taken.append((kind, self._id if id == LATEST else id, payload))
                at = end
            self._torn = data[at:]
            if everything or not self._torn:
                self._read_streams(sizes, taken)
            if everything:
                self._end_lines(taken)
        return taken + [(kind, id, pickle.loads(body)) for kind, id, body in latest if id != NOBODY]

    def _read_streams(self, ends: tuple[int, int], taken: list[Piece]) -> None:
        for (kind, tail), end in zip(self._streams.items(), ends, strict=True):
            self._add_text(kind, tail.read(end), taken)

    def _add_text(self, kind: int, data: bytes, taken: list[Piece]) -> None:
        whole = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if whole or len(self._lines[kind]) > _BLOCK:
            taken.append((kind, self._id, (self._lines[kind] + data[:whole]).decode(errors="replace")))
            self._lines[kind] = b""
        self._lines[kind] += data[whole:]

    def _end_lines(self, taken: list[Piece]) -> None:
        for kind, line in self._lines.items():
            if line:
                taken.append((kind, self._id, line.decode(errors="replace")))
                self._lines[kind] = b""

    def close(self) -> None:
        with self._lock:
            self.descriptors = []
            for tail in (self._pieces, *self._streams.values()):
                tail.file.close()
