"""A stored run, kept up to date by reading only what is new."""

from __future__ import annotations

import copy
import os
import time
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from hone_ray.results.pace import Pace
from hone_ray.results.result import Result
from hone_ray.results.view import Belongings
from hone_ray.storage.bucket.urls import shown
from hone_ray.storage.liveness import DriverState, driver_state
from hone_ray.storage.places import folders_of, local_path, locate
from hone_ray.storage.records import Reader, Stored

_RATE_FROM = 30  # evaluations seen to finish, from which their rate counts rather than that of the whole run

T = TypeVar("T")


class Follower:
    """For one thread. After a `read` that has succeeded, `result` is the run as it was then."""

    result: Result

    def __init__(self, run: str | os.PathLike[str]) -> None:
        self._run, self.title = run, Path(shown(run)).resolve().name
        self.driver: DriverState | None = None  # None for a saved result
        self.has_run = False
        self.changes = self.row_changes = 0  # they count up, the second only for what finished rows show
        self._reader: Reader | None = None
        self._stored: Stored | None = None
        self._marks: tuple[Any, ...] = (None, None)
        self._belongings = Belongings()
        self._made: dict[str, tuple[Hashable, Any]] = {}
        self._timed = 0.0, 0.0  # the run's own clock, and when it was first seen to stand there
        self._since, self._driver_due = (0.0, 0), 0.0

    def read(self) -> None:
        if not (self._reader and self.has_run):  # what the path names is only known once it exists
            if (path := local_path(self._run)) and not path.exists():
                raise FileNotFoundError(f"{path} holds no run.")
            self._reader = Reader(*locate(self._run))
        reader, before = self._reader, self.driver
        if not reader.file and time.monotonic() >= self._driver_due:
            began = time.thread_time()
            self.driver = driver_state(reader.store)  # first, or one that ends between the two would pass for dead
            if (cost := time.thread_time() - began) > 0.02:  # as where the first record holds a long history
                self._driver_due = time.monotonic() + 50 * cost
        stored, driver = reader.read_or_refuse(), self.driver
        table, notes = stored.table, stored.notes
        if is_new := stored is not self._stored:
            self._stored, self._marks = stored, (None, None)
        if stored.lines != self._marks[0]:
            if not reader.file and (is_new or notes.get("folder") != self.result.notes.get("folder")):
                self._belongings = Belongings(folders_of(reader.store, notes))
            self.result = Result(stored.study, table, notes, belongings=self._belongings)
            rules = id(notes.get("outdated")), id(notes.get("restated"))
            rows = table.results, table.version, notes.get("stop_reason"), rules
            self.changes, self.row_changes = self.changes + 1, self.row_changes + (rows != self._marks[1])
            self._marks = stored.lines, rows
        if self.result.elapsed != self._timed[0] or not (before and before.alive):
            self._timed = self.result.elapsed, time.monotonic()
        if is_new or (before and driver and before.name != driver.name):
            self._since = self.result.elapsed, self.result.evaluations
        self.has_run = True

    @property
    def is_live(self) -> bool:
        return bool(self.driver and self.driver.alive and not self.result.stop_reason)

    @property
    def elapsed(self) -> float:
        """The journal states the time only when it has other news."""
        return self.result.elapsed + self.is_live * (time.monotonic() - self._timed[1])

    @property
    def pace(self) -> Pace:
        budgets = self.result.settings
        since = self._since if self.result.evaluations - self._since[1] >= _RATE_FROM else (0.0, 0)
        return Pace(budgets.get("max_evaluations"), budgets.get("max_time"), since)

    def once(self, name: str, make: Callable[[], T], *inputs: Hashable) -> T:
        """What `make` gives, which is called again only when the finished rows or the `inputs` have changed."""
        key = self.row_changes, inputs
        if self._made.get(name, (None,))[0] != key:
            self._made[name] = key, make()
        return self._made[name][1]

    def snapshot(self) -> Result:
        """A result that later reads leave alone, for another thread."""
        table = copy.copy(self.result.table)
        vars(table).update({key: each.copy() for key, each in vars(table).items() if type(each) in (np.ndarray, dict)})
        table.extras = {key: column.copy() for key, column in table.extras.items()}
        return Result(self.result.study, table, self.result.notes)
