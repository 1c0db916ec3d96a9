"""The end of a noisy run: the leaders and the method's favourites are measured, fewer of them in each round."""

from collections.abc import Callable

import numpy as np

from hone_ray.codec import Array
from hone_ray.core.ranking import rank_points
from hone_ray.core.study import Study
from hone_ray.core.table import FAVOURITE, FINAL, Table

SHARE = 0.1  # of the budget, at most
_FINALISTS = 8


def reserve(budget: int) -> int:
    """How many evaluations are kept for the finals."""
    return 0 if budget < 10 else max(2, int(min(SHARE * budget, 2 * budget**0.5)))


def next_round(
    study: Study, table: Table, total: int, left: int, workers: int, favourites: Callable[[], Array]
) -> tuple[Array, Array]:
    """The points that are measured next and their `Table.final`, when `left` of `total` evaluations remain."""
    opening = left >= total
    first_ids, _, tested = rank_points(study, table, np.arange(table.issued), singles=opening)
    if not opening and tested.any():
        first_ids = first_ids[tested]
    width = max(2, round(min(total // 2, _FINALISTS) * 4.0 ** (min(left / total, 1) - 1)))
    points = table.points[first_ids[:width]]
    if not len(points):
        return points, first_ids
    nominees = favourites()[: width // 2] if opening else points[:0]
    points = np.vstack([nominees, points])[:width]
    points = np.tile(points, (max(1, workers // len(points), total // (8 * len(points))), 1))[:left]
    final = np.full(len(points), FINAL)
    if len(nominees) and len(table.rows_at(nominees[0])) < 2:  # with more, its own rows speak for it
        final[0] = FAVOURITE
    return points, final
