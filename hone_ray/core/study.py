"""What a run is about: the first record of its journal."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt

from hone_ray import codec
from hone_ray.codec import Array
from hone_ray.core.related import RelatedRun
from hone_ray.core.settings import OptimizerConfig
from hone_ray.space import SearchSpace
from hone_ray.space.stored import dump_space, load_space


class _Stored(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)

    method: str
    settings: dict[str, Any]
    given: list[str]
    seed: NonNegativeInt
    budget: PositiveInt | None
    workers: int = Field(ge=1, le=10**8)
    context_size: NonNegativeInt
    imported: NonNegativeInt
    format_1: bool = True


@dataclass(frozen=True)
class Problem:
    """What is known when a run first starts. It is stored, so defaults that derive from it survive a resume."""

    space: SearchSpace
    starts: Array  # (k, dimension) the starting points, which shard 0 gets before it is asked for any
    seed: int  # for what must be the same at every step; all other randomness comes from the generator passed in
    budget: int | None  # the first max_evaluations
    workers: int  # the first number of workers
    context_size: int = 0
    shard: int = 0
    shards: int = 1
    # The first of `starts` as the user gave them, with NaN for the values that were left out.
    hints: Array = field(default_factory=lambda: np.zeros((0, 0)))
    related: tuple[RelatedRun, ...] = ()
    trainings: int | None = None  # how many full ones the first budget paid for


def full_trainings(settings: dict[str, Any]) -> int | None:
    """How many trainings the budget pays for, if each runs to its last step."""
    steps, each = settings.get("max_total_steps"), settings.get("steps_per_trial")
    return min(filter(None, [steps and each and steps // each, settings.get("max_evaluations")]), default=None)


@dataclass(frozen=True)
class Study:
    method: str
    settings: dict[str, Any]  # the config, encoded
    given: list[str]  # the settings that the script named; the others are the defaults at the first start
    problem: Problem
    imported: int = 0  # how many rows came from `history`; they have the first ids
    format_1: bool = False  # whether it was stored in format 1, where < meant <= and labels were revealing ones

    @cached_property
    def config(self) -> OptimizerConfig:
        """The settings that every method has."""
        return OptimizerConfig(
            **{key: codec.decode(self.settings[key]) for key in OptimizerConfig.model_fields if key in self.settings}
        )

    @property
    def averages(self) -> bool:
        """Whether a point is judged by the mean of its rows."""
        return self.config.noise or self.method == "none"

    def dump(self) -> dict[str, Any]:
        problem = self.problem
        return {
            "method": self.method,
            "settings": self.settings,
            "given": self.given,
            "space": dump_space(problem.space),
            "starts": codec.encode(problem.starts),
            "hints": codec.encode(problem.hints),
            "related": [run.dump() for run in problem.related],
            "seed": problem.seed,
            "budget": problem.budget,
            "workers": problem.workers,
            "context_size": problem.context_size,
            "imported": self.imported,
            "format_1": self.format_1,
        }

    @classmethod
    def load(cls, data: dict[str, Any], functions: dict[str, Any] | None = None) -> Study:
        stored = _Stored.model_validate(data)
        space, starts = load_space(data["space"], functions), codec.decode(data["starts"])
        hints = codec.decode(data.get("hints", data["starts"]))
        fit = all(each.shape[1:] == (space.dimension,) and each.dtype.kind == "f" for each in (starts, hints))
        if not fit or len(hints) > len(starts):
            raise ValueError("the starting points do not fit the space")
        settings = codec.decode(stored.settings)
        objectives = len(settings.get("objectives") or ["value"])
        related = tuple(RelatedRun.load(each, space.dimension, objectives) for each in data.get("related", ()))
        problem = Problem(space, starts, stored.seed, stored.budget, stored.workers, stored.context_size)
        problem = replace(problem, hints=hints, related=related, trainings=full_trainings(settings))
        return cls(stored.method, stored.settings, stored.given, problem, stored.imported, stored.format_1)
