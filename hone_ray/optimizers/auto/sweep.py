"""A global search along each axis, for an objective that is a sum of one term for each parameter.

Six rows test whether it is. Every other row differs from the base in one column, so that all axes are searched at once
and their best values can be joined. An axis takes a parabolic step where one promises a gain, and otherwise halves the
interval that needs the least curvature to hide one (Brent-STEP; Baudiš and Pošík 2015).
"""

from __future__ import annotations

import numpy as np

from hone_ray.codec import Array, state
from hone_ray.space import SearchSpace

_JOINED, _PROBE = -1, -2  # tags: the axes' best values joined, and probe 0 (probe 1 is -3). Others are axes.
_INTERACTION = 1e-3  # effects count as additive while their interaction is below this share of them
_SMOOTH, _LEAST, _MOST = 30, 100, 500  # rows for each axis: if all show one basin; else the least and the most


@state
class Sweep:
    base: Array
    probes: Array  # (6, dimension): the base, a far row, and two pairs of rows that each take half of its columns
    probed: Array  # (6,) their values, NaN until told
    places: list[Array]  # for each axis, the coordinates that were evaluated, in order
    values: list[Array]
    joined: Array  # the last row of best values that was told
    told: int = 0
    gained: int = 0  # `told` when an axis last found a better basin
    refuted: bool = False  # by a row of best values that was not as good as their sum
    over: bool = False

    @property
    def additive(self) -> bool:
        """Whether the probes that have been told leave it open that the columns' effects add up.

        A half without any effect shows nothing: it may lie on a plateau, or all that matters may be in the other.
        """
        base, *others = self.probed.tolist()
        total, *parts = (value / 8 - base / 8 for value in others)
        pairs = zip(parts[::2], parts[1::2], strict=True)
        interacts = any(0 in (a, b) or abs(a + b - total) > _INTERACTION * min(abs(a), abs(b)) for a, b in pairs)
        return not (interacts or self.refuted or np.inf in self.probed)

    @classmethod
    def start(cls, base: Array, rng: np.random.Generator) -> Sweep:
        d = len(base)
        far, halves = rng.random(d), [rng.permutation(d) < d // 2 for _ in range(2)]
        parts = [np.where(half ^ flip, far, base) for half in halves for flip in (False, True)]
        return cls(base, np.array([base, far, *parts]), np.full(6, np.nan), list(base[:, None]), [], base)

    def propose(
        self, space: SearchSpace, n: int, pending: Array, tags: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Rows of the unit cube and their tags, given those that are pending. No rows means that it waits for them."""
        if not self.values:
            wanted = np.setdiff1d(np.flatnonzero(np.isnan(self.probed)), _PROBE - tags)[:4]
            return self.probes[wanted], _PROBE - wanted
        d, rows, new_tags = len(self.base), [], []
        n = max(n, d // 48)  # a call looks at every axis, so with many it has to serve many rows
        best = np.array([places[values.argmin()] for places, values in zip(self.places, self.values, strict=True)])
        if _JOINED not in tags and (best != self.joined).any() and rng.random() < n / (d + 1):
            rows, new_tags = [best], [_JOINED]
        waiting: list[list[float]] = [[] for _ in range(d)]
        for row, axis in zip(pending[tags >= 0], tags[tags >= 0].astype(int), strict=True):
            waiting[axis].append(row[axis])
        counts = np.array([len(places) + len(more) for places, more in zip(self.places, waiting, strict=True)], float)
        counts[counts >= space.levels] = np.inf
        while len(rows) < n:
            axis = int(counts.argmin())
            row = self.base.copy()
            row[axis] = self._next(space, axis, waiting[axis], rng)
            waiting[axis].append(row[axis])
            counts[axis] += 1
            rows.append(row)
            new_tags.append(axis)
        return np.array(rows), np.array(new_tags, float)

    def _next(self, space: SearchSpace, axis: int, waiting: list[float], rng: np.random.Generator) -> float:
        x, y = self.places[axis], self.values[axis] / 2 - self.values[axis].min() / 2
        span = y.max() or 1
        y, rounding = y / span, 1e-14 * abs(self.values[axis].min()) / span

        def snapped(places: Array) -> Array:
            if np.isinf(space.levels[axis]):
                return places
            rows = np.where(np.arange(len(self.base)) == axis, places[:, None], self.base)
            return space.snap(rows)[:, axis]

        known = np.union1d(x, waiting)
        low, high = snapped(np.array([0.0, 1.0]))
        if known[0] > low + 1e-9 or known[-1] < high - 1e-9:
            return low if known[0] > low + 1e-9 else high
        if len(x) > 2 and (len(x) + len(waiting)) % 8:
            vertex, lowest = _parabolas(x, y)
            vertex = snapped(vertex)
            lowest[np.isin(vertex, known)] = np.inf
            if len(lowest) and lowest.min() < -rounding - 1e-20:
                return float(vertex[lowest.argmin()])
        depth = np.sqrt(np.interp(known, x, y) + 1e-5)
        middles = snapped(known[:-1] + np.diff(known) / 2)
        ease = np.where(np.isin(middles, known), 0, np.diff(known) / (depth[:-1] + depth[1:]))
        return float(middles[ease.argmax()]) if ease.any() else rng.random()

    def _adds_up(self, row: Array, value: float) -> bool:
        base = self.probed.item(0) / 2
        effects = [
            np.interp(x, places, values / 2) - base
            for x, places, values in zip(row, self.places, self.values, strict=True)
        ]
        gain = sum(map(float, effects))
        return abs(value / 2 - base - gain) <= _INTERACTION * abs(gain) + 1e-10 * abs(base)

    def tell(self, space: SearchSpace, rows: Array, tags: Array, values: Array) -> None:
        """`values` are inf for rows that failed."""
        for row, tag, value in zip(rows, tags.astype(int).tolist(), values.tolist(), strict=True):
            self.told += 1
            if tag <= _PROBE:
                self.probed[_PROBE - tag] = value
                if not np.isnan(self.probed).any():
                    self.values = list(np.full((len(row), 1), self.probed[0]))
            elif tag == _JOINED:
                self.joined, self.refuted = row, self.refuted or not self._adds_up(row, value)
            elif row[tag] not in (places := self.places[tag]):
                known, at = self.values[tag], int(places.searchsorted(row[tag]))
                if value < known.min() and abs(row[tag] - places[known.argmin()]) > 0.01:
                    self.gained = self.told
                self.places[tag] = np.insert(places, at, row[tag])
                self.values[tag] = np.insert(known, at, known.max() if value == np.inf else value)
        smooth, least, most = (6 + np.minimum(space.levels + 2, each).sum() for each in (_SMOOTH, _LEAST, _MOST))
        enough = self.told >= min(max(least, 2 * self.gained), most)
        self.over = bool(not self.additive or enough or (self.told >= smooth and all(map(_one_basin, self.values))))


def _parabolas(x: Array, y: Array) -> tuple[Array, Array]:
    """The place and the value of the minimum of a parabola through each dip."""
    slopes = np.diff(y) / np.diff(x)
    dips = np.flatnonzero((slopes[:-1] < 0) & (slopes[1:] >= 0))
    bends = (slopes[dips + 1] - slopes[dips]) / (x[dips + 2] - x[dips])
    vertices = (x[dips] + x[dips + 1] - slopes[dips] / bends) / 2
    return vertices, y[dips + 1] - bends * (vertices - x[dips + 1]) ** 2


def _one_basin(values: Array) -> bool:
    """Whether an axis falls to its lowest value and then rises, but for rounding."""
    at, slack = values.argmin(), 1e-12 * np.abs(values).min()
    return all((side[1:] >= side[:-1] - slack).all() for side in (values[at:], values[at::-1]))
