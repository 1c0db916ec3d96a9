"""A table's cells as numbers, curves and outputs, also after they have been text in a file."""

from __future__ import annotations

import contextlib
import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from hone_ray import codec
from hone_ray.codec import Array
from hone_ray.run.history.spelling import BLANKS


def convert(column: pd.Series, read: Callable[[Any], Any], dtype: Any) -> Array:
    """`read` of each cell, called once for all that are the same. 1 and True are not."""
    if column.dtype != object:
        codes, cells = pd.factorize(column, use_na_sentinel=False)
    else:
        every = column.to_numpy()
        keys = [c if type(c) is str else tuple(map(id, c)) if type(c) is list else id(c) for c in every]
        codes = pd.factorize(np.fromiter(keys, object, len(keys)))[0]
        cells = every[np.unique(codes, return_index=True)[1]]
    return np.fromiter(map(read, cells.tolist()), dtype, len(cells))[codes]


def numbers(column: pd.Series) -> Array:
    """(n,) NaN where a cell holds no number."""
    if column.dtype.kind in "iufb":
        return column.to_numpy(float, na_value=np.nan, copy=True)
    return convert(column, _number, float)


def _number(cell: Any) -> float:
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def is_blank(cell: Any) -> bool:
    return cell is None or cell is pd.NA or (isinstance(cell, str | float) and str(cell).strip() in BLANKS)


def curve(cell: Any) -> list[tuple[float, float]] | None:
    """A row's reports, or None if the cell holds none."""
    with contextlib.suppress(TypeError, ValueError, OverflowError, RecursionError):
        if type(cell) is str:  # as JSON it is read 20 times faster than as Python
            cell = json.loads(cell.replace("(", "[").replace(")", "]").replace("nan", "NaN").replace("inf", "Infinity"))
        pairs = [(int(step) if step == int(step) else float(step), float(value)) for step, value in cell]
        return pairs if pairs and min(pairs)[0] >= 0 else None
    return None


def plain(column: pd.Series) -> Array:
    """(n,) an output's cells as objects that can be stored, with None where there is none."""
    if column.dtype.kind in "mM":
        cells = column.astype(str).to_numpy(object, copy=True)
    elif column.dtype.kind in "iufb":
        cells = column.to_numpy(object, copy=True)
    else:
        cells = convert(column, lambda cell: codec.decode(codec.encode(cell, labels=True)), object)
    cells[column.isna().to_numpy()] = None
    return cells
