"""The decimal mark of a file, and its numbers as Python writes them."""

import re
from collections.abc import Callable, Iterable

import pandas as pd

_SIGNS = str.maketrans("−－．，\u00a0\u202f\u2009'’", "--.,     ")
# A number by its decimal mark. The other mark, or a gap, may stand between groups of three digits.
_NUMBER = {
    ".": re.compile(r"[+-]?(?:(?:\d+|[1-9]\d{0,2}([, ])\d{3}(?:\1\d{3})*)(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?"),
    ",": re.compile(r"[+-]?(?:(?:\d+|[1-9]\d{0,2}([. ])\d{3}(?:\1\d{3})*)(?:,\d*)?|,\d+)(?:[eE][+-]?\d+)?"),
}
_PLAIN = re.compile(r"[0-9A-Za-z.+-]*")
_TO_PYTHON = {".": str.maketrans("", "", ", "), ",": str.maketrans(",", ".", ". ")}


def is_numeral(text: str) -> bool:
    return any(number.fullmatch(text.translate(_SIGNS).strip()) for number in _NUMBER.values())


def number_style(columns: list[pd.Series], separator: str) -> Callable[[list[str]], Iterable[str]]:
    """A function that rewrites a column's numbers. `columns` should hold numbers, and are indexed by their lines.

    Raises ValueError if a cell such as 1.250 could have decimals or thousands, and the others do not settle it.
    """
    in_doubt = separator == ";" or any("," in "".join(column.tolist()) for column in columns)
    cells = pd.concat([pd.Series(dtype=object), *(columns if in_doubt else ())]).str.translate(_SIGNS).str.strip()
    point, comma = (cells.str.fullmatch(_NUMBER[mark]).astype(bool) for mark in ".,")
    proofs, either = {".": cells[point & ~comma], ",": cells[comma & ~point]}, cells[point & comma]
    if len(proofs["."]) and len(proofs[","]):
        raise ValueError(f"{_first(proofs['.'])} has a decimal point, and {_first(proofs[','])} a decimal comma")
    mark, other = ",." if len(proofs[","]) else ".,"
    proof, doubts = proofs[mark], either[either.str.contains(other, regex=False)]
    # One stray 4,5 must not turn every 1.250 into 1250. So the other mark groups thousands only if two of these hold.
    usual = separator != (";" if mark == "." else ",")  # the decimal mark goes with the file's separator
    common = 2 * proof.index.nunique() > doubts.index.nunique()  # many lines prove the decimal mark
    grouped = any(cell.count(".") + cell.count(",") > 1 for cell in proof.tolist())  # as in 1.250,5
    thousands = usual + common + grouped >= 2
    if proof.empty and not usual:
        doubts = either[either.str.contains("[.,]")]
    if len(doubts) and not thousands:
        why = f", as {_first(proof)} has the other decimal mark" if len(proof) else ""
        raise ValueError(
            f"{_first(doubts)} could have decimals or thousands{why}. "
            "Write it with four decimals, or with no separator, and use one decimal mark"
        )

    def rewrite(cell: str) -> str:
        tidy = cell.translate(_SIGNS).strip()
        doubtful = not thousands and other in tidy and _NUMBER[other].fullmatch(tidy)
        return tidy.translate(_TO_PYTHON[mark]) if _NUMBER[mark].fullmatch(tidy) and not doubtful else cell

    # Most columns are as Python writes them already, which is much faster to see in one piece.
    return lambda column: column if mark == "." and _PLAIN.fullmatch("".join(column)) else map(rewrite, column)


def _first(cells: pd.Series) -> str:
    return f"{cells.iloc[cells.index.argmin()]!r:.80} in line {cells.index.min()}"
