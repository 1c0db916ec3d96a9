"""The scheduler for a method that plans steps. A paused training is a pruned row that can be made pending again."""

from __future__ import annotations

import copy
import math
from collections.abc import Set
from functools import cached_property
from typing import Any

import numpy as np

from hone_ray.codec import Array
from hone_ray.core.curves import Continuation, Curve, Metrics, reports
from hone_ray.core.spending import costs_of, steps_of
from hone_ray.core.table import OK, PENDING, PRUNED
from hone_ray.optimizers.base import Proposal, Request
from hone_ray.optimizers.costs import MODELLED, CostModel
from hone_ray.optimizers.trainings import view
from hone_ray.optimizers.trainings.view import NEW, Move, Purse, Reports, Trainings
from hone_ray.scheduler.allowance import FREE_ROWS
from hone_ray.scheduler.finals import SHARE
from hone_ray.scheduler.ledger import Counters, Untold, empty_memo
from hone_ray.scheduler.pace import Pace
from hone_ray.scheduler.scheduler import Scheduler
from hone_ray.scheduler.shard import Step
from hone_ray.space.programs import is_finite
from hone_ray.space.unit import filled

_PAUSES = 3  # that a training may still need before its end
_SLACK = 1.3  # a training is allowed so many times the seconds that its pace predicts


class TrainingScheduler(Scheduler):
    """The counters' `message` holds the budgets under which the method has said that it is done."""

    stateless: Set[int] = frozenset()  # paused rows whose states were gone when this driver began

    def begin(self, epoch: int, known: int) -> None:
        super().begin(epoch, known)
        self._idle_at: Any = None  # the table's version and rows when the method last had nothing for a free worker
        self._curves: dict[int, tuple[Any, Reports]] = {}  # by id: a curve, and its arrays
        self._finals_over = False

    @property
    def _is_done(self) -> bool:
        counters = self.counters[0]
        return counters.waiting and counters.message == self.config.budgets

    @property
    def _has_no_moves(self) -> bool:
        return self._is_done or self._idle_at == (self.table.version, self.table.finished)

    def reopen(self, ids: Array) -> None:
        super().reopen(ids)
        self.counters[0].waiting = False

    @property
    def room(self) -> int | None:
        """The method keeps to the budgets itself."""
        return super().room if self._is_done else None

    def plan(self, workers: int, demand: int, time_spent: float = 0, pace: Pace | None = None) -> list[Step]:
        table, self._time_spent = self.table, time_spent
        if self._is_done:
            issued = table.issued
            self._finals.watch_time(float(not self.budget.reserve or self.budget.room > 0))
            self._finals.hold(workers, wait=True, favourites=lambda: table.points[:0])
            self._finals_over = table.finished == table.issued == issued
        free = workers - (table.issued - table.finished)
        if self._has_no_moves or self._out or self.budget.reached or free <= 0:
            return []
        return [self._ask(free, workers, self.pauses)]

    def plan_by_hand(self, n: int, workers: int, options: dict[str, Any] | None = None) -> Step | None:
        self._time_spent = 0.0
        if self._has_no_moves:
            self.plan(0, 0)
            return None
        return self._ask(n, workers, pauses=False)

    def _ask(self, n: int, workers: int, pauses: bool) -> Step:
        counters, none = self.counters[0], self.table.points[:0]
        request = Request(n, workers, none, empty_memo(0, 0), len(self.study.problem.starts), counters.cursor)
        request.trainings, self._asked_at = self._view(pauses, workers), (self.table.version, self.table.finished)
        self._out[0] = (step := Step(0, counters.steps, None, request, None, bool(self._unsaved))), slice(0, 0)
        self._unsaved.clear()
        return step

    def _view(self, pauses: bool, workers: int) -> Trainings:
        table, last = self.table, self.config.steps_per_trial or 1
        ids = np.arange(table.issued)
        status, ended = table.status[ids], np.flatnonzero(table.status[ids] != PENDING)
        curves = [self._curve(id) for id in ids.tolist()]
        step = np.array([each.steps[-1] if len(each.steps) else 0 for each in curves], float)
        paused = table.paused(ids) & pauses
        kinds = [
            status == PENDING,
            paused,
            (status == OK) & (table.penalty[ids] < np.inf),
            (status == PRUNED) & (step > 0),
        ]
        state = np.select(kinds, [view.RUNNING, view.PAUSED, view.FINISHED, view.STOPPED], view.FAILED)
        # A running training is shown as it was when it went on, since only that state is sure to be there.
        step = np.where((status == PENDING) & (table.target[ids] > 0), np.minimum(step, table.resumed[ids]), step)
        saves = np.where(status == PENDING, table.resumed[ids] > 0, table.numbers("saved", ids) > 0)
        can_save = bool(saves.any() or table.resumed[ids].any())
        saves[list(self.stateless)] = False
        target = np.where(status == PENDING, np.where(table.target[ids] > 0, table.target[ids], last), 0)
        inherited = np.zeros(len(ids))
        inherited[list(table.schedules)] = [schedule[-1][0] for schedule in table.schedules.values()]
        told = Untold(ended, empty_memo(len(ended), 0)).told(table, slice(0, None))
        is_free = self.allowance and self.config.max_total_cost and self.allowance.spent.free_rows >= FREE_ROWS
        rows_left = 0 if self.budget.used_up or is_free else self.budget.room
        overshoot = (step - table.target[ids])[table.paused(ids)].max(initial=0)
        promised = np.minimum(target + overshoot, last) * (target > 0)
        columns = table.space.to_unit(table.points[ids]), state, step, target, saves, inherited, curves
        purses = self._purses(promised, workers)
        return Trainings(*columns, told, self.study.imported, last, pauses, can_save, rows_left, purses, overshoot)

    def _curve(self, id: int) -> Reports:
        table = self.table
        if table.status[id] != PENDING or id not in self._curves:
            curve, metrics = table.reports(id)
            if id not in self._curves or self._curves[id][0] is not curve:
                values = [value for _, _, value in reports(curve, metrics, table.objectives)]
                costs = np.array(values, float).reshape(-1, len(table.signs)) * table.signs
                steps = np.array([step for step, _ in curve[: len(costs)]], float)
                self._curves[id] = curve, Reports(steps, costs, self._excess(id, curve, metrics))
        return self._curves[id][1]

    def _excess(self, id: int, curve: Curve, metrics: Metrics) -> Array:
        """By each report's own metrics, for a method that selects in mid-training."""
        total, points = np.zeros(len(curve)), np.tile(self.table.points[id], (len(curve), 1))
        for limit in self.space.limits if self.method.shares_states and curve else ():
            rows = [{self.table.objectives[0]: at[1], **(more or {})} for at, more in zip(curve, metrics, strict=True)]
            outputs = {
                name: np.array([row[name] if is_finite(row.get(name)) else np.nan for row in rows], float)
                for name in limit.outputs
            }
            excess = np.maximum(limit.excess(self.space, points, outputs), 0)
            total += np.where([row.keys() >= outputs.keys() for row in rows] | (excess == 0), excess, np.nan)
        return total

    def _purses(self, target: Array, workers: int) -> list[Purse]:
        table, config, spent = self.table, self.config, self.allowance.spent if self.allowance else None
        ended = np.flatnonzero(table.status[: table.issued] != PENDING)
        promised = np.where(target > 0, target + table.repeated[: table.issued], 0)
        kept, steps = 1 - SHARE * self._finals.held, steps_of(self.study, table, ended)

        def prices(amounts: Array) -> tuple[Array, CostModel | None]:
            each, model = np.full(table.issued + 1, np.nan), None
            each[ended] = amounts / np.maximum(steps - table.repeated[ended], 1)
            known = self.study.imported + np.flatnonzero(np.isfinite(each[self.study.imported :]))[-MODELLED:]
            if not self.method.shares_states and len(known) and np.ptp(each[known]) > 1e-6 * each[known].max():
                model, unit = copy.copy(self._cost_model), table.space.to_unit(table.points[: table.issued])
                model.fit(unit[known], each[known])
                unknown = np.flatnonzero(np.isnan(each[:-1]))
                each[unknown] = np.maximum(model(unit[unknown]), each[known].min())
            return np.nan_to_num(each, nan=float(np.median(each[known])) if len(known) else 0.0), model

        purses = []
        if spent and config.max_total_steps:
            total = max(kept * config.max_total_steps, config.steps_per_trial or 1)
            purses.append(Purse(total - spent.steps - promised.sum(), np.ones(table.issued + 1)))
        if spent and config.max_total_cost:
            each, model = prices(costs_of(table, ended))
            purses.append(Purse(kept * config.max_total_cost - spent.cost - promised @ each[:-1], each, model=model))
        if config.max_time and config.max_time < math.inf:
            seconds = table.duration[ended]
            # Pauses and decisions take time too, which a training that is finished at the end must be left.
            beside = config.max_time * self._time_spent - np.nansum(seconds[ended >= self.study.imported]) / workers
            pauses = _PAUSES * max(beside, 0) / max(self.counters[0].steps, 1)
            left = config.max_time * (kept - self._time_spent) - pauses
            each, model = prices(_SLACK * seconds)
            purses.append(Purse(left, each, shared=False, model=model))
        return purses

    @cached_property
    def _cost_model(self) -> CostModel:
        return CostModel(self.space)

    def _admit(self, counters: Counters, proposal: Proposal, rejected: int, request: Request) -> tuple[Array, Array]:
        table, moves = self.table, proposal.moves
        counters.cursor = counters.cursor if proposal.cursor is None else proposal.cursor
        for move in moves:
            self._take(move)
        if sum(move.target > 0 for move in moves) < request.n:
            self._idle_at = self._asked_at
        counters.waiting = not moves and table.finished == table.issued and self._asked_at[1] == table.finished
        counters.message = self.config.budgets
        return np.zeros(0, np.int64), empty_memo(0, 0)

    def _take(self, move: Move) -> None:
        table, budget = self.table, self.budget
        point = None if move.unit is None else self.point_of(move)
        if move.id == NEW:
            assert point is not None
            issued = table.issued
            budget.issue(point[None])
            table.target[issued : table.issued] = move.target
            return
        ids = np.array([move.id])
        if not table.target[move.id] and table.status[move.id] == PRUNED:  # given up while the method was planning
            return
        saved = table.numbers("saved", ids)[0] > 0 and move.id not in self.stateless
        step, self.stateless = move.donor_step or table.last_steps(ids)[0] * saved, self.stateless - {move.id}
        if point is not None:
            self._curves[move.id] = self._curves[move.donor]
            budget.seen.move(move.id, table.points[move.id], point)
        self.go_on(Continuation(move.id, float(move.target), float(step), move.donor, point))
        if move.target:
            budget.ready.push(np.array([move.id]), first=True)

    def give_up(self, id: int) -> None:
        self.go_on(Continuation(id, 0.0, 0.0))

    def go_on(self, change: Continuation) -> None:
        self.table.go_on(change)
        if self.continuations is not None:
            self.continuations.append(change)

    def point_of(self, move: Move) -> Array:
        """A starting point is kept to its last digit."""
        assert move.unit is not None
        starts = self.study.problem.starts
        same = (np.nan_to_num(self.space.to_unit(starts), nan=-1) == np.nan_to_num(move.unit, nan=-1)).all(axis=1)
        return starts[same.argmax()] if same.any() else self.space.from_unit(filled(move.unit[None]))[0]

    def stop_reason(self) -> str | None:
        budget, config, table = self.budget, self.config, self.table
        if budget.reached:
            return "threshold"
        if not self._is_done:
            return None
        finals_to_come = self._finals.held and not self._finals_over and table.issued < budget.limit
        if finals_to_come or table.finished < table.issued:
            return "budget" if self.is_spent else None
        if budget.used_up and budget.room:
            return "exhausted"
        by_time = config.max_time and budget.room and not (self.allowance and self.allowance.room(0) <= 0)
        has_more = self._kind.needs_budget or table.paused(np.arange(table.issued)).any()
        return "time" if by_time and has_more else "budget"

    @property
    def exhausted(self) -> bool:
        return self.budget.used_up and self.table.issued < self.budget.limit
