"""The best trade-offs between a run's objectives."""

from typing import Any

import numpy as np

from hone_ray.codec import Array
from hone_ray.core.limits import margins, owners
from hone_ray.core.table import Table
from hone_ray.optimizers import pareto
from hone_ray.space.rules import innermost


def front(table: Table, ids: Array) -> tuple[Array, Array]:
    """The ids of the feasible rows that no other dominates, best first in the first objective, and their values.

    A point that was measured several times counts once, under its first id, with the means of its values and limits.
    """
    ids = np.sort(table.contenders(ids))
    values, feasible = table.values[ids], table.penalty[ids] == 0
    if (table.first_id[ids] != ids).any():
        _, first, group = np.unique(table.first_id[ids], return_index=True, return_inverse=True)
        columns = np.hstack([values, margins(table, ids)]) if table.space.limits else values
        means = np.column_stack([np.bincount(group, column) / np.bincount(group) for column in columns.T])
        ids = ids[first]
        values, excess = np.hsplit(means, [len(table.signs)])
        strict = [getattr(innermost(table.space.limits[i]), "strict", False) for i in owners(table.space)]
        feasible = np.where(strict, excess < 0, excess <= 0).all(axis=1)
    best = np.flatnonzero(feasible)[pareto.non_dominated(values[feasible] * table.signs)]
    best = best[np.lexsort((values[best] * table.signs).T[::-1])]
    return ids[best], values[best]


def hypervolume(table: Table, ids: Array, reference: Any) -> float:
    """See `Result.hypervolume`."""
    names, costs = table.objectives, front(table, ids)[1] * table.signs
    named = hasattr(reference, "keys")  # a dict or a pandas Series
    try:
        point = np.array([reference[name] for name in names] if named else reference, float).ravel()
    except (KeyError, TypeError, ValueError):
        point = np.zeros(0)
    if len(point) != len(names) or not np.isfinite(point).all() or (named and len(reference) > len(names)):
        raise ValueError(
            f"The reference needs the worst value of interest for each of {names}, as a list or a dict of finite "
            f"numbers, not {reference!r}."
        )
    return pareto.hypervolume(costs, point * table.signs)
