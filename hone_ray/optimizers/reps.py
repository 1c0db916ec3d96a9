"""Relative entropy policy search (Peters et al. 2010): a Gaussian whose updates are bounded in KL divergence."""

import numpy as np

from hone_ray.codec import Array
from hone_ray.optimizers.base import Told
from hone_ray.optimizers.cma.generation import STAMP, best_of
from hone_ray.optimizers.creps import ContextualRelativeEntropy, EntropyConfig


class REPSConfig(EntropyConfig):
    """See EvolutionConfig and EntropyConfig."""


class RelativeEntropy(ContextualRelativeEntropy):
    """C-REPS with an empty context. Here values can be compared, so it starts at the best point, and restarts."""

    contextual = False

    def tell(self, told: Told, rng: np.random.Generator) -> None:
        super().tell(told, rng)
        best, score = best_of(told.values, told.penalty)
        if score < self.state.best:
            self.state.best = score
            if np.isnan(told.memo[best, STAMP]):
                self._restart(self.space.locate(told.points[[best]])[0])

    def _after_generation(self, values: Array, penalty: Array, rng: np.random.Generator) -> None:
        low, high = float(values.min()), float(values.max())
        flat = penalty.min() == penalty.max() and (low == high or high - low < 1e-12 * abs(low))
        if flat or self.state.gaussian.spent:
            self._restart(self.space.sample_unit(1, rng)[0])

    def _restart(self, mean: Array) -> None:
        policy = self.state
        policy.gaussian, policy.slopes = self.region.gaussian(mean, self.config.initial_step), None
        policy.first = policy.stamp = policy.stamp + 1
        policy.waiting = policy.waiting[:0]
