"""A CSV file, as people and spreadsheets save it, as a DataFrame."""

import contextlib
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from hone_ray.results.frame import RESERVED
from hone_ray.run.history.columns import find_parameters, find_scores, is_ours, spellings
from hone_ray.run.history.places import about
from hone_ray.run.history.spelling import Rewrite, folded, is_blank, literal, number_style, readings, unguard
from hone_ray.run.history.values import choices_of, numbers, to_points
from hone_ray.space import SearchSpace

MAX_BYTES, MAX_CELLS = 250_000_000, 50_000_000
_HEADER_ROWS, _HEADER_CHARACTERS = 100, 1_000_000  # how far the header is looked for
_TOTALS = {"total", "totals", "grand_total", "sum", "average"}

Row = tuple[int, list[str]]  # its line in the file, and its cells


def check_size(path: Path, limit: float = MAX_BYTES) -> None:
    """A pipe or a device may never end, and even opening one may wait for ever."""
    if path.stat().st_size > limit or not path.is_file():
        raise ValueError(
            f"it is {'too large' if path.is_file() else 'not a regular file'}: a table is read from a file of at most "
            f"{MAX_BYTES // 10**6} MB. Pass a larger history as a DataFrame or a stored run"
        )


def read_points(path: Path, space: SearchSpace) -> list[dict[str, Any]]:
    """A parameter dict for each row. Other columns are passed over, so an export will do."""
    sheet = read_sheet(path, space, [])
    columns = {name: sheet[column] for name, column in find_parameters(space, list(sheet)).items()}
    with about(path):
        points, lacking = to_points(space, columns, len(sheet))
    rows: list[dict[str, Any]] = [{} for _ in points]
    for name, column in columns.items():
        known = space.is_on(name, points) & ~lacking[name]
        values = iter(space.values(name, points[known]))
        for row, cell, ok in zip(rows, column, known, strict=True):
            if ok or not is_blank(cell):  # a wrong cell stays, for the space to refuse
                row[name] = next(values) if ok else cell
    for line, row in zip(sheet.index, rows, strict=True):
        with about(f"{path}: line {line}"):
            space.encode(row)
    return rows


def read_sheet(path: Path, space: SearchSpace, objectives: list[str]) -> pd.DataFrame:
    """The rows below the header, indexed by their lines. Columns are spelled as the space and objectives are.

    Ranges and scores become numbers. Choices stay text, with any number as Python writes it.
    """
    scores = list(find_scores(space, objectives, []))
    known = [column for name in space.names for column in spellings(name)] + scores
    labels = [choice for each in space for choice in choices_of(each) if isinstance(choice, str)]
    with about(path):
        check_size(path)
        text = path.read_bytes().decode()
        exported, text = text.startswith('\ufeff"id","'), text.removeprefix("\ufeff")
        separator, skipped = _find_header(text[:_HEADER_CHARACTERS], set(map(folded, known)))
        trim = not any(label.startswith(" ") for label in labels)
        (_, header), *rows = itertools.islice(_rows(text, separator, trim), skipped, None)
        names = _names(header, [*known, *(f"output_{name}" for name in scores), "status", "variance"])
        rows = [row for row in rows if row[1] != header]
        parameters = {column: space[name] for name, column in find_parameters(space, names, objectives).items()}
        amounts = list(find_scores(space, objectives, names).values())
        always = [column for column, each in parameters.items() if each.width and each.name not in space.tests]
        _check(rows, names, amounts + always + ["status"] * is_ours(names), _TOTALS - set(map(folded, labels)))

        lines = pd.Index([line for line, _ in rows], name="line")
        cells = {name: [row[at] if at < len(row) else "" for _, row in rows] for at, name in enumerate(names) if name}
        choices = {name: choices_of(each) for name, each in parameters.items() if choices_of(each)}
        amounts += [name for name in parameters if name not in choices]
        amounts += [name for name in names if name not in parameters and re.fullmatch(r"variance|context_\d+", name)]
        sheet = pd.DataFrame(_parse(cells, lines, amounts, choices, separator), lines)
    sheet.attrs["guarded"] = exported
    return sheet


def _parse(
    cells: dict[str, list[str]], lines: pd.Index, amounts: list[str], choices: dict[str, list[Any]], separator: str
) -> dict[str, Any]:
    """The columns with their numbers read: in `amounts` every cell, and among choices those that can be no text."""
    either = [name for name, each in choices.items() if not any(type(c) is str and readings(c) for c in each)]
    evidence = [cells[name] for name in amounts]
    for name in either:  # a spreadsheet leaves 0.5 as it is in a column that also holds text, whatever its decimal mark
        spelled = set(map(str, choices[name]))
        evidence.append(["" if cell in spelled or cell[:1] == "'" else cell for cell in cells[name]])
    rewrite = number_style(evidence, lines.tolist(), separator)
    columns: dict[str, Any] = {name: _output(cells[name], rewrite) for name in cells.keys() - {*amounts, *choices}}
    columns |= {name: list(rewrite(cells[name])) for name in either}
    for name in amounts:
        columns[name] = numbers(pd.Series(list(rewrite(cells[name])), lines, object, name), strict=True)
    return cells | columns


def _rows(text: str, separator: str, trim: bool = True) -> Iterator[Row]:
    """All but empty rows and comments. `trim` drops the spaces after a separator."""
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


def _check(rows: list[Row], names: list[str], needed: list[str], totals: set[str]) -> None:
    """People leave out the empty cells at a row's end, so only a row that lacks a needed one counts as cut short."""
    if missing := [name for name in needed if name not in names]:
        raise ValueError(f"it has no column {missing[0]!r} for a parameter or objective; it has {names!r:.1000}")
    if not rows:
        raise ValueError("it has no rows below its header")
    if len(rows) * len(names) > MAX_CELLS:
        raise ValueError(f"its {len(rows):,} rows of {len(names):,} columns are over the limit of {MAX_CELLS:,} cells")
    least = 1 + max(map(names.index, needed), default=0)
    for line, row in rows:
        if len(row) < least or "".join(row[len(names) :]).strip():
            raise ValueError(f"line {line} has {len(row)} of the header's {len(names)} cells: {row!r:.80}")
        if not row[0][:1].isdigit() and folded(row[0]).rstrip(":") in totals:
            raise ValueError(f"line {line} is the {row[0]!r} of other rows, not a point. Remove it")


def _output(column: list[str], rewrite: Rewrite) -> list[Any]:
    """A column that the study does not name: truth values or numbers if all its cells are, else text."""
    values = dict.fromkeys(column)
    for cell, text in zip(values, rewrite(list(values)), strict=True):
        values[cell] = None if is_blank(cell) else literal(text.strip().capitalize())
        if cell.startswith("'") or not isinstance(values[cell], int | float | None):
            return [unguard(cell.strip()) or None for cell in column]
    return [values[cell] for cell in column]
