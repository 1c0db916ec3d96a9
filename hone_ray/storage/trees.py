"""What a folder holds, for making copies of it. Ray sends this module by value, so it imports nothing of hone_ray."""

import contextlib
import os
import stat
from typing import NamedTuple


class Entry(NamedTuple):
    mode: int
    size: int = 0  # in bytes
    changed: int = 0  # Unix time in nanoseconds
    target: str = ""  # of a link


Entries = dict[str, Entry]  # by the name of a file, folder or link


def entries_of(top: str | os.PathLike[str]) -> Entries:
    """Its folders, regular files and links, parents first. Links into the tree are made relative, to suit a copy."""
    entries: Entries = {}
    for folder, folders, names in os.walk(top):
        for path in [folder, *(os.path.join(folder, name) for name in folders + names)]:
            with contextlib.suppress(FileNotFoundError):
                found, name = os.lstat(path), os.path.relpath(path, top)
                if stat.S_ISDIR(found.st_mode):
                    entries[name] = Entry(stat.S_IFDIR)
                elif stat.S_ISREG(found.st_mode):
                    entries[name] = Entry(found.st_mode, found.st_size, found.st_mtime_ns)
                elif stat.S_ISLNK(found.st_mode):
                    link = os.readlink(path)
                    link = os.path.relpath(link, folder) if link.startswith(f"{top}{os.sep}") else link
                    entries[name] = Entry(stat.S_IFLNK, target=link)
    return entries
