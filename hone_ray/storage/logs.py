"""What each evaluation has printed and logged."""

from __future__ import annotations

import contextlib
import io
import json
import logging
import math
import os
import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from hone_ray.storage.folders import Folders
from hone_ray.storage.store import Folder

LIMIT, KEPT = 4 << 20, 1 << 20  # the most bytes of a log, and how many of each end a longer one keeps
_SHORT = 2000  # characters of a quick evaluation's log that are not worth a file
_BUFFER = 1 << 18  # characters of one log that wait for a write
_PATIENCE = 0.8  # seconds
_SHARING = 1000  # evaluations whose short logs share a file
GAP = b"\n[... the middle of this log was cut ...]\n"

log = logging.getLogger("hone_ray")


class _Waiting(NamedTuple):
    due: float
    text: io.StringIO


class Logs:
    """Any thread may add to them. Short logs share files, so that a million of them stay cheap."""

    def __init__(self, folders: Folders, has_ended: Callable[[int], bool]) -> None:
        self._folders, self._has_ended = folders, has_ended
        self._folder = folders.root / "logs"
        self._waiting: dict[int, _Waiting] = {}
        self._files = {*Folder(self._folder).names(), *(f"{id}.log" for id in folders.with_states())}
        self._lock = threading.RLock()  # a signal handler may print
        self._failed = False

    def add(self, id: int, text: str) -> None:
        with self._lock:
            if id not in self._waiting:
                self._waiting[id] = _Waiting(time.monotonic() + _PATIENCE, io.StringIO(newline=""))
            (waiting := self._waiting[id].text).write(text)
        if waiting.tell() > _BUFFER:
            self.write()

    def write(self, everything: bool = False) -> bool:
        """Returns whether there was anything. A log that cannot be written is not worth the run."""
        if not self._waiting:
            return False
        with self._lock:
            now = math.inf if everything else time.monotonic()
            ids = [id for id, each in list(self._waiting.items()) if self._is_due(id, each, now)]
            texts = {id: self._waiting.pop(id).text.getvalue() for id in ids}
            try:
                self._store(texts)
                return True
            except OSError as error:
                cause, failed_before, self._failed = error.strerror, self._failed, True
        if not failed_before:
            log.warning("Logs cannot be written to %s: %s.", self._folder, cause)
        return True

    def _is_due(self, id: int, waiting: _Waiting, now: float) -> bool:
        """A short log waits a little for its evaluation's end."""
        return self._has_ended(id) or now > waiting.due or waiting.text.tell() > _SHORT or f"{id}.log" in self._files

    def _store(self, texts: dict[int, str]) -> None:
        added: dict[str, list[str]] = defaultdict(list)
        for id, text in texts.items():
            if len(text) <= _SHORT and self._has_ended(id) and f"{id}.log" not in self._files:
                added[_shared(id)].append(f"\n[{id},{json.dumps(text)}]")
            else:
                self._files.add(f"{id}.log")
                added[f"{id}.log"].append(text)
        for name, parts in added.items():
            limit = LIMIT if name.endswith(".log") else math.inf
            _append(self._folders.make(self._folder) / name, "".join(parts).encode(errors="replace"), limit)
            self._folders.wrote_log(name)


def _shared(id: int) -> str:
    return f"short-{id // _SHARING}.jsonl"


def _append(path: Path, data: bytes, limit: float) -> None:
    with path.open("a+b") as file:
        if (size := file.tell()) + len(data) <= limit:
            file.write(data)
            return
        head = (os.pread(file.fileno(), KEPT, 0) + data[:KEPT])[:KEPT]
        tail = (os.pread(file.fileno(), KEPT, max(size - KEPT, 0)) + data[-KEPT:])[-KEPT:]
    Folder(path.parent).replace(path.name, [head, GAP, tail])


def read_log(folders: Folders, id: int) -> str:
    parts = []
    for line in re.findall(rb"\n(\[%d,.*)" % id, folders.read_log(_shared(id))):
        with contextlib.suppress(ValueError):  # a torn line
            parts.append(json.loads(line)[1])
    return "".join(parts) + folders.read_log(f"{id}.log").decode(errors="replace")
