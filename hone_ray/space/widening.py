"""A space that has grown wider, and the earlier one's points in it."""

import contextlib
from typing import Any

import numpy as np

from hone_ray import codec
from hone_ray.codec import Array
from hone_ray.space.objects import key_of
from hone_ray.space.parameters import RangeParameter
from hone_ray.space.search_space import SearchSpace

Dump = dict[str, Any]  # of a space, as it is stored


class Widening:
    """Compares two dumps. A range may be wider or finer, a choice have more choices, and a fixed parameter be free.

    New choices may bring parameters, conditions and constraints of their own.

    Attributes:
        narrowed: the new dump without all that, which equals the old one if nothing else has changed.
    """

    def __init__(self, old: Dump, new: Dump) -> None:
        self._old, self._new = old["parameters"], new["parameters"]
        self._grown = {name for name in self._old.keys() & self._new.keys() if self._has_grown(name)}
        self._own: set[str] = set()  # the parameters that only new choices switch on
        while True:
            targets = {name for rule in new["conditions"] if not self._narrow(rule) for name in rule["targets"]}
            if not (more := targets.difference(self._own, self._old)):
                break
            self._own |= more
        kept = (name for name in self._new if name not in self._own)
        self.narrowed: Dump = {
            "parameters": {name: (self._old if name in self._grown else self._new)[name] for name in kept},
            **{key: list(filter(None, map(self._narrow, new[key]))) for key in ("constraints", "conditions")},
        }

    def __bool__(self) -> bool:
        return bool(self._grown)

    def _positions(self, name: str) -> list[int | None]:
        """Where each of a parameter's earlier choices, or its fixed value, is among its choices now."""
        old, now = self._old[name], {key_of(form): at for at, form in enumerate(self._new[name]["choices"])}
        return [now.get(key_of(form)) for form in old.get("choices") or [old["value"]]]

    def _has_grown(self, name: str) -> bool:
        old, new = self._old[name], self._new[name]
        if new["kind"] == "choice" and old["kind"] != "range":
            positions = self._positions(name)
            is_more = len(new["choices"]) > len(positions) and old.get("choose_n") == new["choose_n"]
            return is_more and None not in positions
        if new["kind"] != "range" or old["kind"] == "choice":
            return False
        now = _range(new)
        with contextlib.suppress(ValueError):
            if old["kind"] == "fixed":
                return bool(now.to_columns(codec.decode(old["value"])))
            before = _range(old)
            ends = [*before.nth(np.array([0, 1, before.count - 1]))] if before.spacing else []
            for value in ends or [before.minimum, before.maximum]:
                now.to_columns(value)
            is_wider = now.minimum < before.minimum or now.maximum > before.maximum or now.count > before.count
            return is_wider and now.log == before.log and bool(before.spacing or not now.spacing)
        return False

    def _narrow(self, rule: Dump) -> Dump | None:
        """A rule as it applies to the earlier points; None if it never does."""
        match rule:
            case {"choice": name} if name in self._own:
                return None
            case {"choice": name, "positions": positions} if name in self._grown:
                held = [at for at, now in enumerate(self._positions(name)) if now in positions]
                return {"choice": name, "positions": held} if held else None
            case {"test": _}:
                parts = {key: self._narrow(rule[key]) for key in ("test", "constraint") if key in rule}
                return rule | parts if all(parts.values()) else None
        terms = (term for key in ("smaller", "larger", "left", "right") for term in rule.get(key, ()))
        return None if any(kind == "parameter" and name in self._own for kind, name in terms) else rule

    def carry(self, points: Array, old: SearchSpace, new: SearchSpace) -> Array:
        """The points of `old` as points of `new`. What is NaN, as in a hint, stays so."""
        carried = np.full((len(points), new.dimension), np.nan)
        for name in old.names:
            columns, on, at = points[:, old.columns[name]], old.is_on(name, points), new.columns[name]
            if name not in self._grown or self._old[name]["kind"] == "range":
                carried[:, at] = columns
            elif self._new[name]["kind"] == "range":
                carried[on, at] = new[name].to_columns(old[name].value)
            elif new[name].choose_n:
                carried[on, at] = columns[on] @ np.eye(new[name].width)[np.array(self._positions(name))]
            else:
                carried[on, at.start] = np.array(self._positions(name))[columns[on].sum(axis=1).astype(int)]
        return carried


def _range(stored: Dump) -> RangeParameter:
    return RangeParameter("x", **{key: value for key, value in codec.decode(stored).items() if key != "kind"})
