"""Ends a run whose objective has a bug, or which has nothing to show."""

import logging

import numpy as np

from hone_ray.codec import Array
from hone_ray.core.table import OK, PENDING, PRUNED, RAISED, Outcomes
from hone_ray.errors import ObjectiveError
from hone_ray.session.session import FAILING, Session

# Without any success, so many rows end a run if they all raised: the first ones, or later ones in a row.
FIRST, LATER = 10, 20
_AMONG_PRUNED = 3  # exceptions that do, if the other rows were pruned before they came as far

log = logging.getLogger("hone_ray")


class Failures:
    """Once a point has succeeded, `Controls` can tell a bug from a bad region. This is for the time before."""

    def __init__(self, session: Session, on_error: str) -> None:
        self._session, self._on_error = session, on_error
        self._traceback = ""
        self._earlier = session.table.having(RAISED)
        self._succeeded = OK in self._own.tobytes()
        self.fatal: str | None = None  # why the run ends

    @property
    def _own(self) -> Array:
        """The statuses of the rows that are not from a history."""
        return self._session.table.status[self._session.study.imported : self._session.table.issued]

    def watch(self, outcomes: Outcomes) -> None:
        self._succeeded = self._succeeded or OK in outcomes.status.tobytes()
        first_time = not self._traceback
        if outcomes.traceback and not self.fatal and len(raised := outcomes.ids[outcomes.status == RAISED]):
            params = self._session.table.space.decode(self._session.table.points[raised[-1:]])[0]
            self._traceback = f"At {params}:\n{outcomes.traceback}"
            if self._on_error == "raise":
                self.fatal = "The objective raised, and on_error is 'raise'"
        if self._traceback and not (self._succeeded or self.fatal):
            self.fatal = self._bug()
        if self.fatal:
            self._session.stop(FAILING)
        elif first_time and self._traceback:
            is_bare = outcomes.traceback in outcomes.extras.get("error", ())  # as of a ProgramError
            what = "The program failed" if is_bare else "The objective raised"
            log.warning("%s. That is a failed row, and the run goes on. %s", what, self._traceback)

    def _bug(self) -> str | None:
        """Rows count in the order of their ids: quick failures overtake slow successes, and are no bug for that."""
        status = self._own.tobytes().partition(bytes([PENDING]))[0]
        raised, pruned = status.count(RAISED), status.count(PRUNED)
        if status.startswith(bytes([RAISED]) * FIRST):
            return f"The first {FIRST} evaluations all raised"
        if pruned and raised >= _AMONG_PRUNED and raised + pruned >= FIRST:
            return f"{raised} evaluations raised, {pruned} were pruned, and none has succeeded"
        return f"{LATER} evaluations in a row raised" if bytes([RAISED]) * LATER in status else None

    def raise_if_due(self, reason: str | None, dropped: int, outage: str | None) -> None:
        """Call it when the run has ended for `reason`, with `dropped` evaluations under way."""
        session, table, own = self._session, self._session.table, self._own
        if outage:
            raise ObjectiveError(f"{outage}\nNo point is blamed: they cost no budget, and run again on resume.")
        if self.fatal and self._on_error == "raise":
            self._raise(self.fatal, np.setdiff1d(table.having(RAISED), self._earlier))
        # The pruned rows run again too, since they lost only to the curves of rows that then raised.
        lost = session.study.imported + np.flatnonzero(np.isin(own, (RAISED, PRUNED)))
        if self.fatal:
            self._raise(self.fatal, lost)
        if reason in ("interrupted", "callback") or OK in own.tobytes():
            return
        if len(failed := np.flatnonzero(~np.isin(own, (PENDING, PRUNED)))):
            error = table.extras["error"][session.study.imported + failed[-1]]
            self._traceback = self._traceback or f"The last one: {error}"
            self._raise(f"None of the {np.count_nonzero(own)} evaluations succeeded", lost)
        if reason == "time" and not len(table.having(OK)):
            dropped = dropped or len(table.trainings)
            sequel = "go on from their saved states" if table.trainings else "run again"
            under_way = f" The {dropped} that were under way were dropped, and {sequel} on resume." * bool(dropped)
            raise ObjectiveError(
                f"max_time={session.config.max_time:g} ran out before any evaluation had succeeded.{under_way} "
                "Raise max_time, which is a total over all resumes."
            )

    def _raise(self, why: str, ids: Array) -> None:
        ids = ids[ids >= self._session.study.imported]
        self._session.reopen(ids)
        again = " Those that raised cost no budget, and run again on resume." if len(ids) else ""
        raise ObjectiveError(f"{why}.{again} {self._traceback}")
