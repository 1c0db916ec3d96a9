"""One driver's end of a journal. It needs no lock: only a listing, and files that are created exclusively."""

import contextlib
import errno
import os
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hone_ray.errors import CheckpointError
from hone_ray.storage import files
from hone_ray.storage.files import Record

GONE = {errno.ENOENT, errno.ENOTDIR, errno.ESTALE}  # ESTALE is how NFS reports a file that another host has removed
_CANNOT_SYNC = {errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EBADF, errno.EACCES, errno.EPERM}
# With O_APPEND, a file that was cut short stays too short, where a plain write would hide the cut behind a hole.
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND
_HEAD = 200  # bytes that tell one segment from another, since they hold the checksum of its first record


class Stamp(NamedTuple):
    size: int
    head: bytes


@contextlib.contextmanager
def ignoring(numbers: set[int]) -> Iterator[None]:
    """Suppresses an OSError with one of these error numbers."""
    try:
        yield
    except OSError as error:
        if error.errno not in numbers:
            raise


class Writer:
    """Make it before reading the journal, and then set `lines`. It takes over with its first record.

    One thread at a time may use it, and another may call `sync` meanwhile.
    """

    def __init__(self, folder: Path) -> None:
        self.lines = 0  # in the whole journal
        self._folder = folder
        self._known = self._survey()  # every segment that this driver has found or written, by number
        chain = [files.number_of(part.path) for part in files.parts(folder) if part.first]
        self._needed = [number for number in chain if number in self._known]  # a newer one bars this driver anyway
        self._file: int | None = None
        self._size = self._synced = 0  # of its own segment, in bytes
        self._syncing = threading.Lock()

    @property
    def has_segment(self) -> bool:
        return self._file is not None

    def append(self, record: Record) -> None:
        if self._file is None:
            found = self._survey()
            if self._foreign(found) or any(stamp.size > self._known[n].size for n, stamp in found.items()):
                raise self._overtaken()
            self._begin_segment(record)
        else:
            self._write(files.to_line({**record, "line": self.lines}))

    def begin_again(self, record: Record) -> None:
        """Write a record that holds the whole run, in a segment that needs no other."""
        self.close()
        self._needed = []
        self._begin_segment(record)

    def _begin_segment(self, record: Record) -> None:
        number, follows = max(self._known, default=0) + 1, max(self._needed, default=0)
        driver = {"host": socket.gethostname(), "pid": os.getpid(), "time": time.time()}
        opening = {"format": files.FORMAT, "segment": number, "follows": follows, "driver": driver}
        line = files.to_line({**opening, **record, "line": self.lines})
        self._folder.mkdir(parents=True, exist_ok=True)
        if follows:  # a killed driver's last records must not be lost under ours
            _sync_if_possible(files.segment_at(self._folder, follows))
        try:
            self._file = os.open(files.segment_at(self._folder, number), _CREATE, 0o666)
        except FileExistsError:
            raise self._overtaken() from None
        self._known[number] = Stamp(0, line[:_HEAD])
        self._needed.append(number)
        self._size = self._synced = 0
        self._write(line)
        _sync_if_possible(self._folder)

    def _overtaken(self) -> CheckpointError:
        return CheckpointError(
            f"Another driver has written to {self._folder} since this one read it. Run again once that driver has "
            "ended, or use another folder."
        )

    def _write(self, line: bytes) -> None:
        assert self._file is not None
        rest = memoryview(line)
        try:
            while rest:
                rest = rest[os.write(self._file, rest) :]
        except OSError as error:
            if error.errno not in GONE:  # or else `is_whole` will find the segment too short
                raise
        self._size += len(line)
        self.lines += 1

    def is_whole(self) -> bool:
        """Whether the folder still holds all that this driver has read and written. Raises if another took over."""
        found = self._survey()
        for number in self._needed:
            stamp, known = found.get(number, Stamp(0, b"")), self._known[number]
            own = self.has_segment and number == self._needed[-1]
            if not stamp.head.startswith(known.head) or (stamp.size != self._size if own else stamp.size < known.size):
                return False
        if self.has_segment and max(found) > self._needed[-1]:
            raise CheckpointError(
                f"Another driver has taken over {self._folder}, so this one stops. The stored run is whole up to that "
                "moment, and goes on there. Results that this driver got later are not part of it."
            )
        return True

    def is_displaced(self) -> bool:
        """Whether the folder holds segments that this driver has never seen."""
        return self._foreign(self._survey())

    def _foreign(self, found: dict[int, Stamp]) -> bool:
        """A segment that is cut short or damaged is not foreign; one that another driver began under its name is."""
        return any(
            number not in self._known
            or (files.begins_with(stamp.head, "format") and not self._known[number].head.startswith(stamp.head))
            for number, stamp in found.items()
        )

    def _survey(self) -> dict[int, Stamp]:
        """Each file is opened, since NFS answers a mere stat from its cache."""
        found = {}
        with ignoring(GONE):
            for segment in files.segments(self._folder):
                with ignoring(GONE), segment.open("rb", buffering=0) as file:
                    found[files.number_of(segment)] = Stamp(os.fstat(file.fileno()).st_size, file.read(_HEAD))
        return found

    def sync(self) -> None:
        with self._syncing, ignoring(GONE):
            if self._file is not None and self._synced < (size := self._size):
                os.fsync(self._file)
                self._synced = size

    def close(self) -> None:
        with self._syncing:
            self.let_go()

    def let_go(self) -> None:
        """Close without waiting for `sync`, whose thread a forked child does not have."""
        file, self._file = self._file, None
        if file is not None:
            with ignoring(GONE):
                os.close(file)


def _sync_if_possible(path: Path) -> None:
    """Some file systems cannot sync a folder, or a file that is open only for reading."""
    with ignoring(_CANNOT_SYNC | GONE):
        file = os.open(path, os.O_RDONLY)
        try:
            os.fsync(file)
        finally:
            os.close(file)
