"""Every row of a run, as columns indexed by evaluation id."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hone_ray.codec import Array
from hone_ray.core.curves import Continuation, Curve, Metrics, Training
from hone_ray.core.kept import Kept
from hone_ray.core.residuals import COUNT
from hone_ray.core.study import Study
from hone_ray.space import SearchSpace
from hone_ray.space.programs import is_finite

# Statuses. RAISED is a failure by an exception that may be a bug; it is shown as "failed".
# A WITHDRAWN row was barred (see `Table.barred`) before it ran. It costs no budget, and users never see it.
PENDING, OK, FAILED, RAISED, TIMEOUT, CRASHED, PRUNED, WITHDRAWN = range(8)
STATUS_NAMES = ("pending", "ok", "failed", "failed", "timeout", "crashed", "pruned", "withdrawn")
# In the finals of a noisy run (see ranking.py): a leader's repeat, and the first row of the method's favourite.
FINAL, FAVOURITE = 1, 2
OUTPUT = "output:"  # the prefix of an output's key among the extras
STOPPED = "stopped"  # the key of the extra that marks the rows which were stopped by request
UNMEASURED = 1e300  # the penalty of a limit that cannot be computed: the worst short of a failure


@dataclass(slots=True)
class Outcomes:
    """What n evaluations gave."""

    ids: Array  # (n,)
    values: Array  # (n, objectives) in the user's sign; NaN for a failure
    status: Array  # (n,)
    start: Array  # (n,) seconds since the epoch
    duration: Array  # (n,) seconds
    worker: str = ""
    # By key, such as "error", "curve" or an output's: an item for each row, which is None if the row has none.
    extras: dict[str, list[Any]] = field(default_factory=dict)
    traceback: str = ""  # of the last row that raised
    objects: dict[int, dict[str, Kept]] = field(default_factory=dict)  # by id: outputs that are stored as labels

    def __getitem__(self, rows: Array) -> Outcomes:
        extras = {key: [column[i] for i in rows.tolist()] for key, column in self.extras.items()}
        arrays = (self.ids, self.values, self.status, self.start, self.duration)
        ids, values, status, start, duration = (array[rows] for array in arrays)
        return Outcomes(ids, values, status, start, duration, self.worker, extras, self.traceback, self.objects)


class Table:
    """A row is issued with its point, and finished later with its outcome. Only the first `issued` rows are in use."""

    _COLUMNS = ("points", "contexts", "first_id", "final", "values", "status", "start", "duration", "worker", "penalty")
    STEP_COLUMNS = ("target", "resumed", "repeated")

    def __init__(self, study: Study) -> None:
        problem = study.problem
        self.space = problem.space
        self.objectives = list(study.config.signs)
        self._full = study.config.steps_per_trial or 0
        self.signs = np.array(list(study.config.signs.values()))
        self.issued = self.finished = self.reopenings = 0
        self._residuals = 0  # the most that a successful row has given
        self.results = 0  # that have come in, also for rows that have gone on since
        self.version = 0  # rises whenever a finished row changes
        self.order = np.zeros(0, np.int64)  # see `finished_ids`
        self.points = np.zeros((0, self.space.dimension))
        self.contexts = np.zeros((0, problem.context_size))
        self.first_id = np.zeros(0, np.int64)  # the first row with the same point
        self.final = np.zeros(0, np.int8)  # 0, FINAL or FAVOURITE
        self.values = np.zeros((0, len(self.signs)))
        self.status = np.zeros(0, np.int8)
        self.start, self.duration = np.zeros(0), np.zeros(0)
        self.worker = np.zeros(0, np.int32)  # a number in `workers`
        self.penalty = np.zeros(0)  # 0 if the row succeeded within the limits, inf if it failed; see `Told`
        self.target = np.zeros(0)  # the step at which it is to pause; 0 for none
        self.resumed = np.zeros(0)  # the step from which it last went on after a pause
        self.repeated = np.zeros(0)  # the steps that it has trained beyond those of its curve
        self.schedules: dict[int, list[tuple[float, Array]]] = {}  # by id: each point, and the step after which it held
        self.workers: dict[str, int] = {}
        self.extras: dict[str, Array] = {}
        self.trainings: dict[int, Training] = {}  # by id; any thread may change it, so read it through `under_way`
        self.moves: list[int] = []  # the ids that `move` was called with, in turn
        self.moved: set[int] = set()  # the same: the rows whose points are not the method's
        self.barred = np.zeros(0, np.int64)  # ids that are outdated, or break a rule that was looser in format 1

    @property
    def finished_ids(self) -> Array:
        """In the order in which the rows finished."""
        return self.order[: self.finished]

    def reserve(self, rows: int) -> None:
        if rows > len(self.status):
            for name in (*self._COLUMNS, *self.STEP_COLUMNS, "order"):
                old = getattr(self, name)
                new = np.zeros((rows, *old.shape[1:]), old.dtype)
                new[: self.issued] = old[: self.issued]
                setattr(self, name, new)
            self.extras = {
                key: np.concatenate([old, np.empty(rows - len(old), object)]) for key, old in self.extras.items()
            }

    def issue(
        self, points: Array, contexts: Array | None = None, first_id: Array | None = None, final: Any = None
    ) -> Array:
        """Add pending rows and return their ids."""
        first, end = self.issued, self.issued + len(points)
        if end > len(self.status):
            self.reserve(max(end, 2 * first, 64))
        ids = np.arange(first, end)
        self.points[first:end] = points
        self.first_id[first:end] = ids if first_id is None else first_id
        if contexts is not None:
            self.contexts[first:end] = contexts
        if final is not None:
            self.final[first:end] = final
        self.issued = end
        return ids

    def move(self, id: int, point: Array) -> None:
        """Give a pending row a point that the user has chosen."""
        left_behind = np.flatnonzero(self.first_id[id + 1 : self.issued] == id) + id + 1
        self.first_id[left_behind] = left_behind[:1]
        self.points[id] = point
        alike = self.rows_at(point)
        self.first_id[alike] = alike[0]
        self.moves.append(id)
        self.moved.add(id)

    def drop_from(self, id: int) -> None:
        """Forget the last rows, which are pending."""
        for name in (*self._COLUMNS, *self.STEP_COLUMNS):
            getattr(self, name)[id : self.issued] = 0
        self.issued = id

    def finish(self, outcomes: Outcomes) -> None:
        """Fill in pending rows."""
        ids, status = outcomes.ids, outcomes.status
        self.values[ids], self.status[ids] = outcomes.values, status
        self.start[ids], self.duration[ids] = outcomes.start, outcomes.duration
        self.worker[ids] = self.workers.setdefault(outcomes.worker, len(self.workers))
        for key, column in outcomes.extras.items():
            if key not in self.extras:
                self.extras[key] = np.empty(len(self.status), object)
            self.extras[key][ids] = np.fromiter(column, object, len(column))
        all_ok = status.tobytes().count(OK) == len(ids)  # faster than numpy for a few rows
        if not all_ok or self.space.limits or len(self.barred) or self.version:
            self.penalty[ids] = self._penalty(ids, status)
        self.order[self.finished : self.finished + len(ids)] = ids
        self.finished += len(ids)
        self.results += len(ids)
        if COUNT in outcomes.extras:
            self._fail_short_residuals(ids)
        if self.trainings:
            self.under_way()

    def _fail_short_residuals(self, ids: Array) -> None:
        """A solver that stops early gives fewer residuals, whose small sum must not pass for a good fit."""
        before = self._residuals
        self._residuals = most = int(np.fmax.reduce(self.numbers(COUNT, ids[self.status[ids] == OK]), initial=before))
        if 0 < before < most:
            ids, self.version = self.finished_ids, self.version + 1
        for id in ids[(self.status[ids] == OK) & (self.numbers(COUNT, ids) < most)].tolist():
            self.status[id], self.values[id], self.penalty[id] = FAILED, np.nan, np.inf
            self.extras.setdefault("error", np.empty(len(self.status), object))[id] = (
                f"it gave {self.extras[COUNT][id]:,} residuals, and another point {most:,}. "
                "Every point must give the same number"
            )

    def under_way(self) -> dict[int, Training]:
        """The pending rows that are running or have a saved state. It forgets those that have finished."""
        trainings = self.trainings.copy()
        for id in [id for id in trainings if self.status[id] != PENDING]:
            self.trainings.pop(id, None)
            del trainings[id]
        return trainings

    def _penalty(self, ids: Array, status: Array) -> Array:
        penalty = np.where(status == OK, 0.0, np.inf)
        if self.space.limits:
            with np.errstate(over="ignore"):
                penalty += np.fmin(np.maximum(self.excess(ids), 0).sum(axis=1), UNMEASURED)
        for row in np.flatnonzero(status == PRUNED).tolist():  # the further it got, the better
            if curve := "curve" in self.extras and self.extras["curve"][ids[row]]:
                penalty[row] = 1 / (2 + curve[-1][0])
        if len(self.barred):  # methods take them as failures, and so never search from them
            penalty[np.isin(ids, self.barred)] = np.inf
        return penalty

    def judge_by(self, space: SearchSpace, barred: Array) -> None:
        """Judge the finished rows again, by a space with the same columns and stricter rules."""
        self.space, self.barred = space, barred
        ids = self.finished_ids
        self.penalty[ids] = self._penalty(ids, self.status[ids])

    def evaluated(self, ids: Array) -> Array:
        """Finished rows without those that were withdrawn."""
        return ids[self.status[ids] != WITHDRAWN] if len(self.barred) else ids

    def contenders(self, ids: Array) -> Array:
        """The rows that succeeded and are not barred."""
        ids = ids[self.status[ids] == OK]
        return ids[~np.isin(ids, self.barred)] if len(self.barred) else ids

    def reopen(self, ids: Array) -> None:
        """Make finished rows pending again. Results that were handed out earlier keep their own `order`."""
        self.status[ids] = PENDING  # their penalties stay, since a replay needs them
        self.reopenings += 1
        self._unfinish(ids)

    def paused(self, ids: Array) -> Array:
        """(n,) which rows are pruned only for now."""
        paused = (self.status[ids] == PRUNED) & (self.target[ids] > 0)
        last = self.last_steps(ids[paused])  # an objective that prunes itself does so before its target
        paused[paused] = (last >= self.target[ids[paused]]) & (last < self._full)
        return paused

    def can_stop(self, id: int) -> bool:
        """Whether a row has yet to end for good."""
        return bool(self.status[id] == PENDING or self.paused(np.array([id]))[0])

    def last_steps(self, ids: Array) -> Array:
        """(n,) of finished rows; 0 for those without a report."""
        curves = self.extras["curve"][ids] if "curve" in self.extras else [None] * len(ids)
        return np.array([curve[-1][0] if curve else 0 for curve in curves], float)

    def reports(self, id: int) -> tuple[Curve, Metrics]:
        """Of a finished row."""
        curve, metrics = (self.extras[key][id] if key in self.extras else None for key in ("curve", "metrics"))
        return curve or [], metrics or [None] * len(curve or ())

    def go_on(self, change: Continuation) -> None:
        id, step = change.id, change.step
        self.target[id], self.version = change.target, self.version + 1
        if self.status[id] == PENDING:  # it has lost its state, so all its steps will be trained with its present point
            self.resumed[id] = 0
            self.schedules.pop(id, None)
            self.trainings.pop(id, None)
            return
        if not change.target:
            return
        curve, metrics = self.reports(id)
        self.resumed[id], self.repeated[id] = step, self.repeated[id] + curve[-1][0] - step
        if change.donor >= 0:
            earlier = self.schedules.get(change.donor) or [(0.0, self.points[change.donor].copy())]
            self.schedules[id] = [*(each for each in earlier if each[0] < step), (step, change.point)]
            self.points[id] = change.point
        elif step:
            self.trainings[id] = Training(self.start[id], None, curve[:], metrics[:])
        self.status[id] = PENDING
        self._unfinish(np.array([id]))

    def _unfinish(self, ids: Array) -> None:
        self.version += 1
        for column in self.extras.values():
            column[ids] = None
        kept = self.finished_ids[self.status[self.finished_ids] != PENDING]
        self.order = np.concatenate([kept, np.zeros(len(self.order) - len(kept), np.int64)])
        self.finished = len(kept)

    def rows_at(self, point: Array) -> Array:
        """The ids of the rows with this point. NaN matches anything, as the other values decide what is off."""
        return np.flatnonzero(((self.points[: self.issued] == point) | np.isnan(point)).all(axis=1))

    def having(self, status: int) -> Array:
        """The ids of the rows with a status."""
        return np.flatnonzero(self.status[: self.issued] == status)

    def numbers(self, key: str, ids: Array) -> Array:
        """An extra column as floats, NaN where it holds no number."""
        if key not in self.extras:
            return np.full(len(ids), np.nan)
        return np.array([v if type(v) is float or is_finite(v) else np.nan for v in self.extras[key][ids]], float)

    def measured(self, name: str, ids: Array) -> Array:
        """(n,) an objective or an output, NaN where a row has no number for it."""
        is_objective = name in self.objectives
        return self.values[ids, self.objectives.index(name)] if is_objective else self.numbers(OUTPUT + name, ids)

    def excess(self, ids: Array) -> Array:
        """(n, limits) how far rows are beyond each limit on outputs; NaN unless they succeeded."""
        limits, points = self.space.limits, self.points[ids]
        outputs = {name: self.measured(name, ids) for limit in limits for name in limit.outputs}
        excess = np.array([limit.excess(self.space, points, outputs) for limit in limits]).T
        excess[self.status[ids] != OK] = np.nan
        return excess
