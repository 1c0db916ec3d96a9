"""The candidates of a Bayesian search under a budget in cost or in time."""

import numpy as np

from hone_ray.codec import Array
from hone_ray.optimizers.bayesian.acquisition import Score
from hone_ray.optimizers.bayesian.candidates import Candidates
from hone_ray.optimizers.costs import FEW_ROWS, SAMPLES, Prices
from hone_ray.space import SearchSpace

_CHEAP = 0.1  # the share of uniform points that is never too costly
_GROWTH = 0.12  # an evaluation may cost this share of what has been spent, or of a tenth of the budget
_CAUTION = 2.0  # deviations by which its cost should stay below a share of what is left
_SHARE = 0.25  # that share, since costs have cliffs


class Affordable(Candidates):
    """Cheap points come first: what one may cost grows with what has been spent, and shrinks with what is left."""

    def __init__(self, space: SearchSpace, taken: Array, prices: Prices) -> None:
        super().__init__(space, taken)
        self._model, self._overhead, weight = prices.model, prices.overhead, prices.weight
        self._power, known = weight * prices.left / prices.total, bool(self._model.rows)
        self._drawn: Array | None = None
        self._is_first = bool(weight) and not len(taken)
        # As with Student's t, few rows call for more caution.
        self._caution = _CAUTION * weight * np.sqrt(1 + FEW_ROWS / self._model.rows) if known else 0.0
        earned = _GROWTH * max(prices.total - prices.left, prices.total / 10) * known
        self._usual = max(earned, self._model.uniform()[int(_CHEAP * SAMPLES)]) / weight if weight else np.inf
        self._highest = max(_SHARE * prices.left, self._model.uniform(self._caution)[2]) if known else np.inf

    def _excess(self, unit: Array) -> Array:
        """Above 1 for rows that are too costly."""
        return np.maximum(self._model(unit) / self._usual, self._model(unit, self._caution) / self._highest)

    def usable(self, unit: Array, inside: Array | None = None) -> Array:
        unit = super().usable(unit, inside)
        return unit[self._excess(unit) <= 1]

    def random(self, rng: np.random.Generator) -> Array:
        """If none is cheap enough, the cheapest. The very first is the cheap one that lies nearest the middle."""
        if self._excess(unit := super().random(rng)[None]) <= 1 and not self._is_first:
            return unit[0]
        if self._drawn is None:  # once, since that is slow under tight constraints
            self._drawn = self.space.sample_unit(SAMPLES, rng)
        drawn = Candidates.usable(self, np.vstack([unit, self._drawn]))
        remoteness = np.nanmean((drawn - 0.5) ** 2, axis=1) * self._is_first
        return drawn[np.lexsort((remoteness, np.maximum(self._excess(drawn), 1)))[0]] if len(drawn) else unit[0]

    def weighed(self, score: Score) -> Score:
        """The improvement for its cost, to a power that falls as the budget goes (Lee et al. 2020)."""
        if not self._power:
            return score
        return lambda unit: score(unit) - self._power * np.log(self._model(unit) + self._overhead)
