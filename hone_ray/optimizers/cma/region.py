"""Keeps a Gaussian over the unit cube, and its rows, within what a search space allows."""

import math
from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from hone_ray.codec import Array
from hone_ray.optimizers.cma.gaussian import Gaussian
from hone_ray.space import SearchSpace
from hone_ray.space.sampling import pull_inside

_OVERHANG = 2.0  # standard deviations by which a mean may lie outside the cube
_WIDEST = 0.4  # standard deviation
_REDRAWS = 4, 16, 64  # draws for each row that still breaks a constraint


class Region:
    """A row outside the cube is evaluated at the nearest point inside, so a bound is reached exactly."""

    def __init__(self, space: SearchSpace) -> None:
        self.space = space
        self._spacing = np.array([space[name].spacing for name in space.names if space[name].width], float)
        self.discrete = bool(self._spacing.any())
        # From the middle of a cell, one draw in 2n + 4 still reaches a neighbour.
        self._cells = 0.5 / NormalDist().inv_cdf(1 - 1 / (4 * space.dimension + 8))

    def locate(self, points: Array) -> Array:
        """The rows of the cube for points from elsewhere. A parameter that is off lies in the middle."""
        return np.nan_to_num(self.space.to_unit(points), nan=0.5)

    def first_mean(self, starts: Array) -> Array:
        """The first starting point, else the middle of the cube, else the feasible row nearest to it that is known."""
        if len(starts):
            return self.locate(starts[:1])[0]
        middle = np.full((1, self.space.dimension), 0.5)
        return pull_inside(self.space, middle, self.space.anchors[0])[0] if self.space.constraints else middle[0]

    def least_scale(self, mean: Array) -> Array:
        """(n,) the standard deviations that keep integers and steps moving; 0 for the others."""
        point = self.space.cube.to_points(mean[None])
        return self._cells * (self.space.to_unit(point + self._spacing) - self.space.to_unit(point))[0]

    def confine(self, mean: Array, scale: Array) -> tuple[Array, Array]:
        """A mean and standard deviations from which the inside of the cube, and the next integer, are in reach."""
        scale = np.maximum(np.minimum(scale, _WIDEST), 1e-15)
        if self.discrete:
            scale = np.maximum(scale, self.least_scale(mean))
        margin = _OVERHANG * scale
        return np.minimum(np.maximum(mean, -margin), 1 + margin), scale

    def demote_outside(self, rows: Array, gaussian: Gaussian) -> Array:
        """Ranked rows, with those far outside the cube a little further down.

        Outside, the objective is flat, so the spread there would never shrink and a way back along a narrow valley
        would never be seen. Distances count from the mean where that is outside too, which leaves it on its bound.
        """
        outside = np.abs(rows - 0.5) > 0.5
        if not np.count_nonzero(outside):
            return rows
        edge = np.where(np.abs(gaussian.mean - 0.5) > 0.5, gaussian.mean, rows > 0.5)
        distance = (np.abs(rows - edge) * outside).dot(1 / gaussian.scale)
        strength = min(0.2, 0.05 + 0.05 * math.log10(gaussian.condition)) * len(rows)
        return rows.take((np.arange(len(rows)) + strength * distance).argsort(kind="stable"), axis=0)

    def allows(self, rows: Array) -> Array:
        return self.space.feasible(self.space.from_unit(rows))

    def make_feasible(
        self, rows: Array, centres: Array, offsets: Callable[[int], Array], refuge: Array | None
    ) -> Array:
        """Draw each row that breaks a constraint again, as its centre plus `offsets(count)`.

        The last resort is to move it toward `refuge`, a feasible row.
        """
        if not self.space.constraints:
            return rows
        rows, centres = rows.copy(), np.broadcast_to(centres, rows.shape)
        broken = np.flatnonzero(~self.allows(rows))
        for tries in _REDRAWS:
            if not len(broken):
                return rows
            drawn = centres[broken, None] + offsets(len(broken) * tries).reshape(len(broken), tries, -1)
            met = self.allows(drawn.reshape(-1, rows.shape[1])).reshape(len(broken), tries)
            rows[broken] = drawn[np.arange(len(broken)), met.argmax(axis=1)]
            broken = broken[~met.any(axis=1)]
        if refuge is None or not self.allows(refuge[None])[0]:
            refuge = self.space.anchors[0]
        rows[broken] = pull_inside(self.space, rows[broken], refuge)
        return rows
