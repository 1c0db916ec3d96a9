"""Linear constraints that uniform draws would miss, such as equalities, mixtures and ordered chains.

They are treated like the bounds of a range: a row of the unit cube that breaks them stands for the nearest that does
not. So a method needs to know nothing of them. On stepped ranges they only guide draws and repairs.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Literal

import numpy as np

from hone_ray.blas import one_thread
from hone_ray.codec import Array
from hone_ray.errors import InfeasibleSearchSpace
from hone_ray.space.linear_rows import COMPUTE, Row, linear_rows, rare_groups
from hone_ray.space.polytope import Polytope
from hone_ray.space.rules import Comparison, Constraint

if TYPE_CHECKING:
    from hone_ray.space.search_space import SearchSpace

_ROUNDED = 1e-5  # the relative error of a value that a table has rounded

# What a constraint on stepped ranges allows: all that its feasible cells cover and a little more, or just what lies
# between their middles. None leaves such constraints out.
Stepped = Literal["cells", "middles"] | None


class Block:
    """Rows that apply together, as a polytope. Its coordinates run from 0 to 1, and are linear in the values.

    That makes them the unit cube's own, but for log ranges. Ratios of log ranges are linear in the cube itself.
    """

    def __init__(self, space: SearchSpace, rows: list[Row], middles: bool) -> None:
        self.rows = rows
        ranges = [space[name] for name in sorted({n for row in rows for n in row.terms}, key=space.names.index)]
        self.columns = np.array([space.columns[each.name].start for each in ranges])
        spacing, low = np.array([each.spacing for each in ranges]), np.array([each.minimum for each in ranges], float)
        high = np.array([each.highest for each in ranges]) + spacing
        logs = np.array([each.log for each in ranges])
        matrix = np.array([[row.terms.get(each.name, 0.0) for each in ranges] for row in rows])
        ends, sizes = np.array([_end(row, space, middles) for row in rows]), np.array([row.size for row in rows])
        if logs.all() and not ends.any() and all(len(r.terms) == 2 and math.prod(r.terms.values()) < 0 for r in rows):
            ends, matrix = np.log(-matrix.min(axis=1) / matrix.max(axis=1)), np.sign(matrix)
            low, high, logs = np.log(low), np.log(high), ~logs
            sizes = np.abs(matrix) @ (1 + np.maximum(-low, high))
        self._logs = np.flatnonzero(logs)
        self._spans = np.log(high[logs]) - np.log(low[logs])
        matrix, ends = matrix * (high - low), ends - matrix @ low
        lengths = np.linalg.norm(matrix, axis=1)
        margins = 1e-12 + 64 * sys.float_info.epsilon * sizes / lengths
        equal = np.array([row.equal for row in rows])
        with one_thread:  # so that it rounds the same in every process
            self.polytope = Polytope(matrix / lengths[:, None], ends / lengths, equal, margins)
        self.empty = self.polytope.empty or any(row.rule.strict and not row.stepped for row in self.equalities)

    @property
    def equalities(self) -> list[Row]:
        return list(compress(self.rows, self.polytope.equal))

    @property
    def curved(self) -> bool:
        """Whether it is no polytope in the unit cube."""
        return bool(len(self._logs))

    def _coordinates(self, unit: Array) -> tuple[Array, Array]:
        """Also their slopes."""
        x, slopes = unit[:, self.columns], np.ones((len(unit), len(self.columns)))
        if self.curved:
            grown = np.expm1(np.clip(x[:, self._logs], 0, 1) * self._spans)
            x[:, self._logs] = grown / np.expm1(self._spans)
            slopes[:, self._logs] = (grown + 1) * self._spans / np.expm1(self._spans)
        return x, slopes

    def _unit(self, x: Array) -> Array:
        if self.curved:
            x[:, self._logs] = np.log1p(np.maximum(x[:, self._logs], 0) * np.expm1(self._spans)) / self._spans
        return x

    def project(self, unit: Array) -> Array:
        """(n, columns) new values for these rows of the cube, as from the methods below. See `Linear`."""
        return self._unit(self.polytope.project(*self._coordinates(unit)))

    def level(self, unit: Array) -> Array:
        return self._unit(self.polytope.levelled(*self._coordinates(unit)))

    def settle(self, unit: Array) -> Array:
        return self._unit(self.polytope.settled(*self._coordinates(unit)))

    def centre(self, unit: Array) -> Array:
        return self._unit(np.tile(self.polytope.centre, (len(unit), 1)))

    def rules_at(self, unit: Array) -> tuple[Array, Array, Array]:
        (x,), (slopes,) = self._coordinates(unit[None])
        rows, ends, equal = self.polytope.rules()
        matrix = np.zeros((len(rows), len(unit)))
        matrix[:, self.columns] = rows * slopes
        return matrix, ends - rows @ (x - slopes * unit[self.columns]), equal

    def draw(self, unit: Array, rng: np.random.Generator) -> Array:
        x = self.polytope.draw(unit[:, self.columns], rng)
        if self.curved:
            offsets = np.full(len(self.columns), np.inf)
            offsets[self._logs] = 1 / np.expm1(self._spans)
            x = self.polytope.toward_logarithms(x, offsets, rng)
        return self._unit(x)


class Linear:
    """A space's linear constraints, in groups that share no range. It is false if there is none to look after.

    Methods take rows of the unit cube, and change only the columns of the constraints that apply to each row.
    `given` (dimension,) has the values of ranges that must not move, and NaN for the others.
    """

    def __init__(self, space: SearchSpace, given: Array | None = None) -> None:
        self._space = space
        self._blocks: dict[tuple[tuple[Row, ...], bool], Block] = {}
        self._rows = linear_rows(space, given)
        self.groups = rare_groups(space, self._rows)
        self._conditional = {row for group in self.groups for row in group if row.switches}

    def __bool__(self) -> bool:
        return bool(self.groups)

    def identity(self) -> str:
        """For the fingerprint of an objective that uses its space, which what is cached here must not change."""
        return ""

    def blocks(self, unit: Array, stepped: Stepped = None) -> Iterator[tuple[Array, Block]]:
        """The blocks that are not empty, each with the positions of the rows of `unit` that it applies to."""
        space = self._space
        points = space.switch_off(space.cube.to_points(unit)) if self._conditional else unit
        for group in self.groups:
            rows = [row for row in group if stepped or not row.stepped]
            for at, applying in self._patterns(rows, points):
                key = applying, stepped == "middles" and any(row.stepped for row in applying)
                if applying and key not in self._blocks:
                    self._blocks[key] = Block(space, list(applying), key[1])
                if applying and len(at) and not self._blocks[key].empty:
                    yield at, self._blocks[key]

    def _patterns(self, rows: list[Row], points: Array) -> list[tuple[Array, tuple[Row, ...]]]:
        if self._conditional.isdisjoint(rows):
            return [(np.arange(len(points)), tuple(rows))]
        applies = np.array([self.applies(row, points) for row in rows]).T
        patterns, which = np.unique(applies, axis=0, return_inverse=True)
        return [(np.flatnonzero(which == i), tuple(compress(rows, each))) for i, each in enumerate(patterns)]

    def applies(self, row: Row, points: Array) -> Array:
        tests = [test.holds(self._space, points) for test in row.guards]
        return np.all([self._space.all_on(row.rule.names, points), *tests], axis=0)

    def _changed(self, unit: Array, change: Callable[[Block, Array], Array], stepped: Stepped = None) -> Array:
        changed = unit.copy() if self else unit
        for at, block in self.blocks(unit, stepped):
            changed[at[:, None], block.columns] = change(block, unit[at])
        return changed

    def project(self, unit: Array, stepped: Stepped = None) -> Array:
        """The nearest rows that meet the constraints; by default, those on continuous ranges."""
        return self._changed(unit, Block.project, stepped)

    def settle(self, unit: Array) -> Array:
        """Rows that a solver has left nearly inside, exactly on the bounds that they touch and on the equalities."""
        return self._changed(np.where(abs(unit - 0.5) > 0.5 - 1e-9, unit.round(), unit), Block.settle) if self else unit

    def level(self, unit: Array) -> Array:
        """The nearest rows that meet the equalities. They may lie outside the cube."""
        return self._changed(unit, Block.level)

    def centre(self, unit: Array) -> Array:
        """The rows in the middle of what the constraints leave."""
        return self._changed(unit, Block.centre, "cells")

    def spread(self, unit: Array, rng: np.random.Generator, stepped: Stepped = "cells") -> Array:
        """From rows that are spread evenly over the cube to rows that are so over what the constraints leave."""
        return self._changed(unit, lambda block, rows: block.draw(rows, rng), stepped)

    def rules_at(self, unit: Array) -> tuple[Array, Array, Array, list[int]]:
        """What `project` keeps to near one row: `matrix @ unit <= ends`, with `==` where `equal`.

        Returns the matrix (m, dimension), the ends, `equal`, and the positions of the constraints that these stand for.
        On log ranges they are tangents.
        """
        blocks = [block for _, block in self.blocks(unit[None])]
        none = np.zeros((0, len(unit))), np.zeros(0), np.zeros(0, bool)
        matrix, ends, equal = map(np.concatenate, zip(none, *(block.rules_at(unit) for block in blocks), strict=True))
        return matrix, ends, equal, [row.index for block in blocks for row in block.rows]

    @cached_property
    def widths(self) -> Array:
        """(dimension,) the share of each axis that uniform rows take up, judged by their spread."""
        widths, rng = np.ones(self._space.dimension), np.random.default_rng(0)
        unit = rng.random((100 * bool(self), len(widths)))
        for _, block in self.blocks(unit, "cells"):
            widths[block.columns] = np.clip(block.draw(unit, rng).std(axis=0) * 12**0.5, 1e-6, widths[block.columns])
        return widths

    def tolerances(self, points: Array) -> Array:
        """(n, constraints) by how much each may be missed: 0, unless it is an equality or makes one with others."""
        tolerances = np.tile(self._least_tolerances, (len(points), 1))
        for at, block in self.blocks(self._space.to_unit(points) if self._conditional else points):
            for row in block.equalities:
                tolerances[at, row.index] = row.tolerance
        return tolerances

    @cached_property
    def _least_tolerances(self) -> Array:
        tolerances = np.zeros(len(self._space.constraints))
        for row in self._rows:
            tolerances[row.index] = row.tolerance * row.equal
        return tolerances

    @cached_property
    def kept(self) -> set[int]:
        """The positions of the constraints that `project` always meets."""
        sure = {row for group in self.groups if self._conditional.isdisjoint(group) for row in group}
        kept = sure & {row for block in self.sampled for row in block.rows}
        return {row.index for row in self._rows} - {row.index for row in self._rows if row not in kept}

    @cached_property
    def sampled(self) -> list[Block]:
        """The blocks that apply to any of many uniform rows."""
        shape = 1000 if self._conditional else 1, self._space.dimension
        return [block for _, block in self.blocks(np.random.default_rng(0).random(shape))]

    @cached_property
    def equalities(self) -> list[Constraint]:
        """The constraints that are equalities, or make one with others."""
        found = {row.index for block in self.sampled for row in block.equalities}
        return [rule for i, rule in enumerate(self._space.constraints) if i in found or self._least_tolerances[i]]

    @cached_property
    def tied(self) -> Array:
        """(dimension,) the columns that an equality may move."""
        columns = [column for block in self.sampled if block.equalities for column in block.columns]
        return np.isin(np.arange(self._space.dimension), columns)

    @property
    def flat(self) -> bool:
        """Whether the equalities leave one plane of the unit cube."""
        return not self.equalities or not (self._conditional or any(block.curved for block in self.sampled))

    def check(self) -> None:
        """Refuse an equality that cannot hold anywhere that it applies, and a pair of <= and >= that is not linear."""
        space, linear = self._space, {row.rule for row in self._rows}
        loose = [rule for rule in space.constraints if isinstance(rule, Comparison) and rule not in linear]
        sides = {(rule.smaller, rule.larger) for rule in loose}
        for rule in loose:
            if (rule.larger, rule.smaller) in sides and not space.discrete.issuperset(rule.names):
                raise InfeasibleSearchSpace(f"{rule!r} and its opposite make an equality that is not linear. {COMPUTE}")
        held = {row for block in self.sampled for row in block.rows}
        for (rows, _), block in self._blocks.items():
            for row in rows:
                if row.equal and block.empty and row not in held:
                    others = ", ".join(repr(other.rule) for other in rows if other is not row)
                    raise InfeasibleSearchSpace(
                        f"No values within the ranges meet {row.rule!r}{f' together with {others:.600}' * bool(others)}"
                        ". Widen the ranges, or change or remove a constraint."
                    )

    def mended(self, points: Array) -> Array:
        """Points as they are or, where they miss an equality only as rounded values do, moved onto it."""
        if not self.equalities:
            return points
        space, points, unit = self._space, points.copy(), self._space.to_unit(points)
        broken = space.excess(points) > 0
        for at, block in self.blocks(unit):
            at = at[broken[at][:, [row.index for row in block.equalities]].any(axis=1)]
            cells = at[:, None], block.columns
            unit[cells] = block.settle(unit[at])
            old, new = points[cells], space.cube.to_points(unit[at])[:, block.columns]
            slight = np.abs(new - old).max(axis=1) <= _ROUNDED * np.abs(old).max(axis=1)
            points[cells] = np.where(slight[:, None], new, old)
        return points


def _end(row: Row, space: SearchSpace, middles: bool) -> float:
    """The most that the terms may add up to, where a stepped value's cell reaches up to the next value."""
    steps, end = np.array([by * space[name].spacing for name, by in row.terms.items()]), -row.constant
    if (step := abs(steps[0])) and (np.abs(steps) == step).all():  # then the sum is stepped too
        first = sum(by * space[name].minimum for name, by in row.terms.items())
        end = first + step * math.floor((end - first) / step + (-1e-9 if row.rule.strict else 1e-9))
    return end + (steps.sum() / 2 if middles else steps[steps > 0].sum())
