"""The evaluations under way, and their reports so far, as journal records."""

from __future__ import annotations

import time
from typing import Any

from pydantic import Field

from hone_ray import codec
from hone_ray.core.curves import Training
from hone_ray.core.notes import LATEST, Count
from hone_ray.core.table import PENDING, Table
from hone_ray.storage import checks

_EVERY = 0.5  # seconds between records; an evaluation that is over sooner is not worth one


class _Entry(checks.Shape):
    id: Count
    kept: Count
    start: float = Field(ge=0, le=LATEST)
    worker: str | None
    curve: list[Any]
    metrics: list[Any]


class Changes:
    """Knows what the journal holds. With `stored`, that is what the table holds now."""

    def __init__(self, table: Table, stored: bool) -> None:
        self._table, self._due = table, time.monotonic() + _EVERY
        known = table.under_way() if stored else {}
        self._written = {id: (each, len(each.curve), each.worker) for id, each in known.items()}

    def take(self, now: bool) -> list[Any]:
        """The entries that are due, or all with `now`."""
        if not (self._table.trainings or self._written) or not (now or time.monotonic() >= self._due):
            return []
        self._due, before = time.monotonic() + _EVERY, self._written
        self._written = {id: (each, len(each.curve), each.worker) for id, each in self._table.under_way().items()}
        gone = [id for id in before.keys() - self._written.keys() if self._table.status[id] == PENDING]
        entries = [_entry(id, Training(0.0), 0, 0, None) for id in gone]
        for id, (training, count, worker) in self._written.items():
            if (old := before.get(id)) != (training, count, worker):
                entries.append(_entry(id, training, old[1] if old and old[0] is training else 0, count, worker))
        return entries

    def whole(self) -> list[Any]:
        """What all entries so far add up to."""
        return [_entry(id, training, 0, count, worker) for id, (training, count, worker) in self._written.items()]


def _entry(id: int, training: Training, kept: int, end: int, worker: str | None) -> Any:
    reports = {"curve": list(map(list, training.curve[kept:end])), "metrics": training.metrics[kept:end]}
    return codec.encode({"id": id, "start": training.start, "worker": worker, "kept": kept, **reports})


def apply(table: Table, entries: list[Any], whole: bool) -> None:
    if whole:
        table.trainings.clear()
    for entry in map(_Entry.model_validate, entries):
        checks.require(entry.id < table.issued, "a training's id is out of range")
        checks.reports(entry.curve, entry.metrics)
        training = table.trainings.pop(entry.id, None)
        if not (training and entry.kept):
            training = Training(entry.start)
        training.worker = entry.worker
        training.metrics += entry.metrics
        training.curve += map(tuple, entry.curve)
        if (training.worker or training.curve) and table.status[entry.id] == PENDING:
            table.trainings[entry.id] = training
