"""Whether a placeholder's format gives the program a parameter's values."""

import re
from numbers import Real
from typing import Any

import numpy as np

from hone_ray.command.pattern import spell
from hone_ray.space import RangeParameter, SearchSpace

_PROBES = 300
# How far rounding may move a value: as a share of a continuous range, of a step, and of a choice or a fixed value.
_OF_RANGE, _OF_STEP, _OF_VALUE = 0.05, 0.1, 0.01
_PRECISION = re.compile(r"(\.\d+)?[eEfFgG%]?$|\.\d+n$")  # the part of a format that rounds


def examples(parameter: Any) -> list[Any]:
    """The values that a placeholder must be able to show. Of a range, its ends."""
    if isinstance(parameter, RangeParameter):
        return [parameter.minimum, parameter.maximum]
    return parameter.listed


def distortion(parameter: Any, spec: str) -> str | None:
    """How a format misleads the program about a parameter, if it does."""
    if isinstance(parameter, RangeParameter):
        moved = _moved_in_range(parameter, spec) if spec else []
    else:
        values = parameter.listed
        first: dict[str, int] = {}
        for at, value in enumerate(values):
            # The items of a list may arrive as separate arguments, so "a,b" differs from ["a", "b"].
            text = spell(value, spec)
            if (other := first.setdefault(f"{isinstance(value, list | tuple)} {text}", at)) != at:
                return f"shows both {values[other]!r:.80} and {value!r:.80} as {text!r:.80}"
        items = (item for value in values for item in (value if isinstance(value, list | tuple) else [value]))
        numbers: list[Any] = [item for item in items if isinstance(item, Real)] if _precision(spec) else []
        moved = [number for number in numbers if abs(_rounded(number, spec) - number) > _OF_VALUE * abs(number)]
    return f"rounds {moved[0]!r} to {spell(moved[0], spec).strip()}" if moved else None


def _moved_in_range(parameter: RangeParameter, spec: str) -> list[Any]:
    if not _precision(spec):
        return []
    space = SearchSpace([parameter])
    # Evenly spaced probes might all be round numbers.
    unit = np.concatenate([[0, 1], np.random.default_rng(0).random(_PROBES)])
    values = space.values(parameter.name, space.from_unit(unit[:, None]))
    exact, shown = np.array(values, float), np.array([_rounded(value, spec) for value in values])
    if parameter.spacing:
        moved = np.abs(shown - exact) > _OF_STEP * parameter.spacing
    else:
        with np.errstate(all="ignore"):
            moved = np.abs(space.to_unit(shown[:, None]) - space.to_unit(exact[:, None]))[:, 0] > _OF_RANGE + 1e-9
    if not parameter.minimum <= 0 <= parameter.maximum:  # a range often stops short of 0 for a reason
        moved |= shown == 0
    return [values[at] for at in np.flatnonzero(moved)]


def _precision(spec: str) -> str:
    found = _PRECISION.search(spec)
    return found[0].replace("n", "g") if found else ""


def _rounded(value: Any, spec: str) -> float:
    """The number that a format shows, without its padding and separators."""
    text = format(value, _precision(spec))
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)
