"""Rows that are already scored, as the first rows of a new run.

`sources` makes a DataFrame of what was given, of a CSV file through `sheets` and `decimals`. `columns` names each
column's role, with `tuners` for other libraries' tables. `values` reads the cells, and `rows` keeps those that fit.
"""

from dataclasses import dataclass
from typing import Any

from hone_ray.codec import Array
from hone_ray.journal.table import Outcomes, Table
from hone_ray.optimizers.config import OptimizerConfig
from hone_ray.run.seen import Seen
from hone_ray.space import SearchSpace


@dataclass(frozen=True)
class History:
    points: Array  # (n, dimension)
    outcomes: Outcomes
    contexts: Array  # (n, context_size)
    final: Array  # (n,) as in the table, so that the winner of an earlier run's finals stays the best
    rejected: Array  # (m, dimension) trials that broke a constraint of Optuna, or that Ray Tune did not finish

    def __len__(self) -> int:
        return len(self.points)

    def fill(self, table: Table) -> None:
        """Make these the rows of an empty table."""
        size, wanted = self.contexts.shape[1], table.contexts.shape[1]  # a run by hand has 0 until its first ask
        if wanted and wanted != size:
            raise ValueError(f"This run's contexts have {wanted} numbers each, and those of history have {size}.")
        twins = Seen(table.space).add(self.points, 0, every_row=True)
        table.issue(self.points, self.contexts if wanted else None, twins, self.final)
        table.finish(self.outcomes)


def read_history(history: Any, space: SearchSpace, config: OptimizerConfig, contextual: bool = False) -> History | None:
    """The rows whose scores belong to points of the space. A notice counts the others."""
    from hone_ray.run.history.rows import read_rows  # pandas is slow to import

    return read_rows(history, space, config, contextual)
