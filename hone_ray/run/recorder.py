"""Keeps a checkpoint up with a run."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Any

from hone_ray import codec
from hone_ray.codec import Array
from hone_ray.journal import files, records
from hone_ray.journal.files import DIGEST_EVERY, Record
from hone_ray.journal.table import Outcomes
from hone_ray.run import replay
from hone_ray.run.checkpoint import Checkpoint
from hone_ray.run.loop import Loop

_TICK = 0.02  # seconds between writes while the driver's thread is busy
_SYNC = 1.0  # seconds between fsyncs
_SNAPSHOT = 1.0  # the least seconds between snapshots, and so about the longest replay
_DIGEST_ROWS = 100 * DIGEST_EVERY  # records that hold more rows than this are quick enough to read as they are

Mark = tuple[int, int, int]  # how many rows are issued and finished, and how many workers are known


class Recorder:
    """Each record holds all that changed since the one before. Whoever changes the loop or the notes holds `lock`.

    Threads of its own write while the driver's is inside the objective or a method, and fsync.
    """

    def __init__(self, checkpoint: Checkpoint, loop: Loop, notes: dict[str, Any], lock: Any, epoch: int | None) -> None:
        """`epoch` is that of the journal's last steps."""
        self.checkpoint, self._loop, self._notes, self._lock = checkpoint, loop, notes, lock
        self.collect: Callable[[], None] = lambda: None  # called before each timed write, with the lock held
        new = not checkpoint.lines
        self._written: Mark = (0, 0, 0) if new else self._mark()
        self._noted = {} if new else dict(notes)
        self._epoch = epoch
        self._digested = checkpoint.lines, self._written
        self.error: BaseException | None = None
        loop.events = []
        if new:
            self.commit()
        self._snapshot_lines = self._saves_since = checkpoint.lines
        self._snapshot_due = time.monotonic() + _SNAPSHOT
        self._stop = threading.Event()
        jobs = (self._tick, _TICK), (checkpoint.sync, _SYNC)
        self._threads = [threading.Thread(target=self._repeat, args=job, daemon=True) for job in jobs]
        for thread in self._threads:
            thread.start()

    def commit(self, reopened: Array | None = None, exact_time: bool = False) -> None:
        """Write what has changed. Rows in `reopened` were committed just before they were reopened."""
        loop, record = self._loop, self._rows_since(self._written)
        if self.error:
            raise self.error
        if first := not self.checkpoint.lines:  # with the rows of its history, so that no crash can part them
            record = records.study_record(loop.study) | record
        if reopened is not None:
            record["reopened"] = codec.encode(reopened)
        if loop.events or loop.epoch != self._epoch:
            record["steps"] = replay.steps_record(loop, loop.events or [])
        changed = {key: value for key, value in self._notes.items() if self._noted.get(key) is not value}
        if record or changed.keys() - {"elapsed"} or (changed and (exact_time or self._time_matters())):
            try:
                self.checkpoint.append({**record, "notes": codec.encode(changed)})
                self._written, self._epoch, loop.events = self._mark(), loop.epoch, []
                self._noted.update(changed)
                self._digest(afresh=first or reopened is not None)
            except BaseException as error:  # what was written is unknown now, so nothing may follow
                self.error = error
                raise

    def write_ahead(self, outcomes: Outcomes) -> None:
        """Write results that cannot go into the table yet."""
        self.commit()
        self.checkpoint.append({"finished": records.early_record(self._loop.table, outcomes, self._written[2])})
        self._written = self._mark()
        self._digest(afresh=True)

    def _mark(self) -> Mark:
        table = self._loop.table
        return table.issued, table.finished, len(table.workers)

    def _rows_since(self, mark: Mark) -> Record:
        table, (issued, finished, workers), record = self._loop.table, mark, {}
        if table.issued > issued:
            record["issued"] = records.issued_record(table, issued, table.issued)
        if table.finished > finished:
            record["finished"] = records.finished_record(table, table.order[finished : table.finished], workers)
        return record

    def _digest(self, afresh: bool) -> None:
        """Sum up many small records in one. `afresh` says that the last one is of a kind that no digest can hold."""
        line, mark = self._digested
        count = self.checkpoint.lines - line
        if afresh or count >= DIGEST_EVERY:
            if not afresh and self._written[1] - mark[1] < _DIGEST_ROWS:
                rest = {"steps": replay.steps_record(self._loop, []), "notes": codec.encode(self._noted)}
                self.checkpoint.append({"digest": count, **self._rows_since(mark), **rest})
            self._digested = self.checkpoint.lines, self._written

    def _time_matters(self) -> bool:
        """With a max_time, the time spent is worth a record of its own."""
        max_time = self._loop.config.max_time
        return bool(max_time and self._notes["elapsed"] - self._noted.get("elapsed", 0) > min(max_time / 200, 600))

    def _tick(self) -> None:
        with self._lock:
            self.collect()
            self.commit()
            snapshot = self._take_snapshot()
            if time.monotonic() > self._snapshot_due and self._loop.saves is None:
                self._loop.ask_for_saves()
                self._saves_since = self.checkpoint.lines
        if snapshot:
            began = time.monotonic()
            self._write_snapshot(snapshot)
            self._snapshot_due = began + max(_SNAPSHOT, 50 * (time.monotonic() - began))

    def _take_snapshot(self) -> Record | None:
        loop = self._loop
        if not loop.saves or len(loop.saves) < len(loop.shards):
            return None
        saves, loop.saves = loop.saves, None
        if info := {**saves[0].summary, **(loop.exchange.summary() if loop.exchange else {})}:
            self._notes["info"] = info
        self._snapshot_lines = self.checkpoint.lines + 1  # with the record that names it
        return replay.snapshot_record(loop, saves, self._saves_since)

    def _write_snapshot(self, snapshot: Record) -> None:
        """The journal first names it, beside the one before, which a crash in between would leave in place."""
        line = files.to_line(snapshot)
        with self._lock:
            self._notes["snapshots"] = [*self._notes.get("snapshots", [])[-1:], files.checksum(line)]
            self.commit()
        self.checkpoint.write_snapshot(line)

    def _repeat(self, job: Callable[[], None], seconds: float) -> None:
        try:
            while not self._stop.wait(seconds):
                job()
        except Exception as error:
            self.error = error

    def close(self, snapshot: bool) -> None:
        """Write the rest. A snapshot needs the shards to be in the driver, and whole."""
        self._stop.set()
        for thread in self._threads:
            thread.join()
        self.commit(exact_time=True)
        lines = self.checkpoint.lines
        self.checkpoint.sync()
        if snapshot and lines > self._snapshot_lines and (saves := self._loop.save_now()):
            self._write_snapshot(replay.snapshot_record(self._loop, saves, lines))
        self._loop.events = self._loop.saves = None
