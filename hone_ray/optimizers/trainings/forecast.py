"""How each training, and any new one, would probably end."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import scipy

from hone_ray.codec import Array, state
from hone_ray.optimizers.bayesian.acquisition import MAX_PENDING, TrainingSet, first_fits, log_feasible
from hone_ray.optimizers.bayesian.archive import Archive
from hone_ray.optimizers.bayesian.global_model import PRIOR
from hone_ray.optimizers.bayesian.gp import Fit
from hone_ray.optimizers.encoding import Encoding
from hone_ray.optimizers.outliers import worse_half_ranked
from hone_ray.optimizers.trainings.model import CurveModel, Observations, first_hyperparameters, refit
from hone_ray.optimizers.trainings.view import FAILED, FINISHED, RUNNING, Trainings
from hone_ray.space import SearchSpace

_TRAININGS, _EACH = 100, 3  # the most that are modelled, and the most steps of each
_GROWTH = 1.08  # of the run's reports at rungs, between two fits


@state
class Fits:
    curves: Array  # the hyperparameters of the CurveModel
    limits: list[Fit]  # as for a TrainingSet, whose objectives are not modelled
    reports: int = 0  # at rungs, and finished trainings, when these were fitted
    finished: int = 0


class Forecast:
    """With several objectives it is about one mix of them, by Chebyshev's weights (Knowles 2006).

    Attributes:
        ids: (n,) the modelled trainings: those that have come furthest, the best of each rung, and the latest.
        mean, sd: (n,) of their last steps, in standardized units.
        chance: (n,) the log probability that they meet all limits and do not fail.
    """

    def __init__(
        self,
        trainings: Trainings,
        rungs: Array,
        space: SearchSpace,
        guess: Callable[[Array], Array],
        weights: Array,
        fits: Fits | None,
    ) -> None:
        self._encode, self._guess, self._last_step = Encoding(space), guess, trainings.last_step
        assert trainings.ended
        self._archive = Archive.empty(space, len(weights))
        self._archive.add(space, trainings.ended)
        steps, costs = _at_rungs(trainings, rungs, weights)
        self.ids = _modelled(trainings, steps, costs)
        self._x, self._guessed = self._encode(trainings.unit[self.ids]), guess(trainings.unit[self.ids])
        position = np.repeat(np.arange(len(self.ids)), [len(steps[id]) for id in self.ids])
        at = np.concatenate([steps[id] for id in self.ids])
        values = np.concatenate([costs[id] for id in self.ids])
        values = worse_half_ranked(_levelled(values / 8, at, position))
        values = values / (abs(values).max() or 1)
        y = (values - values.mean()) / (values.std() or 1)
        self._data = Observations(self._x, self._guessed, position, at, y, self._last_step)
        rows = np.flatnonzero(np.isin(self._archive.ids, self.ids) | np.isinf(self._archive.penalty))[-2 * _TRAININGS :]
        limits = TrainingSet(self._archive, rows, self._encode, len(rows) // 3)
        limits.samples = {column: sample for column, sample in limits.samples.items() if column >= len(weights)}
        reports = int(np.searchsorted(rungs, trainings.step, "right").sum())
        self.fits = self._fitted(fits, limits, reports, int((trainings.state == FINISHED).sum()), space.dimension)
        self._chance = log_feasible(limits.posteriors(self.fits.limits, trainings.unit[:0]), len(weights))
        self.chance = np.zeros(len(self.ids)) + self._chance(self._x)
        measured = trainings.state[self.ids] == FINISHED
        met = np.isin(self.ids, self._archive.ids[self._archive.penalty == 0])
        self.chance[measured] = np.where(met, 0, -np.inf)[measured]
        self.allow_for(trainings)

    def _fitted(self, fits: Fits | None, limits: TrainingSet, reports: int, finished: int, dimension: int) -> Fits:
        width = self._encode.width
        if fits is None:
            metric = np.full(width, 3.5 / np.sqrt(dimension))
            fits = Fits(first_hyperparameters(width, dimension), first_fits(self._archive, PRIOR, metric))
        if reports < _GROWTH * fits.reports and finished == fits.finished:
            return fits
        limits.refit(refitted := fits.limits[:], PRIOR, 10)
        return Fits(refit(self._data, fits.curves, dimension), refitted, reports, finished)

    def allow_for(self, trainings: Trainings) -> None:
        """Take what is running to have reached its target, so that the next choice is another one."""
        data, running = self._data, np.flatnonzero(trainings.state == RUNNING)[-MAX_PENDING:]
        others = running[~np.isin(running, self.ids)]
        order = {id: at for at, id in enumerate([*self.ids.tolist(), *others.tolist()])}
        unit = trainings.unit[others]
        x, guessed = np.vstack([data.x, self._encode(unit)]), np.vstack([data.guessed, self._guess(unit)])
        positions = np.array([*data.training, *(order[id] for id in running.tolist())], int)
        steps, y = np.append(data.steps, trainings.target[running]), np.append(data.y, np.zeros(len(running)))
        planned = Observations(x, guessed, positions, steps, y, self._last_step)
        self._model = CurveModel(planned, self.fits.curves, len(running))
        mean, sd = self._model.final(x, guessed, np.arange(len(x)))
        self.mean, self.sd = mean[: len(self.ids)], sd[: len(self.ids)]
        likely = np.append(self.chance, np.zeros(len(others)) + self._chance(x[len(self.ids) :])) > np.log(0.5)
        self.best = float(mean[likely].min() if likely.any() else mean.max())  # that is expected of any training so far

    def new(self, unit: Array) -> tuple[Array, Array, Array | float]:
        """The mean, the sd and the chance of new trainings."""
        x = self._encode(unit)
        return *self._model.final(x, self._guess(unit)), self._chance(x)

    def revealed(self, unit: Array, steps: Array) -> Array:
        return self._model.revealed(self._encode(unit[None]), self._guess(unit[None]), steps)


def _at_rungs(trainings: Trainings, rungs: Array, weights: Array) -> tuple[list[Array], list[Array]]:
    """Each training's latest steps at rungs, and its costs there. What it has returned counts as its last step."""
    assert trainings.ended
    returned = dict(zip(trainings.ended.ids.tolist(), trainings.ended.costs, strict=True))
    all_steps, all_costs = [], []
    for id, (steps, costs, _) in enumerate(trainings.curves):
        at = np.unique(np.minimum(steps.searchsorted(rungs[:-1]), len(steps) - 1))[: len(steps)]
        steps, costs = steps[at], costs[at].reshape(len(at), len(weights))
        if trainings.state[id] == FINISHED:
            early = steps < trainings.last_step
            steps, costs = np.append(steps[early], trainings.last_step), np.vstack([costs[early], returned[id]])
        usable = np.flatnonzero(np.isfinite(costs).all(axis=1) & (trainings.state[id] != FAILED))[-_EACH:]
        all_steps.append(steps[usable])
        all_costs.append(costs[usable] / 4)  # so that no difference overflows
    if len(weights) == 1:
        return all_steps, [costs[:, 0] for costs in all_costs]
    latest = np.array([costs[-1] for costs in all_costs if len(costs)])
    low, high = latest.min(axis=0), np.quantile(latest, 0.75, axis=0)
    mixed = [np.clip((costs - low) / np.where(high > low, high - low, 1), -1e6, 1e6) * weights for costs in all_costs]
    return all_steps, [each.max(axis=1, initial=-np.inf) + 0.05 * each.sum(axis=1) for each in mixed]


def _levelled(costs: Array, steps: Array, training: Array) -> Array:
    """Without the fall from step to step that trainings share, which can dwarf the differences between them.

    The better half of the trainings that reach a step show the fall, since the others may have diverged.
    """
    levels, level = np.unique(steps, return_inverse=True)
    offsets, later = np.zeros(len(levels)), 1 + np.flatnonzero(training[1:] == training[:-1])
    later = later[np.argsort(np.maximum(costs[later], costs[later - 1]), kind="stable")]
    for i in range(1, len(levels)):
        rows = np.array_split(later[level[later] == i], 2)[0]
        shown = offsets[level[rows - 1]] + costs[rows] - costs[rows - 1]
        offsets[i] = min(np.median(shown) if len(rows) else 0, offsets[i - 1])
    return costs - offsets[level]


def _modelled(trainings: Trainings, steps: list[Array], costs: list[Array]) -> Array:
    ids = np.flatnonzero([len(each) for each in steps])
    if len(ids) <= _TRAININGS:
        return ids
    reached, latest = (np.array([each[id][-1] for id in ids]) for each in (steps, costs))
    rank = np.zeros(len(ids))
    for step in np.unique(reached):
        peers = reached == step
        rank[peers] = scipy.stats.rankdata(latest[peers], "ordinal") * (trainings.last_step / step) ** 0.3
    order, part = ids[np.argsort(rank, kind="stable")], _TRAININGS // 5
    others = order[3 * part :][np.linspace(0, len(order) - 3 * part - 1, part).astype(int)]
    return np.unique(np.concatenate([order[: 3 * part], others, ids[-part:]]))
