"""Finding the new, feasible point with the highest score."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from hone_ray.codec import Array
from hone_ray.optimizers.bayesian.acquisition import Score
from hone_ray.optimizers.bayesian.archive import keys
from hone_ray.space import SearchSpace
from hone_ray.space.unit import filled

_DIFFERENCE = 1e-3  # the step of numerical gradients, as a share of the first step
_POLISH = 10  # iterations
_MOVED = 200  # the most ranges that one proposal climbs in: a gradient scores two rows for each


@dataclass
class Ellipsoid:
    """The rows centre + axes v, for |v| <= 1, that differ from the centre only in `columns`."""

    centre: Array  # (dimension,)
    columns: Array  # (d,)
    axes: Array  # (d, d)

    def __post_init__(self) -> None:
        lengths = (self.axes * self.axes).sum(axis=0)
        self._inverse = self.axes / lengths  # the axes are orthogonal

    def at(self, v: Array) -> Array:
        unit = np.repeat(self.centre[None], len(v), axis=0)
        unit[:, self.columns] += v @ self.axes.T
        return unit

    def distance(self, unit: Array, origin: Array | None = None) -> Array:
        """1 on the surface."""
        v = (unit - (self.centre if origin is None else origin))[..., self.columns] @ self._inverse
        return np.sqrt((v * v).sum(axis=-1))


class Candidates:
    """Keeps a proposal to the space's rules, and away from the rows with the keys in `taken`."""

    def __init__(self, space: SearchSpace, taken: Array | None = None) -> None:
        self.space, self.taken = space, np.zeros(0, np.uint64) if taken is None else np.sort(taken)

    def take(self, unit: Array) -> None:
        self.taken = np.sort(np.append(self.taken, keys(unit[None])), kind="stable")

    def weighed(self, score: Score) -> Score:
        """The score, allowing for what points cost."""
        return score

    def usable(self, unit: Array, inside: Array | None = None) -> Array:
        """The rows that are new and feasible once snapped. Infeasible ones first move toward their row of `inside`."""
        if inside is not None and self.space.rejects:
            unit = self.space.pull(filled(unit), filled(inside), 4 if len(unit) > 1 else 20)
        unit = self.space.snap(filled(unit))
        if len(self.taken):
            hashes = keys(unit)
            unit = unit[self.taken.take(self.taken.searchsorted(hashes), mode="clip") != hashes]
        return unit[self.space.allows(filled(unit))] if self.space.rejects else unit

    def random(self, rng: np.random.Generator) -> Array:
        """A uniform row: a new one, unless few are left."""
        for n in (1, 64):
            drawn = self.space.sample_unit(n, rng)
            if len(new := self.usable(drawn)):
                return new[0]
        return self.space.snap(drawn)[0]

    def near(self, parents: Array, rng: np.random.Generator) -> Array:
        """The usable ones of a mutation of each parent."""
        return self.usable(mutate(self.space, parents, rng), parents)

    def evolved(self, score: Score, unit: Array, rounds: int, rng: np.random.Generator, children: int = 20) -> Array:
        """Each round keeps the four rows with the highest scores, the best first, and adds their mutations."""
        for _ in range(rounds):
            top = unit[np.argsort(-score(unit), kind="stable")[:4]]
            unit = np.vstack([top, self.near(np.repeat(top, children, axis=0), rng)])
        return unit

    def polished(self, score: Score, start: Array, region: Ellipsoid, step: float) -> Array:
        """(0 or 1, dimension) a local maximum near `start`, with integers rounded before the last climb."""
        space, columns = self.space, region.columns
        discrete = np.isfinite(space.levels[columns])
        if not space.rejects or not discrete.any():
            start = self._climb(score, start, region, columns, step * region.axes)
        if discrete.any() and not discrete.all():
            rounded = space.snap(filled(start[None]))[0]
            start = np.where(np.isnan(start), np.nan, filled(rounded))  # the same parameters stay on
            axes = scipy.linalg.rq(region.axes[~discrete], mode="economic")[0]
            start = self._climb(score, start, region, columns[~discrete], step * axes)
        return self.usable(start[None])

    def _climb(self, score: Score, start: Array, region: Ellipsoid, columns: Array, axes: Array) -> Array:
        """A gradient costs little more than a value, since all its differences are scored in one call."""
        space, d = self.space, len(columns)
        stencil = np.vstack([np.zeros(d), _DIFFERENCE * axes.T, -_DIFFERENCE * axes.T])

        def around(v: Array) -> Array:
            unit = np.repeat(start[None], 2 * d + 1, axis=0)
            unit[:, columns] += axes @ v + stencil
            return unit

        def confined(unit: Array) -> Array:
            unit = np.minimum(np.maximum(unit, 0), 1)
            return region.centre + (unit - region.centre) / np.maximum(region.distance(unit), 1)[:, None]

        def with_slope(values: Array) -> tuple[Array, Array]:
            return values[0], (values[1 : d + 1] - values[d + 1 :]).T / (2 * _DIFFERENCE)

        if not space.constraints:
            options = {"maxiter": _POLISH, "maxfun": _POLISH + 4, "maxls": 6, "ftol": 1e-4}
            loss = lambda v: with_slope(-score(confined(around(v))))  # noqa: E731
            found = scipy.optimize.minimize(loss, np.zeros(d), jac=True, method="L-BFGS-B", options=options)
            return confined(around(found.x))[0]

        matrix, ends, equal, linear = space.linear.rules_at(filled(start))
        others = np.setdiff1d(np.arange(len(space.constraints)), linear)

        @functools.lru_cache(1)
        def slack(v: tuple[float, ...]) -> tuple[Array, Array]:
            unit = around(np.array(v))
            points = space.switch_off(space.cube.to_points(filled(unit)))
            excess = np.clip(space.excess(points)[:, others], -1e30, 1e30) if len(others) else unit[:, :0]
            walls = unit[:, columns], 1 - unit[:, columns], 1 - region.distance(unit)
            return with_slope(np.column_stack([-excess, ends - filled(unit) @ matrix.T, *walls]))

        def rule(kind: str, used: Array) -> dict[str, Any]:
            margins = 1e-5 * (used < len(others))  # keep the solution on the right side of the solver's tolerance
            return {
                "type": kind,
                "fun": lambda v: slack(tuple(v))[0][used] / norms[used] - margins,
                "jac": lambda v: slack(tuple(v))[1][used] / norms[used, None],
            }

        norms = np.linalg.norm(slack((0.0,) * d)[1], axis=1)
        used, equalities = np.flatnonzero(norms > 0), len(others) + np.flatnonzero(equal)
        rules = [rule("ineq", np.setdiff1d(used, equalities)), rule("eq", np.intersect1d(used, equalities))]
        steep = max(1.0, float(np.linalg.norm(with_slope(score(around(np.zeros(d))))[1])))
        loss = lambda v: with_slope(score(np.clip(around(v), -0.1, 1.1)) / -steep)  # noqa: E731
        options = {"maxiter": _POLISH + 5, "ftol": 1e-6}
        found = scipy.optimize.minimize(loss, np.zeros(d), jac=True, method="SLSQP", constraints=rules, options=options)
        return space.linear.settle(around(found.x)[:1])[0] if np.isfinite(found.x).all() else start


def sample_axes(d: int, rng: np.random.Generator) -> Array | slice:
    """Which of d ranges one proposal climbs in."""
    return slice(None) if d <= _MOVED else np.sort(rng.choice(d, _MOVED, replace=False))


def highest_scoring(score: Score, *groups: Array) -> Array:
    unit = np.vstack(groups)
    return unit[score(unit).argmax()]


def mutate(space: SearchSpace, parents: Array, rng: np.random.Generator) -> Array:
    """Neighbours at many distances: some ranges take a Gaussian step, and some choices are drawn again."""
    shape = parents.shape
    on = ~np.isnan(parents)
    share = (1 / np.maximum(on.sum(axis=1, keepdims=True), 2)) ** rng.random((len(parents), 1))
    step = np.maximum(0.3 * 0.03 ** rng.random((len(parents), 1)) * space.linear.widths, 0.5 / space.levels)
    moved = np.where(rng.random(shape) < share, parents + step * rng.standard_normal(shape), parents)
    redrawn = rng.random(shape) < np.minimum(0.3, 1 / max(int(space.categorical.sum()), 1))
    unit = np.where(~on | (space.categorical & redrawn), rng.random(shape), np.where(space.categorical, parents, moved))
    for columns, _ in space.subsets:  # any member may give way to any other
        unit[:, columns] += rng.normal(0, 0.15, unit[:, columns].shape)
    return np.clip(unit, 0, 1)
