"""Keeps a checkpoint up with a run."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Any

from hone_ray import codec
from hone_ray.codec import Array
from hone_ray.journal import records
from hone_ray.run import replay
from hone_ray.run.checkpoint import Checkpoint
from hone_ray.run.loop import Loop

_TICK = 0.02  # seconds between writes while the driver's thread is busy
_SYNC = 1.0  # seconds between fsyncs
_SNAPSHOT = 2.0  # the least seconds between snapshots, and so about the longest replay


class Recorder:
    """Each record holds all that changed since the one before. Whoever changes the loop or the notes holds `lock`.

    Threads of its own write while the driver's is inside the objective or a method, and fsync.
    """

    def __init__(self, checkpoint: Checkpoint, loop: Loop, notes: dict[str, Any], lock: Any) -> None:
        self.checkpoint, self._loop, self._notes, self._lock = checkpoint, loop, notes, lock
        self.collect: Callable[[], None] = lambda: None  # called before each timed write, with the lock held
        table, new = loop.table, not checkpoint.lines
        if new:
            checkpoint.append(records.study_record(loop.study))
        self._issued, self._finished, self._workers = (
            (0, 0, 0) if new else (table.issued, table.finished, len(table.workers))
        )
        self._noted = {} if new else dict(notes)
        self._epoch = -1 if new else loop.epoch
        self._snapshot_lines = checkpoint.lines
        self._snapshot_due = time.monotonic() + _SNAPSHOT
        loop.events = []
        self.error: Exception | None = None
        self._stop = threading.Event()
        jobs = (self._tick, _TICK), (checkpoint.sync, _SYNC)
        self._threads = [threading.Thread(target=self._repeat, args=job, daemon=True) for job in jobs]
        for thread in self._threads:
            thread.start()

    def commit(self, reopened: Array | None = None, exact_time: bool = False) -> None:
        """Write what has changed. Rows in `reopened` were committed just before they were reopened."""
        loop, table, record = self._loop, self._loop.table, {}
        if self.error:
            raise self.error
        if table.issued > self._issued:
            record["issued"] = records.issued_record(table, self._issued, table.issued)
        if table.finished > self._finished:
            record["finished"] = records.finished_record(
                table, table.order[self._finished : table.finished], self._workers
            )
        if reopened is not None:
            record["reopened"] = codec.encode(reopened)
        if loop.events or loop.epoch != self._epoch:
            record["steps"] = replay.steps_record(loop, loop.events or [])
        changed = {key: value for key, value in self._notes.items() if self._noted.get(key) is not value}
        if record or changed.keys() - {"elapsed"} or (changed and (exact_time or self._time_matters())):
            self.checkpoint.append({**record, "notes": codec.encode(changed)})
            self._issued, self._finished, self._workers = table.issued, table.finished, len(table.workers)
            self._noted.update(changed)
            self._epoch, loop.events = loop.epoch, []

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
        if snapshot:
            began = time.monotonic()
            self.checkpoint.write_snapshot(snapshot)
            self._snapshot_due = began + max(_SNAPSHOT, 50 * (time.monotonic() - began))

    def _take_snapshot(self) -> dict[str, Any] | None:
        loop = self._loop
        if not loop.saves or len(loop.saves) < len(loop.shards):
            return None
        saves, loop.saves = loop.saves, None
        if info := {**saves[0][3], **(loop.exchange.summary() if loop.exchange else {})}:
            self._notes["info"] = info
        self._snapshot_lines, self._snapshot_due = self.checkpoint.lines, float("inf")
        return replay.snapshot_record(loop, saves, self.checkpoint.lines)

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
        self.checkpoint.sync()
        self._loop.events = self._loop.saves = None
        if snapshot and self.checkpoint.lines > self._snapshot_lines:
            self._loop.save_now()
            if self._loop.saves:
                self.checkpoint.write_snapshot(
                    replay.snapshot_record(self._loop, self._loop.saves, self.checkpoint.lines)
                )
        self._loop.saves = None
