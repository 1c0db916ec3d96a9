"""Tells a point's failure from the machine's, by evaluating again a point that has succeeded: a control.

A streak of failures in one place is checked when it is longer than those of its kind that were the points' own. The
lengths grow, so a run with a bad region pays for few checks. A check has two steps, on a fresh worker:

1. The control. If it fails in the same way, there is an outage: the streak's rows run again, and the control is tried
   again after pauses, in which it keeps other rows from that worker.
2. The streak's last row. If it succeeds now, all rows of the streak run again. If not, the streak stands, unless the
   control then fails on that worker: such points break workers, so the other rows run again.
"""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hone_ray.codec import Array
from hone_ray.core.table import CRASHED, FAILED, OK, PENDING, PRUNED, RAISED, TIMEOUT, Outcomes
from hone_ray.executors.base import FALSE_STARTS, Chunk, Executor, Returned
from hone_ray.session.driver.dispatch import Dispatcher
from hone_ray.session.session import FAILING, Session

log = logging.getLogger("hone_ray")

# The first streak that is checked. A check costs two evaluations, so failures that the objective expects get longer.
_FIRST_CHECK = {RAISED: 1, TIMEOUT: 3, CRASHED: 3, FAILED: 8}
_DOUBLING = 8  # the length doubles up to this, and then grows by a quarter
_PASSES, _FLAKY = 10, 5  # after so many passed retries for each worker it grows too, up to this length
_PATIENCE = 10.0, 3600.0  # the least and most seconds for which an outage is waited out
_PAUSES = 0.05, 60.0  # between two tries; a tenth of the outage so far
_WORKED = OK, PRUNED  # a check is never pruned by the run, but an objective may prune itself

Kind = tuple[int, str]  # a status, and the type of the exception


@dataclass(eq=False)
class Check:
    place: str
    kind: Kind
    ids: list[int]  # of the streak; none once they are known to be innocent
    held: Outcomes | None  # the last one's failure, if it is kept out of the table for now
    control: int = -1
    cleared: str | None = None  # where the control has just succeeded
    failing_since: float | None = None
    tries: int = 0  # that settled nothing


class Controls:
    """`record` puts outcomes in the table, and `run_again` queues rows, finished or not."""

    def __init__(
        self,
        session: Session,
        executor: Executor,
        dispatcher: Dispatcher,
        record: Callable[[Outcomes], None],
        run_again: Callable[[list[int]], None],
    ) -> None:
        table, imported = self._table, self._imported = session.table, session.study.imported
        self._session, self._executor, self._dispatcher = session, executor, dispatcher
        self._record, self._run_again = record, run_again
        self._streaks: defaultdict[str, dict[Kind, list[int]]] = defaultdict(dict)  # by place
        self._lengths: dict[Kind, int] = {}
        self._checks: dict[Chunk, Check] = {}  # by the chunk that each waits for
        self._retired: set[str] = set()
        self._second_try: set[int] = set()
        self._passes = 0
        self._outage: float | None = None  # when a control first failed since the last success
        self.failure: str | None = None  # once an outage has lasted too long, what the control said
        self._has_control = len(self._successes()) > 0
        # A streak may have been cut short by the end of the last driver.
        own = table.order[imported : table.finished]
        last = own[np.flatnonzero(table.status[own] == OK).max(initial=-1) + 1 :]
        self._inherited = last[table.status[last] != PRUNED].tolist() if self._has_control else []

    def _successes(self) -> Array:
        """The ids that can serve as a control. A barred row cannot, since the objective must not see its point."""
        return self._table.contenders(np.arange(self._imported, self._table.issued))

    def screen(self, outcomes: Outcomes, place: str) -> None:
        """Record a chunk's outcomes, but for the failures that are to be checked first."""
        status = outcomes.status.tobytes()
        if status.count(OK) == len(status):
            self._record(outcomes)
            return self._succeeded(place)
        kept, again, due = np.ones(len(status), bool), [], []
        broken = outcomes.worker in self._retired
        for row, id in enumerate(outcomes.ids.tolist()):
            if status[row] == OK:
                broken = False
                if self._has_control:
                    self._streaks.pop(place, None)
            elif status[row] != PRUNED and broken:
                kept[row] = False
                again.append(id)
            elif status[row] != PRUNED:
                kind = _kind(outcomes, row)
                (streak := self._streaks[place].setdefault(kind, [])).append(id)
                if self._has_control and (len(streak) >= self._length(kind) or id in self._second_try):
                    due += self._take_streaks(place, kind, outcomes[np.array([row])])
                    kept[row], broken = False, self._retire(outcomes.worker)
        if kept.any():
            self._record(outcomes if kept.all() else outcomes[np.flatnonzero(kept)])
        if OK in status:
            self._succeeded(None)
        self._run_again(again)
        for check in due:
            self._send_control(check)
        if not self._has_control and sum(map(len, self._streaks[place].values())) >= _FIRST_CHECK[FAILED]:
            self._dispatcher.paused = RAISED in status  # quick failures must not use up the budget meanwhile

    def _succeeded(self, place: str | None) -> None:
        self._outage, self._inherited = None, []
        if not self._has_control and len(self._successes()):  # the row may have been stopped by request meanwhile
            self._has_control, self._dispatcher.paused = True, False
            self._check_open_streaks(1)
        if self._streaks:
            self._streaks.pop(place, None)  # type: ignore[arg-type]

    def in_doubt(self) -> bool:
        """Whether failed rows may yet run again. Ask when nothing else is left, since it checks the last streaks."""
        if self._has_control:
            self._check_open_streaks(2)
        return any(check.ids for check in self._checks.values())

    def _check_open_streaks(self, weight: int) -> None:
        for place, streaks in list(self._streaks.items()):
            for kind, ids in list(streaks.items()):
                if len(ids) >= weight and weight * len(ids) >= self._length(kind) and place in self._streaks:
                    self._retire(list(self._table.workers)[self._table.worker[ids[-1]]])
                    for check in self._take_streaks(place, kind, None):
                        self._send_control(check)

    def _take_streaks(self, place: str, kind: Kind, held: Outcomes | None) -> list[Check]:
        """A check for the failures of one kind, and one for each other kind that is mixed with them."""
        streaks = self._streaks.pop(place)
        if held and (id := int(held.ids[0])) in self._second_try and len(streaks[kind]) > 1:
            self._streaks[place], streaks = streaks, {kind: [streaks[kind].pop()]}  # it says nothing of the others
            self._second_try.discard(id)
        return [Check(place, each, ids, held if each == kind else None) for each, ids in streaks.items() if ids]

    def _length(self, kind: Kind) -> int:
        return self._lengths.get(kind, _FIRST_CHECK[kind[0]])

    def _retire(self, worker: str) -> bool:
        if retired := bool(worker) and self._executor.retire(worker):
            self._retired.add(worker)
        return retired

    def _send_control(self, check: Check, pause: float = 0) -> None:
        """The quickest success. If there is a choice it is not the best one, whose files the user will want."""
        table, ids = self._table, self._successes()
        if np.isfinite(table.duration[ids]).any():  # a point that was only told has no duration, and may never have run
            ids = ids[np.isfinite(table.duration[ids])]
        if len(ids) > 1:
            ids = np.delete(ids, np.argmin(table.values[ids, 0] * table.signs[0]))
        check.control, check.cleared = int(ids[np.argmin(table.duration[ids])]), None
        self._checks[self._dispatcher.probe(check.control, delay=pause)] = check

    def takes(self, event: Returned) -> bool:
        """Whether the event is a check's, which then goes on."""
        if event.chunk not in self._checks:
            return False
        if outcomes := self._dispatcher.probe_returned(event):
            check = self._checks.pop(event.chunk)
            if check.held and self._table.status[check.ids[-1]] != PENDING:  # its last row was stopped by request
                self._reopen_streak(check, check.ids[:-1])
            elif check.cleared is None:
                self._after_control(check, outcomes, event.place)
            else:
                self._after_retry(check, outcomes, event.place)
        return True

    def _reopen_streak(self, check: Check, ids: list[int]) -> None:
        self._streaks[check.place].setdefault(check.kind, [])[:0] = ids

    def _after_control(self, check: Check, outcomes: Outcomes, place: str) -> None:
        if outcomes.status[0] in _WORKED:
            if self._outage is not None:
                log.warning("Evaluations succeed again, and the run goes on.")
            self._succeeded(place if check.failing_since is not None else None)
            if check.ids:
                check.cleared = place
                after = [check.control] * (check.kind[0] == RAISED and len(check.ids) > 1)
                self._checks[self._dispatcher.probe(check.ids[-1], *after)] = check
            return
        self._retire(outcomes.worker)
        if check.ids and _kind(outcomes, 0) != check.kind:
            # Perhaps the objective cannot run twice with one id. The streak stays open, for a later check to clear.
            if check.held:  # or else it is one of the run's last, and would be checked without end
                self._reopen_streak(check, check.ids)
            return self._blame(check)
        now, error = self._session.elapsed, outcomes.traceback or outcomes.extras["error"][0]
        if self._outage is None:
            self._outage = now
            notice = "A point that had succeeded now fails too (%s). Its worker is paused, and no point is blamed."
            log.warning(notice, outcomes.extras["error"][0])
        if check.ids:
            self._run_again(check.ids + self._others_like(None))  # a dying server gives errors of several kinds
            check.ids, check.held, check.failing_since, self._lengths[check.kind] = [], None, now, 1
        others_at_work = self._dispatcher.chunks_out > self._dispatcher.probing
        if now - self._outage > np.clip(self._outage, *_PATIENCE) and not others_at_work:
            self.failure = f"For {now - self._outage:.0f} s even a point that had succeeded has failed: {error}"
            self._session.stop(FAILING)
        self._send_control(check, float(np.clip((now - (check.failing_since or now)) / 10, *_PAUSES)))

    def _after_retry(self, check: Check, outcomes: Outcomes, place: str) -> None:
        if outcomes.status[0] in _WORKED:
            self._passes += 1
            if self._passes < _PASSES:
                self._lengths.pop(check.kind, None)
            if self._passes % (_PASSES * self._executor.workers) == 0:  # it fails at random, and checks cannot help
                self._lengths[check.kind] = max(length := self._length(check.kind), min(length + 1, _FLAKY))
            notice = "Evaluation %d failed (%s) and then succeeded, so %d failed evaluations count for nothing."
            error = check.held.extras["error"][0] if check.held else self._table.extras["error"][check.ids[-1]]
            log.warning(notice, check.ids[-1], error, len(check.ids))
            self._second_try.update(check.ids[:-1])
            self._run_again(check.ids[: -1 if check.held else None] + self._others_like(check.kind))
            if check.held:
                self._record(outcomes[np.array([0])])
            return
        self._retire(outcomes.worker)  # it may be this point that breaks workers
        check.tries += 1
        if place == check.place != check.cleared and check.tries < FALSE_STARTS:  # the control did not test that GPU
            return self._send_control(check)
        if len(outcomes.ids) > 1 and outcomes.status[1] not in _WORKED:  # it has broken this worker too
            self._second_try.update(check.ids[:-1])
            self._run_again(check.ids[:-1])
            check.ids, self._lengths[check.kind] = [], 1
        self._blame(check)

    def _others_like(self, kind: Kind | None) -> list[int]:
        """The machine was at fault, so the shorter streaks of one kind, or of any, are in doubt too."""
        ids, self._inherited = self._inherited, []
        for streaks in self._streaks.values():
            ids += [id for each in ([kind] if kind else list(streaks)) for id in streaks.pop(each, ())]
        return ids

    def _blame(self, check: Check) -> None:
        length = self._length(check.kind)
        if len(check.ids) >= length:
            self._lengths[check.kind] = 2 * length if length < _DOUBLING else length + length // 4
        if check.held:
            self._record(check.held)


def _kind(outcomes: Outcomes, row: int) -> Kind:
    status = int(outcomes.status[row])
    return status, outcomes.extras["error"][row].partition(":")[0] if status == RAISED else ""
