"""A checkpoint folder, as the one driver that writes to it holds it."""

from __future__ import annotations

import contextlib
import itertools
import logging
import os
import re
import secrets
import weakref
from collections.abc import Iterator
from pathlib import Path

from hone_ray.errors import CheckpointError
from hone_ray.storage import files, records
from hone_ray.storage.files import Record
from hone_ray.storage.lock import Lock
from hone_ray.storage.replay import Trail
from hone_ray.storage.writer import GONE, Writer, ignoring

log = logging.getLogger("hone_ray")
_open: weakref.WeakSet[Checkpoint] = weakref.WeakSet()
_TRIES = 3  # at storing a run again, since whatever removes its files may still be at work
_RAY_COPY = re.compile(r"/runtime_resources/working_dir_files/")


class Checkpoint:
    """Opening it is refused while another driver is known to live. Its first record takes over from any other."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike) or not str(path) or "://" in str(path):
            raise CheckpointError(f"checkpoint must name a folder on a mounted file system, not {path!r}.")
        self.path = Path(path).expanduser().resolve()
        if _RAY_COPY.search(f"{self.path}/"):
            raise CheckpointError(
                f"{self.path} is inside Ray's temporary copy of the job's folder, and would vanish with the job. "
                "Give an absolute path on storage that lasts."
            )
        if self.path.is_file():
            raise CheckpointError(f"checkpoint must name a folder, and {self.path} is a file.")
        self.trail = Trail([], None)
        self.in_fork = False
        self._lock = Lock(self.path)
        self._failure: CheckpointError | None = None
        with self._writing(), contextlib.ExitStack() as undo:
            undo.callback(self._lock.release)
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
            self._writer = Writer(self.path)
            undo.pop_all()
        _open.add(self)

    def load(self) -> tuple[records.Stored | None, Record | None]:
        """The stored run, and its snapshot if the journal vouches for that."""
        path = snapshot_path(self.path)
        line = path.read_bytes() if path.is_file() else b""
        snapshot = files.from_line(line)
        since = snapshot["since"] if snapshot and type(snapshot.get("since")) is int else 0
        stored = records.load(self.path, steps_from=since)
        if not (stored and files.checksum(line) in stored.notes.get("snapshots", ())):
            stored, snapshot = records.load(self.path, steps_from=0) if since else stored, None
        if stored:
            self._writer.lines, self.trail = stored.lines, Trail(stored.steps, snapshot)
        return stored, snapshot

    @property
    def lines(self) -> int:
        return self._writer.lines

    @property
    def taken_over(self) -> bool:
        """Whether this driver has written a record."""
        return self._writer.has_segment

    def append(self, record: Record) -> None:
        with self._writing():
            self._writer.append(record)

    def sync(self) -> None:
        with self._writing():
            self._writer.sync()

    def is_whole(self) -> bool:
        """Whether the folder still holds the run. Raises CheckpointError if a later driver has taken it over."""
        with self._writing():
            self._lock.renew()
            return self._writer.is_whole()

    def store_again(self, record: Record) -> None:
        """Write a record that holds the whole run. If another driver has the folder, put it aside and raise."""
        lost = f"Files of the checkpoint {self.path} were removed or replaced in mid-run"
        with self._writing(f"{lost}, and the run cannot be stored again"):
            for _ in range(_TRIES):
                if self._writer.is_displaced():
                    raise CheckpointError(
                        f"{lost}, and it now holds another driver's journal, so this one stops. Its own run is stored "
                        f"whole in {self._put_aside(record)}; name that as the checkpoint to resume it."
                    )
                with ignoring(GONE):
                    self._writer.begin_again(record)
                    self._writer.sync()
                    if self.is_whole():
                        log.warning("%s. The whole run is stored there again.", lost)
                        return
            raise OSError("the folder does not keep what is written to it")

    def _put_aside(self, record: Record) -> Path:
        folder = self.path / f"displaced-{secrets.token_hex(4)}"
        folder.mkdir()
        with contextlib.closing(Writer(folder)) as writer:
            writer.lines = self.lines
            writer.append(record)
            writer.sync()
        return folder

    def write_snapshot(self, line: bytes) -> None:
        with self._writing(), ignoring(GONE):  # a folder that is gone is for `is_whole` to find
            self._writer.sync()
            files.replace(snapshot_path(self.path), [line])

    @contextlib.contextmanager
    def _writing(self, message: str = "") -> Iterator[None]:
        """After a failure nothing more is written, so that nothing follows a torn line. `message` names a loss."""
        if self._failure:
            raise self._failure
        try:
            yield
        except CheckpointError as error:
            self._failure = error
            raise
        except OSError as error:
            cause = error.strerror or error
            self._failure = CheckpointError(
                f"{message}: {cause}. Its results are only in this process."
                if message
                else f"Cannot write to the checkpoint {self.path}: {cause}. "
                "What was written before is safe; run again once the cause is gone."
            )
            raise self._failure from error

    def close(self) -> None:
        _open.discard(self)
        try:
            if not self.in_fork:
                self._writer.close()
        finally:
            self._lock.release()

    def _leave_to_parent(self) -> None:
        self.in_fork = True
        self._failure = CheckpointError(
            f"Only the process that opened {self.path} can write to it, and this is a fork."
        )
        self._lock.release(unlock=False)
        self._writer.let_go()


def snapshot_path(folder: Path) -> Path:
    """The first name under which the folder has a snapshot or nothing, so that a user's file is left alone."""
    paths = (folder / (f"snapshot.{n}.json" if n else "snapshot.json") for n in itertools.count())
    return next(path for path in paths if not os.path.lexists(path) or _is_snapshot(path))


def _is_snapshot(path: Path) -> bool:
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return files.begins_with(file.read(100), "since")
    return False


def _after_fork() -> None:
    for checkpoint in _open:
        checkpoint._leave_to_parent()


os.register_at_fork(after_in_child=_after_fork)
