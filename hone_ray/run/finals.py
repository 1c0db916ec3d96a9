"""The end of a noisy run: the leaders are measured again, fewer of them in each round."""

import numpy as np

from hone_ray.codec import Array
from hone_ray.journal.table import Table

SHARE = 0.1  # of the budget


def reserve(budget: int) -> int:
    """How many evaluations are kept for the finals."""
    return 0 if budget < 10 else max(2, int(SHARE * budget))


def next_round(table: Table, total: int, left: int, workers: int) -> Array:
    """The ids of the rows whose points are measured next, when `left` of `total` evaluations remain."""
    twins, means, counts = table.means(np.arange(table.issued))
    if not len(twins):
        return twins
    if left < total and (counts > 1).any():
        twins, means = twins[counts > 1], means[counts > 1]
    width = max(2, round(min(total // 2, 64) * 8.0 ** (min(left / total, 1) - 1)))
    leaders = twins[np.argsort(means, kind="stable")[:width]]
    return np.tile(leaders, max(1, workers // len(leaders), total // (8 * len(leaders))))[:left]
