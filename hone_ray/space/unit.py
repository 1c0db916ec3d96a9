"""The unit cube that methods search, and its map to the columns of a point."""

from collections.abc import Mapping, Sequence

import numpy as np

from hone_ray.codec import Array
from hone_ray.space.parameters import ChoiceParameter, Parameter, RangeParameter, tidy


class UnitCube:
    """Uniform draws in [0, 1] give each parameter's own distribution.

    A stepped range or a choice cuts its axis into one cell for each value, and ordered choices take the cells in their
    order. A choose_n parameter has an axis for each choice, and takes the choices with the highest coordinates.
    """

    def __init__(self, parameters: Sequence[Parameter], columns: Mapping[str, slice], dimension: int) -> None:
        self.levels = np.full(dimension, 2.0)
        self.categorical = np.ones(dimension, bool)
        self.subsets: list[tuple[slice, int]] = []
        self._minimum, self._maximum = np.zeros(dimension), np.ones(dimension)
        spacing, logarithmic = np.zeros(dimension), np.zeros(dimension, bool)
        scales: dict[int, float] = {}  # of the columns with a step
        self._shuffled: list[tuple[int, Array, Array]] = []  # a column, each cell's position, and each position's cell
        for parameter in parameters:
            at = columns[parameter.name].start
            if isinstance(parameter, RangeParameter):
                self.levels[at], self.categorical[at], logarithmic[at] = parameter.count, False, parameter.log
                self._minimum[at], self._maximum[at] = parameter.minimum, parameter.highest
                spacing[at] = parameter.spacing
                if parameter.step:
                    scales[at] = parameter.scale
            elif isinstance(parameter, ChoiceParameter) and parameter.choose_n:
                self.subsets.append((columns[parameter.name], parameter.choose_n))
            elif isinstance(parameter, ChoiceParameter):
                self.levels[at], self._maximum[at], spacing[at] = parameter.count, parameter.count - 1, 1
                self.categorical[at] = (order := parameter.order) is None
                if order and order != sorted(order):
                    self._shuffled.append((at, np.array(order), np.argsort(order)))
        self._spacing, self._logs = spacing, np.flatnonzero(logarithmic)
        self._stepped, self._scales = np.array(list(scales), int), np.array(list(scales.values()))
        self._integers = np.setdiff1d(np.flatnonzero(spacing), self._stepped)
        self._low = self._warp(self._minimum)
        self._span = self._warp(self._maximum + spacing) - self._low

    def _warp(self, values: Array) -> Array:
        warped = values.copy()
        if len(self._logs):
            warped[..., self._logs] = np.log(warped[..., self._logs])
        return warped

    def to_points(self, unit: Array) -> Array:
        points = self._rounded(unit)
        for at, positions, _ in self._shuffled:
            points[:, at] = _looked_up(positions, points[:, at])
        return points

    def _rounded(self, unit: Array) -> Array:
        """Like `to_points`, but an ordered choice is the number of its cell."""
        points = unit * self._span
        points += self._low
        if len(self._logs):
            logs = unit[:, self._logs]
            inside = np.exp(self._low[self._logs] + np.clip(logs, 0, 1) * self._span[self._logs])
            points[:, self._logs] = np.where(logs <= 0, 0, np.where(logs >= 1, np.inf, inside))
        if len(self._integers):
            points[:, self._integers] = np.floor(points[:, self._integers])
        if len(self._stepped):
            first, step = self._minimum[self._stepped], self._spacing[self._stepped]
            values = first + np.floor((points[:, self._stepped] - first) / step) * step
            points[:, self._stepped] = tidy(np.minimum(values, self._maximum[self._stepped]), self._scales)
        np.maximum(points, self._minimum, out=points)
        np.minimum(points, self._maximum, out=points)
        for columns, n in self.subsets:
            genes = unit[:, columns]
            bar = np.partition(genes, -n, axis=1)[:, [-n]]
            above, tied = genes > bar, genes == bar  # among equals, the earlier choices win
            points[:, columns] = above | (tied & (tied.cumsum(axis=1) <= n - above.sum(axis=1, keepdims=True)))
        return points

    def to_unit(self, points: Array) -> Array:
        if self._shuffled:
            points = points.copy()
            for at, _, cells in self._shuffled:
                points[..., at] = _looked_up(cells, points[..., at])
        return self._middles(points)

    def to_next_cell(self, unit: Array) -> Array:
        """The distance from the middle of each row's cell to that of the next; 0 on a continuous axis."""
        points = self._rounded(unit)
        return self._middles(points + self._spacing) - self._middles(points)

    def _middles(self, points: Array) -> Array:
        middle = self._warp(points)
        if len(self._integers) or len(self._stepped):
            middle = (middle + self._warp(points + self._spacing)) / 2
        return (middle - self._low) / self._span


def _looked_up(table: Array, indices: Array) -> Array:
    """What is no index of the table, such as NaN, stays as it is."""
    inside = (indices >= 0) & (indices < len(table))
    return np.where(inside, table[np.where(inside, indices, 0).astype(int)], indices)


def filled(unit: Array) -> Array:
    """Rows of the cube with the middle of the range in place of NaN, where a parameter is off."""
    return np.where(np.isnan(unit), 0.5, unit)
