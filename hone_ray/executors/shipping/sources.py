"""The user's modules as they were when the run started, whatever a worker's disk holds."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import Any

from hone_ray.introspection import is_own_module, is_own_path, location

Sources = dict[str, tuple[str, bytes | None]]  # by module: its file and text, or a bare package's folder and None

_IMPORTED = re.compile(rb"(?:^|[;:])\s*(?:from\s+(\w+)|import\s+([\w., ]+))|import\w*\(\s*f?['\"](\w+)", re.MULTILINE)


def gather(modules: Iterable[str], words: Iterable[str]) -> Sources:
    """The packages of some loaded modules, those that `words` name, and all that their text imports, however late."""
    sources: Sources = {}
    wanted, seen = {*words, *(name.partition(".")[0] for name in modules)}, {"__main__", "hone_ray"}
    while wanted := wanted - seen:
        seen.add(name := wanted.pop())
        if path := _find(name):
            found = dict(read(name, path))
            sources |= found
            lines = b" ".join(
                part for _, text in found.values() for hit in _IMPORTED.findall(text or b"") for part in hit
            )
            wanted.update(re.findall(r"(?<![\w.])\w+", lines.decode()))
    for name in modules:  # one that was loaded by its path is in no package
        if name not in sources and (path := location(sys.modules[name])) and path.endswith(".py"):
            sources |= read(name, path)
    return sources


def _find(name: str) -> str | None:
    """The file or folder of a top-level module of the user's."""
    if name in sys.modules:
        path = location(sys.modules[name]) if is_own_module(name) else None
    else:
        spec = PathFinder.find_spec(name) if name.isidentifier() else None
        path = (spec.origin or next(iter(spec.submodule_search_locations or ()), None)) if spec else None
        path = path if path and is_own_path(path) else None
    return path and os.path.abspath(path.removesuffix("/__init__.py"))


def read(name: str, path: str) -> Iterator[tuple[str, tuple[str, bytes | None]]]:
    """The entries of `Sources` for a module's file, or for all that a package's folder holds."""
    with contextlib.suppress(OSError):  # what cannot be read here cannot be imported inline either
        if path.endswith(".py"):
            yield name, (path, Path(path).read_bytes())
        elif os.path.isdir(path):
            inner = sorted((each.removesuffix(".py"), os.path.join(path, each)) for each in os.listdir(path))
            found = {
                key: source
                for stem, file in inner
                if stem.isidentifier() and stem != "__pycache__" and not (os.path.islink(file) and _loops(file))
                for key, source in read(name if stem == "__init__" else f"{name}.{stem}", file)
            }
            yield from ({name: (path, None)} | found).items() if found else ()


def _loops(link: str) -> bool:
    return Path(link).parent.resolve().is_relative_to(Path(link).resolve())


class Importer:
    """First on `sys.meta_path`, it loads the user's modules from `sources`, and can act once a library is loaded.

    A module keeps its place on disk, so the data files and compiled parts beside it are found.
    """

    def __init__(self, sources: Sources, folder: str) -> None:
        """Packages that this machine lacks are written to `folder`, where the objective's own processes find them."""
        self._sources, self._folder = sources, folder
        self._waiting: dict[str, list[Callable[[], None]]] = {}

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """A Ray worker has other users, whose version of each module comes back afterwards."""
        theirs = {name: sys.modules.pop(name) for name in self._sources if name in sys.modules}
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            for name in self._sources.keys() & sys.modules.keys():
                del sys.modules[name]
            sys.modules.update(theirs)

    def when_imported(self, name: str, action: Callable[[], None]) -> None:
        """Act now if the module is loaded, or else once it is: a worker imports only what the objective needs."""
        if name in sys.modules:
            action()
        else:
            self._waiting.setdefault(name, []).append(action)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in self._sources:
            return self._own_spec(name, path)
        if name not in self._waiting:
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, specs), None)
        if spec and type(spec.loader) is SourceFileLoader:
            execute = spec.loader.exec_module

            def execute_and_act(module: Any) -> None:
                execute(module)
                for action in self._waiting.pop(name, ()):
                    action()

            spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec

    def _own_spec(self, name: str, path: Any) -> ModuleSpec | None:
        file, text = self._sources[name]
        if not os.path.exists(file if text is None else os.path.dirname(file)):
            here = PathFinder.find_spec(name, path)
            places = here and (here.submodule_search_locations if text is None else [here.origin])
            file = next(iter(places or ()), None) or self._write(name)
        if text is None:
            spec = ModuleSpec(name, None, is_package=True)
            found = PathFinder.find_spec(name, path)
            spec.submodule_search_locations = [
                *dict.fromkeys([file, *((found and found.submodule_search_locations) or ())])
            ]
            return spec
        return spec_from_file_location(name, file, loader=_Loader(name, file, text))

    def _write(self, module: str) -> str:
        """Write a module's whole package, and return the module's path."""
        paths = {}
        for name, (file, text) in self._sources.items():
            if name.partition(".")[0] == module.partition(".")[0]:
                path = Path(self._folder, *name.split("."))
                if text is not None:
                    path = path / "__init__.py" if file.endswith("/__init__.py") else path.with_suffix(".py")
                    os.makedirs(self._folder, 0o700, exist_ok=True)
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(text)
                paths[name] = str(path)
        if self._folder not in sys.path:
            sys.path.append(self._folder)
        return paths[module]


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, text: bytes) -> None:
        super().__init__(name, path)
        self._text = text

    def get_code(self, name: str) -> Any:
        with contextlib.suppress(OSError):
            if Path(self.path).read_bytes() == self._text:  # then its cached bytecode serves
                return super().get_code(name)
        return self.source_to_code(self._text, self.path)
