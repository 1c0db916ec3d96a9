"""One Gaussian process over points and steps.

Between training i at u and training j at u', the kernel is

    (a M(u, u') + b [i = j] + G(u)·G(u')) exp(g (s + s') - r |s - s'|) + c exp(-|s - s'|) + 1

M is the Matérn-5/2 correlation with a scale for each feature, b is each training's own luck, and G are trends: the
distance from the middle, and any guesses from related runs and hints. s falls from 1 at the first step to 0 at the
last, as a power p of the step, so r and p say how far early steps can be trusted. The c term is the fall that all
curves share.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from hone_ray.codec import Array
from hone_ray.optimizers.bayesian.gp import matern_correlation

# After the log scales: log r, p, log a, log b, log c, log noise and g. These are their priors' means and sds.
_MEAN, _SD = np.array([0.4, 0.3, 0, -3, 0, -6, 0]), np.array([1, 0.7, 0.7, 1.5, 1, 1.5, 0.5])
_REACH, _SCALE_SD = 3.3, 0.8  # the diagonal of the unit cube in length scales; and the sd of a log scale
_GUESSED, _GUESS_SD = 0.5, 0.5  # the expected sum of the guesses' weights, and its sd
_BOWL_SD = 0.4  # between the middle of the space and a uniform point, either way
_ITERATIONS = 8


@dataclass
class Observations:
    x: Array  # (n, d) the trainings' features
    guessed: Array  # (n, k)
    training: Array  # (m,) the position of each observation's training
    steps: Array  # (m,)
    y: Array  # (m,) standardized costs
    last_step: int


def first_hyperparameters(width: int, dimension: int) -> Array:
    return np.append(np.full(width, np.log(_REACH / np.sqrt(dimension))), _MEAN)


def _earliness(steps: Array, last: int, power: float) -> Array:
    power = power or 1e-9
    return np.expm1(-power * np.log(np.maximum(steps, 1) / last)) / np.expm1(power * np.log(max(last, 2)))


def _expected(guessed: Array) -> Array:
    return _GUESSED * guessed.sum(axis=1) / max(guessed.shape[1], 1)


def _trends(x: Array, guessed: Array) -> Array:
    bowl = 12 * (x * x).mean(axis=1) - 1
    return np.column_stack([_BOWL_SD * bowl, _GUESS_SD * guessed / np.sqrt(max(guessed.shape[1], 1))])


class CurveModel:
    """The last `unseen` observations have no values yet: they lower the spread, and leave the mean."""

    def __init__(self, data: Observations, hyperparameters: Array, unseen: int = 0) -> None:
        self._data, d = data, data.x.shape[1]
        self._scales = np.exp(hyperparameters[:d])
        self._power, self._growth = hyperparameters[d + 1], hyperparameters[-1]
        self._rate, _, self._smooth, self._luck, self._shared, self._noise = np.exp(hyperparameters[d:-1])
        self._z, self._s = data.x * self._scales, _earliness(data.steps, data.last_step, self._power)
        self._trends = _trends(data.x, data.guessed)
        matern, self._slope = matern_correlation(self._z, self._z)
        pairs, self._gaps = np.ix_(data.training, data.training), self._s[:, None] - self._s
        self._in_time = np.exp(self._growth * (self._s[:, None] + self._s) - self._rate * abs(self._gaps))
        self._terms = (
            self._smooth * matern[pairs] * self._in_time,
            self._luck * (data.training[:, None] == data.training) * self._in_time,
            self._shared * np.exp(-abs(self._gaps)),
            (self._trends @ self._trends.T)[pairs] * self._in_time,
        )
        kernel = sum(self._terms) + 1 + self._noise * np.eye(len(self._s))
        self._root = scipy.linalg.lapack.dtrtri(scipy.linalg.cholesky(kernel, lower=True), lower=True)[0]
        seen = len(self._s) - unseen
        self._white = self._root[:seen, :seen] @ (data.y - _expected(data.guessed)[data.training])[:seen]

    def evidence(self) -> tuple[float, Array]:
        """The negative log likelihood and its gradient (Rasmussen and Williams 2006, eq. 5.9)."""
        data, (smooth, luck, shared, guessed) = self._data, self._terms
        weights = self._white @ self._root
        by_kernel = 0.5 * (self._root.T @ self._root - np.outer(weights, weights))
        members = np.eye(len(data.x))[data.training]
        near = members.T @ (by_kernel * self._in_time) @ members * self._slope * self._smooth
        by_scales = -10 / 3 * (near.sum(axis=1) @ self._z**2 - (self._z * (near @ self._z)).sum(axis=0))
        timed, common = by_kernel * (smooth + luck + guessed), by_kernel * shared
        by_s = 2 * (self._growth * timed - (self._rate * timed + common) * np.sign(self._gaps)).sum(axis=1)
        by_power = by_s @ (_earliness(data.steps, data.last_step, self._power + 1e-5) - self._s) / 1e-5
        amplitudes = np.vdot(by_kernel, smooth), np.vdot(by_kernel, luck), common.sum(), self._noise * by_kernel.trace()
        by_rest = -self._rate * np.vdot(timed, abs(self._gaps)), by_power, *amplitudes, 2 * timed.sum(axis=1) @ self._s
        return 0.5 * self._white @ self._white - np.log(self._root.diagonal()).sum(), np.append(by_scales, by_rest)

    def _whitened(self, x: Array, guessed: Array, s: Array, own: Array | None) -> Array:
        data, gaps = self._data, abs(s[:, None] - self._s)
        matern, _ = matern_correlation(x * self._scales, self._z)
        alike = self._smooth * matern + _trends(x, guessed) @ self._trends.T
        alike = alike[:, data.training] + (0 if own is None else self._luck * (own[:, None] == data.training))
        in_time = np.exp(self._growth * (s[:, None] + self._s) - self._rate * gaps)
        return (alike * in_time + self._shared * np.exp(-gaps) + 1) @ self._root.T

    def _covariance(self, x: Array, guessed: Array, s: Array, other: Array) -> Array:
        """Before any observation, between two steps of one training."""
        size = self._smooth + self._luck + (_trends(x, guessed) ** 2).sum(axis=1)
        gaps = abs(s - other)
        return size * np.exp(self._growth * (s + other) - self._rate * gaps) + self._shared * np.exp(-gaps) + 1

    def final(self, x: Array, guessed: Array, own: Array | None = None) -> tuple[Array, Array]:
        """The mean and the sd at the last step: of new trainings, or of those at the positions `own`."""
        end = np.zeros(len(x))
        white = self._whitened(x, guessed, end, own)
        variance = self._covariance(x, guessed, end, end) - (white * white).sum(axis=1)
        return _expected(guessed) + white[:, : len(self._white)] @ self._white, np.sqrt(np.maximum(variance, 1e-10))

    def revealed(self, x: Array, guessed: Array, steps: Array) -> Array:
        """For one new training (1, d), the share of the doubt about its last step that each of some steps would end."""
        s = _earliness(np.append(steps, self._data.last_step), self._data.last_step, self._power)
        white = self._whitened(x, guessed, s, None)
        variances = np.maximum(self._covariance(x, guessed, s, s) - (white * white).sum(axis=1), 1e-10)
        covariances = self._covariance(x, guessed, s, s[-1:]) - white @ white[-1]
        return (covariances**2 / ((variances + self._noise) * variances[-1]))[:-1]


def refit(data: Observations, hyperparameters: Array, dimension: int) -> Array:
    """Some steps toward the most probable hyperparameters."""
    mean = first_hyperparameters(data.x.shape[1], dimension)
    sd = np.append(np.full(data.x.shape[1], _SCALE_SD), _SD)

    def loss(vector: Array) -> tuple[float, Array]:
        (value, gradient), off = CurveModel(data, vector).evidence(), (vector - mean) / sd
        return value + 0.5 * off @ off, gradient + off / sd

    bounds, options = scipy.optimize.Bounds(mean - 4 * sd, mean + 4 * sd), {"maxiter": _ITERATIONS, "maxfun": 12}
    return scipy.optimize.minimize(loss, hyperparameters, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
