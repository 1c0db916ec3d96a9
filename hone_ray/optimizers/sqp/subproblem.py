"""The step that is best on the models, within a trust region of radius 1."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from hone_ray.codec import Array
from hone_ray.optimizers.sqp.models import Models

_TOLERANCE = 1e-10  # of the solver
_DAMPINGS = np.logspace(-22, 2, 49)
_GIVE = 0.1  # a step that cannot reach the limits gives up this share of its way toward them, for the objective
_CAUTION = 0.05  # the most that a step stays within a limit, as a share of its length


@dataclass
class Subproblem:
    """A step also keeps `walls @ v <= ends`. Only the first `soft` limits may be broken; the others are constraints.

    Each limit is divided by its slope, so that it is a distance, whatever its units.
    """

    models: Models
    walls: Array
    ends: Array
    soft: int
    noisy: bool

    def __post_init__(self) -> None:
        origin = np.zeros(self.models.dimension)
        self.start, self.gradients = self.models.values(origin), self.models.gradients(origin)
        self.slopes = np.linalg.norm(self.gradients, axis=1) + 1e-6 * abs(self.start) + 1e-150

    def distances(self, v: Array) -> Array:
        """(limits,) about how far a step is beyond each."""
        return self.models.values(v)[1:] / self.slopes[1:]

    def distance(self, v: Array, soft: bool = False) -> float:
        """Beyond the furthest limit; with `soft`, of those that are no constraints."""
        return float(self.distances(v)[: self.soft if soft else None].max(initial=0))

    def solve(self, origin: Array, basis: Array) -> Array:
        """The best `origin + basis @ w` with |w| <= 1, or the one that comes nearest to the limits.

        As in Byrd and Omojokun's method, it first finds how near it can come.
        """
        if not basis.shape[1]:
            return origin
        w: Array = np.zeros(basis.shape[1])
        before, soft = self.distance(origin), np.arange(len(self.start) - 1) < self.soft
        if before > 0:
            w = self._minimize(origin, basis, w, soft * 0.0, None)
        left = self.distance(origin + basis @ w)
        turn, scale = self._conditioned(basis)
        basis, w = basis @ turn, np.linalg.solve(turn, w)
        if left > 10 * _TOLERANCE:
            return origin + basis @ self._minimize(origin, basis, w, -(left + _GIVE * (before - left)) * soft, scale)
        w = self._minimize(origin, basis, w, soft * 0.0, scale)
        caution = self._caution(v := origin + basis @ w)
        if (beyond := (self.distances(v) + caution).max(initial=0)) > 0:
            inside = origin + basis @ self._minimize(origin, basis, w, caution, scale)
            return inside if (self.distances(inside) + caution).max() < beyond else v
        return v

    def _caution(self, v: Array) -> Array:
        """How far to stay within each limit: by its model's error, but no further than the middle of a band."""
        error, noise = self.models.errors(v) / self.slopes[1:]
        caution = np.minimum(error, _CAUTION * np.linalg.norm(v)) + 2 * self.noisy * noise + 10 * _TOLERANCE
        normals, room = self.gradients[1:] / self.slopes[1:, None], -self.distances(v)
        widths = np.where(normals @ normals.T < -0.9999, room[:, None] + room, np.inf).min(axis=1, initial=np.inf)
        return np.minimum(caution, 0.4 * widths) * normals.any(axis=1)

    def multipliers(self, v: Array) -> Array:
        """(limits,) Lagrange's, at a solution."""
        length, found = np.linalg.norm(v), np.zeros(len(self.start) - 1)
        gradients = self.models.gradients(v) / self.slopes[:, None]
        if (active := self.distances(v) > -2 * _CAUTION * length - 1e-8).any():
            normals = [gradients[1:][active], self.walls[self.walls @ v > self.ends - 1e-6], v[None] * (length > 0.99)]
            weights = scipy.optimize.lsq_linear(np.vstack(normals).T, -gradients[0], (0, 1e3), "bvls").x
            found[active] = weights[: active.sum()]
        return found * self.slopes[0] / self.slopes[1:]

    def _conditioned(self, basis: Array) -> tuple[Array, float]:
        """A change of basis and a unit of the objective, in which SLSQP's first step is Levenberg and Marquardt's."""
        models = self.models
        if not models.squares:
            return np.eye(basis.shape[1]), self.slopes[0]
        jacobian = models.jacobian(np.zeros(len(basis)))[: models.terms] @ basis
        sizes, turn = np.linalg.eigh(2 * jacobian.T @ jacobian)
        pulls = self.gradients[0] @ basis @ turn
        damped = np.maximum(sizes, 0) + _DAMPINGS[:, None] * (sizes[-1] + np.linalg.norm(pulls)) + 1e-300
        curvatures = damped[(np.linalg.norm(pulls / damped, axis=1) <= 1).argmax()]
        scale = max(pulls @ (pulls / curvatures), 1e-300)
        return turn * np.clip(np.sqrt(scale / curvatures), 1e-12, 1), scale

    def _minimize(self, origin: Array, basis: Array, w: Array, caution: Array, scale: float | None) -> Array:
        """The objective in units of `scale` or, with None, a last variable that bounds the distances to the limits."""
        near, n = self.distances(origin) + caution > -5, len(w)
        slack = np.ones(int(scale is None))
        soft = (np.arange(len(near)) < self.soft)[near, None] * slack
        walls, ends, lengths = self.walls @ basis, self.ends - self.walls @ origin, (basis * basis).sum(axis=0)
        normals, k = np.zeros((len(soft) + len(walls) + 1, n + len(slack))), len(soft)
        normals[:k, n:], normals[k:-1, :n] = soft, -walls
        values, gradients = (_remembered(each, origin, basis) for each in (self.models.values, self.models.gradients))
        caution, slopes = caution[near], self.slopes[1:][near]

        def room(x: Array) -> Array:
            limits = soft @ x[n:] - values(x)[1:][near] / slopes - caution
            return np.concatenate([limits, ends - walls @ x[:n], [1 - lengths @ x[:n] ** 2]])

        def room_slopes(x: Array) -> Array:
            normals[:k, :n], normals[-1, :n] = -gradients(x)[1:][near] @ basis / slopes[:, None], -2 * lengths * x[:n]
            return normals

        def loss(x: Array) -> tuple[float, Array]:
            if scale is None:
                return 10 * x[n], np.append(np.zeros(n), 10)
            return values(x)[0] / scale, gradients(x)[0] @ basis / scale

        found = scipy.optimize.minimize(
            loss,
            np.append(w, slack * self.distance(origin)),
            jac=True,
            method="SLSQP",
            bounds=[(None, None)] * n + [(0, None)] if scale is None else None,
            constraints={"type": "ineq", "fun": room, "jac": room_slopes},
            options={"maxiter": 40, "ftol": _TOLERANCE},
        ).x[:n]
        return found / max(1, np.sqrt(lengths @ found**2)) if np.isfinite(found).all() else w


def _remembered(function: Callable[[Array], Array], origin: Array, basis: Array) -> Callable[[Array], Array]:
    """A function of steps as one of the solver's variables, which asks twice at each."""
    known: dict[bytes, Array] = {}

    def at(x: Array) -> Array:
        if (key := x.tobytes()) not in known:
            known[key] = function(origin + basis @ x[: basis.shape[1]])
        return known[key]

    return at
