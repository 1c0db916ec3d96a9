"""What a script asks for."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from hone_ray import codec
from hone_ray.codec import Array
from hone_ray.core.history import History
from hone_ray.core.settings import OptimizerConfig
from hone_ray.core.study import Problem, Study, full_trainings
from hone_ray.optimizers.base import Method
from hone_ray.session.related import RelatedSources
from hone_ray.space import SearchSpace
from hone_ray.space.objects import stored_label


@dataclass(frozen=True)
class RunSpec:
    """A method, a space and settings, checked but not yet run."""

    method: str
    method_class: type[Method[Any]]
    build: Callable[[Problem], Method[Any]]
    space: SearchSpace
    config: OptimizerConfig
    starts: Array
    history: History | None
    hints: Array
    related: RelatedSources

    def new_seed(self) -> int:
        return secrets.randbits(48) if self.config.seed is None else self.config.seed

    def study(self, seed: int, workers: int, context_size: int) -> Study:
        problem = Problem(self.space, self.starts, seed, self.config.max_evaluations, workers, context_size)
        problem = replace(problem, hints=self.hints, trainings=full_trainings(dict(self.config)))
        settings = codec.encode(dict(self.config), stored_label)
        built_in = type(self.config).__module__.startswith("hone_ray.")  # or the script sets the defaults too
        given = sorted(self.config.model_fields_set if built_in else settings)
        return Study(self.method, settings, given, problem, len(self.history) if self.history else 0)
