"""A run: its table, loop and notes, started or resumed, with or without a checkpoint."""

from __future__ import annotations

import dataclasses
import logging
import math
import secrets
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hone_ray import codec
from hone_ray.codec import Array
from hone_ray.core.history import History
from hone_ray.core.settings import OptimizerConfig
from hone_ray.core.study import Problem, Study
from hone_ray.core.table import OK, PENDING, PRUNED, Table
from hone_ray.errors import CheckpointError
from hone_ray.optimizers.base import Method
from hone_ray.results.result import Result
from hone_ray.scheduler.scheduler import Scheduler
from hone_ray.scheduler.seen import Seen
from hone_ray.space import SearchSpace
from hone_ray.space.objects import stored_label
from hone_ray.storage import changes, format_1, replay
from hone_ray.storage.checkpoint import Checkpoint
from hone_ray.storage.recorder import Recorder

log = logging.getLogger("hone_ray")


@dataclass(frozen=True)
class RunSpec:
    """What the script asks for."""

    method: str
    method_class: type[Method[Any]]
    build: Callable[[Problem], Method[Any]]
    space: SearchSpace
    config: OptimizerConfig
    starts: Array
    history: History | None

    def new_seed(self) -> int:
        return secrets.randbits(48) if self.config.seed is None else self.config.seed

    def misfits(self, study: Study, table: Table, began_in_format_1: bool) -> Iterator[str]:
        """The changes in the points that are stored. Those that have been barred may be gone."""
        space, starts = self.space, study.problem.starts
        points = np.delete(table.points[: table.issued], table.barred, axis=0) if space.functions else starts[:0]
        if not space.feasible(points).all():
            broken = np.array(space.constraints, object)[(space.excess(points) > 0).any(axis=0)]
            yield f"{broken[0]!r} has changed, and rules out some of its points"
        kept = format_1.unaffected(space, starts[format_1.breaking(space, starts) & study.format_1])
        if not np.array_equal(starts[kept(starts)], self.starts[kept(self.starts)], equal_nan=True):
            yield "initial_points differ"
        if history := self.history:
            gone = table.points[table.barred[table.barred < study.imported]]
            kept = format_1.unaffected(space, np.vstack([gone, history.rejected]) if began_in_format_1 else gone)
            unbarred = np.setdiff1d(format_1.misread(history, table, study.imported), table.barred)
            old, new = np.flatnonzero(kept(table.points[: study.imported])), np.flatnonzero(kept(history.points))
            scores = history.outcomes.values
            if len(old) != len(new):
                yield f"it began with {study.imported} rows of history, and history now has {len(history)}"
            elif not np.array_equal(history.points[new], table.points[old], equal_nan=True):
                yield "history holds other points"
            elif len(unbarred) or not np.allclose(scores[new], table.values[old], 1e-9, 0, equal_nan=True):
                yield "history holds other scores (leave it out to go on with the stored ones)"

    def study(self, seed: int, workers: int, context_size: int) -> Study:
        problem = Problem(self.space, self.starts, seed, self.config.max_evaluations, workers, context_size)
        settings = codec.encode(dict(self.config), stored_label)
        built_in = type(self.config).__module__.startswith("hone_ray.")  # or the script sets the defaults too
        given = sorted(self.config.model_fields_set if built_in else settings)
        return Study(self.method, settings, given, problem, len(self.history) if self.history else 0)


class Run:
    """Whoever changes the loop or the notes holds `lock`, since the recorder's threads read them."""

    def __init__(self, spec: RunSpec, study: Study, table: Table, notes: dict[str, Any]) -> None:
        self.study, self.table, self.notes = study, table, notes
        self.scheduler = Scheduler(study, table, spec.config, spec.method_class, spec.build)
        self.lock = threading.RLock()
        self.recorder: Recorder | None = None
        self.path: Path | None = None  # of the checkpoint that holds all of it
        self.whole = True  # False while the shards are away from the driver, or if one failed in mid-step

    @classmethod
    def start(cls, spec: RunSpec, seed: int, workers: int, context_size: int) -> Run:
        study = spec.study(seed, workers, context_size)
        table = Table(study)
        if spec.history:
            history, wanted = spec.history, table.contexts.shape[1]  # a run by hand has 0 until its first ask
            if wanted not in (0, size := history.contexts.shape[1]):
                raise ValueError(f"This run's contexts have {wanted} numbers each, and those of history have {size}.")
            first_ids = Seen(table.space).add(history.points, 0, every_row=True)
            table.issue(history.points, history.contexts if wanted else None, first_ids, history.final)
            table.finish(history.outcomes)
        return cls(spec, study, table, {})

    @classmethod
    def resume(cls, spec: RunSpec, checkpoint: Checkpoint, context_size: int | None) -> Run | None:
        """The run in a checkpoint, if there is one. Raises CheckpointError if it is not the recipe's."""
        stored, snapshot = checkpoint.load()
        if stored is None:
            return None
        study, table = stored.study, stored.table
        wanted = spec.study(0, 1, study.problem.context_size if context_size is None else context_size)
        before = study.dump()
        now = format_1.as_stored(wanted, spec.config) if study.format_1 else wanted.dump()
        found, judged_anew = list(changes.differences(before, now)), False
        if study.format_1 and not found:
            penalty = table.penalty.copy()
            broken = np.flatnonzero(format_1.breaking(spec.space, table.points[: table.issued]))
            table.judge_by(spec.space, np.union1d(broken, format_1.misread(spec.history, table, study.imported)))
            judged_anew = bool(len(table.barred) or ((penalty > 0) != (table.penalty > 0)).any())
        if found := found or list(spec.misfits(study, table, study.format_1 or "restated" in stored.notes)):
            raise CheckpointError(
                f"{checkpoint.path} holds a different run: {'; '.join(found)}. To start from its results, use a new "
                f"checkpoint folder and history=Result.load({str(checkpoint.path)!r})."
            )
        table.space = spec.space  # the real choices and functions, in place of their labels
        study = dataclasses.replace(study, problem=dataclasses.replace(study.problem, space=spec.space))
        study = format_1.restated(study, wanted) if study.format_1 else study
        run = cls(spec, study, table, stored.notes)
        epoch = stored.steps[-1]["epoch"] if stored.steps else 0
        try:
            replay.restore(run.scheduler, stored.steps, snapshot)
        except Exception as error:  # the rows are all that must be kept, and they are whole
            notice = "The stored state of %s does not fit this release (%.200s), so it starts again from the results."
            log.warning(notice, study.method, error if type(error) is ValueError else repr(error))
            run.scheduler.epoch = epoch
            run.scheduler.restart()
        run.attach(checkpoint, epoch)
        if stored.study.format_1:
            run._restate(before, judged_anew)
        return run

    def _restate(self, before: dict[str, Any], judged_anew: bool) -> None:
        """Record how the study differs from the dump of it in format 1, and go on without the rows that break it."""
        table, now = self.table, self.study.dump()
        changed = {key: now[key] for key in ("space", "settings", "starts") if now[key] != before[key]}
        if not (changed or judged_anew):
            return
        with self.lock:  # one record holds all of it
            self.note(restated={"study": changed | {"format_1": False}, "barred": table.barred})
            format_1.withdraw(table)
            self.scheduler.tighten(judged_anew)
            self.commit()
        if judged_anew:
            log.warning(
                "%s has rows that an earlier release allowed: equal sides of < or >, or imported trials that broke a "
                "constraint or did not finish. They stay, but cannot be the best.",
                self.path,
            )

    def announce(self) -> None:
        """Say what a resume has found."""
        result = self.result()
        value = result.best_value if len(self.table.signs) == 1 else None
        best = "" if value is None else f", best {value:.6g}"
        log.warning("Resuming %s: %d evaluations found%s.", self.path, result.evaluations, best)

    def attach(self, checkpoint: Checkpoint, epoch: int | None = None) -> None:
        """Record from now on, after the steps of `epoch`. An empty checkpoint first gets all rows so far."""
        if not checkpoint.lines and any(counters.steps for counters in self.scheduler.counters):
            self.scheduler.restart()  # its earlier steps were not kept
        self.recorder, self.path = Recorder(checkpoint, self.scheduler, self.notes, self.lock, epoch), checkpoint.path

    def detach(self) -> None:
        recorder, self.recorder = self.recorder, None
        if recorder:
            recorder.close(snapshot=self.whole)

    def commit(self) -> None:
        if self.recorder:
            with self.lock:
                self.recorder.commit()

    def note(self, **notes: Any) -> None:
        with self.lock:
            for key, value in notes.items():
                if codec.encode(value) != codec.encode(self.notes.get(key)):
                    self.notes[key] = value

    @property
    def budgets(self) -> dict[str, Any]:
        """The settings that a resume may change."""
        return {key: getattr(self.scheduler.config, key) for key in changes.BUDGETS}

    def reopen(self, ids: Array) -> None:
        """Make finished rows pending again, unless they are barred."""
        self._reopen(ids[~np.isin(ids, self.table.barred)])

    def readmit(self, id: int) -> None:
        """Make a withdrawn row pending again, for a result that was measured by hand all the same."""
        self._reopen(np.array([id]))

    def _reopen(self, ids: Array) -> None:
        if len(ids):
            with self.lock:
                self.commit()
                self.scheduler.reopen(ids)
                if self.recorder:
                    self.recorder.commit(reopened=ids)

    def retry_failures(self) -> bool:
        """If nothing has succeeded, make the finished rows pending again. Returns whether that was so."""
        own = self.table.status[self.study.imported : self.table.issued]
        only_pruned = PRUNED in own and np.isin(own, (PENDING, PRUNED)).all()  # by the curves of a history
        hopeless = OK not in own and not only_pruned
        if hopeless:
            self.reopen(self.study.imported + np.flatnonzero(own != PENDING))
        return hopeless

    def stop_reason(self, elapsed: float) -> str | None:
        """Why the run is over after so many seconds, if it is."""
        return self.scheduler.stop_reason() or (
            "time" if elapsed >= (self.scheduler.config.max_time or math.inf) else None
        )

    def conclude(self, reason: str | None) -> None:
        """Note how it ended, and what the method reports."""
        scheduler, cutoff = self.scheduler, None
        if reason == "threshold" and scheduler.config.ordered:
            # Which later rows have finished depends on timing, so they are left out, but for those told by hand.
            cutoff = max(scheduler.rows.limit, self.notes.get("asked", 0))
        self.note(stop_reason=reason, cutoff=cutoff, settings=self.budgets)
        if self.whole and (info := scheduler.info()):
            self.note(info=info)

    def result(self, live: bool = False) -> Result:
        objects = {
            key: value for key, value in self.scheduler.config if not isinstance(value, int | float | str | None)
        }
        functions = {name: value for key, value in objects.items() for name in (codec.label(value), f"config.{key}")}
        return Result(self.study, self.table, self.notes, live, functions)
