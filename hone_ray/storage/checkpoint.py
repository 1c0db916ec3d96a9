"""A checkpoint that is open for writing: its lock, its journal and its snapshot."""

from __future__ import annotations

import contextlib
import itertools
import logging
import os
import secrets
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path

from hone_ray.errors import CheckpointError
from hone_ray.storage import files
from hone_ray.storage.bucket.store import Bucket
from hone_ray.storage.files import Record
from hone_ray.storage.liveness import writing_process
from hone_ray.storage.places import checkpoint_store
from hone_ray.storage.records import Reader, Stored
from hone_ray.storage.replay import Trail
from hone_ray.storage.store import GONE, Folder, Store, ignoring
from hone_ray.storage.writer import Writer

log = logging.getLogger("hone_ray")
_open: weakref.WeakSet[Checkpoint] = weakref.WeakSet()
_TRIES = 3  # at storing a run again, since whatever removes its files may still be at work
_LOCK_WAIT = 1.0  # seconds; a fork shares the lock until it first runs, which may be after its parent has died


class Checkpoint:
    """Opening it is refused while another driver is known to live. Its first record takes over from any other."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.store = checkpoint_store(path)
        self.path = self.store.path
        self.trail = Trail([], None)
        self.in_fork = False
        self._failure: CheckpointError | None = None
        with self._writing(), contextlib.ExitStack() as undo:
            undo.callback(self.store.close)
            _lock(self.store)
            self._writer = Writer(self.store)
            undo.pop_all()
        _open.add(self)

    def load(self) -> tuple[Stored | None, Record | None]:
        """The stored run, and its snapshot if the journal names that snapshot's checksum."""
        line = b""
        with ignoring(GONE), self.store.read(snapshot_name(self.store)) as file:
            line = file.read()
        snapshot = files.from_line(line)
        since = snapshot["since"] if snapshot and type(snapshot.get("since")) is int else 0
        stored = Reader(self.store, steps_from=since).read()
        if not (stored and files.checksum(line) in stored.notes.get("snapshots", ())):
            snapshot = None
            if since:  # without the snapshot, all steps are needed
                stored = Reader(self.store, steps_from=0).read()
        if stored:
            self._writer.lines, self.trail = stored.lines, Trail(stored.steps, snapshot)
        return stored, snapshot

    @property
    def lines(self) -> int:
        return self._writer.lines

    @property
    def taken_over(self) -> bool:
        """Whether this driver has written a record."""
        return bool(self._writer.segment)

    def start_over(self) -> None:
        """The next record holds the whole run. Call it before the first one."""
        self._writer.start_over()

    def when_stored(self) -> Callable[[], bool]:
        """A test of whether the records so far would survive the loss of this host."""
        if isinstance(store := self.store, Bucket):
            size = store.written
            return lambda: store.synced >= size
        self.sync()
        return lambda: True

    def append(self, record: Record) -> None:
        with self._writing():
            self._writer.append(record)

    def sync(self) -> None:
        with self._writing():
            if self._writer.segment:
                self.store.sync(self._writer.segment)

    def is_whole(self) -> bool:
        """Whether the folder still holds the run. Raises CheckpointError if a later driver has taken it over."""
        with self._writing():
            self.store.lock(renew=True)
            return self._writer.is_whole()

    @property
    def segment(self) -> int:
        """The number of this driver's own."""
        return files.number_of(self._writer.segment)

    def holds(self, size: int) -> bool:
        """As `is_whole`, once a bucket was sent so many bytes. A failed request does not end the writing."""
        return self._writer.is_whole(size)

    def store_aside(self, record: Record, folder: Path) -> None:
        """Write a record that holds the whole run to a new local checkpoint."""
        with contextlib.closing(Folder(folder)) as store:
            writer = Writer(store)
            writer.lines = self.lines
            writer.begin_segment(record, [])
            store.sync(writer.segment)

    def store_again(self, record: Record) -> None:
        """Write a record that holds the whole run. If another driver has the folder, put it aside and raise."""
        lost = f"Files of the checkpoint {self.path} were removed or replaced in mid-run"
        with self._writing(f"{lost}, and the run cannot be stored again"):
            for _ in range(_TRIES):
                if self._writer.is_displaced():
                    aside = f"displaced-{secrets.token_hex(4)}"
                    self._write_whole_run(record, f"{aside}/")
                    raise CheckpointError(
                        f"{lost}, and it now holds another driver's journal, so this one stops. Its own run is stored "
                        f"whole in {self.path / aside}; name that as the checkpoint to resume it."
                    )
                with ignoring(GONE):
                    self._write_whole_run(record)
                    if self.is_whole():
                        log.warning("%s. The whole run is stored there again.", lost)
                        return
            raise OSError("the folder does not keep what is written to it")

    def _write_whole_run(self, record: Record, subfolder: str = "") -> None:
        self._writer.begin_segment(record, [], subfolder)
        self.store.sync(self._writer.segment)

    def write_snapshot(self, line: bytes) -> None:
        with self._writing(), ignoring(GONE):  # a folder that is gone is for `is_whole` to find
            self.sync()
            self.store.replace(snapshot_name(self.store), [line])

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
        self.store.close(self.in_fork)


def _lock(store: Store) -> None:
    """Turns a second driver away while the first is known to live. The journal stays whole without this."""
    pid = None
    with contextlib.suppress(PermissionError):
        pid = writing_process(store)
    if pid:
        way_out = f"Stop process {pid}"
    else:
        for _ in range(20):
            if store.lock():
                return
            time.sleep(_LOCK_WAIT / 20)
        way_out = "Stop it (if its host is down, delete the file 'lock')" if isinstance(store, Folder) else "Stop it"
    raise CheckpointError(
        f"Another driver is running on {store.path}. {way_out}, or use another folder. "
        "Result.load can read a live checkpoint."
    )


def snapshot_name(store: Store) -> str:
    """The first name under which the store has a snapshot or nothing, so that a user's file is left alone."""
    names = (f"snapshot.{n}.json" if n else "snapshot.json" for n in itertools.count())
    return next(name for name in names if _is_free_or_snapshot(store, name))


def _is_free_or_snapshot(store: Store, name: str) -> bool:
    if (stat := store.stat(name)) and stat.size:  # a named pipe has no size, and opening it would hang
        with contextlib.suppress(OSError), store.read(name) as file:
            return files.begins_with(file.read(files.HEAD), "since")
    return stat is None


def _leave_to_parent() -> None:
    for checkpoint in list(_open):
        checkpoint.in_fork = True
        checkpoint._failure = CheckpointError(
            f"Only the process that opened {checkpoint.path} can write to it, and this is a fork."
        )
        checkpoint.close()


os.register_at_fork(after_in_child=_leave_to_parent)
