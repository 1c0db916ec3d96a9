"""The three kinds of parameter, and how each one's values sit in the columns of a point."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Set
from dataclasses import KW_ONLY, dataclass
from decimal import Decimal
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from hone_ray import codec
from hone_ray.codec import Array
from hone_ray.space.expressions import Expression
from hone_ray.space.objects import is_number, is_same, key_of, numbered, own_copy, revealing_form, stored_form
from hone_ray.space.programs import Program, is_finite
from hone_ray.space.rules import ChoiceTest

MAX_INTEGER = 2**53  # points are float64


@dataclass(frozen=True, eq=False)
class Parameter(Expression):
    name: str

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise TypeError(f"A parameter's name must be a non-empty string, not {self.name!r}.")

    @property
    def program(self) -> Program:
        return (("parameter", self.name),)

    @property
    def width(self) -> int:
        """How many columns of a point it takes."""
        return 1

    @property
    def count(self) -> float:
        """How many values it has."""
        raise NotImplementedError

    @property
    def listed(self) -> list[Any]:
        """The values that were given one by one: the choices, or the fixed value. A range has none."""
        return []

    def to_columns(self, value: Any) -> list[float]:
        """The columns that hold `value`. Raises ValueError if it is not one of this parameter's."""
        raise NotImplementedError

    def to_values(self, columns: Array) -> list[Any]:
        """The Python values in `columns` (n, width), which holds no NaN."""
        raise NotImplementedError

    def _refuse(self, reason: str) -> ValueError:
        return ValueError(f"Parameter {self.name!r}: {reason}.")

    def _forms_of(self, value: Any) -> tuple[Any, Any]:
        """A choice's or a fixed value's stored form and revealing form."""
        try:
            revealing = revealing_form(value)
        except ValueError as error:
            raise ValueError(f"Parameter {self.name!r}: {error}") from None
        return stored_form(value, revealing), revealing


@dataclass(frozen=True, eq=False)
class RangeParameter(Parameter):
    """A number from `minimum` to `maximum`, both included.

    `integer` keeps to whole numbers, `step` to minimum, minimum + step, ..., and `log` spreads values evenly in their
    logarithm: `RangeParameter("trees", 10, 1000, integer=True, log=True)`. Left out, `integer` is true if the ends and
    a step are all written as integers.
    """

    minimum: float
    maximum: float
    _: KW_ONLY
    integer: bool | None = None
    log: bool = False
    step: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.integer is None:
            integral = all(isinstance(number, Integral) for number in (self.minimum, self.maximum, self.step))
            object.__setattr__(self, "integer", integral)
        for key in ("integer", "log"):
            if not isinstance(getattr(self, key), bool):
                raise self._refuse(f"{key} must be True or False, not {getattr(self, key)!r}")
        for key in ("minimum", "maximum") if self.step is None else ("minimum", "maximum", "step"):
            object.__setattr__(self, key, self._number(key, getattr(self, key)))
        if self.minimum > self.maximum:
            raise self._refuse(f"the minimum {self.minimum} must be below the maximum {self.maximum}, or equal to it")
        length = self.maximum - self.minimum
        if math.isinf(length):
            raise self._refuse("the range is wider than a float can hold")
        if self.log and self.minimum <= 0:
            raise self._refuse(f"a log range needs a positive minimum, not {self.minimum}")
        if self.log and length and math.log(self.minimum) == math.log(self.maximum):
            raise self._refuse("the range is too narrow for a log scale; leave out log=True")
        if self.step is not None and not 0 < self.step <= (length or math.inf) + 1e-9 * self.step:
            raise self._refuse(f"step must be positive and fit in the range, not {self.step}")
        if self.step and length / self.step > 2 * MAX_INTEGER:
            raise self._refuse(f"a step of {self.step} is finer than a float can tell apart; leave it out")

    def _number(self, what: str, value: Any) -> float:
        if isinstance(value, bool) or not is_finite(value):
            raise self._refuse(f"{what} must be a finite number, not {value!r:.80}")
        if self.integer and (value != int(value) or abs(value) > MAX_INTEGER):
            raise self._refuse(f"with integer=True, {what} must be a whole number within ±2**53, not {value!r}")
        return int(value) if self.integer else float(value)

    @property
    def spacing(self) -> float:
        """The distance between neighbouring values; 0 if it is continuous."""
        if self.minimum == self.maximum:  # its one value needs a cell of the unit cube that no rounding can close
            return abs(self.minimum) or 1
        return self.step or (1 if self.integer else 0)

    @cached_property
    def count(self) -> float:
        if not self.spacing:
            return math.inf
        if self.integer:
            return (self.maximum - self.minimum) // self.spacing + 1
        rounding = 1e-15 * max(abs(self.minimum), abs(self.maximum)) / self.spacing
        return math.floor((self.maximum - self.minimum) / self.spacing + min(max(rounding, 1e-9), 0.5)) + 1

    @cached_property
    def scale(self) -> float:
        """The power of ten that turns a stepped range's values into integers, or 0 if a float has too few digits."""
        decimals = max(0, *(-int(Decimal(repr(each)).as_tuple().exponent) for each in (self.minimum, self.spacing)))
        largest = max(abs(self.minimum), abs(self.maximum)) or 1
        return 10.0**decimals if decimals < min(15 - math.log10(largest), 23) else 0

    @property
    def highest(self) -> float:
        """Its largest value: the maximum, or the last step before it."""
        return float(self.nth(self.count - 1)) if self.spacing else self.maximum

    def nth(self, index: Any) -> Array:
        """The values at positions 0, 1, 2, ... of a stepped range."""
        return np.clip(tidy(self.minimum + index * float(self.spacing), self.scale), self.minimum, self.maximum)

    def to_columns(self, value: Any) -> list[float]:
        if isinstance(value, bool) or not is_finite(value):
            raise self._refuse(f"the value must be a finite number, not {value!r:.80}")
        number = int(value) if self.integer and value == int(value) else float(value)
        if not self.minimum <= number <= self.maximum:
            raise self._refuse(f"{value!r} is outside its range, {self.minimum} to {self.maximum}")
        if not self.step:
            if self.integer and number % 1:
                raise self._refuse(f"the value must be a whole number, not {value!r}")
            return [number]
        nearest = float(self.nth(min(round((number - self.minimum) / self.step), self.count - 1)))
        if abs(nearest - number) > 1e-9 * self.step:
            raise self._refuse(f"{value!r} is not on its steps of {self.step}; the nearest is {nearest:.15g}")
        return [nearest]

    def to_values(self, columns: Array) -> list[Any]:
        return (columns[:, 0].astype(np.int64) if self.integer else columns[:, 0]).tolist()


@dataclass(frozen=True, eq=False)
class ChoiceParameter(Parameter):
    """One of `choices`, which may be any objects, or a list of `choose_n` distinct ones in their given order.

    Choices that are all numbers are ordered by value, so that the search expects neighbours to score alike, and can be
    used in expressions. `ordered=True` orders any others as listed, and `ordered=False` turns order off.

    Indexing makes a test for a condition: `model["svm"] >> [kernel, C]`.
    """

    choices: Any
    choose_n: int | None = None
    _: KW_ONLY
    ordered: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.choices, str | bytes | set | frozenset | Mapping) or not isinstance(self.choices, Iterable):
            raise self._refuse(f"choices must be a list, whose order is the same in every run, not {self.choices!r}")
        given: Any = self.choices
        choices = given.tolist() if isinstance(given, np.ndarray) and given.dtype.kind in "biufU" else list(given)
        object.__setattr__(self, "choices", choices)
        if not choices:
            raise self._refuse("it has no choices")
        for choice, (stored, _) in zip(choices, self._forms, strict=True):
            if not codec.labels_in(stored) and self._positions[key_of(stored)] < 0:
                raise self._refuse(f"the choice {choice!r} is given twice")
        n: Any = self.choose_n
        if n is not None and (isinstance(n, bool) or not isinstance(n, Integral) or not 1 <= int(n) <= len(choices)):
            raise self._refuse(f"choose_n must be a whole number from 1 to {len(choices)}, not {n!r}")
        if not isinstance(self.ordered, bool | None):
            raise self._refuse(f"ordered must be True, False or None, not {self.ordered!r}")
        if self.ordered and n:
            raise self._refuse("the lists that choose_n makes have no order; leave out ordered=True")

    @property
    def listed(self) -> list[Any]:
        return self.choices

    @cached_property
    def numeric(self) -> bool:
        """Whether its value is always a number, and one that a stored run gives back as such."""
        numbers = all(is_number(choice) and choice == choice for choice in self.choices)
        return numbers and not self.choose_n and not codec.labels_in(self.stored)

    @cached_property
    def order(self) -> list[int] | None:
        """The positions of the choices from the lowest to the highest, or None if they have no order."""
        positions = range(len(self.choices))
        if self.numeric and self.ordered is not False:
            return sorted(positions, key=self.choices.__getitem__)
        return list(positions) if self.ordered else None

    @cached_property
    def numbers(self) -> Array | None:
        """The choices as floats, if they are all finite numbers."""
        return np.array(self.choices, float) if self.numeric and all(map(is_finite, self.choices)) else None

    @cached_property
    def _forms(self) -> list[tuple[Any, Any]]:
        """Each choice's stored and revealing form, taken before an objective could change the choice."""
        return list(map(self._forms_of, self.choices))

    @cached_property
    def stored(self) -> list[Any]:
        """The choices' JSON forms, which all differ."""
        return numbered([stored for stored, _ in self._forms])

    @cached_property
    def revealing(self) -> list[Any]:
        """Like `stored`, but only for comparing. See `codec.revealing_label`."""
        return numbered([revealing for _, revealing in self._forms])

    @cached_property
    def _editable(self) -> bool:
        return any(own_copy(choice) is not choice for choice in self.choices)

    @cached_property
    def _positions(self) -> dict[str, int]:
        """Each choice's position by any of its forms; -1 where several objects share one."""
        positions: dict[str, int] = {}
        for position, (_, revealing) in enumerate(self._forms):
            key = key_of(revealing)
            positions[key] = -1 if key in positions else position
        for position, (stored, _) in enumerate(self._forms):
            if codec.labels_in(stored):
                positions.setdefault(key_of(self.revealing[position]), position)
                positions.setdefault(key_of(self.stored[position]), position)
        return positions

    @property
    def program(self) -> Program:
        if self.numbers is None:
            raise TypeError(
                f"The choice {self.name!r} cannot be part of an expression, since its value is not always a finite "
                f"number. Use Constraint.function, or test it with {self.name}[value]."
            )
        return super().program

    @property
    def width(self) -> int:
        return len(self.choices) if self.choose_n else 1

    @property
    def count(self) -> float:
        return math.comb(len(self.choices), self.choose_n or 1)

    def find(self, value: Any) -> int | None:
        """The position of a choice. 1, True and "1" are three values; 64.0 finds 64 if there is no 64.0."""
        position = self._positions.get(key_of(revealing_form(value)), -1)
        if position >= 0:
            return position
        return next((index for index, choice in enumerate(self.choices) if is_same(choice, value)), None)

    def successors(self, earlier: ChoiceParameter) -> list[int | None]:
        """For each choice of an earlier run, the position here of the same object, or of the one that took its place.

        Objects that look alike, such as lambdas, pair up in their order if there are still as many.
        """
        here = {id(choice): position for position, choice in enumerate(self.choices)}
        taken = {here.get(id(choice)) for choice in earlier.choices}
        found = (self._positions.get(key_of(form), -1) for form in earlier.revealing)
        return [
            here.get(id(choice), None if position < 0 or position in taken else position)
            for choice, position in zip(earlier.choices, found, strict=True)
        ]

    def told_apart(self, choice: Any) -> Any:
        """A choice as it is shown: itself or, if others have the same label, with its place among them."""
        position = self.find(choice)
        if position is None or self.stored[position] is self._forms[position][0]:
            return choice
        return codec.decode(self.stored[position])

    def _position(self, value: Any) -> int:
        position = self.find(value)
        if position is None:
            raise self._refuse(f"{value!r} is not one of its choices, {self.choices[:20]!r}")
        return position

    def __getitem__(self, values: Any) -> ChoiceTest:
        several = isinstance(values, tuple | list) and len(values) > 0 and self.find(values) is None
        return ChoiceTest(self.name, tuple(self.choices[self._position(v)] for v in (values if several else [values])))

    __iter__ = None  # or Python would iterate through __getitem__

    def to_columns(self, value: Any) -> list[float]:
        if not self.choose_n:
            return [self._position(value)]
        chosen = {self._position(item) for item in value} if isinstance(value, list | tuple | Set) else set()
        if len(chosen) != self.choose_n or len(value) != self.choose_n:
            raise self._refuse(f"the value must be a list of {self.choose_n} distinct choices, not {value!r}")
        return [position in chosen for position in range(self.width)]

    def to_values(self, columns: Array) -> list[Any]:
        if self.choose_n:
            rows = np.nonzero(columns)[1].reshape(-1, self.choose_n).tolist()
            return [[own_copy(self.choices[i]) for i in row] for row in rows]
        values = [self.choices[i] for i in columns[:, 0].astype(np.int64).tolist()]
        return list(map(own_copy, values)) if self._editable else values


@dataclass(frozen=True, eq=False)
class FixedParameter(Parameter):
    """A value that is passed to the objective and never changes."""

    value: Any
    width, count = 0, 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._forms  # noqa: B018 (taken now, before any objective could change the value)

    @cached_property
    def _forms(self) -> tuple[Any, Any]:
        return self._forms_of(self.value)

    @property
    def listed(self) -> list[Any]:
        return [self.value]

    @property
    def stored(self) -> Any:
        return self._forms[0]

    @property
    def revealing(self) -> Any:
        return self._forms[1]

    @property
    def program(self) -> Program:
        if not (is_number(self.value) and is_finite(self.value)):
            raise TypeError(f"{self.name!r} is not a finite number, so it cannot be part of an expression.")
        return super().program

    def to_columns(self, value: Any) -> list[float]:
        if not is_same(value, self.value) and key_of(revealing_form(value)) not in map(key_of, self._forms):
            raise self._refuse(f"it is fixed at {self.value!r}, not {value!r}")
        return []

    def to_values(self, columns: Array) -> list[Any]:
        editable = own_copy(self.value) is not self.value
        return [own_copy(self.value) for _ in columns] if editable else [self.value] * len(columns)


def tidy(values: Array, scale: Any) -> Array:
    """Values as a person would write them: 0.3, not 0.30000000000000004. See `RangeParameter.scale`."""
    return np.where(scale, np.rint(values * scale) / np.maximum(scale, 1), values)
