"""A CSV file, as people and spreadsheets save it, as the DataFrame that a clean file would give."""

import contextlib
import csv
import io
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pandas as pd

from hone_ray.results.frame import RESERVED
from hone_ray.space import SearchSpace
from hone_ray.tables.columns import Columns, is_ours, score_names, spellings
from hone_ray.tables.decimals import is_numeral, number_style
from hone_ray.tables.spelling import folded, is_blank, literal, unguard
from hone_ray.tables.values import numbers

MAX_CELLS = 50_000_000
_HEADER_ROWS, _HEADER_CHARACTERS = 100, 1_000_000  # how far the header is looked for
_FAILED = {"failed", "fail"}
_TOTALS = {"total", "totals", "grand_total", "sum", "average"}


def read_sheet(text: str, space: SearchSpace, objectives: list[str], by_hand: bool = False) -> pd.DataFrame:
    """The rows below the header, indexed by their lines. Ranges and scores become numbers, and choices stay text.

    The score "failed" becomes infinite. In a sheet that is filled in `by_hand`, a row may end before its scores.
    """
    exported, text = text.startswith('\ufeff"id","'), text.removeprefix("\ufeff")
    scores = score_names(space, objectives)
    known = [column for name in space.names for column in spellings(name)] + scores
    labels = [choice for each in space for choice in each.listed if isinstance(choice, str)]
    separator, skipped = _find_header(text[:_HEADER_CHARACTERS], set(map(folded, known)))
    trim = not any(label.startswith(" ") for label in labels)
    (_, header), *below = itertools.islice(_rows(text, separator, trim), skipped, None)
    names = _names(header, [*known, *(f"output_{name}" for name in scores), "status", "variance", *["id"] * by_hand])
    if not (rows := {line: row for line, row in below if row != header}):
        raise ValueError("it has no rows below its header")
    if len(rows) * len(names) > MAX_CELLS:
        raise ValueError(f"its {len(rows):,} rows of {len(names):,} columns are over the limit of {MAX_CELLS:,} cells")
    cells = {name: [row[i] if i < len(row) else "" for row in rows.values()] for i, name in enumerate(names) if name}
    sheet = pd.DataFrame(cells, pd.Index(list(rows), name="line"), dtype=object)

    columns = Columns(sheet, space, objectives)
    parameters = {column.name: space[name] for name, column in columns.parameters.items() if name in space.columns}
    needed = [name for name, each in parameters.items() if each.width and each.name not in space.tests]
    needed += [column.name for column in columns.scores.values() if not by_hand] + ["status"] * columns.ours
    _check(rows, len(names), 1 + max(map(names.index, needed), default=0), _TOTALS - set(map(folded, labels)))

    choices = {name: each.listed for name, each in parameters.items() if each.listed}
    scored = [each.mask(each.str.strip().str.lower().isin(_FAILED), "inf") for each in columns.scores.values()]
    for column in scored:
        sheet[column.name] = column
    amounts = [*scored, *columns.contexts, *(c for n, c in columns.notes.items() if n == "variance")]
    amounts += [sheet[name] for name in parameters if name not in choices]
    sheet = pd.DataFrame(_parse(sheet, {column.name: column for column in amounts}, choices, separator), sheet.index)
    sheet.attrs["guarded"] = exported
    return sheet


def _parse(
    sheet: pd.DataFrame, amounts: dict[str, pd.Series], choices: dict[str, list[Any]], separator: str
) -> dict[str, Any]:
    """The columns with their numbers read. A cell that spells a choice stays as it is, whatever the decimal mark."""
    others = {}
    for name, each in choices.items():
        column, spelled = sheet[name], {str(choice).strip() for choice in each}
        if not any(type(choice) is str and is_numeral(choice) for choice in each):  # or 1,5 may be a label too
            others[name] = column[column.isin([c for c in set(column) if c.strip() not in spelled and c[:1] != "'"])]
    rewrite = number_style([*amounts.values(), *others.values()], separator)
    read: dict[str, Any] = {}
    for name, column in sheet.items():
        cells = column.tolist()
        if name in amounts:
            read[name] = numbers(pd.Series(list(rewrite(cells)), sheet.index, object, name), strict=True)
        elif name in others:
            rewritten = dict(zip(others[name].tolist(), rewrite(others[name].tolist()), strict=True))
            read[name] = [rewritten.get(cell, cell) for cell in cells]
        else:
            read[name] = cells if name in choices else _output(cells, rewrite)
    return read


def _rows(text: str, separator: str, trim: bool = True) -> Iterator[tuple[int, list[str]]]:
    """Each row with its line, but for empty rows and comments. `trim` drops the spaces after a separator."""
    csv.field_size_limit(max(len(text) + 1, csv.field_size_limit()))
    lines = io.StringIO(text, newline="").readlines()
    reader = csv.reader([*lines, "\n"], delimiter=separator, skipinitialspace=trim)
    line = 1
    for row in reader:
        if row and reader.line_num > len(lines):  # only an open quote takes in the added line
            raise ValueError(f"a quote in line {line} is never closed")
        remark = row and row[0].startswith(("# ", "```")) and not "".join(row[1:]).strip()
        if "".join(row).strip() and not remark:
            yield line, row
        line = reader.line_num + 1


def _find_header(text: str, known: set[str]) -> tuple[str, int]:
    """The separator, and how many rows stand above the header: the row with the most known names, then cells."""
    most, found = (0, 0), (",", 0)
    for separator in ",;\t|":
        with contextlib.suppress(ValueError):  # quotes need not pair up under the wrong separator
            for skipped, (_, row) in enumerate(itertools.islice(_rows(text, separator), _HEADER_ROWS)):
                if (counts := (len(known.intersection(folded(unguard(cell)) for cell in row)), len(row))) > most:
                    most, found = counts, (separator, skipped)
    if not most[0]:
        raise ValueError(f"none of its first {_HEADER_ROWS} rows is a header with the parameters' names")
    return found


def _names(header: list[str], known: list[str]) -> list[str]:
    """Case and spacing are ignored, unless they tell two known names apart, or two columns of our own table."""
    cells = [unguard(cell) if unguard(cell) in known else unguard(cell).strip() for cell in header]
    known = [*known, *RESERVED] if is_ours(list(map(folded, cells))) else known
    alike, exact = Counter(map(folded, set(known))), set(cells if is_ours(cells) else ())
    loose = {folded(name): name for name in known if alike[folded(name)] == 1 and name not in exact}
    names = [loose.get(folded(cell), cell) for cell in cells]
    while not names[-1]:
        names.pop()
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ValueError(f"two columns are called {twice[0]!r}")
    return names


def _check(rows: dict[int, list[str]], width: int, least: int, totals: set[str]) -> None:
    """People leave out the empty cells at a row's end, so a row counts as cut short only below `least` cells."""
    for line, row in rows.items():
        if len(row) < least:
            raise ValueError(f"line {line} has {len(row)} of the header's {width} cells: {row!r:.80}")
        if beyond := [cell for cell in row[width:] if cell.strip()]:
            raise ValueError(
                f"line {line} has {beyond[0]!r:.80} beyond the header's {width} columns. Give that column a name or, "
                "if a cell holds the separator, put the cell in quotes"
            )
        if not row[0][:1].isdigit() and folded(row[0]).rstrip(":") in totals:
            raise ValueError(f"line {line} is the {row[0]!r} of other rows, not a point. Remove it")


def _output(cells: list[str], rewrite: Callable[[list[str]], Iterable[str]]) -> list[Any]:
    """A column that the study does not name: truth values or numbers if all its cells are, else text."""
    values = dict.fromkeys(cells)
    for cell, text in zip(values, rewrite(list(values)), strict=True):
        values[cell] = None if is_blank(cell) else literal(text.strip().capitalize())
        if cell.startswith("'") or not isinstance(values[cell], int | float | None):
            return [unguard(cell.strip()) or None for cell in cells]
    return [values[cell] for cell in cells]
