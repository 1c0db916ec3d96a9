"""Numbers and text as spreadsheets spell them."""

import math
import re
import unicodedata
from collections.abc import Iterable

# What pandas.read_csv takes as missing, and the dashes that people type.
BLANKS = {"", "None", "nan", "NaN", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "-", "–", "—"}
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
# What a spreadsheet would run as a formula, or turn into a number, a date or a truth value; and our own spellings.
_NOT_TEXT = re.compile(
    r"[\s=+\-@'#＝＋－＠].*|(?=.*\d)[\d\s.,:/%$€£()eE+-]+|None||"
    rf"(?i:true|false|{_MONTH}[ -]?\d+|\d+[ -]?{_MONTH}(?:[ -]\d+)?|[\d:]+ [ap]m)",
    re.DOTALL,
)
_SIGNS = str.maketrans("−－．，", "--.,")
_GAPS = " \u00a0\u202f\u2009'’"  # between groups of three digits
_FORMS = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other}{_GAPS}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_TO_PYTHON = {mark: str.maketrans(mark, ".", other + _GAPS) for mark, other in (".,", ",.")}


def guard(text: str) -> str:
    """Text for a cell, with an apostrophe in front if it would not stay text."""
    return f"'{text}" if _NOT_TEXT.fullmatch(text) else text


def unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _NOT_TEXT.fullmatch(cell[1:]) else cell


def folded(text: str) -> str:
    """Without what people do not tell apart: case, spacing, and how an accent is stored."""
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", text).strip().casefold())


def number(cell: str, mark: str) -> float | None:
    """The number in a cell whose decimal mark is `mark`: NaN if it is blank, and None if it holds something else."""
    if mark == "." and cell and "_" not in cell:
        try:
            return float(cell)  # the usual case, and much faster
        except ValueError:
            pass
    cell = cell.strip().removeprefix("'").translate(_SIGNS)
    if _FORMS[mark].fullmatch(cell):
        return float(cell.translate(_TO_PYTHON[mark]))
    if re.fullmatch("[+-]?(?:inf|infinity|nan)", cell.lower()):
        return float(cell)
    return math.nan if cell in BLANKS else None


def decimal_mark(cells: Iterable[tuple[int, str]], separator: str) -> str:
    """The mark that a file's numbers prove. `cells` come with their lines. Raises ValueError if it is in doubt."""
    proofs: dict[str, str] = {}
    doubt = ""
    for line, cell in cells:
        if "," in cell or ("." in cell and "." not in proofs):
            marks = [mark for mark in ".," if number(cell, mark) is not None]
            if len(marks) == 1:
                proofs.setdefault(marks[0], f"{cell!r} in line {line}")
            elif marks and ("," in cell or separator == ";"):
                doubt = doubt or f"{cell!r} in line {line}"
    if len(proofs) > 1:
        raise ValueError(f"{proofs['.']} has a decimal point, and {proofs[',']} a decimal comma. Use one of them")
    if doubt and not proofs:
        raise ValueError(f"{doubt} could have decimals or thousands. Write it with four decimals, or with no separator")
    return next(iter(proofs), ".")
