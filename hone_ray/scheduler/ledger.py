"""What the scheduler knows of one shard."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hone_ray.codec import Array
from hone_ray.core.limits import margins
from hone_ray.core.residuals import RESIDUALS, behind
from hone_ray.core.table import OUTPUT, PRUNED, Table
from hone_ray.optimizers.base import Told

Positions = slice | Array  # of entries in a ledger: the oldest ones, or any


@dataclass(slots=True)
class Counters:
    """The journal holds these under their names."""

    steps: int = 0
    proposed: int = 0
    since_exchange: int = 0  # rows told
    stale: int = 0  # grows with repeats, and shrinks with new points
    waiting: bool = False  # it has nothing to propose until it is told more
    cursor: Any = None
    message: Any = None  # from the exchange, not yet delivered


@dataclass(slots=True)
class Untold:
    """The entries that a shard has not been told, oldest first. A repeat has the id of the row that it repeats."""

    ids: Array
    memo: Array

    def without(self, told: Positions) -> Positions:
        """The positions of the other entries."""
        if isinstance(told, slice):
            return slice(told.stop, None)
        kept = np.ones(len(self.ids), bool)
        kept[told] = False
        return kept

    def told(self, table: Table, positions: Positions) -> Told | None:
        """Some finished entries, as a method gets them."""
        ids = self.ids[positions]
        if not len(ids):
            return None
        costs = table.values.take(ids, axis=0) * table.signs
        told = Told(ids, table.points.take(ids, axis=0), costs, table.penalty[ids], self.memo[positions])
        if table.moved:  # the method did not propose these
            told.memo = np.where([[id in table.moved] for id in ids.tolist()], np.nan, told.memo)
        if np.count_nonzero(told.penalty):
            costs[np.isinf(told.penalty)] = np.inf
            pruned = table.status[ids] == PRUNED
            told.pruned = pruned if pruned.any() else None
        if table.space.limits:
            told.excess = margins(table, ids)
        if OUTPUT + RESIDUALS in table.extras:
            told.residuals = behind(table.extras[OUTPUT + RESIDUALS][ids], told.values)
        if "variance" in table.extras:
            told.variances = table.numbers("variance", ids)
        if table.contexts.shape[1]:
            told.contexts = table.contexts[ids]
        return told

    def update(self, told: Positions, ids: Array, memo: Array) -> None:
        if isinstance(told, slice) and told.stop == len(self.ids):
            self.ids, self.memo = ids, memo
            return
        kept = self.without(told)
        self.ids, self.memo = np.concatenate([self.ids[kept], ids]), np.concatenate([self.memo[kept], memo])


class Event(NamedTuple):
    """A step that was applied, as the journal needs it."""

    shard: int
    told: Positions
    ids: Array  # of the entries that it added
    memo: Array
    message: Any


class Save(NamedTuple):
    """A shard between two steps."""

    steps: int
    untold: Untold
    state: Any  # encoded
    summary: dict[str, Any]


def empty_memo(n: int, memo_size: int) -> Array:
    """The memo of rows that a shard did not propose."""
    return np.full((n, memo_size), np.nan)
