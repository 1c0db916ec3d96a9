"""A run whose points are evaluated by the caller: ask and tell."""

from __future__ import annotations

import contextlib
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
from hone_ray.executors.answers import Answer, ChunkResults, in_full, interpret
from hone_ray.executors.trial import seeds
from hone_ray.session.options import required_outputs
from hone_ray.session.session import Session
from hone_ray.session.steering import take_requests
from hone_ray.space.starts import check_feasible


@dataclass(frozen=True, eq=False)
class Trial:
    """A point that `ask` has handed out.

    Attributes:
        id: its index in `result.df`.
        params: its parameters. If you edit them before `tell`, the row gets the new values.
        seed: a seed for its evaluation.
        context: in a contextual search, the context to evaluate it in.
    """

    id: int
    params: dict[str, Any]
    seed: int
    context: Array | None = None
    key: int = field(default=0, repr=False)  # tells it from another run's trial with the same id
    asked: dict[str, Any] = field(default_factory=dict, repr=False)  # `params` as it was handed out


def trials_of(session: Session, ids: Array) -> list[Trial]:
    table, points = session.table, session.table.points[ids]
    contexts = list(table.contexts[ids]) if session.scheduler.method.contextual else [None] * len(ids)
    params = table.space.decode(points)
    columns = ids.tolist(), params, seeds(session.study.problem.seed, ids).tolist(), contexts
    return list(map(Trial, *columns, map(zlib.crc32, points), map(_copy, params)))


def _copy(params: dict[str, Any]) -> dict[str, Any]:
    """The lists of `choose_n` can be edited in place."""
    if list not in map(type, params.values()):
        return dict(params)
    return {name: value[:] if type(value) is list else value for name, value in params.items()}


class AskTell:
    """A session's client that hands out rows in the order of their ids. The note "asked" is the next id."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._outputs = required_outputs(session.table.space, session.config)
        pending = session.table.having(PENDING)
        out = pending[pending < session.notes.get("asked", 0)]
        self._asked_at = dict.fromkeys(out.tolist(), math.nan)  # the time is not stored
        session.serve(time.monotonic, by_hand=True)

    def take_requests(self) -> None:
        for id in take_requests(self.session).stopped if self.session.has_requests else ():
            self._asked_at.pop(id, None)

    def ask(self, n: int, contexts: Array | None, options: dict[str, Any] | None) -> list[Trial]:
        self.take_requests()
        ids = self.session.ask(n, len(self._asked_at), contexts, options)
        self._asked_at.update(dict.fromkeys(ids.tolist(), time.time()))
        self._commit(asked=max(self.session.notes.get("asked", 0), int(ids.max(initial=-1)) + 1))
        return trials_of(self.session, ids)

    @property
    def pending(self) -> list[Trial]:
        return trials_of(self.session, np.array(sorted(self._asked_at), np.int64))

    def tell(self, trial: Any, value: Any, variance: float | None, failed: bool) -> None:
        is_point = type(trial) is not Trial and isinstance(trial, Mapping)
        point = self.session.table.space.encode(trial) if is_point else None
        id = self._id_of(trial) if point is None else self._pending_at(point)
        if failed == (value is not None):
            raise ValueError("tell takes either a value or failed=True.")
        answer = self.answer(value, variance)
        if id is None and point is not None and not self._is_new(point):
            return
        self._record(id, self._edited_point(trial) if type(trial) is Trial else point if id is None else None, answer)
        self._commit()

    def answer(self, value: Any, variance: float | None) -> Answer:
        """What a value comes to. None is a failure."""
        objectives = self.session.table.objectives
        failure: Answer = FAILED, None, {"error": "told as failed"}
        answer = failure if value is None else interpret(value, objectives, self._outputs)
        if variance is None:
            return answer
        if not isinstance(variance, Real) or not 0 <= variance < math.inf:
            raise ValueError(f"variance must be a finite number of 0 or more, not {variance!r}.")
        status, values, extras = in_full(answer)
        return status, values, {**extras, "variance": float(variance)}

    def tell_all(self, told: list[tuple[int | None, Array | None, Answer]]) -> None:
        """Take rows as `_record` does. Those that have finished already are corrected."""
        session = self.session
        ids = np.array([id for id, _, _ in told if id is not None], np.int64)
        if len(wrong := ids[~np.isin(session.table.status[ids], (PENDING, WITHDRAWN))]):
            session.take_back(wrong)
        with session.locked():
            for each in told:
                self._record(*each)
            if len(wrong):
                session.reconsider()
                session.serve(time.monotonic, by_hand=True)
            self._commit()

    def _record(self, id: int | None, point: Array | None, answer: Answer) -> None:
        """A row's result, and its point if that is another than was asked for. With no id, it gets a new row."""
        session, table = self.session, self.session.table
        if id is not None and table.status[id] == WITHDRAWN:  # it was handed out before its rule became strict
            session.reopen(np.array([id]), barred_too=True)
        with session.locked():
            if id is None:
                assert point is not None
                id, point = session.add(point, in_any_case=True), None
                assert id is not None
                session.withhold(id)
            results = ChunkResults([answer], [self._asked_at.pop(id, math.nan), time.time()])
            outcomes = results.outcomes(np.array([id]), len(table.objectives))
            assert outcomes
            session.tell(outcomes, point)

    def _edited_point(self, trial: Trial) -> Array | None:
        """Keys that were removed or added do not count: scripts do that on the way to a model's arguments."""
        params, space = trial.params, self.session.table.space
        if len(params) == len(trial.asked) and all(map(operator.is_, params.values(), trial.asked.values())):
            return None
        try:
            point = self._encode(trial)
            if not space.feasible(point[None])[0]:
                raise ValueError("It breaks a constraint.")
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The params of trial {trial.id} were edited to a point outside the space. {error} "
                f"To record the point that was asked for, tell the id {trial.id}."
            ) from None
        return None if np.array_equal(point, self.session.table.points[trial.id], equal_nan=True) else point

    def _encode(self, trial: Trial) -> Array:
        """An objective may edit the list that a choice or a fixed value is, and may have removed a key."""
        space, params = self.session.table.space, dict(trial.asked)
        for name in filter(trial.params.__contains__, space.names):
            if type(params.get(name)) is not list or getattr(space[name], "choose_n", None):
                params[name] = trial.params[name]
        with contextlib.suppress(ValueError):  # an edit has switched off what was removed
            return space.encode({name: value for name, value in params.items() if name in trial.params})
        return space.encode(params)

    def _id_of(self, trial: Any) -> int:
        table, id = self.session.table, trial.id if isinstance(trial, Trial) else trial
        if isinstance(trial, list):
            raise TypeError("ask gives a list of trials. Tell each of them in a call of its own.")
        if not isinstance(id, Integral) or not 0 <= int(id) < self.session.notes.get("asked", 0):
            raise ValueError(f"No trial with the id {id!r} has been handed out.")
        if isinstance(trial, Trial) and trial.key != zlib.crc32(table.points[trial.id]) and id not in table.moved:
            raise ValueError(f"{trial} belongs to another run: trial {id} of this one has other parameters.")
        if table.status[int(id)] not in (PENDING, WITHDRAWN):
            raise ValueError(f"Trial {id} has already been told.")
        return int(id)

    def _pending_at(self, point: Array) -> int | None:
        points = self.session.table.points
        return next((id for id in self._asked_at if np.array_equal(points[id], point, equal_nan=True)), None)

    def _is_new(self, point: Array) -> bool:
        """Whether a point that is not out gets a row. Of a repeat from a space that is used up, the first stands."""
        session = self.session
        if session.scheduler.method.contextual:
            raise ValueError("No pending trial has these parameters, and a contextual run takes no others.")
        check_feasible(point, session.table.space)
        known = session.scheduler.budget.seen.first_id(point)
        if known is None or session.table.status[known] == PENDING or session.study.averages:
            return True
        if not session.scheduler.budget.used_up:
            raise ValueError(f"This point has already been told, as trial {known}. To repeat points, set noise=True.")
        return False

    def _commit(self, **notes: Any) -> None:
        self.session.commit(elapsed=self.session.elapsed, stop_reason=self.session.stop_reason(), **notes)
