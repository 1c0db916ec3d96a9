"""REPS that learns a policy from contexts to parameters (Kupcsik et al. 2013)."""

import numpy as np
from pydantic import Field

from hone_ray.codec import Array
from hone_ray.optimizers.cma.generation import EvolutionConfig
from hone_ray.optimizers.policies.dual import reps_weights
from hone_ray.optimizers.policies.search import ContextualConfig, PolicySearch


class EntropyConfig(EvolutionConfig):
    """Attributes:
    epsilon: the most that one update may change the search distribution, as a KL divergence.
    """

    epsilon: float = Field(default=1.0, gt=0, le=100)


class CREPSConfig(EntropyConfig, ContextualConfig):
    """See EvolutionConfig, EntropyConfig and ContextualConfig."""


class ContextualRelativeEntropy(PolicySearch[EntropyConfig]):
    def population(self, features: int) -> int:
        return 2 * (self.space.dimension + 1) * (features + 1)

    def weights(self, advantages: Array, baseline: Array) -> Array:
        return reps_weights(advantages, baseline, self.config.epsilon)

    def adapt(self, z: Array, weights: Array, moves: Array) -> float:
        """The plain weighted fit collapses, because few rows carry the weight.

        So the covariance is taken about the old mean, and blended with the old one as far as the rows are too few.
        """
        n = z.shape[1]
        trust = min(0.8, 2 / (weights @ weights) / (n + 1) ** 1.5)
        change = trust * ((z.T * weights) @ z - np.eye(n))
        stretches, distance, share = np.linalg.eigvalsh(change), np.vdot(moves, moves) / len(moves), 1.0
        # The dual bounds the divergence of the weights. This bounds that of the Gaussians, averaged over the contexts.
        while share**2 * distance + (share * stretches - np.log1p(share * stretches)).sum() > 2 * self.config.epsilon:
            share *= 0.9
        self.state.gaussian.reshape(np.eye(n) + share * change)
        return share
