"""Tells a bug or an outage from points that merely fail."""

import logging

import numpy as np

from hone_ray.errors import ObjectiveError
from hone_ray.journal.table import OK, PENDING, PRUNED, RAISED, Outcomes
from hone_ray.run.run import Run

FIRST, LATER = 10, 20  # exceptions in a row that end a run

log = logging.getLogger("hone_ray")


class Failures:
    """Rows count in the order of their ids: quick failures overtake slow successes, and are no outage for that."""

    def __init__(self, run: Run, on_error: str) -> None:
        self._run, self._on_error = run, on_error
        self._traceback = ""
        self._earlier = run.table.having(RAISED)
        self.fatal: tuple[int, str] | None = None  # the id from which rows that raised run again, and why the run ends

    def watch(self, outcomes: Outcomes) -> None:
        if not outcomes.traceback or self.fatal:
            return
        table, imported = self._run.table, self._run.study.imported
        raised = outcomes.ids[outcomes.status == RAISED]
        if not len(raised):
            return
        params = table.space.decode(table.points[raised[-1:]])[0]
        first_time, self._traceback = not self._traceback, f"At {params}:\n{outcomes.traceback}"
        start = max(int(raised.min()) - LATER, imported)
        near = table.status[start : raised.max() + LATER].tobytes()
        if self._on_error == "raise":
            self.fatal = imported, "The objective raised, and on_error is 'raise'"
        elif start == imported and near.startswith(bytes([RAISED]) * FIRST):
            self.fatal = imported, f"The first {FIRST} evaluations all raised"
        elif (at := near.find(bytes([RAISED]) * LATER)) >= 0:
            self.fatal = self._streak_start(start + at), f"{LATER} evaluations in a row raised"
        elif first_time:
            log.warning("The objective raised. That is a failed row, and the run goes on. %s", self._traceback)

    def _streak_start(self, id: int) -> int:
        """The row after the last one before `id` that ended in another way than by raising."""
        return int(np.flatnonzero(~np.isin(self._run.table.status[:id], (PENDING, RAISED))).max(initial=-1)) + 1

    def raise_if_due(self, reason: str | None) -> None:
        """Call it when the run has ended for `reason`."""
        run, table = self._run, self._run.table
        own = table.order[run.study.imported : table.finished]
        spent = not self.fatal and reason not in ("interrupted", "callback") and len(own)
        if spent and not np.isin(table.status[own], (OK, PRUNED)).any():
            self._traceback = self._traceback or f"The last one: {table.extras['error'][own[-1]]}"
            self.fatal = run.study.imported, f"None of the {len(own)} evaluations succeeded"
        if self.fatal:
            first, why = self.fatal
            ids = table.having(RAISED)  # with those that were under way when the run was stopped
            ids = ids[ids >= max(first, run.study.imported)]
            if self._on_error == "raise" and not spent:
                ids = np.setdiff1d(ids, self._earlier)
            run.reopen(ids)
            again = " Those that raised cost no budget, and run again on resume." if len(ids) else ""
            raise ObjectiveError(f"{why}.{again} {self._traceback}")
