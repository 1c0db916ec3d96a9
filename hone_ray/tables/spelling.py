"""Text as people and spreadsheets spell it."""

import ast
import contextlib
import json
import re
import unicodedata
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


def number_lists(cell: Any) -> Any:
    """Lists or tuples of numbers, also from their text. As JSON, that is read 20 times faster than by `literal`."""
    if type(cell) is not str:
        return cell
    return json.loads(cell.replace("(", "[").replace(")", "]").replace("nan", "NaN").replace("inf", "Infinity"))


def literal(text: str) -> Any:
    """The number, truth value, None or collection that Python writes like this, or else the text."""
    with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        if text.startswith(("[", "(", "{")) or text in ("None", "True", "False"):
            return ast.literal_eval(re.sub(r"np\.\w+\(([^()]*)\)", r"\1", text))  # numpy writes np.float64(0.5)
        return text if "_" in text else int(text) if text.lstrip("+-").isdigit() else float(text)
    return text
