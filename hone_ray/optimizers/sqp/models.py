"""Local models of many outputs: Taylor series round a centre, fitted as Gaussian processes.

The constant and the gradient have a flat prior. The terms of degree 2, 3 and 4 have the kernel p² + a² p³ + a⁴ p⁴,
where p = z·z', so a far row counts for as little as its higher terms make it uncertain. The same series in each
parameter alone stands for effects that add up. Each output takes the kernel with the highest restricted likelihood, so
one that is a quadratic is modelled exactly from rows at any distance.

A limit such as a stress grows by orders of magnitude as a part gets thin. So the likelihood also chooses whether to
model each limit as it is, or `compressed`.
"""

from typing import NamedTuple

import numpy as np
import scipy

from hone_ray.codec import Array


class _Shape(NamedTuple):
    a: float
    cost: float  # the prior's negative log odds
    joint: float = 1  # the variance of the terms that mix parameters
    rough: float = 0  # the variance, over |z|³, of what no series holds, such as a kink
    noise: float = 0


_SHAPES = [
    _Shape(0.2, 0),  # the first is taken while there are too few rows to choose
    *(_Shape(a, 0.5) for a in (1e-4, 0.03, 1.5)),
    *(_Shape(a, 1, 0.003) for a in (1e-3, 0.2, 1.5)),
    _Shape(0.3, 3, rough=0.05),
    *(_Shape(0.1, 4, noise=noise) for noise in (1e-5, 1e-3, 0.1, 10)),
]
_DECLARED = 8  # by which the shapes with noise cost less, in a run that declares it
_COMPRESSED = 2  # the prior's negative log odds that a limit is compressed
_FLAT = 1e-9  # the root of the gradient's prior precision


def compressed(margins: Array, scales: Array) -> Array:
    """With the same signs and the same slope at 0, but logarithmic beyond each one's scale. That may be inf."""
    with np.errstate(invalid="ignore", over="ignore"):
        return np.where(scales < np.inf, scales * np.arcsinh(margins / scales), margins)


def _grams(z: Array, other: Array, along: Array) -> Array:
    """(6, n, m) the series' terms between two sets of rows: joint, and then by parameter."""
    return np.concatenate([_powers(z @ other.T), _powers(z @ along.T) @ _powers(along @ other.T)])


def _powers(p: Array) -> Array:
    square = p * p
    return np.array([square, square * p, square * square])


class _Kernel:
    """Generalized least squares with one shape."""

    def __init__(self, shape: _Shape, z: Array, grams: Array) -> None:
        (n, d), self.shape = z.shape, shape
        self.variances = np.outer([shape.joint, 1], shape.a ** np.array([0, 2, 4])).ravel()  # of the six terms
        kernel = np.tensordot(self.variances, grams, 1)
        kernel.flat[:: n + 1] += self.scatter((z * z).sum(axis=1)) + 1e-11 * kernel.diagonal() + 1e-26
        root = scipy.linalg.cholesky(kernel, lower=True, check_finite=False)
        self.whiten = scipy.linalg.lapack.dtrtri(root, lower=True)[0]
        self.linear = self.whiten @ np.column_stack([np.ones(n), z])
        q, r = np.linalg.qr(np.vstack([self.linear, _FLAT * np.eye(d + 1)]))
        self.q, self.spread = q[:n], scipy.linalg.lapack.dtrtri(r)[0]  # a root of the linear part's covariance
        self.volume = np.log(root.diagonal()).sum() + np.log(abs(r.diagonal())).sum()

    def scatter(self, squares: Array) -> Array:
        """The variance that is left to each row, by its squared length. The first part stands for degree 5."""
        shape = self.shape
        return 0.1 * shape.a**6 * squares**5 + shape.rough * squares**1.5 + shape.noise

    def fit(self, y: Array) -> tuple[Array, Array]:
        """The whitened part of y (n, outputs) that the linear part leaves, and that part's coefficients."""
        white = self.whiten @ y
        inside = self.q.T @ white
        return white - self.q @ inside, self.spread @ inside

    def variance(self, z: Array, grams: Array) -> float:
        """Of a new row at z (d,). `grams` (6, n + 1) are with the rows, and last with itself."""
        kernel = self.variances @ grams
        white = self.whiten @ kernel[:-1]
        left = (np.append(1, z) - white @ self.linear) @ self.spread
        return float(max(kernel[-1] - white @ white, 0) + left @ left + self.scatter(z @ z))


class Models:
    """Of an objective and its limits, as functions of a step v from the centre.

    `v` (n, d) are the rows, and the first is the centre. `axes @ v` is the change in the parameters. `terms` (n, k) are
    the objective or, with `squares`, its residuals, which share a kernel. The first `soft` limits may be compressed, by
    `scales`.
    """

    def __init__(
        self, v: Array, axes: Array, terms: Array, limits: Array, squares: bool, noisy: bool, soft: int = 0
    ) -> None:
        n, d = v.shape
        if terms.shape[1] > n:  # the models are linear in the rows, and a rotation changes no sum of squares
            terms = np.transpose(np.linalg.qr(terms.T, mode="r"))
        self.squares, self.terms, self.dimension = squares, terms.shape[1], d
        self._reach = float(np.quantile(np.linalg.norm(v, axis=1), 0.6)) or 1.0
        self._z = z = v / self._reach
        self._along = axes / (np.linalg.norm(axes, axis=1, keepdims=True) + 1e-300)
        margins, grams, spare = limits[:, :soft], _grams(z, z, self._along), max(n - d - 1, 0)
        scales = np.where(margins.min(axis=0) < 0, -margins.min(axis=0), np.median(margins, axis=0))
        scales += 1e-12 * abs(margins).max(axis=0) + 1e-300
        y = np.hstack([terms, limits, compressed(margins, scales)])
        kernels = [_Kernel(shape, z, grams) for shape in _SHAPES[: None if spare else 1]]
        misfits, linears = map(np.array, zip(*(kernel.fit(y - y[0]) for kernel in kernels), strict=True))
        sums = (misfits * misfits).sum(axis=1) + 1e-300
        sums[:, : self.terms] = sums[:, : self.terms].mean(axis=1, keepdims=True)
        costs = np.array([k.volume + k.shape.cost - _DECLARED * (noisy and k.shape.noise > 0) for k in kernels])
        costs, each = 0.5 * spare * np.log(sums) + costs[:, None], np.arange(y.shape[1] - soft)
        stretches = spare * np.log(np.hypot(1, margins / scales)).mean(axis=0)  # the change of variables
        least = costs.min(axis=0)
        gains = np.flatnonzero(least[len(each) :] + stretches + _COMPRESSED < least[self.terms :][:soft])
        self.scales = np.full(limits.shape[1], np.inf)
        self.scales[gains], each[self.terms + gains] = scales[gains], len(each) + gains
        y, misfits, chosen = y[:, each], misfits[:, :, each], costs.argmin(axis=0)[each]
        self._chosen, self._kernels = chosen, {k: kernels[k] for k in np.unique(chosen).tolist()}
        self.is_flat = bool((y == y[0]).all())
        self._geometry = kernels[0].spread[1:, 1:]
        self._amplitudes = np.sqrt(sums[chosen, each] / max(spare, 1))
        self._levels, self._slopes = y[0] + linears[chosen, 0, each], linears[chosen, 1:, each].T / self._reach
        # A model is a weighted sum of the powers of `directions @ v`: one direction for each row and each parameter.
        duals = np.zeros(y.shape)
        for k, kernel in self._kernels.items():
            duals[:, chosen == k] = kernel.whiten.T @ misfits[k][:, chosen == k]
        variances = np.array([kernel.variances for kernel in kernels])[chosen].T[:, None]
        weights = [variances[:3] * duals, variances[3:] * (_powers(self._along @ z.T) @ duals)]
        self._directions, self._weights = np.vstack([z, self._along]) / self._reach, np.concatenate(weights, axis=1)

    def _changes(self, v: Array) -> Array:
        return v @ self._slopes + _powers(self._directions @ v).ravel() @ self._weights.reshape(-1, len(self._levels))

    def jacobian(self, v: Array) -> Array:
        """(terms + limits, d)"""
        p, (second, third, fourth) = (self._directions @ v)[:, None], self._weights
        return self._slopes.T + (p * (2 * second + p * (3 * third + 4 * p * fourth))).T @ self._directions

    def values(self, v: Array) -> Array:
        """The objective's rise from the centre, and then the limits."""
        changes, k = self._changes(v), self.terms
        rise = changes[:k] @ (2 * self._levels[:k] + changes[:k]) if self.squares else changes[0]
        return np.append(rise, self._levels[k:] + changes[k:])

    def gradients(self, v: Array) -> Array:
        """(1 + limits, d) of `values`."""
        rows, k = self.jacobian(v), self.terms
        return np.vstack([2 * (self._levels + self._changes(v))[:k] @ rows[:k], rows[k:]]) if self.squares else rows

    def correct(self, errors: Array) -> None:
        """Add to the last limits."""
        self._levels[len(self._levels) - len(errors) :] += errors

    def errors(self, v: Array) -> Array:
        """(2, limits) the standard deviation of a new row at a step, and that of its noise alone."""
        z, variances = v / self._reach, np.zeros((len(_SHAPES), 2))
        grams = _grams(z[None], np.vstack([self._z, z]), self._along)[:, 0]
        for k, kernel in self._kernels.items():
            variances[k] = kernel.variance(z, grams), kernel.shape.noise
        return (self._amplitudes * np.sqrt(variances[self._chosen].T))[:, self.terms :]

    def _pooled(self, sizes: Array) -> Array:
        """From a size for each output to one for the objective and each limit."""
        return np.concatenate([sizes[: self.terms].sum(axis=0)[None], sizes[self.terms :]])

    def bends(self) -> Array:
        """(d, d) the sum of the Hessians' squares, each with a trace of 1. A linear output adds nothing."""
        hessians = (self._directions.T * self._weights[0].T[:, None]) @ self._directions
        squares, slopes = self._pooled(hessians @ hessians), self._pooled((self._slopes**2).sum(axis=0))
        return (squares / (np.trace(squares, 0, 1, 2) + 1e-10 * slopes + 1e-300)[:, None, None]).sum(axis=0)

    @property
    def noise_radius(self) -> float:
        """The length of a step whose quadratic terms are as large as the objective's noise."""
        return float(self._reach * _SHAPES[self._chosen[0]].noise ** 0.25)

    def is_blind(self, basis: Array) -> bool:
        """Whether no row says anything of some direction in it."""
        return bool(np.linalg.norm(basis.T @ self._geometry) > 1e-5 / _FLAT)

    def doubt(self) -> Array:
        """(d, d) such that |v @ doubt| is the error of the linear part, in units of the quadratic terms at length 1.

        It is that of the output whose slope is least certain, of the objective and the limits that are in reach.
        """
        slopes, chosen = np.sqrt(self._pooled((self._slopes**2).sum(axis=0))) + 1e-150, self._chosen[self.terms - 1 :]
        roots = {k: kernel.spread[1:, 1:] for k, kernel in self._kernels.items()}
        errors = np.sqrt(self._pooled(self._amplitudes**2)) * [np.linalg.norm(roots[k]) for k in chosen] / slopes
        errors[1:] *= self._levels[self.terms :] > -2 * slopes[1:]
        return roots[chosen[errors.argmax()]] * self._reach
