"""The global model: one Gaussian process over all parameters, choices and conditions included.

It has two views of a single objective. The ranked view suits the losses of real trainings, where the bad values say
little about the good ones. The plain view learns a smooth warp, can be exact, and is used if it predicts well.
"""

from typing import Any

import numpy as np

from hone_ray.codec import Array, state
from hone_ray.optimizers.bayesian.acquisition import Score, TrainingSet, acquisition, first_fits, log_feasible, spaced
from hone_ray.optimizers.bayesian.archive import Archive
from hone_ray.optimizers.bayesian.candidates import Candidates, Ellipsoid, highest_scoring, sample_axes
from hone_ray.optimizers.bayesian.custom import CustomModel
from hone_ray.optimizers.bayesian.gp import Fit, Posterior, Prior, refit
from hone_ray.optimizers.encoding import Encoding
from hone_ray.optimizers.pareto import non_dominated
from hone_ray.space import SearchSpace

PRIOR = Prior(mean=(-3, -4, -2, -24, -5, -24, 0.7, 0), sd=(3, 3, 3, 1, 3, 1, 0.5, 1.5), anisotropy=1, reach=(0.3, 0.8))
NOISY = Prior(
    mean=(-3, -4, -2, -24, -2, -24, 0.7, 1), sd=(3, 3, 3, 1, 2, 1, 0.5, 1.5), anisotropy=0.5, reach=(0.6, 0.5)
)
RANKED = Prior(mean=(-2, -6, -1, -24, -5, -24, 1, 0), sd=(1, 1, 1, 1, 2, 1, 1, 1), anisotropy=1, reach=(0.3, 0.5))
# The plain view is used if its error is below this multiple of the ranked view's: at first, and once the local search
# has settled, when the task is to tell whether another basin is deeper.
_CLEARLY = 0.8, 1.5
_COMPARED = 12, 1.15  # the views are compared at so many rows, and whenever their number has grown by this factor
_STEPS, _REFIT = 10, 1 / 12  # of a fit; and the share of new rows that it waits for, where regions do the fine work
_ENDS = 0.15  # the share of proposals that look for one objective's own optimum, when there are several
# Each proposal draws its boldness from these.
_CAUTIOUS = (0.01, 0.01, 0.5, 0.5, 1)  # with several objectives, where most rows should land on the front
_BOLD = (0.5, 1, 2, 4)  # with noise, where a few unlucky values would write off a good region


@state
class GlobalModel:
    fits: list[Fit]  # for each of the archive's outputs
    ranked: bool  # which view of the objective is in use, and has the first of the fits
    spare: Fit | None  # of the other view, if there is one
    fitted: int = 0  # the size of the archive at the last fit
    compared: int = 0  # and when the views were last compared


class GlobalSearch:
    """Proposes anywhere in the space. The caller keeps its state, a `GlobalModel`."""

    def __init__(self, space: SearchSpace, noisy: bool) -> None:
        self.space, self.noisy, self.encode = space, noisy, Encoding(space)
        self.prior = NOISY if noisy else PRIOR
        self.size = 250 if noisy else 150  # the most rows that are modelled

    def start(self, archive: Archive) -> GlobalModel:
        metric = np.full(self.encode.width, 3.5 / np.sqrt(self.space.dimension))
        fits = first_fits(archive, self.prior, metric)
        if self.noisy or archive.costs.shape[1] > 1:
            return GlobalModel(fits, False, None)
        return GlobalModel([RANKED.first(metric), *fits[1:]], True, fits[0])

    def refit(self, model: GlobalModel, archive: Archive, settled: bool) -> None:
        """Move the hyperparameters on, if enough rows are new, and now and then choose the view."""
        n, leaders = len(archive), self._leaders(archive)
        if n - model.fitted < max((min(n, self.size) / 50) ** 2, min(n, self.size) * _REFIT * bool(model.spare)):
            return
        if model.spare and archive.variances.any():  # ranks would give a lucky value a say, however uncertain
            model.fits[0], model.spare, model.ranked = model.spare if model.ranked else model.fits[0], None, False
        data = self._training_set(archive, leaders, model.ranked)
        steps = 3 * _STEPS if n > 1.5 * model.fitted else _STEPS
        data.refit(model.fits, self.prior, steps, RANKED if model.ranked else None)
        model.fitted = n
        if model.spare and 0 in data.samples and n >= max(_COMPARED[0], _COMPARED[1] * model.compared):
            other = self._training_set(archive, leaders, not model.ranked).samples[0]
            model.spare = refit(other, model.spare, self.prior if model.ranked else RANKED, 2 * _STEPS)
            model.compared = n
            errors = Posterior(data.samples[0], model.fits[0]).rank_error(), Posterior(other, model.spare).rank_error()
            ranked, plain = errors if model.ranked else errors[::-1]
            if (plain < _CLEARLY[settled] * ranked) == model.ranked:
                model.fits[0], model.spare, model.ranked = model.spare, model.fits[0], not model.ranked

    def _leaders(self, archive: Archive) -> Array:
        """The positions of the best rows, the very best first. Some row must have been scored."""
        ranked = archive.ranked(archive.scored)
        if archive.costs.shape[1] == 1 or archive.penalty[ranked[0]]:
            return ranked[:5]
        feasible = np.flatnonzero(archive.penalty == 0)
        front = feasible[non_dominated(archive.costs[feasible])]
        return _evenly(archive.ranked(front), self.size // 2)

    def _training_set(self, archive: Archive, leaders: Array, ranked: bool = False) -> TrainingSet:
        """In a long run: the leaders, the latest rows, those near the best, and a thin layer of all the others."""
        rows = np.arange(len(archive))
        origin = self.encode(archive.unit[leaders[:1]])
        if len(rows) > self.size:
            order = np.argsort(((self.encode(archive.unit) - origin) ** 2).sum(axis=1), kind="stable")
            part = (self.size - len(leaders)) // 4
            rows = np.unique(np.concatenate([leaders, rows[-part:], order[:part], _evenly(order[part:], 2 * part)]))
        knee_rank = len(rows) // (10 if self.noisy else 3)
        features = self.encode if ranked else lambda unit: self.encode(unit) - origin
        return TrainingSet(archive, rows, features, knee_rank, ranked)

    def favourites(self, model: GlobalModel, archive: Archive, candidates: Candidates) -> Array:
        """Rows of the unit cube: the minimum of mean + sd, and the feasible rows that it rates best."""
        data = self._training_set(archive, self._leaders(archive), model.ranked)
        models = data.posteriors(model.fits, archive.unit[:0])
        chance = log_feasible(models, 1)

        def score(unit: Array) -> Array:
            x = data.features(unit)
            mean, sd = models[0].predict(x)
            return -(mean + sd) / np.sqrt(models[0].noise_variance) + np.minimum(chance(x) - np.log(0.9), 0)

        unit = archive.unit[data.rows[archive.penalty[data.rows] == 0]]
        if not len(unit):
            return unit
        unit = unit[np.argsort(-score(unit), kind="stable")[:2]]
        return np.vstack([self._polished(score, unit[0], candidates, np.random.default_rng(0)), unit])

    def custom(self, model: Any, archive: Archive, rng: np.random.Generator) -> dict[int, Any]:
        """A user's model, fitted to each objective."""
        leaders = self._leaders(archive)
        data = self._training_set(archive, leaders)
        shift = 0.5 + self.encode(archive.unit[leaders[:1]])  # so that it sees ranges from 0 to 1
        return {column: CustomModel(model, data.samples[column], shift, rng) for column in range(data.objectives)}

    def propose(
        self,
        model: GlobalModel,
        archive: Archive,
        candidates: Candidates,
        pending: Array,
        rng: np.random.Generator,
        custom: dict[int, Any] | None = None,
    ) -> Array | None:
        """A new feasible row of the unit cube, or None if it finds none."""
        space, leaders = self.space, self._leaders(archive)
        data = self._training_set(archive, leaders, model.ranked and not custom)
        models = {**data.posteriors(model.fits, pending), **(custom or {})}
        several = data.objectives > 1
        boldness = rng.choice(_CAUTIOUS if several else _BOLD) if several or self.noisy else 1
        end = int(rng.integers(data.objectives)) if several and rng.random() < _ENDS else None
        noisy = self.noisy or bool(archive.variances.any())
        score = acquisition(data, models, pending, noisy, boldness, end)
        if custom:
            score = spaced(score, data, pending, gap=None)
        elif archive.plateaus and not several and not noisy:
            # The longer there has been no gain, the further a row must lie from all others to hope for a new value.
            idle = min((len(archive) - leaders[0]) / 10, 3)
            score = spaced(score, data, pending, idle * 0.015 * 10 ** rng.random() * np.sqrt(space.dimension))
        score, parents = candidates.weighed(score), archive.unit[rng.choice(leaders, 120)]
        unit = np.vstack([candidates.usable(rng.random((120, space.dimension))), candidates.near(parents, rng)])
        if not len(unit):
            return None
        best = highest_scoring(score, candidates.evolved(score, unit, 4 if custom else 1, rng))
        return best if custom else self._polished(score, best, candidates, rng)

    def _polished(self, score: Score, best: Array, candidates: Candidates, rng: np.random.Generator) -> Array:
        columns = np.flatnonzero(~np.isnan(best) & ~self.space.categorical)
        if not len(columns):
            return best
        columns = columns[sample_axes(len(columns), rng)]
        cube = Ellipsoid(best, columns, np.eye(len(columns)) * np.sqrt(len(columns)))
        return highest_scoring(score, best, candidates.polished(score, best, cube, 0.1 / np.sqrt(len(columns))))


def _evenly(rows: Array, n: int) -> Array:
    return rows[np.linspace(0, len(rows) - 1, min(n, len(rows))).astype(int)]
