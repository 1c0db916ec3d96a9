"""A curve for each of the strongest features.

A search leaves only a few rows far from its optimum. A tree can cut such a row off along any feature, and so credits
features by chance. A curve has to fit all rows, which only the right feature can.
"""

import numpy as np

from hone_ray.codec import Array

_MOST_FEATURES, _CANDIDATES = 3, 10
_GAIN = 0.7  # a feature joins if it brings the error down to this share
_ENOUGH = 0.3  # the curves are used only if together they bring the error down to this share
_CENTRES, _WIDTH, _RIDGE = np.linspace(0, 1, 9), 0.15, 1e-2


class Trend:
    """A sum of curves, one for each feature that clearly lowers the leave-one-out error."""

    def __init__(self, features: Array, costs: Array) -> None:
        """`features` (n, d) lie in the unit cube, or at -1 where they are off. `costs` (n,) have a mean of 0."""
        self._chosen: list[int] = []
        self._jumps = np.array([_jump(column, costs) for column in features.T])
        self._weights, error = _fit(self._basis(features, []), costs)
        flat, bar = self._weights, _ENOUGH * error
        candidates = list(range(features.shape[1]))
        while candidates and len(self._chosen) < _MOST_FEATURES:
            fits = {at: _fit(self._basis(features, [*self._chosen, at]), costs) for at in candidates}
            best, *candidates = sorted(fits, key=lambda at: fits[at][1])[:_CANDIDATES]
            if not fits[best][1] < _GAIN * error:
                break
            self._chosen.append(best)
            self._weights, error = fits[best]
        if error > bar:  # curves would then take credit for interactions and for the other features
            self._chosen, self._weights = [], flat

    def __call__(self, features: Array) -> Array:
        return self._basis(features, self._chosen) @ self._weights

    def _basis(self, features: Array, chosen: list[int]) -> Array:
        """A constant and, for each chosen feature, a parabola, bumps along its axis, and one jump."""
        columns = features[:, chosen]
        line = np.where(columns < 0, 0, 2 * columns - 1)  # bumps alone cannot predict the outermost rows
        bumps = np.exp(-0.5 * ((columns[:, :, None] - _CENTRES) / _WIDTH) ** 2).reshape(len(features), -1)
        return np.hstack([np.ones((len(features), 1)), line, line**2, bumps, columns > self._jumps[chosen]])


def _jump(column: Array, costs: Array) -> float:
    """Between which neighbours along a feature the cost changes most, as where training begins to diverge."""
    order = np.argsort(column, kind="stable")
    at = np.abs(np.diff(costs[order])).argmax()
    return float(column[order[at : at + 2]].mean())


def _fit(basis: Array, costs: Array) -> tuple[Array, float]:
    """Ridge regression's weights, and its mean absolute error on each row when that row is left out."""
    solved = basis @ np.linalg.inv(basis.T @ basis + _RIDGE * np.eye(basis.shape[1]))
    weights = costs @ solved
    return weights, float(np.mean(np.abs(costs - basis @ weights) / (1 - (solved * basis).sum(axis=1))))
