"""Constraints, the tests on the left of >>, and the conditions they make."""

from __future__ import annotations

import inspect
import logging
import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar, NoReturn, Protocol

import numpy as np

from hone_ray import codec
from hone_ray.codec import Array
from hone_ray.space.programs import Operand, Program, run, run_on_steps, text_of

log = logging.getLogger("hone_ray")
Outputs = Mapping[str, Array]
BRACKETS = (
    "A comparison next to >> needs brackets, as in (layers >= 3) >> units_3 or model['forest'] >> (trees <= 100): "
    "Python reads layers >= 3 >> units_3 as layers >= (3 >> units_3)."
)
NO_EQUALITY = (
    "== makes a constraint of numbers, one at a time and in brackets next to >>, and is no test. To test a choice, "
    "index it: model['svm']. To test a range, compare it with <= or >=."
)
_JOINING = (
    "List constraints and choices (model['svm', 'forest']), nest conditions (model['svm'] >> kernel, kernel['rbf'] >> "
    "gamma), or use Constraint.function."
)
MAX_GUARDS = 100  # tests in front of one constraint
ON_EDGE = 1e-300  # the excess where the sides of < or > are equal: above 0, and too small to bend a slope


class Space(Protocol):
    """What a rule reads from the SearchSpace that holds it."""

    columns: dict[str, slice]
    positions: dict[ChoiceTest, Array]
    discrete: set[str]

    def __getitem__(self, name: str) -> Any: ...
    def numbers(self, name: str, points: Array) -> Array: ...
    def all_on(self, names: Iterable[str], points: Array) -> Array: ...
    def decode(self, points: Array, names: Sequence[str] | None = None) -> list[dict[str, Any]]: ...


class Rule:
    """The result of a comparison or of >>. It has no truth value, since `a and b` would silently drop one rule."""

    @property
    def names(self) -> list[str]:
        """The parameters that it uses."""
        raise NotImplementedError

    def __bool__(self) -> NoReturn:
        raise TypeError(
            f"{self!r} is neither true nor false until there is a point. Python reads a chained comparison such as "
            "0 <= x <= 5 as two joined by `and`, and would keep one half: write two constraints. "
            "For min, max or if, use Constraint.function."
        )

    def __le__(self, other: Any) -> NoReturn:
        raise TypeError(BRACKETS)

    __lt__ = __ge__ = __gt__ = __le__

    def __rrshift__(self, other: Any) -> NoReturn:
        raise TypeError(NO_EQUALITY if isinstance(other, bool) else f"The left of >> must be a test, not {other!r}.")

    def __and__(self, *_: Any) -> NoReturn:
        raise TypeError(f"Rules do not combine with &, | or ~. {_JOINING}")

    __or__ = __invert__ = __and__


class Test(Rule):
    """The left of >>. It never holds where a parameter it uses is off."""

    def holds(self, space: Space, points: Array) -> Array:
        raise NotImplementedError

    def with_edge(self) -> Test:
        """The test with <= in place of <."""
        return self

    def __rshift__(self, target: Any) -> Any:
        if isinstance(target, Constraint):
            return ConditionalConstraint(self, target)
        targets = list(target) if isinstance(target, list | tuple) else [target]
        if targets and all(isinstance(item, Operand) and hasattr(item, "name") for item in targets):
            return Condition(self, tuple(item.name for item in targets))
        hint = NO_EQUALITY if isinstance(target, bool) else BRACKETS if isinstance(target, Operand) else _JOINING
        raise TypeError(f"The right of >> is a parameter, a list of them or one constraint, not {target!r}. {hint}")


@dataclass(frozen=True, eq=False, repr=False)
class ChoiceTest(Test):
    """Holds where a choice takes one of `values` or, with choose_n, includes one."""

    name: str
    values: tuple[Any, ...]

    @property
    def names(self) -> list[str]:
        return [self.name]

    def holds(self, space: Space, points: Array) -> Array:
        columns, positions = points[:, space.columns[self.name]], space.positions[self]
        if space[self.name].choose_n:
            return (columns[:, positions] == 1).any(axis=1)
        return (columns == positions).any(axis=1)

    def __repr__(self) -> str:
        return f"{self.name}[{', '.join(map(codec.label, self.values))}]"


@dataclass(frozen=True, eq=False, repr=False)
class Condition(Rule):
    """`targets` are switched on only while `test` holds."""

    test: Test
    targets: tuple[str, ...]

    def __repr__(self) -> str:
        return f"{self.test!r} >> [{', '.join(self.targets)}]"


class Constraint(Rule):
    """A limit across parameters. Comparing expressions makes one, and so does `Constraint.function`."""

    @staticmethod
    def function(function: Callable[..., float], name: str | None = None) -> Constraint:
        """A constraint that is met where `function`, which takes parameters by name, returns zero or less."""
        if not callable(function):
            raise TypeError(f"Constraint.function needs a function, not {function!r}.")
        named = getattr(function, "func", function)
        return FunctionConstraint(name or getattr(named, "__name__", type(named).__name__), function)

    @property
    def outputs(self) -> list[str]:
        """The outputs it uses. With any, it is known only after the evaluation."""
        return []

    def excess(self, space: Space, points: Array, outputs: Outputs | None = None) -> Array:
        """How far each point is beyond it: at most 0 if met, inf if not computable, -inf if it does not apply."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Constraint, Test):
    smaller: Program
    larger: Program
    strict: bool = False

    def _leaves(self, wanted: str) -> list[str]:
        return list(dict.fromkeys(item for kind, item in self._program if kind == wanted))

    @cached_property
    def _program(self) -> Program:
        return (*self.smaller, *self.larger, ("operator", "-"))

    @cached_property
    def names(self) -> list[str]:
        return self._leaves("parameter")

    @cached_property
    def outputs(self) -> list[str]:
        return self._leaves("output")

    def _difference(self, space: Space, points: Array, outputs: Outputs | None) -> Array:
        def read(kind: str, item: Any) -> Any:
            if kind == "parameter":
                return space.numbers(item, points)
            return item if kind == "number" else (outputs or {})[item]

        discrete = not self.outputs and space.discrete.issuperset(self.names)
        with np.errstate(all="ignore"):
            difference = (run_on_steps if discrete else run)(self._program, read)
        return np.where(difference == 0, ON_EDGE, difference) if self.strict else difference

    def holds(self, space: Space, points: Array) -> Array:
        return self._difference(space, points, None) <= 0

    def with_edge(self) -> Test:
        return Comparison(self.smaller, self.larger)

    def excess(self, space: Space, points: Array, outputs: Outputs | None = None) -> Array:
        excess = self._difference(space, points, outputs)
        if (known := np.isfinite(excess)).all():
            return excess
        return np.where(known, excess, np.where(space.all_on(self.names, points), np.inf, -np.inf))

    def __repr__(self) -> str:
        return f"({text_of(self.smaller)} {'<' if self.strict else '<='} {text_of(self.larger)})"


class Equality(Comparison):
    """`a + b == 1`, where `smaller` is the left side. It is false, since `in` and dicts must tell parameters apart.

    So `a == b == c` gives just `a == b`. It shows by the test for truth on the line that made the equality.
    """

    cut_short = False
    _latest: ClassVar[Any] = None  # the id of the last one made, and where; kept apart, as it differs from run to run

    def __init__(self, left: Program, right: Program) -> None:
        super().__init__(left, right)
        Equality._latest = id(self), _line_of_caller(2)

    def __bool__(self) -> bool:  # type: ignore[override]
        if Equality._latest == (id(self), _line_of_caller(1)):
            self.cut_short = True
        return False

    def __rshift__(self, target: Any) -> NoReturn:
        raise TypeError(NO_EQUALITY)

    def _difference(self, space: Space, points: Array, outputs: Outputs | None) -> Array:
        return np.abs(super()._difference(space, points, outputs))

    def __repr__(self) -> str:
        return f"({text_of(self.smaller)} == {text_of(self.larger)})"


def _line_of_caller(depth: int) -> tuple[int, int]:
    frame = sys._getframe(depth + 1)
    return id(frame), frame.f_lineno


class FunctionConstraint(Constraint):
    """`check` is None in a loaded result that was not given the function again."""

    def __init__(self, name: str, check: Callable[..., float] | None) -> None:
        self.name, self.check = name, check
        self.last_error = ""
        self._arguments = Arguments(check) if check else None
        self.takes_all = bool(self._arguments and self._arguments.takes_all)

    @property
    def names(self) -> list[str]:
        return self._arguments.required if self._arguments else []

    def excess(self, space: Space, points: Array, outputs: Outputs | None = None) -> Array:
        if self.check is None or self._arguments is None:
            raise ValueError(f"Only the constraint's name was stored. Pass functions={{{self.name!r}: ...}}.")
        used = [name for name in self._arguments.named if name in space.columns]
        applies = space.all_on(used, points)
        excess = np.full(len(points), -np.inf)
        rows = space.decode(points[applies], None if self.takes_all else used)
        excess[applies] = [self._call(self.check, row) for row in rows]
        return excess

    def _call(self, check: Callable[..., Any], params: dict[str, Any]) -> float:
        try:
            value = check(**params)
        except Exception as error:
            if not self.last_error and not isinstance(error, ArithmeticError | ValueError):
                log.warning("The constraint %s raised at %s; such points break it.", self.name, params, exc_info=True)
            self.last_error = f"{type(error).__name__}: {error}"
            return math.inf
        if type(value) is not float and (isinstance(value, bool) or not isinstance(value, Real)):
            if isinstance(value, complex):
                return math.inf
            raise TypeError(
                f"The constraint {self.name} returned {value!r}. It must return a number: zero or less where it is met."
            )
        return math.inf if value != value else float(value)

    def __repr__(self) -> str:
        return f"Constraint.function({self.name})"


@dataclass(frozen=True, eq=False, repr=False)
class ConditionalConstraint(Constraint):
    test: Test
    constraint: Constraint

    def __post_init__(self) -> None:
        if self.guards > MAX_GUARDS:
            raise ValueError(f"A constraint is under at most {MAX_GUARDS} tests. Use Constraint.function.")

    @cached_property
    def guards(self) -> int:
        return 1 + getattr(self.constraint, "guards", 0)

    @property
    def names(self) -> list[str]:
        return self.test.names + self.constraint.names

    @property
    def outputs(self) -> list[str]:
        return self.constraint.outputs

    def excess(self, space: Space, points: Array, outputs: Outputs | None = None) -> Array:
        applies = self.test.holds(space, points)
        excess = np.full(len(points), -np.inf)
        measured = {name: column[applies] for name, column in (outputs or {}).items()}
        excess[applies] = self.constraint.excess(space, points[applies], measured)
        return excess

    def __repr__(self) -> str:
        return f"{self.test!r} >> {self.constraint!r}"


def innermost(constraint: Constraint) -> Constraint:
    """The constraint without the tests that guard it."""
    return innermost(constraint.constraint) if isinstance(constraint, ConditionalConstraint) else constraint


class Arguments:
    """What a function takes by name."""

    def __init__(self, function: Callable[..., Any]) -> None:
        listed = inspect.signature(function).parameters.values()
        for argument in listed:
            if argument.kind is argument.POSITIONAL_ONLY and argument.default is argument.empty:
                raise TypeError(f"{codec.label(function)} must take {argument.name!r} by name, not only by position.")
        named = [each for each in listed if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
        self.named = [each.name for each in named]
        self.required = [each.name for each in named if each.default is each.empty]
        self.takes_all = any(each.kind is each.VAR_KEYWORD for each in listed)
