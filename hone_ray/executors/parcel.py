"""An object on its way to workers: pickled once, with its large arrays beside the pickle and not copied into it."""

from __future__ import annotations

import contextlib
import inspect
import io
import marshal
import mmap
import os
import pickle
import socket
import tempfile
import traceback
from collections.abc import Sequence
from typing import IO, Any

import cloudpickle
import numpy as np

from hone_ray import codec

Parcel = Sequence[Any]  # the pickle, then the buffers that it refers to

_LARGE = 1 << 16  # bytes


class LoadError(RuntimeError):
    """A worker cannot load what it was sent, so no point is to blame."""


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """cloudpickle drops the name of a function's file, and with it the source lines of a worker's tracebacks."""
        return (marshal.loads, (marshal.dumps(value),)) if inspect.iscode(value) else super().reducer_override(value)


def pack(value: Any, what: str) -> Parcel:
    buffers: list[Any] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if (raw := buffer.raw()).nbytes >= _LARGE:
            buffers.append(np.frombuffer(raw, np.uint8))
        return raw.nbytes < _LARGE

    try:
        _Pickler(file := io.BytesIO(), protocol=5, buffer_callback=stays_inside).dump(value)
        return [file.getvalue(), *buffers]
    except Exception as error:
        raise TypeError(
            f"{what} cannot be sent to a worker, because of {_culprit(value, set()) or 'what it holds'}: {error}. "
            "Create that object inside the function, or use executor='inline'."
        ) from error


def unpack(parcel: Parcel, what: str) -> Any:
    """Arrays are writable if they were, even though Ray's buffers are not."""
    try:
        return pickle.loads(parcel[0], buffers=[part if part.flags.writeable else part.copy() for part in parcel[1:]])
    except (Exception, SystemExit):
        raise LoadError(f"A worker on {socket.gethostname()} cannot load {what}:\n{traceback.format_exc()}") from None


def shared_file() -> IO[bytes]:
    """A file without a name, in memory where the system can do that."""
    return open(os.memfd_create("hone_ray"), "w+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


def store(parcel: Parcel) -> IO[bytes]:
    """A file for `fetch`: the parts' sizes, then each part at the start of a page."""
    file = shared_file()
    pickle.dump([len(part) for part in parcel], file)
    for part in parcel:
        file.seek(_next_page(file.tell()))
        file.write(part)
    file.flush()
    return file


def fetch(file: int) -> Parcel:
    """All workers share the file's memory. One that writes to an array gets its own copy of that page."""
    memory = mmap.mmap(file, 0, access=mmap.ACCESS_COPY)
    sizes, end, parts = pickle.load(memory), memory.tell(), []
    for size in sizes:
        parts.append(np.frombuffer(memory, np.uint8, size, _next_page(end)))
        end = _next_page(end) + size
    return parts


def _next_page(offset: int) -> int:
    return offset + -offset % mmap.PAGESIZE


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
                cloudpickle.dumps(part, protocol=5, buffer_callback=lambda _: False)
            except Exception:
                return _culprit(part, seen) or f"{name!r} ({codec.label(type(part))})"
    return ""


def captured(function: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """By name, the values in a function's closure; and its defaults and the globals that it mentions."""
    code, enclosed = function.__code__, {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # an empty cell
            enclosed[name] = cell.cell_contents
    defaults = zip(reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()), strict=False)
    used = {name: function.__globals__[name] for name in sorted(mentioned(code)) if name in function.__globals__}
    return enclosed, {**used, **dict(defaults), **(function.__kwdefaults__ or {})}


def mentioned(code: Any) -> set[str]:
    """The globals and attributes that code names, also in the functions and comprehensions within it."""
    return set(code.co_names).union(*map(mentioned, filter(inspect.iscode, code.co_consts)))
