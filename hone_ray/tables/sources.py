"""What `history=`, a related run and a study's `initial_points` may be, as a Result or a DataFrame."""

import codecs
import itertools
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from hone_ray.results.result import Result
from hone_ray.space import SearchSpace
from hone_ray.storage.bucket.urls import is_url
from hone_ray.tables.error_context import about
from hone_ray.tables.sheets import read_sheet
from hone_ray.tables.tuners import tune_table

MAX_BYTES = 250_000_000
_WORKBOOKS = ".xlsx", ".xls", ".ods"


def is_from_tuner(source: Any) -> bool:
    """Whether it is an Optuna study, or the results of Ray Tune."""
    return hasattr(source, "trials_dataframe") or hasattr(source, "get_dataframe")


def open_history(history: Any, space: SearchSpace, objectives: list[str]) -> Result | pd.DataFrame:
    if is_url(history):
        return Result.load(history)
    if isinstance(history, str | os.PathLike):
        path = Path(history).expanduser()
        with about(path):
            table = _open_table(path, space, objectives)
        return Result.load(path) if table is None else table
    if isinstance(history, Result | pd.DataFrame):
        return history
    if hasattr(history, "trials_dataframe"):
        return history.trials_dataframe()
    if hasattr(history, "get_dataframe"):
        return tune_table(history)
    rows: list[Any] = list(history) if isinstance(history, Iterable) and not isinstance(history, Mapping) else [None]
    if not all(isinstance(row, Mapping) for row in rows):
        raise TypeError(
            "Scored rows must be a Result, a DataFrame, the path of a CSV file or a stored run, or a list of rows such "
            f"as {{{space.names[0]!r}: ..., {objectives[0]!r}: ...}}, not {history!r:.80}."
        )
    return _table(rows)


def checked_file(path: Path, limit: float = MAX_BYTES) -> Path:
    """A pipe or a device may never end, and even opening one may wait for ever."""
    if path.stat().st_size > limit or not path.is_file():
        raise ValueError(
            f"it is {'too large' if path.is_file() else 'not a regular file'}: a table is read from a file of at most "
            f"{MAX_BYTES // 10**6} MB. Pass a larger one as a DataFrame or a stored run"
        )
    return path


def open_sheet(path: Path, space: SearchSpace, objectives: list[str], by_hand: bool = False) -> pd.DataFrame:
    if path.suffix.lower() in _WORKBOOKS:
        raise ValueError("a workbook cannot be read. Save this table as CSV")
    return read_sheet(checked_file(path).read_bytes().decode(), space, objectives, by_hand)


def _open_table(path: Path, space: SearchSpace, objectives: list[str]) -> pd.DataFrame | None:
    """None if it is no table, and so may be a stored run."""
    if (suffix := path.suffix.lower()) in (".csv", ".tsv", ".txt", *_WORKBOOKS):
        return open_sheet(path, space, objectives)
    if suffix == ".parquet":
        return _parquet(checked_file(path))
    if path.exists() and not path.is_dir():
        with checked_file(path, float("inf")).open("rb") as file:  # a saved result may be called .json too
            if file.read(100).removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"["):
                return _json(checked_file(path))
    return None


def _table(rows: list[Any]) -> pd.DataFrame:
    """As objects, so that None, True and 1 stay apart, and differ from a key that is left out."""
    names: dict[Any, int] = {}
    for keys in dict.fromkeys(map(tuple, rows)):
        # A JSON export leaves out a parameter that is off, whose column must still come before the objectives.
        names |= zip(keys, itertools.count(-keys.index("status") if "status" in keys else 0), strict=False)
    cells = {name: [row.get(name, pd.NA) for row in rows] for name in sorted(names, key=names.__getitem__)}
    return pd.DataFrame({name: pd.Series(column, dtype=object) for name, column in cells.items()})


def _json(path: Path) -> pd.DataFrame:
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
    try:
        table = pd.read_parquet(path)
    except ImportError:
        raise ValueError("reading Parquet needs pyarrow: pip install pyarrow") from None
    for name in table.attrs.get("json", ()):
        if name in table:
            table[name] = pd.Series([pd.NA if pd.isna(c) else json.loads(c) for c in table[name]], table.index, object)
    table.attrs = {"typed": "json" in table.attrs}
    return table
