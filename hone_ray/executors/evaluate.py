"""The one place that calls the objective."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from hone_ray.codec import Array
from hone_ray.executors.answers import PLAIN, Answer, Tally, failure, in_full, interpret
from hone_ray.executors.base import Chunk, Job, Judge
from hone_ray.executors.trial import Pruned, RunningTrial, seeds
from hone_ray.journal.table import FAILED, PRUNED, RAISED, Outcomes
from hone_ray.space import ChoiceParameter, RangeParameter

HAND_BACK = 0.25  # seconds after which a chunk starts no more rows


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
            answer = _with_curve(failure(error), params, job)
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
            answers = [failure(error)]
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
            plain = len(kinds) == 1 and kinds < set(PLAIN)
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
