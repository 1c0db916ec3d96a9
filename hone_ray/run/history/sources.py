"""What `history=` may be, as a Result or a DataFrame."""

import codecs
import itertools
import json
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from hone_ray.optimizers.config import OptimizerConfig
from hone_ray.results.result import Result
from hone_ray.run.history.places import about
from hone_ray.run.history.sheets import check_size, read_sheet
from hone_ray.run.history.tuners import tune_table
from hone_ray.space import SearchSpace


def open_history(history: Any, space: SearchSpace, config: OptimizerConfig) -> Result | pd.DataFrame:
    objectives = list(config.signs)
    if isinstance(history, str | os.PathLike):
        history = _open_file(Path(history).expanduser(), space, objectives)
    for name, direction in history.objectives.items() if isinstance(history, Result) else ():
        if name in objectives and (direction == "maximize") != (config.signs[name] < 0):
            raise ValueError(
                f"history was run to {direction} {name!r}, and this run does the opposite. If that is meant, pass "
                f"history=result.df, with the sign of {name!r} turned if the objective has turned it."
            )
    if isinstance(history, Result | pd.DataFrame):
        return history
    if hasattr(history, "get_dataframe"):
        return tune_table(history)
    rows: list[Any] = list(history) if isinstance(history, Iterable) and not isinstance(history, Mapping) else [None]
    if not all(isinstance(row, Mapping) for row in rows):
        raise TypeError(
            "history must be a Result, a DataFrame, the path of a CSV file or a stored run, or a list of rows such "
            f"as {{{space.names[0]!r}: ..., {objectives[0]!r}: ...}}, not {history!r:.80}."
        )
    return _table(rows)


def _table(rows: list[Any]) -> pd.DataFrame:
    """As objects, so that None, True and 1 stay apart, and differ from a key that is left out."""
    names: dict[Any, int] = {}
    for keys in dict.fromkeys(map(tuple, rows)):
        # A JSON export leaves out a parameter that is off, whose column must still come before the objectives.
        names |= zip(keys, itertools.count(-keys.index("status") if "status" in keys else 0), strict=False)
    cells = {name: [row.get(name, pd.NA) for row in rows] for name in sorted(names, key=names.__getitem__)}
    return pd.DataFrame({name: pd.Series(column, dtype=object) for name, column in cells.items()})


def _open_file(path: Path, space: SearchSpace, objectives: list[str]) -> Result | pd.DataFrame:
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv", ".txt"):
        return read_sheet(path, space, objectives)
    with about(path):
        if suffix in (".xlsx", ".xls", ".ods"):
            raise ValueError("history reads no workbook. Save this table as CSV")
        if suffix == ".parquet":
            return _parquet(path)
        if path.exists() and not path.is_dir():
            check_size(path, math.inf)
            with path.open("rb") as file:
                start = file.read(100).removeprefix(codecs.BOM_UTF8).lstrip()
            if start.startswith(b"["):  # a saved result may be called .json too
                return _json(path)
    return Result.load(path)


def _json(path: Path) -> pd.DataFrame:
    check_size(path)
    try:
        rows = json.loads(path.read_bytes())
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not all(isinstance(row, dict) for row in rows):
        raise ValueError("it is not a list of objects")
    table = _table(rows)
    table.attrs["typed"] = True
    return table


def _parquet(path: Path) -> pd.DataFrame:
    check_size(path)
    try:
        table = pd.read_parquet(path)
    except ImportError:
        raise ValueError("reading Parquet needs pyarrow: pip install pyarrow") from None
    for name in table.attrs.get("json", ()):
        if name in table:
            table[name] = pd.Series([pd.NA if pd.isna(c) else json.loads(c) for c in table[name]], table.index, object)
    table.attrs = {"typed": "json" in table.attrs}
    return table
