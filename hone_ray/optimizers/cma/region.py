"""Keeps a Gaussian over the unit cube, and its rows, within what a search space allows."""

import math
from statistics import NormalDist

import numpy as np

from hone_ray.codec import Array
from hone_ray.optimizers.cma.gaussian import Gaussian
from hone_ray.space import SearchSpace

WIDEST_FULL = 100  # parameters, beyond which only the diagonal is learned by default
_OVERHANG = 2.0  # standard deviations by which a mean may lie outside the cube
_NARROWEST, _WIDEST = 1e-15, 0.4  # standard deviations
_REDRAWS = 4, 16, 64  # draws for each row that still breaks a constraint


class Region:
    """A row outside the cube is evaluated at the nearest point inside, so a bound is reached exactly.

    The same goes for the space's linear constraints.
    """

    def __init__(self, space: SearchSpace, diagonal: bool | None = None) -> None:
        self.space = space
        self.full = space.dimension <= WIDEST_FULL if diagonal is None else not diagonal
        self._discrete = bool(np.isfinite(space.levels).any())
        # From the middle of a cell, one draw in 2n + 4 still reaches a neighbour.
        self._cells = 0.5 / NormalDist().inv_cdf(1 - 1 / (4 * space.dimension + 8))

    def as_evaluated(self, rows: Array) -> Array:
        """Rows after clipping, rounding and conditions."""
        if self._discrete or self.space.tests or self.space.linear:
            return self.space.locate(self.space.from_unit(rows))
        return np.minimum(np.maximum(rows, 0), 1)

    def first_mean(self, starts: Array) -> Array:
        """The first starting point, else the middle of the cube or a feasible row near it."""
        return self.space.locate(starts[:1])[0] if len(starts) else self.pull(self.space.middle)[0]

    def gaussian(self, mean: Array, step: float | Array) -> Gaussian:
        gaussian = Gaussian.around(mean, step * self.space.linear.widths, self.full)
        gaussian.mean, gaussian.scale = self.confine(gaussian.mean, gaussian.scale)
        return gaussian

    def confine(self, mean: Array, scale: Array) -> tuple[Array, Array]:
        """A mean and standard deviations from which the inside of the cube, and the next integer, are in reach."""
        least: float | Array = _NARROWEST
        if self._discrete:
            least += self._cells * self.space.cube.to_next_cell(mean[None])[0]
        scale = np.maximum(np.minimum(scale, _WIDEST), least)
        if linear := self.space.linear:
            level, inside = linear.level(mean[None])[0], linear.project(mean[None])[0]
            mean = inside + (level - inside) * _OVERHANG / max(np.abs((level - inside) / scale).max(), _OVERHANG)
        if _inside(mean):
            return mean, scale
        return np.minimum(np.maximum(mean, -_OVERHANG * scale), 1 + _OVERHANG * scale), scale

    def demote_outside(self, rows: Array, means: Array, gaussian: Gaussian) -> Array | slice:
        """An index that reorders ranked rows: the further a row lies outside the cube, the more ranks it loses.

        Outside, the objective is flat, so the spread there would never shrink and a way back along a narrow valley
        would never be seen. Distances count from a mean that is outside too, which leaves it on its bound.
        """
        if self.space.linear:
            beyond, overhang = self._beyond(rows), self._beyond(np.atleast_2d(means))
            distance = (np.abs(beyond - overhang) * (np.abs(beyond) > 1e-13)).dot(1 / gaussian.scale)
        elif _inside(rows):
            return slice(None)
        else:
            edge = np.where(np.abs(means - 0.5) > 0.5, means, rows > 0.5)
            distance = (np.abs(rows - edge) * (np.abs(rows - 0.5) > 0.5)).dot(1 / gaussian.scale)
        strength = min(0.2, 0.05 + 0.05 * math.log10(gaussian.condition)) * len(rows)
        return (np.arange(len(rows)) + strength * distance).argsort(kind="stable")

    def _beyond(self, rows: Array) -> Array:
        return rows - np.clip(self.space.linear.project(rows), 0, 1)

    def pull(self, rows: Array, refuge: Array | None = None) -> Array:
        """Move rows toward `refuge`, or else toward any feasible row, until they meet the constraints."""
        if not self.space.constraints or self.space.allows(rows).all():
            return rows
        if refuge is None or not self.space.allows(refuge[None])[0]:
            refuge = self.space.anchors[0]
        return self.space.pull(rows, refuge, halvings=30)

    def make_feasible(
        self, rows: Array, means: Array, gaussian: Gaussian, refuge: Array | None, rng: np.random.Generator
    ) -> Array:
        """Draw each row that breaks a constraint again about its mean. The last resort is `pull`."""
        if not self.space.constraints:
            return rows
        rows, means = rows.copy(), np.broadcast_to(means, rows.shape)
        broken = np.flatnonzero(~self.space.allows(rows))
        for tries in _REDRAWS:
            if not len(broken):
                return rows
            offsets = gaussian.unwhiten(rng.standard_normal((len(broken) * tries, rows.shape[1])))
            drawn = means[broken].repeat(tries, axis=0) + offsets
            met = self.space.allows(drawn).reshape(-1, tries)
            rows[broken] = drawn[tries * np.arange(len(broken)) + met.argmax(axis=1)]
            broken = broken[~met.any(axis=1)]
        rows[broken] = self.pull(rows[broken], refuge)
        return rows


def _inside(rows: Array) -> bool:
    return not np.count_nonzero(np.floor(rows))
