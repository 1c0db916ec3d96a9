"""The keywords of `optimize`, for editors and type checkers. The configs and RunOptions check them at run time."""

import inspect
import os
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypedDict, TypeVar

from hone_ray.core.settings import Settings
from hone_ray.executors.ray.options import RayExecutor
from hone_ray.results.result import Result
from hone_ray.scheduler.pruning import Pruner

Function = TypeVar("Function", bound=Callable[..., Any])
PathName = str | os.PathLike[str]


class RunKeywords(TypedDict, total=False):
    workers: int | None
    executor: str | RayExecutor | None
    timeout: float | None
    renew_after: int | None
    grace: float
    save_every: float
    keep_files: int | None
    checkpoint: PathName | None
    callback: Callable[[Result], Any] | None
    progress: bool | None
    track: str | Sequence[str] | None
    on_error: Literal["continue", "raise"]
    vectorized: bool
    pruner: Pruner | None
    contexts: Any
    depends_on: PathName | Sequence[PathName] | None
    keep_results: bool


class Keywords(RunKeywords, total=False):
    """With the settings of all methods, and then those of single ones."""

    max_evaluations: int | None
    max_time: float | None
    max_total_steps: int | None
    max_total_cost: float | None
    steps_per_trial: int | None
    threshold: float | None
    maximize: bool
    objectives: dict[str, str] | None
    noise: bool
    seed: int | None
    repeatable: bool | None

    sampling: Literal["uniform", "sobol", "latin", "gaussian"]
    sample_continuous: bool
    model: Any
    initial_step: float
    population_size: int | None
    restarts: Literal["bipop", "ipop"] | None
    diagonal: bool | None
    surrogate: Literal["quadratic", "svm"]
    epsilon: float
    context_features: Any
    islands: int | None
    niche_share: float
    population: int
    interval: int | None
    n_iter_swap: int
    rand_rest_p: float
    temperatures: Sequence[float] | Literal["random"] | None
    swaps: Literal["neighbours", "all"] | None


def spelled_out(*models: type[Settings]) -> Callable[[Function], Function]:
    """Add the models' fields to a function's signature and docstring, which `help` and notebooks read."""

    def decorate(function: Any) -> Any:
        *named, rest = (signature := inspect.signature(function)).parameters.values()
        text = inspect.cleandoc(function.__doc__ or "")
        text += "" if "Args:" in text else "\n\nArgs:"
        for model in models:
            text += inspect.cleandoc(model.__doc__ or "").partition("Attributes:")[2]
            for name, field in model.model_fields.items():
                hint = Keywords.__annotations__[name]
                named.append(
                    inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=hint)
                )
        function.__doc__, function.__signature__ = text, signature.replace(parameters=[*named, rest])
        return function

    return decorate
