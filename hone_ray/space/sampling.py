"""Rows of the unit cube: evenly spread ones, and feasible ones given only a test of feasibility."""

from collections.abc import Callable

import numpy as np

from hone_ray.codec import Array

Allows = Callable[[Array], Array]  # from rows (n, dimension) to whether each is feasible

_MAX_CELLS = 1 << 20  # of one batch of draws


def latin_cells(n: int, dimension: int, rng: np.random.Generator) -> Array:
    """(n, dimension) the cells of a Latin hypercube: each column holds 0 to n - 1, in a random order."""
    return rng.permuted(np.tile(np.arange(n, dtype=np.int32), (dimension, 1)), axis=1).T


def pull_inside(allows: Allows, unit: Array, inside: Array, halvings: int) -> Array:
    """Move each infeasible row of `unit` toward its feasible row of `inside`, until it is just feasible."""
    broken = np.flatnonzero(~allows(unit))
    if not len(broken):
        return unit
    good, bad = np.broadcast_to(inside, unit.shape)[broken], unit[broken]
    for _ in range(halvings):
        middle = (good + bad) / 2
        met = allows(middle)[:, None]
        good, bad = np.where(met, middle, good), np.where(met, bad, middle)
    pulled = unit.copy()
    pulled[broken] = good
    return pulled


def by_rejection(allows: Allows, draw: Callable[[int], Array], dimension: int, n: int, draws: int) -> Array:
    """The feasible ones among the rows from `draw`. It stops once it has at least n, or has used up its `draws`."""
    found = [draw(0)]
    count, size = 0, 2 * n + 8
    while count < n and draws > 0:
        unit = draw(min(size, draws, _MAX_CELLS // dimension + 1))
        found.append(unit[allows(unit)])
        count, draws, size = count + len(found[-1]), draws - len(unit), 2 * size
    return np.vstack(found)


def by_walking(allows: Allows, known: Array, n: int, rng: np.random.Generator) -> Array:
    """The ends of n random walks that start at `known` feasible rows."""
    walkers = known[rng.integers(len(known), size=n)]
    for _ in range(10 + 2 * min(known.shape[1], 20)):
        walkers = _slice_step(allows, walkers, rng)
    return walkers


def _slice_step(allows: Allows, unit: Array, rng: np.random.Generator) -> Array:
    """Slice sampling with a shrinking box (Neal 2003), which keeps the uniform distribution on the feasible set."""
    moved, waiting = unit.copy(), np.arange(len(unit))
    low, high = np.zeros_like(unit), np.ones_like(unit)
    for _ in range(60):
        tried = rng.uniform(low, high)
        met = allows(tried)
        moved[waiting[met]] = tried[met]
        below = tried < unit[waiting]
        low, high, waiting = np.where(below, tried, low)[~met], np.where(below, high, tried)[~met], waiting[~met]
        if not len(waiting):
            break
    return moved
