"""Makes an object that a worker's import has built equal to the driver's, in place as far as it can.

A copy in its stead would part it from all that shares it: an optimizer from its model, or a view from its array.
"""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Container
from functools import cached_property
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any

import numpy as np

from hone_ray.executors.shipping.pickler import content_digest
from hone_ray.executors.shipping.variables import ABSENT, ATOMS

_DICTS = (dict, OrderedDict, defaultdict)
_HEAP_TYPE = 1 << 9  # in the flags of a class that is written in Python


class Merger:
    """`began` is when the import did. `unchanged` gives the ids of the objects that must stay as they are."""

    def __init__(self, began: float, unchanged: Callable[[], Container[int]]) -> None:
        self._began, self._find_unchanged = began, unchanged
        self._done: dict[int, tuple[Any, Any]] = {}  # by id: an object of the worker's, and what it has become
        self._under_way: set[int] = set()

    @cached_property
    def _unchanged(self) -> Container[int]:
        return self._find_unchanged()

    def merged(self, own: Any, theirs: Any) -> Any:
        """What is to stand where `own` stood."""
        if own is theirs or id(own) in self._under_way:
            return own
        if type(own) is not type(theirs) and type(own).__qualname__ != type(theirs).__qualname__:
            return theirs
        if type(own) in ATOMS or isinstance(own, PurePath):
            return own if own == theirs or self._is_of_this_process(own, theirs) else theirs
        if type(own) is tuple and len(own) == len(theirs):
            items = tuple(map(self.merged, own, theirs))
            return own if all(new is old for new, old in zip(items, own, strict=True)) else items
        if id(own) in self._done or id(own) in self._unchanged:  # the driver may have two objects where we have one
            result = self._done.get(id(own), (own, own))[1]
            return result if self._alike(result, theirs, set()) else theirs
        self._under_way.add(id(own))
        result = own if self._update(own, theirs) or _are_equal(own, theirs) else theirs
        self._under_way.remove(id(own))
        self._done[id(own)] = own, result
        return result

    def _alike(self, own: Any, theirs: Any, seen: set[int]) -> bool:
        """Compares part by part, since the pickles of equal tensors, or of equal cycles, can differ."""
        kind = type(own)
        if own is theirs or id(own) in seen or id(own) in self._under_way:
            return True
        if kind is not type(theirs):
            return _are_equal(own, theirs) is not False
        if kind in ATOMS or isinstance(own, PurePath):
            return own == theirs or own != own or self._is_of_this_process(own, theirs)
        if hasattr(kind, "copy_"):
            return _is_same_tensor(own, theirs)
        if not (kind in (list, tuple, *_DICTS) or _is_plain_object(kind)):
            return _are_equal(own, theirs) is not False
        seen.add(id(own))
        mine, other = _parts(own, theirs), _parts(theirs, theirs)
        return len(mine) == len(other) and all(self._alike(*pair, seen) for pair in zip(mine, other, strict=True))

    def _update(self, own: Any, theirs: Any) -> bool:
        """Returns False if `own` is of a kind that cannot be changed in place."""
        kind = type(own)
        if kind is not type(theirs):
            return False
        if kind is np.ndarray or hasattr(kind, "copy_"):
            return _copy_array(own, theirs)
        if kind is list:
            own[:] = [*map(self.merged, own, theirs), *theirs[len(own) :]]
        elif kind is set:
            own.intersection_update(theirs)
            own.update(theirs)
        elif kind in _DICTS:
            self._update_dict(own, theirs)
        elif _is_plain_object(kind):
            if issubclass(kind, dict):
                self._update_dict(own, theirs)
            # What its class leaves out of a pickle, such as a lock, stays the worker's own.
            vars(own).update({key: self.merged(vars(own).get(key, ABSENT), item) for key, item in vars(theirs).items()})
        else:
            return False
        return True

    def _update_dict(self, own: Any, theirs: Any) -> None:
        base = OrderedDict if isinstance(own, OrderedDict) else dict
        items = [(self._known(key), self.merged(dict.get(own, key, ABSENT), item)) for key, item in base.items(theirs)]
        base.clear(own)
        for key, item in items:
            base.__setitem__(own, key, item)

    def _known(self, key: Any) -> Any:
        """A key that is hashed by identity, as an optimizer's tensors are, as the worker has it."""
        if not hasattr(type(key), "copy_"):
            return key
        return next((own for own, result in self._done.values() if own is result and _is_same_tensor(own, key)), key)

    def _is_of_this_process(self, own: Any, theirs: Any) -> bool:
        """Whether they differ only as each process's address in memory, pid, or temporary folder does."""
        if type(own) is int:
            return min(own, theirs) > 1 << 32 and _is_mapped(own)
        if not isinstance(own, str | PurePath):
            return False
        mine, other = str(own).split(os.sep), str(theirs).split(os.sep)
        differing = [at for at, names in enumerate(zip(mine, other, strict=False)) if names[0] != names[1]]
        if len(mine) != len(other) or len(differing) != 1:
            return False
        (at,) = differing
        if re.fullmatch(re.escape(mine[at]).replace(str(os.getpid()), r"\d+"), other[at]):
            return True
        with contextlib.suppress(OSError, ValueError):
            status = os.stat(os.sep.join(mine[: at + 1]))
            is_new = status.st_ctime >= self._began - 0.05 and len(mine[at]) == len(other[at])
            return is_new and stat.S_IMODE(status.st_mode) in (0o700, 0o600)  # as tempfile makes them
        return False


def _is_plain_object(kind: type) -> bool:
    """Whether all its state is in its `__dict__`, and in its items if it is a dict."""
    bases = [base for base in kind.__mro__ if base not in (object, SimpleNamespace, *_DICTS)]
    in_python = all(base.__flags__ & _HEAP_TYPE and not vars(base).get("__slots__") for base in bases)
    special = hasattr(kind, "__array__") or kind.__reduce__ not in (object.__reduce__, SimpleNamespace.__reduce__)
    return in_python and not special and bool(kind.__dictoffset__)


def _parts(value: Any, like: Any) -> list[Any]:
    """Its items, and those of its attributes that `like` has."""
    items = [part for item in dict.items(value) for part in item] if isinstance(value, dict) else value
    attributes = [vars(value).get(name, ABSENT) for name in getattr(like, "__dict__", ())]
    return [*(items if isinstance(items, list | tuple) else ()), *attributes]


def _copy_array(own: Any, theirs: Any) -> bool:
    if (own.shape, own.dtype) != (theirs.shape, theirs.dtype):
        return False
    if type(own) is not np.ndarray:
        own.data.copy_(theirs.data)
        if own.is_leaf:
            own.requires_grad_(theirs.requires_grad)
    elif own.flags.writeable and not own.dtype.hasobject:
        own[...] = theirs
    else:
        return False
    return True


def _is_same_tensor(own: Any, other: Any) -> bool:
    return type(own) is type(other) and hasattr(own, "copy_") and own.equal(other)


def _are_equal(one: Any, other: Any) -> bool | None:
    """None if they hold a generator or a file, which have no digest."""
    if type(one) in (set, frozenset):  # their pickles differ in order
        return one == other
    with contextlib.suppress(Exception):
        digest = content_digest(one)
        return digest and digest == content_digest(other)  # type: ignore[return-value]
    return False


def _is_mapped(address: int) -> bool:
    with contextlib.suppress(OSError), open("/proc/self/maps") as maps:
        spans = (line.partition(" ")[0].split("-") for line in maps)
        return any(int(first, 16) <= address < int(end, 16) for first, end in spans)
    return False
