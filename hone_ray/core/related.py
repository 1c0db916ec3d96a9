"""What a run keeps of a related run: a sample of its rows, placed in this run's unit cube and ranked."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from hone_ray import codec
from hone_ray.codec import Array

MAX_RUNS, MAX_ROWS = 200, 100  # related runs, and the rows that are kept of each


@dataclass(frozen=True, eq=False)
class RelatedRun:
    name: str
    rows: int  # how many finished rows the run had
    columns: Array  # (c,) those of this run's columns that it varied too
    unit: Array  # (m, c) beyond 0 or 1 where it lay outside the range; NaN for off, or a choice that this run lacks
    ranks: Array  # (m, objectives) from 0 for the best row to 1; NaN for an objective that it lacks

    def dump(self) -> dict[str, Any]:
        return codec.encode(vars(self))

    @classmethod
    def load(cls, data: dict[str, Any], dimension: int, objectives: int) -> RelatedRun:
        run = cls(*(codec.decode(data[key]) for key in cls.__dataclass_fields__))
        if not (
            (type(run.name), type(run.rows)) == (str, int)
            and (run.columns.dtype.kind, run.unit.dtype.kind, run.ranks.dtype.kind) == ("i", "f", "f")
            and run.ranks.shape == (len(run.unit), objectives)
            and run.unit.shape[1:] == run.columns.shape
            and np.isin(run.columns, np.arange(dimension)).all()
        ):
            raise ValueError("a related run does not fit the space")
        return run
