"""Learns what points cost, for a method that weighs that, and holds back one that would overrun a budget."""

import math

import numpy as np

from hone_ray.codec import Array
from hone_ray.core.settings import OptimizerConfig
from hone_ray.core.spending import costs_of
from hone_ray.core.study import Study
from hone_ray.core.table import Table
from hone_ray.optimizers.costs import MODELLED, CostModel, Prices

_PROPOSAL = 0.02  # about the seconds that one takes, below which no evaluation is any cheaper


class Pricing:
    """With `max_total_cost`, a cost is the output of that name. With only `max_time`, it is a duration."""

    def __init__(self, study: Study, table: Table, config: OptimizerConfig) -> None:
        self._study, self._table, self._config = study, table, config
        self._model, self._fitted = CostModel(table.space), b""
        self.in_seconds = not config.max_total_cost
        self.time_spent = 0.0  # as a share of max_time

    @staticmethod
    def applies(config: OptimizerConfig) -> bool:
        return bool(config.max_total_cost or (config.max_time or math.inf) < math.inf)

    def _left(self, unknown: Array) -> float:
        """Fits the model to all finished rows but some, which count at their predicted costs."""
        table, config = self._table, self._config
        ids = np.sort(table.evaluated(table.finished_ids))
        ids = ids[~np.isin(ids, unknown)]
        costs = table.duration[ids] if self.in_seconds else costs_of(table, ids)
        known = np.flatnonzero(np.isfinite(costs))[-MODELLED:]
        if (rows := ids[known].tobytes()) != self._fitted:
            self._model.fit(table.space.to_unit(table.points[ids[known]]), costs[known])
            self._fitted = rows
        if self.in_seconds:
            return (config.max_time or 0) * (1 - self.time_spent)
        own = costs[ids >= self._study.imported]
        usual = float(np.nanmean(own)) if np.isfinite(own).any() else 0.0  # charged for a row without a cost
        return (config.max_total_cost or 0) - np.nan_to_num(own, nan=usual).sum() - self._predicted(unknown).sum()

    def _predicted(self, ids: Array) -> Array:
        return self._model(self._table.space.to_unit(self._table.points[ids])) * bool(self._model.rows)

    def _asked(self, ids: Array) -> Array:
        """What must be left for rows to start. The user's starting points run while anything is."""
        margin = 1 if self.in_seconds else self._model.margin  # time stops an evaluation that overruns
        return margin * self._predicted(ids) * (ids >= self._study.imported + len(self._study.problem.starts))

    def prices(self, untold: Array, workers: int, rows_left: int) -> Prices:
        """They follow from the rows that the method has been told, so that a seed repeats the run."""
        config, left = self._config, max(self._left(untold), 0)
        if self.in_seconds:
            return Prices(self._model, config.max_time or 0, left, workers, rows_left, _PROPOSAL)
        return Prices(self._model, config.max_total_cost or 0, left, 1, rows_left)

    def room(self, out: Array, waiting: Array, ordered: bool) -> int:
        """How many of the waiting rows can start, in their order."""
        if self.in_seconds or not ordered:
            left, costs = self._left(out), self._asked(waiting)
            return int(np.cumprod((costs if self.in_seconds else np.cumsum(costs)) < left).sum())
        # So that timing makes no difference, the rows that could still be running count at their predicted costs.
        for count, id in enumerate(waiting.tolist()):
            unknown = np.union1d(np.arange(max(id - self._study.problem.workers + 1, self._study.imported), id), out)
            alone = not count and not len(out)
            if not (self._fits(id, np.union1d(unknown, waiting[:count])) or (alone and self._fits(id, out))):
                return count
        return len(waiting)

    def _fits(self, id: int, unknown: Array) -> bool:
        return bool(self._left(unknown) > self._asked(np.array([id]))[0])
