"""What a run's rows have used of `max_total_steps` and `max_total_cost`."""

import numpy as np

from hone_ray.codec import Array
from hone_ray.core.study import Study
from hone_ray.core.table import OK, Table

COST = "cost"  # the output, or the objective, that `max_total_cost` counts


def steps_of(study: Study, table: Table, ids: Array) -> Array:
    """(n,) the steps that finished rows have trained. A success without a report counts as a full training."""
    last, silent = table.last_steps(ids), np.where(table.status[ids] == OK, study.config.steps_per_trial or 1, 1)
    return np.where(last > 0, last, silent) + table.repeated[ids]


def costs_of(table: Table, ids: Array) -> Array:
    """(n,) NaN where a row has none that can be charged, as after an exception."""
    costs = table.measured(COST, ids)
    return np.where((costs >= 0) & (costs < np.inf), costs, np.nan)


class Spending:
    """Follows a table. Rows from a history are free, and one without a cost is charged the usual cost of its steps."""

    def __init__(self, study: Study, table: Table) -> None:
        self._study, self._table = study, table
        self._reset()

    def _reset(self) -> None:
        self._seen, self._version = 0, self._table.version
        self.rows, self.steps, self.most_steps, self.most_cost = 0, 0.0, 0.0, 0.0
        self.free_rows = 0  # since the last one that cost anything
        self._stated, self._priced, self._unpriced = 0.0, 0.0, 0.0  # the last two are weights

    def update(self) -> "Spending":
        table, study = self._table, self._study
        if table.version != self._version:
            self._reset()
        if self._seen < table.finished:
            ids = table.evaluated(table.order[self._seen : table.finished])
            ids, self._seen = ids[ids >= study.imported], table.finished
            steps, costs = steps_of(study, table, ids), costs_of(table, ids)
            costs = costs * steps / np.maximum(steps - table.repeated[ids], 1e-9)  # a cost is that of the row's curve
            paid = np.flatnonzero(costs > 0)
            self.free_rows = len(ids) - 1 - paid[-1] if len(paid) else self.free_rows + len(ids)
            weights, known = steps if study.config.steps_per_trial else np.ones(len(ids)), ~np.isnan(costs)
            self.rows, self.steps = self.rows + len(ids), self.steps + float(steps.sum())
            self.most_steps = steps.max(initial=self.most_steps)
            self.most_cost = costs[known].max(initial=self.most_cost)
            self._stated += float(costs[known].sum())
            self._priced, self._unpriced = self._priced + weights[known].sum(), self._unpriced + weights[~known].sum()
        return self

    @property
    def price(self) -> float:
        """The mean cost of a step or, without `steps_per_trial`, of an evaluation; 0 while it is unknown."""
        return self._stated / self._priced if self._priced else 0.0

    @property
    def cost(self) -> float:
        return float(self._stated + self._unpriced * self.price)
