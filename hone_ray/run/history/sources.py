"""What `history=` may be, as a Result or a DataFrame."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from hone_ray.optimizers.config import OptimizerConfig
from hone_ray.results.result import Result
from hone_ray.run.history.columns import score_names
from hone_ray.run.history.sheets import read_sheet
from hone_ray.space import SearchSpace

_SHEETS, _OTHER_TABLES = (".csv", ".tsv", ".txt"), (".xlsx", ".xls", ".ods", ".parquet")


def open_history(history: Any, space: SearchSpace, config: OptimizerConfig) -> Result | pd.DataFrame:
    if isinstance(history, Result | pd.DataFrame):
        return history
    scores = score_names(space, config.signs)
    if isinstance(history, str | os.PathLike):
        path = Path(history).expanduser()
        if path.suffix.lower() in _OTHER_TABLES:
            raise ValueError(f"{path}: history reads CSV files and stored runs. Save this table as CSV.")
        return read_sheet(path, space, scores) if path.suffix.lower() in _SHEETS else Result.load(path)
    rows: list[Any] = list(history) if isinstance(history, Iterable) and not isinstance(history, Mapping) else [None]
    if not all(isinstance(row, Mapping) for row in rows):
        raise TypeError(
            "history must be a Result, a DataFrame, the path of a CSV file or a stored run, or a list of rows such "
            f"as {{{space.names[0]!r}: ..., {scores[0]!r}: ...}}, not {history!r:.80}."
        )
    # As objects, so that None, True and 1 stay apart, and differ from a key that is left out.
    names = dict.fromkeys(name for row in rows for name in row)
    return pd.DataFrame({name: pd.Series([row.get(name, pd.NA) for row in rows], dtype=object) for name in names})
