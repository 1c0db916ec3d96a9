"""The default: Gaussian processes, which a cheaper search joins and at last replaces, as fast as their gains allow."""

import dataclasses
from typing import Any

import numpy as np

from hone_ray.codec import Array, state
from hone_ray.core.settings import OptimizerConfig
from hone_ray.core.study import Problem
from hone_ray.optimizers.auto.portfolio import Portfolio
from hone_ray.optimizers.base import Method, Proposal, Request, Told
from hone_ray.optimizers.bayesian.acquisition import MAX_PENDING
from hone_ray.optimizers.bayesian.method import Bayesian, BayesianConfig, BayesianState
from hone_ray.optimizers.cma.acmes import ACMESConfig, SurrogateCMA
from hone_ray.optimizers.credit import Credit
from hone_ray.optimizers.populations.genetic import Genetic, GeneticOptimizerConfig
from hone_ray.optimizers.trainings.curves import CurveSearch

_MODELS, _CHEAP = 0, 1  # the two searches, in the memo and the credit
_HEAD_START = 100  # evaluations that the models have to themselves
_WIDEST = 20  # ranges, beyond which a model needs more rows than it can hold, so its head start shrinks
_PRICE = 100  # by which the cheap search is favoured after twice the head start
_RATES, _MEMORY = (0.2, 0.2), 20  # see `Credit`
_RETIRED = 0.005  # the share at which the models stop for good


@state
class AutoState:
    models: BayesianState | None  # None once they have retired
    cheap: Any  # the state of the cheap search
    credit: Credit
    unseen: list[Told]  # rows that the models are told when it is next their turn
    rows: list[int]  # told so far, by search
    newest: int = -1  # the highest id that was told
    foreign: int = 0  # rows that neither search proposed, such as a history


class Auto(Method[OptimizerConfig]):
    """Nothing in it depends on the budget. The memo is the search that proposed a row, and then that search's own."""

    revision = 2 + sum(search.revision for search in (Bayesian, Genetic, SurrogateCMA, Portfolio))
    several_objectives = True
    state: AutoState

    @classmethod
    def variant(cls, config: OptimizerConfig) -> type[Method[Any]]:
        return CurveSearch if (config.steps_per_trial or 1) > 1 else cls

    def __init__(self, problem: Problem, config: OptimizerConfig) -> None:
        super().__init__(problem, config)
        problem, settings, space = dataclasses.replace(problem, budget=None), dict(config), problem.space
        self._head_start = _HEAD_START * min(1, _WIDEST / space.dimension)
        cheap: Method[Any]
        if space.categorical.any() or space.tests or (space.constraints and space.has_steps) or len(config.signs) > 1:
            self._name, cheap = "genetic", Genetic(problem, GeneticOptimizerConfig(**settings))
            self._head_start = 2 * _HEAD_START  # a population has no model of its own, and is slow to start
        elif config.noise:
            self._name, cheap = "acmes", SurrogateCMA(problem, ACMESConfig(**settings))
        else:
            self._name, cheap = "portfolio", Portfolio(problem, config)
        self._searches: list[Method[Any]] = [Bayesian(problem, BayesianConfig(**settings)), cheap]
        self.memo_size = 1 + max(search.memo_size for search in self._searches)
        self.state = AutoState(self._searches[_MODELS].state, cheap.state, Credit.start(_RATES, _MEMORY), [], [0, 0])

    def _search(self, which: int) -> Method[Any]:
        search = self._searches[which]
        search.state = self.state.cheap if which == _CHEAP else self.state.models
        return search

    @property
    def _favour(self) -> Array:
        """A model's proposal costs some fifty times the CPU, so the longer the run, the more the models must gain."""
        late = max((self.state.newest + 1 - self.state.foreign) / self._head_start - 1, 0)
        return np.array([self.state.models is not None, _PRICE * late**2])

    @property
    def slow(self) -> bool:  # type: ignore[override]
        return self.state.models is not None or self._search(_CHEAP).slow

    @property
    def weighs_cost(self) -> bool:  # type: ignore[override]
        return self.state.models is not None

    @property
    def patience(self) -> int:  # type: ignore[override]
        return self._searches[bool(self.state.rows[_CHEAP])].patience

    def window(self, workers: int) -> int:
        return self._searches[self.state.models is None].window(workers)

    def _own(self, memo: Array, which: int) -> Array:
        """A search's own memos, which are NaN for the other's rows."""
        return np.where(memo[:, :1] == which, memo[:, 1 : 1 + self._searches[which].memo_size], np.nan)

    def propose(self, request: Request, rng: np.random.Generator) -> Proposal:
        modelled, parts = self._rows_for_models(request), []
        for which, n in (_MODELS, modelled), (_CHEAP, request.n - modelled):
            if n:
                asked = dataclasses.replace(request, n=n, pending_memo=self._own(request.pending_memo, which))
                part = self._search(which).propose(asked, rng)
                assert part.memo is not None
                memo = np.full((len(part.points), self.memo_size), float(which))
                memo[:, 1 : 1 + part.memo.shape[1]] = part.memo
                parts.append((part.points, memo))
        return Proposal(*map(np.concatenate, zip(*parts, strict=True)))

    def _rows_for_models(self, request: Request) -> int:
        """How many of the rows that are needed. Workers beyond those that a model can allow for go to the other."""
        if self.state.models is None:
            return 0
        searches, favour = request.pending_memo[:, 0], self._favour
        room, count = MAX_PENDING - int(np.count_nonzero(searches == _MODELS)), 0
        for _ in range(request.n):
            if count >= room:
                break
            searches = np.append(searches, self.state.credit.next(favour, searches))
            count += int(searches[-1] == _MODELS)
        return count

    def tell(self, told: Told, rng: np.random.Generator) -> None:
        now, searches = self.state, told.memo[:, 0]
        counts = [int(np.count_nonzero(searches == which)) for which in (_MODELS, _CHEAP)]
        now.rows = [before + count for before, count in zip(now.rows, counts, strict=True)]
        cheap = self._search(_CHEAP)
        rows = dataclasses.replace(told, memo=self._own(told.memo, _CHEAP))
        if self._name == "acmes" and counts[_MODELS]:  # it would start again at each lucky value of the models
            rows = rows.where(searches != _MODELS)
        if len(rows.ids):
            cheap.tell(rows, rng)
        now.cheap = cheap.state
        if now.models is None:
            return
        now.newest, now.foreign = int(told.ids.max(initial=now.newest)), now.foreign + len(searches) - sum(counts)
        favour = self._favour
        now.credit.record(told, searches, favour)
        now.unseen.append(dataclasses.replace(told, memo=self._own(told.memo, _MODELS)))
        if now.credit.shares(favour)[_MODELS] < _RETIRED:
            now.models, now.unseen = None, []
        elif counts[_MODELS] or now.credit.next(favour) == _MODELS:
            self._search(_MODELS).tell(Told.joined(now.unseen), rng)
            now.unseen = []

    def favourites(self) -> Array:
        """Those of the search that has had more rows come first."""
        models, cheap = self.state.rows
        order = [_CHEAP] * bool(cheap or self.state.models is None) + [_MODELS] * (self.state.models is not None)
        return np.vstack([self._search(which).favourites() for which in order[:: 1 if cheap > models else -1]])

    def summary(self) -> dict[str, Any]:
        models, cheap = self.state.rows
        if not cheap:
            return {"chose": "bayesian"}
        return {**self._search(_CHEAP).summary(), "chose": f"bayesian for {models} rows, and {self._name} for {cheap}"}
