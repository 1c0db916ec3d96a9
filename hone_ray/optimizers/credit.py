"""How searches share the evaluations: each by what its recent rows have gained."""

from __future__ import annotations

import numpy as np

from hone_ray.codec import Array, state
from hone_ray.optimizers.base import Told
from hone_ray.optimizers.populations.survival import fittest

_LEADERS, _FRONT = 5, 30  # the best rows that are kept to judge new ones by, with one objective and with several
_SIZE = 0  # the power of an improvement's size in its gain: small steps count for something
_PRIOR_ROWS = 3.0  # the weight of the rates that the searches start with
_HOPE = 0.03  # added to each rate, so that a search without gains is tried again
_GREED = 2  # the power of the rates in the shares


@state
class Credit:
    """The arrays have an entry for each search. A row names its search by that position, or by NaN for none."""

    tried: Array  # fading counts of its rows
    gained: Array  # and of their gains, each from 0 to 1
    owed: Array  # the rows that its share has earned it, less those that it has had
    memory: float  # a search's record fades over this many of its own rows
    leaders: Array | None = None  # (k, 1 + objectives) the penalty and the costs of the best rows, the very best first

    @classmethod
    def start(cls, rates: tuple[float, ...], memory: float) -> Credit:
        """As if each search had gained at its rate in a few rows."""
        tried = np.full(len(rates), _PRIOR_ROWS)
        return cls(tried, tried * rates, np.zeros(len(rates)), memory)

    def shares(self, favour: Array) -> Array:
        """They add up to 1. `favour` multiplies them, and 0 rules a search out."""
        weights = favour * (self.gained / self.tried + _HOPE) ** _GREED
        return weights / weights.sum()

    def next(self, favour: Array, pending: Array | None = None) -> int:
        """The search that is furthest behind its share, given the searches of the rows that are pending."""
        rows = self._count(np.zeros(0) if pending is None else pending)
        return int(np.where(favour > 0, self.owed + (rows.sum() + 1) * self.shares(favour) - rows, -np.inf).argmax())

    def record(self, told: Told, searches: Array, favour: Array) -> None:
        scores = np.column_stack([told.penalty, told.costs])
        gains = np.zeros(len(scores)) if self.leaders is None else _gains(scores, self.leaders)
        scores = scores[np.isfinite(scores).all(axis=1)]
        if len(scores):
            scores = scores if self.leaders is None else np.vstack([self.leaders, scores])
            self.leaders = scores[fittest(scores[:, 1:], scores[:, 0], _LEADERS if scores.shape[1] == 2 else _FRONT)]
        rows = self._count(searches)
        self.owed += rows.sum() * self.shares(favour) - rows
        fade = np.exp(-rows / self.memory)
        self.tried, self.gained = fade * self.tried + rows, fade * self.gained + self._count(searches, gains)

    def _count(self, searches: Array, weights: Array | None = None) -> Array:
        size = len(self.tried)
        return np.bincount(np.fmin(searches, size).astype(np.intp), weights, size + 1)[:size]


def _gains(scores: Array, leaders: Array) -> Array:
    """From 0 to 1 for each row. A new best value counts by how far it is ahead, against the spread of the leaders.

    With several objectives, a row counts if it dominates a leader. A lower penalty than the best one's always does.
    """
    closer, level = scores[:, 0] < leaders[0, 0], scores[:, 0] == leaders[0, 0]
    costs, known = scores[:, None, 1:] / 2, leaders[leaders[:, 0] == leaders[0, 0], 1:] / 2
    if costs.shape[2] > 1:
        dominates = np.all(costs <= known, axis=2) & np.any(costs < known, axis=2)
        return 1.0 * (closer | (level & np.any(dominates, axis=1)))
    ahead = np.where(level, np.maximum(known[0, 0] - costs[:, 0, 0], 0), 0)
    return np.maximum(closer, (ahead > 0) * (ahead / (ahead + (known[-1, 0] - known[0, 0]) + (ahead == 0))) ** _SIZE)
