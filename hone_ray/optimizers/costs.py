"""What a point will cost, and how much that should matter."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy

from hone_ray.codec import Array
from hone_ray.optimizers.bayesian.acquisition import Score
from hone_ray.optimizers.bayesian.candidates import Candidates
from hone_ray.optimizers.bayesian.global_model import Encoding
from hone_ray.space import ChoiceParameter, RangeParameter, SearchSpace

# Priors, all of log costs.
_POWER = 0.7  # of a count, such as rounds or units, that the cost is expected to follow
_RANGE_SD, _POWER_SD, _CHOICE_SD = 1.5, 0.3, 2.0  # of the slopes: over a range, of a power, and of a choice
_END_SD = 1.0  # of the jump at the end of a plain range
_PAIRS, _NOISE = 0.05, 0.3
_SAMPLES = 256  # uniform points, which stand for the space
_CHEAP = 0.1  # the share of them that is never too dear
_GROWTH = 0.12  # an evaluation may cost this share of what has been spent, or of a tenth of the budget
_CAUTION = 2.0  # deviations by which it should stay below a share of what is left
_SHARE = 0.25  # that share, since costs have cliffs
_SURE = 0.9  # the quantile of the model's past errors that an evaluation must have room for
MODELLED = 150  # rows, the latest
_FEW = 8  # rows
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
        self._samples = space.to_unit(space.from_unit(space.draw(_SAMPLES, np.random.default_rng(0))))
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
        self.margin = float(np.exp(np.clip(np.quantile(left_out, _SURE), 0, 1))) if self.rows > _FEW else 1.0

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


class Affordable(Candidates):
    """Cheap points come first: what one may cost grows with what has been spent, and shrinks with what is left."""

    def __init__(self, space: SearchSpace, taken: Array, prices: Prices) -> None:
        super().__init__(space, taken)
        self._model, self._overhead, weight = prices.model, prices.overhead, prices.weight
        self._power, known = weight * prices.left / prices.total, bool(self._model.rows)
        self._is_first = bool(weight) and not len(taken)
        # Few rows say little of how steep the cost can be, as with Student's t.
        self._caution = _CAUTION * weight * np.sqrt(1 + _FEW / self._model.rows) if known else 0.0
        earned = _GROWTH * max(prices.total - prices.left, prices.total / 10) * known
        self._usual = max(earned, self._model.uniform()[int(_CHEAP * _SAMPLES)]) / weight if weight else np.inf
        self._highest = max(_SHARE * prices.left, self._model.uniform(self._caution)[2]) if known else np.inf

    def _excess(self, unit: Array) -> Array:
        """Above 1 for rows that are too dear."""
        return np.maximum(self._model(unit) / self._usual, self._model(unit, self._caution) / self._highest)

    def usable(self, unit: Array, inside: Array | None = None) -> Array:
        unit = super().usable(unit, inside)
        return unit[self._excess(unit) <= 1]

    def random(self, rng: np.random.Generator) -> Array:
        """If none is cheap enough, the cheapest. The very first is the cheap one that lies nearest the middle."""
        if self._excess(unit := super().random(rng)[None]) <= 1 and not self._is_first:
            return unit[0]
        drawn = Candidates.usable(self, np.vstack([unit, self.space.sample_unit(_SAMPLES, rng)]))
        remoteness = np.nanmean((drawn - 0.5) ** 2, axis=1) * self._is_first
        return drawn[np.lexsort((remoteness, np.maximum(self._excess(drawn), 1)))[0]] if len(drawn) else unit[0]

    def weighed(self, score: Score) -> Score:
        """The improvement for its cost, to a power that falls as the budget goes (Lee et al. 2020)."""
        if not self._power:
            return score
        return lambda unit: score(unit) - self._power * np.log(self._model(unit) + self._overhead)
