"""A CSV file, as people and spreadsheets save it, as a DataFrame."""

from __future__ import annotations

import contextlib
import csv
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from hone_ray.run.history.columns import PARAMETER_PREFIXES, find_parameters
from hone_ray.run.history.places import about
from hone_ray.run.history.spelling import decimal_mark, folded, number, unguard
from hone_ray.run.history.values import as_choice, parameter_values
from hone_ray.space import RangeParameter, SearchSpace

_HEADER_WITHIN = 100  # rows
_TOTALS = ("total", "totals", "grand_total", "sum", "average")

Row = tuple[int, list[str]]  # its line in the file, and its cells


def read_points(path: Path, space: SearchSpace) -> list[dict[str, Any]]:
    """A parameter dict for each row. Other columns are passed over, so an export will do."""
    sheet = read_sheet(path, space, [])
    found = find_parameters(space, list(sheet.columns), [])
    columns = {name: parameter_values(space[name], sheet[column]) for name, column in found.items()}
    points = []
    for row, line in enumerate(sheet.index):
        points.append({name: column[row] for name, column in columns.items() if column[row] is not pd.NA})
        with about(f"{path}: line {line}"):
            space.encode(points[-1])
    return points


def read_sheet(path: Path, space: SearchSpace, scores: list[str]) -> pd.DataFrame:
    """The rows below the header, indexed by their lines. Columns are spelled as the space and `scores` spell them.

    Ranges and scores become numbers. Choices stay text, with any number as Python writes it.
    """
    known = [prefix + name for name in space.names for prefix in (*PARAMETER_PREFIXES, "")]
    known += [*scores, *(f"output_{name}" for name in scores), "status", "variance"]
    with about(path):
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = file.readlines()
        separator, skipped = _find_header(lines, set(map(folded, known)))
        (_, header), *rows = itertools.islice(_rows(lines, separator, not _indented(space)), skipped, None)
        names, rows = _names(header, known), [row for row in rows if row[1] != header]
        parameters = {column: space[name] for name, column in find_parameters(space, names, scores).items()}
        measured = [f"output_{name}" if f"output_{name}" in names else name for name in scores]
        always = [column for column, each in parameters.items() if each.width and each.name not in space.tests]
        _check(rows, names, [*measured, *always], labelled=names[0] not in parameters)

        index = pd.Index([line for line, _ in rows], name="line")
        text = {name: [row[at] if at < len(row) else "" for _, row in rows] for at, name in enumerate(names) if name}
        numbers = measured + [column for column, each in parameters.items() if isinstance(each, RangeParameter)]
        choices = [column for column, each in parameters.items() if column not in numbers and _unmistakable(each)]
        evidence = (pair for name in numbers + choices for pair in zip(index, text[name], strict=True))
        mark = decimal_mark(evidence, separator)
        columns: dict[str, Any] = {}
        for name, column in text.items():
            if name in numbers:
                columns[name] = _numbers(name, column, index, mark)
            elif name in choices:
                columns[name] = [_in_python(cell, mark) for cell in column]
            else:
                columns[name] = column if name in parameters else _other(column, mark)
        return pd.DataFrame(columns, index)


def _rows(lines: list[str], separator: str, trim: bool = True) -> Iterator[Row]:
    """All but empty rows and comments. `trim` drops the spaces after a separator."""
    csv.field_size_limit(max(sum(map(len, lines)) + 1, csv.field_size_limit()))
    reader = csv.reader([*lines, "\n"], delimiter=separator, skipinitialspace=trim)
    line = 1
    for row in reader:
        if row and reader.line_num > len(lines):  # only an open quote takes in the added line
            raise ValueError(f"a quote in line {line} is never closed")
        remark = row and row[0].startswith(("# ", "```")) and not "".join(row[1:]).strip()
        if "".join(row).strip() and not remark:
            yield line, row
        line = reader.line_num + 1


def _indented(space: SearchSpace) -> bool:
    """Whether a choice begins with a space, which is then part of its cell."""
    return any(type(choice) is str and choice[:1] == " " for each in space for choice in getattr(each, "choices", ()))


def _find_header(lines: list[str], known: set[str]) -> tuple[str, int]:
    """The separator, and how many rows stand above the header: the first row with the most known names."""
    most, found = 0, (",", 0)
    for separator in ",;\t|":
        with contextlib.suppress(ValueError):  # quotes need not pair up under the wrong separator
            for skipped, (_, row) in enumerate(itertools.islice(_rows(lines, separator), _HEADER_WITHIN)):
                if (count := len(known.intersection(folded(unguard(cell)) for cell in row))) > most:
                    most, found = count, (separator, skipped)
    if not most:
        raise ValueError(f"none of its first {_HEADER_WITHIN} rows is a header with the parameters' names")
    return found


def _names(header: list[str], known: list[str]) -> list[str]:
    """Case and spacing are ignored, unless they tell two known names apart."""
    alike = Counter(map(folded, set(known)))
    loose = {folded(name): name for name in known if alike[folded(name)] == 1}
    names = [loose.get(folded(cell), cell.strip()) for cell in map(unguard, header)]
    while not names[-1]:
        names.pop()
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ValueError(f"two columns are called {twice[0]!r}")
    return names


def _check(rows: list[Row], names: list[str], needed: list[str], labelled: bool) -> None:
    """People leave out the empty cells at a row's end, so only a row that lacks a needed one counts as cut short."""
    if missing := [name for name in needed if name not in names]:
        raise ValueError(f"it has no column {missing[0]!r}; its columns are {names!r:.300}")
    if not rows:
        raise ValueError("it has no rows below its header")
    least = 1 + max(map(names.index, needed), default=0)
    for line, row in rows:
        if len(row) < least or "".join(row[len(names) :]).strip():
            raise ValueError(f"line {line} has {len(row)} of the header's {len(names)} cells: {row!r:.80}")
        if labelled and folded(row[0]).rstrip(":") in _TOTALS:
            raise ValueError(f"line {line} is the {row[0]!r} of other rows, not a point. Remove it")


def _unmistakable(parameter: Any) -> bool:
    """Whether a cell such as 1,5 can only be a number, as no choice is text of that kind."""
    texts = [choice for choice in as_choice(parameter).choices if isinstance(choice, str)]
    return all(number(text, mark) is None for text in texts for mark in ".,")


def _numbers(name: str, column: list[str], lines: pd.Index, mark: str) -> list[Any]:
    values = [number(cell, mark) for cell in column]
    if None in values:
        at = values.index(None)
        raise ValueError(f"line {lines[at]}, column {name!r}: {column[at]!r:.80} is not a number")
    return values


def _in_python(cell: str, mark: str) -> str:
    amount = None if cell.isdigit() else number(cell, mark)  # a float would round a long integer
    return cell if amount is None or math.isnan(amount) else repr(amount)


def _other(column: list[str], mark: str) -> list[Any]:
    """A column that the study does not name: truth values or numbers if all its cells are, else text."""
    if {cell.lower() for cell in set(column)} <= {"true", "false", ""}:
        return [cell.lower() == "true" if cell else None for cell in column]
    if all(re.fullmatch(r"-?\d{1,18}", cell) for cell in column):
        return list(map(int, column))
    amounts = list(itertools.takewhile(lambda x: x is not None, (number(cell, mark) for cell in column)))
    if len(amounts) == len(column) and not any(cell.startswith("'") for cell in column):
        return amounts
    return [unguard(cell.strip()) or None for cell in column]
