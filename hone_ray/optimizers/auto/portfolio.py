"""Descents of several kinds on a space of ranges, which share the budget by what each has found.

A first descent with a surrogate solves a smooth objective. After it, broad descents from the best row, with growing
populations, average over ripples; quick ones try other basins; and a sweep searches each axis if the parameters do
not interact.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hone_ray.codec import Array, state
from hone_ray.optimizers.auto import sweep
from hone_ray.optimizers.base import Method, Problem, Proposal, Request, Told
from hone_ray.optimizers.cma.generation import SIZE, STAMP, WORST, Score, best_of
from hone_ray.optimizers.cma.strategy import Descent, Strategy
from hone_ray.optimizers.cma.surrogate import SurrogateStrategy
from hone_ray.optimizers.config import OptimizerConfig

_SWEPT = -1.0  # in place of a stamp
_WIDE, _NEAR, _POLISH = 0.2, 0.1, 1e-3  # first steps: of the first descent, of one from the best row, and after a sweep
_QUICK = 0.02, 0.15  # the range of a quick descent's first step
_BROAD = 6  # the first broad population, in usual ones; it then doubles
_GENERATIONS = 15  # for each parameter, that a broad descent should have time for
_LEAD = 3  # the kind that has found the better row gets this many times the other's rows
_MODELLED = 2000  # rows for each parameter, after which a surrogate costs more than it saves


@state
class Shares:
    descent: Descent
    kind: str
    spent: dict[str, int]  # rows, by kind
    found: dict[str, Score]  # the best, by kind
    best: Score = WORST
    best_row: Array | None = None
    sweep: sweep.Sweep | None = None
    broad: int = 0  # descents of that kind so far


class Portfolio(Method[OptimizerConfig]):
    """The memo is that of a descent or, for a sweep, holds the row's tag in place of the generation's size."""

    patience = 2000
    state: Shares

    def __init__(self, problem: Problem, config: OptimizerConfig) -> None:
        super().__init__(problem, config)
        space = self.space
        self._plain = Strategy(space)
        self._modelled = SurrogateStrategy(space) if self._plain.region.full else self._plain  # too wide to model
        self.memo_size = self._plain.memo_size
        self._sweeps = space.dimension > 1 and not (space.constraints or space.limits or space.tests)
        mean = self._plain.region.first_mean(problem.starts)
        self.state = Shares(self._modelled.start(mean, _WIDE), "first", {}, {})

    @property
    def _strategy(self) -> Strategy:
        return self._modelled if self.state.descent.surrogate else self._plain

    @property
    def slow(self) -> bool:  # type: ignore[override]
        return self.state.descent.surrogate is not None

    def propose(self, request: Request, rng: np.random.Generator) -> Proposal:
        if self.state.sweep is None:
            return self._strategy.propose(self.state.descent, request, rng)
        own = request.pending_memo[:, STAMP] == _SWEPT
        pending = self.space.to_unit(request.pending[own]), request.pending_memo[own, SIZE]
        rows, tags = sweep.propose(self.state.sweep, self.space, request.n, *pending, rng)
        memo = np.full((len(rows), self.memo_size), _SWEPT)
        memo[:, SIZE] = tags
        return Proposal(self.space.from_unit(rows), memo)

    def tell(self, told: Told, rng: np.random.Generator) -> None:
        now = self.state
        row, score = best_of(told.values, told.penalty)
        foreign = np.isnan(told.memo[row, STAMP])
        now.spent[now.kind] = now.spent.get(now.kind, 0) + int(np.count_nonzero(~np.isnan(told.memo[:, STAMP])))
        if score < now.best:
            now.best, now.best_row = score, self._plain.region.locate(told.points[[row]])[0]
            if foreign and now.sweep is None and not np.array_equal(now.best_row, now.descent.gaussian.mean):
                self._begin(now.kind, now.best_row, _WIDE if len(told.ids) < 10 else _NEAR)
                now.descent.best, now.descent.best_row = score, now.best_row
        if now.sweep:
            own = told.memo[:, STAMP] == _SWEPT
            values = np.where(told.penalty == 0, told.values, np.inf)
            sweep.tell(now.sweep, self.space, self.space.to_unit(told.points[own]), told.memo[own, SIZE], values[own])
        else:
            self._strategy.tell(now.descent, told, rng)
        if now.sweep.over if now.sweep else now.descent.stalled:
            self._go_on(rng)

    def _go_on(self, rng: np.random.Generator) -> None:
        now, ended = self.state, self.state.sweep
        now.sweep = None
        if not ended:
            now.found[now.kind] = min(now.found.get(now.kind, WORST), now.descent.best)
        elif np.inf not in ended.probed:  # a failed probe has shown nothing, and is tried again after the next descent
            now.found["sweep"] = now.best
        if ended and ended.additive and now.best[1] < ended.value:
            self._begin("polish", now.best_row, _POLISH)
        elif self._sweeps and not (ended or "sweep" in now.found or now.best[0]) and now.best_row is not None:
            now.kind, now.sweep = "sweep", sweep.start(now.best_row, now.best[1], rng)
        elif now.best_row is not None and (population := self._broad_population()):
            now.broad += 1
            self._begin("broad", now.best_row, _NEAR, population)
        else:
            self._begin("quick", self.space.sample_unit(1, rng)[0], math.exp(rng.uniform(*np.log(_QUICK))))

    def _broad_population(self) -> int:
        """The population of the next descent if it is to be a broad one, else 0. The last takes all that is left."""
        now, usual = self.state, self._plain.population
        left = (self.problem.budget or 0) - sum(now.spent.values())
        affordable = left / (_GENERATIONS * self.space.dimension) if left > 0 else math.inf
        leader = min(("broad", "quick"), key=lambda kind: now.found.get(kind, WORST))
        broad, quick = (now.spent.get(kind, 0) / (_LEAD if kind == leader else 1) for kind in ("broad", "quick"))
        if broad > quick or affordable < usual:
            return 0
        wanted = usual * _BROAD * 2 ** min(now.broad, 7)
        return 2 * round((affordable if affordable < 2 * wanted else wanted) / 2)

    def _begin(self, kind: str, mean: Any, step: float, population: int | None = None) -> None:
        """A broad descent goes without the surrogate, which would follow the ripples that it is to average over."""
        now = self.state
        modelled = kind != "broad" and sum(now.spent.values()) < _MODELLED * self.space.dimension
        now.kind = kind
        now.descent = (self._modelled if modelled else self._plain).start(mean, step, population, now.descent)
        now.descent.rival = now.best

    def summary(self) -> dict[str, Any]:
        return {"rows": dict(self.state.spent)}
