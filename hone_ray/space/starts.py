"""Starting points: checks what the user gave, and fills in what was left out."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from hone_ray.codec import Array
from hone_ray.space import sampling
from hone_ray.space.linear import Linear
from hone_ray.space.programs import run, text_of
from hone_ray.space.rules import Comparison, Constraint, innermost
from hone_ray.space.search_space import SearchSpace, is_missing

Points = Mapping[str, Any] | Iterable[Mapping[str, Any]]

_DRAWS = 20_000  # among which the missing values are looked for, where the middle will not do


def as_list(points: Points | None) -> list[Any]:
    """The dicts in `initial_points`, which may also be one dict, a DataFrame, or one of its rows."""
    if hasattr(points, "to_dict"):
        table: Any = points
        points = table.to_dict("records") if table.ndim == 2 else table.to_dict()
    if isinstance(points, Mapping):
        return [points] if points else []
    return [] if points is None else list(points)


def read_starts(points: Points | None, space: SearchSpace) -> tuple[Array, Array]:
    """(k, dimension) the points to evaluate, and the hints: the same rows with NaN for what was left out."""
    pairs = []
    for number, params in enumerate(as_list(points), 1):
        try:
            point, hint = complete(params, space)
        except (TypeError, ValueError) as error:
            raise type(error)(f"Starting point {number}: {error}") from None
        for rule, excess in zip(space.constraints, space.excess(point[None])[0], strict=True):
            if excess > 0:
                tried = ", also with other values for the rest" if np.isnan(hint).sum() > np.isnan(point).sum() else ""
                raise ValueError(f"Starting point {number}, {dict(params)}, breaks the constraint {rule!r}{tried}.")
        if not np.isnan(hint).all():  # or it gives no value, like a table's row of units
            pairs.append((point, hint))
    rows = np.array(pairs, float).reshape(-1, 2, space.dimension)
    return rows[:, 0].copy(), rows[:, 1].copy()


def checked_point(params: Mapping[str, Any], space: SearchSpace) -> Array:
    """(dimension,) the point that `complete` finds. Raises ValueError if it is not feasible."""
    point, _ = complete(params, space)
    check_feasible(point, space)
    return point


def check_feasible(point: Array, space: SearchSpace) -> None:
    for rule, excess in zip(space.constraints, space.excess(point[None])[0], strict=True):
        if excess > 0:
            params = space.decode(point[None])[0]
            raise ValueError(f"The point {params!r:.400} breaks the constraint {rule!r}{sums_in(rule, point, space)}.")


def sums_in(rule: Constraint, point: Array, space: SearchSpace) -> str:
    """The end of a sentence on a broken constraint, such as ", as a + b is 99.5"."""

    def read(kind: str, item: Any) -> Any:
        return space.numbers(item, point[None])[0] if kind == "parameter" else item

    sides = [inner.smaller, inner.larger] if isinstance(inner := innermost(rule), Comparison) else []
    with np.errstate(all="ignore"):
        sums = [f"{text_of(side):.200} is {run(side, read):.10g}" for side in sides if len(side) > 1]
    return f", as {' and '.join(sums)}" if sums else ""


def given_values(starts: Array, hints: Array, space: SearchSpace) -> list[dict[str, Any]]:
    """The dicts from which `read_starts` made these."""
    return [
        {name: value for name, value in params.items() if not np.isnan(hint[space.columns[name]]).all()}
        for params, hint in zip(space.decode(starts[: len(hints)]), hints, strict=True)
    ]


def complete(params: Mapping[str, Any], space: SearchSpace) -> tuple[Array, Array]:
    """(dimension,) a point with the given values, and its hint. The point is feasible, if such a one was found.

    A range or an ordered choice that was left out takes its middle value, and another choice its first. They take
    others where a constraint asks for that, or to switch on a parameter that was given.
    """
    space.check_names(params)
    hint = np.full(space.dimension, np.nan)
    for name, value in params.items():
        try:
            hint[space.columns[name]] = space[name].to_columns(value)
        except ValueError:
            if not is_missing(value):
                raise
    # None may be a choice, or stand for a parameter that is off.
    wanted = [name for name in reversed(space.order) if name in space.tests and not is_missing(params.get(name))]

    linear = Linear(space, hint) if space.linear and np.isnan(hint).any() else space.linear

    def points_at(unit: Array) -> Array:
        return space.switch_off(np.where(np.isnan(hint), space.cube.to_points(linear.project(unit)), hint))

    def switches_on(unit: Array) -> Array:
        return space.all_on(wanted, points_at(unit))

    def allows(unit: Array) -> Array:
        return switches_on(unit) & space.feasible(points_at(unit))

    unit = np.where(np.isnan(hint), np.where(space.categorical, 0, 0.5), space.to_unit(hint))[None]
    for test in switches_on, allows:  # in two steps, so that an error names the rule that cannot be met
        unit = linear.centre(unit)
        if not test(unit)[0] and len(free := _ruled_columns(space, np.isnan(hint))):
            unit = _nearest_allowed(test, unit, free, linear)
    point = space.linear.mended(points_at(unit))
    for name in wanted:
        if not space.is_on(name, point)[0]:
            raise space.switched_off(name)
    return point[0], np.where(np.isnan(point[0]), np.nan, hint)


def _ruled_columns(space: SearchSpace, among: Array) -> Array:
    """The columns that a constraint or a condition may read."""
    ruled = np.full(space.dimension, bool(space.functions))
    for rule in [*space.constraints, *space.tests.values()]:
        for name in rule.names:
            ruled[space.columns[name]] = True
    return np.flatnonzero(ruled & among)


def _nearest_allowed(allows: sampling.Allows, middle: Array, free: Array, linear: Linear) -> Array:
    """(1, dimension) an allowed row that differs little from `middle`, and only in `free`. Failing that, `middle`."""

    def draw(n: int) -> Array:
        unit = np.repeat(middle, n, axis=0)
        unit[:, free] = rng.random((n, len(free)))
        return linear.spread(unit, rng)

    rng = np.random.default_rng(0)
    found = sampling.by_rejection(allows, draw, len(free), 30, _DRAWS)
    if not len(found):
        return middle
    best = found[[((found - middle) ** 2).sum(axis=1).argmin()]]
    for column in free:
        moved = np.where(np.arange(best.shape[1]) == column, middle, best)
        best = moved if allows(moved)[0] else best
    return best
