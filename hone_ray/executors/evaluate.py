"""The one place that calls the objective."""

from __future__ import annotations

import os
import sys
import threading
import time
import traceback
from collections.abc import Mapping
from math import isfinite
from typing import Any, NoReturn

import numpy as np

from hone_ray.codec import Array, as_array
from hone_ray.core.table import FAILED, PRUNED, RAISED, Outcomes
from hone_ray.executors.answers import PLAIN, Answer, ChunkResults, Pruned, failure, in_full, interpret
from hone_ray.executors.base import Chunk, Job, ShouldPrune
from hone_ray.executors.output import flush_streams
from hone_ray.executors.trial import RunningTrial, running, seeds
from hone_ray.space import ChoiceParameter, RangeParameter

HAND_BACK = 0.25  # seconds after which a chunk starts no more rows

_forks: list[None] = []  # one longer in a forked process; to compare lengths costs less than to ask for the pid
os.register_at_fork(after_in_child=lambda: _forks.append(None))


def evaluate(
    job: Job, chunk: Chunk, results: ChunkResults, should_prune: ShouldPrune | None = None, limit: float = HAND_BACK
) -> Outcomes | None:
    """Evaluate the first rows of a chunk, at least one. The rest are left after `limit` seconds."""
    forks, thread = len(_forks), threading.get_ident()
    outer = running.get(thread)
    try:
        return (
            _evaluate_together(job, chunk, results)
            if job.vectorized
            else _evaluate_each(job, chunk, results, should_prune, limit)
        )
    except BaseException as error:
        if len(_forks) != forks:
            _end_fork(error)
        raise
    finally:
        running.pop(thread, None) if outer is None else running.update({thread: outer})


def _end_fork(error: BaseException) -> NoReturn:
    """A process that the objective forked has left it, and must not go on as a second driver or worker."""
    status = error.code if isinstance(error, SystemExit) else 1
    if not isinstance(error, SystemExit):
        traceback.print_exception(error)
    elif not isinstance(status, int | None):
        print(status, file=sys.stderr)
    flush_streams()
    os._exit(status if isinstance(status, int) else int(status is not None))


def _evaluate_each(
    job: Job, chunk: Chunk, results: ChunkResults, should_prune: ShouldPrune | None, limit: float
) -> Outcomes | None:
    rows = job.space.decode(chunk.points)
    if chunk.contexts is not None:
        for params, context in zip(rows, chunk.contexts.copy(), strict=True):
            params["context"] = context
    if job.takes_trial:
        for row, (id, seed) in enumerate(zip(chunk.ids.tolist(), seeds(job.seed, chunk.ids).tolist(), strict=True)):
            spared = chunk.unprunable is not None and chunk.unprunable[row]
            rows[row]["trial"] = RunningTrial(id, seed, None if spared else should_prune)
    objective, clock, add_answer, add_stamp = job.objective, time.time, results.answers.append, results.stamps.append
    wants_a_float = len(job.objectives) == 1 and not (job.outputs or job.takes_trial or job.target)
    now = clock()
    add_stamp(now)
    deadline, row_after_raise, forks = now + limit, 0, len(_forks)
    for params in map(_mark_running, rows) if job.takes_trial else rows:
        try:
            answer = objective(**params)
            if not (wants_a_float and type(answer) is float and isfinite(answer) and len(_forks) == forks):
                answer = _with_curve(interpret(_finished(answer, forks), job.objectives, job.outputs), params, job)
                if job.target and _reaches(answer, *job.target):
                    deadline = 0
        except (Exception, SystemExit, Pruned) as error:
            if len(_forks) != forks:
                raise
            answer = _with_curve(failure(error), params, job)
            if isinstance(answer, tuple) and answer[0] == RAISED:
                # Two in a row, or one at the start, may be a bug or an outage, which the driver must see at once.
                if job.stops_at_error or row_after_raise == len(results.answers):
                    deadline = 0
                row_after_raise = len(results.answers) + 1
        add_answer(answer)
        now = clock()
        add_stamp(now)
        if now > deadline and not chunk.together:
            break
    return results.outcomes(chunk.ids, len(job.objectives))


def _mark_running(params: dict[str, Any]) -> dict[str, Any]:
    running[threading.get_ident()] = params["trial"]
    return params


def _finished(returned: Any, forks: int) -> Any:
    """What the objective has returned, once it is awaited."""
    if hasattr(type(returned), "__await__"):
        from hone_ray.executors.awaiting import result_of

        returned = result_of(returned)
    if len(_forks) != forks:
        raise SystemExit
    return returned


def _with_curve(answer: Answer, params: dict[str, Any], job: Job) -> Answer:
    if not (job.takes_trial and (curve := params["trial"].curve)):
        return answer
    status, values, extras = in_full(answer)
    if params["trial"].pruned:  # whatever the objective made of the exception
        status, extras = PRUNED, {}
    if status == PRUNED and not isfinite(curve[-1][1]):
        return FAILED, None, {"error": f"it reported {curve[-1][1]}", "curve": curve}
    return status, [curve[-1][1]] if status == PRUNED else values, {**extras, "curve": curve}


def _reaches(answer: Answer, sign: float, cost: float) -> bool:
    values = in_full(answer)[1]
    return bool(values and sign * values[0] <= cost)


def _evaluate_together(job: Job, chunk: Chunk, results: ChunkResults) -> Outcomes | None:
    """One call, for the rows that have the same parameters on as the first. If it raises, for half as many."""
    rows, forks = np.arange(len(chunk.ids)), len(_forks)
    for name in job.space.tests:
        on = job.space.is_on(name, chunk.points[rows])
        rows = rows[on == on[0]]
    while True:
        began = time.time()
        results.stamps.append(began)
        try:
            answers = _split(_finished(job.objective(**_arrays(job, chunk, rows)), forks), len(rows), job)
        except (Exception, SystemExit) as error:
            if len(_forks) != forks:
                raise
            if len(rows) > 1:
                rows = rows[: len(rows) // 2]
                continue
            answers = [failure(error)]
        stamps = np.linspace(began, time.time(), len(rows) + 1).tolist()
        return ChunkResults(answers, stamps).outcomes(chunk.ids[rows], len(job.objectives))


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
        array = as_array(column)
        if array.shape[:1] != (n,):
            raise TypeError(
                f"A vectorized objective that gets {n} rows must return {n} values, not shape {array.shape}."
            )
        return array.tolist()

    if isinstance(returned, tuple) and len(returned) == len(job.objectives) > 1:  # a column each, even if there are n
        returned = dict(zip(job.objectives, returned, strict=True))
    if isinstance(returned, Mapping):
        columns = [
            listed(each) if key in job.objectives or as_array(each).ndim else [each] * n
            for key, each in returned.items()
        ]
        items = [dict(zip(returned, row, strict=True)) for row in zip(*columns, strict=True)]
        return [interpret(item, job.objectives, job.outputs) for item in items or [{}]]
    if len(job.objectives) > 1:  # a square array could be read either way
        raise TypeError(f"A vectorized objective must return a dict with an array for each of {job.objectives}.")
    wants_a_float = not job.outputs
    return [
        value
        if wants_a_float and type(value) is float and isfinite(value)
        else interpret(value, job.objectives, job.outputs)
        for value in listed(returned)
    ]
