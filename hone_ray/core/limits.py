"""Limits on outputs as the search sees them, whichever way they were written.

A margin is a smooth form of a limit's excess, with the same sign. Its denominators are multiplied out, so `a / b <= 2`
is `a <= 2 * b`. A band has a margin for each side, so `abs(a) <= 2` and `a**2 <= 4` are `a <= 2` and `a >= -2`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hone_ray.codec import Array, state
from hone_ray.core.table import UNMEASURED, Table
from hone_ray.space import SearchSpace
from hone_ray.space.programs import BINARY, Program
from hone_ray.space.rules import ON_EDGE, innermost

_SAMPLE = 32  # the first margins of a limit, which set its unit

Read = Callable[[str, Any], Any]  # the value of a program's leaf


class _Form(NamedTuple):
    """`outer` is at most 0 where the limit is met. Its leaf "inner" stands for inner**power, or its absolute value."""

    outer: Program
    inner: Program = ()
    power: float = 1
    sides: tuple[int, ...] = (1,)

    def margins(self, read: Read) -> list[Array]:
        if not self.inner:
            return [_fraction(self.outer, read)[0]]
        bound = -self.at(0, read) / (self.at(1, read) - self.at(0, read))
        top, bottom = _fraction(self.inner, read)
        return [side * top - np.sign(bound) * abs(bound) ** (1 / self.power) * bottom for side in self.sides]

    def at(self, inner: float, read: Read) -> Array:
        return _fraction(self.outer, lambda kind, item: inner if kind == "inner" else read(kind, item))[0]


def _fraction(program: Program, read: Read) -> tuple[Array, Array]:
    """A program's value as a numerator and a positive denominator."""
    stack: list[tuple[Any, Any]] = []
    for kind, item in program:
        if kind == "unary":
            top, bottom = stack.pop()
            stack.append((abs(top) if item == "abs" else -top, bottom))
        elif kind != "operator":
            stack.append((np.float64(item) if kind == "number" else read(kind, item), 1.0))
        else:
            (c, d), (a, b) = stack.pop(), stack.pop()
            if item in "+-":
                top, bottom = BINARY[item](a * d, c * b), b * d
            elif item == "**":
                top, bottom = (a / b) ** (c / d), 1.0
            else:
                top, bottom = (a * c, b * d) if item == "*" else (a * d * np.sign(c), b * abs(c))
            stack.append((top, bottom) if np.ndim(bottom) else (top / bottom, 1.0))
    return stack[0]


@functools.lru_cache(1024)
def _form(limit: Any) -> _Form:
    """It is split at an abs() or a power, if that is its only bend in an output, and it bounds that from above."""
    program = (*limit.smaller, *limit.larger, ("operator", "-"))
    bends: list[tuple[Any, ...]] = []
    starts: list[int] = []  # where each operand on the stack begins
    output_at = -1
    for at, (kind, item) in enumerate(program):
        output_at = at if kind == "output" else output_at
        if kind == "operator":
            starts.pop()
        elif kind != "unary":
            starts.append(at)
        if output_at >= starts[-1] and (kind, item) == ("unary", "abs"):
            bends.append((starts[-1], at, at + 1, 1.0, (1, -1)))
        elif output_at >= starts[-1] and (kind, item) == ("operator", "**") and program[at - 1][0] == "number":
            power = program[at - 1][1]
            bends.append((starts[-1], at - 1, at + 1, power, (1,) if power % 2 else (1, -1)))
    for start, end, after, power, sides in bends[:2]:
        form = _Form((*program[:start], ("inner", None), *program[after:]), program[start:end], power, sides)
        with np.errstate(all="ignore"):
            rises = form.at(1, lambda *_: np.full(1, 1.1)) > form.at(0, lambda *_: np.full(1, 1.1))
        if np.all(rises) and power > 0 and (power == 1 or len(bends) == 1):
            return form
    return _Form(program)


def owners(space: SearchSpace) -> list[int]:
    """For each margin, the position of its limit."""
    return [i for i, limit in enumerate(space.limits) for _ in _form(innermost(limit)).sides]


def margins(table: Table, ids: Array) -> Array:
    """(n, margins) of some rows. Where a limit's excess is not finite, or has another sign, that is its margin."""

    def read(kind: str, item: Any) -> Array:
        return table.space.numbers(item, table.points[ids]) if kind == "parameter" else table.measured(item, ids)

    columns = []
    with np.errstate(all="ignore"):
        for limit, true in zip(table.space.limits, table.excess(ids).T, strict=True):
            sides = np.array(_form(innermost(limit)).margins(read))
            worst = sides.max(axis=0)
            agrees = np.isfinite(worst + true) & ((worst > 0) == (true > 0))
            on_edge = true == ON_EDGE
            columns.append(np.where(agrees | (on_edge & (sides < worst)), sides, true))
    return np.vstack(columns).T


@state
class Units:
    """The usual size of each margin, from its first values. In these units, violations can be added up."""

    sizes: list[list[float]]

    def violations(self, margins: Array) -> Array:
        """(n,) 0 where every limit is met. A row's unit rests on no later row, so batches make no difference."""
        units = np.ones(margins.shape)
        for sizes, column, unit in zip(self.sizes, abs(margins).T, units.T, strict=True):
            for row, size in enumerate(column.tolist()):
                if len(sizes) < _SAMPLE and ON_EDGE < size < np.inf:
                    sizes.append(size)
                    sizes.sort()
                unit[row:] = sizes[len(sizes) // 2] if sizes else 1
                if len(sizes) == _SAMPLE:
                    break
        with np.errstate(over="ignore"):
            shares = np.where(margins <= 0, 0, np.maximum(margins / units, ON_EDGE))
            return np.fmin(shares.sum(axis=1), UNMEASURED)
