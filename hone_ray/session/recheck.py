"""Keeps a resumed run from reporting the best value of an objective that has since changed.

Where evaluations are quick, the objective itself settles the doubt: the best point is evaluated again. Where they are
slow or random, changed code is refused. After any other change the run goes on, and if one of the earlier rows still
leads at the end, that is measured again.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hone_ray.codec import Array
from hone_ray.core import outdated
from hone_ray.core.notes import EarlierRows, Measurement
from hone_ray.core.ranking import rank_points
from hone_ray.core.table import FAILED, OK, OUTPUT, PENDING, PRUNED, RAISED, Outcomes, Table
from hone_ray.errors import CheckpointError, ObjectiveError
from hone_ray.results.front import front
from hone_ray.session.session import Session
from hone_ray.storage.fingerprint import Changes, Fingerprint

log = logging.getLogger("hone_ray")

QUICK = 60.0  # seconds of an evaluation that is worth repeating at each resume
_CALLS, _SLOW_CALLS = 5, 3  # the most at one point; a random objective with few values may well repeat one
_NOTICED = 2.0  # seconds of a check that is announced
_ROWS = 200  # the most earlier rows that are measured again after a change, and for at most QUICK seconds
_ROUNDING = 1e-6  # other threads or another CPU change a float32 by about this share
_LUCK, _ERRORS = 4.0, 3.5  # deviations by which the luckiest of many values may be off; standard errors for a mean

# What repeated calls say of a stored value. SHIFTED is random and far from it. UNKNOWN is a call that did not end.
# PARTED is a curve that begins as the stored one: the training may have gone on from a state that was not complete.
SAME, CHANGED, RANDOM, SHIFTED, UNKNOWN, PARTED = "same", "changed", "random", "shifted", "unknown", "parted"

Measure = Callable[[int], Outcomes]  # evaluates a row again, and records nothing


class Recheck:
    """Making it refuses what can be refused without an evaluation. It keeps the notes "doubted" and "outdated"."""

    def __init__(self, session: Session, objective: Fingerprint, keep_results: bool) -> None:
        self._session, self._objective = session, objective
        self._leader: int | None = None  # the row that is evaluated at the start
        self._error = ""  # of the last call that settled nothing
        stored: Any = session.notes.get("objective")
        self._changes = objective.compare(stored) if stored else Changes()
        # Saved states are of no use to other code. With other values, the trainings that use them are in doubt.
        self.states_hold = keep_results or not (self._changes.code or self._changes.certain)
        self._doubts_states = self._changes.values and not keep_results
        table = session.table
        has_ended = table.reopenings or not np.isin(table.status[self._own_ids], (PENDING, PRUNED)).all()
        if not (self.states_hold or has_ended) and session.folders.with_states():  # a change that mends no failure
            raise self._refusal(str(self._changes.certain or self._changes.code))
        mended = any(self._changes) and session.retry_failures()
        if keep_results or mended or not stored:
            self._accept(doubt=False)
            return
        if self._changes.certain:
            raise self._refusal(self._changes.certain)
        table, leaders = self._table, self._leaders(self._own_ids)
        if not any(self._changes) and session.stop_reason():
            if objective.note()["files"] != stored["files"]:  # the script has named other files
                self._accept(doubt=bool(self._doubted), extend=False)
            return
        if len(leaders) and table.duration[leaders[0]] < QUICK:
            self._leader = int(leaders[0])
        else:
            self._go_by_digests(self._changes.values)

    @property
    def _table(self) -> Table:
        return outdated.as_measured_now(self._session.table, self._session.notes.get("outdated"))

    @property
    def _doubted(self) -> EarlierRows | None:
        """The rows from before a change that may have changed their values."""
        return self._session.notes.get("doubted")

    @property
    def _own_ids(self) -> Array:
        """Of the rows that the objective has evaluated, at one point: not from a history, by hand or on a schedule."""
        session = self._session
        ids = np.arange(max(session.study.imported, session.notes.get("asked", 0)), session.table.issued)
        by_others = [*session.table.schedules, *(id for id in session.table.moved if np.isnan(session.table.start[id]))]
        return np.setdiff1d(ids, by_others) if by_others else ids

    def _leaders(self, ids: Array) -> Array:
        """The best of some rows or, with several objectives, their front. Without a feasible one, any success."""
        table, study = self._table, self._session.study
        ids = table.contenders(ids)
        if len(table.signs) == 1 and study.averages:
            winner = rank_points(study, table, ids).first_ids[:1]
            best = ids[np.isin(table.first_id[ids], winner)][:1]
        else:
            best = front(table, ids)[0][: 1 if len(table.signs) == 1 else None]
        return best if len(best) else ids[:1]

    @property
    def due(self) -> bool:
        """Whether it needs an evaluation, even if the run is over."""
        return self._leader is not None or len(self._doubted_leaders()) > 0

    def before_search(self, measure: Measure) -> None:
        """Evaluate the best point again, if that is quick. Raises CheckpointError if the objective has changed."""
        if (id := self._leader) is None:
            return
        changes, noise = self._changes, self._session.study.averages
        if (seconds := self._table.duration[id]) > _NOTICED:
            log.warning(
                "Evaluation %d runs again for about %.0f s, to see that the objective is the same.", id, seconds
            )
        verdict, now = self._compare(id, measure, thorough=any(changes))
        # A factor leaves a best of 0 as it is. And where values are few, one point's can repeat by chance.
        second = verdict
        if (verdict == CHANGED or (verdict == SAME and any(changes))) and (other := self._median_row(id)) is not None:
            second, other_now = self._compare(other, measure, thorough=True)
            if verdict == SAME:
                id, now, verdict = other, other_now, second
        if verdict == SAME:
            self.states_hold, self._doubts_states = True, False
            return self._accept(doubt=changes.values and len(self._table.signs) > 1)  # a part of the front may differ
        if verdict == second == CHANGED and (changes.code or not noise):
            gave = _text(self._stored(id))
            hint = " (if that is just an outage, run again once it is over)" if np.isnan(now[0]) else ""
            raise self._refusal(f"evaluation {id} gave {gave}, and its point now gives {_text(now)}{hint}")
        if {verdict, second} & {RANDOM, SHIFTED} and not noise:
            log.warning("The objective gives other values each time at one point. Consider a run with noise=True.")
        if verdict == PARTED and not any(changes):
            log.warning(
                "Trained without a break, evaluation %d begins as before and then differs. If it had been paused, "
                "`save` leaves something out, such as the state of a random generator.",
                id,
            )
        self._go_by_digests(verdict in (SHIFTED, CHANGED) or (verdict in (UNKNOWN, PARTED) and changes.values))

    def doubt_if_changed(self, ids: list[int]) -> None:
        """Count trainings that go on from their states among the earlier rows, if the objective may have changed."""
        if self._doubts_states:
            rows = self._doubted or outdated.finished_rows(self._session.table)
            self._session.commit(doubted={"end": rows["end"], "pending": np.setdiff1d(rows["pending"], ids)})

    def _median_row(self, id: int) -> int | None:
        """The quick row with the median value, if there is one beside `id`."""
        table = self._table
        ids = table.contenders(self._own_ids)
        ids = ids[(ids != id) & (table.duration[ids] < QUICK)]
        return int(ids[np.argsort(table.values[ids, 0])[len(ids) // 2]]) if len(ids) else None

    def _compare(self, id: int, measure: Measure, thorough: bool) -> tuple[str, Array]:
        """What calls at a row's point say, and their mean. Unless `thorough`, it stops once chance explains them."""
        table = self._table
        repeats = table.contenders(np.flatnonzero(table.first_id[: table.issued] == table.first_id[id]))
        repeats = repeats[outdated.among(repeats, self._doubted) == self._is_doubted(id)]
        stored = np.array([self._stored(each) for each in repeats])
        calls: list[Array] = []
        while len(calls) < (_CALLS if table.duration[id] < QUICK else _SLOW_CALLS):
            outcomes = measure(id)
            if outcomes.status[0] not in (OK, FAILED):  # an outage, or an objective that cannot run twice with one id
                self._error = "it was pruned" if outcomes.status[0] == PRUNED else outcomes.extras["error"][0]
                return UNKNOWN, stored[0]
            calls.append(now := self._numbers(outcomes))
            if len(calls) == 1 and self._equal(now, self._stored(id)):
                return SAME, now
            if len(calls) == 1 and self._has_parted(id, outcomes):
                return PARTED, now
            varies = not all(self._equal(now, each) for each in calls)
            slow_and_steady = len(calls) == 2 and not varies and table.duration[id] >= QUICK
            if slow_and_steady or (varies and not thorough and _is_chance(np.array(calls), stored)):
                break
        if (varies or np.ptp(stored, axis=0).any()) and _is_chance(np.array(calls), stored):
            return RANDOM, np.mean(calls, axis=0)
        return (SHIFTED, np.mean(calls, axis=0)) if varies else (CHANGED, now)

    def _has_parted(self, id: int, outcomes: Outcomes) -> bool:
        curves = self._table.reports(id)[0], outcomes.extras.get("curve", [[]])[0]
        same = [np.allclose(old, new, _ROUNDING, 0) for old, new in zip(*curves, strict=False)]
        return len(same) == max(map(len, curves)) > 0 and same[0] and not all(same)

    def _is_doubted(self, id: int) -> bool:
        return bool(outdated.among(np.array([id]), self._doubted)[0])

    def _go_by_digests(self, doubt: bool) -> None:
        if self._changes.code:
            raise self._refusal(self._changes.code)
        self._accept(doubt or bool(self._doubted), extend=doubt)

    def _accept(self, doubt: bool, extend: bool = True) -> None:
        """One record holds both, so that no crash can leave the new digests without the doubt."""
        if self._changes.code and (raised := np.count_nonzero(self._session.table.status[self._own_ids] == RAISED)):
            log.warning(
                "The objective was edited, and the rows that had raised (%d) stay failures, which the search avoids. "
                "If you have mended their cause, begin a new checkpoint with history=df[df.status == 'ok'].",
                raised,
            )
        doubted = outdated.finished_rows(self._session.table) if extend else self._doubted
        self._session.note(objective=self._objective.note(), doubted=doubted if doubt else None)
        self._changes, self._leader = Changes(), None

    @property
    def settled(self) -> bool:
        """Whether the run's notes are now about this objective."""
        return not any(self._changes) and self._leader is None

    def _doubted_leaders(self) -> Array:
        """If a row from a history leads, the best of the run's own earlier rows stands in for it."""
        doubted, own = self._doubted, self._own_ids
        leaders = self._leaders(np.arange(self._session.table.issued)) if doubted else own[:0]
        leaders = leaders[outdated.among(leaders, doubted)]
        if len(leaders) and not np.isin(leaders, own).any():
            return self._leaders(own[outdated.among(own, doubted)])
        return leaders[np.isin(leaders, own)]

    @property
    def seconds_needed(self) -> float:
        """About how long `before_end` would take now, after an evaluation that is under way."""
        durations = np.nan_to_num(self._session.table.duration[self._doubted_leaders()])
        return float(durations.sum() + _SLOW_CALLS * durations.max(initial=0))

    def before_end(self, measure: Measure) -> bool:
        """Measure the earlier rows that still lead. Returns whether they have turned out to be outdated."""
        leaders = self._doubted_leaders().tolist()
        for id in leaders:
            verdict, now = self._compare(id, measure, thorough=True)
            if np.isnan(now[0]) and not self._has_just_succeeded():  # an outage must not cost the earlier rows
                verdict, self._error = UNKNOWN, "it has no value"
            if verdict in (CHANGED, SHIFTED, PARTED):
                self._outdate(id, now, leaders, measure)
                return True
            if verdict == UNKNOWN and not self._error.startswith("FileExistsError"):
                raise ObjectiveError(
                    f"The objective may have changed, and measuring evaluation {id} again has failed: {self._error}. "
                    "Run again, or pass keep_results=True if the results still hold."
                )
            if verdict != SAME:
                break
        if leaders:
            self._session.note(doubted=None)
        return False

    def _has_just_succeeded(self) -> bool:
        table = self._session.table
        last = int(table.order[table.finished - 1])
        return table.status[last] == OK and not self._is_doubted(last)

    def _outdate(self, id: int, now: Array, leaders: list[int], measure: Measure) -> None:
        """Measure the leaders, and then the next best earlier rows: while that is quick, or none is feasible."""
        table, doubted = self._table, self._doubted
        assert doubted
        log.warning(
            "The objective has changed: evaluation %d gave %s, and its point now gives %s. The earlier rows stay in "
            "the table, but can be the best only by a new measurement.",
            *(id, _text(self._stored(id)), _text(now)),
        )
        earlier = table.contenders(np.arange(table.issued))
        earlier = earlier[outdated.among(earlier, doubted)]
        earlier = earlier[np.lexsort((table.values[earlier, 0] * table.signs[0], table.penalty[earlier]))]
        rows, seconds = doubted.copy(), table.duration[id]
        rows["measured"] = self._measurement(id, now)
        for other in [each for each in dict.fromkeys([*leaders, *earlier[:_ROWS].tolist()]) if each != id]:
            if other not in leaders and (seconds >= QUICK or self._session.study.averages):
                view = outdated.as_measured_now(self._session.table, rows)
                if not view.penalty[view.contenders(np.arange(view.issued))].all():
                    break
            outcomes = measure(other)
            if outcomes.status[0] == OK:
                rows["measured"] += self._measurement(other, self._numbers(outcomes))
            seconds += outcomes.duration[0]
        self._session.outdate(rows)

    def _measurement(self, id: int, numbers: Array) -> list[Measurement]:
        """An entry of the note "outdated"; none for a failure."""
        table = self._session.table
        values, rest = np.split(numbers, [len(table.signs)])
        named = zip(table.space.required_outputs, rest.tolist(), strict=True)
        outputs = {name: output for name, output in named if name not in table.objectives}
        return [{"id": id, "values": values, "outputs": outputs}] if np.isfinite(values).all() else []

    def _stored(self, id: int) -> Array:
        """A row's values, and the outputs that decide whether it is feasible."""
        table = self._table
        outputs = [table.numbers(OUTPUT + name, np.array([id]))[0] for name in table.space.required_outputs]
        return np.array([*table.values[id], *outputs])

    def _numbers(self, outcomes: Outcomes) -> Array:
        outputs = [outcomes.extras.get(OUTPUT + name, [None])[0] for name in self._session.table.space.required_outputs]
        return np.array([*outcomes.values[0], *outputs], float)

    def _equal(self, one: Array, other: Array) -> bool:
        """A best near 0 is the difference of larger numbers, and has their rounding."""
        table = self._session.table
        usual = np.median(np.abs(table.values[table.having(OK)]), axis=0).min()
        return bool(np.allclose(one, other, _ROUNDING, _ROUNDING**2 * usual, equal_nan=True))

    def _refusal(self, change: str) -> CheckpointError:
        session = self._session
        fresh = "use a new checkpoint folder" if session.recorder else "call reset()"
        return CheckpointError(
            f"{session.path or 'This optimizer'} holds results of another objective: {change}. "
            f"If they still hold, pass keep_results=True; otherwise {fresh}."
        )


def _is_chance(calls: Array, stored: Array) -> bool:
    """Whether the means of two samples, a row for each value, differ by no more than their scatter explains."""
    scatter = np.vstack([calls - calls.mean(axis=0), stored - stored.mean(axis=0)])
    deviation = np.sqrt((scatter**2).sum(axis=0) / max(len(scatter) - 2, 1))
    allowed = _LUCK if len(stored) == 1 else _ERRORS * math.sqrt(1 / len(calls) + 1 / len(stored))
    allowed *= 1 + 2 / (len(scatter) - 1) ** 1.5  # few values may well understate the scatter
    difference = abs(calls.mean(axis=0) - stored.mean(axis=0))
    return not (difference > allowed * deviation + _ROUNDING * abs(stored[0])).any()


def _text(numbers: Array) -> str:
    return ", ".join(f"{number:.9g}" for number in numbers)
