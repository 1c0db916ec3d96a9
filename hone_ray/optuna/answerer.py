"""Answers an objective's calls from one proposal for each trial."""

from __future__ import annotations

import secrets
import zlib
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from optuna import Study
from optuna.trial import FrozenTrial

from hone_ray.core.settings import OptimizerConfig
from hone_ray.optuna.domain import Domain
from hone_ray.optuna.follower import Follower
from hone_ray.optuna.records import CLAIM
from hone_ray.optuna.visited import key_after


@dataclass
class _Plan:
    """Of a running trial. The dicts are by parameter."""

    rng: np.random.Generator
    check: int  # of the proposal, by which a replay knows it
    numbers: dict[str, float]  # that were proposed
    quantiles: dict[str, float]  # likewise
    opens: bool  # whether a new parameter begins near the middle of its range, as the default method does
    answers: dict[str, float]
    claimed: dict[str, float] = field(default_factory=dict)
    chosen: dict[tuple[int, str], float] = field(default_factory=dict)  # by key and parameter, so that it stays
    known: set[str] = field(default_factory=set)  # the trial's parameters so far
    key: int = 0  # of their values; see `Visited`


def _trials(study: Study) -> list[FrozenTrial]:
    """Under a HyperbandPruner, `study.get_trials` would give only one bracket's."""
    return study._storage.get_all_trials(study._study_id, deepcopy=False)


def _check(proposal: dict[str, float]) -> int:
    return zlib.crc32(repr(proposal).encode())


class Answerer:
    """Serves one study.

    A trial claims its numbers in the storage and then reads the others' claims. So of two processes that want the same
    point at once, at least one sees that and gives way.
    """

    def __init__(self, study: Study, trial: FrozenTrial, seed: int | None, budget: int | None) -> None:
        objectives: Any = {f"value {i}": each.name.lower() for i, each in enumerate(study.directions)}
        own_seed = secrets.randbits(48) if seed is None else int(seed)
        start = partial(Follower, OptimizerConfig(objectives=objectives), own_seed, budget and int(budget))
        self.follower, self._name, self._reader = start(), study.study_name, -1
        self._plans: dict[int, _Plan] = {}
        if seed is not None and not self._replay([each for each in _trials(study) if each.number < trial.number]):
            self.follower = start()

    def _replay(self, trials: list[FrozenTrial]) -> bool:
        """Propose the trials again, to go on as if never interrupted. False if they were not made one at a time."""
        if not all(trial.state.is_finished() for trial in trials):
            return False
        for place, trial in enumerate(trials):
            if claim := trial.system_attrs.get(CLAIM):
                self.follower.read(trials[:place], trial.number)
                if _check(self.follower.propose(trial.number)) != claim["check"]:
                    return False
        return True

    def serves(self, study: Study, trial: FrozenTrial) -> bool:
        """False once the study was deleted and its id given to another, as SQLite does."""
        return study.study_name == self._name and not self.follower.has_finished(trial.number)

    def answer(self, study: Study, trial: FrozenTrial, name: str, domain: Domain) -> float:
        if self._reader != trial.number:
            self._read(study, trial)
        plan = self._plans.get(trial.number) or self._plan(trial)
        for earlier in trial.params.keys() - plan.known:
            if (own := Domain.of(trial.distributions[earlier])).count > 1:
                plan.key = key_after(plan.key, earlier, own.number(trial.params[earlier]))
            plan.known.add(earlier)
        contested = False
        while (number := self._choose(plan, plan.key, name, domain)) != plan.claimed.get(name) or contested:
            claimed = self._foresee(plan, name, number)
            if claimed == plan.claimed:
                break
            plan.claimed, contested = claimed, True
            claim: Any = {"numbers": claimed, "check": plan.check}
            study._storage.set_trial_system_attr(trial._trial_id, CLAIM, claim)
            self._read(study, trial)
        plan.answers[name] = number
        return number

    def _read(self, study: Study, trial: FrozenTrial) -> None:
        self.follower.read(_trials(study), trial.number)
        self._plans = {n: plan for n, plan in self._plans.items() if not self.follower.has_finished(n)}
        self._reader = trial.number

    def _plan(self, trial: FrozenTrial) -> _Plan:
        proposal, inferred = self.follower.propose(trial.number), self.follower.inferred
        quantiles = {name: column for name, column in proposal.items() if name in inferred.relative}
        numbers = {name: inferred.domains[name].nearest(proposal[name]) for name in proposal if name not in quantiles}
        # Another process may have answered the first calls, or a failed trial that this one retries.
        claimed = trial.system_attrs.get(CLAIM, {}).get("numbers", {}) if trial.params else {}
        answers = {name: number for name, number in claimed.items() if name in trial.params}
        rng, opens = np.random.default_rng([self.follower.seed, trial.number]), bool(proposal or not trial.number)
        return self._plans.setdefault(trial.number, _Plan(rng, _check(proposal), numbers, quantiles, opens, answers))

    def _choose(self, plan: _Plan, key: int, name: str, domain: Domain) -> float:
        """The answer to a call: what was proposed, or the nearest number that can still lead to a new point."""
        if (number := plan.chosen.get((key, name), plan.numbers.get(name))) is not None:
            number = domain.nearest(number)
        elif name in plan.quantiles:
            number = domain.at(plan.quantiles[name])
        else:
            middle = plan.opens and not domain.choices and name not in self.follower.inferred.latest
            number = domain.at(plan.rng.uniform(0.45, 0.55) if middle else plan.rng.random())
        is_spent, others = self.follower.visited.is_spent, domain.outward(number, plan.rng)
        plan.chosen[key, name] = next((each for each in others if not is_spent(key_after(key, name, each))), number)
        return plan.chosen[key, name]

    def _foresee(self, plan: _Plan, name: str, number: float) -> dict[str, float]:
        """All the trial's answers: those to the calls that earlier trials had next, and then the proposal's."""
        claimed, key = plan.answers | {name: number}, key_after(plan.key, name, number)
        while (call := self.follower.visited.calls.get(key)) and call[0] not in self.follower.inferred.pinned:
            claimed[call[0]] = self._choose(plan, key, *call)
            key = key_after(key, call[0], claimed[call[0]])
        return claimed | {name: number for name, number in plan.numbers.items() if name not in claimed}
