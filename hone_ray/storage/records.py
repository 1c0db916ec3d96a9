"""The table as journal records, and a run read back from them. docs/checkpoint-format.md describes the records."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydantic import ValidationError

from hone_ray import codec
from hone_ray.codec import Array
from hone_ray.core.curves import Continuation
from hone_ray.core.notes import Notes
from hone_ray.core.study import Study
from hone_ray.core.table import PENDING, PRUNED, Outcomes, Table
from hone_ray.errors import CheckpointError
from hone_ray.storage import checks, files, live
from hone_ray.storage.files import Record
from hone_ray.storage.store import Store

_RESULTS = ("values", "status", "start", "duration", "worker")
_ROWS_PER_RECORD = 50_000  # in a saved result


@dataclass
class Stored:
    """A run as its journal holds it."""

    study: Study
    table: Table
    notes: Notes = field(default_factory=lambda: Notes())  # the latest of each
    steps: list[Record] = field(default_factory=list)  # the scheduler's, since its method last started; undecoded
    lines: int = 0

    @property
    def began_in_format_1(self) -> bool:
        return self.study.format_1 or "restated" in self.notes


def study_record(study: Study) -> Record:
    return {"format": files.FORMAT, "study": study.dump()}


def issued_record(table: Table, first: int, end: int) -> Record:
    """Columns that hold just their defaults are left out."""
    columns: dict[str, Any] = {"points": table.points[first:end]}
    if table.contexts.shape[1]:
        columns["contexts"] = table.contexts[first:end]
    if (table.first_id[first:end] != np.arange(first, end)).any():
        columns["twin"] = table.first_id[first:end]
    if table.final[first:end].any():
        columns["final"] = table.final[first:end]
    for name in table.STEP_COLUMNS:
        if (column := getattr(table, name)[first:end]).any():
            columns[name] = column
    if schedules := [[id, each] for id, each in table.schedules.items() if first <= id < end]:
        columns["schedules"] = schedules
    return codec.encode(columns)


def moved_record(table: Table, first: int) -> Record:
    ids = np.array(table.moves[first:])
    return codec.encode({"ids": ids, "points": table.points[ids]})


def finished_record(table: Table, ids: Array, known_workers: int) -> Record:
    extras = {key: column[ids].tolist() for key, column in table.extras.items()}
    extras = {key: column for key, column in extras.items() if any(item is not None for item in column)}
    columns = {name: getattr(table, name)[ids] for name in _RESULTS}
    return _finished(table, columns, ids, extras, known_workers)


def early_record(table: Table, outcomes: Outcomes, known_workers: int) -> Record:
    """A finished record for rows that are not in the table yet. The usual one will follow, and be passed over."""
    worker = table.workers.setdefault(outcomes.worker, len(table.workers))
    columns = {name: getattr(outcomes, name) for name in _RESULTS} | {"worker": np.full(len(outcomes.ids), worker)}
    return _finished(table, columns, outcomes.ids, outcomes.extras, known_workers)


def _finished(table: Table, columns: dict[str, Any], ids: Array, extras: dict[str, Any], known_workers: int) -> Record:
    workers = list(itertools.islice(table.workers, known_workers, None)) if len(table.workers) > known_workers else []
    return codec.encode({"ids": ids, **columns, "extras": extras, "workers": workers})


class Reader:
    """Follows the run in a checkpoint, or in one `file` from `save`. Steps are kept from record `steps_from` on."""

    def __init__(
        self,
        store: Store,
        file: str | None = None,
        functions: dict[str, Any] | None = None,
        steps_from: int = sys.maxsize,
    ) -> None:
        self.store, self.file, self._functions, self._steps_from = store, file, functions, steps_from
        self.path = store.path / (file or "")
        self._stored: Stored | None = None
        self._journal: files.Journal

    def read(self) -> Stored | None:
        """The run as it is now, or None if nothing has been written yet. Only new records are read.

        They go into the Stored that the last call returned, unless the journal was rewritten or that call failed.
        """
        stored, self._stored = self._stored, None
        if not (stored and self._journal.look_again()):
            stored, self._journal = None, files.Journal(self.store, self.file)
        records = self._journal.read(self._steps_from)
        if (first := next(records, None)) is not None:
            if stored is None:
                with _blaming(lambda: f'The record with "line":0 in {self.path} does not describe a run'):
                    self._study = first["study"]
                    study = Study.load(self._study, self._functions)
                    stored = Stored(study, Table(study))
            self._add(stored, itertools.chain([first], records))
        self._stored = stored
        return stored

    def read_or_refuse(self) -> Stored:
        """As `read`, but it is an error if there is no run, or only a part of a saved result."""
        if (stored := self.read()) is None:
            raise CheckpointError(f"{self.path} holds no run.")
        if self.file and not stored.notes.get("saved"):
            raise CheckpointError(f"{self.path} is not a whole saved result. To open a checkpoint, name its folder.")
        return stored

    def _add(self, stored: Stored, records: Iterator[Record]) -> None:
        misfit = "does not fit those before it"
        with _blaming(lambda: f'The record with "line":{stored.lines - 1} in {self.path} {misfit}', files.WAY_OUT):
            for record in records:
                stored.lines = record["line"] + 1
                _apply(stored, record)
        if self._steps_from == sys.maxsize:  # only a resume needs them, and they would pile up while a run is followed
            stored.steps.clear()
        with _blaming(lambda: f"{self.path} is damaged"):
            if restated := stored.notes.get("restated"):
                stored.study = Study.load(self._study | restated["study"], self._functions)
                space = stored.study.problem.space
                checks.require(space.columns == stored.table.space.columns, "the space has other columns")
                stored.table.judge_by(space, checks.indices(restated, "barred", stored.table.issued))
            checks.whole_run(stored.table, stored.notes, stored.study.imported)


@contextlib.contextmanager
def _blaming(what: Callable[[], str], way_out: str = "Restore it from a copy.") -> Iterator[None]:
    """Turns whatever a record of the wrong form raises into a CheckpointError that says `what` is wrong."""
    try:
        yield
    except (CheckpointError, OSError):
        raise
    except Exception as error:
        cause = str(error) if type(error) is ValueError else repr(error)
        if isinstance(error, ValidationError):
            cause = "{loc}: {msg}".format(**error.errors()[0])
        raise CheckpointError(f"{what()}: {cause.rstrip('.'):.300}. {way_out}") from error


def _apply(stored: Stored, record: Record) -> None:
    table = stored.table
    if "issued" in record:
        _issue(table, codec.decode(record["issued"]))
    if "moved" in record:
        _move(table, codec.decode(record["moved"]))
    if "finished" in record:
        _finish(table, codec.decode(record["finished"]))
    if "reopened" in record:
        table.reopen(checks.indices({"reopened": codec.decode(record["reopened"])}, "reopened", table.issued))
    if "continued" in record:
        _continue(table, codec.decode(record["continued"]))
    if "trainings" in record:
        live.apply(table, codec.decode(record["trainings"]), whole="digest" in record)
    if "steps" in record:
        epoch = record["steps"]["epoch"]
        checks.require(type(epoch) is int, "the epoch is not a whole number")
        if stored.steps and stored.steps[-1]["epoch"] != epoch:
            stored.steps.clear()
        stored.steps.append(record["steps"])
    stored.notes.update(codec.decode(record.get("notes", {})))


def _issue(table: Table, columns: dict[str, Any]) -> None:
    points = checks.column(columns, "points", "f", -1, table.space.dimension)
    size = table.contexts.shape[1]
    contexts = checks.column(columns, "contexts", "f", len(points), size) if size else None
    first_id = checks.column(columns, "twin", "i", len(points)) if "twin" in columns else None
    final = checks.column(columns, "final", "i", len(points)) if "final" in columns else None
    ids = table.issue(points, contexts, first_id, final)
    for name in columns.keys() & table.STEP_COLUMNS:
        getattr(table, name)[ids] = checks.column(columns, name, "f", len(ids))
    for id, schedule in columns.get("schedules", ()):
        checks.require(id in ids and schedule, "a schedule has no row, or is empty")
        table.schedules[id] = [(float(step), _point(table, point)) for step, point in schedule]


def _move(table: Table, columns: dict[str, Any]) -> None:
    points = checks.column(columns, "points", "f", -1, table.space.dimension)
    for id, point in zip(checks.indices(columns, "ids", table.issued).tolist(), points, strict=True):
        table.move(id, point)


def _point(table: Table, point: Any) -> Array:
    return checks.column({"point": point}, "point", "f", table.space.dimension)


def _continue(table: Table, entries: list[Any]) -> None:
    for id, target, step, donor, point in entries:
        fits = 0 <= id < table.issued and -1 <= donor < table.issued and 0 <= target < np.inf and 0 <= step < np.inf
        starts_again = fits and table.status[id] == PENDING and not step and donor < 0
        checks.require(starts_again or (fits and table.status[id] == PRUNED), "a training cannot go on so")
        table.go_on(Continuation(id, target, step, donor, None if donor < 0 else _point(table, point)))


def _finish(table: Table, columns: dict[str, Any]) -> None:
    checks.require(type(columns["workers"]) is list, "workers is not a list")
    for name in columns["workers"]:
        checks.require(type(name) is str and name not in table.workers, "a worker has no name of its own")
        table.workers[name] = len(table.workers)
    ids = checks.indices(columns, "ids", table.issued)
    n = len(ids)
    values = checks.column(columns, "values", "f", n, len(table.signs))
    status = checks.column(columns, "status", "i", n)
    start, duration = (checks.column(columns, key, "f", n) for key in ("start", "duration"))
    workers = checks.indices(columns, "worker", len(table.workers), n)
    outcomes = Outcomes(ids, values, status, start, duration, next(iter(table.workers)), checks.extras(columns, n))
    new = table.status[ids] == PENDING
    table.finish(outcomes if new.all() else outcomes[new.nonzero()[0]])
    table.worker[ids[new]] = workers[new]


def save(store: Store, file: str, study: Study, table: Table, ids: Array, notes: Notes) -> None:
    """Write the finished rows `ids` as a journal of one file."""

    def records() -> Iterator[Record]:
        yield study_record(study)
        end = int(max(ids.max(initial=-1), table.barred.max(initial=-1))) + 1
        for first in range(0, end, _ROWS_PER_RECORD):
            yield {"issued": issued_record(table, first, min(first + _ROWS_PER_RECORD, end))}
        for first in range(0, len(ids), _ROWS_PER_RECORD):
            known = len(table.workers) if first else 0
            yield {"finished": finished_record(table, ids[first : first + _ROWS_PER_RECORD], known)}
        yield {"notes": codec.encode({key: note for key, note in notes.items() if key != "folder"} | {"saved": True})}

    store.replace(file, (files.to_line({**record, "line": line}) for line, record in enumerate(records())))
