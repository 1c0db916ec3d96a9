"""Rows that are already scored, as the first rows of a new run."""

from dataclasses import dataclass

from hone_ray.codec import Array
from hone_ray.core.table import Outcomes


@dataclass(frozen=True)
class History:
    points: Array  # (n, dimension)
    outcomes: Outcomes
    contexts: Array  # (n, context_size)
    final: Array  # (n,) as in the table, so that the winner of an earlier run's finals stays the best
    rejected: Array  # (m, dimension) trials that broke a constraint of Optuna, or that Ray Tune did not finish

    def __len__(self) -> int:
        return len(self.points)
