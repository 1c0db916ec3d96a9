"""Which rows a run has and may have: ids, repeats, the budget and the threshold."""

from __future__ import annotations

import itertools
import sys

import numpy as np

from hone_ray.codec import Array
from hone_ray.core import outdated
from hone_ray.core.notes import EarlierRows
from hone_ray.core.ranking import CONFIRMED, evidence
from hone_ray.core.settings import OptimizerConfig
from hone_ray.core.study import Study
from hone_ray.core.table import PENDING, WITHDRAWN, Outcomes, Table
from hone_ray.scheduler.ready import Ready
from hone_ray.scheduler.seen import Seen


class Budget:
    """Only rows with ids below `limit` run. Later ones stay pending, so a larger budget continues the same sequence.

    With `every_row`, a point that is proposed again gets a row of its own.
    """

    def __init__(
        self, study: Study, table: Table, config: OptimizerConfig, every_row: bool, pauses: bool = False
    ) -> None:
        self._pauses = pauses
        self._study, self._table, self._config, self._every_row = study, table, config, every_row
        self.reached = False  # the threshold
        self.closing = False  # the search must end now, to leave time for the reserve
        self.limit = study.imported + config.max_evaluations if config.max_evaluations else sys.maxsize
        if len(table.barred) and config.max_evaluations:
            withdrawn = table.having(WITHDRAWN)
            self.limit += int(np.count_nonzero(withdrawn - np.arange(len(withdrawn)) < self.limit))
        self._full_limit = self.limit
        self.reserve = 0  # rows at the end that the search must leave
        self.seen = Seen(table.space)
        # Barred rows are no points of the space, so they must not count toward using it up.
        for after, end in itertools.pairwise([-1, *table.barred.tolist(), table.issued]):
            for first in range(after + 1, end, 1 << 16):
                self.seen.add(table.points[first : min(first + (1 << 16), end)], first, every_row=True)
        self.used_up = self._has_seen_all
        self._check_threshold(table.finished_ids)
        self.requeue()

    def requeue(self, asked: int | None = None) -> None:
        """Queue every unfinished row within the budget; for a run by hand, those from the id `asked` on."""
        self._by_hand = asked is not None  # then rows go out in the order of their ids, and come back in any
        # Whether results are used in the order of their ids. Trainings that pause come back in any.
        self.ordered = self._config.ordered and not (self._by_hand or self._pauses)
        self.ready = Ready()
        pending = self._table.having(PENDING)
        self.ready.push(pending[(pending >= (asked or 0)) & (pending < self.limit)])

    @property
    def _has_seen_all(self) -> bool:
        return len(self.seen) >= self._table.space.size and not self._every_row

    @property
    def room(self) -> int:
        """How many more rows the search may have, before the finals or the end."""
        return max(self.limit - self.reserve - self._table.issued, 0)

    @property
    def searching(self) -> bool:
        return self._table.issued < self.limit - self.reserve and not (self.used_up or self.closing or self.reached)

    @property
    def settled(self) -> bool:
        """Whether every row that may run has finished."""
        return PENDING not in self._table.status[: min(self._table.issued, self.limit)].tobytes()

    def issue(self, points: Array, contexts: Array | None = None, final: Array | int | None = None) -> Array:
        """Each point's id: that of a new row, which is queued, or of the row that it repeats."""
        table = self._table
        first_ids = self.seen.add(points, table.issued, self._every_row)
        if first_ids is None or self._every_row:
            ids = new = table.issue(points, contexts, first_ids, final)
        else:
            distinct, first = np.unique(first_ids, return_index=True)
            ids, new = first_ids, table.issue(points[first[distinct >= table.issued]])
        urgent = final is not None and not self._by_hand
        self.ready.push(new if table.issued <= self.limit else new[new < self.limit], first=urgent)
        self.used_up = self.used_up or self._has_seen_all
        return ids

    def fill_in(self, workers: int, rng: np.random.Generator) -> Array:
        """The ids of some new random points, for a method that is stuck. With none, the space is used up."""
        n = max(workers, self._table.issued // 100)
        fresh = self.seen.fresh(min(n, max(self.room, 1)) if self.reserve else n, rng)
        self.used_up = not len(fresh)
        return self.issue(fresh) if len(fresh) else np.zeros(0, np.int64)

    def move(self, id: int, point: Array) -> None:
        self.seen.move(id, self._table.points[id], point)
        self._table.move(id, point)
        self.used_up = self._has_seen_all

    def add(self, point: Array, in_any_case: bool) -> int | None:
        """The id of the row for a user's point, which is queued first. None if the budget has no room for it.

        Waiting rows may have all the ids that the budget has left. So the point takes the first one's place, and that
        one's point moves to a new row. `in_any_case` gives it a row of its own, if need be beyond the budget.
        """
        table, known = self._table, self.seen.first_id(point)
        if known is not None and (self._every_row or (in_any_case and table.status[known] != PENDING)):
            known = None
        if known is not None and (table.status[known] != PENDING or known < self.limit):
            if known in self.ready.ids and not self._by_hand:
                self.ready.move_to_front(known)
            return known
        is_open = not (self.closing or self.reached)
        id = next(filter(self._can_give_way, self.ready.ids.tolist()), None) if is_open else None
        if id is None:
            if not (in_any_case or (is_open and self.room)):
                return None
            id = self._issue_one(point) if known is None else known
            self.move(id, point)
        else:
            displaced = table.points[id].copy()
            self.move(id, point)
            if known is None:
                self._issue_one(displaced)
            else:
                self.move(known, displaced)
                self.move(id, point)
        if id < self.limit and not self._by_hand:
            self.ready.move_to_front(id)
        return id

    def _can_give_way(self, id: int) -> bool:
        """Whether a waiting row is merely one of the method's proposals."""
        table, starts = self._table, self._study.imported + len(self._study.problem.starts)
        return id >= starts and not (id in table.moved or id in table.trainings or table.final[id] or table.target[id])

    def _issue_one(self, point: Array) -> int:
        """A new row, even if the point has one already."""
        first_ids = self.seen.add(point[None], self._table.issued, every_row=True)
        ids = self._table.issue(point[None], first_id=first_ids)
        self.ready.push(ids[ids < self.limit])
        return int(ids[0])

    def record(self, outcomes: Outcomes) -> Outcomes | None:
        """Take results, and return those that were not already known."""
        status = self._table.status[outcomes.ids]
        if np.count_nonzero(status):
            outcomes = outcomes[np.flatnonzero(status == PENDING)]
            if not len(outcomes.ids):
                return None
        self._table.finish(outcomes)
        self._check_threshold(outcomes.ids)
        return outcomes

    def disregard(self, rows: EarlierRows | None) -> None:
        """Take back a threshold that only these rows have reached."""
        if rows and self.reached:
            self.reached, self.limit = False, self._full_limit
            ids = self._table.finished_ids
            self._check_threshold(ids[~outdated.among(ids, rows)])

    def _check_threshold(self, ids: Array) -> None:
        if self._config.threshold is None:
            return
        ids = ids[ids < self.limit]
        hits = self._confirmed(ids) if self._study.averages else ids[self.reaching(ids)]
        if len(hits):
            self.reached, self.limit = True, max(int(hits.min()) + 1, self._study.imported)

    def reaching(self, ids: Array) -> Array:
        """(n,) whether each row is feasible, and at least as good as the threshold."""
        table = self._table
        excess = (table.values[ids, 0] - (self._config.threshold or 0)) * table.signs[0]
        return (table.penalty[ids] == 0) & (excess <= 0)

    def _confirmed(self, ids: Array) -> Array:
        """For each of these rows' points, the first row at which the mean of its rows so far reaches the threshold."""
        table, hits = self._table, []
        for first_id in np.unique(table.first_id[ids[(table.first_id[ids] != ids) | self.reaching(ids)]]):
            rows = np.flatnonzero(table.first_id[: table.issued] == first_id)
            rows = evidence(table, rows[np.cumprod(table.status[rows] != PENDING, dtype=bool)])
            excess = np.cumsum(table.values[rows, 0] - (self._config.threshold or 0)) * table.signs[0]
            reached = (excess <= 0) & (table.penalty[rows] == 0) & (np.arange(len(rows)) >= CONFIRMED - 1)
            hits += rows[reached][:1].tolist()
        return np.array(hits, np.int64)
