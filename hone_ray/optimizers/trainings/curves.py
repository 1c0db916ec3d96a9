"""The default with `steps_per_trial`: one model decides which training to start, to continue, or to let lie."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import scipy

from hone_ray.codec import Array
from hone_ray.core.settings import OptimizerConfig
from hone_ray.optimizers.base import Request
from hone_ray.optimizers.bayesian.acquisition import Score, log_improvement
from hone_ray.optimizers.bayesian.archive import keys
from hone_ray.optimizers.bayesian.candidates import Candidates
from hone_ray.optimizers.guidance.guesses import Guesses
from hone_ray.optimizers.trainings.forecast import Forecast
from hone_ray.optimizers.trainings.view import FINISHED, NEW, PAUSED, RUNNING, STOPPED, Move, Planner, Trainings

_FACTOR, _RUNGS = 3, 5  # between rungs; and the most, since lower ones would screen more points than can be modelled
_OPENING, _SCREENED = 5, 16  # trainings before the model takes over: at least, and if they cost little
_CONTINUE = 0.5  # a paused training goes on if its expected improvement is at least this share of a new one's
_FINISHED = 0.3  # the least share of all steps that goes to finished trainings, so that there is a good one at any time
_LEAST_GAIN = 0.02  # the expected improvement, in standard deviations, that is worth steps which no budget limits
# Of the moves after so many trainings' worth of steps, a share looks only for a gain of a standard deviation or more.
# The others would polish the first good basin for ever.
_SETTLED, _BOLD = 5, 0.3
_UNAFFORDABLE = 20  # comes off the score of a point that the budget could not train to the end
MOST_PAUSED = 32  # beyond one for each worker


class CurveSearch(Planner[OptimizerConfig]):
    """Its cursor is the model's `Fits`."""

    revision = 1000  # apart from those of the default without steps, whose name it shares
    several_objectives, slow = True, True

    @cached_property
    def _rungs(self) -> Array:
        last = self.config.steps_per_trial or 1
        return np.unique(np.maximum(np.rint(last / _FACTOR ** np.arange(_RUNGS)), 1))

    @cached_property
    def _guess(self) -> Guesses:
        return Guesses(self.problem)

    @cached_property
    def _design(self) -> Array:
        """Near the middle, and then two Latin hypercubes."""
        rng, d = np.random.default_rng(self.problem.seed), self.space.dimension
        middle = np.where(self.space.categorical, rng.random(d), rng.uniform(0.45, 0.55, d))
        cubes = [scipy.stats.qmc.LatinHypercube(d, seed=rng).random(n) for n in (_OPENING - 1, _SCREENED - _OPENING)]
        return self.space.linear.spread(np.vstack([middle, *cubes]), rng)

    def moves(self, trainings: Trainings, request: Request, rng: np.random.Generator) -> tuple[list[Move], Any]:
        candidates = Candidates(self.space, keys(trainings.unit[: 0 if self.config.noise else None]))
        moves: list[Move] = []
        forecast = None
        if np.isin(trainings.state, (PAUSED, FINISHED, STOPPED)).any():
            weights = rng.dirichlet(np.full(len(self.config.signs), 0.7))
            forecast = Forecast(trainings, self._rungs, self.space, self._guess, weights, request.cursor)
        while len(moves) < request.n and (move := self._next(trainings, forecast, candidates, rng)):
            moves.append(move)
            trainings.take(move)
            if move.unit is not None:
                candidates.take(move.unit)
            if forecast and len(moves) < request.n:
                forecast.allow_for(trainings)
        return moves + _given_up(trainings, forecast, request.workers), forecast and forecast.fits

    def _next(
        self, now: Trainings, forecast: Forecast | None, candidates: Candidates, rng: np.random.Generator
    ) -> Move | None:
        """The most promising move that leaves enough to finish the leader; else one that finishes a training."""
        endings = [Move(id, now.last_step) for id in _contenders(now, forecast)]
        leader = next((move.id for move in endings if now.allows(move, None)), None)
        best = self._opening(now, forecast, candidates, rng)
        if forecast and not (best and now.allows(best, leader)):
            best = self._best(now, forecast, candidates, rng) or best
        moves = [move for move in endings if now.state[move.id] == PAUSED]
        if best:
            unpaused = [best._replace(target=now.last_step)] if best.id == NEW else []
            moves = [best, *moves, *unpaused]
        return next((move for move in moves if now.allows(move, leader)), None)

    def _opening(
        self, now: Trainings, forecast: Forecast | None, candidates: Candidates, rng: np.random.Generator
    ) -> Move | None:
        count, start = len(now.unit), self.next_start(now)
        target = max(round(now.last_step**0.28), self._rungs[0]) if now.pauses else now.last_step
        cheap = count * target < min(now.last_step, now.steps_left / 3) and count < now.rows_left / 3
        design = self._design[: _SCREENED if cheap and not self.problem.related else _OPENING]
        unit = candidates.usable(design[count : count + 1] if start is None else start[None])
        if not now.rows_left or (forecast and not len(unit) and count >= _OPENING):
            return None
        if start is None and not len(unit):
            unit = candidates.usable(candidates.random(rng)[None])
        return Move(NEW, target, unit[0] if start is None else start) if len(unit) or start is not None else None

    def _best(
        self, now: Trainings, forecast: Forecast, candidates: Candidates, rng: np.random.Generator
    ) -> Move | None:
        ids, states = forecast.ids, now.state[forecast.ids]
        top = int(np.argmin(np.where(forecast.chance > np.log(0.5), forecast.mean, np.inf)))
        finishing = (now.state == FINISHED) | ((now.state == RUNNING) & (now.target >= now.last_step))
        if states[top] == PAUSED and finishing[now.imported :].sum() * now.last_step < _FINISHED * now.steps_spent:
            return self._continued(now, int(ids[top]))
        bold = min(now.steps_spent, now.steps_left) > _SETTLED * now.last_step and rng.random() < _BOLD
        bar = forecast.best - bold

        def score(unit: Array) -> Array:
            mean, sd, chance = forecast.new(unit)
            return log_improvement(bar - mean, sd) + chance + _price_penalty(now, unit, 0)

        unit, gain = self._new_point(now, forecast, score, candidates, rng) if now.rows_left else (None, -np.inf)
        if unit is None:
            return None
        gains = log_improvement(bar - forecast.mean, forecast.sd) + forecast.chance
        gains += _price_penalty(now, now.unit[ids], now.step[ids])
        paused = np.flatnonzero(states == PAUSED)
        if len(paused) and gains[paused].max() >= gain + np.log(_CONTINUE):
            return self._continued(now, int(ids[paused[gains[paused].argmax()]]))
        if not now.pauses:
            return Move(NEW, now.last_step, unit)
        # The first rung is the one that says the most about the last step for its price.
        worth = forecast.revealed(unit, self._rungs) / (self._rungs + now.last_step / 50)
        return Move(NEW, self._rungs[worth.argmax()], unit)

    def _continued(self, now: Trainings, id: int) -> Move:
        """To the next rung. One that starts again skips a rung, which would be paid for twice."""
        rung = self._rungs.searchsorted(1.5 * now.step[id]) + (not now.saves[id])
        return Move(id, self._rungs[min(rung, len(self._rungs) - 1)])

    def _new_point(
        self, now: Trainings, forecast: Forecast, score: Score, candidates: Candidates, rng: np.random.Generator
    ) -> tuple[Array | None, float]:
        """The one with the highest score, and that score."""
        leaders = now.unit[forecast.ids[np.lexsort((forecast.mean, forecast.chance < np.log(0.5)))[:5]]]
        parents = np.vstack([leaders[rng.integers(len(leaders), size=100)], self._guess.favourites])
        drawn = [candidates.usable(self.space.draw(100, rng)), candidates.usable(candidates.random(rng)[None])]
        unit = np.vstack([*drawn, candidates.near(parents, rng)])
        if not len(unit):
            return None, -np.inf
        scores = score(unit := candidates.evolved(score, unit, 3, rng, children=15))
        return unit[scores.argmax()], float(scores.max())


def _contenders(now: Trainings, forecast: Forecast | None) -> list[int]:
    """The unfinished trainings that are worth finishing, the most promising first."""
    if forecast is None:
        return np.flatnonzero(now.state == RUNNING)[:1].tolist()
    states, mean = now.state[forecast.ids], forecast.mean
    finished = mean[(states == FINISHED) & (forecast.chance == 0)]
    gains = log_improvement((finished.min() if len(finished) else mean.max() + 1) - mean, forecast.sd) + forecast.chance
    worthwhile = (gains > np.log(_LEAST_GAIN)) | bool(now.purses or not len(finished))
    open_ = np.flatnonzero(np.isin(states, (PAUSED, RUNNING)) & worthwhile)
    return forecast.ids[open_[np.argsort(-gains[open_], kind="stable")]].tolist()


def _given_up(now: Trainings, forecast: Forecast | None, workers: int) -> list[Move]:
    """The least promising of too many paused trainings, whose states need the room."""
    paused, promise = np.flatnonzero(now.state == PAUSED), np.full(len(now.unit), -np.inf)
    if forecast:
        promise[forecast.ids] = log_improvement(forecast.best - forecast.mean, forecast.sd) + forecast.chance
    return [Move(int(id), 0) for id in paused[np.argsort(-promise[paused], kind="stable")][MOST_PAUSED + workers :]]


def _price_penalty(now: Trainings, unit: Array, step: Array | int) -> Array | float:
    """Where cost or time will run out first, what the price of points at a step does to their log improvement."""
    purse, left = now.tightest, now.steps_left
    if not (purse and purse.model and 0 < left < now.rows_left * now.last_step):
        return 0.0
    prices = purse.model(unit)
    too_costly = prices * (now.last_step - step) > purse.left
    return -left / (left + now.steps_spent) * np.log(prices) - _UNAFFORDABLE * too_costly
