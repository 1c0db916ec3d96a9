"""What a reader demands of records whose checksums hold. Each check raises ValueError."""

import functools
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from hone_ray import codec
from hone_ray.codec import Array
from hone_ray.core.curves import SavedState
from hone_ray.core.notes import LATEST, Count, Notes
from hone_ray.core.table import FAVOURITE, OK, WITHDRAWN, Table


class Shape(BaseModel):
    """The types of an object's keys. Unknown keys are passed over: a later release may add some within a format."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False, defer_build=True)


class _State(Shape):
    id: Count
    name: str
    point: str
    start: float = Field(ge=0, le=LATEST)
    seconds: float = Field(ge=0, le=LATEST)
    curve: list[Any] = Field(min_length=1)
    metrics: list[Any]


@functools.cache
def _notes() -> TypeAdapter[Notes]:
    return TypeAdapter(Notes)


def require(true: Any, what: str) -> None:
    if not true:
        raise ValueError(what)


def column(columns: dict[str, Any], name: str, kinds: str, *shape: int) -> Array:
    """An array of one of numpy's `kinds`. -1 in the shape is any length."""
    array = columns[name]
    fits = type(array) is np.ndarray and array.dtype.kind in kinds and array.ndim == len(shape)
    if not (fits and all(wanted in (-1, found) for wanted, found in zip(shape, array.shape, strict=True))):
        raise ValueError(f"{name} is not an array of the right type and shape")
    return array


def indices(columns: dict[str, Any], name: str, end: int, length: int = -1) -> Array:
    array = column(columns, name, "i", length)
    require(not len(array) or 0 <= array.min() <= array.max() < end, f"{name} is out of range")
    return array


def extras(columns: dict[str, Any], n: int) -> dict[str, list[Any]]:
    found = columns["extras"]
    for key, items in found.items():
        require(type(key) is str and type(items) is list and len(items) == n, "an extra is not a list with all rows")
    require(all(isinstance(each, str | None) for each in found.get("error", ())), "an error is not text")
    require(all(isinstance(each, float | None) for each in found.get("variance", ())), "a variance is not a number")
    for curve in found.get("curve", ()):
        reports(curve, None)
    for curve, metrics in zip(found.get("curve", [None] * n), found.get("metrics", ()), strict=False):
        reports(curve if metrics else None, metrics)
    return found


def reports(curve: Any, metrics: Any) -> None:
    require(curve is None or type(curve) is list, "a curve is not a list")
    require(all(0 <= step < np.inf and type(value) is float for step, value in curve or ()), "a curve is malformed")
    fit = metrics is None or (type(metrics) is list and len(metrics) == len(curve or ()))
    require(fit and all(each is None or type(each) is dict for each in metrics or ()), "metrics are malformed")


def saved_state(record: Any) -> SavedState:
    state = SavedState(**dict(_State.model_validate(codec.decode(record))))
    reports(state.curve, state.metrics)
    return state


def whole_run(table: Table, notes: Notes, imported: int) -> None:
    """The checks that cost less once for the whole run than for each record."""
    n = table.issued
    status, first_id = table.status[:n], table.first_id[:n]
    require(np.count_nonzero(status) == table.finished, "a row is finished twice, or without a status")
    require(imported <= n and status[:imported].all(), "rows of the history are missing")
    require(((status >= 0) & (status <= WITHDRAWN)).all(), "a status is unknown")
    require(np.isin(table.having(WITHDRAWN), table.barred).all(), "a row is withdrawn without being barred")
    require((np.isfinite(table.values[:n]) | (status != OK)[:, None]).all(), "a success has no value")
    require(((first_id >= 0) & (first_id <= np.arange(n))).all(), "twin is out of range")
    require(((table.final[:n] >= 0) & (table.final[:n] <= FAVOURITE)).all(), "final is out of range")
    require(not (np.fmax(abs(table.start[:n]), abs(table.duration[:n])) > LATEST).any(), "a time is out of range")
    require(np.isfinite(table.contexts[:n]).all(), "a context is not finite")
    require(not n or _in_space(table), "a point is outside the space")
    checked = _notes().validate_python(notes)
    require(checked.get("asked", 0) <= n, "more trials are out than rows exist")
    require((cutoff := checked.get("cutoff")) is None or cutoff >= imported, "cutoff is out of range")


def _in_space(table: Table) -> bool:
    """Only the lowest and highest value of each column are tested. NaN means that a parameter is off."""
    space, points = table.space, table.points[: table.issued]
    ends = np.array([points.min(axis=0), points.max(axis=0)])
    never_on = np.zeros(space.dimension, bool)
    for columns in map(space.columns.__getitem__, space.tests):
        ends[:, columns] = np.fmin.reduce(points[:, columns]), np.fmax.reduce(points[:, columns])
        never_on[columns] = np.isnan(ends[0, columns])
    for columns, n in space.subsets:
        block = points[~np.isnan(points[:, columns.start]), columns]
        if (np.count_nonzero(block, axis=1) != n).any():
            return False
    with np.errstate(all="ignore"):
        return bool((never_on | (abs(space.to_unit(ends) - 0.5) < 0.5 + 1e-6)).all())
