"""Searches of several kinds on a space of ranges, which share the budget by what each has found.

A sweep solves an objective whose parameters do not interact, BFGS a smooth one, and a first descent of CMA-ES with a
surrogate most others. After that, broad descents from the best row, with growing populations, average over ripples,
and quick searches try other basins.
"""

import math
from typing import Any

import numpy as np

from hone_ray.codec import Array, state
from hone_ray.core.settings import OptimizerConfig
from hone_ray.core.study import Problem
from hone_ray.optimizers.auto.bfgs import BFGS
from hone_ray.optimizers.auto.sweep import Sweep
from hone_ray.optimizers.base import Method, Proposal, Request, Told
from hone_ray.optimizers.cma.acmes import SurrogateStrategy
from hone_ray.optimizers.cma.generation import SIZE, STAMP, WORST, Score, new_best, stamped
from hone_ray.optimizers.cma.strategy import Descent, Strategy

_WIDE, _NEAR, _POLISH = 0.2, 0.1, 1e-3  # first steps: of the first descent, of one from the best row, and after a sweep
_QUICK = 0.02, 0.15  # the range of a quick descent's first step
_BROAD = 6  # the first broad population, as a multiple of the default; it then doubles
_DOUBT = 0.15  # of a broad descent's surrogate: all but an exact one follow the ripples that it is to average over
_SAME = 1e-4  # rows that differ by less in every range are one minimum
_FAVOUR = 3  # the kind that has found the better row gets this many times the other's rows
_LEAD_ROWS = 2  # for each parameter, before the first lead, which takes about as many to gain anything
_MODELLED = 2000  # rows for each parameter, after which surrogates and line searches cost more CPU than they save


@state
class PortfolioState:
    """A descent is one run of CMA-ES. A lead is a sweep or BFGS, which has first call on the workers."""

    descent: Descent
    kind: str  # of the current search: "sweep", "newton" (BFGS), "first", "polish", "broad" or "quick"
    spent: dict[str, int]  # rows, by kind
    found: dict[str, Score]  # the best, by kind
    best: Score = WORST
    best_row: Array | None = None
    lead: Sweep | BFGS | None = None  # the descent gets the workers that the lead leaves free
    leads: int = 0  # how many have started
    told: int = 0  # rows, also those of other searches
    swept: bool = False  # a sweep has ended
    beside: str = "first"  # the kind of the descent that runs beside the lead
    smooth: bool = False  # BFGS has made progress
    broad: int = 0  # how many broad descents have started
    began: Array | None = None  # the row where the last of them did
    returns: int = 0  # how many have only come back to their first row, so that there were no ripples to average over


class Portfolio(Method[OptimizerConfig]):
    """The memo is a descent's. A lead's rows carry minus its number as the stamp, and their tag as the size."""

    patience = 2000
    state: PortfolioState

    def __init__(self, problem: Problem, config: OptimizerConfig) -> None:
        super().__init__(problem, config)
        space, d = self.space, self.space.dimension
        self._plain = Strategy(space)
        self._modelled = SurrogateStrategy(space) if self._plain.region.full else self._plain  # too wide to model
        self._wary = SurrogateStrategy(space, doubt=_DOUBT)
        self.memo_size = self._plain.memo_size
        self._wide = min(_WIDE, 1.1 / math.sqrt(d))  # a longer step in many dimensions only makes rows worse
        box = not (space.constraints or space.limits or space.tests)
        self._uses_sweep = box and d > 1
        # A line search evaluates one row at a time, so with many workers BFGS would get too small a share.
        self._uses_bfgs = not space.has_steps and problem.workers <= max(1, d / 4)
        self._origin = mean = self._plain.region.first_mean(problem.starts)
        self.state = PortfolioState(self._modelled.start(mean, self._wide), "first", {}, {})

    @property
    def _strategy(self) -> Strategy:
        if not self.state.descent.surrogate:
            return self._plain
        return self._wary if self.state.kind == "broad" else self._modelled

    @property
    def _worth_cpu(self) -> bool:
        return sum(self.state.spent.values()) < _MODELLED * self.space.dimension

    @property
    def slow(self) -> bool:  # type: ignore[override]
        return self.state.descent.surrogate is not None

    def propose(self, request: Request, rng: np.random.Generator) -> Proposal:
        now = self.state
        if now.lead:
            own = request.pending_memo[:, STAMP] == -now.leads
            pending = self.space.to_unit(request.pending[own]), request.pending_memo[own, SIZE]
            rows, tags = now.lead.propose(self.space, request.n, *pending, rng)
            if len(rows):
                return stamped(self.space, rows, -now.leads, tags)
        return self._strategy.propose(now.descent, request, rng)

    def tell(self, told: Told, rng: np.random.Generator) -> None:
        now, stamps = self.state, told.memo[:, STAMP]
        own = ~np.isnan(stamps)
        now.spent[now.kind] = now.spent.get(now.kind, 0) + int(np.count_nonzero(own))
        if best := new_best(self.space, told, now.best):
            now.best, now.best_row = best.score, best.row
            if best.external and not any(now.spent.values()):  # it begins at the best row that others have found
                self._begin(best.row, self._wide / 2, rng)
            elif best.external:
                now.descent.rival = best.score
        self._strategy.tell(now.descent, told, rng)
        now.told += len(told.ids)
        if self._uses_sweep and not now.leads and now.told >= _LEAD_ROWS * self.space.dimension:
            self._start_lead("sweep", Sweep.start(self._origin if now.best_row is None else now.best_row, rng))
        if lead := now.lead:
            from_lead, values = stamps == -now.leads, np.where(told.penalty == 0, told.values, np.inf)
            rows, tags = self.space.to_unit(told.points[from_lead]), told.memo[from_lead, SIZE]
            lead.tell(self.space, rows, tags, values[from_lead])
            if isinstance(lead, Sweep) and lead.over:
                self._after_sweep(lead)
            elif isinstance(lead, BFGS) and lead.over:
                self._after_bfgs(lead, rng)
            elif now.descent.stalled:
                self._start_descent(now.kind, self.space.sample_unit(1, rng)[0], _NEAR)
        elif now.descent.stalled:
            if now.kind == "broad" and np.abs(now.descent.gaussian.mean - now.began).max() < _SAME:
                now.returns += 1
            else:
                self._record_best(now.descent.best)
            self._start_next(rng)

    def _begin(self, row: Array, step: float, rng: np.random.Generator) -> None:
        now = self.state
        self._start_descent("first", row, step)
        now.descent.best, now.descent.best_row = now.best, row
        if now.leads:
            self._start_lead("sweep", Sweep.start(row, rng))

    def _record_best(self, score: Score) -> None:
        now = self.state
        now.found[now.kind] = min(now.found.get(now.kind, WORST), score)

    def _start_lead(self, kind: str, lead: Sweep | BFGS) -> None:
        now = self.state
        now.beside, now.kind, now.lead, now.leads = now.kind, kind, lead, now.leads + 1

    def _after_sweep(self, sweep: Sweep) -> None:
        now = self.state
        again, now.swept = now.swept, True
        if np.inf not in sweep.probed or again:  # after a failed probe, it gets one more try
            self._record_best(now.best)
        now.kind, now.lead = "first", None
        if sweep.additive and sweep.values:
            self._start_descent("polish", now.best_row, _POLISH)
        if self._uses_bfgs and not again and now.best_row is not None and now.best[0] == 0:
            # From the floor of a valley, where the best row may lie by now, a first line says little of smoothness.
            self._start_lead("newton", BFGS.start(self._origin))

    def _after_bfgs(self, bfgs: BFGS, rng: np.random.Generator) -> None:
        now = self.state
        now.lead = None
        if bfgs.before is None:
            now.kind = now.beside
            return
        now.smooth = True
        self._record_best((0, bfgs.value))
        if bfgs.value >= bfgs.rival - 1e-9 * abs(bfgs.gains[0]):
            self._start_next(rng)
        else:
            self._start_descent("polish", now.best_row, float(np.abs(bfgs.row - bfgs.before[0]).max()))

    def _start_next(self, rng: np.random.Generator) -> None:
        now = self.state
        if self._uses_sweep and "sweep" not in now.found and now.best_row is not None and now.best[0] == 0:
            self._start_descent("sweep", now.best_row, _NEAR)
            self._start_lead("sweep", Sweep.start(now.best_row, rng))
        elif now.best_row is not None and (population := self._broad_population()):
            now.broad, now.began = now.broad + 1, now.best_row
            self._start_descent("broad", now.best_row, _NEAR, population)
        else:
            row = self.space.sample_unit(1, rng)[0]
            self._start_descent("quick", row, math.exp(rng.uniform(*np.log(_QUICK))))
            if now.smooth and self._worth_cpu:
                self._start_lead("quick", BFGS.start(row, now.best[1]))

    def _broad_population(self) -> int:
        """The population of the next descent if it is to be a broad one, else 0."""
        now, usual = self.state, self._plain.population
        leader = min(("broad", "quick"), key=lambda kind: now.found.get(kind, WORST))
        broad, quick = (now.spent.get(kind, 0) / (_FAVOUR if kind == leader else 1) for kind in ("broad", "quick"))
        return 0 if broad * _FAVOUR**now.returns > quick else usual * _BROAD * 2 ** min(now.broad, 7)

    def _start_descent(self, kind: str, mean: Any, step: float, population: int | None = None) -> None:
        now = self.state
        now.kind = kind
        now.descent = (self._modelled if self._worth_cpu else self._plain).start(mean, step, population, now.descent)
        now.descent.rival = now.best

    def summary(self) -> dict[str, Any]:
        return {"rows": dict(self.state.spent)}
