"""The one place that calls the objective."""

from __future__ import annotations

import contextlib
import math
import os
import socket
import time
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hone_ray import codec
from hone_ray.codec import Array
from hone_ray.errors import EvaluationFailed
from hone_ray.executors.base import Chunk, Job, Judge
from hone_ray.executors.trial import Pruned, RunningTrial, seeds
from hone_ray.journal.table import FAILED, OK, OUTPUT, PRUNED, RAISED, Outcomes
from hone_ray.space import ChoiceParameter, RangeParameter

HAND_BACK = 0.25  # seconds after which a chunk starts no more rows
_PLAIN = (float, int, str, bool, type(None))
_HOST = socket.gethostname()

# A row's answer is a finite float for a plain success, and otherwise (status, values, extras).
Answer = float | tuple[int, list[float] | None, dict[str, Any]]


@dataclass(slots=True)
class Tally:
    """The answers of a chunk so far. `stamps` holds the time of its start and of each answer."""

    answers: list[Answer] = field(default_factory=list)
    stamps: list[float] = field(default_factory=list)

    def outcomes(self, ids: Array, objectives: int, worker: str | None = None) -> Outcomes | None:
        n = min(len(self.answers), len(self.stamps) - 1)
        if n <= 0:
            return None
        answers, stamps = self.answers[:n], np.array(self.stamps[: n + 1])
        status = np.frombuffer(bytearray([OK]) * n, np.int8)
        timing = stamps[:-1], stamps[1:] - stamps[:-1], worker or worker_name()
        if tuple not in map(type, answers):
            return Outcomes(ids[:n], np.array(answers)[:, None], status, *timing)
        outcomes = Outcomes(ids[:n], np.full((n, objectives), np.nan), status, *timing)
        for row, answer in enumerate(answers):
            status[row], values, extras = in_full(answer)
            if values:
                outcomes.values[row] = values
            for key, item in extras.items():
                if key == "traceback":
                    outcomes.traceback = item
                else:
                    (outcomes.extras.get(key) or outcomes.extras.setdefault(key, [None] * n))[row] = item
        return outcomes


def in_full(answer: Answer) -> tuple[int, list[float] | None, dict[str, Any]]:
    """Any answer as (status, values, extras)."""
    return answer if isinstance(answer, tuple) else (OK, [answer], {})


def worker_name(pid: int | None = None) -> str:
    return f"{_HOST}:{pid or os.getpid()}"


def evaluate(
    job: Job, chunk: Chunk, tally: Tally, judge: Judge | None = None, limit: float = HAND_BACK
) -> Outcomes | None:
    """Evaluate the first rows of a chunk, at least one. The rest are left after `limit` seconds."""
    if job.vectorized:
        return _evaluate_together(job, chunk, tally)
    rows = job.space.decode(chunk.points)
    if chunk.contexts is not None:
        for params, context in zip(rows, chunk.contexts.copy(), strict=True):
            params["context"] = context
    if job.takes_trial:
        for row, (id, seed) in enumerate(zip(chunk.ids.tolist(), seeds(job.seed, chunk.ids).tolist(), strict=True)):
            rows[row]["trial"] = RunningTrial(id, seed, None if chunk.final is not None and chunk.final[row] else judge)
    objective, clock, add_answer, add_stamp = job.objective, time.time, tally.answers.append, tally.stamps.append
    bare = len(job.objectives) == 1 and not (job.outputs or job.takes_trial or job.target)
    now = clock()
    add_stamp(now)
    deadline, after_raise = now + limit, 0
    for params in rows:
        try:
            answer = objective(**params)
            if not (bare and type(answer) is float and answer - answer == 0):
                answer = _with_curve(interpret(answer, job.objectives, job.outputs), params, job)
                if job.target and _reaches(answer, *job.target):
                    deadline = 0
        except (Exception, SystemExit, Pruned) as error:
            answer = _with_curve(_failure(error), params, job)
            if isinstance(answer, tuple) and answer[0] == RAISED:
                if job.stops_at_error or after_raise == len(tally.answers):  # a bug or an outage? The driver must look.
                    deadline = 0
                after_raise = len(tally.answers) + 1
        add_answer(answer)
        now = clock()
        add_stamp(now)
        if now > deadline:
            break
    return tally.outcomes(chunk.ids, len(job.objectives))


def interpret(returned: Any, objectives: list[str], outputs: list[str]) -> Answer:
    """The answer for what an objective returned. Raises TypeError if that is not what the run needs."""
    extras = {}
    if len(objectives) > 1 and isinstance(returned, tuple | list) and len(returned) == len(objectives):
        returned = dict(zip(objectives, returned, strict=True))
    if type(returned) is dict or isinstance(returned, Mapping):
        for name in objectives + outputs:
            if name not in returned:
                raise TypeError(f"The objective returned a dict without {name!r}; it holds {list(returned)}.")
        values = [_number(returned[name], name) for name in objectives]
        for name, item in returned.items():
            if name not in objectives:
                plain = item if type(item) in _PLAIN else _plain(item)
                extras[f"{OUTPUT}{name}"] = _number(item, name) if name in outputs else plain
    elif len({*objectives, *outputs}) > 1:
        raise TypeError(f"The objective returned {returned!r:.80}, and must return a dict with {objectives + outputs}.")
    else:
        values = [_number(returned, objectives[0])]
    for name, value in zip(objectives, values, strict=True):
        if not math.isfinite(value):
            return FAILED, None, {**extras, "error": f"{name} is {value}"}
    return (OK, values, extras) if extras or len(values) > 1 else values[0]


def _plain(output: Any) -> Any:
    """An output as it will be stored. A Series or a tensor of numbers becomes an array."""
    if hasattr(output, "__array__") and not isinstance(output, np.generic):
        with contextlib.suppress(TypeError, RuntimeError):  # a tensor that is on a GPU, or has a gradient
            array = np.asarray(output)
            output = array[()] if array.dtype != object else output
    return codec.decode(codec.encode(output, labels=True))


def _number(value: Any, name: str) -> float:
    if isinstance(value, float):
        return float(value)
    if (
        hasattr(value, "__float__")
        and not isinstance(value, str | complex | np.complexfloating)
        and np.size(value) == 1
    ):
        return math.nan if np.ma.is_masked(value) else float(value.item() if isinstance(value, np.ndarray) else value)
    hint = " Is a return statement missing?" if value is None else ""
    raise TypeError(
        f"The objective gave {value!r:.80} (a {type(value).__name__}) as {name!r}, which must be a number.{hint}"
    )


def _failure(error: BaseException) -> Answer:
    if isinstance(error, Pruned):
        return PRUNED, None, {}
    reason = "".join(traceback.format_exception_only(error)).strip()
    if isinstance(error, EvaluationFailed):
        return FAILED, None, {"error": reason.removeprefix("hone_ray.errors.")}
    inner = error.__traceback__ and error.__traceback__.tb_next
    return RAISED, None, {"error": reason, "traceback": "".join(traceback.format_exception(type(error), error, inner))}


def _with_curve(answer: Answer, params: dict[str, Any], job: Job) -> Answer:
    if not (job.takes_trial and (curve := params["trial"].curve)):
        return answer
    status, values, extras = in_full(answer)
    if params["trial"].pruned:  # whatever the objective made of the exception
        status, extras = PRUNED, {}
    if status == PRUNED and not math.isfinite(curve[-1][1]):
        return FAILED, None, {"error": f"it reported {curve[-1][1]}", "curve": curve}
    return status, [curve[-1][1]] if status == PRUNED else values, {**extras, "curve": curve}


def _reaches(answer: Answer, sign: float, cost: float) -> bool:
    values = in_full(answer)[1]
    return bool(values and sign * values[0] <= cost)


def _evaluate_together(job: Job, chunk: Chunk, tally: Tally) -> Outcomes | None:
    """One call, for the rows that have the same parameters on as the first. If it raises, for half as many."""
    rows = np.arange(len(chunk.ids))
    for name in job.space.tests:
        on = job.space.is_on(name, chunk.points[rows])
        rows = rows[on == on[0]]
    while True:
        began = time.time()
        tally.stamps.append(began)
        try:
            answers = _split(job.objective(**_arrays(job, chunk, rows)), len(rows), job)
        except (Exception, SystemExit) as error:
            if len(rows) > 1:
                rows = rows[: len(rows) // 2]
                continue
            answers = [_failure(error)]
        stamps = np.linspace(began, time.time(), len(rows) + 1).tolist()
        return Tally(answers, stamps).outcomes(chunk.ids[rows], len(job.objectives))


def _arrays(job: Job, chunk: Chunk, rows: Array) -> dict[str, Any]:
    space, points = job.space, chunk.points[rows]
    arguments: dict[str, Any] = {}
    for parameter in space:
        name = parameter.name
        if not space.is_on(name, points[:1])[0]:
            continue
        if isinstance(parameter, RangeParameter):
            arguments[name] = space.numbers(name, points).astype(int if parameter.integer else float)
        else:
            values = space.values(name, points)
            kinds = set(map(type, parameter.choices if isinstance(parameter, ChoiceParameter) else values))
            plain = len(kinds) == 1 and kinds < set(_PLAIN)
            arguments[name] = np.array(values) if plain else np.fromiter(values, object)
    if chunk.contexts is not None:
        arguments["context"] = chunk.contexts[rows]
    if job.takes_trial:
        arguments["trial"] = RunningTrial(chunk.ids[rows], seeds(job.seed, chunk.ids[rows]))
    return arguments


def _split(returned: Any, n: int, job: Job) -> list[Answer]:
    def listed(column: Any) -> list[Any]:
        array = np.asarray(column)
        if array.shape[:1] != (n,):
            raise TypeError(
                f"A vectorized objective that gets {n} rows must return {n} values, not shape {array.shape}."
            )
        return array.tolist()

    if isinstance(returned, tuple) and len(returned) == len(job.objectives) > 1:  # a column each, even if there are n
        returned = dict(zip(job.objectives, returned, strict=True))
    if isinstance(returned, Mapping):
        columns = [
            listed(each) if key in job.objectives or np.ndim(each) else [each] * n for key, each in returned.items()
        ]
        items = [dict(zip(returned, row, strict=True)) for row in zip(*columns, strict=True)]
        return [interpret(item, job.objectives, job.outputs) for item in items or [{}]]
    if len(job.objectives) > 1:  # a square array could be read either way
        raise TypeError(f"A vectorized objective must return a dict with an array for each of {job.objectives}.")
    bare = not job.outputs
    return [
        value if bare and type(value) is float and value - value == 0 else interpret(value, job.objectives, job.outputs)
        for value in listed(returned)
    ]
