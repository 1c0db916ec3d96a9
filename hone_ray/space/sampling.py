"""Feasible rows of the unit cube."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from hone_ray.codec import Array
from hone_ray.errors import InfeasibleSearchSpace

if TYPE_CHECKING:
    from hone_ray.space.search_space import SearchSpace

MAX_DRAWS = 100_000
DRAWS_PER_POINT = 500
_ANCHORS = 8  # several, so that a region in several pieces is likely to have one in each
_MAX_CELLS = 1 << 20  # of one batch of draws


def find_anchors(space: SearchSpace) -> Array:
    rng = np.random.default_rng(0)
    found = _reject(space, _ANCHORS, MAX_DRAWS, rng)
    if len(found):
        return found
    broken = (space.excess(space.from_unit(rng.random((200, space.dimension)))) > 0).mean(axis=0)
    worst = np.argsort(-broken, kind="stable")[:10]
    shares = "; ".join(f"{space.constraints[i]!r} rules out {broken[i]:.0%}" for i in worst)
    errors = "".join(f" {rule.name} raised {rule.last_error}." for rule in space.functions if rule.last_error)
    raise InfeasibleSearchSpace(
        f"None of {MAX_DRAWS:,} random points meets every constraint: {shares}.{errors} "
        "Loosen a constraint, narrow the ranges round the feasible region, or give a point in it as initial_points."
    )


def spread_from(space: SearchSpace, points: Array) -> Array:
    """Anchors from feasible points. These often lie on an edge, so the anchors walk away from them."""
    unit = np.nan_to_num(space.to_unit(points), nan=0.5)
    unit = unit[space.feasible(space.from_unit(unit))]
    return _walk(space, unit, max(len(unit), _ANCHORS), np.random.default_rng(0)) if len(unit) else unit


def sample(space: SearchSpace, n: int, rng: np.random.Generator) -> Array:
    """Independent draws while they are affordable; the rest walk away from the feasible rows that are known."""
    found = _reject(space, n, DRAWS_PER_POINT * (n + 4), rng)[:n]
    if len(found) == n:
        return found
    return np.vstack([found, _walk(space, np.vstack([found, space.anchors]), n - len(found), rng)])


def pull_inside(space: SearchSpace, unit: Array, inside: Array, halvings: int = 12) -> Array:
    """Move each infeasible row of `unit` toward its feasible row of `inside`, until it is just feasible."""
    if not space.constraints:
        return unit
    broken = np.flatnonzero(~space.feasible(space.from_unit(unit)))
    if not len(broken):
        return unit
    good, bad = np.broadcast_to(inside, unit.shape)[broken], unit[broken]
    for _ in range(halvings):
        middle = (good + bad) / 2
        met = space.feasible(space.from_unit(middle))[:, None]
        good, bad = np.where(met, middle, good), np.where(met, bad, middle)
    pulled = unit.copy()
    pulled[broken] = good
    return pulled


def _reject(space: SearchSpace, n: int, draws: int, rng: np.random.Generator) -> Array:
    found = [np.empty((0, space.dimension))]
    count, size = 0, 2 * n + 8
    while count < n and draws > 0:
        unit = rng.random((min(size, draws, _MAX_CELLS // space.dimension + 1), space.dimension))
        found.append(unit[space.feasible(space.from_unit(unit))])
        count, draws, size = count + len(found[-1]), draws - len(unit), 2 * size
    return np.vstack(found)


def _walk(space: SearchSpace, known: Array, n: int, rng: np.random.Generator) -> Array:
    walkers = known[rng.integers(len(known), size=n)]
    for _ in range(10 + 2 * min(space.dimension, 20)):
        walkers = _slice_step(space, walkers, rng)
    return walkers


def _slice_step(space: SearchSpace, unit: Array, rng: np.random.Generator) -> Array:
    """Slice sampling with a shrinking box (Neal 2003), which keeps the uniform distribution on the feasible set."""
    moved, waiting = unit.copy(), np.arange(len(unit))
    low, high = np.zeros_like(unit), np.ones_like(unit)
    for _ in range(60):
        tried = rng.uniform(low, high)
        met = space.feasible(space.from_unit(tried))
        moved[waiting[met]] = tried[met]
        below = tried < unit[waiting]
        low, high, waiting = np.where(below, tried, low)[~met], np.where(below, high, tried)[~met], waiting[~met]
        if not len(waiting):
            break
    return moved
