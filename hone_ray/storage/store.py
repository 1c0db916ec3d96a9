"""Where a checkpoint's files are kept: the Store interface, and its implementation for a folder."""

import contextlib
import errno
import fcntl
import io
import os
import secrets
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from hone_ray.errors import CheckpointError
from hone_ray.storage.bucket.urls import Url

GONE = {errno.ENOENT, errno.ENOTDIR, errno.ESTALE}  # ESTALE is how NFS reports a file that another host has removed
_CANNOT_SYNC = {errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EBADF, errno.EACCES, errno.EPERM}


class Stat(NamedTuple):
    size: int  # in bytes
    modified: float  # Unix time


class Store(Protocol):
    """Named files of bytes. Failures are OSErrors. One thread may call `sync` while another writes."""

    @property
    def path(self) -> Path | Url:
        """For messages."""

    def names(self, folder: str = "") -> list[str]:
        """The names of the files at the top or in a folder, in any order."""

    def stat(self, name: str) -> Stat | None:
        """None if the name is free. The answer may come from a cache."""

    def read(self, name: str, offset: int = 0) -> io.RawIOBase:
        """A seekable stream of a file's bytes, positioned at `offset`. It has at least those of the last `names`."""

    def create(self, name: str, data: bytes) -> None:
        """Begin a new file. If the name is taken, even by a driver on another host, raise FileExistsError."""

    def append(self, data: bytes) -> None:
        """Add to the file that was created last. It is no error if that file has been removed."""

    def sync(self, name: str) -> None:
        """Make what was written to a file survive the loss of this host's power, and show it to other hosts."""

    def replace(self, name: str, lines: Iterable[bytes]) -> None:
        """Write a whole file, so that a reader or a crash finds either the old one or the new one."""

    def remove(self, name: str) -> None:
        """Delete a file that `replace` wrote. It is no error if that is gone."""

    def beat(self) -> None:
        """Show other hosts that the driver lives, by the time of a file of its own."""

    def lock(self, renew: bool = False) -> bool:
        """Take the driver's lock, or `renew` it if it was lost. False only if another driver is known to hold it."""

    def close(self, in_fork: bool = False) -> None:
        """End writing and release the lock. A fork leaves the lock with its parent."""


class Folder:
    """A folder on a local or shared file system."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._name, self._unsynced = "", False  # of the file that was created last
        self._file: int | None = None
        self._lock_file: int | None = None
        self._syncing = threading.Lock()  # keeps `_file` open during an fsync

    def names(self, folder: str = "") -> list[str]:
        with ignoring(GONE):
            return os.listdir(self.path / folder)
        return []

    def stat(self, name: str) -> Stat | None:
        with ignoring(GONE):
            found = (self.path / name).lstat()
            return Stat(found.st_size, found.st_mtime)
        return None

    def read(self, name: str, offset: int = 0) -> io.RawIOBase:
        file = io.FileIO(str(self.path / name))
        if offset:
            file.seek(offset)
        return file

    def create(self, name: str, data: bytes) -> None:
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._syncing:
            self._close_file()
            # With O_APPEND, a file that was cut short stays too short. A plain write would hide the cut behind a hole.
            self._file, self._name = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o666), name
        self.append(data)
        sync_if_possible(path.parent)

    def append(self, data: bytes) -> None:
        assert self._file is not None
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[os.write(self._file, rest) :]
        except OSError as error:
            if error.errno not in GONE:
                raise
        self._unsynced = True

    def sync(self, name: str) -> None:
        with self._syncing, ignoring(GONE):
            if self._file is None or name != self._name:
                sync_if_possible(self.path / name)
            elif self._unsynced:
                self._unsynced = False
                _flush(self._file)

    def replace(self, name: str, lines: Iterable[bytes]) -> None:
        # No other file or driver has this name. With the file's own name in it, TensorBoard would read the draft too.
        draft = (self.path / name).with_name(f".{secrets.token_hex(8)}.draft")
        if "/" in name:
            draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.writelines(lines)
                file.flush()
                _flush(file.fileno())
            draft.replace(self.path / name)
        finally:
            draft.unlink(missing_ok=True)

    def remove(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)

    def beat(self) -> None:
        with self._syncing:
            if self._file is not None:
                os.utime(self._file)

    def lock(self, renew: bool = False) -> bool:
        """A `flock` on the file `lock`. That may be a user's file, so it is never written, emptied or removed."""
        path = self.path / "lock"
        if not renew:
            self.path.mkdir(parents=True, exist_ok=True)
            if not path.exists():
                self._try_out()
        with contextlib.suppress(OSError):
            if self._lock_file is not None and os.path.samestat(os.fstat(self._lock_file), path.stat()):
                return True
        self._release_lock()
        try:
            self._lock_file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
            fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._release_lock()
            return False
        except OSError:  # a file system without locks is fine, but not a folder that cannot be written
            if not renew and not os.path.lexists(path):
                raise
        return True

    def _try_out(self) -> None:
        """Refuse a mount that takes a file only once and in one go, as Mountpoint for S3 does."""
        trial = self.path / f".{secrets.token_hex(8)}.draft"
        with contextlib.ExitStack() as stack:
            for each in trial, (renamed := trial.with_stem(f"{trial.stem}-2")):
                stack.callback(_remove_if_possible, each)
            file = stack.enter_context(trial.open("xb", buffering=0))
            try:
                for _ in range(2):
                    file.write(b"\n")
                    _flush(file.fileno())
                file.close()
                trial.replace(renamed)
            except OSError as error:
                if error.errno not in _CANNOT_SYNC | {errno.EXDEV}:
                    raise
                raise CheckpointError(
                    f"{self.path} is on a mount that cannot append to a file or rename one ({error.strerror}). If that "
                    'is a bucket, give its URL instead, such as checkpoint="s3://bucket/run" or "gs://bucket/run".'
                ) from None

    def close(self, in_fork: bool = False) -> None:
        try:
            with contextlib.nullcontext() if in_fork else self._syncing:  # a fork lacks the thread that may hold it
                self._close_file()
        finally:
            self._release_lock(in_fork)

    def _close_file(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with ignoring(GONE):
                os.close(file)

    def _release_lock(self, in_fork: bool = False) -> None:
        file, self._lock_file = self._lock_file, None
        if file is not None:
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                stack.callback(os.close, file)
                if not in_fork:  # unlocking in a fork would unlock for its parent too
                    fcntl.flock(file, fcntl.LOCK_UN)


def _flush(file: int) -> None:
    """On macOS, fsync leaves the bytes in the drive's cache. A mounted bucket uploads a file only when it is closed."""
    os.fsync(file)
    if full := getattr(fcntl, "F_FULLFSYNC", None):
        with ignoring(_CANNOT_SYNC | {errno.ENOTTY}):
            fcntl.fcntl(file, full)
    os.close(os.dup(file))


@contextlib.contextmanager
def ignoring(numbers: set[int]) -> Iterator[None]:
    """Suppresses an OSError with one of these error numbers."""
    try:
        yield
    except OSError as error:
        if error.errno not in numbers:
            raise


def _remove_if_possible(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def sync_if_possible(path: Path) -> None:
    """Some file systems cannot sync a folder, or a file that is open only for reading."""
    with ignoring(_CANNOT_SYNC | GONE):
        file = os.open(path, os.O_RDONLY)
        try:
            os.fsync(file)
        finally:
            os.close(file)
