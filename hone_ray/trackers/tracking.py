"""Keeps trackers up with a run, each from a thread of its own, and decides how long the run's end waits for them."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import logging
import math
import os
import re
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from hone_ray.errors import suggest
from hone_ray.executors.outbox import as_driver
from hone_ray.results.view import RunView
from hone_ray.storage.store import GONE, Folder, Store, ignoring
from hone_ray.trackers.mirror import FIRST_ROWS, RUNNING, STOPPED, WORTH_A_RUN, Ledger, Mirror, Tracker
from hone_ray.trackers.process import TrackerError, TrackerProcess, described

log = logging.getLogger("hone_ray")

# In seconds. A run's end waits for a tracker that works, but not for one that is silent, and hardly after a signal.
LONGEST_WAIT, SILENCE, AFTER_SIGNAL = 30.0, 10.0, 1.5
_PER_ROW = 0.2  # more of waiting that each row earns, so that a tracker of the usual speed gets all rows of a quick run
_TURN, _LONGEST_RETRY = 1.0, 60.0
_LAST_TRIES = 3


@dataclass(frozen=True)
class Source:
    """A run that is being tracked."""

    key: str  # tells it from all others, and stays the same over resumes
    name: str
    view: RunView
    locked: Callable[[], contextlib.AbstractContextManager[Any]]  # holds its table still
    store: Store | None  # its checkpoint


class Feed:
    """Sends a run to one tracker. Its ledger is the file `ledger_name` in `store`, unless the tracker can be asked.

    Reports wait for at most `pace` seconds. The run does not begin before an `awaited` tracker has been opened.
    """

    def __init__(
        self,
        name: str,
        source: Source,
        tracker: Any,
        store: Store | None = None,
        ledger_name: str = "",
        pace: float = 0,
        awaited: bool = False,
    ) -> None:
        self.name, self._source, self._store, self._ledger_name, self._pace = name, source, store, ledger_name, pace
        self._tracker: Tracker = tracker
        self._process = tracker if isinstance(tracker, TrackerProcess) else None
        self._ledger: Ledger = {}
        self._mirror: Mirror | None = None
        self._failed_at: dict[int, float] = {}  # by id
        self._status, self._summarized, self._failures = RUNNING, "", 0
        self.late_rows = 0  # written since the run has ended
        self._ending, self._abandoned = threading.Event(), False
        self._heard, self._cpu_seconds = time.monotonic(), 0.0
        self.holds_up_run = awaited  # until it has opened the tracker, or failed to
        self.is_complete = False  # it has sent everything
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @property
    def skips(self) -> bool:
        return bool(self._mirror and self._mirror.skips)

    def _run(self) -> None:
        warned = False
        with as_driver():
            while not self._abandoned:
                ending, began = self._ending.is_set(), time.thread_time()
                try:
                    is_behind = self._send(ending)
                    pause = 0 if is_behind else max(_TURN, 50 * (time.thread_time() - began))
                    self.is_complete = ending and not is_behind
                except Exception as error:
                    self._mirror, self._failures = None, self._failures + 1
                    pause = min(_TURN * 2 ** min(self._failures, 10), _LONGEST_RETRY)
                    if not (warned or self._abandoned):
                        warned = True
                        cause = error if isinstance(error, TrackerError) else described(error)
                        log.warning("Cannot write to %s (%s). The run goes on, and tries again.", self.name, cause)
                self.holds_up_run, self._heard = False, time.monotonic() + pause
                if self.is_complete or (ending and self._failures >= _LAST_TRIES):
                    return
                self._ending.wait(pause)
                self._heard = time.monotonic()

    def _send(self, ending: bool) -> bool:
        """Write for about one turn. Returns whether rows are left."""
        source = self._source
        if self._mirror is None:
            self._ledger, self._summarized = self._tracker.open(self._read_ledger()), ""
            self._mirror, self.holds_up_run = Mirror(source.view, self._ledger), False
        mirror, self._heard = self._mirror, time.monotonic()
        with source.locked():
            due, summary = mirror.due(ending, self._pace), mirror.summary(self._status if ending else RUNNING)
        if summary.stamp != self._summarized:
            self._tracker.summarize(summary)
            self._summarized = summary.stamp
        began, written, changed = time.monotonic(), 0, False
        # A row that has failed must not hold up the others, in case the fault is its own.
        due = [id for id in due if ending or began > self._failed_at.get(id, -math.inf) + _LONGEST_RETRY / 4]
        for id in sorted(due, key=lambda id: self._failed_at.get(id, 0)):
            with source.locked():
                row = mirror.row(id, ending)
            self._failed_at[id], before = began, self._ledger.get(id, ("", None))
            self._ledger[id] = row.stamp, self._tracker.write(row, before[1])
            changed |= self._ledger[id] != before
            del self._failed_at[id]
            self._heard, written = time.monotonic(), written + 1
            self.late_rows += ending
            if self._heard > began + _TURN or self._abandoned:
                break
        if changed and self._store:
            self._store.replace(self._ledger_name, [json.dumps(self._ledger).encode()])
        self._failures = 0 if written or not self._failed_at else self._failures
        return written < len(due) or written >= FIRST_ROWS

    def _read_ledger(self) -> Ledger:
        """Without one, all is written again, in the place of what is there."""
        if not self._store:
            return self._ledger
        with ignoring(GONE), contextlib.suppress(ValueError), self._store.read(self._ledger_name) as file:
            return {int(id): (stamp, memo) for id, (stamp, memo) in json.loads(file.read()).items()}
        return {}

    def end(self, status: str) -> None:
        self._status, self._heard, self._failures = status, min(self._heard, time.monotonic()), 0
        self._ending.set()

    @property
    def is_working(self) -> bool:
        """Whether it has answered of late, or computes, as it does while it loads its library."""
        if self._process and abs((seconds := self._process.cpu_seconds) - self._cpu_seconds) > 0.2:
            self._heard, self._cpu_seconds = time.monotonic(), seconds
        return self._thread.is_alive() and time.monotonic() < self._heard + SILENCE

    def close(self) -> None:
        self._abandoned = True
        self._ending.set()
        if self._process:
            self._process.close()
        self._thread.join(0.5)


def _mlflow(source: Source) -> Feed:
    """`mlflow.set_tracking_uri` and `set_experiment` leave their settings in the environment."""
    variables = {"MLFLOW_DISABLE_TELEMETRY": "true", **os.environ}
    # A request that is repeated after a timeout may make a run twice.
    variables |= {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true"}
    uri = variables.get("MLFLOW_TRACKING_URI") or "sqlite:///mlflow.db"
    makes_database = uri.startswith("sqlite:///") and not os.path.exists(uri.removeprefix("sqlite:///"))
    tracker = TrackerProcess("hone_ray.trackers.for_mlflow:MLflow", (source.key, source.name), variables)
    # An objective that made the database's tables at the same moment would fail.
    return Feed("MLflow", source, tracker, awaited=makes_database)


def _tensorboard(source: Source) -> Feed:
    from hone_ray.trackers.for_tensorboard import FOLDER, TensorBoard

    store = source.store or Folder(Path("runs", source.name).absolute())
    if not source.store:
        log.warning("This run has no checkpoint, so TensorBoard's files go to %s.", store.path / FOLDER)
    tracker = TensorBoard(source.key, store)
    return Feed("TensorBoard", source, tracker, store, f"{FOLDER}/{source.key}.json", pace=120)  # each write is a file


def _wandb(source: Source) -> Feed:
    """The variables that name one run, or the script's own service, are not for these runs."""
    theirs = "WANDB_(SERVICE|RUN_ID|NAME|RESUME|FORK|SWEEP|LAUNCH)"
    variables = {name: value for name, value in os.environ.items() if not re.match(theirs, name)}
    own = getattr(getattr(sys.modules.get("wandb"), "run", None), "settings", None)
    own = own or getattr(getattr(sys.modules.get("wandb.sdk.wandb_setup"), "_singleton", None), "_settings", None)
    settings = {name: each for name in ("mode", "entity", "project", "root_dir") if (each := getattr(own, name, None))}
    settings = {name: each for name, each in settings.items() if (name, each) != ("mode", "online")}
    arguments, variables = (source.key, source.name, settings), {"WANDB_ERROR_REPORTING": "false", **variables}
    tracker = TrackerProcess("hone_ray.trackers.for_wandb:Wandb", arguments, variables)
    return Feed("Weights & Biases", source, tracker, source.store, f"wandb-{source.key}.json")


_FEEDS = {"mlflow": _mlflow, "tensorboard": _tensorboard, "wandb": _wandb}


def tracker_names(given: Any) -> tuple[str, ...]:
    """What a user gave as `track`. Raises ValueError unless each is known and installed."""
    names = () if given is None else given if isinstance(given, list | tuple | set | frozenset) else (given,)
    for name in names:
        if not isinstance(name, str) or name not in _FEEDS:
            raise ValueError(f"There is no tracker {name!r:.80}. {suggest(name, _FEEDS)}")
        if not getattr(importlib.util.find_spec(name), "origin", None):  # a folder of its files has none
            raise ValueError(f"The tracker {name!r} is not installed. Run: pip install {name}.")
    return tuple(dict.fromkeys(names))


class Tracking:
    """The feeds of one run, from `begin` to the end of the `with` block. `hurried` says if a signal has come."""

    def __init__(self, names: tuple[str, ...], hurried: Callable[[], Any] = lambda: False) -> None:
        self.names, self._hurried, self._pid = names, hurried, os.getpid()
        self._source: Source | None = None
        self._feeds: list[Feed] = []

    def begin(self, source: Source, only_catches_up: bool = False) -> None:
        """If the run has nothing else to do, its end waits for as long as the trackers work."""
        self._source, self._longest_wait = source, math.inf if only_catches_up else LONGEST_WAIT
        for name in self.names:
            self._feeds.append(_FEEDS[name](source))
        self._wait(lambda feed: feed.holds_up_run, math.inf)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, _: Any) -> None:
        if os.getpid() != self._pid or not self._source:
            return
        is_done = self._source.view.stop_reason not in (None, "interrupted")
        status = "failed" if isinstance(error, Exception) else "ok" if is_done else STOPPED
        try:
            for feed in self._feeds:
                feed.end(status)
            self._wait(lambda feed: True, self._longest_wait, hurried=isinstance(error, KeyboardInterrupt))
        finally:
            for feed in self._feeds:
                feed.close()
        if any(feed.skips for feed in self._feeds):
            notice = "After the first %d evaluations, trackers got only the best and those that took %g s or more."
            log.warning(notice, FIRST_ROWS, WORTH_A_RUN)
        if behind := " and ".join(feed.name for feed in self._feeds if not feed.is_complete):
            way = "Run it again to send the rest." if self._source.store else "With a checkpoint, it could catch up."
            log.warning("A part of this run is missing in %s. %s", behind, way)

    def _wait(self, awaited: Callable[[Feed], bool], seconds: float, hurried: bool = False) -> None:
        began, deadline, told = time.monotonic(), math.inf, False
        while (now := time.monotonic()) < deadline:
            feeds = [each for each in self._feeds if awaited(each) and each.is_working]
            if not (feeds := [f for f in feeds if now < began + seconds + _PER_ROW * min(f.late_rows, FIRST_ROWS)]):
                return
            if hurried or self._hurried():
                deadline = min(deadline, now + AFTER_SIGNAL)
            elif now > began + SILENCE / 2 and not told:
                log.warning("Waiting for %s.", " and ".join(feed.name for feed in feeds))
                told = True
            time.sleep(0.03)
