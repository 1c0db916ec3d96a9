"""The settings, memos and scores of every method that learns a Gaussian a generation at a time."""

import math
from typing import NamedTuple

import numpy as np
from pydantic import Field

from hone_ray.codec import Array
from hone_ray.core.settings import OptimizerConfig
from hone_ray.optimizers.base import Proposal, Told, ranking
from hone_ray.optimizers.outliers import penalties
from hone_ray.space import SearchSpace

STAMP, SIZE, ROW = 0, 1, slice(2, None)  # a memo: the generation's number (stamp) and size, and the unclipped row

Score = tuple[float, float]  # penalty, value
WORST: Score = (np.inf, np.inf)


class EvolutionConfig(OptimizerConfig):
    """Adds initial_step and population_size, which each method's own config describes."""

    initial_step: float = Field(default=0.2, gt=0, le=1)
    population_size: int | None = Field(default=None, ge=4)


def stamped(space: SearchSpace, rows: Array, stamp: int, size: int | Array) -> Proposal:
    memo = np.empty((len(rows), 2 + space.dimension))
    memo[:, STAMP], memo[:, SIZE], memo[:, ROW] = stamp, size, rows
    return Proposal(space.from_unit(rows), memo)


class NewBest(NamedTuple):
    score: Score
    row: Array  # in the unit cube
    external: bool  # the method did not propose it, as with a starting point, and so should recentre on it


def new_best(space: SearchSpace, told: Told, so_far: Score) -> NewBest | None:
    """The best of the told rows, if it beats `so_far`."""
    at = ranking(told.values, told.penalty).item(0)
    score = told.penalty.item(at), told.values.item(at)
    if not score < so_far:
        return None
    return NewBest(score, space.locate(told.points[[at]])[0], math.isnan(told.memo.item(at, STAMP)))


def dense_ranks(values: Array, penalty: Array) -> Array:
    """Each row's rank from 0, equal for equal rows."""
    order = ranking(values, penalty)
    values, penalty, ranks = values[order], penalty[order], np.zeros(len(order))
    ranks[order[1:]] = np.cumsum((values[1:] != values[:-1]) | (penalty[1:] != penalty[:-1]))
    return ranks


def scaled_costs(values: Array, penalty: Array) -> Array:
    """Costs free of units: from 0 to 1 for feasible successes, and by their rank up to 2 for the others.

    A penalty value is among the others.
    """
    good, costs = (penalty == 0) & ~penalties(values, nearby=True), np.zeros(len(values))
    if good.any():
        above = values[good] / 2 - values[good].min() / 2  # halved, so that no difference overflows
        costs[good] = above / (above.max() or 1)
    if not good.all():
        ranks = 1 + dense_ranks(values[~good], penalty[~good])
        costs[~good] = 1 + ranks / ranks.max()
    return costs
