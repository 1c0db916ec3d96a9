"""Arithmetic on parameters and outputs, kept as flat postfix programs that run on whole columns."""

from __future__ import annotations

import math
from collections.abc import Callable
from numbers import Real
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from hone_ray.codec import Array

if TYPE_CHECKING:
    from hone_ray.space.rules import Comparison

Token = tuple[str, Any]  # ("parameter", name), ("output", name), ("number", value) or ("operator", symbol)
Program = tuple[Token, ...]

MAX_TOKENS = 100_000
BRACKETS = (
    "A comparison next to >> needs brackets, as in (layers >= 3) >> units_3 or model['forest'] >> (trees <= 100): "
    "Python reads layers >= 3 >> units_3 as layers >= (3 >> units_3)."
)
NO_EQUALITY = (
    "There are no equality constraints, since an equality leaves nothing to sample: remove a variable and compute it "
    "inside the objective. To test a choice, index it: model['svm']."
)
_UNARY: dict[str, Any] = {"abs": np.abs, "-": np.negative}
_BINARY: dict[str, Any] = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "**": np.power}


def _operator(symbol: str, reflected: bool = False) -> Callable[[Expression, Any], Expression]:
    def apply(self: Expression, other: Any) -> Expression:
        left, right = (other, self) if reflected else (self, other)
        return Formula((*program_of(left), *program_of(right), ("operator", symbol)))

    return apply


class Expression:
    """Anything that combines with +, -, *, /, ** and abs(), and compares to make a constraint."""

    __array_ufunc__ = None  # numpy numbers then leave `np.float64(2) * width` to us

    @property
    def program(self) -> Program:
        raise NotImplementedError

    __add__, __radd__ = _operator("+"), _operator("+", True)
    __sub__, __rsub__ = _operator("-"), _operator("-", True)
    __mul__, __rmul__ = _operator("*"), _operator("*", True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", True)
    __pow__, __rpow__ = _operator("**"), _operator("**", True)

    def __abs__(self) -> Expression:
        return Formula((*self.program, ("unary", "abs")))

    def __neg__(self) -> Expression:
        return Formula((*self.program, ("unary", "-")))

    def __pos__(self) -> Expression:
        return self

    def __le__(self, other: Any) -> Comparison:
        return _compare(self, other)

    def __ge__(self, other: Any) -> Comparison:
        return _compare(other, self)

    __lt__, __gt__ = __le__, __ge__

    def __rshift__(self, other: Any) -> NoReturn:
        raise TypeError(f"The left of >> must be a test, such as model['svm'], not {self!r}. {BRACKETS}")

    def __rrshift__(self, other: Any) -> NoReturn:
        raise TypeError(NO_EQUALITY if isinstance(other, bool) else BRACKETS)

    def __float__(self, *_: Any) -> NoReturn:
        raise TypeError(f"{self!r} has no value yet. For what an expression cannot say, use Constraint.function.")

    __mod__ = __rmod__ = __floordiv__ = __rfloordiv__ = __round__ = __float__


class Formula(Expression):
    """The result of combining expressions."""

    def __init__(self, program: Program) -> None:
        if len(program) > MAX_TOKENS:
            raise ValueError(f"An expression holds at most {MAX_TOKENS:,} terms. Use Constraint.function.")
        self._program = program

    @property
    def program(self) -> Program:
        return self._program

    def __repr__(self) -> str:
        return text_of(self._program)


class Output(Formula):
    """A number that the objective returns beside its value, for a limit such as `Output("stress") <= 250`."""

    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise TypeError(f"An output's name must be a non-empty string, not {name!r}.")
        super().__init__((("output", name),))


def _compare(smaller: Any, larger: Any) -> Comparison:
    from hone_ray.space.rules import Comparison  # rules are built from expressions

    return Comparison(program_of(smaller), program_of(larger))


def program_of(term: Any) -> Program:
    if isinstance(term, Expression):
        return term.program
    if isinstance(term, Real) and math.isfinite(term):
        return (("number", float(term)),)
    raise TypeError(f"Expressions combine range parameters and finite numbers, not {term!r}. Use Constraint.function.")


def run(program: Program, read: Callable[[Token], Array]) -> Array:
    """The program's value for each row, NaN where it cannot be computed. `read` gives a name's column."""
    stack: list[Any] = []
    for token in program:
        kind, item = token
        if kind == "operator":
            right, left = stack.pop(), stack.pop()
            value = _BINARY[item](left, right)
            # x * 0 is NaN unless x is finite, so no later step can turn 1 / 0 or NaN ** 0 back into a number.
            stack.append(value + (value * 0 + left * 0 + right * 0) if item in ("/", "**") else value)
        elif kind == "unary":
            stack.append(_UNARY[item](stack.pop()))
        else:
            stack.append(item if kind == "number" else read(token))
    return stack[0]


def text_of(program: Program) -> str:
    stack: list[str] = []
    for kind, item in program:
        if kind == "operator":
            right, left = stack.pop(), stack.pop()
            stack.append(f"({left} {item} {right})")
        elif kind == "unary":
            stack.append(f"{item}({stack.pop()})")
        else:
            stack.append(f"{item:.15g}" if kind == "number" else f"Output({item!r})" if kind == "output" else item)
    return stack[0][1:-1] if program[-1][0] == "operator" else stack[0]
