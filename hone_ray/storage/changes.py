"""What differs between a stored run and the script that would continue it."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator
from typing import Any

from hone_ray import codec
from hone_ray.core.settings import BUDGETS


def differences(stored: dict[str, Any], wanted: dict[str, Any]) -> Iterator[str]:
    """Compare two dumps of a Study, apart from the budget, the rows and what derives from the first start."""
    changed = functools.partial(_changed, secret=stored["format_1"])
    if stored["method"] != wanted["method"]:
        yield f"the method was {stored['method']!r} and is now {wanted['method']!r}"
    else:
        # A later release may have other settings, and other defaults.
        named = {*stored["given"], *wanted["given"]} - {*BUDGETS}
        shared = (key for key in wanted["settings"] if key in stored["settings"] and key in named)
        yield from changed("the setting", shared, stored["settings"], wanted["settings"], json.dumps)
    old, new = stored["space"]["parameters"], wanted["space"]["parameters"]
    yield from (f"the parameter {name!r} is gone" for name in old if name not in new)
    yield from (f"the parameter {name!r} is new" for name in new if name not in old)
    for name in (name for name in old if name in new):
        keys = ["kind"] if old[name]["kind"] != new[name]["kind"] else old[name]
        yield from changed(f"for the parameter {name!r},", keys, old[name], new[name], _text)
    if old.keys() == new.keys() and list(old) != list(new):
        yield f"the parameters were in the order {list(old)}"
    for key in ("constraints", "conditions"):
        if sorted(map(_text, stored["space"][key])) != sorted(map(_text, wanted["space"][key])):
            yield f"the {key} differ"
    if stored["context_size"] != wanted["context_size"]:
        yield f"a context had {stored['context_size']} numbers and now has {wanted['context_size']}"


def rows_carry_over(stored: dict[str, Any], wanted: dict[str, Any]) -> bool:
    """Whether the stored rows have the parameters of the wanted run, and values of equally long trainings."""
    old, new = (
        (each["space"]["parameters"].keys(), each["settings"].get("steps_per_trial")) for each in (stored, wanted)
    )
    return old == new


def _text(data: Any) -> str:
    """The order of a dict does not count, as it may have been made from a set."""
    return json.dumps(data, sort_keys=True)


def _changed(what: str, keys: Any, old: dict[str, Any], new: dict[str, Any], text: Any, secret: bool) -> Iterator[str]:
    """`secret` is for format 1, whose labels may show an object's attributes, and so must not reach a log."""
    for key in keys:
        if text(old[key]) == text(new[key]):  # as text, where 1 and True differ
            continue
        if secret and codec.labels_in([old[key], new[key]]):
            yield f"{what} {key} held other objects, or ones that were made with other arguments"
        else:
            yield f"{what} {key} was {codec.decode(old[key])!r:.200} and is now {codec.decode(new[key])!r:.200}"
