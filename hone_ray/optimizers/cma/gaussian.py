"""The search distribution of CMA-ES, and its update.

Equation numbers are those of Hansen's tutorial (arXiv 1604.00772, 2016). The diagonal update, c_1, c_μ and the rate of
the covariance path follow Akimoto and Hansen (arXiv 1905.05885). Both evolution paths are in whitened coordinates.
"""

from __future__ import annotations

import functools
import math

import numpy as np
import scipy

from hone_ray.codec import Array, state

_MAX_CONDITION = 1e14
_MOST_ORTHOGONAL = 32  # rows, since the cost is quadratic in them
_BOOST = 1.5  # times the published rates for the correlations, which orthogonal rows allow
_DECOMPOSE_AT = 1.2  # the covariance is decomposed once the learning rates of its updates add up to this / n


class Rates:
    """The constants of an update from λ ranked rows in n dimensions. `full` is False for a diagonal covariance."""

    def __init__(self, n: int, population: int, full: bool) -> None:
        raw = math.log((population + 1) / 2) - np.log(np.arange(1, population + 1))  # eq. 49
        good, bad = np.maximum(raw, 0), np.minimum(raw, 0)
        good, bad = good / good.sum(), bad / -bad.sum()  # eq. 53
        self.weights = good  # (λ,) of the mean; 0 for the worse half
        self.mu_eff = mu_eff = float(1 / (good @ good))
        rank = mu_eff + 1 / mu_eff - 2 + population / (2 * population + 10)
        c_diagonal = 1 / (4 * (n + 1) ** 0.75 + mu_eff / 2)
        self.c_1 = c_1 = _BOOST / ((n + 3) * (n + 1) ** 0.75 + mu_eff / 2) if full else c_diagonal
        self.c_mu = c_mu = min(rank * c_1, 1 - c_1)
        active = min(1 + c_1 / c_mu, 1 + 2 / float(bad @ bad) / (mu_eff + 2))  # eq. 50 and 51
        if full:  # so that the covariance stays positive definite
            active = min(active, (1 - c_1 - c_mu) / (n * c_mu))  # eq. 52
        self.gains = c_mu * good  # (λ,) c_μ w of the better half
        self.losses = c_mu * active * n * bad  # (λ,) c_μ w n of the worse half, to be divided by squared lengths
        self.total = c_1 + c_mu * (1 - active)  # c_1 + c_μ Σ w, by which the old covariance decays
        self.diagonal = min(c_diagonal / c_1, 1 / (c_1 + c_mu))  # the scales' learning rate over the correlations'
        # Eq. 55, with a floor: with many parameters, a memory of n generations leaves the step size far behind.
        self.c_sigma = max((mu_eff + 2) / (n + mu_eff + 5), min(0.2, 1.5 / math.sqrt(n)))
        self.d_sigma = 1 + self.c_sigma + 2 * max(0, math.sqrt((mu_eff - 1) / (n + 1)) - 1)
        c = np.array([[self.c_sigma], [math.sqrt(mu_eff * c_1) / 2]])  # (2, 1) for the two paths
        self.fade, self.feed = 1 - c, np.sqrt(c * (2 - c))
        self.chi = math.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n * n))  # the mean length of a standard normal vector


_rates = functools.lru_cache(maxsize=256)(Rates)


@state
class Gaussian:
    """Rows are `mean + z @ root * scale` for a standard normal z. The diagonal form has no matrices."""

    mean: Array  # (n,)
    scale: Array  # (n,) each coordinate's standard deviation
    paths: Array  # (2, n) of the step size and of the covariance
    root: Array | None = None  # (n, n) the symmetric root of the correlation matrix
    inverse: Array | None = None  # (n, n) of `root`
    change: Array | None = None  # (n, n) the whitened covariance that the updates since the last decomposition give
    overdue: float = 0.0  # the sum of their learning rates
    condition: float = 1.0  # of the correlation matrix

    @classmethod
    def around(cls, mean: Array, step: float | Array, full: bool = True) -> Gaussian:
        n = len(mean)
        root, inverse, change = (np.eye(n) if full else None for _ in range(3))
        return cls(np.array(mean, float), np.full(n, step, float), np.zeros((2, n)), root, inverse, change)

    @property
    def covariance(self) -> Array:
        spread = self.unwhiten(np.eye(len(self.mean)))
        return spread.T @ spread

    @property
    def degenerate(self) -> bool:
        """Whether it has reached the limits of floating point."""
        return self.condition > _MAX_CONDITION or max(self.scale.tolist()) < 1e-13

    def unwhiten(self, z: Array) -> Array:
        """The offsets from the mean that standard normal rows stand for."""
        return (z if self.root is None else z.dot(self.root)) * self.scale

    def offsets(self, count: int, rng: np.random.Generator) -> Array:
        """(count, n) offsets from the mean, by mirrored orthogonal sampling (Wang et al. 2014).

        Each is still Gaussian, and together they tell more about the slope than independent ones.
        """
        n = len(self.mean)
        z = rng.standard_normal(((count + 1) // 2, n))
        block = z[: min(n, _MOST_ORTHOGONAL)]
        packed, reflectors, _, _ = scipy.linalg.lapack.dgeqrf(block.T)
        lengths = np.copysign(np.sqrt(np.add.reduce(block * block, 1)), packed.diagonal())
        np.multiply(scipy.linalg.lapack.dorgqr(packed, reflectors)[0], lengths, out=block.T)
        half = self.unwhiten(z)
        return np.concatenate((half, -half), axis=1).reshape(-1, n)[:count]

    def whiten(self, offsets: Array) -> Array:
        z = offsets / self.scale
        return z if self.inverse is None else z.dot(self.inverse)

    def rates(self, population: int) -> Rates:
        return _rates(len(self.mean), population, self.root is not None)

    def update(self, z: Array, mirrored: bool = False) -> None:
        """Learn from whitened rows (λ, n), the best first."""
        count = len(z)
        r = self.rates(count)
        shift = r.weights.dot(z)  # eq. 41
        self.mean = self.mean + self.unwhiten(shift)
        # Mirrored pairs cancel, so without selection the shift is shorter than that of independent rows. With many
        # parameters, allowing for that in full keeps the step size far too large.
        variance = 1 / r.mu_eff - mirrored * min(1, 10 / z.shape[1]) * (1 - 1 / r.mu_eff) / (count - 1)
        self.adapt(z, shift / math.sqrt(variance))

    def adapt(self, z: Array, shift: Array) -> None:
        """Update all but the mean. `shift` is its whitened move, scaled to be standard normal without selection."""
        count, n = z.shape
        r = self.rates(count)
        paths = self.paths = r.fade * self.paths + r.feed * shift  # cumulation of both paths, as in eq. 45
        length = math.sqrt(paths[0].dot(paths[0])) / r.chi
        if length > 1.4 + 2 / (n + 1):  # h_σ = 0 in eq. 45: the step is far too small, which says nothing of the shape
            paths[1] -= r.feed[1] * shift
        path, squares = paths[1], z * z
        weights = r.gains + r.losses / (np.add.reduce(squares, 1) + 1e-12)  # eq. 46
        weighted_path = r.c_1 * path
        pace = r.diagonal / (2 * max(1.0, math.sqrt(self.condition) - 1))
        growth = min(1.0, r.c_sigma / r.d_sigma * (length - 1))  # cumulative step-size adaptation
        stretch = weights.dot(squares) + weighted_path * path  # the diagonal of eq. 47, less its decay
        self.scale = self.scale * np.exp(stretch * pace + (growth - r.total * pace))
        if self.change is not None:  # eq. 47: decay, the rank-μ update and the rank-one update
            self.change *= 1 - r.total
            self.change += (z.T * weights).dot(z)
            self.change += weighted_path[:, None] * path
            self.overdue += r.c_1 + r.c_mu
            if self.overdue * max(n, 10) > _DECOMPOSE_AT:
                self.reshape(self.change)

    def reshape(self, whitened: Array) -> None:
        """Take a new covariance (n, n), given in the whitened coordinates of the old one."""
        assert self.root is not None
        covariance = self.root.dot(whitened).dot(self.root)
        deviations = np.sqrt(np.maximum(covariance.diagonal(), 1e-3))
        covariance /= deviations[:, None] * deviations
        values, vectors, _ = scipy.linalg.lapack.dsyevd(covariance)
        lengths = np.sqrt(np.maximum(values, values.item(-1) / _MAX_CONDITION / 2))
        self.root, self.inverse = (vectors * lengths).dot(vectors.T), (vectors / lengths).dot(vectors.T)
        self.scale = self.scale * deviations
        self.change, self.overdue = np.eye(len(values)), 0.0
        self.condition = (lengths.item(-1) / lengths.item(0)) ** 2


def clip_lengths(z: Array) -> Array:
    """Cut injected rows, which another distribution drew, to a plausible whitened length (Hansen, arXiv 1110.4181)."""
    n = z.shape[1]
    longest = math.sqrt(n) + 2 * n / (n + 2)
    return z * (longest / np.maximum(np.sqrt(np.add.reduce(z * z, 1)), longest))[:, None]
