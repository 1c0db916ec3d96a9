"""The default: Gaussian processes, which a cheaper search joins and at last replaces, as fast as their gains allow.

With limits on outputs or with residuals, a third search models each of those.
"""

import dataclasses
from typing import Any

import numpy as np

from hone_ray.codec import Array, state
from hone_ray.core.settings import OptimizerConfig
from hone_ray.core.study import Problem
from hone_ray.optimizers.auto.noisy import WarmACMES
from hone_ray.optimizers.auto.portfolio import Portfolio
from hone_ray.optimizers.base import Method, Proposal, Request, Told
from hone_ray.optimizers.bayesian.acquisition import MAX_PENDING
from hone_ray.optimizers.bayesian.method import Bayesian, BayesianConfig, BayesianState
from hone_ray.optimizers.cma.acmes import ACMESConfig
from hone_ray.optimizers.credit import Credit
from hone_ray.optimizers.populations.genetic import Genetic, GeneticOptimizerConfig
from hone_ray.optimizers.sqp.method import SQP, SQPState
from hone_ray.optimizers.trainings.curves import CurveSearch

_MODELS, _CHEAP, _SQP = range(3)  # the searches, in the memo and the credit
_HEAD_START = 100  # evaluations that the models have to themselves
_WIDEST = 20  # ranges, beyond which a model needs more rows than it can hold, so its head start shrinks
_PRICE = 100  # by which the cheap search is favoured after twice the head start
_RATES, _MEMORY = (0.2, 0.2, 0.5), 20  # see `Credit`
_RETIRED = 0.005  # the share at which the models stop for good


@state
class AutoState:
    models: BayesianState | None  # None once they have retired
    cheap: Any  # the state of the cheap search
    sqp: SQPState
    credit: Credit
    unseen: list[Told]  # rows that the models are told when it is next their turn
    rows: list[int]  # told so far, by search
    newest: int = -1  # the highest id that was told
    external: int = 0  # rows that neither the models nor the cheap search proposed, such as a history


class Auto(Method[OptimizerConfig]):
    """Nothing in it depends on the budget. The memo is the search that proposed a row, and then that search's own."""

    revision = 2 + sum(search.revision for search in (Bayesian, Genetic, WarmACMES, Portfolio, SQP))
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
            self._name, cheap = "acmes", WarmACMES(problem, ACMESConfig(**settings))
            self._head_start = min(self._head_start, 10 * max(space.dimension, 5))  # noise keeps a global model coarse
        else:
            self._name, cheap = "portfolio", Portfolio(problem, config)
        self._sqp = SQP(problem, config)
        self._searches: list[Method[Any]] = [Bayesian(problem, BayesianConfig(**settings)), cheap, self._sqp]
        self.memo_size = 1 + max(search.memo_size for search in self._searches)
        models, credit = self._searches[_MODELS].state, Credit.start(_RATES, _MEMORY)
        self.state = AutoState(models, cheap.state, self._sqp.state, credit, [], [0, 0, 0])

    def _search(self, which: int) -> Any:
        search = self._searches[which]
        search.state = (self.state.models, self.state.cheap, self.state.sqp)[which]
        return search

    @property
    def _favour(self) -> Array:
        """A model's proposal costs some fifty times the CPU, so the longer the run, the more the models must gain."""
        late = max((self.state.newest + 1 - self.state.external) / self._head_start - 1, 0)
        models = self.state.models is not None
        cheap = _PRICE * late**2 if models else 1
        return np.array([models, cheap, (models + cheap) * self._search(_SQP).favour])

    @property
    def _shares(self) -> bool:
        """Whether the cheap search has company."""
        return self.state.models is not None or self.state.sqp.descents > 0

    @property
    def slow(self) -> bool:  # type: ignore[override]
        return self._shares or self._search(_CHEAP).slow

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
        parts, counts = [], self._deal(request)
        for which in _MODELS, _CHEAP, _SQP:
            if n := counts[which]:
                asked = dataclasses.replace(request, n=n, pending_memo=self._own(request.pending_memo, which))
                part = self._search(which).propose(asked, rng)
                if which == _MODELS:  # what they had no time for
                    counts[_CHEAP] += n - len(part.points)
                memo = np.full((len(part.points), self.memo_size), float(which))
                memo[:, 1 : 1 + part.memo.shape[1]] = part.memo
                parts.append((part.points, memo))
        return Proposal(*map(np.concatenate, zip(*parts, strict=True)))

    def _deal(self, request: Request) -> list[int]:
        """Each search's part of the rows that are needed. Workers beyond those that one can feed go to the others."""
        counts = [0, 0, 0]
        if self._shares:
            searches, favour = request.pending_memo[:, 0], self._favour
            for _ in range(request.n):
                for which, most in (_MODELS, MAX_PENDING), (_SQP, self._sqp.capacity):
                    favour[which] *= np.count_nonzero(searches == which) < most
                if not favour[_MODELS] + favour[_SQP]:
                    break
                searches = np.append(searches, which := self.state.credit.next(favour, searches))
                counts[which] += 1
        counts[_CHEAP] += request.n - sum(counts)
        return counts

    def tell(self, told: Told, rng: np.random.Generator) -> None:
        now, searches = self.state, told.memo[:, 0]
        counts = [int(np.count_nonzero(searches == which)) for which in (_MODELS, _CHEAP, _SQP)]
        now.rows = [before + count for before, count in zip(now.rows, counts, strict=True)]
        sqp, progress = self._search(_SQP), np.zeros(len(searches), bool)
        if sqp.applies(told):
            progress = sqp.learn(dataclasses.replace(told, memo=self._own(told.memo, _SQP)), rng)
        cheap = self._search(_CHEAP)
        cheap.tell(dataclasses.replace(told, memo=self._own(told.memo, _CHEAP)), rng)
        now.cheap = cheap.state
        if not self._shares:
            return
        now.newest = int(told.ids.max(initial=now.newest))
        now.external += len(searches) - counts[_MODELS] - counts[_CHEAP]
        favour = self._favour
        now.credit.record(told, searches, favour, progress)
        if now.models is None:
            return
        now.unseen.append(dataclasses.replace(told, memo=self._own(told.memo, _MODELS), residuals=None))
        if now.credit.shares(favour * [1, 1, 0])[_MODELS] < _RETIRED:
            now.models, now.unseen = None, []
        elif counts[_MODELS] or now.credit.next(favour) == _MODELS:
            self._search(_MODELS).tell(Told.joined(now.unseen), rng)
            now.unseen = []

    def favourites(self) -> Array:
        """Those of the search that has had most rows come first."""
        rows, has_models = self.state.rows, self.state.models is not None
        used = [_MODELS] * has_models + [_CHEAP] * bool(rows[_CHEAP] or not has_models) + [_SQP]
        return np.vstack([self._search(which).favourites() for which in sorted(used, key=lambda each: -rows[each])])

    def summary(self) -> dict[str, Any]:
        models, cheap, sqp = self.state.rows
        others = [f"{name} for {rows}" for name, rows in (("sqp", sqp), (self._name, cheap)) if rows]
        chose = ", and ".join([f"bayesian for {models} rows", *others]) if others else "bayesian"
        return {**(self._search(_CHEAP).summary() if cheap else {}), "chose": chose}
