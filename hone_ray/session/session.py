"""A run in progress. Every change to it goes through the Session, whoever evaluates its points."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import math
import secrets
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Unpack, cast

import numpy as np

from hone_ray import codec
from hone_ray.codec import Array
from hone_ray.core.notes import Budgets, EarlierRows, Notes
from hone_ray.core.study import Study
from hone_ray.core.table import OK, PENDING, PRUNED, STOPPED, Outcomes, Table
from hone_ray.errors import ExhaustedSearchSpaceError
from hone_ray.optimizers.trainings.view import Move
from hone_ray.results.result import Result
from hone_ray.results.summary import counted, saved_note
from hone_ray.results.view import Belongings
from hone_ray.scheduler.pace import Pace
from hone_ray.scheduler.scheduler import Scheduler
from hone_ray.scheduler.seen import Seen
from hone_ray.scheduler.shard import Reply, Step
from hone_ray.scheduler.trainings import TrainingScheduler
from hone_ray.session.related import trust_info
from hone_ray.session.spec import RunSpec
from hone_ray.space.stored import point_key
from hone_ray.storage import format_1
from hone_ray.storage.bucket.urls import Url
from hone_ray.storage.checkpoint import Checkpoint
from hone_ray.storage.folders import Folders
from hone_ray.storage.places import folders_of
from hone_ray.storage.recorder import Recorder
from hone_ray.trackers.tracking import Source, Tracking

log = logging.getLogger("hone_ray")

FAILING = "failing"  # the stop reason of a run that is about to raise; it is never stored


class Session:
    """Holds the table, the scheduler and the notes, hands out rows, takes their results, and decides when to stop.

    Its clients are the driver and `AskTell`. They may read `table`, `notes` and `scheduler`, and change them only by
    these methods, which hold the lock that keeps the recorder's threads from seeing half a change.
    """

    def __init__(self, spec: RunSpec, study: Study, table: Table, notes: Notes) -> None:
        self.study, self.table, self.notes, self.config = study, table, notes, spec.config
        kind = TrainingScheduler if spec.method_class.plans_steps else Scheduler
        self.scheduler = kind(study, table, spec.config, spec.method_class, spec.build)
        self.recorder: Recorder | None = None
        self.path: Path | Url | None = None  # of the checkpoint that holds all of it
        self.belongings = Belongings(Folders.temporary())
        self.state_is_valid = True  # False while the shards are away from the driver, or if one failed in mid-step
        self._lock = threading.RLock()
        self.scheduler.budget.disregard(notes.get("outdated"))
        self._max_time = spec.config.max_time or math.inf
        self.serve()

    @classmethod
    def start(cls, spec: RunSpec, workers: int, context_size: int, seed: int) -> Session:
        study = spec.related.added_to(spec.study(seed, workers, context_size))
        table = Table(study)
        if spec.history:
            history, wanted = spec.history, table.contexts.shape[1]  # a run by hand has 0 until its first ask
            if wanted not in (0, size := history.contexts.shape[1]):
                raise ValueError(f"This run's contexts have {wanted} numbers each, and those of history have {size}.")
            first_ids = Seen(table.space).add(history.points, 0, every_row=True)
            table.issue(history.points, history.contexts if wanted else None, first_ids, history.final)
            table.finish(history.outcomes)
        return cls(spec, study, table, {})

    # Time and stopping

    def serve(
        self,
        clock: Callable[[], float] = lambda: 0.0,
        by_hand: bool = False,
        in_doubt: Callable[[], bool] = lambda: False,
    ) -> None:
        """Take a new client, and queue every unfinished row that is not out by hand.

        Without a `clock`, time stands still. While `in_doubt` holds, some failed rows may yet run again.
        """
        self._clock, self._zero = clock, clock() - self.notes.get("elapsed", 0.0)
        self._in_doubt, self._asked_to_stop = in_doubt, ""
        with self._lock:
            self.scheduler.budget.requeue(self.notes.get("asked", 0) if by_hand else None)
            if by_hand:
                self.scheduler.apply()  # replies that waited for their turn

    @property
    def elapsed(self) -> float:
        """Seconds of running, over all resumes."""
        return self._clock() - self._zero

    @property
    def time_left(self) -> float:
        return self._max_time - self.elapsed

    def stop(self, reason: str) -> None:
        """Ask for the end: for "callback", "interrupted" or FAILING."""
        if self._asked_to_stop in ("", "callback"):
            self._asked_to_stop = reason

    def stop_reason(self) -> str | None:
        """Why the run is over, if it is."""
        if self._asked_to_stop in ("interrupted", FAILING):
            return self._asked_to_stop
        if self.scheduler.pricing:
            self.scheduler.pricing.time_spent = self.elapsed / self._max_time
        reason = self.scheduler.stop_reason()
        if reason == "threshold" or (reason and not self._in_doubt()):
            return reason
        return self._asked_to_stop or ("time" if self._clock() - self._zero >= self._max_time else None)

    def conclude(self, reason: str | None) -> None:
        """Note how it ended, and what the method reports. None says that it goes on."""
        cutoff = None
        if reason == "threshold" and self.config.ordered and not self.scheduler.method.plans_steps:
            # Which later rows have finished depends on timing, so they are left out, but for those told by hand.
            cutoff = max(self.scheduler.budget.limit, self.notes.get("asked", 0))
        budgets = cast(Budgets, self.config.budgets)
        self.note(stop_reason=None if reason == FAILING else reason, cutoff=cutoff, settings=budgets)
        if self.state_is_valid and (info := self.scheduler.info() | trust_info(self.study, self.table)):
            self.note(info=info)

    # Asking

    @property
    def waiting(self) -> int:
        """How many rows have ids and may be taken now."""
        count = self.scheduler.budget.ready.count
        room = self.scheduler.room if count and self.scheduler.is_gated else None
        return count if room is None else min(count, room)

    def plan(self, workers: int, demand: int, pace: Pace | None = None) -> list[Step]:
        """The method's steps that can start now. The client has them taken, wherever it likes, and calls `apply`."""
        with self._lock:
            return self.scheduler.plan(workers, demand, self.elapsed / self._max_time, pace)

    def apply(self, reply: Reply | None) -> None:
        """Give ids to the points that a step has proposed."""
        if not reply:
            return
        with self._lock:
            if not (reply.proposal and any(move.id >= 0 for move in reply.proposal.moves)):
                return self.scheduler.apply(reply)
            self.commit()  # a record holds either rows' results or their going on
            reply.proposal.moves = list(map(self._with_state, reply.proposal.moves))
            self.scheduler.apply(reply)
            self.commit()

    def _with_state(self, move: Move) -> Move:
        """Give a training its donor's state. If the donor has finished meanwhile, it goes on with its own."""
        if move.donor < 0:
            return move
        assert isinstance(self.scheduler, TrainingScheduler)
        ours = point_key(self.table.space, self.scheduler.point_of(move))
        theirs = point_key(self.table.space, self.table.points[move.donor])
        if self.folders.inherit(move.id, ours, move.donor, theirs, move.donor_step):
            return move
        return Move(move.id, max(move.target, self.table.last_steps(np.array([move.id]))[0] + 1))

    def take(self, n: int) -> Array:
        """The ids of up to n waiting rows."""
        return self.scheduler.budget.ready.take(min(n, self.waiting) if self.scheduler.is_gated else n)

    def ask(self, n: int, out: int, contexts: Array | None, options: dict[str, Any] | None) -> Array:
        """Plan, step and take in the caller's thread, while `out` rows have not been told."""
        scheduler, table, ready = self.scheduler, self.table, self.scheduler.budget.ready
        first = table.issued - ready.count
        if contexts is not None:
            scheduler.contexts = lambda count, _: contexts[table.issued - first :][:count]
        while ready.count < n and not self.stop_reason():
            issued = table.issued
            with self._lock:
                step = scheduler.plan_by_hand(n - ready.count, n + out, options)
            if step:
                self.state_is_valid = False
                reply = scheduler.shards[step.shard].step(step)
                self.state_is_valid = True
                self.apply(reply)
            elif table.issued == issued:
                break
        ids = self.take(0 if self.stop_reason() else n)
        if not len(ids) and scheduler.exhausted and (not out or scheduler.method.lists_space):
            raise ExhaustedSearchSpaceError(
                "Every point of the search space has been handed out. reset() starts again."
            )
        return ids

    # Telling

    def tell(self, outcomes: Outcomes, point: Array | None = None) -> Outcomes | None:
        """Take results, and return those that were not already known. One row may have been measured at `point`."""
        with self._lock:
            if point is not None:
                self.scheduler.budget.move(int(outcomes.ids[0]), point)
            return self.scheduler.budget.record(outcomes)

    def put_back(self, ids: Array) -> None:
        """Queue rows that were taken, but for those that have a result by now."""
        self.scheduler.budget.ready.push(ids[self.table.status[ids] == PENDING], first=True)

    def reopen(self, ids: Array, barred_too: bool = False) -> None:
        """Make finished rows pending again, but for those that were stopped by request."""
        ids = ids[~(self.table.numbers(STOPPED, ids) > 0)]
        if len(ids := ids if barred_too else ids[~np.isin(ids, self.table.barred)]):
            self._reopen(ids, self.scheduler.reopen)

    def take_back(self, ids: Array) -> None:
        """Make rows pending whose results were wrong. Call `reconsider` once they have their new ones."""
        self._reopen(ids, self.table.reopen)

    def _reopen(self, ids: Array, reopen: Callable[[Array], None]) -> None:
        with self.committed():  # the journal must hold the results before the record that takes them back
            reopen(ids)
            if self.recorder:
                self.recorder.commit(reopened=ids)

    def reconsider(self) -> None:
        """Have the method and the threshold forget results that were corrected."""
        with self._lock:
            self.scheduler.tighten(judged_anew=True)

    def retry_failures(self) -> bool:
        """If nothing has succeeded, make the finished rows pending again. Returns whether that was so."""
        own = self.table.status[self.study.imported : self.table.issued]
        only_pruned = PRUNED in own and np.isin(own, (PENDING, PRUNED)).all()  # by the curves of a history
        hopeless = OK not in own and not only_pruned
        if hopeless:
            self.reopen(self.study.imported + np.flatnonzero(own != PENDING))
        return hopeless

    def mend_state(self) -> None:
        """After an exception in mid-run the method's state is in doubt, so it starts again from the table."""
        if not self.state_is_valid:
            with self._lock:
                self.scheduler.restart()
            self.state_is_valid = True

    def outdate(self, rows: EarlierRows) -> None:
        """Note that the objective has changed since these rows, which then reach no threshold."""
        with self._lock:
            self.note(outdated=rows, doubted=None)
            self.scheduler.budget.disregard(rows)

    def restate(self, study: dict[str, Any], judged_anew: bool) -> None:
        """Move a format 1 run to today's rules, in one record. `study` has the keys of its dump that change."""
        with self._lock:
            self.note(restated={"study": study | {"format_1": False}, "barred": self.table.barred})
            format_1.withdraw(self.table)
            self.scheduler.tighten(judged_anew)
            self.commit()

    # Steering

    @property
    def has_requests(self) -> bool:
        return self.recorder is not None and self.recorder.requests.has_news

    def add(self, point: Array, in_any_case: bool = False) -> int | None:
        """See `Budget.add`."""
        with self._lock:
            return self.scheduler.add(point, in_any_case)

    def withhold(self, id: int) -> None:
        """Take one row out of the queue."""
        self.scheduler.budget.ready.remove(id)

    def stop_row(self, id: int, outcomes: Outcomes | None) -> None:
        """End a pending row with these outcomes, or a paused one as it is. It never goes on."""
        with self._lock:
            self.withhold(id)
            if outcomes:
                self.tell(outcomes)
            if self.table.target[id] and isinstance(self.scheduler, TrainingScheduler):
                self.scheduler.give_up(id)

    # Recording

    def attach(self, checkpoint: Checkpoint, epoch: int | None = None, anew: bool = False) -> None:
        """Record from now on, after the steps of `epoch`. An empty checkpoint first gets all rows so far.

        With `anew`, so does one that holds the run already, at the first `commit`.
        """
        if not checkpoint.lines and any(counters.steps for counters in self.scheduler.counters):
            self.scheduler.restart()  # its earlier steps were not kept
        self._move_folders(folders_of(checkpoint.store, self.notes if checkpoint.lines else {}))
        self.recorder = Recorder(checkpoint, self.folders, self.scheduler, self.notes, self._lock, epoch, anew)
        self.path = checkpoint.path

    def leave_checkpoint(self) -> None:
        """Go on without the checkpoint that it had, and leave that as it is."""
        if self.path:
            self.path = None
            self._move_folders(Folders.temporary())

    @property
    def folders(self) -> Folders:
        assert self.belongings.folders
        return self.belongings.folders

    def _move_folders(self, folders: Folders) -> None:
        if folders.root != self.folders.root:
            folders.copy_from(self.folders)
            self.belongings.folders = folders
        if folders.root.exists() and self.folders.name.startswith("trials"):
            self.note(folder=folders.name)

    def detach(self) -> None:
        recorder, self.recorder = self.recorder, None
        if recorder:
            recorder.close(snapshot=self.state_is_valid)

    def track(self, tracking: Tracking, only_catches_up: bool = False) -> None:
        """Begin to mirror the run. The key by which a resume finds it in the trackers is stored first."""
        if not tracking.names:
            return
        self.commit(tracked=(key := self.notes.get("tracked") or secrets.token_hex(5)))
        name, store = f"hone-{key}", None
        if self.recorder:
            self.recorder.checkpoint.sync()
            name, store = str(self.path).rstrip("/").rpartition("/")[2], self.recorder.checkpoint.store
        tracking.begin(Source(key, name, self.result(live=True), self.locked, store), only_catches_up)

    def on_tick(self, collect: Callable[[], Any] | None) -> None:
        """Have the recorder's thread call `collect` and note the time before each timed write; with None, no longer."""

        def tick() -> None:
            if collect:
                collect()
                self.notes["elapsed"] = self.elapsed

        with self._lock:
            if self.recorder:
                self.recorder.collect = tick

    def write_ahead(self, outcomes: Outcomes) -> None:
        """Store results that are to be told later."""
        with self._lock:
            if self.recorder:
                self.recorder.write_ahead(outcomes)

    def commit(self, **notes: Unpack[Notes]) -> None:
        """Write what has changed, with these notes."""
        with self._lock:
            self.note(**notes)
            if self.recorder:
                self.recorder.commit()

    @contextlib.contextmanager
    def committed(self) -> Iterator[None]:
        """The table keeps still meanwhile, and the journal holds all of it."""
        with self._lock:
            self.commit()
            yield

    def locked(self) -> contextlib.AbstractContextManager[Any]:
        """For another thread than the client's to read the table."""
        return self._lock

    def note(self, **notes: Unpack[Notes]) -> None:
        with self._lock:
            for key, value in notes.items():
                old = self.notes.get(key)
                if codec.encode(value) != codec.encode(old) if type(value) is dict else value != old:  # arrays inside
                    self.notes[key] = value  # type: ignore[literal-required]

    def announce(self) -> None:
        """Say what a resume has found."""
        result = self.result()
        value = result.best_value if len(self.table.signs) == 1 else None
        best = "" if value is None else f", best {value:.6g}"
        found = counted(result.evaluations, "evaluation")
        log.warning("Resuming %s: %s found%s.%s", self.path, found, best, saved_note(result))

    def result(self, live: bool = False) -> Result:
        objects = {key: value for key, value in self.config if not isinstance(value, int | float | str | None)}
        functions = {name: value for key, value in objects.items() for name in (codec.label(value), f"config.{key}")}
        belongings = self.belongings if live else dataclasses.replace(self.belongings)
        return Result(self.study, self.table, self.notes, live, functions, belongings)
