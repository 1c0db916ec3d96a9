"""A table's cells as numbers and as the values of a parameter, also after they have been text in a file."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from hone_ray import codec
from hone_ray.codec import Array
from hone_ray.space import ChoiceParameter, Parameter, RangeParameter, SearchSpace
from hone_ray.tables.spelling import folded, is_blank, literal, unguard

_ROUNDING = 1e-11  # relative; pandas.read_csv keeps as few as 13 digits
_ANONYMOUS = re.compile(r"<lambda>| object\b")


def convert(column: pd.Series, read: Callable[[Any], Any], dtype: Any) -> Array:
    """Apply `read` to each cell, with one call for each distinct cell. 1 and True count as distinct."""
    keys = column
    if column.dtype == object:
        each = (c if type(c) is str else tuple(map(id, c)) if type(c) is list else id(c) for c in column.to_numpy())
        keys = np.fromiter(each, object, len(column))
    _, first, codes = np.unique(pd.factorize(keys)[0], return_index=True, return_inverse=True)
    return np.fromiter(map(read, column.iloc[first].tolist()), dtype, len(first))[codes]


def numbers(column: pd.Series, strict: bool = False) -> Array:
    """(n,) NaN where a cell holds no number. With `strict`, such a cell must be blank."""
    if column.dtype.kind in "iufb":
        return column.to_numpy(float, na_value=np.nan, copy=True)
    found = np.fromiter(map(_number, column.tolist()), float, len(column))
    unread = column[np.isnan(found) & strict]
    if len(text := unread[~convert(unread, is_blank, bool)]):
        if column.index.name == "line":
            raise ValueError(f"line {text.index[0]}, column {column.name!r}: {text.iloc[0]!r:.80} is not a number")
        raise ValueError(
            f"The column {column.name!r} holds {shown(text)}, which is not a number. Leave a failure's cell empty; "
            "for a file with decimal commas and the like, pass its path."
        )
    return found


def _number(cell: Any) -> float:
    try:
        return math.nan if type(cell) is str and "_" in cell else float(cell)  # Python would take 1_0 for 10
    except (TypeError, ValueError, OverflowError):
        return math.nan


def shown(column: pd.Series) -> str:
    """Its first cell, for a message."""
    return f"{column.tolist()[0]!r:.80}" + f" in line {column.index[0]}" * (column.index.name == "line")


def to_points(
    space: SearchSpace, columns: dict[str, pd.Series], n: int, earlier: SearchSpace | None = None
) -> tuple[Array, dict[str, Array]]:
    """The (n, dimension) points, and for each parameter the rows (n,) where it is on and has none of its values.

    `earlier` is the space that the cells are values of, if that is known: then none of them has been text.
    """
    points, lacking = np.full((n, space.dimension), np.nan), {}
    for name in space.order:
        on = space.condition_holds(name, points)
        lacking[name] = on & bool(space[name].width)
        if name in columns:
            found = to_columns(space[name], columns[name][on], earlier[name] if earlier else None)
            points[on, space.columns[name]] = found[:, : space[name].width]
            lacking[name][on] = np.isnan(found[:, 0])
    return points, lacking


def to_columns(parameter: Parameter, column: pd.Series, earlier: Parameter | None) -> Array:
    """(n, width) NaN where a cell is none of its values. A fixed parameter is taken as a choice of one."""
    if isinstance(parameter, RangeParameter):
        return _on_range(parameter, numbers(column))[:, None]
    if not isinstance(parameter, ChoiceParameter):
        parameter = ChoiceParameter(parameter.name, parameter.listed)
    find, width, choose_n = _finder(parameter, column, earlier), parameter.width, parameter.choose_n
    if not choose_n:
        return convert(column, find, float)[:, None]

    def members(cell: Any) -> Array:
        items = literal(cell.strip()) if isinstance(cell, str) else cell
        found = [find(item) for item in items] if isinstance(items, list | tuple | set | np.ndarray) else []
        row = np.isin(np.arange(width), np.array(found, float))
        return row if len(found) == row.sum() == choose_n else row + np.nan

    return convert(column, members, np.dtype((float, (width,))))


def _on_range(parameter: RangeParameter, values: Array) -> Array:
    """A value moves only by what rounding explains: its score would not hold anywhere else."""
    nearest = np.clip(values, parameter.minimum, parameter.maximum)
    if parameter.spacing:
        index = np.round((nearest - parameter.minimum) / parameter.spacing)
        nearest = parameter.nth(np.minimum(index, parameter.count - 1))
    room = np.minimum(_ROUNDING * np.maximum(np.abs(nearest), parameter.spacing), 1e-3 * (parameter.spacing or np.inf))
    return np.where(np.abs(nearest - values) <= room, nearest, np.nan)


def _finder(parameter: ChoiceParameter, column: pd.Series, earlier: Parameter | None) -> Callable[[Any], int | None]:
    """A function that gives the position of a cell's choice: by identity, then value, then text, then loose text."""
    choices = parameter.choices
    by_id: dict[int, int | None] = {id(c): i for i, c in enumerate(choices) if codec.labels_in(parameter.stored[i])}
    if earlier:
        if old := earlier.listed:
            before = earlier if isinstance(earlier, ChoiceParameter) else ChoiceParameter(parameter.name, old)
            pairs = zip(old, before.stored, parameter.successors(before), strict=True)
            by_id = {id(choice): position for choice, form, position in pairs if codec.labels_in(form)} | by_id
        return lambda cell: by_id[id(cell)] if id(cell) in by_id else parameter.find(cell)
    # DataFrame.to_csv writes an object's own text. A stored run's table has its label, in format 1 a revealing one.
    by_text, by_loose = _positions(), _positions(*map(_loose, choices))
    for forms in (parameter.revealing, parameter.stored):
        by_text |= _positions(*(str(codec.decode(form)) for form in forms))
    by_text |= _positions(*("" if choice is None else str(choice) for choice in choices))
    # The loose form makes all spellings of a blank alike, so "None" needs this to find "none".
    by_word = _positions(*(folded(str(each)) if isinstance(each, str | bool | None) else None for each in choices))
    cells = column.tolist()
    texts = {cell for cell in cells if type(cell) is str}
    # An export marks text that looks like something else, and spells None out. DataFrame.to_csv does neither.
    guarded = column.attrs.get("guarded") or any(unguard(text) != text for text in texts - by_text.keys())
    spells_none = guarded or ("None" in texts and parameter.find("None") is None)
    # A column that pandas read from text holds numbers alone, or text alone, and never None.
    mixed = column.dtype == object and (any(c is None for c in cells) or pd.api.types.infer_dtype(column) != "string")
    typed = guarded or mixed or parameter.choose_n or column.attrs.get("typed")

    def find(cell: Any) -> int | None:
        if id(cell) in by_id:
            return by_id[id(cell)]
        word = by_word[folded(cell)] if type(cell) is str else []
        if type(cell) is str and not parameter.choose_n:
            if not cell and (spells_none or not by_text[""]):
                return None
            if guarded:
                cell = unguard(cell) if cell.startswith("'") else literal(cell)
        off = cell is pd.NA and (typed or column.dtype == object)
        if off or (type(cell) is not str and _ANONYMOUS.search(str(cell))):
            return None
        if typed and (exact := parameter.find(cell)) is not None:
            return exact
        alike = by_text[cell] or by_text[cell.strip()] if isinstance(cell, str) else []
        alike = alike or word or by_loose[_loose(cell)]
        if len(alike) > 1:
            raise ValueError(
                f"{cell!r} could be any of the choices {[choices[i] for i in alike]} of {parameter.name!r}, which look "
                "the same as text. Use the stored run, or a table that holds the choices themselves."
            )
        return alike[0] if alike else None

    return find


def _positions(*keys: Any) -> dict[Any, list[int]]:
    groups = defaultdict(list)
    for position, key in enumerate(keys):
        groups[key].append(position)
    return groups


class _Shown(str):
    """Text that `codec.label` takes as an object's own, to clear it of memory addresses."""

    __repr__ = str.__str__


def _loose(value: Any) -> Any:
    """A form that survives typing or saving a value: " Adam" and "adam" share one, as do (1, 2) and "[1.0, 2]"."""
    if isinstance(value, str):
        value = literal(value.strip())
    elif isinstance(value, np.ndarray | np.generic) and value.size <= 1000:  # a larger one is data, and slow to list
        value = value.tolist()
    if isinstance(value, dict):
        return frozenset((_loose(key), _loose(item)) for key, item in value.items())
    if isinstance(value, list | tuple | set | frozenset):
        return tuple(map(_loose, value if isinstance(value, list | tuple) else sorted(value, key=str)))
    if is_blank(value):
        return ""
    if type(value) in (int, float):
        return value if value % 1 == 0 else float(f"{value:.11g}")
    return folded(codec.label(_Shown(value)))
