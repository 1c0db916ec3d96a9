"""A checkpoint folder, as the one driver that writes to it holds it."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

import filelock

from hone_ray.errors import CheckpointError
from hone_ray.journal import files, records
from hone_ray.journal.files import Record

_RAY_COPY = re.compile(r"/runtime_resources/working_dir_files/")


class Checkpoint:
    """Opening it takes its lock, which the system frees if this process dies."""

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
        self._snapshot = self.path / "snapshot.json"
        self._lock = filelock.FileLock(self.path / "lock", blocking=False, thread_local=False)
        self._failure: CheckpointError | None = None
        self._segment = files.Segment(self.path, 0)
        with self._writing():
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire()
            except filelock.Timeout:
                raise CheckpointError(
                    f"Another driver is running on {self.path}. Stop it, or use another folder. "
                    "Result.load can read a live checkpoint."
                ) from None

    def load(self) -> tuple[records.Stored | None, Record | None]:
        """The stored run, and its snapshot if the journal vouches for that."""
        line = self._snapshot.read_bytes() if self._snapshot.is_file() else b""
        snapshot = files.from_line(line)
        since = snapshot["since"] if snapshot and type(snapshot.get("since")) is int else 0
        stored = records.load(self.path, steps_from=since)
        if not (stored and files.checksum(line) in stored.notes.get("snapshots", ())):
            stored, snapshot = records.load(self.path, steps_from=0) if since else stored, None
        self._segment.lines = stored.lines if stored else 0
        return stored, snapshot

    @property
    def lines(self) -> int:
        return self._segment.lines

    def append(self, record: Record) -> None:
        with self._writing():
            self._segment.append(record)

    def sync(self) -> None:
        with self._writing():
            self._segment.sync()

    def write_snapshot(self, line: bytes) -> None:
        with self._writing():
            self._segment.sync()
            files.replace(self._snapshot, [line])

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """After a failed write nothing more is written, so that nothing follows a torn line."""
        if self._failure:
            raise self._failure
        try:
            yield
        except OSError as error:
            self._failure = CheckpointError(
                f"Cannot write to the checkpoint {self.path}: {error.strerror or error}. "
                "What was written before is safe; run again once the cause is gone."
            )
            raise self._failure from error

    def close(self) -> None:
        try:
            self._segment.close()
        finally:
            self._lock.release()
