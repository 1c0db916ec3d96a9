"""RandomizedSearchCV's `param_distributions` as a search space."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import math
from collections.abc import Iterable, Mapping, Set
from typing import Any, TypeAlias

import numpy as np

from hone_ray import codec
from hone_ray.space import ChoiceParameter, FixedParameter, Parameter, RangeParameter, SearchSpace
from hone_ray.space.objects import is_number
from hone_ray.space.search_space import is_missing
from hone_ray.space.starts import complete

_INSIDE = 1e-6  # of a range's width. Random draws never hit its ends, which are often invalid, as C=0 is.
_TAIL = 1e-3  # the share of another continuous distribution that is left out at each end
_DRAWS = 1000  # from a distribution that can only be sampled
_WHICH = "which dict"

Read: TypeAlias = "_Lookup | _Quantile | None"  # from a parameter's value to the estimator's, where they differ


class Candidates:
    """A space, and how its points become an estimator's parameters.

    A parameter that stands for a quantile says so in its name, as does one from a list of dicts. With `by_position`, a
    list of numbers is the range "position of C", as it was in release 0.1.0.
    """

    def __init__(self, given: Any, by_position: bool = False) -> None:
        self._targets: dict[str, tuple[str, Read]] = {}
        self._by_position = by_position
        self._sorted: dict[str, list[Any]] = {}  # the choices that came from lists of numbers
        self._dicts: list[dict[str, str]] = []  # for each dict, the parameter of each key
        if isinstance(given, Mapping) or (isinstance(given, list | tuple) and given and isinstance(given[0], Mapping)):
            self.space = self._translate([given] if isinstance(given, Mapping) else list(given))
        else:
            self.space = SearchSpace.of(given)
            self._targets = {name: (name, None) for name in self.space.names}
            self._dicts = [{name: name for name in self.space.names}]

    def _translate(self, dicts: list[Any]) -> SearchSpace:
        """Dicts that give a key the same values share its parameter, so that the search learns from all of them."""
        found: dict[Any, tuple[str, Parameter, Read, list[int]]] = {}
        for i, distributions in enumerate(dicts):
            if not isinstance(distributions, Mapping):
                raise TypeError(f"param_distributions is a dict or a list of dicts, and holds {distributions!r}.")
            for key, values in distributions.items():
                parameter, read = _parameter(key, values)
                if isinstance(read, _Lookup) and not self._by_position:
                    parameter = ChoiceParameter(key, read.values)
                fields = [getattr(parameter, field.name) for field in dataclasses.fields(parameter)]
                same = _stored([fields, getattr(read, "values", None)]) or (key, i)
                found.setdefault(same, (key, parameter, read, []))[3].append(i)
        which, parameters, conditions = ChoiceParameter(_WHICH, range(len(dicts)), ordered=False), [], []
        self._dicts = [{} for _ in dicts]
        for key, parameter, read, users in found.values():
            if len(users) < len(dicts):
                parameter = dataclasses.replace(parameter, name=f"{parameter.name} in dicts {users}")
                conditions.append(which[users] >> parameter)
            if isinstance(read, _Lookup) and not self._by_position:
                self._sorted[parameter.name], read = read.values, None
            self._targets[parameter.name] = key, read
            for i in users:
                self._dicts[i][key] = parameter.name
            parameters.append(parameter)
        if len(dicts) == 1 and any(parameter.width for parameter in parameters):
            return SearchSpace(parameters)
        return SearchSpace([which, *parameters], conditions=conditions)

    def __call__(self, point: Mapping[str, Any]) -> dict[str, Any]:
        targets = ((point[name], *target) for name, target in self._targets.items() if name in point)
        return {key: read(value) if read else value for value, key, read in targets}

    def positions(self, point: Mapping[str, Any]) -> dict[str, int]:
        """Where the point's values stand in their sorted lists, under the names that release 0.1.0 gave them."""
        return {f"position of {name}": each.index(point[name]) for name, each in self._sorted.items() if name in point}

    def start(self, params: Any) -> Any:
        """A starting point in the space's terms, from the estimator's. It goes to the first dict that has it."""
        if not isinstance(params, Mapping):
            return params
        errors, items = [], list(params.items())
        for i, names in enumerate(self._dicts):
            point: dict[str, Any] = {_WHICH: i} if len(self._dicts) > 1 else {}
            try:
                point |= {key: value for key, value in items if key not in names}
                point |= {names[key]: self._own_value(names[key], value) for key, value in items if key in names}
                complete(point, self.space)
            except ValueError as error:
                errors.append(error)
            else:
                return point
        where = "fits none of the dicts. In the first" if len(errors) > 1 else "is not in the space"
        raise ValueError(f"The starting point {dict(params)} {where}: {errors[0]}")

    def cells(self, rows: list[dict[str, Any]]) -> dict[str, list[Any]]:
        """The values of the parameters that stand for a key of `rows`, which have the estimator's. NaN is none."""

        def cell(row: Mapping[str, Any], key: str, read: Read) -> Any:
            with contextlib.suppress(KeyError, ValueError):
                return read.inverse(row[key]) if read else row[key]
            return math.nan

        keys = set().union(*rows)
        targets = {name: (key, read) for name, (key, read) in self._targets.items() if key in keys}
        return {name: [cell(row, *target) for row in rows] for name, target in targets.items()}

    def _own_value(self, name: str, value: Any) -> Any:
        """The parameter's value that stands for a value of the estimator's."""
        parameter, read = self.space[name], self._targets[name][1]
        if read and not is_missing(value):
            return read.inverse(value)
        if isinstance(parameter, RangeParameter) and not parameter.spacing and is_number(value):
            inside = min(max(value, parameter.minimum), parameter.maximum)  # the very ends of a uniform are left out
            return inside if abs(inside - value) <= 2 * _INSIDE * (parameter.maximum - parameter.minimum) else value
        return value

    def identity(self) -> list[Any]:
        """What positions and quantiles stand for, which the space alone does not show."""
        return [getattr(read, "values", None) for _, read in self._targets.values()]


class _Lookup:
    """The value at a position of a sorted list."""

    def __init__(self, values: list[Any]) -> None:
        self.values = values

    def __call__(self, position: int) -> Any:
        return self.values[position]

    def inverse(self, value: Any) -> int:
        return self.values.index(value)


class _Quantile:
    def __init__(self, distribution: Any) -> None:
        self._distribution = distribution
        self.values = [self(share) for share in (0.1, 0.5, 0.9)]

    def __call__(self, share: float) -> float:
        return float(self._distribution.ppf(share))

    def inverse(self, value: Any) -> float:
        if not is_number(value) or not self(0) <= value <= self(1):
            raise ValueError(f"{value!r} is not a value of its distribution.")
        return float(np.clip(self._distribution.cdf(value), _TAIL, 1 - _TAIL))


def _parameter(name: str, values: Any) -> tuple[Parameter, Read]:
    if isinstance(values, Parameter):
        return dataclasses.replace(values, name=name), None
    if hasattr(values, "rvs"):
        return _from_distribution(name, values)
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise TypeError(
            f"The values of {name!r} must be a list, a RangeParameter or a distribution with rvs, not {values!r}. "
            "Put a single value in a list."
        )
    return _from_list(name, sorted(values, key=repr) if isinstance(values, Set) else values)


def _from_distribution(name: str, values: Any) -> tuple[Parameter, Read]:
    family = getattr(getattr(values, "dist", None), "name", None)
    if family and np.isnan(values.support()).any():
        with contextlib.suppress(ValueError):  # with a scale of 0 it has no support, and yet draws its one value
            return FixedParameter(name, np.asarray(values.rvs(random_state=0)).item()), None
        raise ValueError(f"The arguments of the {family} distribution of {name!r} are out of its bounds.")
    if family in ("uniform", "loguniform", "reciprocal", "randint"):
        low, high = map(float, values.support())
        if low == high:
            return FixedParameter(name, int(low)), None
        if family == "uniform":
            return RangeParameter(name, low + _INSIDE * (high - low), high - _INSIDE * (high - low)), None
        if family == "randint" or np.isclose(values.median(), np.sqrt(low * high), atol=0):  # not shifted by loc
            return RangeParameter(name, low, high, integer=family == "randint", log=family != "randint"), None
    if hasattr(values, "pdf") and hasattr(values, "ppf"):
        return RangeParameter(f"quantile of {name}", _TAIL, 1 - _TAIL), _Quantile(values)
    state = np.random.RandomState(0)
    return _from_list(name, [values.rvs(random_state=state) for _ in range(_DRAWS)])


def _from_list(name: str, values: Iterable[Any]) -> tuple[Parameter, Read]:
    if isinstance(values, range) and len(values) > 2:
        ends = sorted((values[0], values[-1]))
        return RangeParameter(name, *ends, integer=True, step=abs(values.step)), None
    plain = (value.item() if isinstance(value, np.generic) else value for value in values)
    listed = list({_stored(value) or id(value): value for value in plain}.values())
    if len(listed) == 1:
        return FixedParameter(name, listed[0]), None
    # To scikit-learn, 1 and 1.0 are a count and a share, so a list with both has no order.
    if all(type(value) in (int, float) and value == value for value in listed) and len(set(listed)) == len(listed) > 2:
        return RangeParameter(f"position of {name}", 0, len(listed) - 1, integer=True), _Lookup(sorted(listed))
    return ChoiceParameter(name, listed, ordered=None if len(listed) == 2 else False), None


def _stored(value: Any) -> str | None:
    """Text that only equal values share, or None for an object that has no such text."""
    stored = codec.encode(value, labels=True)
    return None if codec.labels_in(stored) else json.dumps(stored, sort_keys=True)
