"""Keeps a checkpoint up with a run."""

from __future__ import annotations

import contextlib
import os
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

from hone_ray import codec
from hone_ray.codec import Array
from hone_ray.core.table import PENDING, Outcomes
from hone_ray.scheduler.scheduler import Scheduler
from hone_ray.storage import files, live, records, replay
from hone_ray.storage.bucket.folders import BucketFolders
from hone_ray.storage.bucket.store import Bucket
from hone_ray.storage.bucket.uploader import Uploader
from hone_ray.storage.checkpoint import Checkpoint, snapshot_name
from hone_ray.storage.files import DIGEST_EVERY, Record
from hone_ray.storage.folders import Folders, link_tree
from hone_ray.storage.liveness import BEAT
from hone_ray.storage.requests import Requests

_TICK = 0.02  # seconds between writes while the driver's thread is busy
_LOOK = 0.7  # seconds between looks for requests
_SYNC = 1.0  # seconds between fsyncs
_IDLE_CHECK, _LATEST_CHECK = 0.5, 2.0  # seconds between checks of the folder while nothing is written, and at most
_SNAPSHOT, _UPLOADED_SNAPSHOT = 1.0, 10.0  # the least seconds between snapshots, and so about the longest replay
_DIGEST_ROWS = 100 * DIGEST_EVERY  # records that hold more rows than this are quick enough to read as they are

Mark = tuple[int, int, int, int]  # how many rows are issued and finished, workers known, and moves made
_START = 0, 0, 0, 0
_recording: weakref.WeakSet[Recorder] = weakref.WeakSet()


class Recorder:
    """Each record holds all that changed since the one before. Whoever changes the scheduler or the notes holds `lock`.

    Threads of its own write while the driver's is inside the objective or a method, and fsync. Soon after a write,
    and now and then without one, it checks that the folder still holds the run, and otherwise stores all of it again.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        folders: Folders,
        scheduler: Scheduler,
        notes: Any,
        lock: Any,
        epoch: int | None,
        anew: bool,
    ) -> None:
        """`epoch` is that of the journal's last steps. With `anew`, the first `commit` stores the whole run again."""
        self.anew = anew
        self._folders, self._in_bucket = folders, isinstance(folders, BucketFolders)
        self._unsent_snapshot: bytes | None = None
        self._snapshot_every = _UPLOADED_SNAPSHOT if self._in_bucket else _SNAPSHOT
        self.checkpoint, self._scheduler, self._notes, self._lock = checkpoint, scheduler, notes, lock
        self.collect: Callable[[], None] = lambda: None  # called before each timed write, with the lock held
        new = anew or not checkpoint.lines
        self._written: Mark = _START if new else self._mark()
        self._noted = {} if new else dict(notes)
        self._epoch = epoch
        self._live = live.Changes(scheduler.table, stored=not new)
        self._digested = checkpoint.lines, self._written
        self._ahead: list[Outcomes] = []  # results that the journal may hold and the table not yet
        self._checked_lines, self._check_due = checkpoint.lines, 0.0
        self.error: BaseException | None = None  # after it, nothing more is written
        scheduler.events, scheduler.continuations = [], []
        if anew:
            checkpoint.start_over()
        elif new:
            self.commit()
        self._snapshot_lines = self._saves_since = checkpoint.lines
        self._snapshot_due = time.monotonic() + self._snapshot_every
        self._stop = threading.Event()
        self.uploader: Uploader | None = None
        if isinstance(checkpoint.store, Bucket) and isinstance(folders, BucketFolders):
            self.uploader = Uploader(checkpoint.store, folders, self, snapshot_name(checkpoint.store))
        self.requests = Requests(checkpoint.store, notes.get("requests", ()))
        self._beat_due = time.monotonic() + BEAT
        jobs = [(self._tick, _TICK)] if self.uploader else [(self._tick, _TICK), (checkpoint.sync, _SYNC)]
        self._threads = [threading.Thread(target=self._repeat, args=job, daemon=True) for job in jobs]
        # The end of a run does not wait for this one, since a bucket may hang.
        in_touch = threading.Thread(target=self._repeat, args=(self._keep_in_touch, _LOOK), daemon=True)
        for thread in *self._threads, in_touch:
            thread.start()
        _recording.add(self)

    def commit(self, reopened: Array | None = None) -> None:
        """Write what has changed. Rows in `reopened` were committed just before they were reopened.

        The first call writes in any case, so that an earlier driver stops before this one evaluates anything.
        """
        self._commit(reopened, in_any_case=not self.checkpoint.taken_over)

    def _commit(self, reopened: Array | None = None, in_any_case: bool = False, last: bool = False) -> None:
        if self.error:
            raise self.error
        if self.anew and not in_any_case:  # the resume may yet be refused
            return
        try:
            self._write_changes(reopened, in_any_case, exact_time=last)
            idle = self._checked_lines == self.checkpoint.lines
            if not self._in_bucket and (last or time.monotonic() > self._check_due + idle * _IDLE_CHECK):
                self._check_folder()
        except BaseException as error:  # what was written is unknown now, so nothing may follow
            self.error = error
            raise

    def _write_changes(self, reopened: Array | None, in_any_case: bool, exact_time: bool) -> None:
        scheduler, record = self._scheduler, self._rows_since(self._written)
        if self.anew or not self.checkpoint.lines:  # with the rows of its history, so that no crash can part them
            record = records.study_record(scheduler.study) | record
        if reopened is not None:
            record["reopened"] = codec.encode(reopened)
        if continued := scheduler.continuations:
            record["continued"], scheduler.continuations = codec.encode(list(map(list, continued))), []
        if trainings := self._live.take(now=exact_time or self.anew):
            record["trainings"] = trainings
        if scheduler.events or scheduler.epoch != self._epoch or self.anew:
            steps = replay.steps_record(scheduler, scheduler.events or [])
            record["steps"] = steps | {"earlier": self.checkpoint.trail.dump(scheduler.epoch)} if self.anew else steps
            self.checkpoint.trail.add(self.checkpoint.lines, steps)
        changed = {key: value for key, value in self._notes.items() if self._noted.get(key) is not value}
        news = record or changed.keys() - {"elapsed"} or (changed and (exact_time or self._time_matters()))
        if news or in_any_case:
            opening = not self.checkpoint.taken_over
            self.checkpoint.append({**record, "notes": codec.encode(changed)})
            self._written, self._epoch, scheduler.events = self._mark(), scheduler.epoch, []
            self._noted.update(changed)
            self.anew = False
            self._digest(afresh=opening or reopened is not None or bool(continued))

    def write_ahead(self, outcomes: Outcomes) -> None:
        """Write results that cannot go into the table yet."""
        self.commit()
        self._ahead.append(outcomes)
        self._write_early(outcomes)

    def _write_early(self, outcomes: Outcomes) -> None:
        self.checkpoint.append({"finished": records.early_record(self._scheduler.table, outcomes, self._written[2])})
        self._written = self._mark()
        self._digest(afresh=True)

    def _check_folder(self) -> None:
        """On a slow file system it is checked less often, so that checks take a small share of the time."""
        began = time.monotonic()
        whole = self.checkpoint.is_whole()
        self._check_due = began + min(max(_TICK, 100 * (time.monotonic() - began)), _LATEST_CHECK)
        self._after_check(whole)

    def _after_check(self, whole: bool) -> None:
        self._ahead = [each for each in self._ahead if PENDING in self._scheduler.table.status[each.ids]]
        if not whole:
            self.checkpoint.store_again(self._whole_run())
            self._digest(afresh=True)
            for outcomes in self._ahead:
                self._write_early(outcomes)
        self._checked_lines = self.checkpoint.lines

    def _whole_run(self) -> Record:
        """All changes have been written, so the trail holds every step."""
        record = records.study_record(self._scheduler.study) | self._summary_since(_START)
        record["steps"]["earlier"] = self.checkpoint.trail.dump(self._scheduler.epoch)
        return record

    def _summary_since(self, mark: Mark) -> Record:
        """What the records after a mark add up to, but for their steps."""
        steps, notes = replay.steps_record(self._scheduler, []), codec.encode(self._noted)
        return self._rows_since(mark) | {"trainings": self._live.whole(), "steps": steps, "notes": notes}

    # What an Uploader asks of the journal

    def cut(self) -> tuple[int, int, bytes | None]:
        assert isinstance(self.checkpoint.store, Bucket)
        with self._lock:
            snapshot, self._unsent_snapshot = self._unsent_snapshot, None
            return self.checkpoint.segment, self.checkpoint.store.written, snapshot

    def ending(self, id: int) -> Hashable | None:
        table = self._scheduler.table
        if id < table.issued and table.status[id] != PENDING:
            return table.status[id], table.duration[id].tobytes()
        return "ahead" if any(id in each.ids for each in self._ahead) else None

    def check(self, size: int) -> bool:
        whole = self.checkpoint.holds(size)
        with self._lock:
            if not whole:
                self._commit()
            self._after_check(whole)
        return whole

    def put_aside(self) -> Path:
        folder = Path(tempfile.mkdtemp(prefix="hone-ray-unsent-", dir="." if os.access(".", os.W_OK) else None))
        with self._lock:
            self.checkpoint.store_aside(self._whole_run(), folder)
        with contextlib.suppress(OSError):  # there may be no files, and the results matter more
            link_tree(self._folders.root, folder / self._folders.name)
        return folder.absolute()

    def fail(self, error: Exception) -> None:
        self.error = error

    def _mark(self) -> Mark:
        table = self._scheduler.table
        return table.issued, table.finished, len(table.workers), len(table.moves)

    def _rows_since(self, mark: Mark) -> Record:
        table, (issued, finished, workers, moves), record = self._scheduler.table, mark, {}
        if table.issued > issued:
            record["issued"] = records.issued_record(table, issued, table.issued)
        if len(table.moves) > moves:
            record["moved"] = records.moved_record(table, moves)
        if table.finished > finished or len(table.workers) > workers:
            record["finished"] = records.finished_record(table, table.order[finished : table.finished], workers)
        return record

    def _digest(self, afresh: bool) -> None:
        """Sum up many small records in one. `afresh` says that the last one is of a kind that no digest can hold."""
        line, mark = self._digested
        count = self.checkpoint.lines - line
        if afresh or count >= DIGEST_EVERY:
            if not afresh and self._written[1] - mark[1] < _DIGEST_ROWS:
                self.checkpoint.append({"digest": count, **self._summary_since(mark)})
            self._digested = self.checkpoint.lines, self._written

    def _time_matters(self) -> bool:
        """With a max_time, the time spent is worth a record of its own."""
        max_time = self._scheduler.config.max_time
        return bool(max_time and self._notes["elapsed"] - self._noted.get("elapsed", 0) > min(max_time / 200, 600))

    def _tick(self) -> None:
        with self._lock:
            self.collect()
            self._commit()
            snapshot = self._take_snapshot()
            if time.monotonic() > self._snapshot_due and self._scheduler.saves is None:
                self._scheduler.ask_for_saves()
                self._saves_since = self.checkpoint.lines
        if snapshot:
            began = time.monotonic()
            self._write_snapshot(snapshot)
            self._snapshot_due = began + max(self._snapshot_every, 50 * (time.monotonic() - began))

    def _take_snapshot(self) -> Record | None:
        scheduler = self._scheduler
        if not scheduler.saves or len(scheduler.saves) < len(scheduler.shards):
            return None
        saves, scheduler.saves = scheduler.saves, None
        if info := {**saves[0].summary, **(scheduler.exchange.summary() if scheduler.exchange else {})}:
            self._notes["info"] = info
        self._snapshot_lines = self.checkpoint.lines + 1  # with the record that names it
        return replay.snapshot_record(scheduler, saves, self._saves_since)

    def _write_snapshot(self, snapshot: Record) -> None:
        """The journal first names it, beside the one before, which a crash in between would leave in place."""
        line = files.to_line(snapshot)
        with self._lock:
            self._notes["snapshots"] = [*self._notes.get("snapshots", [])[-1:], files.checksum(line)]
            self._commit()
            self.checkpoint.trail.cut(snapshot)
            self._unsent_snapshot = line if self._in_bucket else None
        if not self._in_bucket:
            self.checkpoint.write_snapshot(line)

    def _keep_in_touch(self) -> None:
        self.requests.look()
        if time.monotonic() > self._beat_due:
            self._beat_due = time.monotonic() + BEAT
            with contextlib.suppress(OSError):
                self.checkpoint.store.beat()

    def _repeat(self, job: Callable[[], None], seconds: float) -> None:
        try:
            while not self._stop.wait(seconds):
                job()
        except Exception as error:
            self.error = error

    def close(self, snapshot: bool) -> None:
        """Write the rest. A snapshot needs the shards to be in the driver, and whole."""
        if self.checkpoint.in_fork:
            return
        self._stop.set()
        for thread in self._threads:
            thread.join()
        _recording.discard(self)
        with self.uploader or contextlib.nullcontext():
            with self._lock:
                self._commit(last=True)
            lines = self.checkpoint.lines
            if not self.uploader:
                self.checkpoint.sync()
            if snapshot and lines > self._snapshot_lines and (saves := self._scheduler.save_now()):
                self._write_snapshot(replay.snapshot_record(self._scheduler, saves, lines))
                with self._lock:
                    self._commit(last=True)  # a large snapshot takes long enough for the folder to change
        self._scheduler.events = self._scheduler.saves = self._scheduler.continuations = None


# A fork has none of the recorder's threads, so it would wait for ever for a lock that one of them held.
_forking = threading.local()


def _before_fork() -> None:
    _forking.locks = [recorder._lock for recorder in list(_recording)]
    for lock in _forking.locks:
        lock.acquire()


def _after_fork() -> None:
    for lock in _forking.locks:
        lock.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
