"""Residuals: an array that the objective returns in place of a value, which is then their sum of squares."""

import contextlib
import math
from typing import Any

import numpy as np

from hone_ray.codec import Array, as_array

RESIDUALS = "residuals"
COUNT = "residual_count"  # the extra of a row whose value was summed from its residuals


def as_residuals(returned: Any) -> Array:
    """A copy, as floats. None and what is masked become NaN."""
    array = None
    with contextlib.suppress(TypeError, ValueError, OverflowError, RuntimeError):
        are_tensors = type(returned) in (list, tuple) and any(hasattr(each, "detach") for each in returned[:1])
        given = as_array(list(map(as_array, returned)) if are_tensors else returned)
        array = given.astype(float) if given.dtype.kind in "biufO" and returned is not None else None
    if array is None or not array.size:
        raise TypeError(
            f"The objective gave {returned!r:.80} as {RESIDUALS!r}, which must be an array or a list of real numbers. "
            "Join several with np.concatenate, and give a complex one's two parts."
        )
    return np.atleast_1d(np.where(np.ma.getmask(returned), np.nan, array))


def sum_of_squares(residuals: Array) -> float:
    """Unlike BLAS, numpy's sum is the same whatever the threads."""
    with np.errstate(over="ignore"):
        return float(np.square(residuals).sum())


def flaw(residuals: Array) -> str | None:
    """What makes them no use, if anything does."""
    bad = np.argwhere(~np.isfinite(residuals))
    others = f", and {len(bad) - 1:,} more are not finite" * (len(bad) > 1)
    return f"{RESIDUALS}{bad[0].tolist()} is {residuals[tuple(bad[0])]}{others}" if len(bad) else None


def behind(outputs: Array, costs: Array) -> Array:
    """(n,) objects: each row's flat residuals if their squares add up to its cost, and otherwise None."""
    found = np.full(len(costs), None)
    for row, (output, cost) in enumerate(zip(outputs, costs.tolist(), strict=True)):
        if type(output) in (np.ndarray, list, tuple):
            with contextlib.suppress(TypeError, ValueError, OverflowError):
                flat = np.asarray(output, float).ravel()
                found[row] = (
                    flat if cost < math.inf and math.isclose(sum_of_squares(flat), cost, rel_tol=1e-6) else None
                )
    return found
