"""How a run is carried out, and the job that its workers get."""

from __future__ import annotations

import inspect
import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field, field_validator

from hone_ray import codec
from hone_ray.codec import Array
from hone_ray.core.settings import OptimizerConfig, Settings
from hone_ray.core.spending import COST
from hone_ray.errors import suggest
from hone_ray.executors.base import Job
from hone_ray.executors.choose import means_ray
from hone_ray.scheduler.pruning import Pruner
from hone_ray.scheduler.scheduler import Contexts
from hone_ray.space import SearchSpace
from hone_ray.space.rules import Arguments
from hone_ray.trackers.tracking import tracker_names


class RunOptions(Settings):
    """These may change from one resume to the next.

    Attributes:
        workers: how many evaluations run at once. By default 1, or as many as the executor has room for.
        executor: "inline", "processes", "ray" or a `RayExecutor`.
        timeout: seconds after which one evaluation is ended.
        renew_after: replace a worker after this many evaluations, for an objective that leaks memory.
        grace: seconds in which an evaluation that is stopped may save and clean up, before it is killed.
        save_every: seconds after which a training saves its state, at the latest.
        keep_files: keep `trial.dir` only for this many best evaluations, and for the last few failures.
        checkpoint: the folder or bucket's URL that stores the run. Running the script again resumes it.
        callback: `callback(result)` is called as evaluations finish, and returns True to stop the run.
        progress: False hides the progress bar. True logs a progress line even for a short run.
        track: mirror the run to "mlflow", "tensorboard" or "wandb", or to a list of them.
        on_error: "raise" stops at the objective's first unexpected exception.
        vectorized: set this if the objective takes an array for each parameter, and returns an array.
        pruner: `ASHA` or `MedianPruner`, which stops poor evaluations by the values that they report.
        contexts: for a contextual search, rows to draw contexts from, or a function from a numpy generator to one row.
        depends_on: files or folders whose change means that the objective has changed.
        keep_results: resume, and keep the stored values, although the objective has changed.
    """

    workers: int | None = Field(default=None, ge=1, le=100_000)
    executor: Any = None
    timeout: float | None = Field(default=None, gt=0)
    renew_after: int | None = Field(default=None, ge=1)
    grace: float = Field(default=Job.grace, ge=0)
    save_every: float = Field(default=Job.save_every, ge=0, allow_inf_nan=True)
    keep_files: int | None = Field(default=None, ge=0)
    checkpoint: Any = None
    callback: Callable[[Any], Any] | None = None
    progress: bool | None = None
    track: tuple[str, ...] = ()
    on_error: Literal["continue", "raise"] = "continue"
    vectorized: bool = False
    pruner: Pruner | None = None
    contexts: Any = None
    depends_on: tuple[Path, ...] = ()
    keep_results: bool = False

    @field_validator("depends_on", mode="before")
    @classmethod
    def _one_path_is_a_list(cls, paths: Any) -> Any:
        return [paths] if isinstance(paths, str | os.PathLike) else paths or []

    @field_validator("pruner", mode="before")
    @classmethod
    def _pruner_is_ours(cls, pruner: Any) -> Any:
        if not isinstance(pruner, Pruner | Mapping | None):
            raise ValueError("give hone_ray's ASHA() or MedianPruner(), or leave it out and give steps_per_trial")
        return pruner

    @field_validator("callback")
    @classmethod
    def _callback_takes_the_result(cls, callback: Any) -> Any:
        if inspect.isfunction(callback) or inspect.ismethod(callback):
            try:
                inspect.signature(callback, follow_wrapped=False).bind(None)
            except TypeError:
                raise ValueError("it is called with one argument, the Result so far") from None
        return callback

    @field_validator("track", mode="before")
    @classmethod
    def _trackers_are_installed(cls, names: Any) -> Any:
        return tracker_names(names)


def required_outputs(space: SearchSpace, config: OptimizerConfig) -> list[str]:
    costed = config.max_total_cost and COST not in [*space.required_outputs, *config.signs]
    return space.required_outputs + [COST] * bool(costed)


def make_job(objective: Any, space: SearchSpace, config: OptimizerConfig, options: RunOptions, seed: int) -> Job:
    """Raises before any evaluation if the objective does not fit the space."""
    if not callable(objective):
        raise TypeError(f"The objective must be a plain function that takes parameters by name, not {objective!r}.")
    if callable(check := getattr(objective, "check_space", None)):
        check(space)
    if callable(check := getattr(objective, "check_outputs", None)):
        limited = [name for limit in space.limits for name in limit.outputs]
        workers = options.workers or (math.inf if options.executor or means_ray(None) else 1)
        check([*config.signs, *required_outputs(space, config), *limited], workers > 1 and options.executor != "inline")
    arguments = Arguments(objective)
    name = codec.label(getattr(objective, "func", objective))  # a partial would show its arguments
    takes_trial = "trial" in arguments.named and "trial" not in space.names
    given = space.names + ["trial"] * takes_trial + ["context"] * (options.contexts is not None)
    if len(set(given)) < len(given):
        raise ValueError("In a contextual run, no parameter can be called 'context'.")
    for needed in arguments.required:
        if needed not in given:
            raise ValueError(
                f"The objective {name} requires {needed!r}, which is not in the search space. {suggest(needed, given)}"
            )
        if needed in space.tests:
            raise ValueError(
                f"{needed!r} is left out while it is switched off, so {name} must give it a default: {needed}=None."
            )
    for passed in () if arguments.takes_all else given:
        if passed not in arguments.named:
            hint = " Parameters come as arguments, not from the trial." * (arguments.named == ["trial"])
            raise ValueError(f"The objective {name} does not take {passed!r}. Add it, or **params.{hint}")
    if options.pruner and (not takes_trial or options.vectorized):
        raise ValueError("A pruner needs an objective, not vectorized, that declares `trial` and calls trial.report.")
    if (config.steps_per_trial or config.max_total_steps) and (not takes_trial or options.vectorized):
        raise ValueError(
            "Steps are counted by trial.report: the objective must declare `trial`, and not be vectorized."
        )
    sign = next(iter(config.signs.values()))
    return Job(
        objective,
        SearchSpace(space.parameters, conditions=space.conditions),
        seed,
        objectives=list(config.signs),
        outputs=required_outputs(space, config),
        sign=sign,
        maximized=[name for name, each in config.signs.items() if each < 0],
        takes_trial=takes_trial,
        vectorized=options.vectorized,
        target=None if config.threshold is None else sign * config.threshold,
        stops_at_error=options.on_error == "raise",
        timeout=options.timeout,
        renew_after=options.renew_after,
        grace=options.grace,
        last_step=config.steps_per_trial,
        save_every=options.save_every,
    )


def context_rows(contexts: Any, size: int | None = None) -> Array:
    """Contexts as a matrix. A flat list holds contexts of one number each."""
    try:
        rows = np.array(contexts, float)
    except (TypeError, ValueError):
        raise ValueError(f"Contexts must be rows of numbers, all of one length, not {contexts!r:.200}.") from None
    rows = rows.reshape(-1, 1) if rows.ndim < 2 else rows
    if rows.ndim != 2 or not rows.size or not np.isfinite(rows).all() or rows.shape[1] != (size or rows.shape[1]):
        raise ValueError(f"Contexts must be rows of {size or 'equally many'} finite numbers, not {contexts!r:.200}.")
    return rows


def context_source(contexts: Any) -> tuple[Contexts | None, int]:
    """What draws the contexts of a run, and how many numbers each has."""
    if contexts is None:
        return None, 0
    if callable(contexts):
        size = context_rows([contexts(np.random.default_rng(0))]).shape[1]
        return (lambda n, rng: context_rows([contexts(rng) for _ in range(n)], size)), size
    rows = context_rows(contexts)
    return (lambda n, rng: rows[rng.integers(len(rows), size=n)]), rows.shape[1]
