"""CMA-ES that learns a policy from contexts to parameters (Abdolmaleki et al. 2017)."""

import math

from hone_ray.codec import Array
from hone_ray.optimizers.policies.search import ContextualConfig, PolicySearch


class CCMAESConfig(ContextualConfig):
    """The settings of OptimizerConfig, and:

    Attributes:
        initial_step: the first standard deviation, as a share of each range.
        population_size: evaluations for each update. By default it grows with the parameters, features and workers.
        context_features: what the policy is linear in: "constant", "linear", "affine", "quadratic", "cubic", or a
            function from a context to a row of numbers.
    """


class ContextualCMA(PolicySearch[CCMAESConfig]):
    def population(self, features: int) -> int:
        return 4 + int(3 * math.log(self.space.dimension + features)) * (2 * features - 1)

    def weights(self, advantages: Array, baseline: Array) -> Array:
        return self.state.gaussian.rates(len(advantages)).weights

    def adapt(self, z: Array, weights: Array, moves: Array) -> float:
        self.state.gaussian.adapt(z, weights @ z / math.sqrt(weights @ weights))
        return 1.0
