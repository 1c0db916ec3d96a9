"""What a run's own rows say of the guesses, and what rows and guesses together say of the objective.

The costs y, times an unknown factor t, are taken to be  S w + a constant + a Matérn-5/2 process of variance 1,  where
the columns of S are the guesses. The process has fixed length scales, since there are too few rows to fit any.
"""

import numpy as np

from hone_ray.codec import Array
from hone_ray.optimizers.bayesian.gp import matern_correlation

_WEIGHTS = np.array([0.3, 0.7, 1.5])  # what the weight of a useful guess may be; that of a useless one is 0
_TOTAL, _SPREAD = 1.4, 1.4  # the expected sum of the weights; and the sd of that sum, and of how it is shared out
_DOUBT = 0.1  # more noise when guesses are judged, since none is right in the details
_LEVEL = 25.0  # the variance of the constant


class Belief:
    """`x` (n, d) are the rows in units of the length scale, `guessed` (n, k) is S, and `noise` is a variance.

    `odds` (k,) are those that each guess is of use, before any evaluation.

    Attributes:
        trust: (k,) the probability that each guess is of use.
        overall: the probability that one of them is, or their mean.
    """

    def __init__(self, x: Array, guessed: Array, odds: Array, y: Array, noise: float) -> None:
        self._x, self._guessed, self._y, self._noise = x, guessed, y - y.sum() / max(len(y), 1), noise
        factors = self._bayes_factors(np.column_stack([guessed, guessed @ odds / odds.sum()]))
        self.trust = _probability(odds * factors[:-1])
        self.overall = float(_probability(np.mean(odds * (factors[:-1] + factors[-1])) / 2))

    def _bayes_factors(self, guessed: Array) -> Array:
        """How much likelier y is with each column than with none. t is integrated out by Laplace's method."""
        if not self._y.any():
            return np.ones(guessed.shape[1])
        root, free = np.linalg.cholesky(self._covariance(self._x) + _DOUBT * np.eye(len(self._x))), len(self._y) - 1
        y, guessed = np.linalg.solve(root, self._y), np.linalg.solve(root, guessed)
        weights = np.append(0, _WEIGHTS)[:, None]
        b, c = weights * (y @ guessed) / np.linalg.norm(y), weights**2 * (guessed**2).sum(axis=0)
        t = _likeliest_factor(1, b, free)
        logs = free * np.log(t) - t * t / 2 + b * t - c / 2 - np.log(t * t + free) / 2
        return np.exp(np.clip(logs[1:] - logs[0], -30, 30)).mean(axis=0)

    def _covariance(self, x: Array) -> Array:
        return _kernel(x, x) + self._noise * np.eye(len(x))

    def predict_with(self, pending: Array, guessed: Array) -> None:
        """Prepare `predict`. The `pending` rows, with their guesses, lower its spread and leave its mean."""
        n, shares = len(self._y), self.trust / self.trust.sum()
        self._weights, self._spread = _TOTAL * shares, _SPREAD**2 * (np.diag(shares) + np.outer(shares, shares))
        self._known = np.vstack([self._x, pending]), np.vstack([self._guessed, guessed])
        covariance = self._covariance(self._known[0]) + self._known[1] @ self._spread @ self._known[1].T
        self._root = np.linalg.inv(np.linalg.cholesky(covariance))
        y, expected = self._root[:n, :n] @ self._y, self._root[:n, :n] @ (self._guessed @ self._weights)
        self._white = (y * _likeliest_factor(y @ y, y @ expected, n - 1) if y.any() else y) - expected

    def predict(self, x: Array, guessed: Array) -> tuple[Array, Array]:
        """The mean and the variance of t y."""
        white = (_kernel(x, self._known[0]) + guessed @ self._spread @ self._known[1].T) @ self._root.T
        variance = 1 + _LEVEL + (guessed @ self._spread * guessed).sum(axis=1) - (white * white).sum(axis=1)
        return guessed @ self._weights + white[:, : len(self._white)] @ self._white, np.maximum(variance, 1e-9)


def _kernel(one: Array, other: Array) -> Array:
    return matern_correlation(one, other)[0] + _LEVEL


def _likeliest_factor(a: float, b: Array, free: int) -> Array:
    """The t that maximizes  free log t - a t² / 2 + b t."""
    return (b + np.sqrt(b * b + 4 * a * free)) / (2 * a)


def _probability(odds: Array) -> Array:
    return odds / (1 + odds)
