"""A trust-region search on a Gaussian process with a learned metric.

It moves the ranges that are on at its centre, and keeps the choices.
"""

from dataclasses import replace

import numpy as np

from hone_ray.codec import Array, state
from hone_ray.optimizers.bayesian.acquisition import MAX_PENDING, TrainingSet, acquisition, first_fits
from hone_ray.optimizers.bayesian.archive import Archive
from hone_ray.optimizers.bayesian.candidates import Candidates, Ellipsoid, highest_scoring, sample_axes
from hone_ray.optimizers.bayesian.gp import Fit, Prior, transform
from hone_ray.space import SearchSpace

PRIOR = Prior(mean=(0, 3, 0, -2, -10, -6, 1, 0), sd=(4, 1.5, 1.5, 4, 6, 4, 0.5, 2), anisotropy=2, reach=(0, 1.5))
_FIRST_RADIUS = 0.3
_FULL_METRIC = 20  # dimensions up to which the metric can rotate
_STEPS = 10  # of each fit
_RANDOM = 0.1  # the share of Gaussian draws, when nothing is pending


@state
class TrustRegion:
    """One local search. Lengths are in the unit cube."""

    centre: int  # the archive's position of its best row
    columns: Array  # (d,) those that it moves
    fits: list[Fit]  # for each of the archive's outputs
    radius: float  # the geometric mean of the ellipsoid's axes, before the long ones are capped
    recent: Array  # the positions of the centre and of the row, at each of its last evaluations: (k, 2)
    boldness: float = 1.0  # the factor on the model's spread
    unfitted: int = 0  # rows since the last fit
    idle: int = 0  # rows since the last gain
    promise: float = np.inf  # how much the value has lately moved, up or down
    converged: bool = False

    def ellipsoid(self, archive: Archive, axes: Array | slice = slice(None)) -> Ellipsoid:
        """With a diagonal metric, `axes` can cut it down to some of the columns."""
        metric = self.fits[0].metric
        scales, directions = (metric, np.eye(len(metric[axes]))) if metric.ndim == 1 else np.linalg.svd(metric)[1:]
        lengths = self.radius * np.minimum(np.exp(np.log(scales).mean()) / scales[axes], 3)
        return Ellipsoid(archive.unit[self.centre], self.columns[axes], directions.T * np.minimum(lengths, 1.5))


class LocalSearch:
    """Starts, updates and proposes from trust regions. The caller keeps them as its state."""

    def __init__(self, space: SearchSpace) -> None:
        self.space = space

    def start(self, archive: Archive, row: int) -> TrustRegion:
        """A region round a row that did not fail. It has converged at once if there is nothing to move."""
        columns = self.space.movable(archive.unit[row])
        scales = np.full(len(columns), 0.75 / _FIRST_RADIUS * min(1, np.sqrt(5 / max(len(columns), 1))))
        fits = first_fits(archive, PRIOR, np.diag(scales) if len(columns) <= _FULL_METRIC else scales)
        region = TrustRegion(row, columns, fits, _FIRST_RADIUS, np.zeros((0, 2), np.int64), converged=not len(columns))
        if len(columns):
            self._refit(region, archive, 2 * _STEPS)
        return region

    def tell(self, region: TrustRegion, archive: Archive, rows: Array, workers: int = 1) -> None:
        """Move and resize a region by the rows that it proposed. Its models see the archive's other rows too."""
        if not len(rows) or not len(region.columns):
            return
        d, shape = len(region.columns), region.ellipsoid(archive)
        radius = region.radius
        for row, alike in zip(rows.tolist(), self.space.same_choices(archive.unit[rows], shape.centre), strict=True):
            region.recent = np.vstack([region.recent, [region.centre, row]])[-max(3 * d, 8, workers) :]
            if alike and archive.beats(row, region.centre):
                step = radius * float(shape.distance(archive.unit[row], archive.unit[region.centre]))
                region.centre, region.idle, region.radius = row, 0, min(max(region.radius, 2 * step), 20.0)
                # A string of gains means that the steps are too timid, and the search is creeping.
                region.boldness = min(region.boldness * 2.2, 30.0)
            else:
                region.boldness = max(region.boldness / 1.8, 0.5)
                region.idle += 1
                region.radius = min(region.radius, 0.8) * 0.85 ** (5 / d / workers**0.25)
        region.unfitted += len(rows)
        self._check_convergence(region, archive)
        if region.unfitted >= (min(len(archive), _modelled_rows(d)) / 65) ** 2 and not region.converged:
            self._refit(region, archive, _STEPS)

    def _refit(self, region: TrustRegion, archive: Archive, steps: int) -> None:
        rows = int(self.space.same_choices(archive.unit, archive.unit[region.centre]).sum())
        self._training_set(region, archive).refit(region.fits, _prior(len(region.columns), rows), steps)
        region.unfitted = 0

    def _check_convergence(self, region: TrustRegion, archive: Archive) -> None:
        best = archive.values[region.centre] / 2
        if len(region.recent) >= max(3 * len(region.columns), 8) and not archive.penalty[region.recent[0, 0]]:
            before, lately = archive.values[region.recent[0, 0]], np.sort(archive.values[region.recent[:, 1]])
            region.promise = 2 * float(max(before, lately[len(lately) // 2]) / 2 - best)
        last = archive.values[[region.centre, *region.recent[-4:, 1]]]
        last[(last > last[0]) & (last == archive.values[archive.scored].max())] = np.inf  # these may be penalties
        if region.idle >= 4 and np.isfinite(last).all() and len(np.unique(last)) <= 3:  # it is on a plateau
            region.promise = 0.0
        cell = 1 / self.space.levels[region.columns].max()
        region.converged = bool(region.radius < max(1e-9, 0.1 * cell) or region.promise <= 2e-12 * abs(best))

    def _training_set(self, region: TrustRegion, archive: Archive) -> TrainingSet:
        """The rows nearest the centre. Better ones belong to another basin, and are left out."""
        centre, columns, metric = archive.unit[region.centre], region.columns, region.fits[0].metric
        better = archive.beats(np.arange(len(archive)), region.centre)
        rows = np.flatnonzero(self.space.same_choices(archive.unit, centre) & ~better)

        def features(unit: Array) -> Array:
            return (unit - centre)[:, columns]

        if len(rows) > (size := _modelled_rows(len(columns))):
            _, squared_distances, _ = transform(features(archive.unit[rows]), metric)
            rows = rows[np.argsort(squared_distances, kind="stable")[:size]]
        return TrainingSet(archive, rows, features, len(columns), nearby=True)

    def propose(
        self, region: TrustRegion, archive: Archive, candidates: Candidates, pending: Array, rng: np.random.Generator
    ) -> Array | None:
        """A new feasible row of the unit cube, or None if it finds none. `pending` holds such rows too."""
        shape = region.ellipsoid(archive, sample_axes(len(region.columns), rng))
        data, d = self._training_set(region, archive), len(shape.columns)
        if len(data.rows) < min(d + 2, 12) or (not len(pending) and rng.random() < _RANDOM):
            drawn = self._usable(shape.at(rng.standard_normal((8, d)) * 0.5 / np.sqrt(d)), shape, candidates, rng)
            if len(drawn):
                return drawn[0]
        pending = pending[self.space.same_choices(pending, shape.centre)]
        score = acquisition(data, data.posteriors(region.fits, pending), pending, boldness=region.boldness)
        v = rng.standard_normal((min(30 * d, 200), d))
        v *= 0.01 ** (rng.random((len(v), 1)) ** 2) / np.linalg.norm(v, axis=1, keepdims=True)
        unit = self._usable(shape.at(v), shape, candidates, rng)
        if not len(unit):
            return None
        scores = score(unit)
        start = unit[scores.argmax()]
        step = 0.5 * float(np.clip(shape.distance(start), 0.01, 1))
        found = [start[None], candidates.polished(score, start, shape, step)]
        if self.space.constraints:
            found += [candidates.polished(score, each, shape, 0.5) for each in self._neighbours(shape, rng)]
        best = highest_scoring(score, *(each[self.space.same_choices(each, shape.centre)] for each in found))
        reach = shape.distance(best)
        if len(pending) and shape.distance(pending, best).min() < 0.2 * reach:
            # A confident model would stack the whole batch on one spot.
            others = np.vstack([shape.centre, pending[-MAX_PENDING:]])
            far = shape.distance(unit[:, None], others).min(axis=1) >= 0.7 * reach
            if far.any():
                return unit[far][scores[far].argmax()]
        return best

    def _usable(self, unit: Array, shape: Ellipsoid, candidates: Candidates, rng: np.random.Generator) -> Array:
        """Some integers also move by one, which a narrow region would never let them do."""
        discrete = shape.columns[np.isfinite(self.space.levels[shape.columns])]
        if len(discrete):
            chance = 0.25 / len(discrete)
            steps = rng.choice([-1, 0, 1], (len(unit), len(discrete)), p=[chance, 1 - 2 * chance, chance])
            unit[:, discrete] += steps / self.space.levels[discrete]
        unit = candidates.usable(unit, shape.centre)
        return unit[self.space.same_choices(unit, shape.centre)] if self.space.tests else unit

    def _neighbours(self, shape: Ellipsoid, rng: np.random.Generator) -> list[Array]:
        """Under constraints, a step in an integer is often feasible only once the other ranges have followed it."""
        discrete = shape.columns[np.isfinite(self.space.levels[shape.columns])]
        if len(discrete) in (0, len(shape.columns)):
            return []
        unit = shape.centre.copy()
        unit[discrete] += rng.integers(-1, 2, len(discrete)) / self.space.levels[discrete]
        return [unit]


def _prior(d: int, rows: int) -> Prior:
    """A full metric stays near a sphere and near the axes until about d² rows have the region's choices.

    With fewer, it would explain them all by one short axis along the slope, and leave the region no room to descend.
    """
    if d > _FULL_METRIC:
        return PRIOR
    trust = min(rows / d**2, 1) ** 2
    return replace(PRIOR, anisotropy=PRIOR.anisotropy * max(trust, 0.2), independence=1 / trust)


def _modelled_rows(d: int) -> int:
    return min(max(10 * d, 24), 100 + 2 * d)
