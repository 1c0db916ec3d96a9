"""The search's Gaussian process, fitted to describe a whole space and not to find its optimum."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from hone_ray.codec import Array
from hone_ray.optimizers.bayesian.gp import NUGGET, Fit, Posterior, Prior, Sample, evidence, metric_penalty, refit
from hone_ray.optimizers.encoding import Encoding
from hone_ray.results.evidence import columns_to_model, own_effects
from hone_ray.space import SearchSpace

# Wider than the search's priors: here a parameter may have no effect at all, and the values may be pure noise.
PRIOR = Prior(mean=(-3, -4, -3, -24, -5, -24, 1, 1), sd=(3, 3, 3, 1, 5, 1, 0.5, 1.5), anisotropy=2, reach=(0.5, 1))
_FITTED, _COLUMNS = 300, 50  # the most rows that the hyperparameters are fitted to, and the most columns
_STEPS = 15
_BLOCK = 1 << 14  # entries of the kernel that are made at once, so that they stay in the cache


class Process:
    """It takes rows of the unit cube with their contexts appended.

    A `smooth` one has a squared-exponential kernel, and a warp that shortens a long tail of high values. Both overshoot
    at a cliff, so the other kind has a Matérn kernel and no warp.

    Attributes:
        columns: those of the cube that it reads.
    """

    _fit: Fit

    def __init__(
        self, space: SearchSpace, rows: Array, y: Array, cluster: Array, smooth: bool, folds: Sequence[Process] = ()
    ) -> None:
        """Of each `cluster` only two rows shape the hyperparameters. Their fit starts from the best of `folds`."""
        self._encode, self._dimension = Encoding(space), space.dimension
        self.columns = columns_to_model(rows[:, : space.dimension], y, _COLUMNS)
        self._ignored = np.setdiff1d(np.arange(space.dimension), self.columns)
        self._used: Array | slice = slice(None)
        if len(self._ignored):
            self._used = np.ptp(self._features(rows), axis=0) > 0
        x = self._features(rows)
        order = np.argsort(cluster, kind="stable")
        fitted = np.sort(order[np.arange(len(y)) - cluster[order].searchsorted(cluster[order]) < 2])
        fitted = np.union1d(fitted[:_FITTED], y.argmin())
        sample = Sample(x[fitted], y[fitted], len(fitted) // (2 if smooth else 1), warped=smooth, smooth=smooth)
        alike = (each for each in folds if np.array_equal(each.columns, self.columns))
        starts = [each._fit for each in alike if len(each._fit.metric) == x.shape[1]] or _first_fits(sample)
        fit = refit(sample, min(starts, key=partial(_loss, sample)), PRIOR, _STEPS)
        # The warp's knee is in units of a sample's own heights, so both samples take the same row for their unit.
        sample = Sample(x, y, int(np.sum((y > y.min()) & (sample.height(y) < 1))), warped=smooth, smooth=smooth)
        self._fit, self._posterior = fit, Posterior(sample, fit)
        self._heights = self._posterior.unwarp if smooth else np.asarray
        self._low, self._unit = y.min(), np.ptp(y) / (sample.heights.max() or 1)
        self._noise, self._block = np.sqrt(self._posterior.noise_variance), _BLOCK // len(y)

    def _features(self, rows: Array) -> Array:
        unit = rows[:, : self._dimension].copy()
        unit[:, self._ignored] = 0
        return np.hstack([self._encode(unit), rows[:, self._dimension :]])[:, self._used]

    def _blocks(self, rows: Array, size: int) -> list[Array]:
        return np.split(self._features(rows), range(size, len(rows), size))

    def _unwarp(self, warped: Array, sd: Array) -> tuple[Array, Array]:
        """The mean and sd in the units of y, from the two values that lie an sd above and below."""
        above, below = (self._low + self._unit * self._heights(warped + each) for each in (sd, -sd))
        return (above + below) / 2, (above - below) / 2

    def mean(self, rows: Array) -> Array:
        warped = np.concatenate([self._posterior.mean(block) for block in self._blocks(rows, self._block)])
        return self._unwarp(warped, self._noise)[0]

    def predict(self, rows: Array, noise: bool = True) -> tuple[Array, Array]:
        """The mean, and the sd of a new value or, without `noise`, of the mean."""
        warped, sd = np.hstack([self._posterior.predict(block) for block in self._blocks(rows, 8 * self._block)])
        return self._unwarp(warped, self._noise)[0], self._unwarp(warped, np.hypot(sd, noise * self._noise))[1]


def _first_fits(sample: Sample) -> list[Fit]:
    """Two, since a fit tends to stay with its start's view of what is noise and what is detail.

    One starts coarse and noisy. The other starts exact, with short length scales for the features that have an effect.
    """
    width = sample.x.shape[1]
    coarse = PRIOR.first(np.full(width, 3 / np.sqrt(max(width, 1))))
    if sample.flat:
        return [coarse]
    coarse.shape[NUGGET] = -1
    effects = np.maximum(own_effects(sample.x + 0.5, sample.y), 0) + 0.05 / width
    detailed = PRIOR.first(6 * np.sqrt(effects / effects.sum()))
    return [refit(sample, refit(sample, fit, PRIOR, _STEPS), PRIOR, _STEPS) for fit in (coarse, detailed)]


def _loss(sample: Sample, fit: Fit) -> float:
    if sample.flat:
        return 0.0
    penalty = metric_penalty(fit.metric, (sample.x**2).mean(axis=0), PRIOR)[0]
    return evidence(sample, fit.metric, fit.shape, 0.0)[0] + penalty
