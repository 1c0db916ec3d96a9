"""Who stays in a population: the best by value or, with several objectives, by NSGA-II's rule."""

from __future__ import annotations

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
        front = front[np.argsort(-pareto.crowding(costs[front]), kind="stable")]
        if len(front) <= size:
            return front
        front = front[: size + (len(front) - size) // 2]


def beats(rows: Members, rivals: Members) -> Array:
    """(n,) whether each row has a lower penalty than its rival, or the same and no cost that is higher."""
    return np.where(
        rows.penalty == rivals.penalty, (rows.costs <= rivals.costs).all(axis=1), rows.penalty < rivals.penalty
    )
