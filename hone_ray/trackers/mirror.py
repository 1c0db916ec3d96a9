"""Which evaluations a tracker lacks, and each of them in a form that any tracker can take."""

from __future__ import annotations

import itertools
import math
import re
import time
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from hone_ray import codec
from hone_ray.core.curves import STEP, Training
from hone_ray.core.table import OK, PENDING, STATUS_NAMES, WITHDRAWN
from hone_ray.results.column import outputs_of
from hone_ray.results.front import front
from hone_ray.results.view import RunView
from hone_ray.space.programs import is_finite
from hone_ray.space.stored import dump_space, load_space

FIRST_ROWS, WORTH_A_RUN = 1000, 1.0  # after so many rows, only the best and those that take so many seconds are sent
RUNNING, STOPPED = "running", "stopped"  # the statuses of pending rows
CURVE = "curve/"  # before the names in reports, which keeps them apart from the results
_FRONT = 100  # the most rows of a front that count as the best
_LONGEST_TEXT = 500

Ledger = dict[int, tuple[str, Any]]  # by id, the stamp of the last row that was written, and the tracker's memo


@dataclass
class Row:
    """An evaluation, or the run as a whole.

    If its last row was running, it may have just the new reports. Otherwise it has all, which the tracker may have too.
    """

    id: int
    status: str  # as in `Result.df`, or RUNNING or STOPPED
    stamp: str  # stays the same for as long as a row that is not running does
    params: dict[str, bool | int | float | str]
    start: float  # seconds since the epoch
    time: float  # of its end or, before that, now
    reports: list[tuple[int, dict[str, float]]] = field(default_factory=list)  # with rising steps
    step: int = 0  # that of the results
    metrics: dict[str, float] = field(default_factory=dict)  # the results
    texts: dict[str, str] = field(default_factory=dict)

    @property
    def failed(self) -> bool:
        return self.status not in ("ok", "pruned", RUNNING, STOPPED)


class Tracker(Protocol):
    """After any exception, `open` is called again."""

    def open(self, ledger: Ledger) -> Ledger:
        """What the tracker has, given what it was last known to have."""

    def write(self, row: Row, memo: Any) -> Any:
        """Add what is new in the row, and return its next memo. A row may be written again with an older memo."""

    def summarize(self, run: Row) -> None:
        """Take the state of the whole run, if the tracker has a place for that."""


class Mirror:
    """Follows a live run for one tracker. Its caller holds the table still, and keeps the ledger up to date."""

    def __init__(self, view: RunView, ledger: Ledger) -> None:
        self._view, self._table, self._ledger = view, view.table, ledger
        self._space = load_space(dump_space(view.table.space))  # with the journal's labels in place of objects
        self._version, self._scanned = -1, 0
        self._finished: dict[int, None] = {}  # the ids that are due, in order
        self._unfinished = {id: stamp for id, (stamp, _) in ledger.items() if stamp in (RUNNING, STOPPED)}
        self._sent: dict[int, tuple[Training, int, int, float]] = {}  # its count of reports, last step, and the time
        self.skips = False  # whether it has left out a row

    def due(self, ending: bool, longest_wait: float) -> list[int]:
        """The next ids to write. Reports wait for a tenth of their training's age, or `longest_wait` seconds."""
        table, now, first = self._table, time.time(), self._view.study.imported
        if self._version != table.version:
            self._version, self._scanned, self._finished = table.version, 0, {}
        new, self._scanned = table.order[self._scanned : table.finished], table.finished
        new = new[new >= first]
        wanted = (new < first + FIRST_ROWS) | ~(table.duration[new] < WORTH_A_RUN) | np.isin(new, [*self._unfinished])
        self.skips |= not wanted.all()
        self._finished |= dict.fromkeys(filter(self._has_changed, new[wanted].tolist()))
        finished = [*itertools.islice(self._finished, FIRST_ROWS)]
        if ending:
            best = [id for id in self._best() if id >= first and self._has_changed(id)] if self.skips else []
            left = [id for id, status in self._unfinished.items() if status == RUNNING and id < table.issued]
            return [*dict.fromkeys(left + best + finished)]
        running = []
        for id, training in table.under_way().items():
            known, count, _, sent_at = self._sent.get(id, (None, 0, 0, 0.0))
            has_news, age = known is not training or count < len(training.curve), now - training.start
            if training.worker and has_news and age >= WORTH_A_RUN and now - sent_at >= min(age / 10, longest_wait):
                running.append((sent_at, id))
        return finished + [id for _, id in sorted(running)]

    def _best(self) -> list[int]:
        view = self._view
        if len(self._table.signs) > 1:
            return front(view.ranked, view.ids)[0][:_FRONT].tolist()
        return [] if (id := view.best_id) is None else [id]

    def _is_finished(self, id: int) -> bool:
        return id < self._table.issued and self._table.status[id] not in (PENDING, WITHDRAWN)

    def _stamp(self, id: int) -> str:
        return f"{self._table.status[id]} {self._table.start[id] + self._table.duration[id]:.6f}"

    def _has_changed(self, id: int) -> bool:
        return self._is_finished(id) and self._stamp(id) != self._ledger.get(id, [None])[0]

    def row(self, id: int, ending: bool) -> Row:
        """It counts as written from now on. After a failure, make a new mirror."""
        table, now = self._table, time.time()
        sent = self._sent.pop(id, None)
        self._finished.pop(id, None)
        self._unfinished.pop(id, None)
        if not self._is_finished(id):
            status, training = STOPPED if ending else RUNNING, table.trainings.get(id) or Training(now)
            self._unfinished[id] = status
            count, last = sent[1:3] if sent and sent[0] is training else (0, -1)
            curve = training.curve[count:]
            reports = self._reports(curve, training.metrics[count : count + len(curve)], last)
            self._sent[id] = training, count + len(curve), reports[-1][0] if reports else last, now
            return Row(id, status, status, self._params(id), training.start, now, reports, texts={"status": status})
        status, start, duration = STATUS_NAMES[table.status[id]], float(table.start[id]), float(table.duration[id])
        start, end = (start, start + duration) if math.isfinite(start + duration) else (now, now)
        reports = self._reports(*table.reports(id), -1)
        results = {name: column[id] for name, column in outputs_of(table).items()}
        if table.paused(np.array([id]))[0]:  # those are its last metrics, which its end need not replace
            results = {}
        texts = {_text(name): _text(each) for name, each in results.items() if isinstance(each, str)}
        own = {"duration": duration, **dict(zip(table.objectives, table.values[id].tolist(), strict=True))}
        metrics = _numbers({name: each for name, each in own.items() if not math.isnan(each)})
        metrics |= _numbers(results)
        if "error" in table.extras and table.extras["error"][id]:
            texts["error"] = _text(table.extras["error"][id])
        if table.space.limits:
            texts["feasible"] = str(table.status[id] == OK and table.penalty[id] == 0)
        step = reports[-1][0] if reports else 0
        texts["status"] = status
        return Row(id, status, self._stamp(id), self._params(id), start, end, reports, step, metrics, texts)

    def _params(self, id: int) -> dict[str, Any]:
        params = self._space.decode(self._table.points[[id]])[0]
        contexts = {f"context_{i}": each for i, each in enumerate(self._table.contexts[id].tolist())}
        return _scalars(contexts | params)

    def _reports(self, curve: Any, metrics: Any, last: int) -> list[tuple[int, dict[str, float]]]:
        """Trackers count in whole steps. A report with another step gets the next whole one, and shows its own."""
        reports = []
        for (step, value), more in zip(curve, metrics, strict=False):
            last = max(last + 1, math.ceil(min(step, 2**53)))
            numbers = {STEP: step} if step != last else {}
            numbers |= (more or {}) | {self._table.objectives[0]: value}
            reports.append((last, {CURVE + name: each for name, each in _numbers(numbers).items()}))
        return reports

    def summary(self, status: str) -> Row:
        view, now = self._view, time.time()
        config = view.study.config
        settings = {name: getattr(config, name) for name in config.model_fields_set - config.budgets.keys()}
        params = {"method": view.method} | {name: each for name, each in settings.items() if each is not None}
        metrics, texts = {"evaluations": float(view.evaluations)}, {"stop_reason": view.stop_reason or ""}
        if len(self._table.signs) == 1 and (id := view.best_id) is not None:
            metrics["best_value"] = view.best_value
            texts |= {"best_id": str(id)} | {f"best.{name}": str(each) for name, each in self._params(id).items()}
        stamp = repr((status, metrics, texts))
        return Row(-1, status, stamp, _scalars(params), now, now, [], view.evaluations, metrics, texts)


def _numbers(values: dict[str, Any]) -> dict[str, float]:
    return {_text(name): float(each) for name, each in values.items() if isinstance(each, float) or is_finite(each)}


def _scalars(values: dict[str, Any]) -> dict[str, Any]:
    def scalar(value: Any) -> Any:
        is_exact = isinstance(value, int) and abs(value) <= 2**53
        if is_exact or (isinstance(value, float) and math.isfinite(value)):
            return value
        return _text(value if isinstance(value, str) else codec.label(value))

    return {_text(name): scalar(value) for name, value in values.items()}


def _text(text: str) -> str:
    """Without what a database or UTF-8 cannot hold. A long text keeps both its ends."""
    text, half = re.sub("[\0\ud800-\udfff]", "\ufffd", str(text)), _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[: half - 1]}\u2026{text[-half:]}"
