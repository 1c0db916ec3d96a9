"""Rows of the table as a pandas DataFrame."""

from typing import Any

import numpy as np
import pandas as pd

from hone_ray.codec import Array
from hone_ray.core.table import OK, STATUS_NAMES, Table
from hone_ray.results.column import outputs_of
from hone_ray.space import ChoiceParameter, RangeParameter
from hone_ray.space.parameters import MAX_INTEGER

RESERVED = ("id", "status", "error", "duration", "start", "worker", "feasible", "imported", "curve", "variance")
_NULLABLE = {bool: "boolean", int: "Int64", float: "Float64", str: "string"}


def column_names(table: Table) -> dict[str, str]:
    """The column of each parameter. One whose name is taken gets "param_" in front."""
    taken = {*RESERVED, *table.objectives, *context_columns(table)}
    free = {name for name in table.space.names if name not in taken}
    return {name: name if name in free else unique("param_", name, taken | free) for name in table.space.names}


def to_frame(table: Table, ids: Array, imported: int, every_output: bool = False) -> pd.DataFrame:
    ids = table.evaluated(ids)
    index = pd.Index(ids, name="id")
    columns = parameter_columns(table, table.points[ids], index)
    columns.update(zip(table.objectives, table.values[ids].T, strict=True))
    own: dict[str, Any] = {
        "status": np.array(STATUS_NAMES, object)[table.status[ids]],
        "error": table.extras["error"][ids] if "error" in table.extras else np.empty(len(ids), object),
        "duration": table.duration[ids],
        "start": moments(table.start[ids]),
        "worker": np.array([*table.workers], object)[table.worker[ids]],
    }
    if table.space.limits or len(table.evaluated(table.barred)):
        own["feasible"] = (table.status[ids] == OK) & (table.penalty[ids] == 0)
    if imported:
        own["imported"] = ids < imported
    own.update(zip(context_columns(table), table.contexts[ids].T, strict=True))
    if "curve" in table.extras:
        own["curve"] = table.extras["curve"][ids]
    if "variance" in table.extras:
        own["variance"] = table.numbers("variance", ids)
    for name, column in own.items():  # an objective called "error" keeps its name
        columns[unique("run_", name, columns)] = column
    for name, column in sorted(outputs_of(table).items()):
        if every_output or any(item is not None for item in column[ids]):
            columns[unique("output_", name, {*columns, *RESERVED})] = _output(column[ids], index)
    return pd.DataFrame(columns, index=index, copy=False)


def parameter_columns(table: Table, points: Array, index: pd.Index) -> dict[str, Any]:
    return {column: _parameter(table, name, points, index) for name, column in column_names(table).items()}


def moments(seconds: Array) -> pd.DatetimeIndex:
    microseconds = np.nan_to_num(seconds * 1e6, nan=-(2.0**63)).astype(np.int64)  # the lowest means NaT
    return pd.DatetimeIndex(microseconds.view("M8[us]"), tz="UTC")


def context_columns(table: Table) -> list[str]:
    return [f"context_{i}" for i in range(table.contexts.shape[1])]


def unique(prefix: str, name: str, taken: Any) -> str:
    return unique(prefix, prefix + name, taken) if name in taken else name


def _parameter(table: Table, name: str, points: Array, index: pd.Index) -> Any:
    space = table.space
    parameter, on = space[name], space.is_on(name, points)
    if len(table.barred) and not parameter.width and name in space.tests:
        # Format 1 read < as <=, so a barred row may have been given a fixed value that is off now.
        on |= index.isin(table.barred) & space.tests[name].with_edge().holds(space, points)
    if isinstance(parameter, RangeParameter):
        kind: Any = int if parameter.integer else float
        column = np.where(on, space.numbers(name, points), 0).astype(kind)
    elif isinstance(parameter, ChoiceParameter) and parameter.choose_n:
        kind, column = object, np.empty(len(points), object)
        column[on] = np.fromiter(space.values(name, points[on]), object)
    else:
        choices = parameter.listed
        kind = _common_type([each.item() if isinstance(each, np.number | np.bool_) else each for each in choices])
        positions = np.nansum(points[:, space.columns[name]], axis=1).astype(int)  # a fixed value has no column
        column = np.fromiter(choices, kind if kind in (bool, int, float) else object)[positions]
    if kind in _NULLABLE and name not in space.tests:
        return column
    column = pd.array(column, dtype=_NULLABLE[kind]) if kind in _NULLABLE else column
    column[~on] = pd.NA
    # Without a dtype, pandas would turn a chosen None among strings into a missing value.
    return pd.Series(column, index, dtype=column.dtype, copy=False)


def _output(column: Array, index: pd.Index) -> Any:
    present = [item for item in column if item is not None]
    kind = _common_type(present)
    if kind in (bool, int):
        return column.astype(kind) if len(present) == len(column) else pd.array(column, dtype=_NULLABLE[kind])
    if kind is not float and any(type(item) is int and abs(item) > MAX_INTEGER for item in present):
        return pd.Series(column, index, dtype=object)  # as a float it would lose digits
    return column.astype(float) if set(map(type, present)) <= {int, float} else column


def _common_type(values: list[Any]) -> Any:
    kinds = set(map(type, values))
    kind = kinds.pop() if len(kinds) == 1 else object
    return object if kind is int and max(map(abs, values)) >= 2**63 else kind
