"""Numbers and text as people and spreadsheets spell them."""

import ast
import contextlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd

# What pandas.read_csv takes as missing, and the dashes that people type.
_BLANKS = {"", "None", "nan", "NaN", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "-", "–", "—"}
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
# What a spreadsheet would run as a formula, or turn into a number, a date or a truth value; and our own spellings.
_NOT_TEXT = re.compile(
    r"[\s=+\-@'#＝＋－＠].*|(?=.*\d)[\d\s.,:/%$€£()eE+-]+|None||"
    rf"(?i:true|false|{_MONTH}[ -]?\d+|\d+[ -]?{_MONTH}(?:[ -]\d+)?|[\d:]+ [ap]m)",
    re.DOTALL,
)
_SIGNS = str.maketrans("−－．，\u00a0\u202f\u2009'’", "--.,     ")
# A number by its decimal mark. The other mark, or a gap, may stand between groups of three digits.
_NUMBER = {
    ".": re.compile(r"[+-]?(?:(?:\d+|[1-9]\d{0,2}([, ])\d{3}(?:\1\d{3})*)(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?"),
    ",": re.compile(r"[+-]?(?:(?:\d+|[1-9]\d{0,2}([. ])\d{3}(?:\1\d{3})*)(?:,\d*)?|,\d+)(?:[eE][+-]?\d+)?"),
}
_PLAIN = re.compile(r"[\w.+-]*")
_TO_PYTHON = {".": str.maketrans("", "", ", "), ",": str.maketrans(",", ".", ". ")}

Rewrite = Callable[[list[str]], Iterable[str]]


def guard(text: str) -> str:
    """Text for a cell, with an apostrophe in front if it would not stay text."""
    return f"'{text}" if _NOT_TEXT.fullmatch(text) else text


def unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _NOT_TEXT.fullmatch(cell[1:]) else cell


def folded(text: str) -> str:
    """Without what people do not tell apart: case, spacing, and how an accent is stored."""
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", text).strip().casefold())


def is_blank(cell: Any) -> bool:
    return cell is None or cell is pd.NA or (isinstance(cell, str | float) and str(cell).strip() in _BLANKS)


def literal(text: str) -> Any:
    """The number, truth value, None or collection that Python writes like this, or else the text."""
    with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        if text.startswith(("[", "(", "{")) or text in ("None", "True", "False"):
            return ast.literal_eval(re.sub(r"np\.\w+\(([^()]*)\)", r"\1", text))  # numpy writes np.float64(0.5)
        return text if "_" in text else int(text) if text.lstrip("+-").isdigit() else float(text)
    return text


def readings(cell: str) -> dict[str, str]:
    """For each decimal mark with which a cell is a number, that number as Python writes it."""
    cell = cell.translate(_SIGNS).strip()
    return {mark: cell.translate(_TO_PYTHON[mark]) for mark in ".," if _NUMBER[mark].fullmatch(cell)}


def number_style(columns: list[list[str]], lines: list[int], separator: str) -> Rewrite:
    """A function that rewrites a column's numbers as Python writes them. `columns` are the file's columns of numbers.

    Raises ValueError if a cell such as 1.250 could have decimals or thousands, and the others do not settle it.
    """
    proofs: dict[str, dict[int, str]] = defaultdict(dict)  # by decimal mark: the cells that fit no other
    doubts: dict[str, dict[int, str]] = defaultdict(dict)  # by the mark that they hold
    grouped = False
    cells = (pair for column in columns for pair in zip(lines, column, strict=True))
    for line, cell in cells if separator == ";" or any("," in "".join(each) for each in columns) else ():
        if len(marks := readings(cell)) == 1:
            proofs[next(iter(marks))].setdefault(line, cell)
            grouped = grouped or cell.count(".") + cell.count(",") > 1
        elif len(set(marks.values())) == 2:
            doubts["." if "." in marks["."] else ","].setdefault(line, cell)
    if len(proofs) > 1:
        raise ValueError(f"{_first(proofs['.'])} has a decimal point, and {_first(proofs[','])} a decimal comma")
    mark, other = (",", ".") if "," in proofs else (".", ",")
    # One stray 4,5 must not turn every 1.250 into 1250, so that reading needs two signs out of three.
    usual = separator != (";" if mark == "." else ",")
    common = 2 * len(proofs.get(mark, ())) > len(doubts[other])
    thousands = grouped + usual + common >= 2
    if unsettled := (not thousands and doubts[other]) or (not proofs and not usual and doubts[mark]):
        proof = f", as {_first(proofs[mark])} has the other decimal mark" if proofs else ""
        raise ValueError(
            f"{_first(unsettled)} could have decimals or thousands{proof}. "
            "Write it with four decimals, or with no separator, and use one decimal mark"
        )

    def rewrite(cell: str) -> str:
        marks = readings(cell)
        return cell if other in cell and other in marks and not thousands else marks.get(mark, cell)

    # Most columns are as Python writes them already, which is much faster to see in one piece.
    return lambda column: column if mark == "." and _PLAIN.fullmatch("".join(column)) else map(rewrite, column)


def _first(cells: dict[int, str]) -> str:
    return f"{cells[min(cells)]!r:.80} in line {min(cells)}"
