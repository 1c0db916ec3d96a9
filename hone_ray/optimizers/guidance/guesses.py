"""Each related run, and the hints, as a guess at the objective: a function that is low where good points should be."""

from collections.abc import Callable
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
import scipy

from hone_ray.codec import Array
from hone_ray.core.related import RelatedRun
from hone_ray.core.study import Problem
from hone_ray.optimizers.bayesian.archive import keys
from hone_ray.optimizers.bayesian.candidates import Candidates, mutate
from hone_ray.optimizers.bayesian.global_model import RANKED
from hone_ray.optimizers.bayesian.gp import Posterior, Sample, refit
from hone_ray.optimizers.encoding import Encoding
from hone_ray.space.unit import filled

Function = Callable[[Array], Array]  # of rows of the unit cube, with NaN where a parameter is off

_ODDS = 2.0  # that a guess is of use, before any evaluation
_MOST_HINTS = 20
_CLOSE = 0.1  # how far off a good hint may be, as a share of a range
_FITTED: WeakKeyDictionary[RelatedRun, dict[int, Posterior]] = WeakKeyDictionary()  # by objective


class Guesses:
    """Over uniform points, each guess has a mean of 0 and a standard deviation of 1.

    Attributes:
        runs: (k,) the related run that each guess comes from, or -1 for the hints.
        odds: (k,) that each is of use, before any evaluation.
        favourites: rows of the unit cube that some guess rates best, with NaN where it has no opinion.
    """

    def __init__(self, problem: Problem) -> None:
        self.space, self.encode = problem.space, Encoding(problem.space)
        self._functions: list[Function] = []
        about, favourites = [], [np.zeros((0, self.space.dimension))]
        for number, run in enumerate(problem.related):
            unit = np.full((len(run.unit), self.space.dimension), np.nan)
            unit[:, run.columns] = run.unit
            for objective in np.flatnonzero(np.isfinite(run.ranks).any(axis=0)).tolist():
                self._functions.append(self._model(run, unit, objective))
                favourites.append(np.clip(unit[np.argsort(run.ranks[:, objective], kind="stable")[:3]], 0, 1))
                about.append((number, objective))
        if len(problem.hints):
            hints = self.space.to_unit(problem.hints[:_MOST_HINTS])
            self._functions.append(partial(_remoteness, hints, self.space.categorical))
            favourites.append(hints)
            about.append((-1, 0))
        self.runs, self._objectives = np.array(about, int).reshape(-1, 2).T
        # Many starting points are a plan to cover the space, rather than a belief about it.
        self.odds = _ODDS / np.where(self.runs < 0, len(problem.hints), 1)
        self.favourites = np.vstack(favourites)
        self._mean, self._sd = 0.0, 1.0
        uniform = self(self.space.snap(np.random.default_rng(0).random((256, self.space.dimension))))
        self._mean, self._sd = uniform.mean(axis=0), uniform.std(axis=0) + 1e-9

    def __call__(self, unit: Array) -> Array:
        """(n, k)"""
        values = np.array([function(unit) for function in self._functions]).reshape(len(self.runs), len(unit)).T
        return (values - self._mean) / self._sd

    def about(self, objective: int) -> Array:
        """The positions of the guesses at one objective. The hints are about all."""
        return np.flatnonzero((self._objectives == objective) | (self.runs < 0))

    def _model(self, run: RelatedRun, rows: Array, objective: int) -> Function:
        """The mean of a Gaussian process of the run's ranks, over the parameters that it shares."""
        shared, ranks = np.isin(np.arange(self.space.dimension), run.columns), run.ranks[:, objective]
        x = np.nan_to_num(self.encode(rows))
        varied = np.ptp(x, axis=0) > 0
        if not varied.any() or not np.ptp(ranks):
            return lambda unit: np.zeros(len(unit))
        if objective not in _FITTED.setdefault(run, {}):
            sample = Sample(x[:, varied], scipy.special.ndtri(ranks), len(ranks) // 3, warped=False)
            first = RANKED.first(np.full(varied.sum(), 3.5 / np.sqrt(varied.sum())))
            _FITTED[run][objective] = Posterior(sample, refit(sample, first, RANKED, 30))
        posterior = _FITTED[run][objective]

        def mean(unit: Array) -> Array:
            return posterior.predict(np.nan_to_num(self.encode(np.where(shared, unit, np.nan)))[:, varied])[0]

        return mean

    def search(self, score: Function, parents: Array, candidates: Candidates, rng: np.random.Generator) -> Array:
        """(0 or 1, dimension) a new feasible row with a high score, looked for near `parents` and the favourites."""
        space, parents = self.space, np.vstack([self.favourites, parents])
        near = mutate(space, parents[rng.integers(len(parents), size=100)], rng)
        unit = candidates.usable(np.vstack([parents, near, space.sample_unit(100, rng)]))
        return candidates.evolved(score, unit, 6, rng)[:1] if len(unit) else unit


def _remoteness(hints: Array, categorical: Array, unit: Array) -> Array:
    """How far rows lie from the nearest hint, in the values that it gives. Another choice, or off, is half a range."""
    distances = []
    for hint in hints:
        given = ~np.isnan(hint)
        gaps = np.nan_to_num(abs(unit[:, given] - hint[given]), nan=0.5)
        gaps = np.where(categorical[given], 0.5 * (gaps > 0), gaps)
        distances.append(np.sqrt((gaps**2).sum(axis=1) / max(given.sum(), 1) + _CLOSE**2))
    return np.min(distances, axis=0)


def best_guess(problem: Problem) -> Array:
    """(0 or 1, dimension) the point that the related runs rate best on average, apart from the starting points."""
    space, guesses = problem.space, Guesses(problem)
    if not len(guesses.runs) or guesses.runs.max() < 0:
        return problem.starts[:0]

    def score(unit: Array) -> Array:
        # A slight pull settles the parameters that no run has in their middle.
        return -guesses(unit).mean(axis=1) - 0.01 * np.nansum((unit - 0.5) ** 2, axis=1)

    candidates = Candidates(space, keys(space.to_unit(problem.starts)))
    unit = guesses.search(score, problem.starts[:0], candidates, np.random.default_rng(problem.seed))
    return space.from_unit(filled(unit))
