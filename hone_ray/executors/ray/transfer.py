"""Copies a folder between nodes, a piece at a time. It travels by value, since a node may lack hone_ray."""

import contextlib
import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterator
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from hone_ray.storage import trees
from hone_ray.storage.trees import Entries, Entry, entries_of

_PIECE, _FILES = 16 << 20, 2000  # the most bytes and files in one task
_DRAFT = ".hone-draft"

Call = Callable[..., Any]  # calls a function with arguments, on some node
Part = tuple[str, Entry, int, int]  # a file's name and entry, and the offset and length of some of its bytes


def here(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def on_node(node: str | None, soft: bool = False) -> Call:
    strategy: Any = NodeAffinitySchedulingStrategy(node or "", soft=soft)
    task = ray.remote(num_cpus=0, scheduling_strategy=strategy)(lambda *call: here(*call))
    return lambda *call: ray.get(task.remote(*call))


def mirror(at_source: Call, source: str, at_target: Call, target: str) -> None:
    """Make the target like the source, if that exists. A file is replaced whole, and only if it differs."""
    if not (wanted := at_source(entries_of, source)):
        return
    found = at_target(entries_of, target)
    changed = {name: entry for name, entry in wanted.items() if found.get(name) != entry}
    gone = [name for name in found if name not in wanted or stat.S_IFMT(wanted[name].mode ^ found[name].mode)]
    for parts in _batches(changed):
        at_target(_write, target, gone, parts, at_source(_read, source, parts))
        gone = []


def _batches(entries: Entries) -> Iterator[list[Part]]:
    parts: list[Part] = []
    room = _PIECE
    for name, entry in entries.items():
        for offset in range(0, entry.size or 1, _PIECE):
            if (length := min(entry.size - offset, _PIECE)) > room or len(parts) >= _FILES:
                yield parts
                parts, room = [], _PIECE
            parts.append((name, entry, offset, length))
            room -= length
    yield parts


def _read(top: str, parts: list[Part]) -> list[Any]:
    """None for a folder, a link, or a file that has gone meanwhile."""
    pieces: list[Any] = [None] * len(parts)
    for i, (name, entry, offset, length) in enumerate(parts):
        if stat.S_ISREG(entry.mode):
            with contextlib.suppress(FileNotFoundError), open(os.path.join(top, name), "rb") as file:
                pieces[i] = os.pread(file.fileno(), length, offset)
    return pieces


def _write(top: str, gone: list[str], parts: list[Part], pieces: list[Any]) -> None:
    for path in (os.path.join(top, name) for name in reversed(gone)):
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(path) if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink(path)
    for (name, (mode, size, changed, link), offset, length), piece in zip(parts, pieces, strict=True):
        draft = (path := os.path.normpath(os.path.join(top, name))) + _DRAFT
        if stat.S_ISDIR(mode):
            os.makedirs(path, exist_ok=True)
        elif link:
            os.symlink(link, draft)
            os.replace(draft, path)
        elif piece is not None:
            with open(draft, "r+b" if offset else "wb") as file:
                file.seek(offset)
                file.write(piece)
            os.chmod(draft, stat.S_IMODE(mode) | stat.S_IWUSR)
            if offset + length == size:
                os.utime(draft, ns=(changed, changed))
                os.replace(draft, path)


ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
ray.cloudpickle.register_pickle_by_value(trees)
