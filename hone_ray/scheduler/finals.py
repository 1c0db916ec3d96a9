"""The end of a noisy run: the leaders and the method's favourites are measured, fewer of them in each round."""

from collections.abc import Callable

import numpy as np

from hone_ray.codec import Array
from hone_ray.core.ranking import CONFIRMED, rank_points
from hone_ray.core.settings import OptimizerConfig
from hone_ray.core.study import Study
from hone_ray.core.table import FAVOURITE, FINAL, PENDING, Table
from hone_ray.scheduler.budget import Budget

SHARE = 0.1  # of the budget, at most
_FINALISTS = 8


class Finals:
    """Keeps a reserve of the budget, and issues the rows that measure points again. Without noise it does nothing."""

    def __init__(self, study: Study, table: Table, config: OptimizerConfig, budget: Budget) -> None:
        self._study, self._table, self._budget = study, table, budget
        self.held = config.noise and len(table.signs) == 1 and not study.problem.context_size
        self.confirms = self.held and config.threshold is not None
        if self.held and (total := config.max_evaluations or 0) >= 10:
            budget.reserve = max(2, int(min(SHARE * total, 2 * total**0.5)))

    def watch_time(self, spent: float) -> None:
        """`spent` is the largest share that has gone of the budgets in time, steps and cost."""
        self._budget.closing = self.held and spent >= 1 - SHARE

    def confirm(self, ids: Array) -> None:
        """Measure again the points of the rows that reach the threshold, since one value may be luck."""
        table, budget = self._table, self._budget
        for first_id in np.unique(table.first_id[ids[budget.reaching(ids)]]):
            measured = int(np.count_nonzero(table.first_id[: table.issued] == first_id))
            if (missing := min(1 + CONFIRMED - measured, budget.room)) > 0:
                budget.issue(table.points[[first_id] * missing], final=FINAL)

    def hold(self, workers: int, wait: bool, favourites: Callable[[], Array]) -> None:
        """Issue the next round, if the search has ended and, with `wait`, the round before has too."""
        table, budget = self._table, self._budget
        if not self.held or budget.reached or table.issued >= budget.limit or (budget.room and not budget.closing):
            return
        final, pending = table.final[: table.issued] > 0, table.status[: table.issued] == PENDING
        if wait and (pending & final if budget.closing else pending).any():
            return
        total, left = budget.reserve, budget.limit - table.issued
        if budget.closing:  # how much time is left is unknown here, so each round is like one in the middle
            total = max(4, int(SHARE * table.finished))
            left = min(left, max(total - int(final.sum()), total // 4, 2))
        points, marks = self._next_round(total, left, workers, favourites)
        if len(points):
            budget.issue(points, final=marks)
        elif not budget.closing:  # nothing has succeeded, so the search gets the rest
            budget.reserve = 0

    def _next_round(self, total: int, left: int, workers: int, favourites: Callable[[], Array]) -> tuple[Array, Array]:
        """The points that are measured next and their `Table.final`, when `left` of `total` evaluations remain."""
        table, opening = self._table, left >= total
        leaders, _, tested = rank_points(self._study, table, np.arange(table.issued), singles=opening)
        if not opening and tested.any():
            leaders = leaders[tested]
        narrowing = 4.0 ** (min(left / total, 1) - 1)  # from 1 in the first round to a quarter in the last
        width = max(2, round(min(total // 2, _FINALISTS) * narrowing))
        points = table.points[leaders[:width]]
        if not len(points):
            return points, leaders
        nominees = favourites()[: width // 2] if opening else points[:0]
        points = np.vstack([nominees, points])[:width]
        repeats = max(1, workers // len(points), total // (8 * len(points)))  # to fill the workers, in about 8 rounds
        points = np.tile(points, (repeats, 1))[:left]
        final = np.full(len(points), FINAL)
        if len(nominees) and len(table.rows_at(nominees[0])) < 2:  # with more, its own rows speak for it
            final[0] = FAVOURITE
        return points, final
