"""Rows that are already scored, as the first rows of a new run."""

from __future__ import annotations

import logging
from typing import Any

import numpy as np

from hone_ray.codec import Array
from hone_ray.executors.evaluate import Tally, interpret
from hone_ray.journal.table import FAILED, Outcomes
from hone_ray.optimizers.config import OptimizerConfig
from hone_ray.results.result import Result
from hone_ray.space import SearchSpace

log = logging.getLogger("hone_ray")
History = tuple[Array, Outcomes]  # points, and what they gave


def read_history(history: Any, space: SearchSpace, config: OptimizerConfig) -> History | None:
    """The rows of a Result or a DataFrame that lie in the space. The others are left out, with a notice."""
    import pandas as pd

    frame = history.df if isinstance(history, Result) else history
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"history must be a Result or a DataFrame, not a {type(history).__name__}.")
    objectives = list(config.signs)
    outputs = [name for limit in space.limits for name in limit.outputs]
    for name in objectives + outputs:
        if name not in frame:
            raise ValueError(f"history has no column {name!r}; its columns are {list(frame.columns)}.")
    columns = {name: f"param_{name}" if f"param_{name}" in frame else name for name in space.names}
    points, tally, reasons = [], Tally(), []
    for row in frame.astype(object).itertuples(index=False, name=None):
        cells = {key: cell for key, cell in zip(frame.columns, row, strict=True) if cell is not pd.NA}
        params = {name: cells[column] for name, column in columns.items() if column in cells}
        try:
            point = space.encode({name: value for name, value in params.items() if not _is_nan(value)}, drop_off=True)
            if not space.feasible(point[None])[0]:
                raise ValueError("it breaks a constraint")
        except ValueError as error:
            reasons.append(str(error))
            continue
        points.append(point)
        if cells.get("status", "ok") == "ok":
            tally.answers.append(
                interpret({name: cells.get(name, np.nan) for name in objectives + outputs}, objectives, outputs)
            )
        else:
            tally.answers.append((FAILED, None, {"error": f"{cells['status']} in the history"}))
    if reasons and not points:
        raise ValueError(f"No row of history fits the search space. The first: {reasons[0]}")
    if reasons:
        log.warning(
            "%d of %d rows of history do not fit the space. The first: %s", len(reasons), len(frame), reasons[0]
        )
    tally.stamps = [np.nan] * (len(points) + 1)
    outcomes = tally.outcomes(np.arange(len(points)), len(objectives), "history")
    return (np.array(points), outcomes) if outcomes else None


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and value != value
