"""What an objective that declares `trial` is given."""

from __future__ import annotations

import functools
import math
import os
from numbers import Real
from typing import Any, Self

import numpy as np

from hone_ray.codec import Array
from hone_ray.executors import relay
from hone_ray.executors.answers import Pruned, PrunedElsewhere, as_number
from hone_ray.executors.base import ShouldPrune


class RunningTrial:
    """One evaluation. `seed` differs between evaluations, and stays the same if one has to run again.

    A copy reports like the original, also from another process.
    """

    _home: relay.Address | None = None  # of the original, if this is a copy in another process

    def __init__(self, id: Any, seed: Any, should_prune: ShouldPrune | None = None) -> None:
        self.id, self.seed, self._should_prune = id, seed, should_prune
        self.curve: list[tuple[float, float]] = []
        self.pruned = False  # it stays pruned even if the objective, or a library in it, swallows the exception

    def report(self, step: float, value: float) -> None:
        """Record the value so far. If the pruner stops this evaluation, the call does not return."""
        if not isinstance(step, Real) and hasattr(step, "item"):
            step = step.item()
        if not self.pruned:
            value = as_number(value, "the report's value")
            if self._home:
                self.pruned = relay.send(self._home, step, value)
            else:
                self._record(step, value)
        if self.pruned:
            raise PrunedElsewhere if self._home else Pruned

    def _record(self, step: float, value: float) -> None:
        if not isinstance(step, Real) or not 0 <= step < math.inf or (self.curve and step <= self.curve[-1][0]):
            after = f" after {self.curve[-1][0]}" if self.curve else ""
            raise ValueError(
                f"trial.report(step, value) needs the step first, rising from 0 or more, and got {step!r}{after}."
            )
        self.curve.append((int(step) if step == int(step) else float(step), value))
        self.pruned = bool(self._should_prune and self._should_prune(self.id, *self.curve[-1]))

    def _take(self, step: float, value: float) -> bool:
        """A report from a copy."""
        if not self.pruned:
            self._record(step, value)
        return self.pruned

    def _address(self) -> relay.Address:
        return self._home or relay.address_of(self._take)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> Any:
        return RunningTrial, (self.id, self.seed), {"_home": self._address(), "pruned": self.pruned}


# A fork copies the trials without pickling them.
running: dict[int, RunningTrial] = {}  # by thread
_addresses: list[tuple[RunningTrial, relay.Address]] = []


def _before_fork() -> None:
    _addresses[:] = [(trial, trial._address()) for trial in list(running.values())]


def _in_fork() -> None:
    for trial, address in _addresses:
        trial._home = address


os.register_at_fork(before=_before_fork, after_in_child=_in_fork)


def seeds(seed: int, ids: Array) -> Array:
    """A 31-bit seed for each id, which every library accepts. Each step is one-to-one, so a run has no two alike."""
    mask = 2**31 - 1
    mixed = (ids + _offset(seed)) & mask
    for factor in (0x2C1B3C6D, 0x297A2D39):
        mixed = ((mixed ^ (mixed >> 15)) * factor) & mask
    return mixed


@functools.lru_cache(16)
def _offset(seed: int) -> int:
    return int(np.random.SeedSequence(seed).generate_state(1)[0])
