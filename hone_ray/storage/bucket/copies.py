"""A local folder as objects: one for each file, and a manifest that is written last.

Each copy has a name of its own, which begins with its driver's number. So no driver overwrites another's.
"""

from __future__ import annotations

import contextlib
import hashlib
import logging
import os
import re
import stat
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Annotated
from urllib.parse import quote

from pydantic import Field, ValidationError

from hone_ray.errors import CheckpointError
from hone_ray.storage import checks, files
from hone_ray.storage.bucket.objects import BucketError, MissingObjectError, Objects, in_threads
from hone_ray.storage.trees import Entries, Entry, entries_of

log = logging.getLogger("hone_ray")

NAME = re.compile(r"copy-\d{6}-\d{9}")
MANIFEST = re.compile(rf"({NAME.pattern})\.json")
_LONGEST = 600  # characters of a file's key; S3 takes 1,024 in all
_REQUEST = 64 << 10  # bytes that take about as long as one more request
_Mode = Annotated[int, Field(ge=0, lt=1 << 16)]
_Time = Annotated[int, Field(gt=-(1 << 63), lt=1 << 63)]


class _Manifest(checks.Shape, strict=False):
    path: str = Field(pattern=r"^([0-9]+|(states|attempts)/[0-9]+/[^/]+)$")
    entries: dict[str, tuple[_Mode, int, _Time, str]]
    record: str


@dataclass
class Copy:
    area: str  # the key of the folder that holds it
    name: str
    path: str  # of the local folder, in the run's folders
    entries: Entries = field(default_factory=dict)
    record: str = ""  # the line that describes a saved state

    def key(self, name: str) -> str:
        """Odd characters are escaped, since stores refuse some, and fsspec takes others for patterns."""
        escaped = quote(os.fsencode(name), safe="/=,+@")
        escaped = escaped if len(escaped) <= _LONGEST else hashlib.sha256(escaped.encode()).hexdigest()
        return f"{self.area}/{self.name}/{escaped}"

    def upload(self, objects: Objects, folder: Path, is_wanted: Callable[[], bool]) -> bool:
        """Send what has changed. Returns False if it was given up."""
        entries = entries_of(folder)

        def send(name: str) -> None:
            try:
                if is_wanted():
                    objects.upload(folder / name, self.key(name), is_wanted)
            except BucketError:
                raise
            except OSError as error:
                del entries[name]
                if not isinstance(error, FileNotFoundError):
                    log.warning("%s cannot be read, and so is not stored: %s.", folder / name, error.strerror)

        in_threads(send, self.changed(entries))
        if entries != self.entries and is_wanted():
            manifest = {"path": self.path, "entries": entries, "record": self.record}
            objects.put(f"{self.area}/{self.name}.json", files.to_line(manifest))
            gone, self.entries = self.entries.keys() - entries.keys(), entries
            with contextlib.suppress(BucketError):
                in_threads(objects.delete, map(self.key, gone))
        return entries == self.entries

    def changed(self, entries: Entries) -> list[str]:
        return [name for name, entry in entries.items() if stat.S_ISREG(entry.mode) and entry != self.entries.get(name)]

    def download(self, objects: Objects, folder: Path) -> None:
        """Links come last, so that nothing is written through one."""

        def take(name: str) -> None:
            mode, _, changed, _ = self.entries[name]
            try:
                objects.download(self.key(name), folder / name)
            except MissingObjectError as error:
                if self.record:
                    raise
                return log.warning("%s The rest of its folder is there.", error)
            (folder / name).chmod(mode & 0o777 | stat.S_IWUSR)
            os.utime(folder / name, ns=(changed, changed))

        for name, entry in self.entries.items():
            if stat.S_ISDIR(entry.mode):
                (folder / name).mkdir(parents=True, exist_ok=True)
        in_threads(take, [name for name, entry in self.entries.items() if stat.S_ISREG(entry.mode)])
        for name, (mode, _, _, target) in self.entries.items():
            if stat.S_ISLNK(mode) and (folder / name).parent.resolve().is_relative_to(folder.resolve()):
                (folder / name).symlink_to(target)

    @classmethod
    def read(cls, objects: Objects, area: str, name: str) -> Copy | None:
        """None if it has been deleted, or is damaged."""
        try:
            manifest = _Manifest.model_validate(files.from_line(objects.get(key := f"{area}/{name}.json")))
        except MissingObjectError:
            return None
        except ValidationError:
            log.warning("%s is damaged, so the files that it lists are left out.", objects.url / key)
            return None
        entries = {inside(file): Entry(*entry) for file, entry in manifest.entries.items()}
        return cls(area, name, inside(manifest.path), entries, manifest.record)


def inside(name: str) -> str:
    if name.startswith("/") or ".." in PurePosixPath(name).parts:
        raise CheckpointError(f"A stored folder names {name!r:.200}, which lies outside it.")
    return name


def weight(folder: Path, copy: Copy | None) -> int:
    """How much there is to upload, in bytes."""
    entries = entries_of(folder)
    return sum(entries[name].size + _REQUEST for name in (copy or Copy("", "", "")).changed(entries))
