"""Requests that other processes leave in a checkpoint, for its driver to take."""

import contextlib
import logging
import re
import secrets
import time
from collections.abc import Callable, Iterable
from typing import Any

from hone_ray.storage import files
from hone_ray.storage.files import Record
from hone_ray.storage.store import Store

log = logging.getLogger("hone_ray")

FOLDER = "requests"
_NAME = re.compile(r"\d{20}-[0-9a-f]{8}\.json")


def leave(store: Store, **request: Any) -> None:
    store.replace(f"{FOLDER}/{time.time_ns():020}-{secrets.token_hex(4)}.json", [files.to_line(request)])


class Requests:
    """The driver's side. One thread calls `look`, and another may take what is `waiting`."""

    def __init__(self, store: Store, taken: Iterable[str]) -> None:
        """`taken` names those that the journal has answered."""
        self._store = store
        self.waiting: dict[str, Record] = {}  # by name, oldest first
        self.taken: dict[str, Callable[[], bool]] = dict.fromkeys(taken, lambda: True)  # and whether that is stored
        self.has_news = False
        self._seen = set(self.taken)
        self.look()
        for request in self.waiting.values():
            request.pop("end", None)  # it was meant for an earlier driver

    def settle(self, names: list[str], is_stored: Callable[[], bool]) -> None:
        for name in names:
            del self.waiting[name]
            self.taken[name] = is_stored

    def look(self) -> None:
        """Read new requests, and remove those whose answers are stored. A store that is away is asked again later."""
        with contextlib.suppress(OSError):
            for name in sorted(set(filter(_NAME.fullmatch, self._store.names(FOLDER))) - self._seen):
                with self._store.read(f"{FOLDER}/{name}") as file:
                    line = file.read()
                if not line:  # on some of fsspec's file systems, a file is there before its bytes
                    continue
                if (request := files.from_line(line)) is None:
                    log.warning("The request %s is damaged, and is dropped.", self._store.path / FOLDER / name)
                self.waiting[name] = request or {}
                self._seen.add(name)
                self.has_news = True
            for name, is_stored in self.taken.copy().items():
                if is_stored():
                    self._store.remove(f"{FOLDER}/{name}")
                    del self.taken[name]
