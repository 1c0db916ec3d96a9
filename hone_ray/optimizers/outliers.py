"""Keeps very bad values from hiding the differences between good ones."""

import numpy as np
import scipy

from hone_ray.codec import Array

_CLIFF = 30  # a penalty lies this many times as far above the other values as those are spread


def penalties(values: Array, nearby: bool = False) -> Array:
    """(n,) which values only stand for "this point is no good", such as 1e6 or the largest float. NaN is none.

    They are the highest values, nearly equal, and far above at least three others. There may be several such levels.

    A model of the rows `nearby` the best one is spoilt by any step, and loses little by a false alarm. So there, a
    highest value also counts if no other repeats, and so does a minority of unequal values above a much higher cliff.
    """
    halves = np.sort(values[np.isfinite(values)]) / 2  # so that no difference overflows
    levels = distinct = np.unique(halves)
    if nearby and 3 < len(levels) == halves.searchsorted(levels[-1]) + 1 < len(halves):
        levels = levels[:-1]
    while len(levels) > 3:
        below, above, reach = levels[2:-1] - levels[0], levels[-1] - levels[3:], np.diff(levels[2:]) / _CLIFF
        cliffs = (below < reach) & (above < reach)
        if nearby:
            minority = 2 * np.arange(3, len(levels)) > len(distinct)
            cliffs |= minority & (below < reach / _CLIFF) & (above / _CLIFF**2 < reach)
        if not cliffs.any():
            break
        levels = levels[: 3 + np.flatnonzero(cliffs)[-1]]
    return np.isfinite(values) & (values / 2 > levels.max(initial=-np.inf))


def worse_half_ranked(values: Array) -> Array:
    """Values above the median are replaced by rank with a normal tail that is as wide as the better half. NaN stays.

    The idea is Vizier's (Song et al. 2024). The better half keeps its units, and so do known variances.
    """
    small = values / 8  # so that nothing overflows
    known = np.sort(small[~np.isnan(small)])
    if not len(known) or known[0] == (middle := np.median(known)):
        return values
    depth = middle - known[0]
    spread = depth * np.sqrt(np.mean(((middle - known[known <= middle]) / depth) ** 2))
    ranks = (known.searchsorted(small) + known.searchsorted(small, "right")) / (2 * len(known))
    tail = middle + spread * scipy.special.ndtri(np.minimum(ranks, 0.999))
    return np.where(small > middle, 8 * np.minimum(tail, np.finfo(float).max / 8), values)
