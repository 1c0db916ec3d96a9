"""Arithmetic on parameters and outputs, kept as flat postfix programs that run on whole columns."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from hone_ray.codec import Array

if TYPE_CHECKING:
    from hone_ray.space.rules import Comparison

Token = tuple[str, Any]  # ("parameter" or "output", name), ("number", value), or ("operator" or "unary", symbol)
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
_BINDING = {"+": 1, "-": 1, "*": 2, "/": 2, "**": 4}  # a sign binds as 3, and a name as 5
_FROM_NUMPY: dict[np.ufunc, Any] = {
    **dict(zip(_BINARY.values(), (operator.add, operator.sub, operator.mul, operator.truediv, pow), strict=True)),
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.abs: abs,
    np.negative: operator.neg,
    np.equal: operator.is_,
    np.not_equal: operator.is_not,
    np.right_shift: operator.rshift,
}
_ROUNDING = 4 * sys.float_info.epsilon  # the relative error of a number or an operation, with room to spare
_LONGEST_TEXT = 300


def _operator(symbol: str, reflected: bool = False) -> Callable[[Expression, Any], Expression]:
    def apply(self: Expression, other: Any) -> Expression:
        left, right = (Formula(program_of(other)), self) if reflected else (self, other)
        return left._followed_by(*program_of(right), ("operator", symbol))

    return apply


class Expression:
    """Anything that combines with +, -, *, /, ** and abs(), and compares to make a constraint."""

    @property
    def program(self) -> Program:
        raise NotImplementedError

    def _followed_by(self, *tokens: Token) -> Expression:
        return Formula(self.program + tokens)

    __add__, __radd__ = _operator("+"), _operator("+", True)
    __sub__, __rsub__ = _operator("-"), _operator("-", True)
    __mul__, __rmul__ = _operator("*"), _operator("*", True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", True)
    __pow__, __rpow__ = _operator("**"), _operator("**", True)

    def __abs__(self) -> Expression:
        return self._followed_by(("unary", "abs"))

    def __neg__(self) -> Expression:
        return self._followed_by(("unary", "-"))

    def __pos__(self) -> Expression:
        return self

    def __le__(self, other: Any) -> Comparison:
        return _compare(self, other)

    def __ge__(self, other: Any) -> Comparison:
        return _compare(other, self)

    def __lt__(self, other: Any) -> Comparison:
        return _compare(self, other, strict=True)

    def __gt__(self, other: Any) -> Comparison:
        return _compare(other, self, strict=True)

    def __rshift__(self, other: Any) -> NoReturn:
        raise TypeError(f"The left of >> must be a test, such as model['svm'], not {self!r}. {BRACKETS}")

    def __rrshift__(self, other: Any) -> NoReturn:
        raise TypeError(NO_EQUALITY if isinstance(other, bool) else BRACKETS)

    def __float__(self, *_: Any) -> NoReturn:
        raise TypeError(
            f"{self!r} has no value yet. Expressions have + - * / ** and abs(), so a square root is ** 0.5. "
            "For anything else, use Constraint.function."
        )

    __mod__ = __rmod__ = __floordiv__ = __rfloordiv__ = __round__ = __int__ = __float__

    def __array_ufunc__(self, function: np.ufunc, method: str, *terms: Any, **options: Any) -> Any:
        """numpy calls this for `np.sqrt(width)`, and also for `np.float64(2) * width`."""
        if function not in _FROM_NUMPY or method != "__call__" or options:
            self.__float__()
        if any(np.ndim(term) for term in terms):
            raise TypeError(f"{self!r} combines with one number at a time, not with an array.")
        return _FROM_NUMPY[function](*(term.item() if hasattr(term, "dtype") else term for term in terms))


class Formula(Expression):
    """The result of combining expressions.

    Its program is the start of a list that it shares with the formulae built from it, so a long sum takes linear time.
    """

    def __init__(self, tokens: Sequence[Token]) -> None:
        if len(tokens) > MAX_TOKENS:
            raise ValueError(f"An expression holds at most {MAX_TOKENS:,} terms. Use Constraint.function.")
        self._tokens, self._length = tokens if isinstance(tokens, list) else list(tokens), len(tokens)

    @property
    def program(self) -> Program:
        return tuple(self._tokens[: self._length])

    def _followed_by(self, *tokens: Token) -> Expression:
        if len(self._tokens) > self._length:
            return super()._followed_by(*tokens)
        self._tokens.extend(tokens)
        return Formula(self._tokens)

    def __repr__(self) -> str:
        return text_of(self.program)


class Output(Formula):
    """A number that the objective returns beside its value, for a limit such as `Output("stress") <= 250`."""

    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise TypeError(f"An output's name must be a non-empty string, not {name!r}.")
        super().__init__((("output", name),))


def _compare(smaller: Any, larger: Any, strict: bool = False) -> Comparison:
    from hone_ray.space.rules import Comparison  # rules are built from expressions

    return Comparison(program_of(smaller), program_of(larger), strict)


def program_of(term: Any) -> Program:
    if isinstance(term, Expression):
        return term.program
    if is_finite(term):
        return (("number", float(term)),)
    raise TypeError(
        f"Expressions combine range parameters and finite numbers, not {term!r:.80}. Use Constraint.function."
    )


def is_finite(value: Any) -> bool:
    """Whether it is a number that a float can hold."""
    number: Any = value.item() if isinstance(value, np.number) else value
    return isinstance(number, Real) and abs(number) <= sys.float_info.max  # type: ignore[operator]


def read_program(stored: Any) -> Program:
    """A program from its JSON form. Raises ValueError unless it leaves one value."""
    program, depth = Formula([(kind, item) for kind, item in stored]).program, 0
    for kind, item in program:
        if kind in ("operator", "unary"):
            known = item in (_BINARY if kind == "operator" else _UNARY)
            depth -= kind == "operator"
        else:
            known = is_finite(item) if kind == "number" else kind in ("parameter", "output") and isinstance(item, str)
            depth += 1
        if not known or depth < 1:
            raise ValueError(f"an expression cannot hold {[kind, item]!r:.80} where it does")
    if depth != 1:
        raise ValueError(f"an expression leaves {depth} values")
    return tuple((kind, float(item) if kind == "number" else item) for kind, item in program)


def run(program: Program, read: Callable[[Token], Array]) -> Array:
    """The program's value for each row, NaN where it cannot be computed. `read` gives a name's column."""
    stack: list[Any] = []
    for token in program:
        kind, item = token
        if kind == "operator":
            right = stack.pop()
            stack.append(_combined(item, stack.pop(), right))
        elif kind == "unary":
            stack.append(_UNARY[item](stack.pop()))
        else:
            stack.append(item if kind == "number" else read(token))
    return stack[0]


def run_on_steps(program: Program, read: Callable[[Token], Array]) -> Array:
    """Like `run` for a difference of discrete values, which often lie on a boundary: 0.1 + 0.2 - 0.3 must be 0.

    A value that rests on a sum carries a size, which times _ROUNDING bounds its error (a running error analysis).
    Any other has lost no digits, so its size is its magnitude, and is left as None.
    """
    stack: list[tuple[Any, Any]] = []
    for token in program:
        kind, item = token
        if kind == "operator":
            right = stack.pop()
            stack.append(_sized(item, *stack.pop(), *right))
        elif kind == "unary":
            value, size = stack.pop()
            stack.append((_UNARY[item](value), size))
        else:
            stack.append((item if kind == "number" else read(token), None))
    return _zeroed(*stack[0])


def _sized(symbol: str, left: Any, left_size: Any, right: Any, right_size: Any) -> tuple[Any, Any]:
    """The result of an operator, and its size."""
    is_sum = symbol in ("+", "-")
    if left_size is None and right_size is None:
        return _combined(symbol, left, right), abs(left) + abs(right) if is_sum else None
    left_size = abs(left) if left_size is None else left_size
    right_size = abs(right) if right_size is None else right_size
    if is_sum:
        value = _combined(symbol, left, right)
        return value, left_size + right_size + abs(value)
    if symbol == "*":
        return left * right, left_size * abs(right) + right_size * abs(left)
    left, right = _zeroed(left, left_size), _zeroed(right, right_size)
    value = _combined(symbol, left, right)
    share = left_size / (abs(left) + (left == 0)) + right_size / (abs(right) + (right == 0))
    return value, abs(value) * share * (1 if symbol == "/" else 1 + abs(right))


def _zeroed(value: Any, size: Any) -> Array:
    """0 where rounding explains the value. Integers stay apart however large they are."""
    return value * (abs(value) > np.minimum(_ROUNDING * size, 0.5))


def _combined(symbol: str, left: Any, right: Any) -> Array:
    value = _BINARY[symbol](left, right)
    if symbol in ("/", "**"):
        # x * 0 is NaN unless x is finite, so no later step can turn 1 / 0 or NaN ** 0 back into a number.
        return value + (value * 0 + left * 0 + right * 0)
    return value


def text_of(program: Program) -> str:
    """As Python would write it, without the middle if it is long."""
    stack: list[tuple[str, int]] = []

    def operand(least: int) -> str:
        text, binding = stack.pop()
        return text if binding >= least else f"({text})"

    for kind, item in program:
        if kind == "operator":
            binding = _BINDING[item]
            right, left = operand(binding + 1), operand(binding + (item == "**"))
            text = right if (left, item) == ("0", "+") else f"{left} {item} {right}"  # `sum` starts at 0
        elif kind == "unary":
            text, binding = (f"-{operand(4)}", 3) if item == "-" else (f"abs({operand(0)})", 5)
        elif kind == "number":
            text, binding = f"{item:.15g}", 3 if item < 0 else 5
        else:
            text, binding = f"Output({item!r})" if kind == "output" else item, 5
        half = _LONGEST_TEXT // 2
        stack.append((text if len(text) <= _LONGEST_TEXT else f"{text[:half]} … {text[-half:]}", binding))
    return stack[0][0]
