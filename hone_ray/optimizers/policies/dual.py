"""The dual problem of relative entropy policy search (Peters et al. 2010; with contexts, Kupcsik et al. 2013)."""

import numpy as np
import scipy

from hone_ray.codec import Array

_LEAST = -20.0  # ln η, for rewards of size 1


def reps_weights(rewards: Array, baseline: Array, epsilon: float) -> Array:
    """(m,) the weights of highest mean reward that are within `epsilon` of equal ones in KL divergence.

    They leave the mean of each column of `baseline` (m, k) at 0, and so favour no context over another. They are
    proportional to exp((R - ν·φ) / η), where η and ν minimize η ε + η ln mean exp((R - ν·φ) / η).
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
