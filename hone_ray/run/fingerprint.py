"""Tells whether a resumed run has the objective that it began with.

The same script must always resume, so nothing counts that differs from one start to the next: addresses, temporary
paths, the order of sets, the insides of libraries' objects, and whatever the run itself changes.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import enum
import functools
import hashlib
import inspect
import numbers
import os
import sys
import tempfile
from collections.abc import Callable
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from hone_ray import codec
from hone_ray.introspection import captured, mentioned
from hone_ray.run.source import instructions, source, stored_names
from hone_ray.space import SearchSpace

Note = dict[str, Any]  # the note "objective" of docs/checkpoint-format.md
Named = dict[str, Any]

_CODE = ("source", "bytecode")
_DATA = 100  # with more items a container is data, of which only the size is a setting
_DEPTH = 10
_VISITS = 5000  # values looked at for one name


class Fingerprint:
    """An object can define `identity()`, which returns the text that stands for its code and settings."""

    def __init__(self, objective: Callable[..., Any], handed: Named | None = None) -> None:
        """`handed` holds objects that the objective gets, which count as its settings."""
        self._objective, self._handed = objective, handed or {}
        self._sources: dict[int, tuple[CodeType, str | None]] = {}  # read once, as the file may be edited in mid-run
        self._visits = 0
        owner, function, _, _ = _take_apart(objective)
        self._home = _package(function)
        self.note: Note = {"name": _name(owner, function), **self._values(), "varying": []}
        if _has_identity(owner):
            self.note["source"] = _digest(str(owner.identity()))
        elif inspect.isfunction(function):
            self.note["bytecode {}.{}".format(*sys.version_info)] = _digest(instructions(function.__code__))
            if text := self._source(function.__code__):
                self.note["source"] = _digest(text)

    def compare(self, stored: Note) -> tuple[str | None, list[str]]:
        """How the objective has changed, if it has, and the names of what has changed around it."""
        note, name = self.note, self.note["name"]
        if stored["name"] != name:
            return f"the objective was {stored['name']} and is now {name}", []
        note["varying"] = stored["varying"]
        old, new = (each["surroundings"] | each["settings"] for each in (stored, note))
        changed = sorted(key for key in (old | new).keys() - stored["varying"] if old.get(key) != new.get(key))
        forms = [key for key in ("source", *note) if key in stored and key in note and key.startswith(_CODE)]
        if forms and stored[forms[0]] != note[forms[0]]:
            return f"the code of the objective {name} has changed", []
        if settings := [key for key in changed if key in stored["settings"] or key in note["settings"]]:
            return f"the objective {name} has another {', '.join(map(repr, settings))}", []
        return None, [key for key in changed if key in old and key in new]

    def after_run(self) -> Note:
        """The note, in which what the run has changed, such as a counter, a log or a cache, no longer counts."""
        varying = set(self.note["varying"])
        for kind, now in self._values().items():
            varying.update(name for name, _ in now.items() ^ self.note[kind].items())
        return {**self.note, "varying": sorted(varying)}

    def _values(self) -> dict[str, dict[str, str]]:
        owner, function, settings, around = _take_apart(self._objective)
        settings |= self._handed
        if inspect.isfunction(function) and not _has_identity(owner):
            around = self._members(function.__code__, around | {"self": type(owner)}) | around
        around = {name: value for name, value in around.items() if not (inspect.ismodule(value) or name in settings)}
        for name, value in (around | settings).items():
            if isinstance(value, argparse.Namespace):  # it may hold the budget, which a resume can raise
                around |= {f"{name}.{key}": item for key, item in vars(value).items()}
            elif isinstance(value, str | os.PathLike) and name in settings and str(value).startswith(_temporary()):
                around[f"the temporary path in {name}"] = repr(str(value))
            elif _is_array(value):  # it may be a random split
                with contextlib.suppress(Exception):
                    around[f"the data in {name}"] = repr(value)
        return {
            kind: {name: self._digest_of(value) for name, value in values.items()}
            for kind, values in (("settings", settings), ("surroundings", around))
        }

    def _members(self, code: CodeType, values: Named) -> Named:
        """What the code mentions of the user's own modules and classes, as in `model.train` or `self.loss`."""
        holders = {name: each for name, each in values.items() if isinstance(each, type | ModuleType)}
        return {
            f"{name}.{member}": getattr(holder, member, None)
            for name, holder in holders.items()
            if not self._is_library(holder)
            for member in mentioned(code).intersection(dir(holder))
        }

    def _digest_of(self, value: Any) -> str:
        self._visits = 0
        try:
            return _digest(self._text(value, _DEPTH))
        except Exception:  # an object that resists being looked at must not stop the run
            return _digest(type(value).__name__)

    def _text(self, value: Any, depth: int) -> str:
        self._visits += 1
        if isinstance(value, str | os.PathLike):
            return "temporary" if str(value).startswith(_temporary()) else ascii(str(value))
        if isinstance(value, float | np.floating):
            return f"{value:.10g}"  # the last digits of a computed number depend on the CPU
        if isinstance(value, numbers.Number | np.bool_ | enum.Enum | range | None):
            return str(value)
        if isinstance(value, type | ModuleType):
            return value.__name__
        if isinstance(value, CodeType):
            return self._source(value) or instructions(value)
        kind = type(value).__name__
        if not depth or self._visits > _VISITS:
            return kind
        inner = functools.partial(self._text, depth=depth - 1)
        if _is_array(value):
            small = isinstance(value, np.ndarray) and value.size <= _DATA
            return inner(value.tolist()) if small else f"{kind}{tuple(value.shape)}"
        if isinstance(value, dict | list | tuple | set | frozenset):
            if len(value) > _DATA:
                return f"{kind}({len(value)})"
            if isinstance(value, dict):
                return str(sorted(f"{inner(key)}: {inner(item)}" for key, item in list(value.items())))
            # A list of names may have been made from a set.
            ordered = isinstance(value, list | tuple) and not all(isinstance(item, str) for item in value)
            return str(list(map(inner, value)) if ordered else sorted(map(inner, value)))
        if isinstance(value, SimpleNamespace):
            return inner(vars(value))
        learns = hasattr(type(value), "get_params")  # as scikit-learn's estimators, whose settings are all plain
        if not (callable(value) or learns) and self._is_library(type(value)):
            return kind
        owner, function, settings, _ = _take_apart(value)
        if _has_identity(owner):
            return f"{owner.identity()} {inner(settings)}"
        if self._is_library(function if owner is None else type(owner)):
            known = learns or (isinstance(value, functools.partial) and owner is None)
            return _name(owner, function) + (inner(settings) if known else "")
        return f"{_name(owner, function)} {inner(getattr(function, '__code__', None))} {inner(settings)}"

    def _is_library(self, thing: Any) -> bool:
        package = _package(thing)
        return package in sys.stdlib_module_names or (package != self._home and _is_installed(package))

    def _source(self, code: CodeType) -> str | None:
        if id(code) not in self._sources:
            self._sources[id(code)] = code, source(code)
        return self._sources[id(code)][1]


def labelled(space: SearchSpace) -> Named:
    """The choices and fixed values that are stored by a label, which does not show their code or all their settings."""
    held: Named = {each.name: each for each in space if codec.labels_in(getattr(each, "stored", None))}
    return {f"object in {name}": getattr(each, "choices", None) or each.value for name, each in held.items()}


def _take_apart(value: Any) -> tuple[Any, Any, Named, Named]:
    """A value's object and function, either of which may be None; what it was set up with; and what else it uses."""
    owner = None
    settings: Named = {}
    around: Named = {}
    while True:
        if isinstance(value, functools.partial):
            settings = {f"argument {i}": each for i, each in enumerate(value.args, 1)} | value.keywords | settings
            value = value.func
        elif inspect.ismethod(value):
            owner, value = value.__self__, value.__func__
        elif "__wrapped__" in getattr(value, "__dict__", ()):
            inside = value.__wrapped__
            if inspect.isfunction(value) and not _is_installed(value.__globals__.get("__name__", "")):
                settings[f"the decorator {value.__code__.co_qualname.partition('.')[0]}"] = value.__code__
                around |= {name: each for name, each in captured(value)[0].items() if each is not inside}
            value = inside
        elif owner is None and not (inspect.isroutine(value) or isinstance(value, type | np.ufunc)):
            owner, value = value, type(value).__call__ if callable(value) else None
        else:
            break
    if _has_identity(owner):
        return owner, value, settings, around
    if inspect.isfunction(value):
        enclosed, used = captured(value)
        wrapped = {name: each for name, each in enclosed.items() if callable(each)}  # as by a decorator
        settings, around = wrapped | settings, around | used | enclosed
    if owner is not None and not isinstance(owner, type):
        state: Any = object.__getstate__(owner)
        attributes = {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else state or {}
        kept = _kept_arguments(type(owner))
        settings |= {f"self.{name}": each for name, each in attributes.items() if name in kept}
        around |= {f"self.{name}": each for name, each in attributes.items()}
    return owner, value, settings, {name: each for name, each in around.items() if name not in settings}


def _kept_arguments(cls: Any) -> set[str]:
    """The attributes in which an instance keeps the arguments of its constructor."""
    if dataclasses.is_dataclass(cls):
        steady = dataclasses.MISSING, list, dict  # another factory may give the time, or a random name
        return {field.name for field in dataclasses.fields(cls) if field.init and field.default_factory in steady}
    kept = {name for name, field in getattr(cls, "model_fields", {}).items() if not field.default_factory}
    for init in filter(inspect.isfunction, (inspect.unwrap(base.__init__) for base in cls.__mro__)):
        arguments = inspect.signature(init).parameters
        # What may be left as None is often made up then, so it counts only if it is stored as it came.
        kept.update(start + name for name, each in arguments.items() if each.default is not None for start in ("", "_"))
        kept.update(attribute for attribute, name in stored_names(init.__code__) if name in arguments)
    return kept


def _name(owner: Any, function: Any) -> str:
    name = getattr(function, "__name__", "__call__")
    return type(owner).__name__ if owner is not None and name == "__call__" else name


def _has_identity(owner: Any) -> bool:
    method = getattr(type(owner), "identity", None)
    return inspect.isfunction(method) and method.__code__.co_argcount == 1


def _is_array(value: Any) -> bool:
    return hasattr(type(value), "shape") and hasattr(type(value), "__array__")


def _package(thing: Any) -> str:
    module = getattr(thing, "__name__" if inspect.ismodule(thing) else "__module__", None) or "builtins"
    return module.partition(".")[0]


def _is_installed(module: str) -> bool:
    package = module.partition(".")[0]
    return package in sys.stdlib_module_names or "-packages/" in str(getattr(sys.modules.get(package), "__file__", ""))


def _temporary() -> tuple[str, ...]:
    return "/tmp/", os.path.join(tempfile.gettempdir(), "")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
