"""Walks through every point of a space in order, a piece at a time."""

import itertools
import math

import numpy as np

from hone_ray.codec import Array
from hone_ray.space.parameters import MAX_INTEGER, ChoiceParameter, Parameter, RangeParameter
from hone_ray.space.search_space import SearchSpace

Cell = list[int]  # the position of each parameter's value, in `SearchSpace.order`
_REDRAWS = 200


def walk(space: SearchSpace, after: Cell | None, n: int, rng: np.random.Generator) -> tuple[Array, Cell | None]:
    """Up to n feasible points that follow the cell `after`, and the cell to go on from. No points means the end.

    A continuous range counts as one value, which is drawn at random.
    """
    size = n
    while True:
        points, cells = _expand(space, after, size, rng)
        if not len(points):
            return points, after
        kept = np.flatnonzero(_make_feasible(space, points, rng))[:n]
        if len(kept):
            return points[kept], cells[kept[-1]].tolist()
        after = _skip_dead_end(space, points[-1], cells[-1].tolist())
        size = min(2 * size + 16, max(n, 4096))


def _expand(space: SearchSpace, after: Cell | None, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Grow the tree of values a level at a time, and keep just its first branches. The first leads to `after`."""
    wanted = n + (after is not None)
    points, cells = np.full((1, space.dimension), np.nan), np.zeros((1, len(space)), np.int64)
    drawn = space.cube.to_points(rng.random((wanted, space.dimension)))
    sizes = [min(space[name].count, MAX_INTEGER) if name in space.discrete else 1 for name in space.order]
    fewest = [1 if name in space.tests else size for name, size in zip(space.order, sizes, strict=True)]
    # By depth, the fewest leaves that a branch has below it, counted up to `wanted`.
    leaves = list(itertools.accumulate(fewest[:0:-1], lambda a, b: min(a * b, wanted), initial=1))[::-1]
    for depth, name in enumerate(space.order):
        on = space.condition_holds(name, points)
        counts, first = np.where(on, sizes[depth], 1), np.zeros(len(points), np.int64)
        first[0] = 0 if after is None else min(after[depth], counts[0] - 1)
        kept = 1 + math.ceil((wanted - 1) / leaves[depth])  # the first branch may have just one leaf left
        ends = np.minimum(np.cumsum(np.minimum(counts - first, kept)), kept)
        children = np.diff(ends, prepend=0)
        parents = np.repeat(np.arange(len(points)), children)
        if (children != 1).any():
            points, cells, on = points[parents], cells[parents], on[parents]
        cells[:, depth] = np.arange(len(parents)) - (ends - children - first)[parents]
        if name not in space.discrete:
            points[on, space.columns[name]] = drawn[: len(on), space.columns[name]][on]
        elif space[name].width:
            points[on, space.columns[name]] = _nth(space[name], cells[on, depth])
    # Branches share the values that were drawn above them. Only those that a condition has read need to stay.
    free = np.isinf(space.levels)
    free[[space.columns[name].start for name in space.parents if space[name].width]] = 0
    points = np.where(free & ~np.isnan(points), drawn[: len(points)], points)
    return points[wanted - n :], cells[wanted - n :]


def _nth(parameter: Parameter, positions: Array) -> Array:
    if isinstance(parameter, RangeParameter):
        return parameter.nth(positions)[:, None]
    if not (isinstance(parameter, ChoiceParameter) and parameter.choose_n):
        return positions[:, None]
    members = np.zeros((len(positions), parameter.width))
    for row, position in enumerate(positions.tolist()):
        missing, choice = parameter.choose_n, 0
        while missing:
            with_it = math.comb(parameter.width - choice - 1, missing - 1)
            if position < with_it:
                members[row, choice], missing = 1, missing - 1
            else:
                position -= with_it
            choice += 1
    return members


def _make_feasible(space: SearchSpace, points: Array, rng: np.random.Generator) -> Array:
    """Draw the continuous values of infeasible points again, in place. Returns which points are feasible."""
    met = space.feasible(points)
    free = np.isinf(space.levels)
    open_cells = ~met & (~np.isnan(points[:, free])).any(axis=1)
    open_cells[open_cells] = _could_be_feasible(space, np.where(free, np.nan, points[open_cells]))
    for _ in range(_REDRAWS):
        rows = np.flatnonzero(open_cells & ~met)
        if not len(rows):
            break
        unit = space.to_unit(points[rows])
        tried = space.from_unit(
            space.linear.spread(np.where(free | np.isnan(unit), rng.random(unit.shape), unit), rng, stepped=None)
        )
        good = space.feasible(tried) & (np.isnan(tried) == np.isnan(unit)).all(axis=1)
        points[rows[good]], met[rows[good]] = tried[good], True
    return met


def _could_be_feasible(space: SearchSpace, partial: Array) -> Array:
    """Values that are not chosen yet look switched off, so the constraints that use them do not apply."""
    if any(function.takes_all for function in space.functions):
        return np.ones(len(partial), bool)
    return space.feasible(partial)


def _skip_dead_end(space: SearchSpace, point: Array, cell: Cell) -> Cell:
    """The last cell that shares the first values of `point`, if these alone break a constraint."""
    partial = np.full((len(space), space.dimension), np.nan)
    for depth, name in enumerate(space.order):
        if name in space.discrete:
            partial[depth:, space.columns[name]] = point[space.columns[name]]
    broken = np.flatnonzero(~_could_be_feasible(space, partial))
    kept = int(broken[0]) + 1 if len(broken) else len(cell)
    return cell[:kept] + [MAX_INTEGER] * (len(cell) - kept)
