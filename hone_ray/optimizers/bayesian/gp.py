"""A Gaussian process whose metric, trend, noise and warp of the values are learned together.

With z = A x and M the Matérn-5/2 correlation at |z - z'|, the kernel is

    (1 + a4 |z|² |z'|²) M + (a1 + 4 a2 + 4 a3) z·z' + a2 (z·z')² + a3 s(z)·s(z')

It holds every quadratic, and a4 lets the curvature drift. s(z) is |z|² for a full metric A, and the vector of squares
for a diagonal one. The noise is a nugget plus a scatter that grows with a value's height above the lowest, so bad rows
need not be fitted as closely as good ones. The constant mean and the variance are profiled out (REML).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from hone_ray.codec import Array, state

NUGGET, SCATTER, POWER, KNEE = 4, 5, 6, 7  # positions in `Fit.shape`, after the four log amplitudes
_LOW, _HIGH = np.array([-12, -12, -12, -25, -25, -25, 0.02, -3]), np.array([14, 14, 14, 14, 3, 14, 2.5, 8])
_PACE = np.array([2, 2, 2, 2, 2, 2, 0.2, 1])  # the shape's units in a fit, so that the loss curves about equally in all
_STRIDE = 1.5  # the most that one fit changes an entry of the metric, in logarithms
_JITTER = 1e-13  # of the kernel's diagonal


@state
class Fit:
    """The hyperparameters."""

    metric: Array  # A: (d, d), or (d,) for a diagonal one
    shape: Array  # log a1 to a4, log nugget, log scatter, and the warp's power and log knee
    variance: float = 1.0  # of the Matérn part, in warped units


@dataclass(frozen=True)
class Prior:
    """Normal priors."""

    mean: tuple[float, ...]  # of `Fit.shape`
    sd: tuple[float, ...]
    anisotropy: float  # the sd of the metric's log singular values about their mean
    reach: tuple[float, float]  # the mean and sd of log RMS |z|
    independence: float = 1  # how firmly a full metric is held to the axes

    def first(self, metric: Array) -> Fit:
        return Fit(metric, np.array(self.mean, float))


@dataclass
class Sample:
    """What one model learns from."""

    x: Array  # (n, d) relative to the point that the trend is centred on
    y: Array  # (n,) finite
    knee_rank: int  # the unit of height is the gap from the lowest value to the value of this rank above it
    variances: Array | None = None  # (n,) known noise, in the units of y squared
    warped: bool = True
    smooth: bool = False  # M is the squared exponential, which fits a whole space more closely from an even design

    def __post_init__(self) -> None:
        self._lowest = self.y.min() / 2  # halves, so that no difference overflows
        heights = np.sort(self.y / 2 - self._lowest)
        heights = heights[heights > 0]
        self.flat = not len(heights)
        self._unit = 1.0 if self.flat else max(heights[min(self.knee_rank, len(heights) - 1)], heights[-1] * 1e-30)
        self.heights = self.height(self.y)
        self.spreads = 0.0 if self.variances is None else np.minimum(np.sqrt(self.variances) / (2 * self._unit), 1e6)

    def height(self, y: Array | float) -> Array:
        return (np.asarray(y) / 2 - self._lowest) / self._unit

    def warp(self, heights: Array, shape: Array) -> Array:
        """A Box-Cox curve above the lowest value, and its tangent below."""
        if not self.warped:
            return heights
        scaled = heights / np.exp(shape[KNEE])
        return np.expm1(shape[POWER] * np.log1p(np.maximum(scaled, 0))) / shape[POWER] + np.minimum(scaled, 0)

    def unwarp(self, warped: Array, shape: Array) -> Array:
        """The heights of warped values."""
        grown = np.expm1(np.minimum(np.log1p(shape[POWER] * np.maximum(warped, 0)) / shape[POWER], 100))
        return np.exp(shape[KNEE]) * (grown + np.minimum(warped, 0))

    def noise(self, shape: Array) -> Array | float:
        """The variance of the known noise, in warped units."""
        if self.variances is None:
            return 0.0
        return (self.warp(self.heights + self.spreads, shape) - self.warp(self.heights, shape)) ** 2


def matern_correlation(one: Array, other: Array) -> tuple[Array, Array]:
    """For the simpler processes: M between two sets of rows, and its slope in -5/6 of the squared distance."""
    r = np.sqrt(5 * scipy.spatial.distance.cdist(one, other, "sqeuclidean"))
    decay = np.exp(-np.minimum(r, 50))
    return (1 + r + r * r / 3) * decay, (1 + r) * decay


def transform(x: Array, metric: Array) -> tuple[Array, Array, Array]:
    """z, |z|² and s(z)."""
    z = x * metric if metric.ndim == 1 else x @ metric.T
    squares = z * z
    norms = squares.sum(axis=1)
    return z, norms, squares if metric.ndim == 1 else norms[:, None]


def _amplitudes(shape: Array) -> tuple[float, ...]:
    a1, a2, a3, a4 = np.exp(shape[:NUGGET]).tolist()
    return a1 + 4 * a2 + 4 * a3, a2, a3, a4


def _kernel(
    one: tuple[Array, ...], other: tuple[Array, ...], amplitudes: tuple[float, ...], smooth: bool = False
) -> tuple[Array, ...]:
    """The kernel between transformed points, and for its gradient: z·z', its slope in -5/6 |z - z'|², and M."""
    linear, a2, a3, a4 = amplitudes
    dots = one[0] @ other[0].T
    t2 = np.maximum((5 * one[1])[:, None] + 5 * other[1] - 10 * dots, 0)
    t = t2 / 6 if smooth else np.sqrt(t2)
    decay = np.exp(-np.minimum(t, 50))  # further out it would only make subnormal numbers, which are slow
    slope = decay if smooth else (1 + t) * decay
    matern = decay if smooth else slope + t2 * decay / 3
    trend = dots * (linear + a2 * dots) + (a3 * one[2]) @ other[2].T
    growth = 1 + (a4 * one[1])[:, None] * other[1]
    return matern * growth + trend, dots, slope * growth, matern


def _inverse_root(kernel: Array, noise: Array | float) -> Array:
    """L⁻¹, where L Lᵀ is the kernel with the noise and as little jitter as will do. It overwrites the diagonal."""
    diagonal, jitter = kernel.diagonal() + noise, _JITTER
    while True:
        np.fill_diagonal(kernel, diagonal * (1 + jitter))
        root, failed = scipy.linalg.lapack.dpotrf(kernel, lower=True)
        if not failed or jitter > 1:
            return scipy.linalg.lapack.dtrtri(root, lower=True, overwrite_c=True)[0]
        jitter *= 100


def evidence(sample: Sample, metric: Array, shape: Array, noise: Array | float) -> tuple[float, Array, Array]:
    """The negative log likelihood, up to a constant, and its gradients in the metric and the shape."""
    free = len(sample.y) - 1
    z, norms, squares = points = transform(sample.x, metric)
    linear, a2, a3, a4 = amplitudes = _amplitudes(shape)
    nugget, scatter = np.exp(shape[NUGGET]), np.exp(shape[SCATTER]) * sample.heights**2
    kernel, dots, slope, matern = _kernel(points, points, amplitudes, sample.smooth)
    root = _inverse_root(kernel, nugget + scatter + noise)
    values = sample.warp(sample.heights, shape)
    ones, white = root.sum(axis=1), root @ values
    mass = ones @ ones
    white -= ones * (ones @ white / mass)
    misfit = white @ white
    loss = 0.5 * (free * np.log(misfit) + np.log(mass)) - np.log(root.diagonal()).sum()

    weights = white @ root
    pair = np.array([ones @ root / np.sqrt(mass), weights * np.sqrt(free / misfit)])
    by_kernel = root.T @ root - pair.T @ pair  # twice the gradient (Rasmussen and Williams 2006, eq. 5.9, REML)
    near, dotted, squared = by_kernel * slope, by_kernel * dots, by_kernel @ squares
    by_z = (5 / 3 * near + linear * by_kernel + 2 * a2 * dotted) @ z
    drift = a4 * ((by_kernel * matern) @ norms)
    by_z += (2 * a3 * squared + (2 * drift - 5 / 3 * near.sum(axis=1))[:, None]) * z
    by_linear = 0.5 * dotted.sum()
    by_shape = np.zeros(len(shape))
    by_shape[0] = by_linear * np.exp(shape[0])
    by_shape[1] = a2 * (4 * by_linear + 0.5 * np.vdot(dotted, dots))
    by_shape[2] = a3 * (4 * by_linear + 0.5 * np.vdot(squared, squares))
    by_shape[3] = 0.5 * drift @ norms
    by_shape[SCATTER] = 0.5 * scatter @ by_kernel.diagonal()
    by_shape[NUGGET] = 0.5 * nugget * by_kernel.trace()
    if sample.warped:
        power, logs = shape[POWER], np.log1p(sample.heights / np.exp(shape[KNEE]))
        grown, logs_by_knee, by_values = power * values + 1, np.expm1(-logs), weights * (free / misfit)
        loss -= (power - 1) * logs.sum() - free * shape[KNEE]
        by_shape[POWER] = by_values @ (logs * grown - values) / power - logs.sum()
        by_shape[KNEE] = by_values @ (grown * logs_by_knee) - (power - 1) * logs_by_knee.sum() + free
    return loss, (by_z * sample.x).sum(axis=0) if metric.ndim == 1 else by_z.T @ sample.x, by_shape


def metric_penalty(metric: Array, moments: Array, prior: Prior) -> tuple[float, Array]:
    """The metric's negative log prior and its gradient. `moments` is the mean of x xᵀ, or its diagonal."""
    stretched = metric * moments if metric.ndim == 1 else metric @ moments
    square = np.vdot(stretched, metric) + 1e-300
    reach = (0.5 * np.log(square) - prior.reach[0]) / prior.reach[1]
    left, scales, right = (None, metric, None) if metric.ndim == 1 else np.linalg.svd(metric)
    logs = np.log(scales)
    spread = (logs - logs.sum() / len(logs)) / prior.anisotropy
    loss, gradient = 0.5 * (reach**2 + spread @ spread), reach / (prior.reach[1] * square) * stretched
    if metric.ndim == 1:
        return loss, gradient + spread / (prior.anisotropy * scales)
    # -½ log det of the correlation matrix of AᵀA: parameters act alone until the data say otherwise.
    columns, weight = (metric * metric).sum(axis=0), prior.independence
    gradient += (left * ((spread / prior.anisotropy - weight) / scales)) @ right + weight * metric / columns
    return loss + 0.5 * weight * np.log(columns).sum() - weight * logs.sum(), gradient


def refit(sample: Sample, fit: Fit, prior: Prior, steps: int) -> Fit:
    """Some steps toward the most probable hyperparameters."""
    if sample.flat or len(sample.y) < 3:
        return fit
    found = [_descend(sample, fit, prior, steps)]
    if found[0][1].shape[POWER] > 1.3:
        # A power near 2 can make a slope look like a valley round the best row, so a linear fit is tried too.
        scales = np.full(len(fit.metric), 0.3 / np.sqrt((sample.x**2).sum(axis=1).mean() + 1e-30))
        slope = prior.first(scales if fit.metric.ndim == 1 else np.diag(scales))
        slope.shape[[0, SCATTER, POWER, KNEE]] = _HIGH[0], -12, 1, 2
        found.append(_descend(sample, slope, prior, 1))
    return min(found, key=lambda pair: pair[0])[1]


def _descend(sample: Sample, fit: Fit, prior: Prior, steps: int) -> tuple[float, Fit]:
    """The loss, and a better fit. A becomes E A, with E triangular or diagonal."""
    d, diagonal = len(fit.metric), fit.metric.ndim == 1
    below = np.tril_indices(0 if diagonal else d, -1)
    size, mean, sd = d + len(below[0]), np.array(prior.mean), np.array(prior.sd)
    moments = (sample.x**2).mean(axis=0) if diagonal else sample.x.T @ sample.x / len(sample.x)
    noise = 0.0 if sample.variances is None else sample.noise(fit.shape) / Posterior(sample, fit).variance
    scale = np.concatenate([np.ones(size), _PACE])

    def unpack(vector: Array) -> tuple[Array, Array, Array]:
        vector = vector * scale
        stretch = np.exp(vector[:d])
        if diagonal:
            return stretch * fit.metric, vector[size:], stretch
        factor = np.diag(stretch)
        factor[below] = vector[d:size]
        return factor @ fit.metric, vector[size:], stretch

    def loss(vector: Array) -> tuple[float, Array]:
        metric, shape, stretch = unpack(vector)
        value, by_metric, by_shape = evidence(sample, metric, shape, noise)
        penalty, by_prior = metric_penalty(metric, moments, prior)
        by_metric += by_prior
        if diagonal:
            parts = [by_metric * metric]
        else:
            by_factor = by_metric @ fit.metric.T
            parts = [by_factor.diagonal() * stretch, by_factor[below]]
        off = (shape - mean) / sd
        return value + penalty + 0.5 * off @ off, np.concatenate([*parts, by_shape + off / sd]) * scale

    stride = np.full(size, _STRIDE)
    bounds = scipy.optimize.Bounds(np.append(-stride, _LOW) / scale, np.append(stride, _HIGH) / scale)
    start, options = np.append(np.zeros(size), fit.shape) / scale, {"maxiter": steps, "maxfun": steps + 3, "maxls": 5}
    found = scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    fitted = Fit(*unpack(found.x)[:2], fit.variance)
    if sample.variances is not None:
        fitted.variance = Posterior(sample, fitted).variance
    return found.fun, fitted


class Posterior:
    """Predictions in warped units. The points `unseen` (p, d) have no value: they lower the spread, not the mean."""

    def __init__(self, sample: Sample, fit: Fit, unseen: Array | None = None) -> None:
        n, self._sample, self._fit = len(sample.y), sample, fit
        self._points = transform(sample.x if unseen is None else np.vstack([sample.x, unseen]), fit.metric)
        self._amplitudes = _amplitudes(fit.shape)
        noise = np.full(len(self._points[0]), np.exp(fit.shape[NUGGET]))
        noise[:n] += np.exp(fit.shape[SCATTER]) * sample.heights**2 + sample.noise(fit.shape) / fit.variance
        self._root = _inverse_root(_kernel(self._points, self._points, self._amplitudes, sample.smooth)[0], noise)
        self._ones = self._root.sum(axis=1)
        self._mass = self._ones @ self._ones
        ones, white = self._ones[:n], self._root[:n, :n] @ sample.warp(sample.heights, fit.shape)
        self._level = ones @ white / (ones @ ones)
        self._white = white - self._level * ones
        self.variance = 1.0 if sample.flat else self._white @ self._white / (n - 1)
        self.noise_variance = self.variance * np.exp(fit.shape[NUGGET])

    def warp(self, y: Array | float) -> Array:
        return self._sample.warp(self._sample.height(y), self._fit.shape)

    def unwarp(self, warped: Array) -> Array:
        """Back to the objective's own scale, up to a shift and a factor."""
        return self._sample.unwarp(warped, self._fit.shape)

    def rank_error(self) -> float:
        """By how many places, on average, a row is ranked wrongly by the others. There must be no unseen points.

        The predictions that leave one row out are those of Rasmussen and Williams's eq. 5.12, with a fitted level.
        """
        values, root = self.warp(self._sample.y), self._root
        precisions = (root * root).sum(axis=0) - (self._ones @ root) ** 2 / self._mass
        predicted, ordered = values - self._white @ root / np.maximum(precisions, 1e-300), np.sort(values)
        places = ordered.searchsorted(predicted) - ordered.searchsorted(values) - (predicted > values)
        return float(np.abs(places).mean())

    def mean(self, x: Array) -> Array:
        """The mean of `predict` alone, which takes n operations for each point instead of n²."""
        kernel = _kernel(transform(x, self._fit.metric), self._points, self._amplitudes, self._sample.smooth)[0]
        return self._level + kernel @ self._weights

    @cached_property
    def _weights(self) -> Array:
        return self._white @ self._root[: len(self._white)]

    def predict(self, x: Array) -> tuple[Array, Array]:
        """The mean and the noise-free sd at x (m, d): Rasmussen and Williams's algorithm 2.1, plus a fitted level."""
        _, norms, squares = points = transform(x, self._fit.metric)
        linear, a2, a3, a4 = self._amplitudes
        white = _kernel(points, self._points, self._amplitudes, self._sample.smooth)[0] @ self._root.T
        prior = 1 + norms * (linear + (a2 + a4) * norms) + a3 * (squares * squares).sum(axis=1)
        left = prior - (white * white).sum(axis=1) + (1 - white @ self._ones) ** 2 / self._mass
        mean = self._level + white[:, : len(self._white)] @ self._white
        return mean, np.sqrt(self.variance * np.maximum(left, 1e-15 * prior))
