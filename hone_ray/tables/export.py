"""A run's rows as CSV, JSON or Parquet."""

import csv
import importlib.util
import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hone_ray.results.frame import column_names, unique
from hone_ray.results.front import front
from hone_ray.results.result import Result
from hone_ray.tables.spelling import guard


def _values(column: pd.Series, parameter: bool) -> list[Any]:
    """Python values, with pd.NA where there is none. In a parameter's column, None is a choice."""
    if column.dtype.kind == "M":
        return [pd.NA if time is pd.NaT else time.isoformat() for time in column]
    return [
        pd.NA if (cell is None and not parameter) or (type(cell) is float and cell != cell) else cell
        for cell in column.tolist()
    ]


def write_csv(frame: pd.DataFrame, parameters: set[str], path: Path) -> None:
    def cell(value: Any) -> Any:
        if type(value) in (float, int, bool):
            return value
        value = value.tolist() if type(value) is np.ndarray else value  # whose text would leave numbers out
        return "" if value is pd.NA else "None" if value is None else guard(str(value))

    columns = [map(cell, _values(frame[name], name in parameters)) for name in frame]
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        # With all text in quotes, a spreadsheet that splits at semicolons finds no formula inside it.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(guard, frame.columns))
        writer.writerows(zip(*columns, strict=True))


def _json(frame: pd.DataFrame, parameters: set[str], path: Path) -> None:
    """A list with an object on each line, which leaves out the parameters that are off."""
    names, columns = list(frame), [_values(frame[name], name in parameters) for name in frame]
    with path.open("w", encoding="utf-8") as file:
        file.write("[")
        for number, row in enumerate(zip(*columns, strict=True)):
            record = {
                name: _plain(cell, name in parameters)
                for name, cell in zip(names, row, strict=True)
                if cell is not pd.NA or name not in parameters
            }
            file.write(f"{',' * bool(number)}\n{json.dumps(record, allow_nan=False, default=str)}")
        file.write("\n]\n")


def _plain(value: Any, parameter: bool) -> Any:
    """What strict JSON can hold of a value. An infinite choice becomes text, as null is the choice None."""
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value) if parameter else None
    if isinstance(value, dict):
        return {str(key): _plain(item, parameter) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, parameter) for item in value]
    if isinstance(value, set | frozenset):
        return _plain(sorted(value, key=str), parameter)
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist(), parameter)
    return None if value is pd.NA else value


def _parquet(frame: pd.DataFrame, parameters: set[str], path: Path) -> None:
    """A Parquet column has one type, so one of mixed values or of lists holds each value's JSON."""
    if not importlib.util.find_spec("pyarrow"):
        raise ValueError("Writing Parquet needs pyarrow: pip install pyarrow.")
    frame.attrs["json"] = []  # pandas stores this in the file, so that `history` knows which text is JSON
    for name in frame.columns[frame.dtypes == "object"]:
        values = _values(frame[name], name in parameters)
        if not all(isinstance(value, str) or value is pd.NA for value in values):
            values = [
                value if value is pd.NA else json.dumps(_plain(value, name in parameters), default=str)
                for value in values
            ]
            frame.attrs["json"].append(name)
        frame[name] = pd.array(values, dtype="string")
    frame.to_parquet(path, index=False)


WRITERS = {".csv": write_csv, ".json": _json, ".parquet": _parquet}


def export(result: Result, path: Path) -> None:
    """The suffix of `path` chooses the format."""
    frame = result.df.reset_index()
    if len(result.objectives) > 1:  # its place, after the status, tells it from an output of that name
        after = list(frame).index(unique("run_", "status", result.objectives))
        frame.insert(after + 1, unique("run_", "front", frame), frame["id"].isin(front(result.ranked, result.ids)[0]))
    WRITERS[path.suffix.lower()](frame, set(column_names(result.table).values()), path)
