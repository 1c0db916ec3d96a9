"""The sampler as Optuna sees it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any
from weakref import WeakKeyDictionary

from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.samplers._base import _process_constraints_after_trial
from optuna.trial import FrozenTrial, TrialState

from hone_ray.optuna.answerer import Answerer
from hone_ray.optuna.domain import Domain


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
        self._studies: WeakKeyDictionary[Any, dict[int, Answerer]] = WeakKeyDictionary()  # by storage and id

    def __getstate__(self) -> dict[str, Any]:
        """All that it has learned follows from the study, so a pickle holds just the arguments."""
        return {key: value for key, value in vars(self).items() if key not in ("_lock", "_studies")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock(), _studies=WeakKeyDictionary())

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        """Empty: all parameters are proposed together, but only each call shows the present bounds and branch."""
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
            if answerer is None or not answerer.serves(study, trial):
                answerer = Answerer(study, trial, self._seed, self._n_trials)
            number = answerer.answer(study, trial, param_name, domain)
            studies[study._study_id] = answerer
        return domain.value(number)

    def after_trial(self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None) -> None:
        if self._constraints_func:
            _process_constraints_after_trial(self._constraints_func, study, trial, state)
