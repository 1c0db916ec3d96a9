"""The sampler: it answers an objective's calls from one proposal for each trial."""

from __future__ import annotations

import secrets
import threading
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.samplers._base import _process_constraints_after_trial
from optuna.trial import FrozenTrial, TrialState

from hone_ray.core.settings import OptimizerConfig
from hone_ray.optuna.domain import Domain
from hone_ray.optuna.follower import Follower
from hone_ray.optuna.records import CLAIM
from hone_ray.optuna.visited import key_after


class HoneSampler(BaseSampler):
    """The default search of hone_ray, for an Optuna study.

        study = optuna.create_study(sampler=HoneSampler(seed=0))

    Args:
        n_trials: the expected budget. It stops nothing, and the default method does not plan by it.
        seed: makes a study repeatable if it runs one trial at a time. Processes on one storage may share a seed.
        constraints_func: as for Optuna's own samplers. From Optuna 5 on, `trial.set_constraint` needs none.
    """

    def __init__(
        self,
        n_trials: int | None = None,
        seed: int | None = None,
        *,
        constraints_func: Callable[[FrozenTrial], Sequence[float]] | None = None,
    ) -> None:
        for name, value, least in ("n_trials", n_trials, 1), ("seed", seed, 0):
            if value is not None and (isinstance(value, bool) or not isinstance(value, Integral) or value < least):
                raise ValueError(f"{name} must be a whole number of {least} or more, or None, not {value!r}.")
        if not (constraints_func is None or callable(constraints_func)):
            raise TypeError(f"constraints_func must be a function of a trial, not {constraints_func!r}.")
        self._n_trials, self._seed, self._constraints_func = n_trials, seed, constraints_func
        self._lock = threading.Lock()
        self._studies: WeakKeyDictionary[Any, dict[int, _Answerer]] = WeakKeyDictionary()  # by storage and id

    def __reduce__(self) -> tuple[Any, ...]:
        """All that it has learned follows from the study, so a pickle holds just the arguments."""
        return partial(type(self), constraints_func=self._constraints_func), (self._n_trials, self._seed)

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        """None: all parameters are proposed together, but only each call shows the present bounds and branch."""
        return {}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {name: self.sample_independent(study, trial, name, each) for name, each in search_space.items()}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        with self._lock:
            studies, domain = self._studies.setdefault(study._storage, {}), Domain.of(param_distribution)
            answerer = studies.pop(study._study_id, None)  # after an interruption, its state would be in doubt
            if answerer is None or not answerer.follows(study, trial):
                answerer = _Answerer(study, trial, self._seed, self._n_trials)
            number = answerer.answer(study, trial, param_name, domain)
            studies[study._study_id] = answerer
        return domain.value(number)

    def after_trial(self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None) -> None:
        if self._constraints_func:
            _process_constraints_after_trial(self._constraints_func, study, trial, state)


@dataclass
class _Plan:
    """Of a running trial."""

    rng: np.random.Generator
    proposal: dict[str, float]
    quantiles: dict[str, float]
    claimed: dict[str, float]
    answered: set[str] = field(default_factory=set)
    key: int = 0  # of the answers; see `Visited`


def _trials(study: Study) -> list[FrozenTrial]:
    """Under a HyperbandPruner, `study.get_trials` would give only one bracket's."""
    return study._storage.get_all_trials(study._study_id, deepcopy=False)


def _check(proposal: dict[str, float]) -> int:
    return zlib.crc32(repr(proposal).encode())


class _Answerer:
    """Serves one study. A trial claims its numbers in the storage and then reads the others' claims, so of two
    processes that want the same point at once, at least one sees that and gives way."""

    def __init__(self, study: Study, trial: FrozenTrial, seed: int | None, budget: int | None) -> None:
        objectives: Any = {f"value {i}": each.name.lower() for i, each in enumerate(study.directions)}
        own_seed = secrets.randbits(48) if seed is None else int(seed)
        start = partial(Follower, OptimizerConfig(objectives=objectives), own_seed, budget and int(budget))
        self._follower, self._plans, self._reader = start(), dict[int, _Plan](), -1
        self._name = study.study_name
        if seed is not None and not self._replay([each for each in _trials(study) if each.number < trial.number]):
            self._follower = start()

    def _replay(self, trials: list[FrozenTrial]) -> bool:
        """Propose the trials again, to go on as if never interrupted. False if they were not made one at a time."""
        if not all(trial.state.is_finished() for trial in trials):
            return False
        for place, trial in enumerate(trials):
            if claim := trial.system_attrs.get(CLAIM):
                self._follower.read(trials[:place], trial.number)
                if _check(self._follower.propose(trial.number)) != claim["check"]:
                    return False
        return True

    def follows(self, study: Study, trial: FrozenTrial) -> bool:
        """False once the study was deleted and its id given to another, as SQLite does."""
        return study.study_name == self._name and not self._follower.has_finished(trial.number)

    def _read(self, study: Study, trial: FrozenTrial) -> None:
        self._follower.read(_trials(study), trial.number)
        self._plans = {n: plan for n, plan in self._plans.items() if not self._follower.has_finished(n)}
        self._reader = trial.number

    def _claim(self, study: Study, trial: FrozenTrial, plan: _Plan) -> None:
        study._storage.set_trial_system_attr(
            trial._trial_id, CLAIM, {"numbers": plan.claimed, "check": _check(plan.proposal)}
        )
        self._read(study, trial)

    def _plan(self, study: Study, trial: FrozenTrial) -> _Plan:
        self._read(study, trial)
        proposal, inferred = self._follower.propose(trial.number), self._follower.inferred
        quantiles = {name: column for name, column in proposal.items() if name in inferred.computed}
        claimed = {name: inferred.domains[name].nearest(proposal[name]) for name in proposal if name not in quantiles}
        if trial.params:  # another process may have answered the first calls, or a failed trial that this one retries
            earlier = trial.system_attrs.get(CLAIM, {}).get("numbers", {})
            claimed |= {name: number for name, number in earlier.items() if name in trial.params}
        plan = _Plan(np.random.default_rng([self._follower.seed, trial.number]), proposal, quantiles, claimed)
        self._plans[trial.number] = plan
        self._claim(study, trial, plan)
        return plan

    def answer(self, study: Study, trial: FrozenTrial, name: str, domain: Domain) -> float:
        plan = self._plans.get(trial.number) or self._plan(study, trial)
        for earlier in trial.params.keys() - plan.answered:
            if (own := Domain.of(trial.distributions[earlier])).count > 1:
                plan.key = key_after(plan.key, earlier, own.number(trial.params[earlier]))
            plan.answered.add(earlier)
        if self._reader != trial.number:
            self._read(study, trial)
        wanted = self._wanted(plan, trial.number, name, domain)
        for number in domain.outward(wanted, plan.rng):
            key = key_after(plan.key, name, number)
            if self._follower.visited.is_spent(plan.key):
                break
            if number != plan.claimed.get(name) and not self._follower.visited.is_spent(key):
                plan.claimed = plan.claimed | {name: number}
                self._claim(study, trial, plan)
            if not self._follower.visited.is_spent(key):
                return number
        plan.claimed = plan.claimed | {name: wanted}  # every point has been tried
        self._claim(study, trial, plan)
        return wanted

    def _wanted(self, plan: _Plan, number: int, name: str, domain: Domain) -> float:
        if name in plan.quantiles:
            return domain.at(plan.quantiles[name])
        if name in plan.claimed and domain.holds(plan.claimed[name]):
            return domain.nearest(plan.claimed[name])
        # Like the default method, it begins near the middle, and so does a new branch.
        opening = not domain.choices and (not number or (plan.proposal and name not in self._follower.inferred.latest))
        return domain.at(plan.rng.uniform(0.45, 0.55) if opening else plan.rng.random())
