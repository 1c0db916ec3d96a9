"""The best rows among some."""

import numpy as np

from hone_ray.codec import Array
from hone_ray.core.ranking import rank_points
from hone_ray.core.study import Study
from hone_ray.core.table import OK, Table
from hone_ray.optimizers import pareto


def leaders(study: Study, table: Table, ids: Array, n: int) -> Array:
    """The n best of some finished rows, the best first; with several objectives, at least all of their front.

    Where points are judged by their means, each has one row: its latest.
    """
    costs, feasible = table.values[ids] * table.signs, table.penalty[ids] == 0
    if len(table.signs) > 1:
        score = np.full(len(ids), np.inf)
        if feasible.any():
            score[feasible] = pareto.ranks(costs[feasible])
        return ids[np.lexsort((ids, score, table.penalty[ids]))[: max(n, np.count_nonzero(score == 0) * bool(n))]]
    best = ids[np.lexsort((ids, costs[:, 0], ~feasible * table.penalty[ids], table.status[ids] != OK))]
    if study.averages and len(ids):
        ranked = rank_points(study, table, table.order[: table.finished]).first_ids
        succeeded = np.sort(table.contenders(ids))
        latest = dict(zip(table.first_id[succeeded].tolist(), succeeded.tolist(), strict=True))
        means = [latest[first] for first in ranked[np.isin(ranked, list(latest))][:n].tolist()]
        best = np.concatenate([np.array(means, int), best[~np.isin(table.first_id[best], ranked)]])
    return best[:n]
