"""Population-based training (Jaderberg et al. 2017)."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from hone_ray.codec import Array
from hone_ray.core.settings import OptimizerConfig
from hone_ray.optimizers.base import Request
from hone_ray.optimizers.bayesian.archive import keys
from hone_ray.optimizers.bayesian.candidates import Candidates
from hone_ray.optimizers.trainings.view import FAILED, NEW, PAUSED, RUNNING, Move, Planner, Trainings
from hone_ray.space.sampling import latin_cells
from hone_ray.space.unit import filled

_POPULATION, _INTERVALS = 8, 10  # by default
_REPLACED, _DONORS = 0.5, 0.25  # shares of the population
_SPREAD, _REDRAWN = 0.1, 0.2  # of a perturbation: its sd as a share of a range, and the chance of another choice
_TRIES = 3  # trainings for each place in the population, since some may fail


class PBTConfig(OptimizerConfig):
    """The settings of OptimizerConfig, of which it needs `steps_per_trial`, and:

    Attributes:
        population: how many trainings there are. By default as many as the budget pays for, or 8, or the workers.
        interval: the steps between two comparisons; by default a tenth of `steps_per_trial`.
    """

    population: int | None = Field(default=None, ge=2, le=10_000)
    interval: int | None = Field(default=None, ge=1)

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        if not self.steps_per_trial:
            raise ValueError("population-based training needs steps_per_trial")
        if self.interval and self.interval >= self.steps_per_trial:
            raise ValueError(f"interval={self.interval} must be below steps_per_trial={self.steps_per_trial}")
        if self.noise:
            raise ValueError("noise=True would measure the best point again, which says nothing of a schedule")
        return self


class PopulationTraining(Planner[PBTConfig]):
    """No training waits for another: each is compared at the latest step that half the population has reached."""

    repeats = shares_states = in_actor = True
    needs_budget = False

    @property
    def _size(self) -> int:
        """It follows the first budget and workers, so that a resume keeps it."""
        problem, config = self.problem, self.config
        return config.population or max(problem.trainings or max(_POPULATION, problem.workers), 2)

    def moves(self, trainings: Trainings, request: Request, rng: np.random.Generator) -> tuple[list[Move], Any]:
        if not trainings.pauses:
            raise ValueError("Population-based training pauses its trainings itself: it has no ask and tell.")
        paused = trainings.state == PAUSED
        if paused.any() and not trainings.can_save:
            raise ValueError("Population-based training copies states. Pass `save` to every trial.report.")
        if any(np.isnan(trainings.curves[id].excess[-1]) for id in np.flatnonzero(paused)):
            names = ", ".join(dict.fromkeys(name for limit in self.space.limits for name in limit.outputs))
            raise ValueError(
                "Population-based training selects in mid-training, so it needs the outputs that have limits in every "
                f"trial.report, as metrics: {names}."
            )
        moves: list[Move] = []
        while len(moves) < request.n and (move := self._next(trainings, rng)):
            moves.append(move)
            trainings.take(move)
        return moves, None

    def _target(self, step: float, last: int) -> float:
        interval = self.config.interval or max(round(last / _INTERVALS), 1)
        return min((step // interval + 1) * interval, last)

    def _next(self, now: Trainings, rng: np.random.Generator) -> Move | None:
        members = now.imported + np.flatnonzero(now.state[now.imported :] != FAILED)
        open_ = members[(now.step[members] > 0) & np.isin(now.state[members], (PAUSED, RUNNING))]
        leader = int(open_[np.lexsort((_ranks(now, open_, np.inf), -now.step[open_]))[0]]) if len(open_) else None
        return next((move for move in self._options(now, members, leader, rng) if now.allows(move, leader)), None)

    def _options(self, now: Trainings, members: Array, leader: int | None, rng: np.random.Generator) -> Iterator[Move]:
        """In the order of preference."""
        last, count, new = now.last_step, len(now.unit) - now.imported, None
        if len(members) < self._size and count < _TRIES * self._size:
            start = self.next_start(now)
            yield (new := Move(NEW, self._target(0, last), self._spread(count, rng) if start is None else start))
        paused, started = members[now.state[members] == PAUSED], members[now.step[members] > 0]
        copies = 2 * (count - len(members)) < self._size  # once many have failed, the leaders may be on that way too
        # The ones that lag go first, and of those the worst, so that their donors have not gone far ahead.
        for id in paused[np.lexsort((-_ranks(now, paused, np.inf), now.step[paused]))].tolist():
            if copies and (move := self._exploit(now, id, started, rng)):
                yield move
            yield Move(id, self._target(now.step[id], last))
        if leader in paused.tolist():
            yield Move(leader or 0, last)
        if new and not len(members):
            yield new._replace(target=last)

    def _spread(self, number: int, rng: np.random.Generator) -> Array:
        """A row of one Latin hypercube or, if that is infeasible, a uniform one."""
        n, d, candidates = self._size, self.space.dimension, Candidates(self.space)
        cells = latin_cells(n, d, np.random.default_rng(self.problem.seed))
        unit = candidates.usable(self.space.linear.spread((cells[number : number + 1] + rng.random(d)) / n, rng))
        return unit[0] if len(unit) else candidates.random(rng)

    def _exploit(self, now: Trainings, id: int, members: Array, rng: np.random.Generator) -> Move | None:
        """Have a training in the worse half take the state of one in the best quarter."""
        step = min(now.step[id], np.sort(now.step[members])[::-1][min(self._size // 2, len(members) - 1)])
        peers = members[now.step[members] >= step]
        if len(peers) < 2 or now.inherited[id] >= step:
            return None
        # One that has taken a state since then was among the worse, and now shows its donor's curve.
        ranks = np.where(now.inherited[peers] >= step, np.inf, _ranks(now, peers, step))
        order, own = np.argsort(ranks, kind="stable"), ranks[peers == id][0]
        if np.count_nonzero(ranks < own) < (1 - _REPLACED) * len(peers):
            return None
        best = peers[order[: max(round(_DONORS * len(peers)), 1)]]
        saved = [each for each in peers[order].tolist() if now.saves[each] and now.state[each] in (PAUSED, RUNNING)]
        fallback = [each for each in saved[:1] if ranks[peers == each][0] < own]
        donors = [each for each in saved if each in best] or fallback
        if not donors:
            return None
        donor = donors[rng.integers(len(donors))]
        # Selection has moved the population this way, and the best setting often goes on moving so.
        judged = filled(now.unit[peers[np.isfinite(ranks)]])
        drift = filled(now.unit[best]).mean(axis=0) - judged.mean(axis=0)
        unit = self._perturbed(now.unit[donor], drift, now.unit[id], rng)
        return Move(id, self._target(now.step[donor], now.last_step), unit, donor, now.step[donor])

    def _perturbed(self, parent: Array, drift: Array, own: Array, rng: np.random.Generator) -> Array:
        space, shape = self.space, (20, self.space.dimension)
        spread = np.maximum(_SPREAD * space.linear.widths, 0.5 / space.levels)
        moved = parent + drift * rng.random((20, 1)) + spread * rng.normal(size=shape)
        redrawn = np.isnan(parent) | (space.categorical & (rng.random(shape) < _REDRAWN))
        unit = np.where(redrawn, rng.random(shape), np.where(space.categorical, parent, np.clip(moved, 0, 1)))
        candidates = Candidates(space, keys(np.vstack([parent, own])))
        return next(iter(candidates.usable(unit, np.tile(parent, (20, 1)))), parent)


def _ranks(now: Trainings, ids: Array, step: float) -> Array:
    """(n,) of each training's last report up to a step: by the limits, and then by its value. inf without one."""
    found = np.full((len(ids), 2), np.inf)
    for i, id in enumerate(ids.tolist()):
        steps, costs, excess = now.curves[id]
        if count := steps.searchsorted(step, "right"):
            found[i] = excess[count - 1], costs[count - 1, 0]
    found[np.isnan(found)] = np.inf
    return np.where(found[:, 1] < np.inf, np.unique(found, axis=0, return_inverse=True)[1], np.inf)
