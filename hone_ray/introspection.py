"""Which modules are the user's own, their source text, and what a function refers to."""

import contextlib
import dis
import functools
import inspect
import os
import re
import site
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

Sources = dict[str, tuple[str, bytes | None]]  # by module: its file and text, or a bare package's folder and None

_IMPORTED = re.compile(rb"(?:^|[;:])\s*(?:from\s+(\w+)|import\s+([\w., ]+))|import\w*\(\s*f?['\"](\w+)", re.MULTILINE)
_NAMING = "IMPORT_NAME", "IMPORT_FROM"  # the instructions that name what they import


@functools.cache
def is_own_path(path: str) -> bool:
    """Whether a file or folder lies outside Python and its installed libraries."""
    installed = {"site-packages", "dist-packages"}.intersection(path.split(os.sep))
    return not installed and not os.path.join(path, "").startswith(_library_folders())


@functools.cache
def _library_folders() -> tuple[str, ...]:
    folders = sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()
    return tuple(os.path.join(folder, "") for folder in (*folders, os.path.dirname(__file__)))


def location(module: Any) -> str | None:
    """A module's file, or the folder of a package that has no __init__.py."""
    if not issubclass(type(module), ModuleType):
        return None
    names = object.__getattribute__(module, "__dict__")  # any other look would load a lazy module
    with contextlib.suppress(TypeError, KeyError):  # a __path__ may be anything
        path = names.get("__file__") or next(iter(names.get("__path__", ())), None)
        return path if isinstance(path, str) else None
    return None


def is_own_module(name: str | None) -> bool:
    """Whether a loaded module is the script or one of the user's own, and not a library."""
    path = location(sys.modules.get(name or ""))
    return name == "__main__" or bool(path and os.path.isabs(path) and is_own_path(path))


def own_sources(modules: Collection[str], words: Iterable[str]) -> Sources:
    """The packages of some loaded modules, those that `words` name, and all that their text imports, however late."""
    sources: Sources = {}
    wanted, seen = {*words, *(name.partition(".")[0] for name in modules)}, {"__main__", "hone_ray"}
    while wanted := wanted - seen:
        seen.add(name := wanted.pop())
        if path := _find(name):
            found = dict(read_sources(name, path))
            sources |= found
            lines = b" ".join(
                part for _, text in found.values() for hit in _IMPORTED.findall(text or b"") for part in hit
            )
            wanted.update(re.findall(r"(?<![\w.])\w+", lines.decode()))
    for name in modules:  # one that was loaded by its path is in no package
        if name not in sources and (path := location(sys.modules[name])) and path.endswith(".py"):
            sources |= read_sources(name, path)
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


def read_sources(name: str, path: str, bare_levels: int = 2) -> Iterator[tuple[str, tuple[str, bytes | None]]]:
    """The entries of `Sources` for a module's file, or for all that a package's folder holds.

    Below `bare_levels` folders with no code it looks no further, since a folder such as datasets/ may be a module too.
    """
    with contextlib.suppress(OSError):  # what cannot be read here cannot be imported inline either
        if path.endswith(".py"):
            yield name, (path, Path(path).read_bytes())
        elif os.path.isdir(path) and bare_levels >= 0 and not (os.path.islink(path) and _loops(path)):
            names = sorted(each for each in os.listdir(path) if each.removesuffix(".py").isidentifier())
            left = 2 if any(each.endswith(".py") for each in names) else bare_levels - 1
            found: Sources = {}
            for each in filter("__pycache__".__ne__, names):
                inner = name if each == "__init__.py" else f"{name}.{each.removesuffix('.py')}"
                found.update(read_sources(inner, os.path.join(path, each), left))
            yield from ({name: (path, None)} | found).items() if found else ()


def _loops(link: str) -> bool:
    return Path(link).parent.resolve().is_relative_to(Path(link).resolve())


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """Code, and that of the functions, classes and comprehensions within it."""
    yield code
    for inner in filter(inspect.iscode, code.co_consts):
        yield from nested_code(inner)


def mentioned(code: CodeType) -> set[str]:
    """The globals, attributes and imported modules that code names."""
    return {name for each in nested_code(code) for name in each.co_names}


def imported(code: CodeType) -> set[str]:
    """The words in the names of the modules that code imports, by a statement or by `import_module`."""
    names: list[str] = []
    for each in nested_code(code):
        if {"import_module", "__import__"}.intersection(each.co_names):
            names += [text for text in each.co_consts if type(text) is str]
        if dis.opmap["IMPORT_NAME"] in each.co_code[::2]:
            names += [step.argval for step in dis.get_instructions(each) if step.opname in _NAMING]
    return {word for name in names for word in name.split(".")}


def captured(function: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """By name, the values in a function's closure; and its defaults and the globals that it mentions."""
    code, enclosed = function.__code__, {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # an empty cell
            enclosed[name] = cell.cell_contents
    defaults = zip(reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()), strict=False)
    used = {name: function.__globals__[name] for name in sorted(mentioned(code)) if name in function.__globals__}
    return enclosed, {**used, **dict(defaults), **(function.__kwdefaults__ or {})}
