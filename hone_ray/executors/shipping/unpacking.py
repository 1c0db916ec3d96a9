"""The worker's side: unpacks an object in surroundings that are made like the driver's."""

from __future__ import annotations

import contextlib
import functools
import importlib
import io
import os
import pickle
import socket
import sys
import time
import traceback
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from hone_ray.executors.base import LoadError
from hone_ray.executors.shipping import files, generators, settings
from hone_ray.executors.shipping.merging import Merger
from hone_ray.executors.shipping.packed import Contents, Packed
from hone_ray.executors.shipping.pickler import objects_within
from hone_ray.executors.shipping.sources import Importer
from hone_ray.executors.shipping.variables import ABSENT, Place


def unpack(packed: Packed, what: str, stack: contextlib.ExitStack, folder: str) -> tuple[Any, Importer]:
    """The object, and the importer that now serves this process. Closing `stack` leaves the process as it was.

    `folder` is for source files that this machine lacks.
    """
    try:
        contents: Contents = pickle.loads(packed[0])
        importer = Importer(contents.sources, folder)
        stack.enter_context(_surroundings(contents))
        stack.enter_context(importer.installed())
        stack.callback(files.flush_all)
        stack.enter_context(settings.applied(contents.settings, importer))  # a module may use them as it is imported
        value = _Unpacker(contents, packed[1:]).load(importer)
        stack.enter_context(settings.applied(contents.settings, importer))  # or change what the script has set since
        generators.reseed_globals()
        return value, importer
    except (Exception, SystemExit):
        raise LoadError(f"A worker on {socket.gethostname()} cannot load {what}:\n{traceback.format_exc()}") from None


@contextlib.contextmanager
def _surroundings(contents: Contents) -> Iterator[None]:
    """The script's namespace, arguments, path and current folder."""
    before = {name: sys.modules.get(name) for name in contents.scripts}, sys.argv, sys.path[:], os.getcwd()
    scripts = {name: ModuleType(name) for name in contents.scripts}
    for name, header in contents.scripts.items():
        vars(scripts[name]).update(header, __spec__=header["__spec__"] and ModuleSpec(header["__spec__"], None))
    sys.modules.update(scripts)
    sys.argv = contents.arguments
    sys.path += [folder for folder in contents.path if folder not in sys.path and os.path.isdir(folder)]
    with contextlib.suppress(OSError):  # another node may lack it
        os.chdir(contents.folder)
    try:
        yield
    finally:
        modules, sys.argv, sys.path[:], folder = before
        os.chdir(folder)
        for name, module in modules.items():
            sys.modules.pop(name) if module is None else sys.modules.update({name: module})


class _Unpacker:
    def __init__(self, contents: Contents, buffers: Packed) -> None:
        self._contents, self._buffers = contents, buffers
        self._values: dict[int, Any] = {}  # of the variables, by number
        self._equal: list[Any] = []  # the worker's own objects that are as the driver's
        self._merger = Merger(time.time(), lambda: objects_within(self._equal))
        self._namespaces: dict[str, dict[str, Any]] = {}

    def load(self, importer: Importer) -> Any:
        contents = self._contents
        atoms: dict[str, list[tuple[Place, Any]]] = {}
        for place, atom in contents.atoms.items():
            atoms.setdefault(place.module, []).append((place, atom))
        with files.repeating_imports(contents.files):
            for name in contents.modules:  # a module that is imported later may build on the script's settings
                globals_only = [(place, atom) for place, atom in atoms.get(name, ()) if len(place.steps) == 1]
                importer.when_imported(name, functools.partial(self._set_atoms, globals_only))
            for name in contents.modules:
                with contextlib.suppress(ImportError):  # if it is really used here, that will raise again
                    importlib.import_module(name)
        holders: set[object] = set()
        for number, variable in enumerate(contents.variables):  # all before any is changed, since one may hold another
            if (own := variable.own_copy()) is not ABSENT:
                self._values[number] = own
                if variable.parts:
                    self._equal.append(own)
            elif not variable.parts:  # the driver has made a connection and we have not: its "connected" is not ours
                holders.update(place.holder for place in variable.places if len(place.steps) > 1)
        self._set_atoms(
            [(at, atom) for at, atom in contents.atoms.items() if not (atom is True and at.holder in holders)]
        )
        for number, variable in enumerate(contents.variables):
            places = [place for place in variable.places if place.module in sys.modules]
            if places and (variable.parts or variable.needed or number in self._values):
                value = self._variable(number)
                for place in places:
                    if place.get() is not value:
                        place.set(value)
        unpickler = self._unpickler(contents.data, *self._buffers[contents.buffers])
        value = unpickler.load()
        for names in iter(unpickler.load, None):
            for (script, name), each in names.items():
                setattr(sys.modules[script], name, each)
        return value

    def _set_atoms(self, atoms: list[tuple[Place, Any]]) -> None:
        for place, atom in atoms:
            if (value := self._merger.merged(own := place.get(), atom)) is not own:
                place.set(value)

    def _unpickler(self, data: Any, *buffers: Any) -> pickle.Unpickler:
        """Arrays are writable if they were, even though Ray's buffers are not."""
        writable = [part if part.flags.writeable else part.copy() for part in buffers]
        unpickler = _Unpickler(io.BytesIO(data), buffers=writable)
        unpickler.unpacker = self
        return unpickler

    def resolve(self, reference: int | dict[str, Any]) -> Any:
        """A variable by its number, or a namespace by its header."""
        if isinstance(reference, int):
            return self._variable(reference)
        name = reference["__name__"]
        if name in self._contents.scripts or (name in self._contents.modules and name in sys.modules):
            return vars(sys.modules[name])
        return self._namespaces.setdefault(name, {**reference, "__spec__": None})

    def _variable(self, number: int) -> Any:
        if number not in self._values:
            variable = self._contents.variables[number]
            name = variable.places[0] if variable.places else "a variable"
            if variable.parts is None:
                raise pickle.PicklingError(
                    f"The script has set {name} to a {variable.kind}, which cannot be pickled. "
                    "Create it in that module or inside the objective, or use executor='inline'."
                )
            try:
                theirs = self._unpickler(*self._buffers[variable.parts]).load()
            except Exception as error:
                error.add_note(f"This was {name}.")
                raise
            own = next(
                (own for place in variable.places if type(own := place.get()).__qualname__ == variable.kind), ABSENT
            )
            self._values[number] = self._merger.merged(own, theirs)
        return self._values[number]


class _Unpickler(pickle.Unpickler):
    unpacker: _Unpacker

    def persistent_load(self, reference: Any) -> Any:
        return self.unpacker.resolve(reference)
