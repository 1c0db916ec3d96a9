"""Cuts the waiting rows into chunks, and decides what a worker's death means."""

import time
from collections import Counter, deque

import numpy as np

from hone_ray.executors.base import Chunk, Executor, Returned
from hone_ray.journal.table import CRASHED, PENDING, Outcomes
from hone_ray.run.loop import Loop

CRASHES = 3  # a point is blamed once it has been running at this many deaths
_CHUNK_SECONDS = {True: 0.05, False: 0.005}  # the work in a chunk, for a parallel executor and inline
_QUEUE_BELOW = 0.5  # seconds; beyond it, the wait between two chunks is too small a share to matter
_MAX_CELLS = 1 << 17  # of a chunk's points


class Dispatcher:
    """With `single`, each row is a chunk. With `vectorized`, a chunk is as large as the waiting rows allow."""

    def __init__(self, loop: Loop, executor: Executor, single: bool, vectorized: bool) -> None:
        self._loop, self._executor, self._vectorized = loop, executor, vectorized
        self._largest = 1 if single else max(1, _MAX_CELLS // loop.space.dimension)
        self._size = self._largest if vectorized else 1
        self._alone: deque[int] = deque()  # rows that run by themselves, to find the one that kills workers
        self._deaths: Counter[int] = Counter()
        self._rows_out = 0
        self.chunks_out = 0
        self.cost = 0.0  # seconds for a row, lately

    @property
    def _slots(self) -> int:
        executor = self._executor
        if not executor.parallel:
            return 1
        return executor.workers * (2 if executor.queues_ahead and 0 < self.cost < _QUEUE_BELOW else 1)

    @property
    def demand(self) -> int:
        """How many rows it could use, running and queued."""
        return self._slots * self._size

    def next_chunk(self) -> Chunk | None:
        """A chunk to submit, if there are rows and room."""
        loop, ready = self._loop, self._loop.ready
        while (ready.count or self._alone) and self.chunks_out < self._slots:
            share = (
                -(-(ready.count + self._rows_out) // self._executor.workers) if self._executor.parallel else self._size
            )
            ids = np.array([self._alone.popleft()]) if self._alone else ready.take(min(self._size, share))
            if loop.reached:
                ids = ids[ids < loop.limit]
            if len(ids):
                self.chunks_out += 1
                self._rows_out += len(ids)
                contexts = loop.table.contexts[ids] if loop.method.contextual else None
                return Chunk(ids, loop.table.points.take(ids, axis=0), contexts)
        return None

    def returned(self, event: Returned) -> Outcomes | None:
        """Call it once the event's outcomes are recorded. Returns the outcome of a row that is blamed for a crash."""
        ids, outcomes, blamed = event.chunk.ids, event.outcomes, None
        self.chunks_out -= 1
        self._rows_out -= len(ids)
        if outcomes:
            self._resize(outcomes, len(ids))
            if len(outcomes.ids) == len(ids):
                return None
        if event.suspects is not None:
            self._size = 1
            blamed = self._suspect(event.suspects.tolist(), event.reason)
            ids = np.setdiff1d(ids, event.suspects)
        self._loop.ready.push(ids[self._loop.table.status[ids] == PENDING], first=True)
        return blamed

    def _resize(self, outcomes: Outcomes, sent: int) -> None:
        done = len(outcomes.ids)
        cost = max(sum(outcomes.duration.tolist()) / done, 1e-7)
        self.cost = (self.cost + cost) / 2 if self.cost else cost
        fits = (
            self._largest if self._vectorized else int(_CHUNK_SECONDS[self._executor.parallel] / max(cost, self.cost))
        )
        grown = done if outcomes.traceback and done < sent else max(self._size, 2 * done)
        self._size = max(1, min(grown, fits, self._largest))

    def _suspect(self, ids: list[int], reason: str) -> Outcomes | None:
        if len(ids) == 1:
            self._deaths[ids[0]] += 1
            if self._deaths[ids[0]] >= CRASHES:
                values, status = np.full((1, len(self._loop.table.signs)), np.nan), np.array([CRASHED], np.int8)
                extras = {"error": [f"{reason}, {CRASHES} times"]}
                return Outcomes(np.array(ids), values, status, np.array([time.time()]), np.zeros(1), "", extras)
        self._alone.extend(ids)
        return None
