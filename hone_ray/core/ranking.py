"""Which points of a noisy run are best.

Such a run ends with finals, which measure its leading points again, and also the method's favourite: the point that
the method itself takes for the optimum, such as the mean of CMA-ES.
"""

from typing import NamedTuple

import numpy as np

from hone_ray.codec import Array
from hone_ray.core.limits import margins
from hone_ray.core.study import Study
from hone_ray.core.table import FAVOURITE, Table

CONFIRMED = 4  # values of one point whose mean must reach the threshold
_MARGIN = 1.5  # standard errors by which a point must beat the method's favourite
# The tiers, from the best. A point's mean decides only within its tier.
_REACHED_THRESHOLD, _BEATS_FAVOURITE, _IS_FAVOURITE, _TESTED, _UNTESTED = range(5)


class RankedPoints(NamedTuple):
    """Distinct points, the best first."""

    first_ids: Array  # the id of each point's first row
    costs: Array  # the point's mean, in the sign that makes lower better
    tested: Array  # whether the point has several values, or one from the finals


def evidence(table: Table, ids: Array) -> Array:
    """The successful rows that count toward their points' means, in the order of their ids.

    If one value alone took a point into the finals, that value is left out, because it was probably lucky.
    """
    ids = np.sort(table.contenders(ids))
    by_point = ids[np.argsort(table.first_id[ids], kind="stable")]
    is_first = np.diff(table.first_id[by_point], prepend=-1) > 0
    in_finals = table.final[by_point] > 0
    # Only a point's first two rows decide. If later rows could, the result would depend on when they finish.
    lucky = (is_first & ~in_finals)[:-1] & (~is_first & in_finals)[1:]
    return ids[~np.isin(ids, by_point[:-1][lucky])]


def rank_points(study: Study, table: Table, ids: Array, singles: bool | None = None) -> RankedPoints:
    """The feasible points among some rows, by tier and then by mean.

    With `singles`, a point with a single value competes on equal terms with the tested ones. By default it does so
    until the run, or its history, has tested a point. The favourite rests on many rows nearby, so only a point that is
    clearly better ranks above it.
    """
    rows = evidence(table, ids)
    first_ids, first_row, group, counts = np.unique(
        table.first_id[rows], return_index=True, return_inverse=True, return_counts=True
    )

    def mean_by_point(values: Array) -> Array:
        first = values[first_row]  # as an offset, it makes the mean of equal values exact
        return first + np.bincount(group, values - first[group], len(counts)) / counts

    costs, final = table.values[rows, 0] * table.signs[0], table.final[rows]
    clipped = _clip_outliers(costs, final > 0)
    means, clipped_means = mean_by_point(costs), mean_by_point(clipped)
    tested = counts > 1
    tested[group[final > 0]] = True
    feasible = _within_limits(table, rows, group, counts)
    if singles is None:
        singles = not (final.any() or tested[first_ids < study.imported].any())

    tier = np.where(tested | singles, _TESTED, _UNTESTED)
    favourites = group[(final == FAVOURITE) & feasible[group]]
    if len(favourites) and not singles:
        favourite = favourites[-1]
        if (counts > 1).any():
            noise = _deviation(clipped, group)
        else:  # in the shortest finals only the lucky values show the noise, and they overstate it
            with_lucky = table.contenders(ids)
            noise = _deviation(table.values[with_lucky, 0], table.first_id[with_lucky])
        standard_error = noise * np.sqrt(1 / counts + 1 / counts[favourite])
        clearly_better = clipped_means + _MARGIN * standard_error < clipped_means[favourite]
        tier[tested & clearly_better] = _BEATS_FAVOURITE
        tier[favourite] = _IS_FAVOURITE
    if study.config.threshold is not None:
        reached = means <= study.config.threshold * table.signs[0]
        tier[reached & (counts >= CONFIRMED)] = _REACHED_THRESHOLD

    order = np.lexsort((means, clipped_means, tier))  # the last key counts first
    order = order[feasible[order]]
    return RankedPoints(first_ids[order], means[order], tested[order])


def _clip_outliers(costs: Array, in_finals: Array) -> Array:
    """The costs, with those of the finals clipped to Tukey's fences, so that one outlier cannot pick the winner."""
    low, high = np.quantile(costs[in_finals], [0.25, 0.75]) if in_finals.any() else (0, 0)
    reach = 1.5 * (high - low)
    return np.where(in_finals, np.clip(costs, low - reach, high + reach), costs) if reach else costs


def _within_limits(table: Table, ids: Array, group: Array, counts: Array) -> Array:
    """Which points meet each limit on average, with a margin that is wide for few rows.

    The best points often lie close to a limit, where noise can make an infeasible point look feasible.
    """
    met = np.ones(len(counts), bool)
    for excess in margins(table, ids).T if table.space.limits else ():
        met &= np.bincount(group, excess, len(counts)) + 2 * _deviation(excess, group) <= 0
    return met


def _deviation(values: Array, group: Array) -> float:
    """The standard deviation of one point's values, pooled over the points that were measured again; else 0."""
    counts = np.bincount(group)
    means = np.bincount(group, values) / np.maximum(counts, 1)
    used = (np.isfinite(means) & (counts > 1))[group]
    residuals = values[used] - means[group[used]]
    degrees_of_freedom = len(residuals) - len(np.unique(group[used]))
    with np.errstate(over="ignore"):
        return float(np.sqrt(residuals @ residuals / max(degrees_of_freedom, 1)))
