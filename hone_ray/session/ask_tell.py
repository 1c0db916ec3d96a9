"""A run whose points are evaluated by the caller: ask and tell."""

from __future__ import annotations

import math
import operator
import time
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np

from hone_ray.codec import Array
from hone_ray.core.table import FAILED, PENDING, WITHDRAWN
from hone_ray.errors import ExhaustedSearchSpaceError
from hone_ray.executors.answers import Answer, ChunkResults, in_full, interpret
from hone_ray.executors.trial import seeds
from hone_ray.session.session import Run


@dataclass(frozen=True, eq=False)
class Trial:
    """A point that has been handed out. If `params` is edited before `tell`, the row gets the new values."""

    id: int
    params: dict[str, Any]
    seed: int
    context: Array | None = None
    key: int = field(default=0, repr=False)  # tells it from another run's trial with the same id
    asked: dict[str, Any] = field(default_factory=dict, repr=False)  # `params` as it was handed out


def trials_of(run: Run, ids: Array) -> list[Trial]:
    table, points = run.table, run.table.points[ids]
    contexts = list(table.contexts[ids]) if run.scheduler.method.contextual else [None] * len(ids)
    params = table.space.decode(points)
    columns = ids.tolist(), params, seeds(run.study.problem.seed, ids).tolist(), contexts
    return list(map(Trial, *columns, map(zlib.crc32, points), map(dict, params)))


class AskTell:
    """Hands out a run's rows in the order of their ids, and takes their results. The note "asked" is the next id."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._outputs = run.table.space.required_outputs
        self._asked_at = dict.fromkeys(self._out().tolist(), math.nan)  # the time is not stored
        self._zero = time.monotonic() - run.notes.get("elapsed", 0.0)
        with run.lock:
            run.scheduler.rows.requeue(run.notes.get("asked", 0))
            run.scheduler.apply()  # replies that waited for their turn

    def stop_reason(self) -> str | None:
        return self.run.stop_reason(time.monotonic() - self._zero)

    def ask(self, n: int, contexts: Array | None, options: dict[str, Any] | None) -> list[Trial]:
        run, scheduler, table = self.run, self.run.scheduler, self.run.table
        first = table.issued - scheduler.rows.ready.count
        if contexts is not None:
            scheduler.contexts = lambda count, _: contexts[table.issued - first :][:count]
        while scheduler.rows.ready.count < n and not self.stop_reason():
            issued = table.issued
            with run.lock:
                step = scheduler.plan_by_hand(n - scheduler.rows.ready.count, n + len(self._asked_at), options)
            if step:
                run.whole = False
                reply = scheduler.shards[step.shard].step(step)
                run.whole = True
                with run.lock:
                    scheduler.apply(reply)
            elif table.issued == issued:
                break
        ids = scheduler.rows.ready.take(0 if self.stop_reason() else n)
        owed = self._asked_at and not scheduler.method.lists_space
        if (
            not len(ids)
            and scheduler.method.fills_in
            and scheduler.dry
            and table.issued < scheduler.rows.limit
            and not owed
        ):
            raise ExhaustedSearchSpaceError(
                "Every point of the search space has been handed out. reset() starts again."
            )
        self._asked_at.update(dict.fromkeys(ids.tolist(), time.time()))
        self._commit(asked=max(run.notes.get("asked", 0), int(ids.max(initial=-1)) + 1))
        return trials_of(self.run, ids)

    @property
    def pending(self) -> list[Trial]:
        return trials_of(self.run, np.array(sorted(self._asked_at), np.int64))

    def _out(self) -> Array:
        ids = self.run.table.having(PENDING)
        return ids[ids < self.run.notes.get("asked", 0)]

    def tell(self, trial: Any, value: Any, variance: float | None, failed: bool) -> None:
        run, table = self.run, self.run.table
        id = self._id_of(trial) if type(trial) is Trial or not isinstance(trial, Mapping) else self._id_with(trial)
        if id is None:
            return
        if failed == (value is not None):
            raise ValueError("tell takes either a value or failed=True.")
        answer: Answer = (
            (FAILED, None, {"error": "told as failed"}) if failed else interpret(value, table.objectives, self._outputs)
        )
        if variance is not None:
            if not isinstance(variance, Real) or not 0 <= variance < math.inf:
                raise ValueError(f"variance must be a finite number of 0 or more, not {variance!r}.")
            status, values, extras = in_full(answer)
            answer = status, values, {**extras, "variance": float(variance)}
        point = self._edited_point(trial) if type(trial) is Trial else None
        if table.status[id] == WITHDRAWN:  # it was handed out before its rule became strict
            run.readmit(id)
        results = ChunkResults([answer], [self._asked_at.pop(id, math.nan), time.time()])
        outcomes = results.outcomes(np.array([id]), len(table.objectives))
        assert outcomes
        with run.lock:
            if point is not None:
                run.scheduler.rows.move(id, point)
            run.scheduler.rows.record(outcomes)
        self._commit()

    def _edited_point(self, trial: Trial) -> Array | None:
        """Keys that were removed or added do not count: scripts do that on the way to a model's arguments."""
        params, space = trial.params, self.run.table.space
        if len(params) == len(trial.asked) and all(map(operator.is_, params.values(), trial.asked.values())):
            return None
        try:
            point = space.encode(trial.asked | {name: params[name] for name in space.names if name in params})
            if not space.feasible(point[None])[0]:
                raise ValueError("It breaks a constraint.")
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The params of trial {trial.id} were edited to a point outside the space. {error} "
                f"To record the point that was asked for, tell the id {trial.id}."
            ) from None
        return None if np.array_equal(point, self.run.table.points[trial.id], equal_nan=True) else point

    def _id_of(self, trial: Any) -> int:
        table, id = self.run.table, trial.id if isinstance(trial, Trial) else trial
        if isinstance(trial, list):
            raise TypeError("ask gives a list of trials. Tell each of them in a call of its own.")
        if not isinstance(id, Integral) or not 0 <= int(id) < self.run.notes.get("asked", 0):
            raise ValueError(f"No trial with the id {id!r} has been handed out.")
        if isinstance(trial, Trial) and trial.key != zlib.crc32(table.points[trial.id]) and id not in table.moved:
            raise ValueError(f"{trial} belongs to another run: trial {id} of this one has other parameters.")
        if table.status[int(id)] not in (PENDING, WITHDRAWN):
            raise ValueError(f"Trial {id} has already been told.")
        return int(id)

    def _id_with(self, params: Mapping[str, Any]) -> int | None:
        """None for a repeat from a space that is used up, whose first result stands."""
        table = self.run.table
        point = table.space.encode(params)
        id = next((id for id in self._asked_at if np.array_equal(table.points[id], point, equal_nan=True)), None)
        if id is None and not self.run.scheduler.rows.used_up:
            raise ValueError(f"No pending trial has the parameters {params!r:.200}.")
        return id

    def _commit(self, **notes: Any) -> None:
        self.run.note(elapsed=time.monotonic() - self._zero, stop_reason=self.stop_reason(), **notes)
        self.run.commit()
