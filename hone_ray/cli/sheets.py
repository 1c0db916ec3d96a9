"""Starting points and scored rows from CSV files, as people and spreadsheets save them."""

from __future__ import annotations

import ast
import contextlib
import csv
import io
import itertools
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hone_ray.cli.cells import BLANKS, decimal_mark, number, unguard
from hone_ray.cli.reading import about, decode
from hone_ray.space import ChoiceParameter, Parameter, RangeParameter, SearchSpace

if TYPE_CHECKING:
    import pandas as pd

_HEADER_WITHIN = 100  # rows
_PREFIXES = ("param_", "params_", "config/", "")  # of a parameter's column: ours, Optuna's, Ray Tune's, anyone's
_TOTALS = ("total", "totals", "grand_total", "sum", "average")
_BLANK = object()


def read_points(path: Path, space: SearchSpace) -> list[dict[str, Any]]:
    """A parameter dict for each row. Other columns are passed over, so an export will do."""
    with about(path):
        sheet = Sheet(path, space, [])
        columns = {name: sheet.parameter(space[name]) for name in sheet.parameters}
        points = []
        for row, line in enumerate(sheet.lines):
            points.append({name: column[row] for name, column in columns.items() if column[row] is not _BLANK})
            with about(f"line {line}"):
                space.encode(points[-1])
        return points


def read_scores(path: Path, space: SearchSpace, objectives: list[str]) -> pd.DataFrame:
    """The table for `history=`, with numbers and choices in place of their text."""
    import pandas as pd

    with about(path):
        sheet = Sheet(path, space, [*objectives, *(name for limit in space.limits for name in limit.outputs)])
        columns = {at: pd.Series(sheet.numbers(at)) for at in sheet.scores.values()}
        for name, at in sheet.parameters.items():
            values = [pd.NA if value is _BLANK else value for value in sheet.parameter(space[name])]
            columns[at] = pd.Series(values, dtype="Float64" if isinstance(space[name], RangeParameter) else object)
        named = [at for at, name in enumerate(sheet.names) if name]
        return pd.DataFrame({sheet.names[at]: columns[at] if at in columns else sheet.other(at) for at in named})


class Sheet:
    """The cells below a file's header, which is the first row that names the most of the columns we look for.

    Attributes:
        names: the header, spelled as the study does.
        parameters, scores: the position of each one's column.
        lines: the line of each row in the file.
    """

    def __init__(self, path: Path, space: SearchSpace, scores: list[str]) -> None:
        text = decode(path.read_bytes())
        csv.field_size_limit(max(len(text), csv.field_size_limit()))
        known = [prefix + name for name in space.names for prefix in _PREFIXES] + scores
        known += ["status", "variance", *(f"output_{name}" for name in scores)]
        separator, skipped = _find_header(text, {_folded(name) for name in known})
        (_, header), *rows = itertools.islice(_rows(text, separator), skipped, None)
        spelling = _Spellings({name: name for name in known})
        self.names = [spelling.get(cell, cell.strip()) for cell in map(unguard, header)]
        while not self.names[-1]:
            self.names.pop()
        if twice := [name for name, count in Counter(self.names).items() if name and count > 1]:
            raise ValueError(f"two columns are called {twice[0]!r}")
        self._choose_columns(space, scores)
        rows = [(line, row) for line, row in rows if row != header]
        if not rows:
            raise ValueError("it has no rows below its header")
        width = len(self.names)
        always = [at for name, at in self.parameters.items() if name not in space.tests and space[name].width]
        least = 1 + max([*self.scores.values(), *always], default=0)  # people leave out empty cells at a row's end
        for line, row in rows:
            if len(row) < least or "".join(row[width:]).strip():
                raise ValueError(
                    f"line {line} has {len(row)} of the header's {width} cells: {separator.join(row)!r:.80}"
                )
            if _folded(row[0]).rstrip(":") in _TOTALS and 0 not in self.parameters.values():
                raise ValueError(f"line {line} is a {row[0]!r} of other rows, not a point. Remove it")
        self.lines = [line for line, _ in rows]
        self._columns = [[row[at] if at < len(row) else "" for _, row in rows] for at in range(width)]
        numeric = [*self.scores.values(), *(at for name, at in self.parameters.items() if _is_numeric(space[name]))]
        cells = (zip(self.lines, self._columns[at], strict=True) for at in numeric)
        self._mark = decimal_mark(itertools.chain(*cells), separator)

    def _choose_columns(self, space: SearchSpace, scores: list[str]) -> None:
        positions = {name: at for at, name in enumerate(self.names)}

        def find(name: str, prefixes: list[str], needed: bool) -> int | None:
            at = next((positions[prefix + name] for prefix in prefixes if prefix + name in positions), None)
            if at is None and needed:
                raise ValueError(f"it has no column {name!r}; its columns are {self.names!r:.300}")
            return at

        self.parameters, self.scores = {}, {}
        for each in space:
            prefixes = [prefix for prefix in _PREFIXES if not prefix or prefix + each.name not in space.columns]
            if (at := find(each.name, prefixes, bool(each.width) and each.name not in space.tests)) is not None:
                self.parameters[each.name] = at
        for name in scores:
            if (at := find(name, ["output_", ""], needed=True)) is not None:
                self.scores[name] = at

    def _read(self, at: int, read: Callable[[str], Any], expected: str) -> list[Any]:
        values = list(map(read, self._columns[at]))
        for line, cell, value in zip(self.lines, self._columns[at], values, strict=True):
            if value is None:
                raise ValueError(f"line {line}, column {self.names[at]!r}: {cell!r:.80} is not {expected}")
        return values

    def numbers(self, at: int) -> list[float]:
        return self._read(at, lambda cell: number(cell, self._mark), "a number")

    def parameter(self, parameter: Any) -> list[Any]:
        """Its value in each row. What is none of its choices stays text, for the caller to refuse or leave out."""
        at = self.parameters[parameter.name]
        if isinstance(parameter, RangeParameter):
            return [_BLANK if math.isnan(value) else value for value in self.numbers(at)]
        choices = parameter.choices if isinstance(parameter, ChoiceParameter) else [parameter.value]
        texts = _Spellings({choice: choice for choice in choices if isinstance(choice, str) and choice.strip()})
        others = {str(choice): choice for choice in choices if not isinstance(choice, str)}
        amounts = {choice: choice for choice in choices if type(choice) in (int, float)}
        either = _Spellings({**{text: text for text in texts.exact}, **others})

        @cache
        def read(cell: str) -> Any:
            if (text := unguard(cell)) != cell and (text in choices or text not in others):
                return texts.get(text, text)
            if (found := either.get(text, _BLANK)) is not _BLANK:
                return found
            if text.strip().lower() in BLANKS:
                return _BLANK
            if (amount := number(text, self._mark)) is not None:  # a spreadsheet saves 0.50 as 0.5, and 1e-05 as 1E-05
                return amounts.get(amount, text)
            with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                return ast.literal_eval(text.strip()) if text.lstrip().startswith(("[", "{")) else text
            return text

        return list(map(read, self._columns[at]))

    def other(self, at: int) -> list[Any]:
        """A column that the study does not name: truth values or numbers if all its cells are, else text."""
        cells = self._columns[at]
        if {cell.lower() for cell in set(cells)} <= {"true", "false", ""}:
            return [cell.lower() == "true" if cell else None for cell in cells]
        if all(re.fullmatch(r"-?\d{1,18}", cell) for cell in cells):
            return list(map(int, cells))
        amounts = list(itertools.takewhile(lambda x: x is not None, (number(cell, self._mark) for cell in cells)))
        if len(amounts) == len(cells) and not any(cell.startswith("'") for cell in cells):
            return amounts
        return [unguard(cell.strip()) or None for cell in cells]


class _Spellings:
    """Finds a value by its text or, where no two would be confused, regardless of case and spacing."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.exact = values
        self._loose: dict[str, list[Any]] = {}
        for text, value in values.items():
            self._loose.setdefault(_folded(text), []).append(value)

    def get(self, text: str, default: Any) -> Any:
        for spelled in text, text.strip():
            if spelled in self.exact:
                return self.exact[spelled]
        alike = self._loose.get(_folded(text), [])
        return alike[0] if len(alike) == 1 else default


def _folded(text: str) -> str:
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", text).strip().casefold())


def _is_numeric(parameter: Parameter) -> bool:
    values = getattr(parameter, "choices", [getattr(parameter, "value", 0)])
    return not getattr(parameter, "choose_n", None) and all(type(value) in (int, float) for value in values)


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row with its line, but for empty rows and comments."""
    lines = [*io.StringIO(text, newline=""), "\n"]  # only an open quote takes in the last
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    for row in reader:
        if row and reader.line_num == len(lines):
            raise ValueError(f"a quote in line {line} is never closed")
        comment = row and row[0].startswith("# ") and not "".join(row[1:]).strip()
        if "".join(row).strip() and not comment:
            yield line, row
        line = reader.line_num + 1


def _find_header(text: str, known: set[str]) -> tuple[str, int]:
    """The separator, and how many rows stand above the header."""
    most, found = 0, (",", 0)
    for separator in ",;\t|":
        with contextlib.suppress(ValueError):  # quotes need not pair up under the wrong separator
            for skipped, (_, row) in enumerate(itertools.islice(_rows(text, separator), _HEADER_WITHIN)):
                if (count := len(known.intersection(_folded(unguard(cell)) for cell in row))) > most:
                    most, found = count, (separator, skipped)
    if not most:
        raise ValueError(f"none of its first {_HEADER_WITHIN} rows is a header with the parameters' names")
    return found
