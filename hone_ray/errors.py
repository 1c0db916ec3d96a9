"""The exceptions that users catch or raise."""

import difflib
from collections.abc import Iterable
from typing import NoReturn

# What other tuners call our settings and methods.
_ELSEWHERE = {
    "max_evaluations": ("n_trials", "num_samples", "n_iter", "n_calls", "budget"),
    "max_time": ("time_budget_s",),
    "workers": ("n_jobs", "max_concurrent_trials"),
    "maximize": ("direction", "mode"),
    "objectives": ("directions",),
    "checkpoint": ("storage", "storage_path"),
    "method": ("sampler", "search_alg"),
    "seed": ("random_state",),
    "bayesian": ("tpe", "gp"),
    "genetic": ("nsga2",),
}


class InfeasibleSearchSpace(ValueError):
    """The constraints leave nothing to search, or too little to find."""


class ExhaustedSearchSpaceError(RuntimeError):
    """`ask` has handed out every point of a finite space."""


class EvaluationFailed(Exception):
    """Raise this in an objective for a point that has no value. It makes a failed row and is never taken for a bug."""


class ProgramError(ChildProcessError):
    """A command's program has failed, or gave no result. It counts as an exception, and is shown with no traceback."""


class ObjectiveError(RuntimeError):
    """The objective keeps raising, or never succeeded. The message holds its traceback."""


class CheckpointError(ValueError):
    """A stored run cannot be read, written or continued."""


class NotPrivateError(RuntimeError):
    """The installed Ray cannot be started privately, so none was started. A cluster can still be joined."""


class Elsewhere:
    """An attribute that only Optuna's objects have. Reading it raises AttributeError, with advice."""

    def __init__(self, advice: str) -> None:
        self._advice = advice

    def __get__(self, instance: object, owner: type) -> NoReturn:
        raise AttributeError(f"{owner.__name__} does not have this attribute of Optuna's. {self._advice}")


def suggest(word: object, known: Iterable[str]) -> str:
    """The end of an error message about an unknown name: the nearest right one, or all of them."""
    names, lower = list(known), str(word).lower()
    nearest = [name for name in names if lower == name.lower() or lower in _ELSEWHERE.get(name, ())]
    nearest = nearest or difflib.get_close_matches(str(word), names, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Known: {', '.join(names[:30])}."
