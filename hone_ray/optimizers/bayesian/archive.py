"""The rows that the models learn from."""

from __future__ import annotations

import dataclasses

import numpy as np

from hone_ray.codec import Array, state
from hone_ray.core.limits import owners
from hone_ray.optimizers.base import Told, ranking
from hone_ray.optimizers.outliers import penalties
from hone_ray.space import SearchSpace
from hone_ray.space.rules import ON_EDGE


def keys(unit: Array) -> Array:
    """(n,) a hash of each row of the unit cube. Rows that agree to 13 digits count as one."""
    cells = np.rint(np.where(np.isnan(unit), 2, unit) * 2.0**44).astype(np.uint64)
    column_salts = np.arange(unit.shape[1], dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (cells + column_salts) * np.uint64(0xBF58476D1CE4E5B9)
    return ((mixed ^ (mixed >> np.uint64(31))) * np.uint64(0x94D049BB133111EB)).sum(axis=1)


@state
class Archive:
    """Told rows, in the order of their arrival. A row's position never changes."""

    ids: Array  # (n,)
    unit: Array  # (n, dimension) in the unit cube, NaN where a parameter is off
    keys: Array  # (n,)
    costs: Array  # (n, objectives)
    penalty: Array  # (n,)
    excess: Array  # (n, limits)
    pruned: Array  # (n,)
    variances: Array  # (n,) 0 where none was told

    @classmethod
    def empty(cls, space: SearchSpace, objectives: int = 1) -> Archive:
        unit, none = np.zeros((0, space.dimension)), np.zeros(0)
        costs, excess = np.zeros((0, objectives)), np.zeros((0, len(owners(space))))
        return cls(none.astype(np.int64), unit, keys(unit), costs, none, excess, none.astype(bool), none)

    def __len__(self) -> int:
        return len(self.ids)

    def add(self, space: SearchSpace, told: Told) -> Array:
        """Store rows, and return their positions. A row that is told again takes its old place."""
        n, unit = len(told.ids), space.to_unit(told.points)
        excess = np.zeros((n, 0)) if told.excess is None else told.excess
        pruned = np.zeros(n, bool) if told.pruned is None else told.pruned
        variances = np.zeros(n) if told.variances is None else np.nan_to_num(told.variances)
        new = Archive(told.ids, unit, keys(unit), told.costs, told.penalty, excess, pruned, variances)
        known = np.flatnonzero(np.isin(self.ids, told.ids))
        places = dict(zip(self.ids[known].tolist(), known.tolist(), strict=True))
        rows = np.array([places.setdefault(id, len(self) + len(places) - len(known)) for id in told.ids.tolist()])
        for field in dataclasses.fields(self):
            old = getattr(self, field.name)
            grown = np.concatenate([old, np.zeros((len(places) - len(known), *old.shape[1:]), old.dtype)])
            grown[rows] = getattr(new, field.name)
            setattr(self, field.name, grown)
        return rows

    @property
    def values(self) -> Array:
        return self.costs[:, 0]

    @property
    def scored(self) -> Array:
        """The positions of the rows that did not fail."""
        return np.flatnonzero(np.isfinite(self.penalty))

    @property
    def plateaus(self) -> bool:
        """Whether recent values often tie, as accuracies do."""
        values = self.values[-100:][np.isfinite(self.penalty[-100:])]
        values = values[~penalties(values)]
        return len(np.unique(values)) < 0.9 * len(values)

    def ranked(self, rows: Array) -> Array:
        """Those rows from best to worst."""
        return rows[ranking(self.values[rows], self.penalty[rows])]

    def beats(self, rows: Array | int, other: int) -> Array:
        penalty, bar = self.penalty[rows], self.penalty[other]
        return (penalty < bar) | ((penalty == bar) & (self.values[rows] < self.values[other]))

    def outputs(self, rows: Array, nearby: bool = False) -> Array:
        """(rows, objectives + limits + 1) what is modelled, NaN where it is unknown.

        The last column makes failure one more limit: it is 1 for a failed row and -1 for any other. A row with a
        penalty value, in an objective or beyond a limit, counts as failed; `nearby` is as in `penalties`.

        A pruned row's last value is not its final one, so only its rank counts: finished rows come first, then pruned
        ones by how far they got, and the values are dealt out again in that order.
        """
        costs = self.costs
        if self.pruned.any():
            scored, costs = self.scored, costs.copy()
            order = ranking(self.values[scored], np.where(self.pruned, self.penalty, 0)[scored])
            costs[scored[order], 0] = np.sort(self.values[scored])
        costs, excess = costs[rows], _off_the_edge(self.excess)[rows]
        marked = [penalties(column, nearby) for column in costs.T]
        marked += [penalties(column) & (column > 0) for column in excess.T]
        failed = np.isinf(self.penalty[rows]) | np.any(marked, axis=0)
        outputs = np.column_stack([costs, excess])
        outputs[failed[:, None] | np.isinf(outputs)] = np.nan
        return np.column_stack([outputs, np.where(failed, 1.0, -1.0)])


def _off_the_edge(excess: Array) -> Array:
    """Move broken limits a step further out: a model gives even odds to a count of 3 under the limit `count < 3`."""
    on_edge = excess == ON_EDGE
    if not on_edge.any():
        return excess
    step = np.where(on_edge | np.isnan(excess), np.inf, abs(excess)).min(axis=0)
    return excess + (excess > 0) * on_edge.any(axis=0) * np.where(np.isfinite(step), step, 1)
