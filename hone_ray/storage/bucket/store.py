"""A Store in which a growing file is a row of pieces, each an object that is written once.

A new piece takes in the small pieces before it, which are then deleted. So a file has few pieces however often it grew.
"""

from __future__ import annotations

import contextlib
import io
import os
import re
import secrets
import socket
import threading
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from hone_ray.storage.bucket.objects import BucketError, MissingObjectError, Objects, in_threads
from hone_ray.storage.store import Stat

PIECE = re.compile(r"(?P<name>.+)\.(?:bytes-(?P<start>\d+)-(?P<end>\d+)|claim-[0-9a-f]+)")
_DRIVER = re.compile(r"driver-(?P<host>[0-9a-f]{8})-(?P<pid>\d{1,9})-(?P<began>\d+)-[0-9a-f]+")
_RATIO, _LARGEST = 3, 16 << 20  # a piece takes in one of up to 3 times its size, unless that one has so many bytes
_HEAD, _AHEAD = 1 << 13, 32 << 20  # bytes that are kept of a file's start, and the most that are read ahead
_TRIES = 4  # at reading a file whose pieces are merged meanwhile
_held: set[str] = set()  # this process's signs


class Piece(NamedTuple):
    start: int
    end: int
    key: str
    modified: float


class Sign(NamedTuple):
    lives_here: bool  # its driver is a running process of this host
    modified: float


class Bucket:
    """`names` asks the store. The other readers answer from that listing where they can."""

    def __init__(self, objects: Objects) -> None:
        self.objects, self.path = objects, objects.url
        self.written = self.synced = 0  # bytes of the file that was created last
        self._files: dict[str, list[Piece]] = {}
        self._heads: dict[str, tuple[Piece, bytes]] = {}
        self._name, self._sign = "", ""
        self._tail = bytearray()  # the file's last bytes: the pieces that may be merged, and what is not sent yet
        self._pieces: list[range] = []  # those pieces
        self._spent: list[str] = []  # keys to delete
        self._sending, self._changing = threading.Lock(), threading.Lock()

    def names(self, folder: str = "") -> list[str]:
        if folder:
            return [key.removeprefix(f"{folder}/") for key in self._list(folder)]
        self._files = files = self._list("")
        return list(files)

    def _list(self, folder: str) -> dict[str, list[Piece]]:
        """A claim counts as an empty file, and a piece of the wrong size as one that is still being written."""
        files: dict[str, list[Piece]] = defaultdict(list)
        for name, stat in self.objects.listing(folder).items():
            key = f"{folder}/{name}" if folder else name
            size, modified = stat or (0, 0.0)
            found = PIECE.fullmatch(key)
            start, end = (int(found["start"] or 0), int(found["end"] or 0)) if found else (0, size)
            piece = Piece(start, end, key, modified) if end - start == size else Piece(0, 0, key, modified)
            files[found["name"] if found else key].append(piece)
        return dict(files)

    def _pieces_of(self, name: str, afresh: bool = False) -> list[Piece]:
        if "/" in name:
            return self._list(name.rpartition("/")[0]).get(name, [])
        if afresh or name not in self._files:
            self.names()
        return self._files.get(name, [])

    def stat(self, name: str) -> Stat | None:
        pieces = self._pieces_of(name)
        return Stat(_reach(pieces), max(piece.modified for piece in pieces)) if pieces else None

    def read(self, name: str, offset: int = 0) -> io.RawIOBase:
        if "/" in name and not name.endswith(".jsonl"):  # its folder may be too full to list
            file: Any = io.BytesIO(self.objects.get(name))
        elif pieces := self._pieces_of(name):
            file = _Stream(_reach(pieces), lambda start, end: self._bytes(name, pieces, start, end))
        else:
            raise MissingObjectError(f"There is no {self.path / name}.")
        file.seek(offset)
        return file

    def _bytes(self, name: str, pieces: list[Piece], start: int, end: int) -> bytes:
        """Up to `end`, or the file's end."""
        first = max(pieces, key=lambda piece: (not piece.start, piece.end))
        if not start and end <= _HEAD and (head := self._heads.get(name)) and head[0] == first:
            return head[1]
        end = min(max(end, _HEAD), max(piece.end for piece in pieces))
        for _ in range(_TRIES):
            if (ranges := _cover(pieces, start, end)) is not None:
                with contextlib.suppress(MissingObjectError):
                    data = b"".join(in_threads(lambda each: self.objects.get(*each), ranges))
                    if not start:
                        self._heads[name] = first, data[:_HEAD]
                    return data
            pieces[:] = self._pieces_of(name, afresh=True) or pieces
        raise MissingObjectError(
            f"The piece of {self.path / name} with byte {_reach(pieces)} is missing. Restore it from a copy."
        )

    def create(self, name: str, data: bytes) -> None:
        """Put a claim, and then look for another's. Of two drivers at least one sees the other, and gives way."""
        if self._pieces_of(name, afresh=True):
            raise FileExistsError(name)
        self.objects.put(claim := f"{name}.claim-{secrets.token_hex(8)}", b"")
        if any(piece.key != claim for piece in self._pieces_of(name, afresh=True)):
            self.objects.delete(claim)
            raise FileExistsError(name)
        with self._sending, self._changing:
            self._name, self._tail, self._pieces = name, bytearray(data), []
            self.written, self.synced = len(data), 0
            self._spent += [claim, *(key for key in self._files if _DRIVER.fullmatch(key) and key != self._sign)]
        self.sync(name)

    def append(self, data: bytes) -> None:
        with self._changing:
            self._tail += data
            self.written += len(data)

    def sync(self, name: str) -> None:
        if name == self._name:
            self.send(self.written)

    def send(self, size: int) -> None:
        """Store the file up to a size. After a failure it can be called again."""
        with self._sending:
            if size > self.synced:
                kept, start = self._pieces[:], self.synced
                while kept and len(kept[-1]) <= _RATIO * (size - start):
                    start = kept.pop().start
                with self._changing:
                    first = self.written - len(self._tail)
                    data = bytes(self._tail[start - first : size - first])
                self.objects.put(self._key(piece := range(start, size)), data)
                self._spent += map(self._key, self._pieces[len(kept) :])
                self._pieces, self.synced = [*kept, piece] if len(piece) < _LARGEST else [], size
                if not self._pieces:
                    with self._changing:
                        del self._tail[: size - first]
            with contextlib.suppress(BucketError):  # a store that forbids deleting keeps a run all the same
                spent, self._spent = self._spent, []
                in_threads(self.objects.delete, spent)

    def _key(self, piece: range) -> str:
        return f"{self._name}.bytes-{piece.start:012}-{piece.stop:012}"

    def replace(self, name: str, lines: Iterable[bytes]) -> None:
        self.objects.put(name, b"".join(lines))
        self._files = {}

    def remove(self, name: str) -> None:
        self.objects.delete(name)
        self._files = {}

    def lock(self, renew: bool = False) -> bool:
        """A sign that names this process. Only on its own host does that show for certain whether a driver lives."""
        if not self._sign:
            if any(sign.lives_here for sign in self.signs()):
                return False
            sign = f"driver-{_host()}-{os.getpid()}-{_began(os.getpid())}-{secrets.token_hex(4)}"
            self.objects.put(sign, b"")
            _held.add(sign)
            self._sign = sign
        return True

    def beat(self) -> None:
        if sign := self._sign:
            self.objects.put(sign, b"")
            if not self._sign:  # it was closed meanwhile
                self._take_down(sign)

    def signs(self) -> list[Sign]:
        """Those of the drivers that hold the lock, or died with it."""
        signs = []
        for key, pieces in self._list("").items():
            if found := _DRIVER.fullmatch(key):
                pid = int(found["pid"])
                lives = key in _held if pid == os.getpid() else _began(pid) == int(found["began"])
                signs.append(Sign(lives and found["host"] == _host(), pieces[0].modified))
        return signs

    def close(self, in_fork: bool = False) -> None:
        """What was not synced is dropped."""
        sign, self._sign = self._sign, ""
        _held.discard(sign)
        if sign and not in_fork:
            thread = threading.Thread(target=self._take_down, args=(sign,), daemon=True)
            thread.start()
            thread.join(1)

    def _take_down(self, sign: str) -> None:
        with contextlib.suppress(BucketError):
            self.objects.delete(sign)


def _host() -> str:
    return f"{zlib.crc32(socket.gethostname().encode()):08x}"


def _began(pid: int) -> int | None:
    """It tells a process from a later one with its id. None if there is none."""
    import psutil

    with contextlib.suppress(psutil.Error):
        if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
            return int(process.create_time())
    return None


def _reach(pieces: list[Piece]) -> int:
    """How many bytes there are before the first gap."""
    end = 0
    for piece in sorted(pieces):
        end = max(end, piece.end) if piece.start <= end else end
    return end


def _cover(pieces: list[Piece], start: int, end: int) -> list[tuple[str, int, int]] | None:
    """Keys with ranges of their bytes. None if there is a gap."""
    ranges = []
    while start < end:
        piece = max((each for each in pieces if each.start <= start), key=lambda each: each.end, default=None)
        if not piece or piece.end <= start:
            return None
        ranges.append((piece.key, start - piece.start, min(end, piece.end) - piece.start))
        start = piece.end
    return ranges


class _Stream(io.RawIOBase):
    """A reader who takes more than a file's head is taken to want the rest."""

    def __init__(self, size: int, fetch: Callable[[int, int], bytes]) -> None:
        self._size, self._fetch = size, fetch
        self._at, self._ahead = 0, memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        at = offset + (0, self._at, self._size)[whence]
        self._at, self._ahead = at, self._ahead if at == self._at else memoryview(b"")
        return at

    def readinto(self, buffer: Any) -> int:
        if not self._ahead:
            end = self._at + len(buffer)
            self._ahead = memoryview(self._fetch(self._at, end if end <= _HEAD else end + _AHEAD))
        count = min(len(buffer), len(self._ahead))
        buffer[:count], self._ahead = self._ahead[:count], self._ahead[count:]
        self._at += count
        return count
