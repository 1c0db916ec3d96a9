"""What the loop knows of one shard."""

from typing import Any

import numpy as np

from hone_ray import codec
from hone_ray.codec import Array

Positions = slice | Array  # of entries in a ledger: the oldest ones, or any


@codec.state
class Counters:
    steps: int = 0
    proposed: int = 0
    since_exchange: int = 0  # rows told
    stale: int = 0  # grows with repeats, and shrinks with new points
    waiting: bool = False  # it has nothing to propose until it is told more
    cursor: Any = None
    message: Any = None  # from the exchange, not yet delivered


@codec.state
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

    def update(self, told: Positions, ids: Array, memo: Array) -> None:
        if isinstance(told, slice) and told.stop == len(self.ids):
            self.ids, self.memo = ids, memo
            return
        kept = self.without(told)
        self.ids, self.memo = np.concatenate([self.ids[kept], ids]), np.concatenate([self.memo[kept], memo])


def foreign(n: int, memo_size: int) -> Array:
    """The memo of rows that a shard did not propose."""
    return np.full((n, memo_size), np.nan)
