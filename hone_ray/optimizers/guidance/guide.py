"""The search that follows related runs and hints, for as long as the run's own rows bear them out."""

from functools import cached_property

import numpy as np

from hone_ray.codec import Array
from hone_ray.core.study import Problem
from hone_ray.optimizers.base import ranking
from hone_ray.optimizers.bayesian.acquisition import MAX_PENDING, log_improvement
from hone_ray.optimizers.bayesian.archive import Archive
from hone_ray.optimizers.bayesian.candidates import Candidates
from hone_ray.optimizers.guidance.belief import Belief
from hone_ray.optimizers.guidance.guesses import Guesses
from hone_ray.optimizers.outliers import penalties

_FIRST, _BEST = 40, 10  # the rows that are modelled. The first ones are the most spread out.
_REACH = 2.0  # the diagonal of the unit cube, in length scales
_EXACT, _NOISY = 0.01, 0.3  # the variance of the noise, as a share of that of the process
_KNEE, _CAP = 0.15, 30  # heights are on a log scale between these multiples of a high one
_NEEDED = 0.3, 0.6  # as the trust rises from one to the other, the guide takes from none to all of its turns
_HALF_LIFE = 16  # rows after which it takes half as many, since a model with fitted scales then does as well


def modelled_rows(costs: Array, penalty: Array) -> Array:
    """The positions of the rows from which trust is learned."""
    best = [ranking(column, penalty)[:_BEST] for column in costs.T]
    return np.unique(np.concatenate([np.arange(min(_FIRST, len(costs))), *best]))


class Guide:
    """It keeps no state: each call weighs the guesses anew."""

    def __init__(self, problem: Problem, noisy: bool) -> None:
        self._problem, self._noisy = problem, noisy
        self.lead = min(len(problem.starts), 2)  # rows before the method's own opening; further starts replace that

    @cached_property
    def _guesses(self) -> Guesses:
        return Guesses(self._problem)

    def _features(self, unit: Array) -> Array:
        return self._guesses.encode(unit) * (_REACH / np.sqrt(self._problem.space.dimension))

    def _beliefs(self, unit: Array, costs: Array, penalty: Array) -> list[tuple[Array, Belief]]:
        """For each objective that some guess is about: the positions of those guesses, and the belief."""
        x, guessed, noise = self._features(unit), self._guesses(unit), _NOISY if self._noisy else _EXACT
        return [
            (own, Belief(x, guessed[:, own], self._guesses.odds[own], _evened(column, penalty), noise))
            for objective, column in enumerate(costs.T)
            if len(own := self._guesses.about(objective))
        ]

    def trust(self, unit: Array, costs: Array, penalty: Array) -> list[float]:
        """For each related run, the probability that it is of use, given these rows; 0 if it says nothing."""
        found: list[list[float]] = [[] for _ in self._problem.related]
        for own, belief in self._beliefs(unit, costs, penalty):
            for run, trust in zip(self._guesses.runs[own], belief.trust, strict=True):
                if run >= 0:
                    found[run].append(trust)
        return [float(np.mean(each or [0])) for each in found]

    def propose(
        self, archive: Archive, candidates: Candidates, pending: Array, rng: np.random.Generator
    ) -> Array | None:
        """A new feasible row of the unit cube, or None to leave this evaluation to the other searches."""
        count = len(archive) + len(pending)
        if not len(self._problem.starts) or rng.random() > 1 / (1 + (count / _HALF_LIFE) ** 4):
            return None
        costs = archive.costs + np.sqrt(archive.variances)[:, None]  # a value that is in doubt leads nowhere
        rows, pending = modelled_rows(costs, archive.penalty), pending[-MAX_PENDING:]
        beliefs = self._beliefs(archive.unit[rows], costs[rows], archive.penalty[rows])
        if not beliefs or np.mean([belief.overall for _, belief in beliefs]) < rng.uniform(*_NEEDED):
            return None
        for own, belief in beliefs:
            belief.predict_with(self._features(pending), self._guesses(pending)[:, own])
        mix = rng.dirichlet(np.ones(len(beliefs)))  # of the objectives, so that proposals spread along a front

        def predict(unit: Array) -> tuple[Array, Array]:
            x, guessed = self._features(unit), self._guesses(unit)
            means, variances = np.stack([belief.predict(x, guessed[:, own]) for own, belief in beliefs], axis=1)
            return mix @ means, np.sqrt(mix**2 @ variances)

        known = np.vstack([archive.unit[rows], pending])
        expected = predict(known)[0]

        def score(unit: Array) -> Array:
            mean, sd = predict(unit)
            return log_improvement(expected.min() - mean, sd)

        leaders = known[np.argsort(expected)[:3]]
        return next(iter(self._guesses.search(candidates.weighed(score), leaders, candidates, rng)), None)


def _evened(costs: Array, penalty: Array) -> Array:
    """The logarithms of the heights above the best. Pruned, infeasible and failed rows take the highest, in turn."""
    penalty = np.where(penalties(costs), np.inf, penalty)
    scored = np.isfinite(penalty)
    if not scored.any():
        return np.zeros(len(costs))
    heights = np.zeros(len(costs))
    heights[ranking(costs, penalty)[: scored.sum()]] = np.sort(costs[scored] / 2 - costs[scored].min() / 2)
    with np.errstate(over="ignore"):
        heights = np.minimum(heights / (np.quantile(heights[scored], 0.85, method="lower") or heights.max() or 1), _CAP)
    heights[~scored] = heights.max() + 1
    return np.log(heights + _KNEE)
