"""What the user's modules hold in the driver, and its copy onto a worker's own import of them.

A worker imports each module itself, which keeps classes, compiled parts, locks and what an import registers elsewhere.
Then every variable that differs is made equal to the driver's: `settings.TARGET = 7`, a class attribute, a default.
"""

from __future__ import annotations

import contextlib
import dis
import enum
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType, FunctionType, ModuleType
from typing import Any

from hone_ray.executors.shipping.pickler import content_digest
from hone_ray.introspection import is_own_module

ATOMS = (type(None), bool, int, float, complex, str, bytes, CodeType)
ABSENT: Any = object()
_DEPTH = 8  # steps from a module to a variable inside an object that cannot be pickled

Step = tuple[str, Any]  # ("var", name) in an object's __dict__, ("attr", name), or ("item", key)


@dataclass(frozen=True)
class Place:
    """The way from a module to one variable."""

    module: str
    steps: tuple[Step, ...] = ()

    def __truediv__(self, step: Step) -> Place:
        return Place(self.module, (*self.steps, step))

    def __str__(self) -> str:
        return self.module + "".join(f"[{key!r}]" if kind == "item" else f".{key}" for kind, key in self.steps)

    @property
    def holder(self) -> Place:
        return Place(self.module, self.steps[:-1])

    def get(self) -> Any:
        value: Any = sys.modules.get(self.module, ABSENT)
        try:
            for kind, key in self.steps:
                value = getattr(value, key) if kind == "attr" else (vars(value) if kind == "var" else value)[key]
        except Exception:
            return ABSENT
        return value

    def set(self, value: Any) -> None:
        holder, (kind, key) = self.holder.get(), self.steps[-1]
        # A holder that the worker lacks, or cannot change, is not the driver's; what uses it will fail by itself.
        with contextlib.suppress(TypeError, AttributeError, LookupError, ValueError):
            if kind == "attr" or (kind == "var" and isinstance(holder, type)):
                setattr(holder, key, value)
            else:
                (vars(holder) if kind == "var" else holder)[key] = value


@dataclass
class Variable:
    """One object, and all places that hold it."""

    kind: str  # the name of its type
    places: list[Place] = field(default_factory=list)
    digest: bytes | None = None
    parts: slice | None = None  # of the packed buffers: its pickle, and then its arrays; None if it has no pickle
    needed: bool = False  # without a pickle, the worker must have made its own

    def own_copy(self) -> Any:
        """The worker's own object if that is equal to the driver's, or as near as it can come; else ABSENT."""
        for own in (place.get() for place in self.places):
            if own is not ABSENT and type(own).__qualname__ == self.kind:
                with contextlib.suppress(Exception):
                    if self.parts is None or (self.digest and content_digest(own) == self.digest):
                        return own
        return ABSENT


def top_level(module: ModuleType) -> Iterator[tuple[str, Any]]:
    return ((name, value) for name, value in list(vars(module).items()) if not _is_special(name))


def _is_special(name: Any) -> bool:
    return not isinstance(name, str) or name.startswith("__")


def variables_of(name: str) -> list[tuple[Place, Any]]:
    """A module's globals, and the attributes, code, defaults and closures of its classes and functions."""
    found: list[tuple[Place, Any]] = []
    seen: set[int] = set()

    def visit(place: Place, value: Any, qualname: str) -> None:
        """`qualname` is that of a definition which the module's text would put in this place."""
        inner = value.__func__ if type(value) in (staticmethod, classmethod) else value
        defined_here = issubclass(type(inner), type | FunctionType) and inner.__module__ == name
        if not (defined_here and inner.__qualname__ == qualname):
            found.append((place, value))
        elif id(inner) not in seen:
            seen.add(id(inner))
            place = place if inner is value else place / ("attr", "__func__")
            for key, member in _attributes(inner):
                visit(place / ("var", key), member, qualname if key == "__wrapped__" else f"{qualname}.{key}")
            if type(inner) is FunctionType and is_own_module(inner.__globals__.get("__name__")):
                for slot, member in _slots(place, inner):
                    visit(slot, member, qualname)

    for key, value in top_level(sys.modules[name]):
        if value is not sys.modules.get(f"{name}.{key}", ABSENT):  # a submodule is sent if code mentions it
            visit(Place(name) / ("var", key), value, key)
    codes = [value for _, value in found if type(value) is CodeType]
    flags = {key for code in codes for key, tested in assigned_globals(code).items() if tested}
    # `if not ready: ...; ready = True` guards work that each process has to do.
    return [(place, value) for place, value in found if not (value is True and place.steps[0][1] in flags)]


def _attributes(definition: Any) -> Iterator[tuple[str, Any]]:
    for key, member in list(vars(definition).items()):
        is_method = type(member) in (FunctionType, staticmethod, classmethod)
        if is_method or not (_is_special(key) or isinstance(definition, enum.EnumType)):
            yield key, member


def _slots(place: Place, function: FunctionType) -> Iterator[tuple[Place, Any]]:
    slots = [place / ("attr", key) for key in ("__code__", "__defaults__", "__kwdefaults__")]
    for position in range(len(function.__closure__ or ())):
        slots.append(place / ("attr", "__closure__") / ("item", position) / ("attr", "cell_contents"))
    return ((slot, value) for slot in slots if (value := slot.get()) is not ABSENT and value is not None)


def parts_of(place: Place, value: Any) -> list[tuple[Place, Any]]:
    """What can be sent on its own of an object that cannot be pickled, such as the settings of a solver with a lock."""
    if len(place.steps) >= _DEPTH:
        return []
    if type(value) in (dict, list):
        items = value.items() if type(value) is dict else enumerate(value)
        return [(place / ("item", key), item) for key, item in list(items) if type(key) in ATOMS]
    if is_own_module(type(value).__module__) or type(value).__name__.endswith("Namespace"):
        return [(place / ("var", key), item) for key, item in list(getattr(value, "__dict__", {}).items())]
    return []


def assigned_globals(code: CodeType) -> dict[str, bool]:
    """The globals that a function assigns, and for each whether it reads that first."""
    read: set[str] = set()
    assigned: dict[str, bool] = {}
    for each in dis.get_instructions(code) if dis.opmap["STORE_GLOBAL"] in code.co_code[::2] else ():
        if each.opname == "LOAD_GLOBAL":
            read.add(each.argval)
        elif each.opname == "STORE_GLOBAL":
            assigned.setdefault(each.argval, each.argval in read)
    return assigned
