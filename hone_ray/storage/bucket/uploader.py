"""Takes a run's journal and files to its bucket, in an order that leaves a whole run there at every moment."""

from __future__ import annotations

import logging
import shutil
import threading
import time
from collections.abc import Hashable
from pathlib import Path
from typing import Protocol

from hone_ray.codec import Array
from hone_ray.core.table import OK, Outcomes
from hone_ray.errors import CheckpointError
from hone_ray.storage.bucket import folders
from hone_ray.storage.bucket.folders import BucketFolders
from hone_ray.storage.bucket.objects import BucketError, in_threads
from hone_ray.storage.bucket.store import Bucket

log = logging.getLogger("hone_ray")

_ROUND = 2.0  # seconds between rounds
_HEAVY = 16 << 20  # bytes of files that the journal may wait for
_SILENCE = 2.0  # seconds without an answer, after which a run that is ending is put in a safe place


class Journal(Protocol):
    def cut(self) -> tuple[int, int, bytes | None]:
        """Its segment's number and size so far, both 0 before the first record; and a new snapshot, if any."""

    def ending(self, id: int) -> Hashable | None:
        """None while a row has no result; and otherwise something that differs for each of its results."""

    def check(self, size: int) -> bool:
        """Raises if another driver has taken over. False if the run was lost, and is stored again."""

    def put_aside(self) -> Path:
        """Store all of the run in a local folder."""

    def fail(self, error: Exception) -> None:
        """End the writing."""


class Uploader:
    """A round sends files, then the records that speak of them, and only then deletes what those make needless.

    Heavy files go in threads of their own. A result that has such files waits in the driver, so the journal need not.
    """

    def __init__(self, store: Bucket, folders: BucketFolders, journal: Journal, snapshot_name: str) -> None:
        self._store, self._folders, self._journal, self._snapshot_name = store, folders, journal, snapshot_name
        folders.is_own = True
        self._error: Exception | None = None
        self._sent: dict[int, Hashable] = {}  # by id, its mark at the last upload
        self._heavy: dict[int, threading.Thread] = {}
        self._light = False  # whether a round is sending files
        self._awaited: set[int] = set()
        self._backlog = 0  # the weight of the results that the journal is waiting for
        self._snapshot: bytes | None = None
        self._failure: BucketError | None = None
        self._warn_at = 0.0
        self._wake, self._closing, self._closed = threading.Event(), False, False
        self._thread = threading.Thread(target=self._repeat, daemon=True)
        self._thread.start()

    def delays(self, outcomes: Outcomes) -> bool:
        """Whether a chunk's results should wait until it `has_sent` their files. A row that is ok needs no state."""
        if not (here := self._folders.here()) or not (ids := here.intersection(outcomes.ids.tolist())):
            return False
        self._folders.end(ids.intersection(outcomes.ids[outcomes.status == OK].tolist()))
        if (backlog := self._backlog + sum(map(self._folders.weight, ids))) <= _HEAVY:
            self._backlog = backlog
            return False
        self._awaited |= ids
        self._wake.set()
        return True

    def has_sent(self, ids: Array) -> bool:
        return self._awaited.isdisjoint(ids.tolist())

    @property
    def is_sending_files(self) -> bool:
        """Whether that is under way, and the store answers."""
        answers = time.monotonic() - self._store.objects.answered < 5 * _SILENCE and not self._failure
        return bool(self._heavy or self._light) and answers

    def _repeat(self) -> None:
        while not self._closed:
            self._wake.wait(_ROUND)
            self._wake.clear()
            last = self._closing
            try:
                if self._round(last) and last:
                    return
                if self._failure and self._warn_at:
                    log.warning("%s answers again, and holds all that was waiting.", self._store.path)
                self._failure, self._warn_at = None, 0.0
            except BucketError as error:
                self._failure = error
                self._warn(f"{error} The run goes on, and what it finds is stored once that is mended.")
            except Exception as error:
                return self._fail(error)

    def _fail(self, error: Exception) -> None:
        self._error, self._closed = error, True
        self._journal.fail(error)

    def _warn(self, message: str) -> None:
        if time.monotonic() > self._warn_at and not self._closing:
            self._warn_at = time.monotonic() + folders.PATIENCE
            log.warning("%s", message)

    def _round(self, last: bool) -> bool:
        """Returns whether the bucket now holds everything."""
        removals, backlog = self._folders.removals[:], self._backlog
        segment, size, snapshot = self._journal.cut()
        if not size:
            return True
        self._folders.driver, self._snapshot = self._folders.driver or segment, snapshot or self._snapshot
        self._send_files(last)
        self._store.send(size)
        self._backlog = max(self._backlog - backlog, 0)
        if not self._journal.check(size):
            self._folders.forget_copies()
            self._sent.clear()
            self._wake.set()
            return False
        self._folders.send_logs(last)
        if self._snapshot:
            self._store.replace(self._snapshot_name, [self._snapshot])
            self._snapshot = None
        in_threads(self._remove, {each for each in removals if each.id not in self._heavy})
        if last and self._folders.removals and not self._heavy:
            self._wake.set()
        return not (self._heavy or self._folders.removals)

    def _remove(self, removal: folders.Removal) -> None:
        try:
            self._folders.remove(removal)
        except BucketError as error:  # the store has just answered, so it probably forbids this
            self._warn(f"{error} Files that are no longer needed stay there.")
        while removal in self._folders.removals:
            self._folders.removals.remove(removal)

    def _mark(self, id: int) -> tuple[Hashable, tuple[str, ...]]:
        return self._journal.ending(id), tuple(self._folders.states(id))

    def _send_files(self, last: bool) -> None:
        light, here = [], self._folders.here()
        self._awaited.difference_update(self._awaited.copy() - self._folders.here())
        for id in here:
            if (thread := self._heavy.get(id)) and self._journal.ending(id) is not None:
                thread.join()
            mark = ending, states = self._mark(id)
            is_new = mark != self._sent.get(id) and bool(ending is not None or states)
            if id in self._heavy:
                continue
            if not (is_new or last or id in self._awaited):
                self._evict(id, mark)
            elif ending is None and self._folders.weight(id) > _HEAVY:
                self._heavy[id] = threading.Thread(target=self._send_heavy, args=(id,), daemon=True)
                self._heavy[id].start()
            else:
                light.append(id)
        try:
            self._light = bool(light)
            in_threads(self._send, light)
        finally:
            self._light = False

    def _send(self, id: int) -> None:
        awaited, mark = id in self._awaited, self._mark(id)
        self._folders.send(id)
        self._sent[id] = mark
        if awaited:
            self._awaited.discard(id)
        self._evict(id, mark)

    def _evict(self, id: int, mark: tuple[Hashable, tuple[str, ...]]) -> None:
        if mark[0] is not None and not self._closing:
            self._folders.evict(id, lambda: self._mark(id) == self._sent.pop(id, None))

    def _send_heavy(self, id: int) -> None:
        try:
            self._send(id)
            self._wake.set()
        except BucketError as error:  # the next round tries again
            self._failure = error
            self._warn(f"{error} It is tried again.")
        except Exception as error:
            self._fail(error)
        finally:
            del self._heavy[id]

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if not self._error:
                self._finish()
        finally:
            self._closed = True
        if self._error and not kind:
            raise self._error

    def _finish(self) -> None:
        """Wait until the bucket holds everything. While it is away, a local folder holds the run as well."""
        self._closing, began, aside = True, time.monotonic(), None
        self._wake.set()
        while self._thread.is_alive() and not self._error:
            self._thread.join(0.05)
            now, behind = time.monotonic(), self._store.synced < self._store.written
            is_silent = now - max(self._store.objects.answered, began) > _SILENCE
            if not aside and behind and (self._failure or is_silent) and self._thread.is_alive():
                aside = self._journal.put_aside()
                log.warning(
                    "%s does not answer. Trying for up to %.0f minutes; until then the run is kept in %s.",
                    *(self._store.path, folders.PATIENCE / 60, aside),
                )
            if (self._failure or is_silent) and now - began > folders.PATIENCE:
                rest = f" The whole run is in {aside}, which can be opened or resumed." if aside else ""
                raise CheckpointError(f"{self._failure or f'{self._store.path} does not answer.'}{rest}")
        if aside and not self._error:
            shutil.rmtree(aside)
