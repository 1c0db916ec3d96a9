"""cloudpickle, for more of what scripts hold."""

from __future__ import annotations

import copyreg
import functools
import hashlib
import io
import marshal
import os
import pickle
import zlib
from types import CodeType, SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np

from hone_ray.executors.shipping import files, generators

_LARGE = 1 << 16  # bytes of an array that travels beside the pickle
_CACHED = type(functools.cache(abs))


class Pickler(cloudpickle.Pickler):
    """Large arrays go to `buffers`, without a copy."""

    def __init__(self, file: Any, buffers: list[Any]) -> None:
        def stays_inside(buffer: pickle.PickleBuffer) -> bool:
            if (raw := buffer.raw()).nbytes >= _LARGE:
                buffers.append(np.frombuffer(raw, np.uint8))
            return raw.nbytes < _LARGE

        super().__init__(file, protocol=5, buffer_callback=stays_inside)
        self.rebuilds = False  # it has met a generator or a file, which a worker must not take from its own import

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is CodeType:  # cloudpickle drops the name of its file, and with it the source lines of tracebacks
            return marshal.loads, (marshal.dumps(value, 2),)  # later versions depend on reference counts
        if kind is _CACHED and _by_value(value):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if kind is functools.cached_property:  # it holds a lock
            return kind, (value.func,), {"attrname": value.attrname}
        if value is os.environ:
            return getattr, (os, "environ")
        if reduced := generators.reduce(value) or files.reduce(value):
            self.rebuilds = True
            return reduced
        if _forwards_attributes(kind):
            items = dict(dict.items(value)) if issubclass(kind, dict) else None
            return copyreg.__newobj__, (kind,), (vars(value), items), None, None, _fill  # type: ignore[attr-defined]
        return super().reducer_override(value)


def _by_value(function: Any) -> bool:
    return (
        function.__module__ in {"__main__", *cloudpickle.list_registry_pickle_by_value()}
        or "<" in function.__qualname__
    )


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _forwards_attributes(kind: type) -> bool:
    """Whether it is like a settings class with `__getattr__`, on which pickle's look for `__setstate__` would fail."""
    own = {name for base in kind.__mro__ if base not in (object, dict) for name in vars(base)}
    special = {"__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__slots__", "__new__"}
    return "__getattr__" in own and not own & special


def _fill(value: Any, state: tuple[dict[str, Any], dict[Any, Any] | None]) -> None:
    vars(value).update(state[0])
    if state[1]:
        dict.update(value, state[1])


class _Probe(Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.memmap or (type(value) is io.TextIOWrapper and not value.writable()):
            raise pickle.PicklingError("a copy would hold the whole file")
        return super().reducer_override(value)


def content_digest(value: Any) -> bytes | None:
    """Equal for equal values in two processes, as far as their pickles are. Raises if it cannot be pickled.

    None for a value that holds a generator or a file, which is always sent.
    """
    digest, buffers = hashlib.sha256(), []  # type: ignore[var-annotated]
    probe = _Probe(SimpleNamespace(write=digest.update), buffers)
    probe.dump(value)
    digest.update(repr(list(map(zlib.crc32, buffers))).encode())
    return None if probe.rebuilds else digest.digest()


def objects_within(values: list[Any]) -> dict[int, Any]:
    """By id, the objects that pickle reaches from some values."""
    probe = _Probe(SimpleNamespace(write=id), [])
    probe.dump(values)
    return probe.memo.copy()
