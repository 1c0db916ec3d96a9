"""Cheap models of the objective, fitted in a Gaussian's whitened coordinates.

Each is fitted to rows z (m, n) of mean square length 1, the best first, and their `scaled_costs`.
"""

import math

import numpy as np
import scipy

from hone_ray.codec import Array, state
from hone_ray.optimizers.cma.gaussian import Gaussian

# The quadratic model's settings: ln of the variances of its local part, its noise and its cross terms, ln of the
# local part's width, and the power to which costs are raised.
LOCAL, NOISE, CROSS, WIDTH, POWER = range(5)
PRIOR = np.array([math.log(0.3), math.log(1e-9), 0, 0, 1])
_PRIOR_SD = np.array([5, 10, 3, 1, 0.5])
_STRIDE = np.array([2, 3, 1.5, 0.4, 0.175])
_LOWEST, _HIGHEST = np.array([-30, -40, -20, -5, 0.125]), np.array([20, 5, 20, 5, 2.5])
_SURPRISING = 5.0  # times the median surprise, for an outlier
_MOST_OUTLIERS = 0.3  # as a share of the rows
_SEARCH_EFFORT = 160  # a fit of m rows tries to change this / m of the settings


@state
class Regression:
    """z·gradient + z·curvature·z + Σ weights exp(-|z - support|² / 2 width²)."""

    support: Array  # (m, n)
    weights: Array  # (m,)
    width: float
    gradient: Array | None = None  # (n,)
    curvature: Array | None = None  # (n, n)

    def __call__(self, z: Array) -> Array:
        values = _kernel(_squared_distances(z, self.support), self.width).dot(self.weights)
        if self.curvature is not None:
            values += np.add.reduce((z.dot(self.curvature) + self.gradient) * z, 1)
        return values

    def newton(self, z: Array, longest: float) -> Array | None:
        """Where Newton's step from z (n,) ends, if it goes at most `longest` along each axis of the Hessian."""
        if self.curvature is None:
            return None
        offsets = (z - self.support) / self.width
        bumps = self.weights * np.exp(-0.5 * np.add.reduce(offsets * offsets, 1))
        gradient = self.gradient + 2 * self.curvature.dot(z) - bumps.dot(offsets) / self.width
        bends = ((offsets.T * bumps).dot(offsets) - bumps.sum() * np.eye(len(z))) / self.width**2
        values, vectors, _ = scipy.linalg.lapack.dsyevd(2 * self.curvature + bends)
        slopes = gradient.dot(vectors)
        return z - vectors.dot(slopes / np.maximum(values, np.abs(slopes) / longest + 1e-100))


@state
class Surrogate:
    """What a descent keeps for its model."""

    rows: Array  # (m, n) the latest rows, as they were evaluated
    values: Array  # (m,)
    penalty: Array  # (m,)
    outliers: Array  # (m,) under noise, the rows that the last fit could not explain
    settings: Array  # see PRIOR
    error: float  # the recent share of pairs that the model ranked wrongly before it had seen them
    model: Regression | None = None
    frame: Gaussian | None = None  # in whose whitened coordinates it was fitted
    guess: Array | None = None  # (n,) of the optimum


class QuadraticProcess:
    """A linear-quadratic model (Hansen 2019) plus a local correction, as one Gaussian process.

    With few rows, its prior leaves a model that is nearly linear or round. It learns from the first `count` rows.
    """

    def __init__(self, z: Array, costs: Array, count: int) -> None:
        self.z, self.count = z, count
        squares = z * z
        lengths = np.add.reduce(squares, 1)
        self._terms = np.column_stack([np.ones(len(z)), z, lengths, squares])
        self._simple, self._cross = self._terms.dot(self._terms.T), z.dot(z.T) ** 2
        self._squared = _squared_distances(z, z)
        self._noise_profile = (0.1 + lengths) ** 2  # a quadratic holds less far out
        self._shifted = costs + costs[min(z.shape[1], count - 1)] + 1e-12

    def _local(self, settings: Array) -> Array:
        return _kernel(self._squared, math.exp(settings[WIDTH]))

    def _gram(self, settings: Array, local: Array) -> Array:
        variances = np.exp(settings[:WIDTH])
        gram = self._simple + variances[CROSS] * self._cross + variances[LOCAL] * local
        gram.flat[:: len(gram) + 1] += variances[NOISE] * self._noise_profile + 1e-13 * gram.diagonal()
        return gram

    def _warped(self, settings: Array) -> Array:
        shifted, power = self._shifted, settings[POWER]
        return (np.copysign(np.abs(shifted) ** power, shifted) - shifted[0] ** power) / power

    def _solve(self, settings: Array, local: Array) -> tuple[float, Array]:
        """Minus the log posterior, and each row's weight."""
        count = self.count
        gram, warped = self._gram(settings, local)[:count, :count], self._warped(settings)[:count]
        factor, alpha, failed = scipy.linalg.lapack.dposv(gram.T, warped, lower=1, overwrite_a=1)
        if failed:
            return math.inf, alpha
        misfit = count / 2 * math.log(max(alpha.dot(warped), 1e-300)) + np.log(factor.diagonal()).sum()
        slopes = (settings[POWER] - 1) * np.log(self._shifted[:count]).sum()
        return misfit - slopes + 0.5 * (((settings - PRIOR) / _PRIOR_SD) ** 2).sum(), alpha

    def fit(self, settings: Array, rng: np.random.Generator) -> Regression | None:
        """It tries changes to the `settings`, and keeps them there if the costs become more likely."""
        local = self._local(settings)
        loss, alpha = self._solve(settings, local)
        for which in rng.permutation(len(PRIOR))[: max(1, _SEARCH_EFFORT // self.count)]:
            other, stride = settings.copy(), _STRIDE[which] * rng.standard_normal()
            other[which] = min(max(other[which] + stride, _LOWEST[which]), _HIGHEST[which])
            other_local = self._local(other) if which == WIDTH else local
            other_loss, other_alpha = self._solve(other, other_local)
            if other_loss < loss:
                loss, alpha, local, settings[:] = other_loss, other_alpha, other_local, other
        if loss == math.inf:
            return None
        z, n = self.z[: self.count], self.z.shape[1]
        weights = alpha.dot(self._terms[: self.count])
        curvature = math.exp(settings[CROSS]) * (z.T * alpha).dot(z)
        curvature.flat[:: n + 1] += weights[n + 1] + weights[n + 2 :]
        bumps, width = math.exp(settings[LOCAL]) * alpha, math.exp(settings[WIDTH])
        return Regression(z, bumps, width, weights[1 : n + 1], curvature)

    def outliers(self, settings: Array) -> Array:
        """Which rows lie far from what the fitted rows predict without them."""
        count, gram, warped = self.count, self._gram(settings, self._local(settings)), self._warped(settings)
        factor = scipy.linalg.lapack.dpotrf(gram[:count, :count], lower=1)[0]
        root = scipy.linalg.lapack.dtrtri(factor, lower=1)[0]
        white, others, prior = root.dot(warped[:count]), gram[count:, :count].dot(root.T), gram.diagonal()[count:]
        errors = np.concatenate([white.dot(root), warped[count:] - others.dot(white)])
        unexplained = np.maximum(prior - np.add.reduce(others * others, 1), 1e-13 * prior)
        surprises = np.abs(errors) / np.sqrt(np.concatenate([np.add.reduce(root * root, 0), unexplained]))
        usual, rare = np.quantile(surprises, [0.5, 1 - _MOST_OUTLIERS])
        return surprises > max(_SURPRISING * usual, rare)


def fit_ranking_svm(z: Array, costs: Array) -> Regression | None:
    """The ranking SVM of ACM-ES (Loshchilov, Schoenauer and Sebag 2010): each row must score below the next.

    Slack is squared, so the dual has no upper bounds, and a few Newton steps on the set of support pairs solve it.
    """
    squared, pairs = _squared_distances(z, z), np.flatnonzero(np.diff(costs))
    width = float(np.sqrt(squared).mean()) or 1.0
    gram = np.diff(np.diff(_kernel(squared, width), axis=0), axis=1).take(pairs, 0).take(pairs, 1)
    gram.flat[:: len(pairs) + 1] += 1e-6 / (len(z) - pairs) ** 3.0 + 1e-13  # slack costs most among the best
    needed, alpha = np.ones(len(pairs), bool), np.zeros(len(pairs))
    for _ in range(8):
        active = np.flatnonzero(needed)
        block = gram.take(active, 0).take(active, 1).T
        _, solved, failed = scipy.linalg.lapack.dposv(block, np.ones(len(active)), lower=1, overwrite_a=1)
        if failed:
            return None
        alpha[:] = 0
        alpha[active] = solved
        before, needed = needed, np.where(needed, alpha > 0, gram.dot(alpha) < 1)
        if np.array_equal(before, needed):
            break
    weights = np.zeros(len(z))
    weights[pairs + 1] += alpha
    weights[pairs] -= alpha
    return Regression(z, weights, width)


def _squared_distances(a: Array, b: Array) -> Array:
    squared = a.dot(-2 * b.T)
    squared += np.add.reduce(a * a, 1)[:, None]
    squared += np.add.reduce(b * b, 1)
    return np.maximum(squared, 0, out=squared)


def _kernel(squared: Array, width: float) -> Array:
    return np.exp(np.maximum(squared * (-0.5 / width**2), -50))  # smaller numbers only slow the arithmetic down
