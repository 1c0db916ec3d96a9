"""BFGS with forward differences, for a smooth objective of continuous ranges.

A gradient costs a row for each parameter, so the search along each line is close to exact. The first line also tests
smoothness: on a rugged objective, the slope holds for only a small part of the way.
"""

from __future__ import annotations

import dataclasses
import math

import numpy as np
import scipy

from hone_ray.codec import Array, state
from hone_ray.space import SearchSpace

_REACH = 0.1  # the longest first step of a line search, for each parameter
_TRIES = 10  # evaluations in one line search
_MEMORY = 100  # lines that the curvature is learned from


@state
class BFGS:
    """It alternates between measuring the gradient at `row` and a line search.

    A tag says what a proposed row is for: i for the difference in column i, the dimension for `row` itself, and -t for
    step t of a line search.
    """

    row: Array
    values: Array  # (dimension + 1,) by tag, NaN until told
    moves: Array  # (k, dimension) from each row to the next
    changes: Array  # (k, dimension) of the gradient
    rival: float  # the best value of the other searches. This one ends early if it settles above that.
    difference: float = 1e-6
    before: Array | None = None  # (2, dimension) the last row and its gradient
    direction: Array | None = None  # of the line, once the gradient is known
    line: list[tuple[float, float]] = dataclasses.field(default_factory=list)  # steps and values, by step
    step: float = 1.0  # the next to try
    gains: list[float] = dataclasses.field(default_factory=list)  # of each line; none if the objective is rugged
    over: bool = False

    @classmethod
    def start(cls, row: Array, rival: float = math.inf) -> BFGS:
        none = np.zeros((0, len(row)))
        return cls(row, np.full(len(row) + 1, np.nan), none, none, rival)

    @property
    def value(self) -> float:
        return self.values.item(-1)

    @property
    def _differences(self) -> Array:
        return np.where(self.row > 0.99, -self.difference, self.difference)

    @property
    def _gradient(self) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            return (self.values[:-1] - self.value) / self._differences

    def _along(self, steps: Array) -> Array:
        return np.clip(self.row + steps[:, None] * self.direction, 0, 1)

    def propose(
        self, space: SearchSpace, n: int, pending: Array, tags: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Rows of the unit cube and their tags, given those that are pending. No rows means that it waits for them."""
        if self.direction is not None:
            steps = np.array([] if len(tags) else [self.step])
            return self._along(steps), -steps
        wanted = np.isnan(self.values)
        wanted[tags.astype(int)] = False
        columns = np.flatnonzero(wanted)[: max(n, 32)]
        return self.row + (columns[:, None] == np.arange(len(self.row))) * self._differences, columns

    def tell(self, space: SearchSpace, rows: Array, tags: Array, values: Array) -> None:
        """`values` are inf for rows that failed."""
        if self.direction is None:
            self.values[tags.astype(int)] = values
            if not np.isnan(self.values).any():
                self._choose_direction()
        elif len(tags):
            self.line = sorted([*self.line, (-tags.item(0), values.item(0))])
            self._line_search()

    def _choose_direction(self) -> None:
        """Choose the line. Parameters that press against a bound stay there."""
        g = self._gradient
        free = ~(((self.row <= 0) & (g > 0)) | ((self.row >= 1) & (g < 0)))
        if not (np.abs(g).max() < 1e100 and np.abs(g * free).max() > 1e-100):
            self.over = True
            return
        if self.before is not None:
            self.moves = np.vstack([self.moves, self.row - self.before[0]])[-_MEMORY:]
            self.changes = np.vstack([self.changes, g - self.before[1]])[-_MEMORY:]
        inverse, reach = self._inverse_hessian(free), _REACH * math.sqrt(len(g))
        direction = -inverse.matvec(g * free) if inverse else -g * free
        length = float(np.linalg.norm(direction))
        self.direction = direction * (min(1, reach / length) if inverse else reach / length)
        self.line, self.step = [(0.0, self.value)], 1.0

    def _inverse_hessian(self, free: Array) -> scipy.sparse.linalg.LinearOperator | None:
        """L-BFGS's two-loop recursion. It starts from the flattest curvature, since long steps are corrected sooner."""
        moves, changes = self.moves * free, self.changes * free
        curvatures = (moves * changes).sum(axis=1)
        if not (convex := curvatures > 0).any():
            return None
        scale = float(((moves[convex] ** 2).sum(axis=1) / curvatures[convex]).max())
        return scale * scipy.optimize.LbfgsInvHessProduct(moves[convex], scale * changes[convex])

    def _line_search(self) -> None:
        """Try the minimum of a fitted parabola next, or end the line search if that is close to the best step."""
        slope, line = float(self._gradient @ np.asarray(self.direction)), self.line
        at = min(range(len(line)), key=lambda i: line[i][1])
        step, value = line[at]
        if not at:
            better = max(_parabola_minimum(slope, line[1][0], line[1][1] - self.value), 0.01 * line[1][0])
        elif at == len(line) - 1:
            better = min(_parabola_minimum(slope, step, value - self.value), 10 * step)
        else:
            (a, above_a), (c, above_c) = line[at - 1], line[at + 1]
            left = (value - above_a) / (step - a)
            curvature = ((above_c - value) / (c - step) - left) / (c - a)
            better = (a + step - left / curvature) / 2 if 0 < curvature < math.inf else step
        if better == math.inf or better in dict(line):
            better = step
        row, other = self._along(np.array([step, better]))
        if abs(better - step) > 0.1 * step and len(line) <= _TRIES and (row != other).any():
            self.step = better
        elif not at or not (self.gains or self._looks_smooth(row, step, value, slope)):  # no gain, or rugged
            self.over = True
        else:
            self._accept(row, value)

    def _looks_smooth(self, row: Array, step: float, value: float, slope: float) -> bool:
        """Whether the first line search gained what the gradient predicted, near the step that a parabola gave."""
        pointed = _parabola_minimum(slope, 1, dict(self.line)[1] - self.value)
        return value - self.value < 0.2 * self._gradient @ (row - self.row) and step > 0.3 * min(pointed, 1)

    def _accept(self, row: Array, value: float) -> None:
        self.gains.append(self.value - value)
        self.before = np.array([self.row, self._gradient])
        self.difference = float(np.clip(1e-6 * np.linalg.norm(row - self.row), 1e-9, 1e-6))
        self.row, self.values, self.direction = row, np.append(np.full(len(row), np.nan), value), None
        trails = len(self.gains) > 3 and value - self.rival > 10 * sum(self.gains[-3:])
        self.over = trails or len(self.gains) > _MEMORY + 5 * len(row)


def _parabola_minimum(slope: float, step: float, rise: float) -> float:
    """Where the parabola is lowest that starts with that slope and has risen so far at that step."""
    above = rise - slope * step
    return -slope * step * step / (2 * above) if above > 0 else math.inf
