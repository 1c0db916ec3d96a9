"""The values that pruned rows would probably have ended with."""

from bisect import bisect_left
from operator import itemgetter

import numpy as np

from hone_ray.codec import Array
from hone_ray.core.table import PRUNED, Table

_MOST_STEPS, _MOST_PEERS = 32, 500  # at which rows are compared, and with how many others at each


def final_costs(table: Table, ids: Array, column: int) -> Array:
    """(n,) each successful row's value, and an estimate for each pruned row, in the sign that makes lower better.

    Last reports cannot be compared across steps, as all curves fall. So a pruned row keeps its rank among the rows that
    went further: if it was in the middle of their reports at its last step, it gets the middle of their final costs.
    """
    sign, pruned = table.signs[column], table.status[ids] == PRUNED
    costs = table.values[ids, column] * sign
    if not pruned.any():
        return costs
    curves = table.extras["curve"][ids]
    ends = np.array([curve[-1][0] if curve else -1 for curve in curves], float)
    steps = np.unique(ends[pruned])
    if len(steps) > _MOST_STEPS:
        steps = np.unique(np.quantile(ends[pruned], np.linspace(0, 1, _MOST_STEPS), method="lower"))

    def reports(rows: Array, step: float) -> Array:
        at = [bisect_left(curve, step, key=itemgetter(0)) for curve in curves[rows]]
        if column:
            metrics, name = table.extras["metrics"][ids[rows]], table.objectives[column]
            return sign * np.array([each[i][name] for each, i in zip(metrics, at, strict=True)])
        return sign * np.array([curve[i][1] for curve, i in zip(curves[rows], at, strict=True)])

    known = ~pruned
    for step in steps[::-1].tolist():  # from the last, so that rows pruned later serve as peers
        rows, peers = np.flatnonzero(~known & (ends >= step)), np.flatnonzero(known & (ends >= step))
        peers = peers[:: len(peers) // _MOST_PEERS + 1]
        if len(peers):
            costs[rows] = _same_rank(reports(rows, step), reports(peers, step), costs[peers])
        known[rows] = True
    return costs


def _same_rank(reports: Array, early: Array, final: Array) -> Array:
    """Maps the quantiles of `early` to those of `final`, and goes on in a straight line beyond the worst."""
    # Some objectives return the largest float as a penalty, which leaves no room for arithmetic.
    reports, early, final = (np.clip(each, -1e100, 1e100) for each in (reports, np.sort(early), np.sort(final)))
    slope = np.ptp(final) / max(np.ptp(early), 1e-100) if np.ptp(early) and np.ptp(final) else 1
    last = np.append(early[1:] > early[:-1], True)  # of equal reports, such as an accuracy that is still at chance
    return np.interp(reports, early[last], final[last]) + slope * np.maximum(reports - early[-1], 0)
