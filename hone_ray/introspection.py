"""Which modules are the user's own, and what a function refers to."""

import contextlib
import functools
import inspect
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from types import CodeType, ModuleType
from typing import Any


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


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """Code, and that of the functions, classes and comprehensions within it."""
    yield code
    for inner in filter(inspect.iscode, code.co_consts):
        yield from nested_code(inner)


def mentioned(code: CodeType) -> set[str]:
    """The globals, attributes and imported modules that code names."""
    return {name for each in nested_code(code) for name in each.co_names}


def captured(function: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """By name, the values in a function's closure; and its defaults and the globals that it mentions."""
    code, enclosed = function.__code__, {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # an empty cell
            enclosed[name] = cell.cell_contents
    defaults = zip(reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()), strict=False)
    used = {name: function.__globals__[name] for name in sorted(mentioned(code)) if name in function.__globals__}
    return enclosed, {**used, **dict(defaults), **(function.__kwdefaults__ or {})}
