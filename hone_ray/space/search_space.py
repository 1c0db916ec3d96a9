"""Parameters with their constraints and conditions, and the points they allow."""

from __future__ import annotations

import copy
import math
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from hone_ray.codec import Array
from hone_ray.errors import InfeasibleSearchSpace, suggest
from hone_ray.space import checks, sampling
from hone_ray.space.linear import Linear
from hone_ray.space.parameters import ChoiceParameter, FixedParameter, Parameter, RangeParameter
from hone_ray.space.rules import Condition, Constraint, FunctionConstraint, Test, innermost
from hone_ray.space.unit import UnitCube, filled

_ANCHORS = 8  # several, so that a feasible region in several pieces is likely to have one in each
_ANCHOR_DRAWS = 100_000
_DRAWS_PER_POINT = 500


class SearchSpace:
    """The parameters to search, with their constraints and conditions.

        SearchSpace([model, trees, depth], constraints=[trees * depth <= 2000], conditions=[model["forest"] >> trees])

    The objective never gets a point that breaks a constraint. A condition, `test >> parameters`, switches parameters
    on only while its test holds.
    """

    # Inside, n points are a float matrix (n, dimension). A range has a column that holds its value, a choice one that
    # holds its position, a choose_n parameter a column of 0 or 1 for each choice, and a fixed parameter none. The
    # columns of a parameter that is off hold NaN, so equal points have equal bytes.
    #
    # columns: each parameter's slice of a point.
    # tests: the test of each conditional parameter.
    # order: the parameters' names, each after those that its test uses.
    # positions: for each test of a choice, the positions of its values.
    # discrete: the names of the parameters with finitely many values.
    # limits: the constraints on outputs; `constraints` holds the others.
    # levels: (dimension,) how many values each column has, inf if it is continuous.
    # categorical: (dimension,) the columns of the choices that have no order.
    # subsets: the columns and n of each choose_n parameter.
    # linear: the equalities, and the linear inequalities that few uniform rows meet. `from_unit` keeps to them.

    _limits_chains = True

    def __init__(
        self, parameters: Iterable[Parameter], constraints: Iterable[Any] = (), conditions: Iterable[Any] = ()
    ) -> None:
        self.parameters: list[Parameter] = checks.listed(parameters, Parameter, "parameters")
        self.conditions: list[Condition] = checks.listed(conditions, Condition, "conditions")
        rules: list[Constraint] = checks.listed(constraints, Constraint, "constraints")
        self.constraints = [rule for rule in rules if not rule.outputs]
        self.limits = [rule for rule in rules if rule.outputs]
        self.names = [parameter.name for parameter in self.parameters]
        self._by_name = dict(zip(self.names, self.parameters, strict=True))
        for name, count in Counter(self.names).items():
            if count > 1:
                raise ValueError(f"The parameter name {name!r} is used {count} times.")
        self.columns: dict[str, slice] = {}
        self.dimension = 0
        for parameter in self.parameters:
            self.columns[parameter.name] = slice(self.dimension, self.dimension + parameter.width)
            self.dimension += parameter.width
        if not self.dimension:
            raise ValueError("The search space needs at least one range or choice parameter.")
        self.positions = checks.check_rules([*rules, *self.conditions], self._by_name)
        self.tests = checks.tests_by_target(self.conditions)
        self.order = checks.parents_first(self.names, self.tests)
        if self._limits_chains:
            checks.check_chains(self.order, self.tests, self._by_name)
        self.discrete = {parameter.name for parameter in self.parameters if parameter.count < math.inf}
        self.cube = UnitCube(self.parameters, self.columns, self.dimension)
        self.levels, self.categorical, self.subsets = self.cube.levels, self.cube.categorical, self.cube.subsets
        self.linear = Linear(self)
        self._plain = not self.tests and all(isinstance(p, RangeParameter) and not p.integer for p in self.parameters)

    @classmethod
    def of(cls, space: SearchSpace | Iterable[Parameter]) -> SearchSpace:
        return space if isinstance(space, SearchSpace) else cls(space)

    def __getitem__(self, name: str) -> Any:
        return self._by_name[name]

    def __contains__(self, item: object) -> bool:
        """For a name or a parameter."""
        return item in self._by_name if isinstance(item, str) else item in self.parameters

    def __iter__(self) -> Iterator[Parameter]:
        return iter(self.parameters)

    def __len__(self) -> int:
        return len(self.parameters)

    def __repr__(self) -> str:
        return f"SearchSpace({self.parameters}, {self.constraints + self.limits}, {self.conditions})"

    @cached_property
    def size(self) -> float:
        """At least the number of points, and exactly that without conditions and constraints; inf if continuous."""
        counts = [parameter.count for parameter in self.parameters]
        return math.inf if math.inf in counts else math.prod(counts)

    @property
    def has_steps(self) -> bool:
        """Whether a parameter varies among finitely many values."""
        return bool(((self.levels > 1) & (self.levels < math.inf)).any())

    @cached_property
    def functions(self) -> dict[FunctionConstraint, str]:
        """The constraint functions, and the names they are stored by. A second "check" becomes "check_2"."""
        rules = dict.fromkeys(rule for rule in map(innermost, self.constraints) if isinstance(rule, FunctionConstraint))
        counts: Counter[str] = Counter()
        names = {}
        for rule in rules:
            counts[rule.name] += 1
            names[rule] = rule.name if counts[rule.name] == 1 else f"{rule.name}_{counts[rule.name]}"
        return names

    @property
    def varied(self) -> list[str]:
        """The names of all but the fixed parameters."""
        return [parameter.name for parameter in self.parameters if parameter.width]

    @property
    def limited_outputs(self) -> list[str]:
        """The outputs that any limit uses."""
        return list(dict.fromkeys(name for rule in self.limits for name in rule.outputs))

    @property
    def required_outputs(self) -> list[str]:
        """The outputs of the limits that always apply. Where another limit applies, a missing output breaks it."""
        always = [rule for rule in self.limits if innermost(rule) is rule and self.tests.keys().isdisjoint(rule.names)]
        return list(dict.fromkeys(name for rule in always for name in rule.outputs))

    @cached_property
    def parents(self) -> set[str]:
        """The parameters that a condition tests."""
        return {name for test in self.tests.values() for name in test.names}

    @cached_property
    def _switched(self) -> dict[Test, Array]:
        """The columns that each test switches on, with parents first."""
        columns: dict[Test, list[int]] = {}
        for name in filter(self.tests.__contains__, self.order):
            columns.setdefault(self.tests[name], []).extend(range(self.dimension)[self.columns[name]])
        return {test: np.array(each, int) for test, each in columns.items()}

    def is_on(self, name: str, points: Array) -> Array:
        """(n,) whether a parameter is switched on."""
        if self[name].width:
            return ~np.isnan(points[:, self.columns[name].start])
        return self.condition_holds(name, points)

    def condition_holds(self, name: str, points: Array) -> Array:
        """(n,) like `is_on`, but for points that do not have the parameter's own value yet."""
        return self.tests[name].holds(self, points) if name in self.tests else np.ones(len(points), bool)

    def all_on(self, names: Iterable[str], points: Array) -> Array:
        on = np.ones(len(points), bool)
        for name in names:
            on &= self.is_on(name, points)
        return on

    def numbers(self, name: str, points: Array) -> Array:
        """(n,) the values of a numeric parameter, NaN where it is off."""
        parameter = self[name]
        if isinstance(parameter, FixedParameter):
            return np.where(self.is_on(name, points), float(parameter.value), np.nan)
        column = points[:, self.columns[name].start]
        if isinstance(parameter, ChoiceParameter):
            assert parameter.numbers is not None
            return np.where(np.isnan(column), np.nan, parameter.numbers[np.nan_to_num(column).astype(int)])
        return column

    def from_unit(self, unit: Array) -> Array:
        """The points at rows of the unit cube, rounded and with their conditions applied.

        A row that is outside the cube, or breaks a constraint in `linear`, gives the nearest point that does not.
        """
        return self.switch_off(self.cube.to_points(self.linear.project(unit) if self.linear else unit))

    def switch_off(self, points: Array) -> Array:
        """Apply the conditions to points, in place."""
        for test, columns in self._switched.items():
            points[np.flatnonzero(~test.holds(self, points))[:, None], columns] = np.nan
        return points

    def to_unit(self, points: Array) -> Array:
        """Where points lie in the unit cube: the middle of a discrete value's cell, and NaN where it is off."""
        return self.cube.to_unit(points)

    def locate(self, points: Array) -> Array:
        """Like `to_unit`, but a parameter that is off lies in the middle."""
        return filled(self.cube.to_unit(points))

    def snap(self, unit: Array) -> Array:
        """Rows of the unit cube, moved to where their points lie: rounded, and NaN where a parameter is off."""
        return self.to_unit(self.from_unit(unit))

    def movable(self, row: Array) -> Array:
        """The columns of the ranges and ordered choices that are on in a row of the unit cube, and can change."""
        return np.flatnonzero(~np.isnan(row) & ~self.categorical & (self.levels > 1))

    def same_choices(self, unit: Array, row: Array) -> Array:
        """(n,) whether rows of the unit cube have the unordered choices of `row`, and the same parameters on."""
        off = np.isnan(unit)
        return ((off == np.isnan(row)) & (off | ~self.categorical | (unit == row))).all(axis=1)

    def excess(self, points: Array) -> Array:
        """(n, constraints) how far each point is beyond each constraint; see `Constraint.excess`."""
        shape = (len(points), len(self.constraints))
        excess = np.array([rule.excess(self, points) for rule in self.constraints]).T.reshape(shape)
        return excess - self.linear.tolerances(points) if self.linear.equalities else excess

    def feasible(self, points: Array) -> Array:
        """(n,) whether each point meets every constraint."""
        return self._meets(points, ())

    def _meets(self, points: Array, skipped: Container[int]) -> Array:
        met = np.ones(len(points), bool)
        tolerances = self.linear.tolerances(points) if self.linear.equalities else None
        for i, rule in enumerate(self.constraints):
            if innermost(rule) in self.functions:  # it is spared the points that an earlier constraint rules out
                met[met] = rule.excess(self, points[met]) <= 0
            elif i not in skipped:
                met &= rule.excess(self, points) <= (0 if tolerances is None else tolerances[:, i])
        return met

    @property
    def rejects(self) -> bool:
        """Whether `from_unit` may give a point that breaks a constraint."""
        return len(self.constraints) > len(self.linear.kept)

    def allows(self, unit: Array) -> Array:
        """(n,) whether the point at each row of the unit cube is feasible."""
        return self._meets(self.from_unit(unit), self.linear.kept) if self.rejects else np.ones(len(unit), bool)

    def pull(self, unit: Array, inside: Array, halvings: int) -> Array:
        """Feasible rows: each itself, else the nearest that `linear` knows of, else one on the way to its `inside`."""
        if self.linear and not (met := self.allows(unit)).all():
            unit = unit.copy()
            unit[~met] = self.linear.project(unit[~met], "middles")
        return sampling.pull_inside(self.allows, unit, inside, halvings)

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """n rows that are uniform over what `linear` leaves of the unit cube. They may break other constraints."""
        return self.linear.spread(rng.random((n, self.dimension)), rng)

    @property
    def middle(self) -> Array:
        """(1, dimension) the middle of what `linear` leaves of the unit cube."""
        return self.linear.centre(np.full((1, self.dimension), 0.5))

    @cached_property
    def anchors(self) -> Array:
        """Some feasible rows of the unit cube, always the same. Raises InfeasibleSearchSpace if none is found."""
        draw = partial(self.draw, rng=np.random.default_rng(0))
        if len(found := sampling.by_rejection(self.allows, draw, self.dimension, _ANCHORS, _ANCHOR_DRAWS)):
            return found
        broken = (self.excess(self.from_unit(draw(200))) > 0).mean(axis=0)
        worst = np.argsort(-broken, kind="stable")[:10]
        shares = "; ".join(f"{self.constraints[i]!r} rules out {broken[i]:.0%}" for i in worst)
        errors = "".join(f" {rule.name} raised {rule.last_error}." for rule in self.functions if rule.last_error)
        raise InfeasibleSearchSpace(
            f"None of {_ANCHOR_DRAWS:,} random points meets every constraint: {shares}.{errors} Loosen a constraint, "
            "narrow the ranges round the feasible region, or give a point in it as initial_points."
        )

    def anchored(self, starts: Array) -> SearchSpace:
        """Itself or, if random draws miss its feasible region, a copy that reaches it from feasible `starts`."""
        self.linear.check()
        try:
            self.anchors  # noqa: B018 (a search that raises)
        except InfeasibleSearchSpace:
            unit = self.locate(starts)
            if not len(unit := unit[self.allows(unit)]):
                raise
            self = copy.copy(self)
            # Starting points often lie on an edge of the region, so the anchors walk away from them.
            self.anchors = sampling.by_walking(self.allows, unit, max(len(unit), _ANCHORS), np.random.default_rng(0))
        return self

    def sample_unit(self, n: int, rng: np.random.Generator) -> Array:
        """n uniform rows of the unit cube whose points are feasible."""
        if not self.rejects:
            return self.draw(n, rng)
        draw = partial(self.draw, rng=rng)
        found = sampling.by_rejection(self.allows, draw, self.dimension, n, _DRAWS_PER_POINT * (n + 4))[:n]
        if len(found) == n:
            return found
        walked = sampling.by_walking(self.allows, np.vstack([found, self.anchors]), n - len(found), rng)
        return np.vstack([found, walked])

    def sample(self, n: int, rng: np.random.Generator | int | None = None) -> list[dict[str, Any]]:
        """Draw `n` random points that meet the constraints, as parameter dicts."""
        return self.decode(self.from_unit(self.sample_unit(n, np.random.default_rng(rng))))

    def values(self, name: str, points: Array) -> list[Any]:
        """A parameter's Python values at points where it is on."""
        return self[name].to_values(points[:, self.columns[name]])

    def decode(self, points: Array, names: Sequence[str] | None = None) -> list[dict[str, Any]]:
        """Parameter dicts that leave out what is off."""
        if self._plain and names is None:
            return [dict(zip(self.names, row)) for row in points.tolist()]  # noqa: B905 (the keyword costs a third)
        rows: list[dict[str, Any]] = [{} for _ in range(len(points))]
        off: Any = np.isnan(points).all(axis=0)
        for name in self.names if names is None else names:
            if self[name].width and off[self.columns[name].start]:  # as most are, in a space of many branches
                continue
            targets, columns = rows, points[:, self.columns[name]]
            if name in self.tests:
                on = np.flatnonzero(self.is_on(name, points))
                targets, columns = [rows[i] for i in on.tolist()], columns[on]
            for row, value in zip(targets, self[name].to_values(columns), strict=True):
                row[name] = value
        return rows

    def encode(self, params: Mapping[str, Any], drop_off: bool = False) -> Array:
        """(dimension,) the point of a parameter dict, which may leave out fixed parameters. Checks all but constraints.

        A value for a parameter that is off is an error, or with `drop_off` ignored.
        """
        self.check_names(params)
        point = np.full((1, self.dimension), np.nan)
        for name in self.order:
            if name in self.tests and not self.tests[name].holds(self, point)[0]:
                if not (drop_off or is_missing(params.get(name))):
                    raise self.switched_off(name)
            elif name in params:
                point[0, self.columns[name]] = self[name].to_columns(params[name])
            elif self[name].width:
                raise ValueError(f"A value for {name!r} is missing.")
        return point[0]

    def check_names(self, params: Mapping[str, Any]) -> None:
        if not isinstance(params, Mapping):
            raise TypeError(f"A point is a dict of parameter values, not {params!r}.")
        for name in params:
            if name not in self._by_name:
                raise ValueError(f"{name!r} is not in the search space. {suggest(name, self.names)}")

    def switched_off(self, name: str) -> ValueError:
        """The error for a value that is given to a parameter which is off."""
        return ValueError(f"{name!r} is switched off, since {self.tests[name]!r} is false: leave it out.")


def is_missing(value: Any) -> bool:
    """Whether it is what a table holds for a parameter that has no value."""
    return value is None or (str(value) == "nan" if isinstance(value, float | np.floating) else repr(value) == "<NA>")
