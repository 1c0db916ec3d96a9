"""The evaluations' files of a run in a bucket. They are worked on in a temporary folder, and kept as copies."""

from __future__ import annotations

import contextlib
import itertools
import secrets
import shutil
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from hone_ray.core.curves import SavedState
from hone_ray.storage.bucket import copies
from hone_ray.storage.bucket.copies import Copy
from hone_ray.storage.bucket.objects import BucketError, MissingObjectError, Objects, in_threads
from hone_ray.storage.bucket.urls import parse
from hone_ray.storage.folders import Folders, link_tree
from hone_ray.storage.store import GONE, Folder, ignoring
from hone_ray.storage.trees import entries_of

PATIENCE = 600.0  # seconds for which a run waits for a store that it cannot do without
_LOG_RATE = 100e3  # bytes a second that are spent on one growing log
_in_use: set[BucketFolders] = set()  # a folder that the script was given lasts until it exits, even without its Result


class Removal(NamedTuple):
    """The copies in an area whose names lie in a range."""

    id: int
    area: str
    first: str
    end: str

    @classmethod
    def of(cls, id: int, copy: Copy) -> Removal:
        return cls(id, copy.area, copy.name, f"{copy.name}~")


class BucketFolders(Folders):
    """An evaluation's files are `away` in the bucket, or here. Only those that are here are ever uploaded."""

    def __init__(self, objects: Objects, name: str) -> None:
        self._temporary = Folders.temporary()
        super().__init__(self._temporary.root, name)
        self.is_temporary, self._objects = True, objects
        self.is_own = False  # whether this process runs the evaluations, rather than reading another's
        self.driver = 0  # the number of its segment, once it writes
        self.removals: list[Removal] = []  # which wait until the journal no longer needs what they remove
        self._serial = itertools.count(1)
        self._copies: dict[int, dict[str, Copy]] = defaultdict(dict)  # by the path of what is here
        self._shown: set[int] = set()  # the script has the paths of their folders
        self._ended: set[int] = set()  # their states are no longer worth an upload
        self._logs: dict[str, float] = {}  # when each may be uploaded again
        self._changed_logs: set[str] = set()
        self._lock = threading.RLock()

    def __reduce__(self) -> Any:
        return _opened, (str(self._objects.url), self.name)

    def _area(self, kind: str, id: int) -> str:
        return f"{self.name}/{kind}{id}"

    @cached_property
    def _away(self) -> dict[str, set[int]]:
        """By area. A run that is only read never needs it."""
        listed = {kind: self._objects.listing(f"{self.name}/{kind}".rstrip("/")) for kind in ("", "states/")}
        away = {kind: {int(name) for name in names if name.isdecimal()} for kind, names in listed.items()}
        if any(away.values()):
            self.make(self.root)
        return away

    def with_dirs(self) -> set[int]:
        return super().with_dirs() | self._away[""]

    def with_states(self) -> set[int]:
        return super().with_states() | self._away["states/"]

    def here(self) -> set[int]:
        return super().with_dirs() | super().with_states() | {id for id, each in self._copies.copy().items() if each}

    # Coming back from the bucket

    def saved(self, id: int, point: str) -> list[SavedState]:
        self._bring(id)
        return super().saved(id, point)

    def set_aside(self, id: int) -> None:
        self._bring(id)
        super().set_aside(id)

    def inherit(self, id: int, point: str, donor: int, donors_point: str, step: float) -> bool:
        self._bring(id)
        self._bring(donor)
        return super().inherit(id, point, donor, donors_point, step)

    def kept_dir(self, id: int, is_pending: bool) -> Path:
        with self._lock:
            if self.is_own and id in self._away[""]:
                self._download("", id)
                self._away[""].discard(id)
            elif not self.is_own and (is_pending or not self.dir(id).exists()):
                self._download("", id)
            self._shown.add(id)
            _in_use.add(self)
        return self.dir(id)

    def gather(self) -> None:
        for id in self.with_dirs() | self.with_states():
            self._bring(id)

    def _bring(self, id: int) -> None:
        deadline = time.monotonic() + PATIENCE
        with self._lock:
            self._ended.discard(id)
            for kind, away in self._away.items():
                while id in away:
                    try:
                        self._download(kind, id)
                        away.discard(id)
                    except BucketError:
                        if time.monotonic() > deadline:
                            raise
                        time.sleep(1)

    def _download(self, kind: str, id: int) -> None:
        area = self._area(kind, id)
        names = self._objects.tree(area)
        whole = sorted(found[1] for found in map(copies.MANIFEST.fullmatch, names) if found)
        found = filter(None, in_threads(lambda name: Copy.read(self._objects, area, name), whole))
        for copy in {copy.path: copy for copy in found}.values():
            with contextlib.suppress(MissingObjectError), self._scratch() as draft:  # such a state is no state
                copy.download(self._objects, draft)
                shutil.rmtree(folder := self.root / copy.path, ignore_errors=True)
                draft.rename(self.make(folder.parent) / folder.name)
                if copy.record:
                    Path(f"{folder}.json").write_text(copy.record)
                self._copies[id][copy.path] = copy
        for name in () if whole else (name for name in names if not copies.NAME.match(name)):
            file = self.root / f"{kind}{id}" / copies.inside(name)  # a checkpoint folder was copied to the bucket
            self._objects.download(f"{area}/{name}", self.make(file.parent) / file.name)

    @contextlib.contextmanager
    def _scratch(self) -> Iterator[Path]:
        folder = self.make(self.root / "scratch") / secrets.token_hex(8)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    # Going to the bucket

    def states(self, id: int) -> list[str]:
        """The paths of the whole states that are worth an upload, the latest first."""
        names = [] if id in self._ended else sorted(Folder(self._states(id)).names(), reverse=True)
        return [f"states/{id}/{name.removesuffix('.json')}" for name in names if name.endswith(".json")]

    def end(self, ids: set[int]) -> None:
        self._ended |= ids

    def weight(self, id: int) -> int:
        known = self._copies.get(id, {})
        return sum(copies.weight(self.root / path, known.get(path)) for path in [str(id), *self.states(id)])

    def send(self, id: int) -> None:
        """Make the bucket hold what is here. A state goes after the evaluation's own files, which belong with it."""
        known, states = self._copies[id], self.states(id)
        attempts = [f"attempts/{id}/{name}" for name in Folder(self._attempts(id)).names()]
        paths, stale = {*states, *attempts}, False
        if self.dir(id).exists():
            paths.add(str(id))
        with self._scratch() as scratch:
            records = {}
            for path in (path for path in states if path not in known):
                try:  # the training may replace it meanwhile
                    link_tree(self.root / path, scratch / path)
                    records[path] = (self.root / f"{path}.json").read_text()
                except (FileNotFoundError, shutil.Error):
                    stale = True
            if str(id) in paths:
                self._send_dir(id)
            for path in (path for path in attempts if path not in known):
                self._send_new(id, Copy(self._area("attempts/", id), self._new_name(), path), self.root)
            for path, record in records.items():
                copy = Copy(self._area("states/", id), self._new_name(), path, record=record)
                self._send_new(id, copy, scratch, lambda: id not in self._ended)
        for path, copy in known.copy().items():
            if path not in paths and not (copy.record and (stale or id in self._ended)):
                self.removals.append(Removal.of(id, copy))
                known.pop(path, None)

    def _send_dir(self, id: int) -> None:
        copy = self._copies[id].get(str(id))
        if copy and copy.name > self._new_name(0):
            copy.upload(self._objects, self.dir(id), lambda: True)
        elif not copy or copy.entries != entries_of(self.dir(id)):
            self._send_new(id, new := Copy(self._area("", id), self._new_name(), str(id)), self.root)
            if copy:
                self.removals.append(Removal(id, new.area, "", new.name))

    def _send_new(self, id: int, copy: Copy, root: Path, is_wanted: Callable[[], bool] = lambda: True) -> None:
        try:
            if copy.upload(self._objects, root / copy.path, is_wanted):
                self._copies[id][copy.path] = copy
        finally:
            if self._copies[id].get(copy.path) is not copy:
                self.removals.append(Removal.of(id, copy))

    def _new_name(self, serial: int | None = None) -> str:
        return f"copy-{self.driver:06}-{next(self._serial) if serial is None else serial:09}"

    def evict(self, id: int, is_as_sent: Callable[[], bool]) -> None:
        """Free the disk of an evaluation that is over."""
        if not self._lock.acquire(blocking=False):  # a long download holds it
            return
        try:
            if id not in self._shown and not self._states(id).exists() and is_as_sent():
                if str(id) in self._copies.pop(id, {}):
                    self._away[""].add(id)
                super().remove_dir(id)
                self._ended.discard(id)
        finally:
            self._lock.release()

    def forget_copies(self) -> None:
        """The bucket has lost them."""
        self._copies.clear()
        self._changed_logs.update(self._logs)

    # Removing

    def remove_dir(self, id: int) -> None:
        super().remove_dir(id)
        self._remove_areas(id, "", "attempts/")

    def remove_states(self, id: int) -> None:
        super().remove_states(id)
        self._remove_areas(id, "states/")

    def _remove_areas(self, id: int, *kinds: str) -> None:
        for kind in kinds:
            self._away.get(kind, set()).discard(id)
            self.removals.append(Removal(id, area := self._area(kind, id), "", self._new_name()))
            for path, copy in self._copies.get(id, {}).copy().items():
                if copy.area == area:
                    self._copies[id].pop(path, None)

    def remove(self, removal: Removal) -> None:
        """Manifests go first, so that no copy seems whole that is not."""
        names = {
            name: found[0] if (found := copies.NAME.match(name)) else "" for name in self._objects.tree(removal.area)
        }
        # One that dates from before this driver knew its number is of all that earlier drivers have stored.
        end = self._new_name(0) if removal.end.startswith("copy-000000-") else removal.end
        doomed = [name for name, copy in names.items() if removal.first <= copy < end]
        for manifests in True, False:
            keys = [f"{removal.area}/{name}" for name in doomed if ("/" not in name) is manifests]
            in_threads(self._objects.delete, keys)

    # Logs, of which each driver stores its own part

    def wrote_log(self, name: str) -> None:
        self._changed_logs.add(name)

    def send_logs(self, everything: bool) -> None:
        def send(name: str) -> None:
            self._changed_logs.discard(name)
            try:
                self._objects.put(self._own_part(name), data := Folders.read_log(self, name))
            except BucketError:
                self._changed_logs.add(name)
                raise
            self._logs[name] = time.monotonic() + len(data) / _LOG_RATE

        now = time.monotonic()
        in_threads(send, [name for name in self._changed_logs.copy() if everything or self._logs.get(name, 0) < now])

    def log_names(self) -> set[str]:
        stems = {name.partition(".")[0] for name in self._objects.listing(f"{self.name}/logs")}
        return super().log_names() | {f"{stem}.{'log' if stem.isdecimal() else 'jsonl'}" for stem in stems}

    def _own_part(self, name: str) -> str:
        return f"{self.name}/logs/{name.partition('.')[0]}/{self.driver:06}"

    def read_log(self, name: str) -> bytes:
        own, parts = super().read_log(name), self._own_part(name).rpartition("/")[0]
        keys = [f"{self.name}/logs/{name}", *(f"{parts}/{part}" for part in sorted(self._objects.tree(parts)))]

        def get(key: str) -> bytes:
            with ignoring(GONE):
                return b"" if own and key == self._own_part(name) else self._objects.get(key)
            return b""

        return b"".join(in_threads(get, keys)) + own


def _opened(url: str, name: str) -> BucketFolders:
    return BucketFolders(Objects(parse(url)), name)
