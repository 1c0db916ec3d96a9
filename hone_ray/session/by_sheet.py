"""What a filled-in spreadsheet changes in a run by hand."""

from __future__ import annotations

import math
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hone_ray.codec import Array, Label
from hone_ray.core.table import OK, OUTPUT, PENDING, STOPPED, WITHDRAWN, Table
from hone_ray.executors.answers import Answer, in_full
from hone_ray.results.summary import plain, shown
from hone_ray.session.ask_tell import AskTell
from hone_ray.session.options import required_outputs
from hone_ray.tables.error_context import about
from hone_ray.tables.spelling import literal
from hone_ray.tables.worksheet import Entry, Worksheet, read_worksheet

# The extra of a row that was told without an id: the lowest id in its sheet, by which that sheet is known again.
SHEET = "sheet"

Row = tuple[int | None, Array | None, Answer]  # as `AskTell.tell_all` takes it


class Changes(NamedTuple):
    """What to record, and how many of the sheet's rows do what."""

    rows: list[Row]
    results: int
    moved: int  # of the results, those at other points than were asked for
    added: int
    corrected: int
    half_filled: list[int]  # lines
    notes: list[str]  # on each row whose point or earlier result changes


def changes(path: Path, by_hand: AskTell) -> Changes:
    """It records nothing, so that a sheet with a mistake is refused whole."""
    session, table = by_hand.session, by_hand.session.table
    pending, answers = {trial.id for trial in by_hand.pending}, []
    with about(path):
        sheet = read_worksheet(path, table, required_outputs(table.space, session.config))
        for entry in sheet.entries:
            with about(f"line {entry.line}"):
                if entry.id is not None and table.status[entry.id] == PENDING and entry.id not in pending:
                    raise ValueError(f"the id {entry.id} was not asked for. Leave the id of a row that you added empty")
                answers.append(_answer(entry, sheet, by_hand))
    rows: list[Row] = []
    notes = []
    for entry, id, answer in zip(sheet.entries, _identify(sheet, answers, table, pending), answers, strict=True):
        stays = id is not None and np.array_equal(entry.point, table.points[id], equal_nan=True)
        if id is not None and stays and _holds(table, id, answer):
            continue
        rows.append((id, None if stays else entry.point, answer))
        with about(f"{path}: line {entry.line}"):
            if id is not None and (edits := _checked_edits(by_hand, id, entry.point, answer)):
                notes.append(f"id {id}: {edits}")
        if entry.balanced:
            notes.append(f"line {entry.line}: its rounded numbers miss an equality, and were moved onto it")
    new = [point for id, point, _ in rows if id is not None and table.status[id] in (PENDING, WITHDRAWN)]
    added = sum(id is None for id, _, _ in rows)
    moved = sum(point is not None for point in new)
    return Changes(rows, len(new), moved, added, len(rows) - len(new) - added, sheet.half_filled, notes)


def _checked_edits(by_hand: AskTell, id: int, point: Array, answer: Answer) -> str:
    """Such as "temp 85 → 80". Raises ValueError if the row may well be another experiment than the one with its id."""
    session, table = by_hand.session, by_hand.session.table
    old, new = table.space.decode(np.array([table.points[id], point]))
    columns = table.space.columns
    moved = [name for name, at in columns.items() if _key(table.points[id, at]) != _key(point[at])]
    edits = {name: (old.get(name), new.get(name)) for name in moved}
    results = {} if table.status[id] in (PENDING, WITHDRAWN) else _new_results(table, id, answer)
    text = ", ".join(f"{plain(name)} {_shown(a)} → {_shown(b)}" for name, (a, b) in [*edits.items(), *results.items()])
    own = "If this is another experiment, leave its id empty"
    if id < session.study.imported:
        raise ValueError(f"the id {id} is that of a row of history, which cannot be changed ({text}). {own}")
    measured = [*table.objectives, *required_outputs(table.space, session.config)]
    if edits and results.keys() & measured and not table.numbers(STOPPED, np.array([id]))[0] > 0:
        raise ValueError(
            f"the id {id} has been told with other parameters and another result ({text}). {own}. To correct both, "
            "change the parameters and tell, and then the result"
        )
    return text


def _shown(value: Any) -> str:
    return "blank" if value is None else f"{value:.10g}" if isinstance(value, float) else shown(value)


def _answer(entry: Entry, sheet: Worksheet, by_hand: AskTell) -> Answer:
    status, values, extras = in_full(by_hand.answer(None if entry.failed else entry.returned, entry.variance))
    if entry.failed:  # a remark may say why
        extras = extras | {OUTPUT + name: cell for name, cell in entry.returned.items()}
    if entry.id is None:
        extras = extras | {SHEET: _name(sheet)}
    return status, values, extras


def _name(sheet: Worksheet) -> float:
    return float(min(sheet.ids, default=-1))


def _identify(sheet: Worksheet, answers: list[Answer], table: Table, pending: set[int]) -> list[int | None]:
    """Each entry's id, or None if it is new to the run.

    An entry without an id is matched with a row of the run at the same point: first with one that has its result,
    and else with one that is pending or came from this sheet.
    """
    ids = [entry.id for entry in sheet.entries]
    if None not in ids:
        return ids
    unmatched = defaultdict(list)  # by point
    for id in np.setdiff1d(np.arange(table.issued), sheet.ids).tolist():
        unmatched[_key(table.points[id])].append(id)
    from_here = table.numbers(SHEET, np.arange(table.issued)) == _name(sheet)
    for fits in lambda id, answer: _holds(table, id, answer), lambda id, _: id in pending or from_here[id]:
        for row, (entry, answer) in enumerate(zip(sheet.entries, answers, strict=True)):
            candidates = unmatched[_key(entry.point)] if ids[row] is None else []
            if (match := next((id for id in candidates if fits(id, answer)), None)) is not None:
                ids[row] = match
                candidates.remove(match)
    return ids


def _key(point: Array) -> bytes:
    return (np.nan_to_num(point, nan=np.inf) + 0.0).tobytes()


def _holds(table: Table, id: int, answer: Answer) -> bool:
    """Whether a row has this result already."""
    return table.status[id] not in (PENDING, WITHDRAWN) and not _new_results(table, id, answer)


def _new_results(table: Table, id: int, answer: Answer) -> dict[str, tuple[Any, Any]]:
    """What a finished row holds and what the answer says, by name, where the two differ."""
    status, values, extras = in_full(answer)
    failed = [Label("failed")] * len(table.objectives)
    old = table.values[id].tolist() if table.status[id] == OK else failed
    pairs = dict(
        zip(table.objectives, zip(old, values if values and status == OK else failed, strict=True), strict=True)
    )
    for key, item in extras.items():
        if key.startswith(OUTPUT) or key == "variance":
            pairs.setdefault(key.removeprefix(OUTPUT), (table.extras[key][id] if key in table.extras else None, item))
    return {name: (held, cell) for name, (held, cell) in pairs.items() if not _is_same(cell, held)}


def _is_same(cell: Any, held: Any) -> bool:
    """A spreadsheet keeps 15 digits, and a column's numbers turn into text when a word joins them."""
    if type(cell) is str and not isinstance(held, str):
        cell = literal(cell)
    if isinstance(cell, int | float) and isinstance(held, int | float):
        return math.isclose(cell, held, rel_tol=1e-13)
    return str(cell) == str(held)
