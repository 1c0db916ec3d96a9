"""An object on its way to workers: pickled once, with its large arrays beside the pickle and not copied into it."""

from __future__ import annotations

import mmap
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from hone_ray.executors.shipping.settings import Settings
from hone_ray.executors.shipping.variables import Place, Variable
from hone_ray.executors.streams import shared_file
from hone_ray.introspection import Sources

Packed = Sequence[Any]  # the pickled Contents, then the buffers that they refer to


@dataclass
class Contents:
    """To unpickle this imports nothing of the user's."""

    data: bytes  # pickles of the object, of any number of dicts with names of the script, and of None
    buffers: slice  # those of `data`
    modules: list[str]  # the user's own, to import first
    sources: Sources
    scripts: dict[str, dict[str, Any]]  # the modules that travel by value, and their __name__, __file__ and so on
    atoms: dict[Place, Any]  # the modules' numbers, strings and code
    variables: list[Variable]
    settings: Settings
    files: set[str]  # that the driver is writing
    folder: str  # the current one
    path: list[str]
    arguments: list[str]


def store(packed: Packed) -> IO[bytes]:
    """A file for `fetch`: the parts' sizes, then each part, aligned as numpy likes."""
    file = shared_file()
    pickle.dump([len(part) for part in packed], file)
    for part in packed:
        file.seek(_aligned(file.tell()))
        file.write(part)
    file.flush()
    return file


def fetch(file: int) -> Packed:
    """All workers share the file's memory. One that writes to an array gets its own copy of that page."""
    memory = mmap.mmap(file, 0, access=mmap.ACCESS_COPY)
    sizes, end, parts = pickle.load(memory), memory.tell(), []
    for size in sizes:
        parts.append(np.frombuffer(memory, np.uint8, size, _aligned(end)))
        end = _aligned(end) + size
    return parts


def _aligned(offset: int) -> int:
    return offset + -offset % 64
