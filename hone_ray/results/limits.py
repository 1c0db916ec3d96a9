"""How rows stand to the limits on outputs."""

from typing import Any, NamedTuple

import numpy as np

from hone_ray.codec import Array
from hone_ray.core.limits import margins
from hone_ray.core.table import Table
from hone_ray.space.programs import Program, run, text_of
from hone_ray.space.rules import Constraint, innermost


class Limit(NamedTuple):
    """A limit as an engineer writes it, with what is measured on the left."""

    measured: Program
    relation: str
    bound: Program

    @classmethod
    def of(cls, limit: Constraint) -> "Limit":
        comparison: Any = innermost(limit)
        equal = "" if comparison.strict else "="
        if any(kind == "output" for kind, _ in comparison.smaller):
            return cls(comparison.smaller, f"<{equal}", comparison.larger)
        return cls(comparison.larger, f">{equal}", comparison.smaller)

    @property
    def name(self) -> str:
        return _text(self.measured)

    @property
    def formula(self) -> str:
        """Of the bound; empty if that is a number."""
        return "" if all(kind not in ("parameter", "output") for kind, _ in self.bound) else _text(self.bound)

    def sides(self, table: Table, ids: Array) -> tuple[float, float]:
        """What was measured and its bound, as means over some rows."""

        def read(kind: str, item: Any) -> Any:
            if kind == "parameter":
                return table.space.numbers(item, table.points[ids])
            return item if kind == "number" else table.measured(item, ids)

        with np.errstate(all="ignore"):
            return float(np.mean(run(self.measured, read))), float(np.mean(run(self.bound, read)))


def _text(program: Program) -> str:
    return text_of(tuple(("parameter" if kind == "output" else kind, item) for kind, item in program))


def closest(table: Table, ids: Array) -> Array:
    """Successful rows, from the one that comes closest to all limits. The rows of one point count by their mean.

    Each limit's margin is taken in units of its own median size, so that no limit's units matter.
    """
    total, group = np.zeros(len(ids)), np.unique(table.first_id[ids], return_inverse=True)[1]
    for column in margins(table, ids).T:
        sizes = np.abs(column[np.isfinite(column) & (column != 0)])
        with np.errstate(all="ignore"):
            means = (np.bincount(group, column) / np.bincount(group))[group]
            total += np.fmin(np.maximum(means, 0) / (np.median(sizes) if len(sizes) else 1), 1e100)
    return ids[np.lexsort((ids, table.values[ids, 0] * table.signs[0], total))]
