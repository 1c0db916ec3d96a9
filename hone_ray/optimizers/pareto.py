"""Fronts of several objectives. `costs` is always (n, objectives), finite, and minimized."""

from types import ModuleType

import numpy as np

from hone_ray.codec import Array

# By objectives, the most rows whose exact hypervolume takes a few seconds. No signal interrupts it.
_EXACT_ROWS = {4: 100_000, 5: 10_000, 6: 1000, 7: 250, 8: 120, 9: 70, 10: 50}


def _moocore() -> ModuleType:
    import moocore  # only runs with several objectives pay for the import

    return moocore


def non_dominated(costs: Array) -> Array:
    """(n,) whether no other row is at least as good in every objective and better in one. Equal rows all count."""
    return _moocore().is_nondominated(costs, keep_weakly=True).astype(bool)


def ranks(costs: Array) -> Array:
    """(n,) 0 on the front, 1 on the front of the other rows, and so on."""
    return _moocore().pareto_rank(costs)


def hypervolume(costs: Array, reference: Array) -> float:
    """The volume that a front dominates up to `reference`; an estimate if the exact one is out of reach."""
    costs = costs[(costs < reference).all(axis=1)]
    n, objectives = costs.shape
    if objectives <= 3 or n <= _EXACT_ROWS.get(objectives, 15):
        return float(_moocore().hypervolume(costs, ref=reference))
    spans, rays = reference - costs.min(axis=0), int(np.clip(5e9 / costs.size, 1 << 12, 1 << 20))
    return float(_moocore().hv_approx((costs - reference) / spans, ref=0, nsamples=rays) * spans.prod())


def contributions(costs: Array, reference: Array) -> Array:
    """(n,) the volume that each row of a front alone dominates. Slow beyond three objectives."""
    return _moocore().hv_contributions(costs, ref=reference)


def normalized(costs: Array) -> Array:
    """Each objective scaled to run from 0 to 1; 0 where it is constant."""
    halves = costs / 2  # so that no difference overflows
    low, span = halves.min(axis=0), np.ptp(halves, axis=0)
    return (halves - low) / np.where(span > 0, span, 1)


def crowding(costs: Array) -> Array:
    """(n,) how far apart each row's neighbours on a front are (Deb et al. 2002); inf at the ends."""
    order = np.argsort(costs, axis=0, kind="stable")
    ordered = np.take_along_axis(normalized(costs), order, axis=0)
    gaps = np.full(costs.shape, np.inf)
    gaps[1:-1] = ordered[2:] - ordered[:-2]
    return np.bincount(order.ravel(), np.where(ordered[-1] > 0, gaps, 0).ravel(), len(costs))
