"""The spreadsheet for experiments by hand: written with empty results, and read back once people have filled it in."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hone_ray.codec import Array
from hone_ray.core.table import OK, PENDING, Table
from hone_ray.results.frame import column_names, parameter_columns, unique
from hone_ray.space import RangeParameter, SearchSpace
from hone_ray.space.equalities import balanced, equalities
from hone_ray.space.starts import check_feasible
from hone_ray.tables.columns import Columns
from hone_ray.tables.error_context import about
from hone_ray.tables.export import write_csv
from hone_ray.tables.rows import plain_cells, status_codes
from hone_ray.tables.sources import open_sheet
from hone_ray.tables.spelling import is_blank
from hone_ray.tables.values import numbers, to_points

_SHOWN = 5e-6  # relative; a spreadsheet saves a number as it shows it, with as few as six digits


class Entry(NamedTuple):
    """A row that has its results."""

    line: int
    id: int | None  # None for a row that was added
    point: Array
    returned: dict[str, Any]  # as from an objective; of a failure, just its outputs
    failed: bool
    variance: float | None
    balanced: bool  # whether its point was moved onto an equality that its rounded numbers miss


class Worksheet(NamedTuple):
    entries: list[Entry]
    ids: list[int]  # all that it names
    half_filled: list[int]  # the lines that have some of their results


def write_worksheet(table: Table, ids: Array, outputs: list[str], path: Path) -> None:
    """`outputs` are those that each row needs beside its objectives."""
    index = pd.Index(ids, name="id")
    frame = pd.DataFrame(parameter_columns(table, table.points[ids], index), index).reset_index()
    for name in dict.fromkeys([*table.objectives, *outputs]):
        frame[unique("output_", name, frame)] = np.nan
    write_csv(frame, set(column_names(table).values()), path)


def read_worksheet(path: Path, table: Table, outputs: list[str]) -> Worksheet:
    """Raises ValueError, naming the line, for anything that cannot be recorded."""
    space, objectives = table.space, table.objectives
    sheet = open_sheet(path, space, objectives, by_hand=True)
    columns, n = Columns(sheet, space, objectives), len(sheet)
    ids = _ids(sheet, table)
    parameters = {name: column for name, column in columns.parameters.items() if name in space.columns}
    if absent := [name for name in space.varied if name not in parameters and name not in space.tests]:
        raise ValueError(f"it has no column for the parameter {absent[0]!r}")
    parameters = _unrounded(parameters, ids, table)
    points, lacking = to_points(space, parameters, n)
    cells = {name: plain_cells(column) for name, column in (columns.outputs | columns.scores).items()}
    variances = plain_cells(columns.notes["variance"]) if "variance" in columns.notes else [None] * n
    statuses = status_codes(columns.notes["status"]) if "status" in columns.notes else [OK] * n
    found = Worksheet([], [id for id in ids if id is not None], [])
    for row, line in enumerate(sheet.index):
        returned = {name: column[row] for name, column in cells.items() if column[row] is not None}
        marked = [name for name in columns.scores if returned.get(name) == np.inf]  # their cells read "failed"
        if failed := bool(marked) or statuses[row] not in (OK, PENDING):
            returned = {name: cell for name, cell in returned.items() if name not in (*objectives, *marked)}
        elif not returned.keys() >= {*objectives, *outputs}:
            if returned.keys() & columns.scores.keys():
                found.half_filled.append(line)
            continue
        with about(f"line {line}"):
            for name in (name for name in space.order if lacking[name][row]):
                _refuse(space, name, parameters[name].iloc[row] if name in parameters else None)
            point = _checked(points[row], ids[row], table)
        was_moved = not np.allclose(point, points[row], _SHOWN, 0, equal_nan=True)
        found.entries.append(Entry(line, ids[row], point, returned, failed, variances[row], was_moved))
    return found


def _checked(typed: Array, id: int | None, table: Table) -> Array:
    """The point to record for a row."""
    space = table.space
    point = space.linear.mended(balanced(space, typed[None]))[0]
    room = 0 if np.array_equal(point, typed, equal_nan=True) else _SHOWN  # `_unrounded` may have changed how it moves
    if id is not None and np.allclose(point, table.points[id], room, 0, equal_nan=True):
        return table.points[id].copy()
    try:
        check_feasible(point, space)
    except ValueError as error:
        scale = ", or scale a mixture's amounts to their total" * bool(equalities(space))
        raise ValueError(f"{error} Correct the row{scale}. To tell the others first, clear its results") from None
    return point


def _ids(sheet: pd.DataFrame, table: Table) -> list[int | None]:
    if "id" not in sheet or ("id" in table.space and "param_id" not in sheet):
        return [None] * len(sheet)
    ids = [None if np.isnan(cell) else cell for cell in numbers(sheet["id"], strict=True).tolist()]
    lines: dict[float, int] = {}
    for line, id in zip(sheet.index, ids, strict=True):
        if id is None:
            continue
        if id % 1 or not 0 <= id < table.issued:
            raise ValueError(f"line {line}: the run has no id {id:g}. Leave the id of a row that you added empty")
        if lines.setdefault(id, line) != line:
            raise ValueError(f"lines {lines[id]} and {line} both have the id {id:g}. Leave that of a new row empty")
    return [None if id is None else int(id) for id in ids]


def _unrounded(parameters: dict[str, pd.Series], ids: list[int | None], table: Table) -> dict[str, pd.Series]:
    """With the numbers that were asked for, where the cells only show them with fewer digits."""
    known = np.array([id is not None for id in ids])
    points, exact = table.points[[id for id in ids if id is not None]], {}
    for name, column in parameters.items():
        if isinstance(parameter := table.space[name], RangeParameter) and not parameter.spacing:
            asked, cells = np.full(len(ids), np.nan), numbers(column)
            asked[known] = table.space.numbers(name, points)
            room = np.minimum(_SHOWN * abs(asked), 1e-3 * (parameter.maximum - parameter.minimum))
            exact[name] = pd.Series(np.where(abs(cells - asked) <= room, asked, cells), column.index)
    return parameters | exact


def _refuse(space: SearchSpace, name: str, cell: Any) -> None:
    if is_blank(cell):
        raise ValueError(f"it has a result, and no value for {name!r}")
    parameter, way = space[name], "widen the study's space"
    if (
        isinstance(parameter, RangeParameter)
        and parameter.minimum <= numbers(pd.Series([cell]))[0] <= parameter.maximum
    ):
        finer = f"give it a finer step that divides {parameter.step} in the study, or no step"
        way = finer if parameter.step else "remove its integer = true from the study"
    try:
        parameter.to_columns(cell.item() if isinstance(cell, np.generic) else cell)
    except ValueError as error:
        raise ValueError(f"{error} If it was really run so, {way}") from None
    raise ValueError(f"{cell!r:.80} is no value of {name!r}")
