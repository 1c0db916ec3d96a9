"""Keeps a resumed run from reporting the best value of an objective that has since changed.

Where evaluations are quick, the objective itself settles the doubt: the best point is evaluated again. Where they are
dear or random, changed code is refused. After any other change the run goes on, and if one of the earlier rows still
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
from hone_ray.core.ranking import rank_points
from hone_ray.core.table import FAILED, OK, OUTPUT, Outcomes, Table
from hone_ray.errors import CheckpointError, ObjectiveError
from hone_ray.results.front import front
from hone_ray.session.session import Run
from hone_ray.storage.fingerprint import Changes, Fingerprint

log = logging.getLogger("hone_ray")

QUICK = 60.0  # seconds of an evaluation that is worth repeating at each resume
_CALLS = 5  # equal values that show a change, since a random objective with few values may well repeat one
_ROUNDING = 1e-6  # other threads or another CPU change a float32 by about this share
_DEVIATIONS = 6  # by which a random objective's stored best, the luckiest of many values, may be off

Measure = Callable[[list[int]], list[Outcomes]]  # evaluates rows again, and records nothing


class Recheck:
    """Making it refuses what can be refused without an evaluation. It keeps the notes "doubted" and "outdated"."""

    def __init__(self, run: Run, objective: Fingerprint, keep_results: bool) -> None:
        self._run, self._objective = run, objective
        self._leader: int | None = None  # the row that is evaluated at the start
        stored: Any = run.notes.get("objective")
        self._changes = objective.compare(stored) if stored else Changes()
        self._from_format_1 = bool(stored) and "salt" not in stored  # then it is unknown whether values have changed
        mended = any(self._changes) and run.retry_failures()
        if keep_results or mended or not stored:
            self._accept(doubt=False)
            return
        if self._changes.certain:
            raise self._refusal(self._changes.certain)
        table = self._table
        leaders = self._leaders(np.arange(max(run.study.imported, run.notes.get("asked", 0)), table.issued))
        if not any(self._changes) and run.stop_reason(run.notes.get("elapsed", 0.0)):
            if objective.note()["files"] != stored["files"]:  # the script has named other files
                self._accept(doubt=bool(run.notes.get("doubted")), extend=False)
            return
        if len(leaders) and table.duration[leaders[0]] < QUICK:
            self._leader = int(leaders[0])
        else:
            self._go_by_digests(self._changes.values)

    @property
    def _table(self) -> Table:
        return outdated.as_measured_now(self._run.table, self._run.notes.get("outdated"))

    def _leaders(self, ids: Array) -> Array:
        """The best of some rows or, with several objectives, their front. Without a feasible one, any success."""
        table, study = self._table, self._run.study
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
        changes, table = self._changes, self._table
        verdict, now = self._compare(id, measure)
        others = table.contenders(np.arange(self._run.notes.get("asked", 0), table.issued))
        others = others[(others != id) & (others >= self._run.study.imported) & (table.duration[others] < QUICK)]
        if verdict == "same" and any(changes) and len(others):  # a factor, for one, leaves a best of 0 as it is
            id = int(others[np.argsort(table.values[others, 0])[len(others) // 2]])
            verdict, now = self._compare(id, measure)
        noise = self._run.study.averages
        if verdict == "same":
            return self._accept(doubt=False)
        if verdict == "changed" and (any(changes) or not noise):
            gave = _text(self._stored(id))
            raise self._refusal(f"evaluation {id} gave {gave}, and its point now gives {_text(now)}")
        if verdict in ("random", "shifted") and not noise:
            log.warning("The objective gives other values each time at one point. Consider a run with noise=True.")
        self._go_by_digests((changes.values and not self._from_format_1) or verdict in ("shifted", "changed"))

    def _compare(self, id: int, measure: Measure) -> tuple[str, Array]:
        """A verdict: same, changed, random, shifted (random, and far from what is stored) or unknown. And a value."""
        stored, seconds = self._stored(id), 0.0
        calls: list[Array] = []
        while len(calls) < 2 or (len(calls) < _CALLS and seconds < QUICK):
            (outcomes,) = measure([id])
            if outcomes.status[0] not in (OK, FAILED):  # an outage, or an objective that cannot run twice with one id
                return "unknown", stored
            calls.append(now := self._numbers(outcomes))
            seconds += outcomes.duration[0]
            if self._equal(now, stored) and len(calls) == 1:
                return "same", now
            varies = not all(self._equal(now, each) for each in calls)
            if varies and self._within(np.mean(calls, axis=0), stored, np.std(calls, axis=0, ddof=1)):
                return "random", now
        return "shifted" if varies else "changed", now

    def _go_by_digests(self, doubt: bool) -> None:
        if self._changes.code:
            raise self._refusal(self._changes.code)
        self._accept(doubt or bool(self._run.notes.get("doubted")), extend=doubt)

    def _accept(self, doubt: bool, extend: bool = True) -> None:
        """One record holds both, so that no crash can leave the new digests without the doubt."""
        doubted = outdated.finished_rows(self._run.table) if extend else self._run.notes.get("doubted")
        self._run.note(objective=self._objective.note(), doubted=doubted if doubt else None)
        self._changes, self._leader = Changes(), None

    @property
    def settled(self) -> bool:
        """Whether the run's notes are now about this objective."""
        return not any(self._changes) and self._leader is None

    def _doubted_leaders(self) -> Array:
        if not (doubted := self._run.notes.get("doubted")):
            return np.zeros(0, np.int64)
        leaders = self._leaders(np.arange(self._run.table.issued))
        return leaders[outdated.among(leaders, doubted) & (leaders >= self._run.study.imported)]

    @property
    def seconds_needed(self) -> float:
        """About how long `before_end` would take now."""
        return float(np.nan_to_num(self._run.table.duration[self._doubted_leaders()]).max(initial=0))

    def before_end(self, measure: Measure) -> None:
        """Measure the earlier rows that still lead. If their values have changed, no other earlier row counts."""
        if not len(ids := self._doubted_leaders().tolist()):
            return
        results = measure(ids[:1])
        if results[0].status[0] == OK and self._agrees(ids[0], self._numbers(results[0])):
            return self._run.note(doubted=None)
        results += measure(ids[1:])
        if failed := [each for each in results if each.status[0] not in (OK, FAILED)]:
            raise ObjectiveError(
                f"A value that the objective uses has changed, and measuring evaluation {failed[0].ids[0]} again has "
                f"failed: {failed[0].extras['error'][0]}. Run again, or pass keep_results=True if the results "
                "still hold."
            )
        table = self._run.table
        outputs = [name for name in table.space.required_outputs if name not in table.objectives]
        measured = [
            {"id": id, "values": each.values[0], "outputs": {name: _output(each, name) for name in outputs}}
            for id, each in zip(ids, results, strict=True)
            if each.status[0] == OK
        ]
        log.warning(
            "A value that the objective uses has changed. Evaluation %d gave %s, and its point now gives %s, so the "
            "other rows from before the change stay in the table, but cannot be the best.",
            *(ids[0], _text(self._stored(ids[0])), _text(self._numbers(results[0]))),
        )
        self._run.note(outdated=self._run.notes["doubted"] | {"measured": measured}, doubted=None)

    def _agrees(self, id: int, now: Array) -> bool:
        """With noise, a point's repeats show how far one more value may lie from their mean."""
        table = self._table
        repeats = table.contenders(np.flatnonzero(table.first_id[: table.issued] == table.first_id[id]))
        repeats = repeats[outdated.among(repeats, self._run.notes["doubted"])]
        stored = np.array([self._stored(each) for each in repeats])
        return self._equal(now, self._stored(id)) or (
            len(repeats) > 2 and self._within(now, stored.mean(axis=0), stored.std(axis=0, ddof=1) * 2 / 3)
        )

    def _stored(self, id: int) -> Array:
        """A row's values, and the outputs that decide whether it is feasible."""
        table = self._table
        outputs = [table.numbers(OUTPUT + name, np.array([id]))[0] for name in table.space.required_outputs]
        return np.array([*table.values[id], *outputs])

    def _numbers(self, outcomes: Outcomes) -> Array:
        outputs = [_output(outcomes, name) for name in self._run.table.space.required_outputs]
        return np.array([*outcomes.values[0], *(math.nan if each is None else each for each in outputs)])

    def _equal(self, one: Array, other: Array) -> bool:
        """A best near 0 is the difference of larger numbers, and has their rounding."""
        table = self._run.table
        usual = np.median(np.abs(table.values[table.having(OK)]), axis=0).min()
        return bool(np.allclose(one, other, _ROUNDING, _ROUNDING**2 * usual, equal_nan=True))

    def _within(self, one: Array, other: Array, deviation: Array) -> bool:
        with np.errstate(invalid="ignore"):
            return not (abs(one - other) > _DEVIATIONS * deviation + _ROUNDING * abs(other)).any()

    def _refusal(self, change: str) -> CheckpointError:
        run = self._run
        fresh = "use a new checkpoint folder" if run.recorder else "call reset()"
        return CheckpointError(
            f"{run.path or 'This optimizer'} holds results of another objective: {change}. "
            f"If they still hold, pass keep_results=True; otherwise {fresh}."
        )


def _output(outcomes: Outcomes, name: str) -> float | None:
    return outcomes.extras.get(OUTPUT + name, [None])[0]


def _text(numbers: Array) -> str:
    return ", ".join(f"{number:.9g}" for number in numbers)
