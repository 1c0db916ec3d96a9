"""What a point will cost, and how much that should matter."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy

from hone_ray.codec import Array
from hone_ray.optimizers.encoding import Encoding
from hone_ray.space import ChoiceParameter, RangeParameter, SearchSpace

# Priors, all of log costs.
_POWER = 0.7  # of a count, such as rounds or units, that the cost is expected to follow
_RANGE_SD, _POWER_SD, _CHOICE_SD = 1.5, 0.3, 2.0  # of the slopes: over a range, of a power, and of a choice
_END_SD = 1.0  # of the jump at the end of a plain range
_PAIRS, _NOISE = 0.05, 0.3
SAMPLES = 256  # uniform points, which stand for the space
_SURE = 0.9  # the quantile of the model's past errors that an evaluation must have room for
MODELLED = 150  # rows, the latest
FEW_ROWS = 8  # up to so many say little of how steep the cost can be
_MANY = 100  # evaluations for each worker, beyond which their number hardly holds a search back


class CostModel:
    """Bayesian regression of log cost on the features and their products. At first, larger counts cost more."""

    def __init__(self, space: SearchSpace) -> None:
        self._encoding, (spans, counts) = Encoding(space), np.zeros((2, space.dimension))
        for each in space:
            if isinstance(each, RangeParameter) and (each.integer or each.log) and each.minimum > 0:
                spans[space.columns[each.name]] = np.log(each.maximum / each.minimum)
                counts[space.columns[each.name]] = each.integer
            elif isinstance(each, ChoiceParameter) and all(type(n) is int and n > 0 for n in each.choices):
                spans[space.columns[each.name]] = np.log(max(each.choices) / min(each.choices))
                counts[space.columns[each.name]] = True
        self._plain = np.isinf(space.levels) & (spans == 0)
        spans, counts = spans[~space.categorical], counts[~space.categorical]
        others = np.zeros(self._encoding.width - len(spans))
        ends = np.zeros(2 * self._plain.sum())
        self._slopes = np.concatenate([_POWER * spans * counts, others, ends])
        self._scales = np.concatenate([np.hypot(_RANGE_SD, _POWER_SD * spans), others + _CHOICE_SD, ends + _END_SD])
        self._samples = space.snap(space.draw(SAMPLES, np.random.default_rng(0)))
        self.fit(self._samples[:0], np.zeros(0))

    def _encode(self, unit: Array) -> Array:
        """An end often turns work off, as a dropout of 0 does, so rows there say little about those beside them."""
        return np.hstack([self._encoding(unit), unit[:, self._plain] < 1e-9, unit[:, self._plain] > 1 - 1e-9])

    def fit(self, unit: Array, costs: Array) -> None:
        self.rows, x = len(costs), self._encode(unit)
        y = np.log(np.maximum(costs, max(1e-6 * costs.mean(), 1e-100) if self.rows else 0)) - x @ self._slopes
        self._x, self._z, self._logs = x, x * self._scales, y + x @ self._slopes
        self._root = np.linalg.inv(np.linalg.cholesky(_kernel(self._z @ self._z.T) + _NOISE**2 * np.eye(self.rows)))
        self._white = self._root @ y
        self._variance = (self._white @ self._white + 3) / (self.rows + 3)  # the prior's counts as three rows
        left_out = self._white @ self._root / (self._root**2).sum(axis=0)  # each row's error, predicted from the others
        self.margin = float(np.exp(np.clip(np.quantile(left_out, _SURE), 0, 1))) if self.rows > FEW_ROWS else 1.0

    def __call__(self, unit: Array, deviations: float = 0) -> Array:
        """(n,) the median costs, or those so many deviations higher. Before any row, only their ratios count.

        Among cheap rows, overheads hide how costs grow. So with any deviations, a cost is also at least that of the
        nearest row, in proportion to every count that is larger.
        """
        x = self._encode(unit)
        z = x * self._scales
        white = _kernel(z @ self._z.T) @ self._root.T
        doubt = np.maximum(_kernel((z * z).sum(axis=1)) - (white * white).sum(axis=1), 0) + _NOISE**2
        logs = x @ self._slopes + white @ self._white + deviations * np.sqrt(self._variance * doubt)
        if deviations and self.rows:
            near = scipy.spatial.distance.cdist(z, self._z).argmin(axis=1)
            logs = np.maximum(logs, self._logs[near] + np.maximum(x - self._x[near], 0) @ self._slopes / _POWER)
        return np.exp(np.minimum(logs, 700))

    def uniform(self, deviations: float = 0) -> Array:
        """Of uniform points, the cheapest first."""
        return np.sort(self(self._samples, deviations))


def _kernel(dots: Array) -> Array:
    return dots + _PAIRS * dots**2 + 1e4  # the last term leaves the unit free


@dataclass
class Prices:
    """A budget in cost or in time, as one proposal sees it."""

    model: CostModel
    total: float
    left: float  # for one evaluation
    workers: int  # that each have so much left: 1 for cost, and all for time
    rows_left: int
    overhead: float = 0.0  # what any evaluation costs beside itself

    @property
    def weight(self) -> float:
        """From 0 if the budget pays for every row that is left, or for very many, to 1 if for a quarter of them."""
        if not self.model.rows:
            return float(self.rows_left > 10**9)  # whether there is no other budget
        paid = self.workers * self.left / (self.model.uniform().mean() + self.overhead)
        return float(np.clip(np.log(min(self.rows_left, _MANY * self.workers) / max(paid, 1e-9)) / np.log(4), 0, 1))
