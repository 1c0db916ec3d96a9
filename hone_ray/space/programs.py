"""Expressions as flat postfix programs that run on whole columns: `2 * x` is (2, x, *)."""

import sys
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from hone_ray.codec import Array

Token = tuple[str, Any]  # ("parameter" or "output", name), ("number", value), or ("operator" or "unary", symbol)
Program = tuple[Token, ...]
Form = tuple[dict[str, Any], Any]  # of a linear expression: each parameter's factor, and the constant

MAX_TOKENS = 100_000
BINARY: dict[str, Any] = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "**": np.power}
_UNARY: dict[str, Any] = {"abs": np.abs, "-": np.negative}
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "**": 4}  # a sign has 3, and a name 5
_ROUNDING = 4 * sys.float_info.epsilon  # the relative error of a number or an operation, with room to spare
_LONGEST_TEXT = 300


class Operand:
    """A parameter, an output, or arithmetic on them. `Expression` adds the operators."""

    @property
    def program(self) -> Program:
        raise NotImplementedError


def check_length(tokens: Sequence[Token]) -> None:
    if len(tokens) > MAX_TOKENS:
        raise ValueError(f"An expression holds at most {MAX_TOKENS:,} terms. Use Constraint.function.")


def program_of(term: Any) -> Program:
    if isinstance(term, Operand):
        return term.program
    if is_finite(term):
        return (("number", float(term)),)
    raise TypeError(
        f"Expressions combine numeric parameters and finite numbers, not {term!r:.80}. Use Constraint.function."
    )


def is_finite(value: Any) -> bool:
    """Whether it is a number that a float can hold."""
    number: Any = value.item() if isinstance(value, np.number) else value
    return isinstance(number, Real) and abs(number) <= sys.float_info.max  # type: ignore[operator]


def read_program(stored: Any) -> Program:
    """A program from its JSON form. Raises ValueError unless it leaves one value."""
    program, depth = [(kind, item) for kind, item in stored], 0
    check_length(program)
    for kind, item in program:
        if kind in ("operator", "unary"):
            known = item in (BINARY if kind == "operator" else _UNARY)
            depth -= kind == "operator"
        else:
            known = is_finite(item) if kind == "number" else kind in ("parameter", "output") and isinstance(item, str)
            depth += 1
        if not known or depth < 1:
            raise ValueError(f"an expression cannot hold {[kind, item]!r:.80} where it does")
    if depth != 1:
        raise ValueError(f"an expression leaves {depth} values")
    return tuple((kind, float(item) if kind == "number" else item) for kind, item in program)


def _fold(program: Program, leaf: Callable[..., Any], unary: Callable[..., Any], binary: Callable[..., Any]) -> Any:
    """Evaluate a program with leaf(kind, item), unary(symbol, operand) and binary(symbol, left, right)."""
    stack: list[Any] = []
    for kind, item in program:
        if kind == "operator":
            right = stack.pop()
            stack.append(binary(item, stack.pop(), right))
        else:
            stack.append(unary(item, stack.pop()) if kind == "unary" else leaf(kind, item))
    return stack[0]


def run(program: Program, read: Callable[[str, Any], Any]) -> Array:
    """The program's value for each row, NaN where it cannot be computed. `read` gives the value of a leaf."""
    return _fold(program, read, lambda symbol, value: _UNARY[symbol](value), _combined)


def run_on_steps(program: Program, read: Callable[[str, Any], Any]) -> Array:
    """Like `run` for a difference of discrete values, which often lie on a boundary: 0.1 + 0.2 - 0.3 must be 0.

    This is a running error analysis. Each value carries a size, and size * _ROUNDING bounds its rounding error. Only
    sums lose digits, so until the first sum the size is just the magnitude, and is left as None.
    """
    value, size = _fold(
        program, lambda kind, item: (read(kind, item), None), lambda symbol, x: (_UNARY[symbol](x[0]), x[1]), _sized
    )
    return _zeroed(value, size)


def _sized(symbol: str, first: tuple[Any, Any], second: tuple[Any, Any]) -> tuple[Any, Any]:
    """The result of an operator and its size, from those of the operands."""
    (left, left_size), (right, right_size) = first, second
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
    value = BINARY[symbol](left, right)
    if symbol in ("/", "**"):
        # x * 0 is NaN unless x is finite, so no later step can turn 1 / 0 or NaN ** 0 back into a number.
        return value + (value * 0 + left * 0 + right * 0)
    return value


@np.errstate(all="ignore")
def linear_form(program: Program, known: Mapping[str, float]) -> tuple[dict[str, float], float] | None:
    """Each parameter's factor and the constant, or None unless the program is linear in those that are not `known`."""

    def leaf(kind: str, item: Any) -> Form:
        return ({item: 1.0}, 0.0) if kind != "number" and item not in known else ({}, known.get(item, item))

    def unary(symbol: str, form: Form) -> Form:
        return _joined("*", form, ({}, -1.0)) if symbol == "-" else ({}, np.nan if form[0] else abs(form[1]))

    terms, constant = _fold(program, leaf, unary, _joined)
    linear = np.isfinite([constant, *terms.values()]).all()
    return ({name: float(by) for name, by in terms.items() if by}, float(constant)) if linear else None


def _joined(symbol: str, left: Form, right: Form) -> Form:
    """The constant is NaN from the first step that is not linear."""
    constant = _combined(symbol, left[1], right[1])
    if symbol in ("+", "-"):
        for name, by in right[0].items():
            left[0][name] = BINARY[symbol](left[0].get(name, 0.0), by)
        return left[0], constant
    (terms, _), (others, number) = (right, left) if symbol == "*" and right[0] else (left, right)
    if others or (terms and symbol == "**" and number != 1):
        return {}, np.nan
    return {name: BINARY[symbol](by, number) for name, by in terms.items()}, constant


def text_of(program: Program) -> str:
    """As Python would write it, without the middle if it is long."""
    stack: list[tuple[str, int]] = []

    def operand(least: int) -> str:
        text, binding = stack.pop()
        return text if binding >= least else f"({text})"

    for kind, item in program:
        if kind == "operator":
            binding = _PRECEDENCE[item]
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
