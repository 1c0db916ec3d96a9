"""A table's cells as the values of a parameter, also after they have been text in a file."""

from __future__ import annotations

import ast
import contextlib
import json
import math
import re
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from hone_ray import codec
from hone_ray.codec import Array
from hone_ray.run.history.cells import convert, is_blank, numbers
from hone_ray.run.history.spelling import folded, number, unguard
from hone_ray.space import ChoiceParameter, Parameter, RangeParameter

_ROUNDING = 1e-11  # relative; pandas.read_csv keeps as few as 13 digits
_ANONYMOUS = re.compile(r"<lambda>| object>")


def parameter_columns(parameter: Parameter, column: pd.Series, earlier: Parameter | None) -> Array:
    """(n, width) a parameter's columns of each row's point, NaN where the cell is not one of its values.

    A fixed parameter gets one column, as if it were the only choice. `earlier` is the parameter that the cells are
    values of, if that is known: then none of them has been text.
    """
    if isinstance(parameter, RangeParameter):
        return _on_range(parameter, numbers(column))[:, None]
    choice = as_choice(parameter)
    find = _Finder(choice, column, earlier)
    if not choice.choose_n:
        return convert(column, find, float)[:, None]

    def members(cell: Any) -> Array:
        items, row = _literal(cell), np.zeros(choice.width)
        found = [find(item) for item in items] if isinstance(items, list | tuple | set) else []
        if len(found) != choice.choose_n or len(set(found)) < len(found) or math.isnan(sum(found)):
            return row + np.nan
        row[found] = 1
        return row

    return convert(column, members, np.dtype((float, (choice.width,))))


def parameter_values(parameter: Parameter, column: pd.Series) -> list[Any]:
    """Each cell's value, with pd.NA for an empty one. One that is no value of the parameter stays as it is."""
    found = parameter_columns(parameter, column, None)
    known = ~np.isnan(found[:, 0]) & (column != "").to_numpy()
    values = iter(parameter.to_values(found[known, : parameter.width]))
    return [next(values) if ok else pd.NA if is_blank(cell) else cell for ok, cell in zip(known, column, strict=True)]


def _on_range(parameter: RangeParameter, values: Array) -> Array:
    """A value moves only by what rounding explains: its score would not hold anywhere else."""
    nearest = np.clip(values, parameter.minimum, parameter.maximum)
    if parameter.spacing:
        index = np.round((nearest - parameter.minimum) / parameter.spacing)
        nearest = parameter.nth(np.minimum(index, parameter.count - 1))
    room = np.minimum(_ROUNDING * np.maximum(np.abs(nearest), parameter.spacing), 1e-3 * (parameter.spacing or np.inf))
    return np.where(np.abs(nearest - values) <= room, nearest, np.nan)


def as_choice(parameter: Any) -> ChoiceParameter:
    return parameter if isinstance(parameter, ChoiceParameter) else ChoiceParameter(parameter.name, [parameter.value])


def _by_label(choices: list[Any]) -> dict[str, list[int]]:
    """The positions of the choices that can be stored only by a label."""
    groups = defaultdict(list)
    for position, choice in enumerate(choices):
        if codec.labels_in(stored := codec.encode(choice, labels=True)):
            groups[json.dumps(stored)].append(position)
    return groups


def _by_identity(choices: list[Any], old: list[Any]) -> dict[int, float]:
    """The position of each such object, or of the one that took its place among `old`, by its id."""
    groups, kept = _by_label(choices), {id(each) for each in old}
    found: dict[int, float] = {}
    for label, positions in _by_label(old).items():
        # Objects that share a label, such as lambdas, pair up in their order if there are still as many.
        heirs = groups[label] if len(groups[label]) == len(positions) else [None] * len(positions)
        for position, heir in zip(positions, heirs, strict=True):
            found[id(old[position])] = np.nan if heir is None or id(choices[heir]) in kept else heir
    return found | {id(choices[position]): position for positions in groups.values() for position in positions}


class _Finder:
    """The position of the choice that a cell stands for, or NaN: by identity, value, spelling, and last by gist."""

    def __init__(self, parameter: ChoiceParameter, column: pd.Series, earlier: Parameter | None) -> None:
        self._parameter, self._exact = parameter, earlier is not None
        old = [] if earlier is None or isinstance(earlier, RangeParameter) else as_choice(earlier).choices
        self._by_id = _by_identity(parameter.choices, old)
        self._by_spelling: dict[str, list[int]] = defaultdict(list)
        self._by_gist: dict[Any, list[int]] = defaultdict(list)
        for position, choice in enumerate(parameter.choices):
            self._by_gist[_gist(choice)].append(position)
            self._by_spelling[str(choice)].append(position)
        spelled = set(self._by_spelling)
        for position, choice in enumerate(parameter.choices):
            if choice is None:
                self._by_spelling[""].append(position)
            elif not isinstance(choice, str) and (label := codec.label(choice)) not in spelled:
                self._by_spelling[label].append(position)  # as a stored run exports an object
        # A column that was read from a file holds numbers alone, or text alone, and never None.
        every = column.tolist()
        self._objects = column.dtype == object
        mixed = any(cell is None for cell in every) or pd.api.types.infer_dtype(column) != "string"
        self._typed = bool(parameter.choose_n) or (self._objects and mixed)
        # An export marks text that looks like something else, and spells None out. DataFrame.to_csv does neither.
        texts = {cell for cell in every if type(cell) is str}
        self._guarded = any(unguard(text) != text for text in texts - spelled)
        self._spells_none = "None" in texts and parameter.find("None") is None

    def __call__(self, cell: Any) -> Any:
        if id(cell) in self._by_id:
            return self._by_id[id(cell)]
        exact = self._parameter.find(cell)
        if self._exact or (cell is pd.NA and self._objects):
            return np.nan if exact is None else exact
        if type(cell) is not str and _ANONYMOUS.search(str(cell)):
            return np.nan
        alike = self._spelled(cell) if type(cell) is str else self._by_gist[_gist(cell)]
        if exact is not None and (self._typed or (len(alike) < 2 and type(cell) is not str)):
            return exact
        if len(alike) > 1:
            raise ValueError(
                f"{cell!r} could be any of the choices {[self._parameter.choices[i] for i in alike]} of "
                f"{self._parameter.name!r}, which look the same as text. Use the stored run, or a table that holds the "
                "choices themselves."
            )
        return alike[0] if alike else np.nan

    def _spelled(self, cell: str) -> list[int]:
        if not cell:
            return [] if self._guarded or self._spells_none else self._by_spelling[""]
        text = unguard(cell) if self._guarded else cell
        alike = self._by_spelling[text] or self._by_spelling[text.strip()] or self._by_gist[_gist(text)]
        if self._guarded and len(alike) > 1:
            return [i for i in alike if isinstance(self._parameter.choices[i], str) == (text != cell)] or alike
        return alike


def _literal(cell: Any) -> Any:
    """The list, tuple or dict that a cell stands for, or else the cell."""
    if type(cell) is str and cell.lstrip().startswith(("[", "(", "{")):
        with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return ast.literal_eval(cell.strip())
    return cell.tolist() if isinstance(cell, np.ndarray) else cell


def _gist(value: Any) -> Any:
    """What is left of a value that has been typed, or saved and read back."""
    if is_blank(value):
        return ""
    text = codec.label(_Text(str(_literal(value)).strip()))
    amount = number(text, ".")
    if amount is None or math.isnan(amount):
        return folded(text)
    return amount if amount.is_integer() else float(f"{amount:.11g}")


class _Text(str):
    """Text that `codec.label` takes as an object's own."""

    __repr__ = str.__str__
