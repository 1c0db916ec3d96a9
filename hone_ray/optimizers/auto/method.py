"""Bayesian optimization while evaluations are few, and then the method that suits the space."""

import copy
import dataclasses
import math
from typing import Any

import numpy as np

from hone_ray.codec import Array, state
from hone_ray.core.settings import OptimizerConfig
from hone_ray.core.study import Problem
from hone_ray.optimizers.auto.portfolio import Portfolio
from hone_ray.optimizers.base import Method, Proposal, Request, Told
from hone_ray.optimizers.bayesian.method import Bayesian, BayesianConfig
from hone_ray.optimizers.cma.acmes import ACMESConfig, SurrogateCMA
from hone_ray.optimizers.populations.genetic import Genetic, GeneticOptimizerConfig

_RANGE_ROWS, _MIXED_ROWS = 400, 1000  # budgets up to which Gaussian processes do best, without and with choices
_NOISY_ROWS = 25  # the same under noise, for each range
_START_ROWS = 200  # the Bayesian start of a medium budget
_MOST_RANGES = 20  # beyond which a surrogate in CMA-ES does better at any budget
_MOST_WORKERS = 64  # that one Bayesian proposal at a time keeps busy


@state
class Handover:
    stage: int  # 0 for the Bayesian method, 1 for the later one
    inner: Any  # the state of that stage's method
    earlier: list[Told]  # all rows so far, until they are handed over
    told: int = 0


class Auto(Method[OptimizerConfig]):
    """The memo is the stage that proposed a row, and then that method's own memo."""

    revision = 1 + sum(stage.revision for stage in (Bayesian, Genetic, SurrogateCMA, Portfolio))
    several_objectives = True
    state: Handover

    def __init__(self, problem: Problem, config: OptimizerConfig) -> None:
        super().__init__(problem, config)
        settings, space, d = dict(config), problem.space, problem.space.dimension
        discontinuous = space.tests or (space.constraints and space.has_steps)
        small = _RANGE_ROWS if d <= _MOST_RANGES else 0
        later: Method[Any]
        if space.categorical.any() or discontinuous or len(config.signs) > 1:
            self._name, self._handover = "genetic", _bayesian_rows(problem, _MIXED_ROWS, 10 * _MIXED_ROWS)
            later = Genetic(problem, GeneticOptimizerConfig(**settings))
        elif config.noise:  # given rows enough, ACM-ES copes better with heavy noise and outliers
            self._name, self._handover = "acmes", _bayesian_rows(problem, min(small, _NOISY_ROWS * max(d, 4)), 0)
            later = SurrogateCMA(problem, ACMESConfig(**settings))
        else:  # a Bayesian start pays only in few dimensions
            self._name, self._handover = "portfolio", _bayesian_rows(problem, small, 3 * small if d <= 4 else 0)
            left = max((problem.budget or 0) - self._handover, 0)
            later = Portfolio(dataclasses.replace(problem, budget=left or None), config)
        self._stages = Bayesian(problem, BayesianConfig(**settings)), later
        self._fresh = later.state
        self.memo_size = 1 + max(stage.memo_size for stage in self._stages)
        stage = int(not self._handover)
        self.state = Handover(stage, self._stages[stage].state, [])

    @property
    def _current(self) -> Method[Any]:
        method = self._stages[self.state.stage]
        method.state = self.state.inner
        return method

    @property
    def slow(self) -> bool:  # type: ignore[override]
        return self._current.slow

    @property
    def patience(self) -> int:  # type: ignore[override]
        return self._stages[self.state.stage].patience

    def window(self, workers: int) -> int:
        return self._stages[self.state.stage].window(workers)

    def _stage_memo(self, memo: Any) -> Any:
        """The current method's memos, which are NaN for rows from the other stage."""
        own = memo[:, 1 : 1 + self._stages[self.state.stage].memo_size]
        return np.where(memo[:, :1] == self.state.stage, own, np.nan)

    def propose(self, request: Request, rng: np.random.Generator) -> Proposal:
        request = dataclasses.replace(request, pending_memo=self._stage_memo(request.pending_memo))
        proposal = self._current.propose(request, rng)
        assert proposal.memo is not None
        memo = np.full((len(proposal.points), self.memo_size), float(self.state.stage))
        memo[:, 1 : 1 + proposal.memo.shape[1]] = proposal.memo
        return Proposal(proposal.points, memo)

    def tell(self, told: Told, rng: np.random.Generator) -> None:
        now = self.state
        now.told += len(told.ids)
        if not now.stage:
            now.earlier.append(told)
            if now.told >= self._handover:
                told, now.earlier = Told.joined(now.earlier), []
                now.stage, now.inner = 1, copy.deepcopy(self._fresh)
        method = self._current
        method.tell(dataclasses.replace(told, memo=self._stage_memo(told.memo)), rng)
        now.inner = method.state

    def favourites(self) -> Array:
        return self._current.favourites()

    def summary(self) -> dict[str, Any]:
        if not self.state.stage:
            return {"chose": "bayesian"}
        start = f"bayesian for {self._handover} rows, then " if self._handover else ""
        return {**self._current.summary(), "chose": start + self._name}


def _bayesian_rows(problem: Problem, small: int, medium: int) -> int:
    """How many rows the Bayesian method gets: all of a budget up to `small`, and the start of one up to `medium`."""
    if problem.workers > _MOST_WORKERS and (problem.budget or math.inf) > small:
        return 0
    budget = problem.budget or 0  # an unknown one counts as small
    if budget <= small:
        return small + 1 if small else 0
    return _START_ROWS if budget <= medium else 0
