"""A trust region within a search space: which steps it allows, and the rows that they lead to."""

from __future__ import annotations

import numpy as np
import scipy

from hone_ray.codec import Array
from hone_ray.space import SearchSpace
from hone_ray.space.sampling import pull_inside
from hone_ray.space.unit import filled


class Region:
    """A step v, of length at most 1, adds `axes @ v` to the `columns` of the centre. Every step keeps the equalities.

    Attributes:
        cells: (columns,) the distance between a stepped range's values; 0 for a continuous one.
        stepping: (columns,) the stepped ranges whose next value is in reach. The others stay as they are.
        basis: of the steps that leave those others alone.
        linear: the positions of the constraints that `walls` stands for.
    """

    def __init__(self, space: SearchSpace, centre: Array, shape: Array) -> None:
        self.space, self.centre, self.columns = space, centre, space.movable(centre)
        self._origin = filled(centre)
        rules, ends, equal, self.linear = space.linear.rules_at(self._origin)
        self._rules, self._room = rules[~equal][:, self.columns], (ends - rules @ self._origin)[~equal]
        self.turn = _null_space(rules[equal][:, self.columns] @ shape)
        self.axes = shape @ self.turn
        self._inverse = np.linalg.pinv(self.axes).T
        self.cells = space.cube.to_next_cell(self._origin[None])[0, self.columns]
        self.stepping = (self.cells > 0) & (np.linalg.norm(self.axes, axis=1) > 0.6 * self.cells)
        self.basis = _null_space(self.axes[(self.cells > 0) & ~self.stepping])

    def holds(self, unit: Array) -> Array:
        """(n,) which rows have the centre's choices, and the same parameters on."""
        return self.space.same_choices(unit, self.centre)

    def steps_to(self, unit: Array) -> Array:
        return (filled(unit) - self._origin)[:, self.columns] @ self._inverse

    def is_near(self, unit: Array) -> bool:
        """Whether one row is within a few steps."""
        return bool(self.holds(unit)[0] and np.linalg.norm(self.steps_to(unit)) < 3)

    def _at(self, steps: Array) -> Array:
        unit = np.repeat(self._origin[None], len(steps), axis=0)
        unit[:, self.columns] += steps @ self.axes.T
        return unit

    def excess(self, step: Array) -> Array:
        """(constraints,) at a step."""
        return self.space.excess(self.space.from_unit(self._at(step[None])))[0]

    def rows_at(self, steps: Array, inside: Array | None = None) -> Array:
        """Rounded and feasible. A row that breaks a constraint moves toward `inside`, or else the centre."""
        unit, space = self._at(steps), self.space
        if space.rejects:
            unit = pull_inside(space.allows, unit, self._origin if inside is None else inside, 10)
        return space.snap(unit)

    def walls(self, fence: Array) -> tuple[Array, Array]:
        """`walls @ v <= ends`: the bounds and linear constraints in reach, and the rows of `fence`, which end at 1."""
        at, cells = self._origin[self.columns], self.cells / 2
        walls = np.vstack([self.axes, -self.axes, self._rules @ self.axes, fence])
        ends = np.concatenate([1 - at - cells, at - cells, self._room, np.ones(len(fence))]).clip(0)
        lengths = np.linalg.norm(walls, axis=1)
        near = (ends < 2 * lengths) & (lengths > 1e-9 * np.linalg.norm(self.axes))
        return walls[near] / lengths[near, None], ends[near] / lengths[near]

    def roundings(self, step: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Steps that set the stepped ranges to values near those of `step`, and a basis of the steps that keep them."""
        stepped = self.cells > 0
        unit = self._at(np.array([step, 0 * step, step, step, step]))
        unit[2:, self.columns] += self.cells * self.stepping * rng.uniform(-0.5, 0.5, (3, len(self.cells)))
        moves = self.space.to_unit(self.space.cube.to_points(unit)) - self._origin
        moves = np.unique(moves[:, self.columns[stepped]], axis=0)
        return moves @ np.linalg.pinv(self.axes[stepped]).T, _null_space(self.axes[stepped])

    def probes(
        self, doubt: Array, around: Array, length: float, n: int, pending: Array, rng: np.random.Generator
    ) -> Array:
        """Up to n rows near a step that say most about the gradients there, given the pending rows."""
        doubt = self.basis @ self.basis.T @ doubt
        directions = np.vstack([self.basis.T, np.linalg.svd(doubt)[0].T[: self.basis.shape[1]]])
        steps = np.vstack([length * directions, (self.cells[:, None] * self._inverse)[self.stepping]])
        unit = self.rows_at(steps := around + np.vstack([steps, -steps]))
        if self.space.constraints:  # in a corner, most steps lead outside both ways
            inward = self.steps_to(self.space.anchors[rng.integers(len(self.space.anchors), size=1)])
            inward = inward @ self.basis @ self.basis.T
            inward *= length / max(float(np.linalg.norm(inward)), length)
            unit = np.vstack([unit, self.rows_at((inward + steps) / 2, filled(self.rows_at(inward / 2)))])
        unit = unit[self.holds(unit)]
        errors, chosen = (self.steps_to(np.vstack([unit, pending])) - around) @ doubt / length**2, []
        for row in range(len(unit), len(errors)):
            errors = _after_seeing(errors, errors[row])
        errors, odds = errors[: len(unit)], rng.uniform(1, 1.01, len(unit))
        odds[: self.basis.shape[1]] *= 1.2  # among near equals, those along the region's axes come first
        for _ in range(min(n, len(unit))):
            chosen.append(row := int((odds * np.linalg.norm(errors, axis=1)).argmax()))
            errors, odds[row] = _after_seeing(errors, errors[row]), 0
        return unit[chosen]


def _after_seeing(errors: Array, seen: Array) -> Array:
    """Rows whose lengths are standard deviations, once one of them is measured with a variance of 1."""
    size = np.sqrt(1 + seen @ seen)
    return errors - np.outer(errors @ seen, seen) / (size * (size + 1))


def fence(succeeded: Array, failed: Array, rng: np.random.Generator) -> Array:
    """(0 or 1, d) a plane `fence @ v = 1` that parts two sets of steps, if there is one.

    It has the widest margin in a random metric, so that steps along it try the directions that are still open. That is
    least-distance programming by non-negative least squares (Lawson and Hanson 1974, chapter 23).
    """
    tilt = np.eye(d := failed.shape[1]) + rng.normal(0, 0.7 / np.sqrt(d), (d, d))
    succeeded, failed = succeeded @ tilt, failed @ tilt
    rows = np.vstack([np.insert(failed, 0, -10, axis=1), -np.insert(succeeded, 0, -10, axis=1)])
    system = np.vstack([rows.T, np.ones(len(rows))])
    weights, miss = scipy.optimize.nnls(system, np.eye(len(system))[-1], maxiter=100 * len(rows))
    plane = weights @ rows
    return plane[None, 1:] @ tilt.T / (10 * plane[0]) if miss > 1e-5 and plane[0] > 0 else failed[:0]


def _null_space(rows: Array) -> Array:
    return scipy.linalg.null_space(rows, 1e-10) if rows.size else np.eye(rows.shape[1])
