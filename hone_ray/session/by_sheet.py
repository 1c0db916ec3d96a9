"""What a filled-in spreadsheet changes in a run by hand."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hone_ray.codec import Array
from hone_ray.core.table import OK, OUTPUT, PENDING, WITHDRAWN, Table
from hone_ray.executors.answers import Answer, in_full
from hone_ray.session.ask_tell import AskTell
from hone_ray.session.options import required_outputs
from hone_ray.tables.error_context import about
from hone_ray.tables.worksheet import read_worksheet

# The extra of a row that was told without an id: the lowest id in its sheet, by which that sheet is known again.
SHEET = "sheet"


class Told(NamedTuple):
    """How many of a sheet's rows did what."""

    results: int
    moved: int  # of those, at other points than were asked for
    added: int
    corrected: int
    half_filled: list[int]  # lines


class Changes(NamedTuple):
    rows: list[tuple[int | None, Array | None, Answer]]  # for `AskTell.tell_all`
    told: Told


def changes(path: Path, by_hand: AskTell) -> Changes:
    """It records nothing, so that a sheet with a mistake is refused whole."""
    session, table = by_hand.session, by_hand.session.table
    with about(path):
        sheet = read_worksheet(path, table, required_outputs(table.space, session.config))
        out, told = {trial.id for trial in by_hand.pending}, []
        for entry in sheet.entries:
            with about(f"line {entry.line}"):
                if entry.id is not None and table.status[entry.id] == PENDING and entry.id not in out:
                    raise ValueError(f"the id {entry.id} was not asked for. Leave the id of a row that you added empty")
                told.append((entry.id, entry.point, by_hand.answer(entry.returned, entry.variance)))
    rows = []
    for id, point, answer in _identified(told, table, sheet.ids, out):
        same_point = id is not None and np.array_equal(point, table.points[id], equal_nan=True)
        if id is None or not (same_point and _holds(table, id, answer)):
            rows.append((id, None if same_point else point, answer))
    new = [point for id, point, _ in rows if id is not None and table.status[id] in (PENDING, WITHDRAWN)]
    added = sum(id is None for id, _, _ in rows)
    moved = sum(point is not None for point in new)
    return Changes(rows, Told(len(new), moved, added, len(rows) - len(new) - added, sheet.half_filled))


def _identified(told: list[Any], table: Table, named: list[int], out: set[int]) -> list[Any]:
    """A row without an id is one of the run's at its point, if that has its result, is out, or came from this sheet."""
    sheet, free = float(min(named, default=-1)), defaultdict(list)
    if all(id is not None for id, _, _ in told):
        return told
    for id in np.setdiff1d(np.arange(table.issued), named).tolist():
        free[_key(table.points[id])].append(id)
    from_here = table.numbers(SHEET, np.arange(table.issued)) == sheet
    found = [id for id, _, _ in told]
    for fits in lambda id, answer: _holds(table, id, answer), lambda id, _: id in out or from_here[id]:
        for row, (_, point, answer) in enumerate(told):
            if found[row] is None:
                found[row] = next((id for id in free[_key(point)] if fits(id, answer)), None)
                free[_key(point)] = [id for id in free[_key(point)] if id != found[row]]
    return [
        (id, point, answer if given is not None else (*in_full(answer)[:2], in_full(answer)[2] | {SHEET: sheet}))
        for id, (given, point, answer) in zip(found, told, strict=True)
    ]


def _key(point: Array) -> bytes:
    return (np.nan_to_num(point, nan=np.inf) + 0.0).tobytes()


def _holds(table: Table, id: int, answer: Answer) -> bool:
    """Whether a row has this result already."""
    status, values, extras = in_full(answer)
    if table.status[id] in (PENDING, WITHDRAWN) or (table.status[id] == OK) != (status == OK):
        return False
    if status != OK:
        return True
    given = {key: item for key, item in extras.items() if key.startswith(OUTPUT) or key == "variance"}
    held = [table.extras[key][id] if key in table.extras else None for key in given]
    return all(map(_is_same, [*(values or ()), *given.values()], [*table.values[id].tolist(), *held]))


def _is_same(cell: Any, held: Any) -> bool:
    """A spreadsheet keeps 15 digits, and a column's numbers turn into text when a word joins them."""
    if isinstance(cell, int | float) and isinstance(held, int | float):
        return abs(cell - held) <= 1e-13 * abs(held)
    return str(cell) == str(held)
