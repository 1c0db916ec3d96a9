"""Who stays in a population: the best by value or, with several objectives, by NSGA-II's fronts and crowding."""

from __future__ import annotations

import itertools

import numpy as np

from hone_ray import codec
from hone_ray.codec import Array
from hone_ray.optimizers import pareto
from hone_ray.optimizers.base import ranking


@codec.state
class Members:
    """Rows that did not fail. Indexing copies them."""

    ids: Array  # (n,)
    genes: Array  # (n, dimension) in the unit cube, NaN where a parameter is off
    costs: Array  # (n, objectives)
    penalty: Array  # (n,)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Array) -> Members:
        return Members(self.ids[rows], self.genes.take(rows, 0), self.costs.take(rows, 0), self.penalty[rows])

    @property
    def best(self) -> tuple[float, float]:
        """The penalty and the first cost of the first row."""
        return self.penalty.item(0), self.costs.item(0)

    @staticmethod
    def joined(groups: list[Members]) -> Members:
        columns = zip(*((each.ids, each.genes, each.costs, each.penalty) for each in groups), strict=True)
        return Members(*map(np.concatenate, columns))


def fittest(costs: Array, penalty: Array, size: int) -> Array:
    """The indices of the best `size` rows, best first. A lower penalty wins, and among equals the earlier row."""
    if costs.shape[1] == 1:
        return ranking(costs[:, 0], penalty)[:size]
    fronts = np.zeros(len(costs), int)
    for rows in penalty == 0, penalty > 0:
        if rows.any():
            fronts[rows] = pareto.ranks(costs[rows])
    order = ranking(fronts, penalty)
    last = order[min(size, len(order)) - 1]
    split = (fronts[order] == fronts[last]) & (penalty[order] == penalty[last])
    safe = order[: split.argmax()]
    return np.concatenate([safe, _thinned(costs, order[split], size - len(safe))])


def _thinned(costs: Array, front: Array, size: int) -> Array:
    """The least crowded rows of a front. They go a few at a time, or both rows of a close pair would leave a hole."""
    while True:
        front = front[np.argsort(-_isolation(costs[front]), kind="stable")]
        if len(front) <= size:
            return front
        front = front[: size + (len(front) - size) // 2]


def _isolation(costs: Array) -> Array:
    """Crowding distance or, with three objectives, hypervolume contribution, which also drops rows that lag."""
    if costs.shape[1] == 3:
        return pareto.contributions(pareto.normalized(costs), np.full(3, 1.1))
    return pareto.crowding(costs)


def compete(old: Members, new: Members, parent_ids: Array) -> tuple[Members, Members, Array]:
    """The old and the new rows that may stay, and for each new row a gain from 0 to 1.

    A child that differs little from its parent has the parent's id in `parent_ids`; others have -1 or NaN. Only the
    better of such a pair stays, or near copies would fill the population. A duplicate row counts once.
    """
    places = dict(zip(old.ids.tolist(), itertools.count()))
    rows = {id: row for row, id in enumerate(new.ids.tolist()) if id not in places}
    fresh = np.zeros(len(new), bool)
    fresh[list(rows.values())] = True
    parents = np.array([places.get(id, -1) for id in parent_ids.tolist()], np.intp)
    related, several = parents >= 0, old.costs.shape[1] > 1
    with np.errstate(all="ignore"):  # costs may be huge, or all the same
        judged = old.costs if several else old.costs[: len(old) // 2 + 1]
        spread = judged.max(axis=0) - judged.min(axis=0) + 1e-300
        others = _nearest(new.costs / spread, old.costs / spread) if several else int(0.45 * len(old))
        rivals = np.where(related, parents, others)
        leads, margin = (old.costs.take(rivals, 0) - new.costs) / spread, old.penalty[rivals] - new.penalty
        wins = fresh & np.where(margin, margin > 0, (leads >= 0).all(axis=1))
        loses = np.where(margin, margin < 0, (leads <= 0).all(axis=1)) & ~wins
        gains = np.where(wins, np.where(margin, 1, np.fmin(leads.sum(axis=1), 1)), 0)
    stays = np.ones(len(old), bool)
    stays[parents[related & wins]] = False
    return old[stays.nonzero()[0]], new[(fresh & ~(related & loses)).nonzero()[0]], gains


def _nearest(points: Array, others: Array) -> Array:
    distances = np.zeros((len(points), len(others)))
    for mine, theirs in zip(points.T, others.T, strict=True):
        distances += np.abs(mine[:, None] - theirs)
    return distances.argmin(axis=1)
