"""Linear constraints that uniform draws would miss, such as equalities, mixtures and ordered chains.

They are treated like the bounds of a range: a row of the unit cube that breaks them stands for the nearest that does
not. So a method needs to know nothing of them. On stepped ranges they only guide draws and repairs.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from hone_ray.blas import one_thread
from hone_ray.codec import Array
from hone_ray.errors import InfeasibleSearchSpace
from hone_ray.space.parameters import FixedParameter, RangeParameter
from hone_ray.space.polytope import Polytope
from hone_ray.space.programs import Program, linear_form
from hone_ray.space.rules import Comparison, ConditionalConstraint, Constraint, Equality, Test
from hone_ray.space.unit import UnitCube

if TYPE_CHECKING:
    from hone_ray.space.search_space import SearchSpace

MAX_TIED, MAX_ROWS = 300, 2000  # the ranges that linear constraints join into one group, and those constraints
TOLERANCE = 1e-9  # of an equality
_COMMON = 0.01  # inequalities that this share of uniform draws meet are left to rejection
_ROUNDED = 1e-5  # the relative error of a value that a table has rounded
_COMPUTE = "Remove a variable, and compute it in the objective."

# What a constraint on stepped ranges allows: all that its feasible cells cover and a little more, or just what lies
# between their middles. None leaves such constraints out.
Stepped = Literal["cells", "middles"] | None


@dataclass(eq=False)
class Row:
    """Σ terms[name] × value + constant is at most 0, or is 0."""

    index: int  # in the space's constraints
    rule: Comparison
    guards: list[Test]
    switches: set[str]  # the parameters whose values decide whether it applies
    terms: dict[str, float]
    constant: float
    size: float  # the most that the terms' magnitudes add up to
    stepped: bool

    @property
    def equal(self) -> bool:
        return isinstance(self.rule, Equality)

    @property
    def tolerance(self) -> float:
        return max(TOLERANCE * min(self.size, 1), 64 * sys.float_info.epsilon * self.size)


class Block:
    """Rows that apply together, as a polytope. Its coordinates run from 0 to 1, and are linear in the values.

    That makes them the unit cube's own, but for log ranges. Ratios of log ranges are linear in the cube itself.
    """

    def __init__(self, space: SearchSpace, rows: list[Row], middles: bool) -> None:
        self.rows = rows
        ranges = [space[name] for name in sorted({n for row in rows for n in row.terms}, key=space.names.index)]
        self.columns = np.array([space.columns[each.name].start for each in ranges])
        spacing, low = np.array([each.spacing for each in ranges]), np.array([each.minimum for each in ranges], float)
        high = np.array([each.nth(each.count - 1) if each.spacing else each.maximum for each in ranges]) + spacing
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
        """(n, columns), like the next four."""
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
        groups = _connected(self._rows)
        shares = np.array([_share(space, group) for group in groups])
        always = np.array([not any(row.switches for row in group) for group in groups], bool)
        rare = (np.where(always, shares[always].prod(), shares) < _COMMON) & (shares < 1)
        self.groups = list(compress(groups, rare))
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
                raise InfeasibleSearchSpace(
                    f"{rule!r} and its opposite make an equality that is not linear. {_COMPUTE}"
                )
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


def linear_rows(space: SearchSpace, given: Array | None = None) -> list[Row]:
    """Those of the constraints that are linear. Raises ValueError for an equality that cannot be held."""
    rows = [row for index in range(len(space.constraints)) for row in _rows_of(space, index, given)]
    # Whether a row applies must not change as the ranges are moved.
    moved = {name for row in rows if not row.stepped for name in row.terms}
    rows = [row for row in rows if row.equal or moved.isdisjoint(row.switches)]
    read = set().union(*(row.switches for row in rows))
    for row in rows:
        if row.equal and (names := sorted(read & row.terms.keys())):
            raise ValueError(
                f"{row.rule!r} moves {names[0]!r}, which decides whether an equality applies. Let a choice decide that."
            )
    return [row for row in rows if read.isdisjoint(row.terms)]


def _rows_of(space: SearchSpace, index: int, given: Array | None) -> Iterator[Row]:
    rule: Any = space.constraints[index]
    guards: list[Test] = []
    while isinstance(rule, ConditionalConstraint):
        guards, rule = [*guards, rule.test], rule.constraint
    if not isinstance(rule, Comparison):
        return
    equal, known = isinstance(rule, Equality), {}
    for each in map(space.__getitem__, rule.names):
        if isinstance(each, FixedParameter) or (isinstance(each, RangeParameter) and each.count == 1):
            known[each.name] = float(each.value if isinstance(each, FixedParameter) else each.minimum)
        elif equal and each.name in space.discrete:
            raise ValueError(
                f"{rule!r} uses {each.name!r}, and an equality takes only continuous ranges and fixed numbers. "
                f"{_COMPUTE} If all its values are stepped, you can also write it as a pair of <= and >=."
            )
        elif not isinstance(each, RangeParameter):
            return
    sides: list[Program] = [rule.smaller]
    if not equal and rule.smaller[-1] == ("unary", "abs"):
        sides = [rule.smaller[:-1], (*rule.smaller[:-1], ("unary", "-"))]
    for side in sides:
        form = linear_form((*side, *rule.larger, ("operator", "-")), known)
        if form is None and equal:
            raise ValueError(f"{rule!r} is not linear, as an equality must be. {_COMPUTE}")
        if form is None:
            return
        terms, constant = form
        size = abs(constant) + sum(abs(by) * max(-space[n].minimum, space[n].maximum) for n, by in terms.items())
        for name in list(terms):
            if given is not None and not np.isnan(value := given[space.columns[name].start]):
                constant += terms.pop(name) * value
        switches, stepped = _switches(space, guards, rule.names), not space.discrete.isdisjoint(terms)
        yield Row(index, rule, guards, switches, terms, constant, size or 1, stepped)


def _switches(space: SearchSpace, guards: list[Test], names: list[str]) -> set[str]:
    found: set[str] = set()
    tests = [*guards, *(space.tests[name] for name in names if name in space.tests)]
    while tests:
        new = set(tests.pop().names) - found
        found |= new
        tests += [space.tests[name] for name in new if name in space.tests]
    return found


def _share(space: SearchSpace, group: list[Row]) -> float:
    """Of uniform draws, those that meet all the rows. It is 1 for inequalities that are too large to look after."""
    at = {name: i for i, name in enumerate(dict.fromkeys(name for row in group for name in row.terms))}
    too_large = len(at) > MAX_TIED or len(group) > MAX_ROWS or max(row.size for row in group) > 1e100
    equalities = [row.rule for row in group if row.equal]
    if equalities and too_large:
        raise ValueError(
            f"{equalities[0]!r} is in a group of {len(at)} ranges and {len(group)} linear constraints. An equality "
            f"allows at most {MAX_TIED} and {MAX_ROWS:,}, with values up to 1e100. {_COMPUTE}"
        )
    if equalities or too_large:
        return float(too_large)
    cube = UnitCube([space[name] for name in at], {name: slice(i, i + 1) for name, i in at.items()}, len(at))
    values = cube.to_points(np.random.default_rng(0).random((2000, len(at)))).T
    sums = np.array([sum(by * values[at[name]] for name, by in row.terms.items()) + row.constant for row in group])
    return float(np.where([[row.rule.strict] for row in group], sums < 0, sums <= 0).all(axis=0).mean())


def _connected(rows: list[Row]) -> list[list[Row]]:
    """The rows that have terms, in groups that share none."""
    owners: dict[str, list[Row]] = {}
    for row in rows:
        groups = sorted({id(owners[n]): owners[n] for n in row.terms if n in owners}.values(), key=len) or [[]]
        joined = groups.pop()
        for member in [*(member for group in groups for member in group), row]:
            joined.append(member)
            owners |= dict.fromkeys(member.terms, joined)
    return [sorted(group, key=lambda row: row.index) for group in {id(g): g for g in owners.values()}.values()]


def _end(row: Row, space: SearchSpace, middles: bool) -> float:
    """The most that the terms may add up to, where a stepped value's cell reaches up to the next value."""
    steps, end = np.array([by * space[name].spacing for name, by in row.terms.items()]), -row.constant
    if (step := abs(steps[0])) and (np.abs(steps) == step).all():  # then the sum is stepped too
        first = sum(by * space[name].minimum for name, by in row.terms.items())
        end = first + step * math.floor((end - first) / step + (-1e-9 if row.rule.strict else 1e-9))
    return end + (steps.sum() / 2 if middles else steps[steps > 0].sum())
