"""Decides which saved states, folders and returned objects a run keeps."""

from __future__ import annotations

import logging
import math
import os
import threading
import weakref

import numpy as np

from hone_ray.codec import Array
from hone_ray.core import outdated
from hone_ray.core.curves import Continuation, SavedState, Training
from hone_ray.core.table import CRASHED, OK, PENDING, PRUNED, RAISED, Outcomes, Table
from hone_ray.executors.sweeper import Sweeper
from hone_ray.results.leaders import leaders
from hone_ray.scheduler.trainings import TrainingScheduler
from hone_ray.session.session import Session
from hone_ray.space.stored import point_key
from hone_ray.storage.folders import Folders

log = logging.getLogger("hone_ray")

FAILURES = 5  # the latest failed rows whose folders `keep_files` keeps
_FINALISTS = 16  # in a noisy run, so many more points may yet turn out the best
_guarded: weakref.WeakSet[Folders] = weakref.WeakSet()
_guarding = threading.RLock()


class Artifacts:
    """`tidy` is slow, and may run in another thread. It works from the rows that the journal holds."""

    def __init__(self, session: Session, keep_files: int | None) -> None:
        self._session, self._table, self._keep_files = session, session.table, keep_files
        self.folders = folders = session.folders
        self._dirs, self._states = folders.with_dirs(), folders.with_states()
        self._unsettled = self._dirs | self._states  # pending rows among these have run before
        self._tidied = -1, -1
        self._begun = False  # a run that is refused stays as it was
        self.to_beat = math.inf if len(session.table.signs) == 1 else -math.inf

    def wrote(self, id: int, what: str) -> None:
        (self._dirs if what == "dir" else self._states).add(id)
        self.guard_folders()

    def guard_folders(self) -> None:
        """Temporary folders go with their result, and also after kill -9."""
        with _guarding:
            if self.folders.is_temporary and self.folders not in _guarded:
                _guarded.add(self.folders)
                weakref.finalize(self.folders, Sweeper(str(self.folders.root.parent), self.folders.root.name).close)

    # Saved states

    def states(self, id: int) -> list[SavedState]:
        return self.folders.saved(id, point_key(self._table.space, self._table.points[id]))

    def saved_step(self, id: int) -> float:
        return max((state.step for state in self.states(id)), default=0)

    def begin(self, states_hold: bool) -> None:
        """No evaluation is under way yet, and of the earlier ones' curves only what they have saved holds."""
        if self._states and not states_hold:
            log.warning("The objective has changed, so the states that trainings had saved are dropped.")
            for id in self._states:
                self.folders.remove_states(id)
        self._table.trainings.clear()
        if isinstance(scheduler := self._session.scheduler, TrainingScheduler):
            paused = np.flatnonzero(self._table.paused(np.arange(self._table.issued))).tolist()
            scheduler.stateless = set(paused) - self.folders.with_states()
        self._begun = True
        self.left(np.array([id for id in self._states if id < self._table.issued], int))

    def left(self, ids: Array) -> None:
        """Rows have come back without a result, or with a failure that may not stand."""
        table, with_states = self._table, set()
        if len(ids) and os.path.exists(self.folders.root):
            with_states = self.folders.with_states()
            self._unsettled.update(ids[table.status[ids] != OK].tolist())
        for id in ids[table.status[ids] == PENDING].tolist():
            if states := id in with_states and self.states(id):
                self._states.add(id)
                table.trainings[id] = Training(states[0].start, None, states[0].curve, states[0].metrics)
            else:
                table.trainings.pop(id, None)

    def go_on(self, ids: Array) -> dict[int, list[SavedState]]:
        """The states of rows that are about to run. One that has none starts with an empty folder."""
        table, scheduler, found = self._table, self._session.scheduler, {}
        continued = ids[table.resumed[ids] > 0].tolist() if scheduler.method.plans_steps else []
        self._unsettled.update(continued)  # one that has taken a donor's state may have had none of its own
        for id in self._unsettled.intersection(ids.tolist()) if self._unsettled else ():
            if table.status[id] == PENDING:
                if states := self.states(id):
                    found[id] = states
                else:
                    self.folders.set_aside(id)
                    self._unsettled.discard(id)
        if isinstance(scheduler, TrainingScheduler):
            for id in ids[table.status[ids] == PENDING].tolist():
                if id not in found and (id in continued or id in table.schedules):
                    log.warning("The saved state of training %d is gone, so it starts again from its first step.", id)
                    with self._session.committed():
                        scheduler.go_on(Continuation(id, float(table.target[id]), 0.0))
                        self._session.commit()
        return found

    # Objects and folders

    def take_objects(self, outcomes: Outcomes) -> None:
        """Keep the objects of the rows that may be the best."""
        new = {id: outcomes.objects[id] for id in outcomes.ids.tolist() if id in outcomes.objects}
        objects = self._session.belongings.objects | new
        kept = self._leading(np.array(list(objects), int), 1, last=False)
        self._session.belongings.objects = {id: objects[id] for id in kept.tolist()}
        table = self._ranked
        if len(kept) and not (self._may_change or table.penalty[kept[0]]):
            self.to_beat = min(self.to_beat, table.values[kept[0], 0] * table.signs[0])

    @property
    def _ranked(self) -> Table:
        return outdated.as_measured_now(self._table, self._session.notes.get("outdated"))

    @property
    def _may_change(self) -> bool:
        """Whether a row that leads now can fall behind one that does not."""
        session = self._session
        cut = session.config.threshold is not None and session.scheduler.budget.ordered
        return bool(session.study.averages or session.notes.get("doubted") or cut)

    def _leading(self, ids: Array, n: int, last: bool) -> Array:
        """The n best of some finished rows, and during the run those that may yet be among them."""
        session, table = self._session, self._ranked
        n += _FINALISTS * (session.study.averages and not last)
        doubted = outdated.among(ids, session.notes.get("doubted"))
        beyond = ids >= session.scheduler.budget.limit
        if session.config.threshold is not None and session.scheduler.budget.ordered and not last:
            beyond |= session.scheduler.budget.reaching(ids)  # an earlier row may yet reach it too, and end the table
        kept = [leaders(session.study, table, ids[~beyond & group], n) for group in (~doubted, doubted)]
        return np.concatenate([*kept, ids[beyond] if not last else ids[:0]])

    def tidy(self, last: bool = False) -> None:
        session, table = self._session, self._table
        if not self._begun:
            return
        wanted = self._states or (self._keep_files is not None and self._dirs)
        over = last and session.notes.get("stop_reason") not in (None, "interrupted")  # no row is still in doubt
        if wanted and (last or (table.results, table.version) != self._tidied):
            with session.committed():
                self._tidied = table.results, table.version
                dirs = self._spare_dirs(over)
                # A state is of no use without the files that were written beside it.
                states = self._spent_states(over) + [id for id in dirs if table.paused(np.array([id]))[0]]
            for id in states:
                self.folders.remove_states(id)
            for id in dirs:
                self.folders.remove_dir(id)
            self._states.difference_update(states)
            self._dirs.difference_update(dirs)
        if last:
            self.folders.tidy()

    def _finished(self, among: set[int], paused_too: bool = False) -> Array:
        ids = np.array(list(among), int)
        ids = ids[ids < self._table.issued]
        return ids[(self._table.status[ids] != PENDING) & (paused_too | ~self._table.paused(ids))]

    def _spent_states(self, over: bool) -> list[int]:
        """A failure since the last success may prove to be the machine's, and run again."""
        table, ids = self._table, self._finished(self._states)
        doubtful = np.isin(table.status[ids], (RAISED, CRASHED))
        if doubtful.any() and not over:
            order = table.finished_ids
            doubtful &= np.isin(ids, order[np.flatnonzero(table.status[order] == OK).max(initial=0) :])
            ids = ids[~doubtful]
        return ids.tolist()

    def _spare_dirs(self, over: bool) -> list[int]:
        if self._keep_files is None:
            return []
        spent = over and self._session.notes.get("stop_reason") != "callback"  # else the same script would go on
        table, ids = self._table, self._finished(self._dirs, paused_too=spent)
        failed = ids[~np.isin(table.status[ids], (OK, PRUNED))]
        latest = failed[np.argsort(table.start[failed] + table.duration[failed])[-FAILURES:]]
        return np.setdiff1d(ids, [*latest, *self._leading(np.setdiff1d(ids, failed), self._keep_files, over)]).tolist()
