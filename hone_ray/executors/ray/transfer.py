"""Copies a folder between nodes, a piece at a time. It travels by value, so it imports nothing of hone_ray."""

import contextlib
import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterator
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

_PIECE, _FILES = 16 << 20, 2000  # the most bytes and files in one task
_DRAFT = ".hone-draft"

Call = Callable[..., Any]  # calls a function with arguments, on some node
Entry = tuple[int, int, int]  # a file's mode, size, and time of change in nanoseconds
Part = tuple[str, Entry, int, int]  # a file's name and entry, and the offset and length of some of its bytes


def here(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def on_node(node: str | None, soft: bool = False) -> Call:
    strategy: Any = NodeAffinitySchedulingStrategy(node or "", soft=soft)
    task = ray.remote(num_cpus=0, scheduling_strategy=strategy)(lambda *call: here(*call))
    return lambda *call: ray.get(task.remote(*call))


def mirror(at_source: Call, source: str, at_target: Call, target: str) -> None:
    """Make the target like the source, if that exists. A file is replaced whole, and only if it differs."""
    if not (wanted := at_source(_listing, source)):
        return
    found = at_target(_listing, target)
    changed = {name: entry for name, entry in wanted.items() if found.get(name) != entry}
    gone = [name for name in found if name not in wanted or stat.S_IFMT(wanted[name][0] ^ found[name][0])]
    for parts in _batches(changed):
        at_target(_write, target, gone, parts, at_source(_read, source, parts))
        gone = []


def _listing(top: str) -> dict[str, Entry]:
    """The folders, regular files and links in a tree, parents first."""
    entries = {}
    for folder, folders, names in os.walk(top):
        for path in [folder, *(os.path.join(folder, name) for name in folders + names)]:
            with contextlib.suppress(FileNotFoundError):
                found = os.lstat(path)
                if stat.S_ISDIR(found.st_mode):
                    entries[os.path.relpath(path, top)] = stat.S_IFDIR, 0, 0
                elif stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode):
                    entries[os.path.relpath(path, top)] = found.st_mode, found.st_size, found.st_mtime_ns
    return entries


def _batches(entries: dict[str, Entry]) -> Iterator[list[Part]]:
    parts: list[Part] = []
    room = _PIECE
    for name, entry in entries.items():
        for offset in range(0, entry[1] or 1, _PIECE):
            if (length := min(entry[1] - offset, _PIECE)) > room or len(parts) >= _FILES:
                yield parts
                parts, room = [], _PIECE
            parts.append((name, entry, offset, length))
            room -= length
    yield parts


def _read(top: str, parts: list[Part]) -> list[Any]:
    """None for a file that has gone meanwhile."""
    pieces: list[Any] = [None] * len(parts)
    for i, (name, (mode, _, _), offset, length) in enumerate(parts):
        with contextlib.suppress(FileNotFoundError):
            if stat.S_ISREG(mode):
                with open(os.path.join(top, name), "rb") as file:
                    pieces[i] = os.pread(file.fileno(), length, offset)
            elif stat.S_ISLNK(mode):  # one that points into the tree must do so in the copy too
                link = os.readlink(path := os.path.join(top, name))
                pieces[i] = os.path.relpath(link, os.path.dirname(path)) if link.startswith(top + os.sep) else link
    return pieces


def _write(top: str, gone: list[str], parts: list[Part], pieces: list[Any]) -> None:
    for path in (os.path.join(top, name) for name in reversed(gone)):
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(path) if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink(path)
    for (name, (mode, size, changed), offset, length), piece in zip(parts, pieces, strict=True):
        draft = (path := os.path.normpath(os.path.join(top, name))) + _DRAFT
        if stat.S_ISDIR(mode):
            os.makedirs(path, exist_ok=True)
        elif piece is not None:
            if stat.S_ISLNK(mode):
                os.symlink(piece, draft)
            else:
                with open(draft, "r+b" if offset else "wb") as file:
                    file.seek(offset)
                    file.write(piece)
                os.chmod(draft, stat.S_IMODE(mode) | stat.S_IWUSR)
            if offset + length == size:
                os.utime(draft, ns=(changed, changed), follow_symlinks=False)
                os.replace(draft, path)


ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
