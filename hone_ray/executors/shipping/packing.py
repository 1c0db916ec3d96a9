"""The driver's side: packs an object with all of the user's code and variables that it can reach."""

from __future__ import annotations

import contextlib
import dis
import inspect
import io
import os
import re
import sys
import warnings
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from hone_ray import codec
from hone_ray.executors.shipping import files, settings
from hone_ray.executors.shipping.packed import Contents, Packed
from hone_ray.executors.shipping.pickler import Pickler, content_digest
from hone_ray.executors.shipping.variables import (
    ATOMS,
    Place,
    Variable,
    assigned_globals,
    parts_of,
    top_level,
    variables_of,
)
from hone_ray.introspection import Sources, captured, imported, is_own_module, nested_code, own_sources

_NAMED = (type, FunctionType, ModuleType)  # pickle finds these by their names
_ANY_NAME = {"globals", "eval", "exec", "__main__"}  # with these, code may use any name of the script
_ANY_CLASS = {"load", "loads", "read_pickle", "Unpickler"}  # and a pickle may hold any of its classes


def pack(value: Any, what: str, same_folder: bool = True) -> Packed:
    """With `same_folder`, a worker goes to the present current folder."""
    packer = _Packer()
    try:
        with _by_value(packer.scripts - {"__main__"}):
            return packer.pack(value, os.getcwd() if same_folder else os.curdir)
    except Exception as error:
        raise TypeError(
            f"{what} cannot be sent to a worker, because of {_culprit(value, set()) or 'what it holds'}: {error}. "
            "Create that object inside the function, or use executor='inline'."
        ) from error


class _Packer:
    """The script's names travel by value. A module's variables travel one by one, and other pickles refer to them."""

    def __init__(self) -> None:
        own = {name: module for name, module in list(sys.modules.items()) if is_own_module(name)}
        # A module that calls `optimize` as it is imported is a script too: a worker must not import it.
        self.scripts = {"__main__", *(name for name, module in own.items() if _runs(module))}
        running = [sys.modules[name] for name in self.scripts]  # multiprocessing gives the script a second name
        self.modules = {name: module for name, module in own.items() if module not in running}
        self.held = {
            id(value): Place(name) / ("var", key)
            for name, module in self.modules.items()
            for key, value in top_level(module)
            if not issubclass(type(value), (*ATOMS, *_NAMED, tuple))
        }
        self.wanted: set[str] = set()  # modules that a worker imports
        self.reached: dict[int, Any] = {}  # the functions and classes that have been pickled
        self._names: set[str] = set()  # that the code mentions
        self._imported: set[str] = set()
        self._any_name = False
        self._sources: Sources = {}
        self._searched: set[str] = set()  # the names for which `_sources` were gathered
        self._assigned: set[str] = set()
        self._buffers: list[Any] = []
        self._atoms: dict[Place, Any] = {}
        self._variables: list[Variable] = []
        self._numbers: dict[int, tuple[int, Any]] = {}  # by id; with the object, so that the id stays its own
        self._under_way: set[int] = set()

    def pack(self, value: Any, folder: str) -> Packed:
        buffers: list[Any] = []
        pickler = _Referring(file := io.BytesIO(), buffers, self)
        pickler.dump(value)
        modules: list[str] = []
        sent: set[tuple[str, str]] = set()
        while (more := self._more_modules(modules)) or (names := self._script_names(sent)):
            for name in more:
                modules.append(name)
                for place, each in variables_of(name):
                    self._add(place, each)
            if not more:
                pickler.dump(names)
        pickler.dump(None)
        for variable in self._variables:
            keys = [place.steps[0][1] for place in variable.places if len(place.steps) == 1]
            variable.needed |= any(key in self._names and key not in self._assigned for key in keys)
        self._notice_unloaded()
        contents = Contents(
            data=file.getvalue(),
            buffers=slice(len(self._buffers), None),
            modules=modules,
            sources={name: source for name, source in self._sources.items() if name not in self.scripts},
            scripts={name: _header(sys.modules[name]) for name in self.scripts},
            atoms=self._atoms,
            variables=self._variables,
            settings=settings.read(),
            files=files.paths_in_use() if modules else set(),
            folder=folder,
            path=list(map(os.path.abspath, sys.path)),
            arguments=list(map(str, sys.argv)),
        )
        Pickler(header := io.BytesIO(), []).dump(contents)
        return [header.getvalue(), *self._buffers, *buffers]

    def notice(self, code: CodeType) -> None:
        self._imported |= imported(code)
        for each in nested_code(code):
            names, texts = set(each.co_names), [text for text in each.co_consts if type(text) is str]
            self._names.update(names, re.findall(r"@\w+", " ".join(texts)))  # as in pandas' `query`
            self._assigned.update(assigned_globals(each))
            if {"sys", "modules"} <= names or names & _ANY_NAME:
                steps = [step for step in dis.get_instructions(each) if step.opname in ("LOAD_GLOBAL", "IMPORT_NAME")]
                self._any_name |= {"sys", "modules"} <= names or any(step.argval in _ANY_NAME for step in steps)

    def _more_modules(self, done: list[str]) -> list[str]:
        """With those that are imported inside a function, and the submodules that code mentions."""
        self._notice_unloaded()
        for name in sorted(self.modules):
            package, _, last = name.rpartition(".")
            mentioned = package in self.wanted and (last in self._names or last in self._imported)
            if mentioned or name in self._imported:
                self.wanted.add(name)
            if name in self.wanted and package in self.modules:
                self.wanted.add(package)
        return [name for name in self.modules if name in self.wanted and name not in done]  # in the driver's order

    def _notice_unloaded(self) -> None:
        """A module that only the objective imports may use one that the script has changed."""
        while self._searched != (words := self._imported | self.wanted):
            self._searched, self._sources = words, own_sources(self.wanted, self._imported - self.scripts)
            for name, (path, text) in self._sources.items():
                is_named = name.rpartition(".")[2] in self._imported or "import_module" in self._names
                if text and is_named and name not in sys.modules:
                    with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
                        self.notice(compile(text, path, "exec", dont_inherit=True))

    def _script_names(self, sent: set[tuple[str, str]]) -> dict[tuple[str, str], Any]:
        """Pickle looks up functions and classes by name, as when a pool sends one to its processes."""
        found = {}
        for script in self.scripts:
            for key, value in top_level(sys.modules[script]):
                is_class = issubclass(type(value), type) and value.__module__ == script
                dynamic = self._any_name and not re.fullmatch(r"_\w*|In|Out", key)  # not a notebook's history
                maybe = dynamic or (is_class and self._names & _ANY_CLASS) or f"@{key}" in self._names
                if (script, key) not in sent and (id(value) in self.reached or maybe):
                    sent.add((script, key))
                    with contextlib.suppress(Exception):  # what is only perhaps used must not stop the run
                        if id(value) not in self.reached:
                            content_digest(value)
                        found[script, key] = value
        return found

    def _add(self, place: Place, value: Any) -> None:
        if type(value) in ATOMS:
            self._atoms[place] = value
            if type(value) is CodeType:
                self.notice(value)
            return
        variable = self._variables[self._number(value)]
        variable.places.append(place)
        if variable.parts is None and len(variable.places) == 1:
            for inner, part in parts_of(place, value):
                self._add(inner, part)

    def refer_to(self, value: Any) -> int | None:
        """The number of a module's variable. In a cycle of them, the last holds a copy of the first."""
        if id(value) in self._under_way:
            return None
        variable = self._variables[number := self._number(value)]
        if variable.parts is None:
            variable.needed = True
            self.wanted.add(self.held[id(value)].module)
        return number

    def _number(self, value: Any) -> int:
        if id(value) not in self._numbers:
            variable, buffers = Variable(type(value).__qualname__), []  # type: ignore[var-annotated]
            self._under_way.add(id(value))
            with contextlib.suppress(Exception):
                variable.digest = content_digest(value)
                _Referring(file := io.BytesIO(), buffers, self).dump(value)
                first = len(self._buffers)  # a worker that has an equal copy never reads these
                self._buffers += [np.frombuffer(file.getbuffer(), np.uint8), *buffers]
                variable.parts = slice(first, len(self._buffers))
            self._under_way.remove(id(value))
            self._numbers[id(value)] = len(self._variables), value
            self._variables.append(variable)
        return self._numbers[id(value)][0]


class _Globals:
    """Stands for a module's namespace, so that its functions that travel by value share the worker's."""

    def __init__(self, module: ModuleType) -> None:
        self.header = _header(module)


class _Referring(Pickler):
    def __init__(self, file: Any, buffers: list[Any], packer: _Packer) -> None:
        super().__init__(file, buffers)
        self._packer, self._held = packer, packer.held

    def persistent_id(self, value: Any) -> Any:
        if id(value) in self._held:
            return self._packer.refer_to(value)
        return value.header if type(value) is _Globals else None

    def reducer_override(self, value: Any) -> Any:
        packer, kind = self._packer, type(value)
        if kind is CodeType:
            packer.notice(value)
        elif kind is FunctionType and is_own_module(name := value.__globals__.get("__name__")):
            module = sys.modules[name]
            if vars(module) is value.__globals__:
                self.globals_ref.setdefault(id(value.__globals__), _Globals(module))
        reduced = super().reducer_override(value)
        if callable(value):
            packer.reached[id(value)] = value
        if reduced is NotImplemented and (callable(value) or kind is ModuleType):
            name = value.__name__ if kind is ModuleType else getattr(value, "__module__", None)
            if name in packer.modules and name not in cloudpickle.list_registry_pickle_by_value():
                packer.wanted.add(name)
        return reduced


def _runs(module: ModuleType) -> bool:
    return getattr(module.__spec__, "_initializing", False) and "__path__" not in vars(module)


def _header(module: ModuleType) -> dict[str, Any]:
    """What makes a namespace that module's, also for multiprocessing, which runs the script in a spawned process."""
    header = {key: vars(module)[key] for key in ("__name__", "__file__", "__package__") if key in vars(module)}
    return header | {"__spec__": (spec := vars(module).get("__spec__")) and spec.name}


@contextlib.contextmanager
def _by_value(names: set[str]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name in names - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        yield


def _culprit(value: Any, seen: set[int]) -> str:
    """The name of the innermost thing that cannot be pickled."""
    seen.add(id(value))
    parts = {**getattr(value, "__dict__", {}), **getattr(value, "keywords", {})}
    if inspect.ismethod(value):
        parts = {"self": value.__self__}
    elif inspect.isfunction(value):
        enclosed, others = captured(value)
        parts |= others | enclosed
    for name, part in parts.items():
        if id(part) not in seen:
            try:
                Pickler(io.BytesIO(), []).dump(part)
            except Exception:
                return _culprit(part, seen) or f"{name!r} ({codec.label(type(part))})"
    return ""
