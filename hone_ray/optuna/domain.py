"""The values that one `suggest` call allows, as floats."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from optuna.distributions import CategoricalDistribution, IntDistribution

from hone_ray.space import ChoiceParameter, Parameter, RangeParameter
from hone_ray.space.objects import is_number
from hone_ray.space.parameters import MAX_INTEGER


@dataclass(frozen=True, slots=True)
class Domain:
    """One of Optuna's distributions. The number of a choice is its position."""

    low: float
    high: float
    step: float  # 0 if it is continuous
    log: bool = False
    integer: bool = False
    choices: tuple[Any, ...] = ()

    @classmethod
    def of(cls, given: Any) -> Domain:
        if not isinstance(given, CategoricalDistribution):
            return cls(given.low, given.high, given.step or 0, given.log, isinstance(given, IntDistribution))
        choices = tuple(map(_comparable, given.choices))
        with contextlib.suppress(TypeError):  # lists have no hash
            choices = tuple(dict.fromkeys(choices))  # Optuna stores equal choices, such as 1 and True, as one
        return cls(0, len(choices) - 1, 1, integer=True, choices=choices)

    @property
    def count(self) -> float:
        return round((self.high - self.low) / self.step) + 1 if self.step else math.inf if self.low < self.high else 1

    def parameter(self, name: str) -> Parameter | None:
        """None for a range that floats cannot hold, such as that of a 64-bit seed."""
        if self.choices:
            numeric = all(is_number(choice) and choice is not math.nan for choice in self.choices)
            return ChoiceParameter(name, self.choices if numeric else range(len(self.choices)), ordered=numeric)
        step = None if self.step == self.integer else self.step
        try:
            return RangeParameter(name, self.low, self.high, integer=self.integer, log=self.log, step=step)
        except ValueError:
            return None

    def number(self, value: Any) -> float:
        """The number of one of Optuna's values. It loses only a step's rounding error."""
        if self.choices:
            return float(self.choices.index(_comparable(value)))
        nearest = self.nearest(value)
        return nearest if abs(nearest - value) <= 1e-8 * self.step else float(value)

    def value(self, number: float) -> Any:
        if self.choices:
            return self.choices[int(number)]
        if self.integer:  # exact also beyond 2**53
            return min(max(self.low + round((number - self.low) / self.step) * self.step, self.low), self.high)
        return number

    def holds(self, number: float) -> bool:
        return float(self.low) <= number <= float(self.high)

    def nearest(self, number: float) -> float:
        if self.step:
            number = self.low + round((number - self.low) / self.step) * self.step
            number = round(number, 9 - math.floor(math.log10(self.step)))
        return float(min(max(number, self.low), self.high)) + 0.0  # no -0.0

    def _ends(self) -> tuple[float, float]:
        low, high = self.low - self.step / 2, self.high + self.step / 2
        return (math.log(low), math.log(high)) if self.log else (low, high)

    def at(self, quantile: float) -> float:
        low, high = self._ends()
        place = (1 - quantile) * low + quantile * high
        return self.nearest(math.exp(place) if self.log else place)

    def quantile(self, number: float) -> float:
        (low, high), number = self._ends(), min(max(number, self.low), self.high)
        share = ((math.log(number) if self.log else number) - low) / (high - low) if low < high else 0.5
        return min(max(share, 0.0), 1.0)

    def outward(self, number: float, rng: np.random.Generator) -> Iterator[float]:
        """A number and then others: all the steps, the nearest first, or a few continuous ones."""
        yield number
        if self.count > MAX_INTEGER:  # no float lies one step away
            yield from map(self.at, np.clip(rng.normal(self.quantile(number), 0.1, 20), 0, 1).tolist())
            return
        for distance in range(1, int(self.count)):
            for sign in rng.permutation([-1, 1]).tolist():
                yield self.nearest(number + sign * distance * self.step)


def _comparable(choice: Any) -> Any:
    """A tuple finds a NaN only by identity."""
    return math.nan if isinstance(choice, float | np.floating) and math.isnan(choice) else choice
