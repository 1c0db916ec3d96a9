"""Which points of a noisy run are best."""

from typing import NamedTuple

import numpy as np

from hone_ray.codec import Array
from hone_ray.core.study import Study
from hone_ray.core.table import FAVOURITE, Table

CONFIRMED = 4  # values of one point whose mean must reach the threshold
_MARGIN = 1.5  # standard errors by which a point must beat the method's favourite


class RankedPoints(NamedTuple):
    """Distinct points, the best first."""

    first_ids: Array  # each one's first id
    costs: Array  # its mean
    tested: Array  # whether it is known by more than one value from the search


def evidence(table: Table, ids: Array) -> Array:
    """The successful rows in order, less any that alone took its point into the finals: it was picked for luck."""
    ids = np.sort(table.contenders(ids))
    by_point = ids[np.argsort(table.first_id[ids], kind="stable")]
    first, final = np.diff(table.first_id[by_point], prepend=-1) > 0, table.final[by_point] > 0
    lucky = (first & ~final)[:-1] & (~first & final)[1:]  # later rows must not change this, or timing would matter
    return ids[~np.isin(ids, by_point[:-1][lucky])]


def rank_points(study: Study, table: Table, ids: Array, singles: bool | None = None) -> RankedPoints:
    """The feasible points among some rows, by their mean.

    Without `singles`, one lucky value cannot beat a point that was measured again; by default that is so once there
    have been finals. The method's favourite rests on many rows nearby, so it yields only to what is measurably better.
    """
    every, ids = table.contenders(ids), evidence(table, ids)
    first_ids, first, group, counts = np.unique(
        table.first_id[ids], return_index=True, return_inverse=True, return_counts=True
    )

    def mean_of(values: Array) -> Array:  # exact if they are all equal
        return values[first] + np.bincount(group, values - values[first][group], len(first_ids)) / counts

    costs, final = table.values[ids, 0] * table.signs[0], table.final[ids]
    tamed = _tamed(costs, final > 0)
    means, scores = mean_of(costs), mean_of(tamed)
    tested = np.bincount(group, 1 + final, len(first_ids)) > 1
    feasible = _within_limits(table, ids, group, counts)
    if singles is None:
        singles = not (final.any() or tested[first_ids < study.imported].any())
    # From -1 to 3: at the threshold, ahead of the favourite, the favourite, tested, untested.
    tier = np.zeros(len(first_ids), int) if singles else np.where(tested, 2, 3)
    if not singles and len(nominated := group[(final == FAVOURITE) & feasible[group]]):
        favourite = nominated[-1]
        # In the shortest finals only the lucky values show the noise, and they overstate it.
        noise = (
            _deviation(tamed, group)
            if (counts > 1).any()
            else _deviation(table.values[every, 0], table.first_id[every])
        )
        error = noise * np.sqrt(1 / counts + 1 / counts[favourite])
        tier[tested & (scores + _MARGIN * error < scores[favourite])], tier[favourite] = 0, 1
    if study.config.threshold is not None:
        tier[(counts >= CONFIRMED) & (means <= study.config.threshold * table.signs[0])] = -1
    order = np.lexsort((means, scores, tier))
    order = order[feasible[order]]
    return RankedPoints(first_ids[order], means[order], tested[order])


def _tamed(costs: Array, rows: Array) -> Array:
    """The costs, with outliers among some rows moved to Tukey's fences, so that one of them cannot decide."""
    low, high = np.quantile(costs[rows], [0.25, 0.75]) if rows.any() else (0, 0)
    reach = 1.5 * (high - low)
    return np.where(rows, np.clip(costs, low - reach, high + reach), costs) if reach else costs


def _within_limits(table: Table, ids: Array, group: Array, counts: Array) -> Array:
    """Which points meet each limit on average, with a margin that is wide for few rows.

    Leaders lie at the limits, where a point that is beyond one is easily measured inside it by luck.
    """
    met = np.ones(len(counts), bool)
    for excess in table.excess(ids).T if table.space.limits else ():
        met &= np.bincount(group, excess, len(counts)) + 2 * _deviation(excess, group) <= 0
    return met


def _deviation(values: Array, group: Array) -> float:
    """The standard deviation of one point's values, pooled over the points that were measured again; else 0."""
    counts = np.bincount(group)
    means = np.bincount(group, values) / np.maximum(counts, 1)
    used = (np.isfinite(means) & (counts > 1))[group]
    scatter = values[used] - means[group[used]]
    freedom = len(scatter) - len(np.unique(group[used]))
    with np.errstate(over="ignore"):
        return float(np.sqrt(scatter @ scatter / max(freedom, 1)))
