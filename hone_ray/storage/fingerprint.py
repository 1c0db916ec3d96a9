"""Digests of an objective: of its code, of the values that it can reach, and of the files that it depends on.

They only raise a doubt, which `Recheck` settles, so a value that differs at each start does no harm. Whatever may hold
a secret gets a slow, salted digest.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import io
import logging
import marshal
import math
import os
import random
import secrets
import sys
import zlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from pathlib import Path
from types import BuiltinMethodType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from hone_ray import codec
from hone_ray.codec import as_array
from hone_ray.core.notes import Digests
from hone_ray.introspection import captured, imported, is_own_module, mentioned, own_sources
from hone_ray.space import SearchSpace
from hone_ray.space.objects import slow_digest
from hone_ray.storage.code_hash import file_code, instructions, source

_VISITS = 200_000  # objects that are followed, the nearest first
_LONG = 1000  # items of a container
_LARGEST = 1 << 25  # items of an array that are read; of a larger one, evenly spaced rows
_ARRAYS = "numpy", "pandas", "torch"  # whose arrays are in memory
_OPAQUE = (logging.Logger, io.IOBase, random.Random, np.random.Generator, np.random.RandomState)


class Changes(NamedTuple):
    certain: str | None = None  # of what the user has said that the objective is: `identity()`, or `depends_on`
    code: str | None = None
    values: bool = False


class Fingerprint:
    """An object can define `identity()`, which returns the text that stands for its code and settings."""

    def __init__(self, objective: Callable[..., Any], space: SearchSpace, files: dict[str, str]) -> None:
        """`files` is from `file_digests`. The source is read now, as it may be edited in mid-run."""
        # A label does not show an object's code or settings.
        labelled: list[Any] = [each for each in space if codec.labels_in(getattr(each, "stored", None))]
        self._roots = [objective, *(getattr(each, "choices", None) or each.value for each in labelled)]
        owner, function = _unwrapped(objective)
        name = getattr(function, "__name__", "__call__")
        self.name = type(owner).__name__ if owner is not None and name == "__call__" else name
        self._declared = _has_identity(owner)
        self._subject = getattr(type(owner), "_identity_covers", f"the code of the objective {self.name}")
        self._source = str(owner.identity()) if self._declared else source(getattr(function, "__code__", None))
        self._home = "" if self._declared else str(getattr(function, "__module__", "")).partition(".")[0]
        self._files, self._walk, self._salt = files, _Walk(self._roots, self._home), secrets.token_hex(8)

    def note(self, after_run: bool = False) -> Digests:
        """`after_run` adds the values as they are now: the run may have changed a counter, a log or a cache."""
        values = dict.fromkeys(
            [self._walk.values, _Walk(self._roots, self._home).values if after_run else self._walk.values]
        )
        with ThreadPoolExecutor() as pool:  # scrypt frees the GIL, and slow_digest remembers
            list(pool.map(slow_digest, [self._source or "", *values, *self._files.values()], repeat(self._salt)))
        return {
            "name": self.name,
            "salt": self._salt,
            "source": self._source and slow_digest(self._source, self._salt),
            "functions": self._walk.functions,
            "values": [slow_digest(each, self._salt) for each in values],
            "files": {name: slow_digest(digest, self._salt) for name, digest in self._files.items()},
        }

    def compare(self, stored: Digests) -> Changes:
        if "salt" not in stored:
            return self._compare_format_1(stored)
        self._salt = stored["salt"]
        now = self.note()
        before = stored["files"]
        renamed = {digest for name, digest in before.items() if name not in now["files"]}
        for name, digest in now["files"].items():
            if digest != before[name] if name in before else renamed and digest not in renamed:
                return Changes(certain=f"{name}, which it depends on, has changed")
        edited = [name for name, digest in now["functions"].items() if stored["functions"].get(name, digest) != digest]
        return self._changes(stored, now["source"], now["values"][0] not in stored["values"], edited)

    def _compare_format_1(self, stored: Digests) -> Changes:
        """Its digests of values cannot be made any more, nor the identity of a HoneSearchCV, which held some."""
        comparable = self._source and self.name != "CrossValidation"
        return self._changes(stored, _digest(str(self._source)) if comparable else None, values=True, edited=[])

    def _changes(self, stored: Digests, digest: str | None, values: bool, edited: list[str]) -> Changes:
        change = None
        if stored["name"] != self.name:
            change = f"the objective was {stored['name']} and is now {self.name}"
        elif digest and stored.get("source") not in (None, digest):
            change = f"{self._subject} has changed"
        elif edited:
            change = f"the code of {edited[0].split()[0]} has changed"
        return Changes(change, None, values) if self._declared else Changes(None, change, values)


class _Walk:
    """Follows all that some objects refer to, into the user's own code and not into libraries'."""

    def __init__(self, roots: Any, home: str) -> None:
        """`home` is the objective's package, which is the user's own even if it is installed."""
        self._home = home
        self._hash = hashlib.sha256()
        self._seen: dict[int, Any] = {}
        self._code: dict[str, set[str]] = {}
        self._imported: set[str] = set()
        self._follow(roots)
        for _, text in sorted(own_sources([], self._imported).values()):  # they may not be loaded yet
            self._hash.update(file_code(text or b""))
        self.values = self._hash.hexdigest()
        # By name, digests that leave out strings, which is why they may be quick ones.
        self.functions = {name: _digest(str(sorted(texts))) for name, texts in self._code.items()}

    def _is_own(self, module: Any) -> bool:
        return module not in sys.modules or is_own_module(module) or module.partition(".")[0] == self._home

    def _own_modules(self, values: Iterable[Any]) -> list[ModuleType]:
        return [each for each in values if type(each) is ModuleType and self._is_own(each.__name__)]

    def _follow(self, roots: Any) -> None:
        left = deque([roots])
        while left:
            if type(value := left.popleft()) in (type(None), bool, int, float, str, bytes):
                self._hash.update(marshal.dumps(value, 2))
                continue
            self._hash.update(type(value).__name__.encode())
            if id(value) not in self._seen and len(self._seen) < _VISITS:
                self._seen[id(value)] = value
                with contextlib.suppress(Exception):  # an object that resists being looked at must not stop the run
                    left.extend(self._parts(value))

    def _parts(self, value: Any) -> Iterable[Any]:
        kind = type(value)
        if _has_identity(value):
            return [str(value.identity()), getattr(value, "beyond_identity", None)]
        if issubclass(kind, _OPAQUE):
            return []
        if kind is FunctionType:
            return self._parts_of_function(value)
        if kind is MethodType:
            return value.__self__, value.__func__
        if kind is functools.partial:
            return value.func, value.args, value.keywords
        if kind in (staticmethod, classmethod, property):
            return [getattr(value, "__func__", None) or value.fget]
        if issubclass(kind, ModuleType):
            return [value.__name__]
        if issubclass(kind, type):
            members = vars(value).items() if self._is_own(value.__module__) else ()
            own = [item for item in members if not item[0].startswith("__") or callable(item[1]) or "field" in item[0]]
            return [value.__name__, *(part for item in own for part in item), *(value.__bases__ if members else ())]
        if hasattr(kind, "__array__") and hasattr(kind, "shape") and kind.__module__.startswith(_ARRAYS):
            return _content(value)
        attributes = [kind, _attributes(value)]
        if issubclass(kind, set | frozenset):
            return [*sorted(value, key=codec.label), *attributes]
        if issubclass(kind, dict | list | tuple):
            with contextlib.suppress(ValueError):
                if len(value) > _LONG:  # a quick way for plain data
                    return [marshal.dumps(value, 2)]
            items = value.items() if issubclass(kind, dict) else value
            return [*items, *attributes, getattr(value, "default_factory", None) if kind is defaultdict else None]
        if kind in (BuiltinMethodType, MappingProxyType):
            return [dict(value)] if kind is MappingProxyType else [value.__name__, value.__self__]
        return attributes if attributes[1] else [kind, str(codec.label(value))]

    def _parts_of_function(self, function: FunctionType) -> Iterable[Any]:
        enclosed, used = captured(function)
        code, home = function.__code__, function.__globals__.get("__name__")
        if not self._is_own(home):
            return [function.__qualname__, *filter(callable, enclosed.values()), vars(function)]
        text = source(code, strings=False)
        name = code.co_qualname if text else "{} {}.{}".format(code.co_qualname, *sys.version_info)
        self._code.setdefault(name, set()).add(text or instructions(code, strings=False))
        names = sorted(mentioned(code))
        self._imported |= imported(code)
        # A module that the function imports is followed only if it is loaded, and then as far as the code names it.
        modules = self._own_modules([*used.values(), *enclosed.values(), *map(sys.modules.get, names)])
        members = []
        for module in modules:
            members += (found := [vars(module)[name] for name in names if name in vars(module)])
            modules += [each for each in self._own_modules(found) if each not in modules]
        return [instructions(code), *enclosed.values(), *used.values(), *members, vars(function)]


def _attributes(value: Any) -> Any:
    with contextlib.suppress(TypeError):  # it has state in C
        return object.__getstate__(value)
    return getattr(value, "__dict__", None)


def _content(array: Any) -> list[Any]:
    shape = tuple(array.shape)
    step = 1 + math.prod(shape) // (_LARGEST >> 8 if isinstance(array, np.memmap) else _LARGEST)
    rows = getattr(array, "iloc", array)[::step] if step > 1 else array
    if hasattr(array, "iloc"):
        with contextlib.suppress(TypeError):  # it holds lists
            rows = sys.modules["pandas"].util.hash_pandas_object(rows)
    numbers, names = np.ascontiguousarray(as_array(rows)), list(map(str, getattr(array, "columns", ())))
    content = numbers.tolist() if numbers.dtype.hasobject else zlib.crc32(numbers.reshape(-1).view(np.uint8))  # type: ignore[arg-type]
    return [shape, names, content, np.ma.getmask(array) if np.ma.is_masked(array) else None]


def _unwrapped(value: Any) -> tuple[Any, Any]:
    """The object and the function behind partials and decorators. Either may be None."""
    owner = None
    while True:
        if isinstance(value, functools.partial):
            value = value.func
        elif inspect.ismethod(value):
            owner, value = value.__self__, value.__func__
        elif "__wrapped__" in getattr(value, "__dict__", ()):
            value = value.__wrapped__
        elif owner is None and not (inspect.isroutine(value) or isinstance(value, type | np.ufunc)):
            owner, value = value, type(value).__call__
        else:
            return owner, value


def _has_identity(owner: Any) -> bool:
    method = getattr(type(owner), "identity", None)
    return inspect.isfunction(method) and method.__code__.co_argcount == 1


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def file_digests(paths: Iterable[str | os.PathLike[str]], checkpoint: Any) -> dict[str, str]:
    """By its last name, a digest of each file, or of a folder's files but for hidden ones and the run's own."""
    skipped = Path(checkpoint).expanduser().resolve() if isinstance(checkpoint, str | os.PathLike) else None
    digests: dict[str, str] = {}
    for given in paths:
        path, digest = Path(given).expanduser().resolve(), hashlib.sha256()
        if not (path.is_file() or path.is_dir()):
            raise ValueError(f"depends_on names {os.fspath(given)!r}, which is not a file or a folder.")
        files = [path] if path.is_file() else []
        visited = {skipped, path}
        for folder, inner, names in os.walk(path, followlinks=True):
            inner[:] = sorted(name for name in inner if _counts(name) and Path(folder, name).resolve() not in visited)
            visited.update(Path(folder, name).resolve() for name in inner)
            files += sorted(filter(Path.is_file, (Path(folder, name) for name in names if _counts(name))))
        for file in files:
            with file.open("rb") as content:
                digest.update(os.fsencode(file.relative_to(path)) + hashlib.file_digest(content, "sha256").digest())
        digests[path.name if path.name not in digests else os.fspath(given)] = digest.hexdigest()
    return digests


def _counts(name: str) -> bool:
    return not name.startswith(".") and name != "__pycache__"
