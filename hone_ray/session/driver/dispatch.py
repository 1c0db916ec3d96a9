"""Cuts the waiting rows into chunks, and decides what a worker's death means."""

import math
import time
from collections import Counter, deque

import numpy as np

from hone_ray.codec import Array
from hone_ray.core.curves import SavedState
from hone_ray.core.table import CRASHED, PENDING, STOPPED, Outcomes, Table
from hone_ray.executors.base import FALSE_STARTS, Chunk, Executor, LoadError, Returned
from hone_ray.scheduler.pace import Pace
from hone_ray.session.driver.artifacts import Artifacts
from hone_ray.session.session import Session

CRASHES = 3  # a point is blamed once its worker has crashed so often
# A kill, as for want of memory, may be the fault of the point's neighbours or of nobody. After ALONE kills a point
# gets the machine to itself, and after KILLS it is blamed.
ALONE, KILLS = 4, 6
_QUEUE_BELOW = 0.5  # seconds; beyond it, the wait between two chunks is too small a share to matter
_MAX_CELLS = 1 << 17  # of a chunk's points


class Dispatcher:
    """With `single`, each row is a chunk. With `vectorized`, a chunk is as large as the waiting rows allow."""

    def __init__(
        self, session: Session, executor: Executor, artifacts: Artifacts, single: bool, vectorized: bool
    ) -> None:
        self._session, self._executor, self._vectorized = session, executor, vectorized
        self._artifacts = artifacts
        self._largest = 1 if single else max(1, _MAX_CELLS // session.table.space.dimension)
        self._size = self._largest if vectorized else 1
        self._again: deque[Array] = deque()  # chunks that hold a row under suspicion
        self._probes: deque[Chunk] = deque()  # evaluations of finished rows, which go first
        self._lost_probes: dict[Chunk, int] = {}  # how often each has been lost
        self.probing = 0  # how many of those are waiting or out
        self.paused = False  # no rows are handed out, while others are under way
        self.one_by_one = False
        self._alone = False  # the one chunk that is out must stay the only one
        self._crashes: Counter[int] = Counter()
        self._kills: Counter[int] = Counter()
        self._false_starts: Counter[int] = Counter()  # by a chunk's first id, since a row last finished
        self._rows_out = 0
        self._worked = 0.0  # seconds for each worker
        self.chunks_out = 0
        self.cost = 0.0  # seconds for a row, lately

    @property
    def _slots(self) -> int:
        executor = self._executor
        if not executor.parallel or self._alone:
            return 1
        ahead = executor.queues_ahead and 0 < self.cost < _QUEUE_BELOW and not self.probing
        return executor.workers * (2 if ahead else 1)

    @property
    def demand(self) -> int:
        """How many rows it could use, running and queued."""
        return self._slots * self._size

    @property
    def pace(self) -> Pace | None:
        return Pace(self.cost, self._executor.hand_over) if self.cost and self._executor.parallel else None

    def probe(self, *ids: int, delay: float = 0) -> Chunk:
        """Queue more evaluations of rows' points, with their ids and seeds. They are never pruned, and make no rows."""
        chunk = self._chunk(np.array(ids), self._artifacts.go_on(np.array(ids[:1])))
        chunk.finished = [id for id in ids if self._session.table.status[id] != PENDING]
        chunk.unprunable, chunk.targets, chunk.together, chunk.delay = np.ones(len(ids)), None, True, delay
        self._probes.append(chunk)
        self.probing += 1
        return chunk

    def next_probe(self) -> Chunk | None:
        if not self._probes or self.chunks_out >= self._slots:
            return None
        self.chunks_out += 1
        return self._probes.popleft()

    def probe_returned(self, event: Returned) -> Outcomes | None:
        """The probe's outcomes. One that was lost with its worker has none yet, and is queued again."""
        chunk, id = event.chunk, int(event.chunk.ids[0])
        self.chunks_out, losses = self.chunks_out - 1, self._lost_probes.pop(chunk, 0) + 1
        has_crashed = (event.suspects is not None and not event.killed) or losses >= FALSE_STARTS
        if event.outcomes or has_crashed or chunk.cancelled:
            self.probing -= 1
            return event.outcomes or crashed(self._session.table, id, event.reason or "its worker keeps dying")
        chunk.states, chunk.delay = self._artifacts.go_on(chunk.ids[:1]).get(id, ()), 0
        self._lost_probes[chunk] = losses
        self._probes.append(chunk)
        return None

    def next_chunk(self) -> Chunk | None:
        """A chunk to submit, if there are rows and room."""
        session, budget, executor = self._session, self._session.scheduler.budget, self._executor
        if self._probes:
            return self.next_probe()
        while (session.waiting or self._again) and self.chunks_out < (1 if self.paused else self._slots):
            alone = bool(self._again and executor.one_machine and self._kills[self._again[0][0]] >= ALONE)
            if alone and self.chunks_out:
                break
            ids = self._again.popleft() if self._again else session.take(self._next_size())
            if STOPPED in session.table.extras:  # a row may have been stopped by request
                ids = ids[session.table.status[ids] == PENDING]
            if budget.reached:
                ids = ids[ids < budget.limit]
            states = self._artifacts.go_on(ids)
            if states and len(ids) > 1:  # each gets a chunk of its own
                self._again.extend(np.array(sorted(states))[:, None])
                session.put_back(ids[~np.isin(ids, list(states))])
            elif len(ids):
                self.chunks_out, self._rows_out, self._alone = self.chunks_out + 1, self._rows_out + len(ids), alone
                return self._chunk(ids, states)
        return None

    def _next_size(self) -> int:
        """No more than one worker's share. In a repeatable run, a long chunk would hold up the others."""
        if not self._executor.parallel:
            return 1 if self.one_by_one else self._size
        parts = self._slots if self._session.scheduler.budget.ordered else self._executor.workers
        return min(self._size, math.ceil((self._session.waiting + self._rows_out) / parts))

    def _chunk(self, ids: Array, states: dict[int, list[SavedState]]) -> Chunk:
        table = self._session.table
        contexts = table.contexts[ids] if table.contexts.shape[1] else None
        finals = table.final[ids] if self._session.config.noise else None
        chunk = Chunk(ids, table.points.take(ids, axis=0), contexts, finals, to_beat=self._artifacts.to_beat)
        if self._session.scheduler.method.plans_steps:
            chunk.targets = table.target[ids]
        if states:
            chunk.states = states[int(ids[0])]
        return chunk

    def returned(self, event: Returned) -> Outcomes | None:
        """Queue the rows that have no outcome again. Returns the outcome of a row that is blamed for a crash."""
        ids, outcomes, blamed = event.chunk.ids, event.outcomes, None
        self.chunks_out, self._rows_out, self._alone = self.chunks_out - 1, self._rows_out - len(ids), False
        if outcomes:
            self._false_starts.clear()
            self._resize(outcomes, len(ids))
            if len(outcomes.ids) == len(ids):
                return None
            ids = ids[~np.isin(ids, outcomes.ids)]
        if self._artifacts.saved_step(first := int(ids[0])) > (event.chunk.states[0].step if event.chunk.states else 0):
            for deaths in self._crashes, self._kills, self._false_starts:  # a training that gets on is not the cause
                deaths.pop(first, None)
        if event.suspects is not None:
            self._false_starts.clear()
            blamed = self._suspect(event.suspects, event)
            ids = np.setdiff1d(ids, event.suspects)
        elif event.reason and not outcomes:
            self._false_starts[ids[0]] += 1
            if self._false_starts[ids[0]] >= FALSE_STARTS:
                raise LoadError(f"Workers keep dying before they start an evaluation: {event.reason}")
        self._session.put_back(ids)
        return blamed

    def _resize(self, outcomes: Outcomes, sent: int) -> None:
        done = len(outcomes.ids)
        seconds = sum(outcomes.duration.tolist())
        cost, self._worked = max(seconds / done, 1e-7), self._worked + seconds / self._executor.workers
        # A killed driver loses the chunks under way, so they stay small beside the work that is done.
        least, most = self._executor.chunk_seconds
        wanted = min(max(least, self._worked / 3), most)
        self.cost = (self.cost + cost) / 2 if self.cost else cost
        fits = self._largest if self._vectorized else int(wanted / max(cost, self.cost))
        grown = done if outcomes.traceback and done < sent else max(self._size, 2 * done)
        self._size = max(1, min(grown, fits, self._largest))

    def _suspect(self, ids: Array, event: Returned) -> Outcomes | None:
        if len(ids) > 1:
            self._again.extend(np.array_split(ids, 2))
            return None
        deaths, most = (self._kills, KILLS) if event.killed else (self._crashes, CRASHES)
        deaths[ids[0]] += 1
        if deaths[ids[0]] < most:
            self._again.append(ids)
            return None
        del deaths[ids[0]]  # it may yet be cleared, and run again
        return crashed(self._session.table, ids[0], f"{event.reason}, {most} times")


def crashed(table: Table, id: int, error: str) -> Outcomes:
    values, status = np.full((1, len(table.signs)), np.nan), np.array([CRASHED], np.int8)
    return Outcomes(np.array([id]), values, status, np.array([time.time()]), np.zeros(1), "", {"error": [error]})
