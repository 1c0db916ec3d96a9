"""The best trade-offs between a run's objectives."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hone_ray.codec import Array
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
        _, first, group, counts = np.unique(table.first_id[ids], True, True, True)
        columns = np.hstack([values, table.excess(ids)]) if table.space.limits else values
        means = np.column_stack([np.bincount(group, column) / counts for column in columns.T])
        ids, (values, excess) = ids[first], np.hsplit(means, [len(table.signs)])
        strict = [getattr(innermost(limit), "strict", False) for limit in table.space.limits]
        feasible = np.where(strict, excess < 0, excess <= 0).all(axis=1)
    best = np.flatnonzero(feasible)[pareto.non_dominated(values[feasible] * table.signs)]
    best = best[np.lexsort((values[best] * table.signs).T[::-1])]
    return ids[best], values[best]


def hypervolume(table: Table, ids: Array, reference: Any) -> float:
    """See `Result.hypervolume`."""
    return pareto.hypervolume(front(table, ids)[1] * table.signs, _point(reference, table.objectives) * table.signs)


def _point(reference: Any, names: list[str]) -> Array:
    named = isinstance(reference, Mapping) or hasattr(reference, "keys")  # or a pandas Series
    try:
        point = np.array([reference[name] for name in names] if named else reference, float).ravel()
        if len(point) == len(names) and np.isfinite(point).all() and not (named and len(reference) > len(names)):
            return point
    except (KeyError, TypeError, ValueError):
        pass
    raise ValueError(
        f"The reference needs the worst value of interest for each of {names}, as a list or a dict of finite numbers, "
        f"not {reference!r}."
    )
