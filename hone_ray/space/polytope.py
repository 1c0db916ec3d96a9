"""The part of the unit box that linear equalities and inequalities leave: its nearest points, and uniform draws.

What is computed for each row uses einsum, which unlike BLAS rounds the same whatever the threads.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
import scipy

from hone_ray.codec import Array

_FLAT = 1e-9  # a polytope that is thinner than this in some direction is flat in it
_NOISE = 2e-14  # of a projection: what lies this near to a bound is on it
_GRID = 2.0**-45  # to which a projection is rounded, so that all rows beyond a corner give the same bytes
_LEAST_YIELD = 0.03  # the share of a simplex that the polytope must fill to be drawn from it
_FLIGHTS, _FLIGHT_TIME = 7, 4.0  # of one billiard walk, and the longest time of each
_SWEEPS = 30  # Metropolis steps for each column


class Polytope:
    """The x in [0, 1]^d with `rows @ x <= ends`, and with `==` for the rows that are `equal`.

    Inequalities that can only hold as equalities, such as a pair of <= and >=, become equalities. Projections stay
    `margins` short of the others, so that these hold in floats too, and strictly.

    Attributes:
        empty: whether no x is left. It then has no other attributes.
        equal: (rows,) the equalities, given or found.
        centre: (d,) that of the largest ellipsoid inside.
        axes: (d, k) of that ellipsoid, where k is what the equalities leave of d.
    """

    def __init__(self, rows: Array, ends: Array, equal: Array, margins: Array) -> None:
        count, d = rows.shape
        rows, ends = np.vstack([rows, -np.eye(d), np.eye(d)]), np.concatenate([ends, np.zeros(d), np.ones(d)])
        equal = np.append(equal, np.zeros(2 * d, bool))
        inside = _interior(rows, ends, equal)
        self.empty = inside is None
        if inside is None:
            return
        self.equal = equal[:count]
        left, sizes, right = np.linalg.svd(rows[equal])
        rank = np.count_nonzero(sizes > 1e-10)
        self._normals, self._levels = right[:rank], ends[equal] @ left[:, :rank] / sizes[:rank]
        inside = self.levelled(inside[None], np.ones((1, d)))[0]
        free = right[rank:].T
        self._pinned = np.linalg.norm(free, axis=1) < 1e-14  # the columns that are left one value
        inside[self._pinned] = np.where(inside < _NOISE, 0, np.minimum(inside, 1))[self._pinned]
        self._rows, self._ends = rows[:count][~self.equal], (ends[:count] - margins)[~self.equal]
        self._margins = margins[~self.equal]
        rows, ends = (each[~equal & (np.linalg.norm(rows @ free, axis=1) > 1e-12)] for each in (rows, ends))
        self.centre, self.axes, weights = _john_ellipsoid(rows, ends, inside, free)
        self._facets = rows @ self.axes / (ends - rows @ self.centre)[:, None]  # it is centre + axes z, facets z <= 1
        self._simplex = self._enclosing_simplex(weights) if free.shape[1] else None

    def rules(self) -> tuple[Array, Array, Array]:
        """Its rows, ends and which are equal, without the box. The equalities are independent."""
        equal = np.arange(len(self._normals) + len(self._rows)) < len(self._normals)
        return np.vstack([self._normals, self._rows]), np.append(self._levels, self._ends), equal

    def project(self, x: Array, scales: Array, passes: int = 3) -> Array:
        """The nearest points, where a step of `scales` (n, d) in a column has length 1."""
        near = self.levelled(x, scales)
        outside = ((near < -_NOISE * scales) | (near > 1 + _NOISE)).any(axis=1) | self._breaks(near)
        for row in np.flatnonzero(outside):
            near[row] = self._nearest(x[row], scales[row])
        near = self.settled(near, scales)
        # A long way, or scales that differ by many powers of ten, lose digits.
        missed = np.abs(_times(near, self._normals) - self._levels) > 1e-15 * (1 + np.abs(self._levels))
        if passes > 1 and len(rough := np.flatnonzero(self._breaks(near) | missed.any(axis=1))):
            near[rough] = self.project(near[rough], np.ones_like(near[rough]), passes - 1)
        return near

    def _breaks(self, x: Array) -> Array:
        return (_times(x, self._rows) - self._ends > self._margins / 2).any(axis=1)

    def settled(self, x: Array, scales: Array) -> Array:
        """Points that are nearly inside, exactly on the bounds that they touch and on the equalities."""
        x = np.where(x < _NOISE * scales, 0, np.where(x > 1 - _NOISE, 1, x))
        x[:, self._pinned] = self.centre[self._pinned]
        return np.clip(self.levelled(x, scales * (x > 0) * (x < 1) * ~self._pinned), 0, 1)

    def levelled(self, x: Array, scales: Array) -> Array:
        """Like `project`, for the equalities alone."""
        if not len(self._normals):
            return x.copy()
        moves = self._normals * (scales * scales)[:, None]
        gram = np.einsum("nid,jd->nij", moves, self._normals)
        gram += np.eye(len(self._normals)) * (1e-14 * scales.max(axis=1)[:, None, None] ** 2 + 1e-200)
        errors = _times(x, self._normals) - self._levels
        return x - np.einsum("ni,nid->nd", np.linalg.solve(gram, errors[..., None])[..., 0], moves)

    @cached_property
    def _half_spaces(self) -> tuple[Array, Array]:
        d = len(self.centre)
        rows = np.vstack([self._normals, -self._normals, self._rows, -np.eye(d), np.eye(d)])
        return rows, np.concatenate([self._levels, -self._levels, self._ends, np.zeros(d), np.ones(d)])

    def _nearest(self, x: Array, scales: Array) -> Array:
        """Least-distance programming by non-negative least squares (Lawson and Hanson 1974, chapter 23)."""
        rows, ends = self._half_spaces
        scaled = rows * scales
        lengths = np.sqrt(np.einsum("md,md->m", scaled, scaled))
        beyond = (np.einsum("md,d->m", rows, x) - ends) / lengths
        reach = np.linalg.norm(beyond[beyond > 0]) or 1
        system = np.vstack([-scaled.T / lengths, beyond / reach])
        weights = scipy.optimize.nnls(system, np.eye(1, len(system), len(x))[0], maxiter=100 * len(rows))[0]
        *step, last = np.einsum("dm,m->d", system, weights)
        x = np.clip(x + scales * step * (reach / max(1 - last, 1e-100)), 0, 1)
        return np.where(scales == 1, np.rint(x / _GRID) * _GRID, x)

    def draw(self, uniform: Array, rng: np.random.Generator) -> Array:
        """Uniform points. As far as a simplex allows, they are as evenly spread as the rows of `uniform` (n, d)."""
        n, k = len(uniform), self.axes.shape[1]
        if not k:
            return np.tile(self.centre, (n, 1))
        if self._simplex is None:
            return self.centre + _times(self._billiards(n, rng), self.axes)
        z = _in_simplex(self._simplex, np.column_stack([uniform, rng.random(n)])[:, : k + 1])
        missing = np.flatnonzero(~self._holds(z))
        while len(missing):
            drawn = _in_simplex(self._simplex, rng.random((len(missing) + 32, k + 1)))
            drawn = drawn[self._holds(drawn)][: len(missing)]
            z[missing[: len(drawn)]], missing = drawn, missing[len(drawn) :]
        return self.centre + _times(z, self.axes)

    def _holds(self, z: Array) -> Array:
        return _times(z, self._facets).max(axis=1) <= 1 + 1e-12

    def _enclosing_simplex(self, weights: Array) -> Array | None:
        """(k, k + 1) the corners of the simplex that its weightiest facets bound, if it fills enough of that."""
        k = self.axes.shape[1]
        slacks = np.column_stack([-self._facets, np.ones(len(self._facets))])  # times (z, 1)
        chosen = np.sort(scipy.linalg.qr(slacks.T * weights, mode="r", pivoting=True)[1][: k + 1])
        corners = np.linalg.pinv(slacks[chosen])
        if corners[k].min() < 1e-6:  # they leave it open
            return None
        corners = corners[:k] / corners[k]
        tried = _in_simplex(corners, np.random.default_rng(0).random((300, k + 1)))
        return corners if self._holds(tried).mean() >= _LEAST_YIELD else None

    @cached_property
    def _mirrors(self) -> tuple[Array, Array]:
        """By facet, the change in z and in the rates when a unit rate toward that facet is reflected."""
        turns = -2 * self._facets / (self._facets**2).sum(axis=1, keepdims=True)
        return turns, _times(turns, self._facets)

    def _billiards(self, n: int, rng: np.random.Generator) -> Array:
        """The ends of n billiard walks (Gryazina and Polyak 2014) from the centre, where the polytope is round."""
        z, (turns, new_rates) = np.zeros((n, self.axes.shape[1])), self._mirrors
        for _ in range(_FLIGHTS):
            walkers, at = np.arange(n), z.copy()
            speed, time = rng.standard_normal(z.shape), _FLIGHT_TIME * rng.random(n)
            slack, rates = 1 - _times(at, self._facets), _times(speed, self._facets)
            while len(walkers):
                urgency, each = rates / np.maximum(slack, 1e-100), np.arange(len(walkers))
                hit = urgency.argmax(axis=1)
                flown, rate = np.minimum(1 / urgency[each, hit], time)[:, None], rates[each, hit][:, None]
                at, slack, time = at + flown * speed, slack - flown * rates, time - flown[:, 0]
                speed, rates = speed + rate * turns[hit], rates + rate * new_rates[hit]
                if not (flying := time > 0).all():
                    z[walkers] = at
                    walkers, at, speed, time = walkers[flying], at[flying], speed[flying], time[flying]
                    slack, rates = slack[flying], rates[flying]
        return z

    def toward_logarithms(self, x: Array, offsets: Array, rng: np.random.Generator) -> Array:
        """Walk uniform points to the density 1 / Π(x + offsets), where a column that is linear has the offset inf.

        Each Metropolis step draws one column from its own density, on the chord that a few others leave it.
        """
        (rows, ends), logs = self._half_spaces, np.isfinite(offsets)
        rows, ends = rows[2 * len(self._normals) :], ends[2 * len(self._normals) :]
        x, slack = x.copy(), ends - _times(x, rows)
        for column, move in self._moves:
            rates = np.einsum("md,d->m", rows, move)
            rising, falling = rates > 1e-12, rates < -1e-12
            high, low = (slack[:, rising] / rates[rising]).min(axis=1), (slack[:, falling] / rates[falling]).max(axis=1)
            u, odds = rng.random((2, len(x)))
            step, others = low + u * (high - low), logs & (move != 0) & (np.arange(len(move)) != column)
            with np.errstate(all="ignore"):  # a step that rounding took past zero is NaN, and is not accepted
                if logs[column]:
                    value = x[:, column] + offsets[column]
                    step = (value + low) ** (1 - u) * (value + high) ** u - value
                growth = 1 + step[:, None] * move[others] / (x[:, others] + offsets[others])
                step = np.where((odds * growth.prod(axis=1) <= 1) & np.isfinite(step), step, 0)[:, None]
            x, slack = x + step * move, slack - step * rates
        return x

    @cached_property
    def _moves(self) -> list[tuple[int, Array]]:
        """Columns, each with a step of 1 in it that keeps the equalities by changing as few others as there are."""
        rng, (rank, d), moves = np.random.default_rng(0), self._normals.shape, []
        for column in np.tile(np.flatnonzero(~self._pinned), _SWEEPS).tolist():
            move = np.eye(1, d, column)[0]
            if rank:
                weighted = self._normals * (1 - move) * 10 ** rng.uniform(-3, 0, d)
                others = scipy.linalg.qr(weighted, mode="r", pivoting=True)[1][:rank]
                move[others] = -np.linalg.solve(self._normals[:, others], self._normals[:, column])
            moves.append((column, move))
        return moves


def _times(x: Array, rows: Array) -> Array:
    return np.einsum("nd,md->nm", x, rows)


def _in_simplex(corners: Array, uniform: Array) -> Array:
    shares = -np.log1p(-np.clip(uniform, 1e-12, 1 - 1e-16))
    return _times(shares / shares.sum(axis=1, keepdims=True), corners)


def _interior(rows: Array, ends: Array, equal: Array) -> Array | None:
    """A point as far as possible from the inequalities, or None. Those that leave no room are marked in `equal`."""
    d, exact = rows.shape[1], {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    while True:
        system, goal = np.column_stack([rows, ~equal]), -np.eye(1, d + 1, d)[0]
        rules = system[~equal], ends[~equal], system[equal], ends[equal]
        found = scipy.optimize.linprog(goal, *rules, bounds=(None, 1), options=exact)
        if not found.success or found.x[d] < -1e-12:
            return None
        if found.x[d] > _FLAT:
            return found.x[:d]
        tight = np.flatnonzero(~equal)[found.ineqlin.marginals < -1e-9]
        equal[tight], ends[tight] = True, ends[tight] - found.x[d]


def _john_ellipsoid(rows: Array, ends: Array, centre: Array, axes: Array) -> tuple[Array, Array, Array]:
    """The centre and axes of nearly the largest ellipsoid inside, and each facet's weight: about 0 unless it touches.

    Newton's steps on a weighted barrier take turns with moving each weight toward its facet's leverage.
    """
    weights = np.ones(len(rows))
    for _ in range(200 if axes.shape[1] else 0):
        facets = rows @ axes / (ends - rows @ centre)[:, None]
        whiten = np.linalg.inv(np.linalg.qr(facets * np.sqrt(weights)[:, None], mode="r"))
        axes, facets = axes @ whiten, facets @ whiten
        step, reach = -weights @ facets, (facets * facets).sum(axis=1)
        centre = centre + axes @ step / max(1, 2 * (facets @ step).max())
        if np.linalg.norm(step) < 0.5:
            if np.linalg.norm(step) < 1e-3 and reach.max() < 1.01 and weights @ np.abs(reach - 1) < 0.01:
                break
            weights = np.maximum(weights * np.sqrt(reach), 1e-6)
    return centre, axes, weights
