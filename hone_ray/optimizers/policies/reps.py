"""Relative entropy policy search: REPS (Peters et al. 2010) and, with contexts, C-REPS (Kupcsik et al. 2013)."""

import numpy as np
import scipy
from pydantic import Field

from hone_ray.codec import Array
from hone_ray.optimizers.base import Told
from hone_ray.optimizers.cma.generation import EvolutionConfig, new_best
from hone_ray.optimizers.policies.search import ContextualConfig, PolicySearch

_LEAST = -20.0  # ln η, for rewards of size 1


def reps_weights(rewards: Array, baseline: Array, epsilon: float) -> Array:
    """(m,) the weights of highest mean reward that are within `epsilon` of equal ones in KL divergence.

    They leave the mean of each column of `baseline` (m, k) at 0, and so favour no context over another. They are
    proportional to exp((R - ν·φ) / η), where η and ν minimize the dual, η ε + η ln mean exp((R - ν·φ) / η).
    """
    rewards = rewards / np.abs(rewards).max()

    def dual(x: Array) -> tuple[float, Array, Array]:
        eta = np.exp(x[0])
        exponents = (rewards - baseline @ x[1:]) / eta
        top = exponents.max()
        weights = np.exp(exponents - top)
        log_mean = top + np.log(weights.mean())
        weights /= weights.sum()
        divergence = weights @ exponents - log_mean
        return eta * (epsilon + log_mean), np.append(eta * (epsilon - divergence), -weights @ baseline), weights

    x = np.zeros(1 + baseline.shape[1])
    if baseline.size:
        x[0], bounds = np.log(rewards.std()), [(_LEAST, 20)] + [(None, None)] * baseline.shape[1]
        options = {"ftol": 1e-13, "gtol": 1e-9, "maxiter": 100}
        x = scipy.optimize.minimize(
            lambda x: dual(x)[:2], x, method="L-BFGS-B", jac=True, bounds=bounds, options=options
        ).x

    def slack(log_eta: float) -> float:
        return dual(np.append(log_eta, x[1:]))[1][0] / np.exp(log_eta)

    # Solving for η by itself makes the bound exact. Where many rewards tie for the best, it cannot be reached.
    x[0] = _LEAST if slack(_LEAST) >= 0 else scipy.optimize.brentq(slack, _LEAST, 20)
    return dual(x)[2]


class EntropyConfig(EvolutionConfig):
    """Adds epsilon, which each method's own config describes."""

    epsilon: float = Field(default=1.0, gt=0, le=100)


class CREPSConfig(EntropyConfig, ContextualConfig):
    """The settings of OptimizerConfig, and:

    Attributes:
        initial_step: the first standard deviation, as a share of each range.
        population_size: evaluations for each update. By default it grows with the parameters, features and workers.
        epsilon: the most that one update may change the search distribution, as a KL divergence.
        context_features: what the policy is linear in: "constant", "linear", "affine", "quadratic", "cubic", or a
            function from a context to a row of numbers.
    """


class ContextualRelativeEntropy(PolicySearch[EntropyConfig]):
    def population(self, features: int) -> int:
        return 2 * (self.space.dimension + 1) * (features + 1)

    def weights(self, advantages: Array, baseline: Array) -> Array:
        return reps_weights(advantages, baseline, self.config.epsilon)

    def adapt(self, z: Array, weights: Array, moves: Array) -> float:
        """The papers' weighted maximum-likelihood fit collapses, because few rows carry the weight.

        So the covariance is taken about the old mean, and the fewer rows count, the more of the old one is kept.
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


class REPSConfig(EntropyConfig):
    """The settings of OptimizerConfig, and:

    Attributes:
        initial_step: the first standard deviation, as a share of each range.
        population_size: evaluations for each update. By default it grows with the parameters and the workers.
        epsilon: the most that one update may change the search distribution, as a KL divergence.
    """


class RelativeEntropy(ContextualRelativeEntropy):
    """C-REPS with an empty context. Here values can be compared, so it starts at the best point, and restarts."""

    contextual = False

    def tell(self, told: Told, rng: np.random.Generator) -> None:
        super().tell(told, rng)
        if best := new_best(self.space, told, self.state.best):
            self.state.best = best.score
            if best.external:
                self._restart(best.row)

    def _after_generation(self, values: Array, penalty: Array, rng: np.random.Generator) -> None:
        low, high = float(values.min()), float(values.max())
        flat = penalty.min() == penalty.max() and (low == high or high - low < 1e-12 * abs(low))
        if flat or self.state.gaussian.degenerate:
            self._restart(self.space.sample_unit(1, rng)[0])

    def _restart(self, mean: Array) -> None:
        policy = self.state
        policy.gaussian, policy.slopes = self.region.gaussian(mean, self.config.initial_step), None
        policy.first = policy.stamp = policy.stamp + 1
        policy.waiting = policy.waiting[:0]
