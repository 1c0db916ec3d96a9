"""A user's `run_step` as a method."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from hone_ray import codec
from hone_ray.codec import Array
from hone_ray.core.settings import OptimizerConfig
from hone_ray.core.study import Problem
from hone_ray.errors import ExhaustedSearchSpaceError
from hone_ray.optimizers.base import Method, Proposal, Request, Told

RunStep = Callable[[int, np.random.Generator, Array], Any]  # (batch size, generator, the ids told) to parameter dicts


class Custom(Method[OptimizerConfig]):
    """`run_step` changes its owner's `state`, so each proposal carries that as its cursor."""

    several_objectives = True
    slow = True
    patience = 1000
    fills_in = False

    def __init__(self, problem: Problem, owner: Any, run_step: RunStep) -> None:
        super().__init__(problem, owner.config)
        self._owner, self._run_step = owner, run_step
        self._cursor: str | None = None  # that the owner's state stands at
        self.state = np.zeros(0, np.int64)  # the ids it has been told

    def window(self, workers: int) -> int:
        return workers

    def tell(self, told: Told, rng: np.random.Generator) -> None:
        self.state = np.concatenate([self.state, told.ids])

    def restore(self, cursor: str | None) -> None:
        if cursor is not None and cursor != self._cursor:
            self._owner.state, self._cursor = codec.decode(json.loads(cursor)), cursor

    def propose(self, request: Request, rng: np.random.Generator) -> Proposal:
        owner, name = self._owner, type(self._owner).__name__
        self.restore(request.cursor)
        try:
            proposed = self._run_step(request.n, rng, self.state)
        except ExhaustedSearchSpaceError:
            proposed = []
        if isinstance(proposed, Mapping) or not isinstance(proposed, Iterable):
            raise TypeError(f"{name}.run_step must return a list of parameter dicts, not {proposed!r:.200}.")
        try:
            points = [self.space.encode(params, drop_off=True) for params in proposed]
        except (TypeError, ValueError) as error:
            raise type(error)(f"{name}.run_step proposed a point outside the search space. {error}") from None
        try:
            self._cursor = json.dumps(codec.encode(owner.state))
        except TypeError as error:
            raise TypeError(f"In {name}.state: {error}") from None
        return Proposal(np.array(points, float).reshape(-1, self.space.dimension), cursor=self._cursor)
