"""Finds the linear ones among a space's constraints, and which of them rejection would not serve."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from hone_ray.codec import Array
from hone_ray.space.parameters import FixedParameter, RangeParameter
from hone_ray.space.programs import Program, linear_form
from hone_ray.space.rules import Comparison, ConditionalConstraint, Equality, Test
from hone_ray.space.unit import UnitCube

if TYPE_CHECKING:
    from hone_ray.space.search_space import SearchSpace

MAX_TIED, MAX_ROWS = 300, 2000  # the ranges that linear constraints join into one group, and those constraints
TOLERANCE = 1e-9  # of an equality
_COMMON = 0.01  # inequalities that this share of uniform draws meet are left to rejection
COMPUTE = "Remove a variable, and compute it in the objective."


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
                f"{COMPUTE} If all its values are stepped, you can also write it as a pair of <= and >=."
            )
        elif not isinstance(each, RangeParameter):
            return
    sides: list[Program] = [rule.smaller]
    if not equal and rule.smaller[-1] == ("unary", "abs"):
        sides = [rule.smaller[:-1], (*rule.smaller[:-1], ("unary", "-"))]
    for side in sides:
        form = linear_form((*side, *rule.larger, ("operator", "-")), known)
        if form is None and equal:
            raise ValueError(f"{rule!r} is not linear, as an equality must be. {COMPUTE}")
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


def rare_groups(space: SearchSpace, rows: list[Row]) -> list[list[Row]]:
    """The groups of rows that few uniform draws meet. Those that always apply are judged together."""
    groups = _connected(rows)
    shares = np.array([_share(space, group) for group in groups])
    always = np.array([not any(row.switches for row in group) for group in groups], bool)
    return list(compress(groups, (np.where(always, shares[always].prod(), shares) < _COMMON) & (shares < 1)))


def _share(space: SearchSpace, group: list[Row]) -> float:
    """Of uniform draws, those that meet all the rows. It is 1 for inequalities that are too large to look after."""
    at = {name: i for i, name in enumerate(dict.fromkeys(name for row in group for name in row.terms))}
    too_large = len(at) > MAX_TIED or len(group) > MAX_ROWS or max(row.size for row in group) > 1e100
    equalities = [row.rule for row in group if row.equal]
    if equalities and too_large:
        raise ValueError(
            f"{equalities[0]!r} is in a group of {len(at)} ranges and {len(group)} linear constraints. An equality "
            f"allows at most {MAX_TIED} and {MAX_ROWS:,}, with values up to 1e100. {COMPUTE}"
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
