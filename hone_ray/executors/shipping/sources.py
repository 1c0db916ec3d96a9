"""The user's modules as they were when the run started, whatever a worker's disk holds."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import Any

from hone_ray.introspection import Sources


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
        spec: Any = None
        if name in self._sources:
            spec = self._own_spec(name, path)
        elif name in self._waiting:
            specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
            spec = next(filter(None, specs), None)
        if spec and name in self._waiting and type(spec.loader) in (SourceFileLoader, _Loader):
            execute = spec.loader.exec_module

            def execute_and_act(module: Any) -> None:
                execute(module)
                for action in self._waiting.pop(name, ()):
                    action()

            spec.loader.exec_module = execute_and_act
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
