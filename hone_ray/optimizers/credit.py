"""How searches share the evaluations: each by how often its recent rows were the best so far."""

from __future__ import annotations

import numpy as np

from hone_ray.codec import Array, state
from hone_ray.optimizers.base import Told
from hone_ray.optimizers.populations.survival import fittest

_FRONT = 30  # the rows of a front that are kept to judge new ones by
_PRIOR_ROWS = 3.0  # the weight of the rates that the searches start with
_HOPE = 0.03  # added to each rate, so that a search without gains is tried again
_GREED = 2  # the power of the rates in the shares


@state
class Credit:
    """The arrays have an entry for each search. A row names its search by that position, or by NaN for none."""

    tried: Array  # fading counts of its rows
    gained: Array  # and of those among them that were gains
    owed: Array  # the rows that its share has earned it, less those that it has had
    memory: float  # a search's record fades over this many of its own rows
    leaders: Array | None = None  # (k, 1 + objectives) the penalty and the costs of the best rows, the very best first

    @classmethod
    def start(cls, rates: tuple[float, ...], memory: float) -> Credit:
        """As if each search had gained at its rate in a few rows."""
        tried = np.full(len(rates), _PRIOR_ROWS)
        return cls(tried, tried * rates, np.zeros(len(rates)), memory)

    def renew(self, search: int, rate: float) -> None:
        """Forget a search's record, as another takes its place."""
        self.tried[search], self.gained[search] = _PRIOR_ROWS, _PRIOR_ROWS * rate

    def shares(self, favour: Array) -> Array:
        """They add up to 1. `favour` multiplies them, and 0 rules a search out."""
        weights = favour * (self.gained / self.tried + _HOPE) ** _GREED
        return weights / weights.sum()

    def next(self, favour: Array, pending: Array | None = None) -> int:
        """The search that is furthest behind its share, given the searches of the rows that are pending."""
        rows = self._count(np.zeros(0) if pending is None else pending)
        return int(np.where(favour > 0, self.owed + (rows.sum() + 1) * self.shares(favour) - rows, -np.inf).argmax())

    def record(self, told: Told, searches: Array, favour: Array, progress: Array | bool = False) -> None:
        """`progress` marks the rows that count as gains although they are not the best so far."""
        scores = np.column_stack([told.penalty, told.costs])
        gains = np.zeros(len(scores)) if self.leaders is None else 1.0 * (_gains(scores, self.leaders) | progress)
        scores = scores[np.isfinite(scores).all(axis=1)]
        if len(scores):
            scores = scores if self.leaders is None else np.vstack([self.leaders, scores])
            self.leaders = scores[fittest(scores[:, 1:], scores[:, 0], 1 if scores.shape[1] == 2 else _FRONT)]
        rows = self._count(searches)
        self.owed += rows.sum() * self.shares(favour) - rows
        fade = np.exp(-rows / self.memory)
        self.tried, self.gained = fade * self.tried + rows, fade * self.gained + self._count(searches, gains)

    def _count(self, searches: Array, weights: Array | None = None) -> Array:
        size = len(self.tried)
        return np.bincount(np.fmin(searches, size).astype(np.intp), weights, size + 1)[:size]


def _gains(scores: Array, leaders: Array) -> Array:
    """(n,) whether a row has a lower penalty than the leaders, or the same and dominates one of them."""
    penalty = leaders[0, 0]
    costs, known = scores[:, None, 1:], leaders[leaders[:, 0] == penalty, 1:]
    dominates = np.all(costs <= known, axis=2) & np.any(costs < known, axis=2)
    return (scores[:, 0] < penalty) | ((scores[:, 0] == penalty) & np.any(dominates, axis=1))
