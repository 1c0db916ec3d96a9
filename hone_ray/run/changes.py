"""What differs between a stored run and the script that would continue it."""

from __future__ import annotations

import ast
import dis
import functools
import hashlib
import inspect
import json
import linecache
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from hone_ray import codec

BUDGETS = ("max_evaluations", "max_time")


def differences(stored: dict[str, Any], wanted: dict[str, Any]) -> Iterator[str]:
    """Compare two dumps of a Study, apart from the budget and what derives from the first start."""
    if stored["method"] != wanted["method"]:
        yield f"the method was {stored['method']!r} and is now {wanted['method']!r}"
    else:
        shared = (key for key in wanted["settings"] if key in stored["settings"] and key not in BUDGETS)
        yield from _changed("the setting", shared, stored["settings"], wanted["settings"])
    old, new = stored["space"]["parameters"], wanted["space"]["parameters"]
    yield from (f"the parameter {name!r} is gone" for name in old if name not in new)
    yield from (f"the parameter {name!r} is new" for name in new if name not in old)
    for name in (name for name in old if name in new):
        keys = ["kind"] if old[name]["kind"] != new[name]["kind"] else old[name]
        yield from _changed(f"for the parameter {name!r},", keys, old[name], new[name])
    if old.keys() == new.keys() and list(old) != list(new):
        yield f"the parameters were in the order {list(old)}"
    for key in ("constraints", "conditions"):
        if sorted(map(_text, stored["space"][key])) != sorted(map(_text, wanted["space"][key])):
            yield f"the {key} differ"
    if stored["space"] == wanted["space"] and stored["starts"] != wanted["starts"]:
        yield "initial_points differ"
    if wanted["imported"] not in (0, stored["imported"]):
        yield f"it began with {stored['imported']} rows of history, and history now has {wanted['imported']}"
    if stored["context_size"] != wanted["context_size"]:
        yield f"a context had {stored['context_size']} numbers and now has {wanted['context_size']}"


def _text(data: Any) -> str:
    return json.dumps(data, sort_keys=True)


def _changed(what: str, keys: Any, old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    for key in keys:
        if json.dumps(old[key]) != json.dumps(new[key]):  # as text, where 1 and True differ
            yield f"{what} {key} was {codec.decode(old[key])!r:.200} and is now {codec.decode(new[key])!r:.200}"


def identify(objective: Callable[..., Any]) -> dict[str, str]:
    """An objective's name, and a digest of its source without comments and layout.

    An object can define `identity()`, which returns the text that stands for its source.
    """
    while isinstance(objective, functools.partial):
        objective = objective.func
    if callable(identity := getattr(objective, "identity", None)):
        return {"name": type(objective).__name__, "source": _digest(identity())}
    function = inspect.unwrap(objective)
    name = getattr(function, "__name__", type(function).__name__)
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    if code is None:
        return {"name": name}
    found = {"name": name, f"bytecode {sys.version_info[:2]}": _digest(_instructions(code))}
    if source := _source(code):
        found["source"] = _digest(source)
    return found


def objective_change(stored: dict[str, str], wanted: dict[str, str]) -> str | None:
    if stored["name"] != wanted["name"]:
        return f"the objective was {stored['name']} and is now {wanted['name']}"
    # Bytecode stands in where there is no source, as with `python -c`.
    key = next((key for key in sorted(stored, reverse=True) if key != "name" and key in wanted), None)
    return f"the code of the objective {wanted['name']} has changed" if key and stored[key] != wanted[key] else None


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _instructions(code: types.CodeType) -> str:
    def argument(value: Any) -> str:
        return _instructions(value) if isinstance(value, types.CodeType) else _text(codec.encode(value, labels=True))

    listed = (each for each in dis.get_instructions(code) if each.opname != "NOP")
    return " ".join(each.opname + ("" if each.opcode in dis.hasjrel else argument(each.argval)) for each in listed)


def _source(code: types.CodeType) -> str | None:
    """The function alone, even if it is a lambda on a line with other things."""
    linecache.checkcache(code.co_filename)
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename)))
    except SyntaxError:
        return None
    spans = [(line, column) for line, _, column, end in code.co_positions() if line and column is not None and end]

    def is_it(node: Any) -> bool:
        if isinstance(node, ast.Lambda):
            body: Any = node.body
            inside = any((body.lineno, body.col_offset) <= at <= (body.end_lineno, body.end_col_offset) for at in spans)
            return code.co_name == "<lambda>" and node.lineno == code.co_firstlineno and inside
        if not isinstance(node, ast.FunctionDef) or node.name != code.co_name:
            return False
        return code.co_firstlineno in (node.lineno, *(each.lineno for each in node.decorator_list))

    node: Any = next(filter(is_it, ast.walk(tree)), None)
    if isinstance(node, ast.FunctionDef) and ast.get_docstring(node) is not None:
        node.body = node.body[1:]
    return node and ast.unparse(node)
