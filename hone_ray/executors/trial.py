"""What an objective that declares `trial` is given."""

import math
from numbers import Real
from typing import Any

import numpy as np

from hone_ray.codec import Array
from hone_ray.executors.base import Judge


class Pruned(BaseException):
    """Ends an evaluation from inside `report`. An objective's `except Exception` does not catch it."""


class RunningTrial:
    """One evaluation. `seed` differs between evaluations, and stays the same if one has to run again."""

    def __init__(self, id: Any, seed: Any, judge: Judge | None = None) -> None:
        self.id, self.seed, self._judge = id, seed, judge
        self.curve: list[tuple[float, float]] = []
        self.pruned = False  # it stays pruned even if the objective, or a library in it, swallows the exception

    def report(self, step: float, value: float) -> None:
        """Record the value so far. If the pruner stops this evaluation, the call does not return."""
        if not self.pruned:
            if not isinstance(step, Real) or not 0 <= step < math.inf or (self.curve and step <= self.curve[-1][0]):
                after = f" after {self.curve[-1][0]}" if self.curve else ""
                raise ValueError(
                    f"trial.report(step, value) needs the step first, rising from 0 or more, and got {step!r}{after}."
                )
            self.curve.append((int(step) if step == int(step) else float(step), float(value)))
            self.pruned = bool(self._judge and self._judge(self.id, *self.curve[-1]))
        if self.pruned:
            raise Pruned


def seeds(seed: int, ids: Array) -> Array:
    """A 31-bit seed for each id, which every library accepts. Each step is one-to-one, so a run has no two alike."""
    mask = 2**31 - 1
    mixed = (ids + int(np.random.SeedSequence(seed).generate_state(1)[0])) & mask
    for factor in (0x2C1B3C6D, 0x297A2D39):
        mixed = ((mixed ^ (mixed >> 15)) * factor) & mask
    return mixed
