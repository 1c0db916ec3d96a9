"""A global search along each axis, for an objective that is a sum of one term for each parameter.

Five rows test whether it is. Every other row differs from the base in one column, so that all axes are searched at once
and their best values can be joined. An axis takes a parabolic step where one promises a gain, and otherwise halves the
interval that needs the least curvature to hide one (Brent-STEP; Baudiš and Pošík 2015).
"""

from __future__ import annotations

import numpy as np

from hone_ray.codec import Array, state
from hone_ray.space import SearchSpace

PROBE, JOINED = -1, -2  # the tags of rows that are not on an axis; the others carry their column
_INTERACTION = 1e-3  # of the effects, up to which they count as adding up
_LEAST, _MOST = 100, 500  # rows for each axis


@state
class Sweep:
    base: Array
    value: float  # at the base
    probes: Array  # (5, dimension): a far row, and two pairs of rows that each take half of its columns
    probed: Array  # (5,) their values, NaN until told
    places: list[Array]  # for each axis, in order
    values: list[Array]
    joined: Array  # the last row of best values that was told
    told: int = 0
    gained: int = 0  # `told` when an axis last found a better basin
    over: bool = False

    @property
    def additive(self) -> bool:
        """Whether the probes that have been told leave it open that the columns' effects add up."""
        whole, *parts = (value / 8 - self.value / 8 for value in self.probed.tolist())
        pairs = zip(parts[::2], parts[1::2], strict=True)
        interacts = any(abs(a + b - whole) > _INTERACTION * min(abs(a), abs(b)) for a, b in pairs)
        return not interacts and np.inf not in self.probed


def start(base: Array, value: float, rng: np.random.Generator) -> Sweep:
    d = len(base)
    far, halves = rng.random(d), [rng.permutation(d) < d // 2 for _ in range(2)]
    probes = np.array([far, *(np.where(half ^ flip, far, base) for half in halves for flip in (False, True))])
    return Sweep(base, value, probes, np.full(5, np.nan), list(base[:, None]), list(np.full((d, 1), value)), base)


def propose(
    sweep: Sweep, space: SearchSpace, n: int, pending: Array, tags: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """n rows of the unit cube and their tags, given those that are pending."""
    d, rows, new_tags = len(sweep.base), [], []
    best = np.array([places[values.argmin()] for places, values in zip(sweep.places, sweep.values, strict=True)])
    if not sweep.told and not len(tags):
        rows, new_tags = list(sweep.probes), [PROBE] * 5
    elif JOINED not in tags and (best != sweep.joined).any() and rng.random() < n / (d + 1):
        rows, new_tags = [best], [JOINED]
    waiting = [list(pending[tags == axis, axis]) for axis in range(d)]
    counts = np.array([len(places) + len(more) for places, more in zip(sweep.places, waiting, strict=True)], float)
    counts[counts >= space.levels] = np.inf
    while len(rows) < n:
        axis = int(counts.argmin())
        row = sweep.base.copy()
        row[axis] = _next(sweep, space, axis, waiting[axis], rng)
        waiting[axis].append(row[axis])
        counts[axis] += 1
        rows.append(row)
        new_tags.append(axis)
    return np.array(rows), np.array(new_tags, float)


def _next(sweep: Sweep, space: SearchSpace, axis: int, waiting: list[float], rng: np.random.Generator) -> float:
    x, y = sweep.places[axis], sweep.values[axis] / 2 - sweep.values[axis].min() / 2
    y = y / (y.max() or 1)

    def snapped(places: Array) -> Array:
        if np.isinf(space.levels[axis]):
            return places
        rows = np.where(np.arange(len(sweep.base)) == axis, places[:, None], sweep.base)
        return space.to_unit(space.from_unit(rows))[:, axis]

    known = np.union1d(x, waiting)
    low, high = snapped(np.array([0.0, 1.0]))
    if known[0] > low + 1e-9 or known[-1] < high - 1e-9:
        return low if known[0] > low + 1e-9 else high
    if not waiting and len(x) > 2 and len(x) % 8:
        slopes = np.diff(y) / np.diff(x)
        dips = np.flatnonzero((slopes[:-1] < 0) & (slopes[1:] >= 0))
        curvature = (slopes[dips + 1] - slopes[dips]) / (x[dips + 2] - x[dips])
        vertex = (x[dips] + x[dips + 1] - slopes[dips] / curvature) / 2
        lowest, vertex = y[dips + 1] - curvature * (vertex - x[dips + 1]) ** 2, snapped(vertex)
        lowest[np.isin(vertex, x)] = np.inf
        if len(dips) and lowest.min() < -1e-13:
            return float(vertex[lowest.argmin()])
    depth = np.sqrt(np.interp(known, x, y) + 1e-5)
    middles = snapped(known[:-1] + np.diff(known) / 2)
    ease = np.where(np.isin(middles, known), 0, np.diff(known) / (depth[:-1] + depth[1:]))
    return float(middles[ease.argmax()]) if ease.any() else rng.random()


def tell(sweep: Sweep, space: SearchSpace, rows: Array, tags: Array, values: Array) -> None:
    """`values` are inf for rows that failed."""
    for row, tag, value in zip(rows, tags.astype(int).tolist(), values.tolist(), strict=True):
        sweep.told += 1
        if tag == PROBE:
            gaps = np.where(np.isnan(sweep.probed), np.abs(sweep.probes - row).sum(axis=1), np.inf)
            sweep.probed[gaps.argmin()] = value
        elif tag == JOINED:
            sweep.joined = row
        elif row[tag] not in (places := sweep.places[tag]):
            known, at = sweep.values[tag], int(places.searchsorted(row[tag]))
            if value < known.min() and abs(row[tag] - places[known.argmin()]) > 0.01:
                sweep.gained = sweep.told
            sweep.places[tag] = np.insert(places, at, row[tag])
            sweep.values[tag] = np.insert(known, at, known.max() if value == np.inf else value)
    least, most = (5 + np.minimum(space.levels + 2, rows).sum() for rows in (_LEAST, _MOST))
    sweep.over = not sweep.additive or bool(sweep.told >= min(max(least, 2 * sweep.gained), most))
