"""The one place that calls the objective."""

from __future__ import annotations

import dataclasses
import os
import sys
import threading
import time
import traceback
from collections import ChainMap
from collections.abc import Mapping, Sequence
from math import isfinite
from typing import Any, NoReturn

import numpy as np

from hone_ray.codec import Array, as_array
from hone_ray.core.curves import FOLD, STEP, Curve, Metrics, SavedState
from hone_ray.core.table import FAILED, OK, OUTPUT, PRUNED, RAISED, Outcomes
from hone_ray.executors import calls
from hone_ray.executors.answers import OBJECTS, PLAIN, Answer, ChunkResults, Pruned, failure, in_full, interpret
from hone_ray.executors.base import Chunk, Job, Services
from hone_ray.executors.interruption import Paused
from hone_ray.executors.outbox import Outbox
from hone_ray.executors.pieces import LOGGED, NOTICE, RESTORED
from hone_ray.executors.segment import PAUSED, Segment
from hone_ray.executors.streams import flush_streams
from hone_ray.executors.trial import RunningTrial, running, seeds
from hone_ray.space import ChoiceParameter, RangeParameter

HAND_BACK = 0.25  # seconds after which a chunk starts no more rows

_forks: list[None] = []  # one longer in a forked process; to compare lengths costs less than to ask for the pid
os.register_at_fork(after_in_child=lambda: _forks.append(None))


def evaluate(
    job: Job, chunk: Chunk, results: ChunkResults, services: Services, limit: float = HAND_BACK
) -> Outcomes | None:
    """Evaluate the first rows of a chunk: at least one, unless that pauses. The rest are left after `limit` seconds."""
    forks, thread = len(_forks), threading.get_ident()
    outer = running.get(thread)
    if job.standings and services.shares_standings:
        job.standings.connect(services.link.swap)
    if chunk.around:
        with chunk.around():
            return evaluate(job, dataclasses.replace(chunk, around=None), results, services, limit)
    services.outbox.open(chunk.ids, results)
    try:
        if job.vectorized:
            return _evaluate_together(job, chunk, results, services.outbox)
        outcomes = _evaluate_each(job, chunk, results, services, limit)
        if job.standings:
            job.standings.finish_chunk()
        return outcomes
    except BaseException as error:
        if len(_forks) != forks:
            _end_fork(error)
        raise
    finally:
        running.pop(thread, None) if outer is None else running.update({thread: outer})
        services.outbox.close()


def _end_fork(error: BaseException) -> NoReturn:
    """A process that the objective forked has left it, and must not go on as a second driver or worker."""
    status = error.code if isinstance(error, SystemExit) else 1
    if not isinstance(error, SystemExit):
        traceback.print_exception(error)
    elif not isinstance(status, int | None):
        print(status, file=sys.stderr)
    flush_streams()
    os._exit(status if isinstance(status, int) else int(status is not None))


def _evaluate_each(job: Job, chunk: Chunk, results: ChunkResults, services: Services, limit: float) -> Outcomes | None:
    objective: Any = _Trainer(job, chunk, services, results) if job.takes_trial else job.objective
    as_tuples = not job.takes_trial and chunk.contexts is None and calls.suits(job.space, len(chunk.ids))
    rows: Any = calls.rows_of(job.space, chunk.points) if as_tuples else job.space.decode(chunk.points)
    if as_tuples:
        objective = calls.by_keywords(*job.space.names)(objective)
    elif chunk.contexts is not None:
        for params, context in zip(rows, chunk.contexts.copy(), strict=True):
            params["context"] = context
    takes_row = as_tuples or job.takes_trial
    clock, add_answer, add_stamp, outbox = time.time, results.answers.append, results.stamps.append, services.outbox
    wants_a_float = job.wants_a_float and not job.takes_trial and job.target is None
    now = clock()
    add_stamp(now - chunk.states[0].seconds if chunk.states else now)  # which `timeout` and the duration count from
    deadline, row_after_raise, forks = now + limit, 0, len(_forks)
    for params in rows:
        if outbox.marking:
            outbox.mark()
        try:
            answer = objective(params) if takes_row else objective(**params)
            if not (wants_a_float and type(answer) is float and isfinite(answer) and len(_forks) == forks):
                answer = answer if job.takes_trial else interpret(_finished(answer, forks), job.objectives, job.outputs)
                if answer is None:
                    break
                if (job.target is not None and _reaches(answer, job.sign, job.target)) or services.pause.asked:
                    deadline = 0
        except (Exception, SystemExit, Pruned) as error:
            if len(_forks) != forks:
                raise
            answer = failure(error)
        if type(answer) is tuple:
            if answer[0] == RAISED:
                # Two in a row, or one at the start, may be a bug or an outage, which the driver must see at once.
                if job.stops_at_error or row_after_raise == len(results.answers):
                    deadline = 0
                row_after_raise = len(results.answers) + 1
            if OBJECTS in answer[2] and not _reaches(answer, job.sign, chunk.to_beat):
                del answer[2][OBJECTS]
        add_answer(answer)
        now = clock()
        add_stamp(now)
        if now > deadline and not chunk.together:
            break
    return results.outcomes(chunk.ids, len(job.objectives))


class _Trainer:
    """Calls an objective that declares `trial`, for one row after another."""

    def __init__(self, job: Job, chunk: Chunk, services: Services, results: ChunkResults) -> None:
        self._job, self._chunk, self._services, self._answers = job, chunk, services, results.answers
        self._ids, self._seeds = chunk.ids.tolist(), seeds(job.seed, chunk.ids).tolist()
        self._forks, self._thread = len(_forks), threading.get_ident()

    def __call__(self, params: dict[str, Any]) -> Answer | None:
        """None if the training has paused."""
        row, services = len(self._answers), self._services
        answer, segment = self._run(params, row, () if row else self._chunk.states)
        if segment.restored:
            answer, segment = self._unless_at_the_end(params, answer, segment)
        if segment.ending == PAUSED or answer is None:
            return None
        if services.pause.asked and (raised := in_full(answer)[2].get("traceback")) and not segment.ending:
            services.outbox.post(LOGGED, raised)
            services.outbox.post(
                NOTICE, f"Evaluation {self._ids[row]} raised before it had saved for the stop.\n{raised}"
            )
        return _with_reports(answer, segment, self._job.objectives) if segment.curve or segment.ending else answer

    def _unless_at_the_end(self, params: dict[str, Any], answer: Any, segment: Segment) -> tuple[Any, Segment]:
        """A state from the last step leaves a loop nothing to do, and its variables unset or at their first values.

        So a training that ends with no new report, and not with the value of its last one, goes back by one state.
        """
        states, services = self._chunk.states, self._services
        for earlier in (False, True)[in_full(answer)[0] != RAISED :]:  # an exception may just have been bad luck
            status, values, extras = in_full(answer)
            agrees = status == OK and values and values[0] == segment.curve[-1][1]
            is_not_last = earlier and self._job.last_step  # with steps_per_trial, none is saved there
            if agrees or is_not_last or segment.ending or len(segment.curve) > segment.earlier:
                break
            if services.pause.asked:
                return None, segment
            if earlier:
                how = extras.get("error") or "its value is not that of its last report"
                step = states[1].step if states[1:] else 0
                note = f"made no report after step {states[0].step} ({how}). It goes back to step {step}."
                services.outbox.post(NOTICE, f"Evaluation {self._ids[0]} {note}")
                services.outbox.post(RESTORED, ([], []))
                if not step:
                    services.folders.set_aside(self._ids[0])
            answer, segment = self._run(params, 0, states[earlier:])
        return answer, segment

    def _run(self, params: dict[str, Any], row: int, states: Sequence[SavedState]) -> tuple[Answer, Segment]:
        job = self._job
        segment = Segment(job, self._services, self._chunk, row, states)
        if segment.ending:  # it had paused at its target, and the driver did not hear of it
            segment.close()
            return failure(Pruned()), segment
        trial = running[self._thread] = RunningTrial(self._ids[row], self._seeds[row], segment)
        try:
            returned = job.objective(**params, trial=trial)
            if type(returned) is float and job.wants_a_float and isfinite(returned) and len(_forks) == self._forks:
                return returned, segment
            return interpret(_finished(returned, self._forks), job.objectives, job.outputs), segment
        except (Exception, SystemExit, Pruned, Paused) as error:
            if len(_forks) != self._forks or (isinstance(error, Paused) and segment.ending != PAUSED):
                raise
            if in_full(answer := failure(error))[0] == PRUNED:
                segment.serve("prune", ())
            return answer, segment
        finally:
            segment.close()


def _finished(returned: Any, forks: int) -> Any:
    """What the objective has returned, once it is awaited."""
    if hasattr(type(returned), "__await__"):
        from hone_ray.executors.awaiting import result_of

        returned = result_of(returned)
    if len(_forks) != forks:
        raise SystemExit
    return returned


def _with_reports(answer: Answer, segment: Segment, objectives: list[str]) -> Answer:
    """A pruned row stays so, whatever the objective made of the exception."""
    if segment.ending:
        status, values, extras = in_full(pruned_at(segment.curve, segment.metrics, objectives))
        return status, values, extras | {"saved": 1.0} if segment.has_saved and segment.curve else extras
    status, values, extras = in_full(answer)
    return status, values, extras | _reports(segment.curve, segment.metrics)


def _reports(curve: Curve, metrics: Metrics | None) -> dict[str, Any]:
    return {key: each for key, each in (("curve", curve), ("metrics", metrics)) if each and any(each)}


def pruned_at(curve: Curve, metrics: Metrics | None, objectives: list[str]) -> Answer:
    """A pruned row gets the last value of each objective and metric."""
    if not curve:
        return PRUNED, None, {}
    last = dict(ChainMap(*filter(None, reversed(metrics)))) if metrics else {}
    values = [curve[-1][1], *map(last.pop, objectives[1:])]
    for value in values:
        if not isfinite(value):
            return FAILED, None, {"error": f"it reported {value}", **_reports(curve, metrics)}
    outputs = {OUTPUT + name: each for name, each in last.items() if name not in (FOLD, STEP)}
    return PRUNED, values, outputs | _reports(curve, metrics)


def _reaches(answer: Answer, sign: float, cost: float) -> bool:
    values = in_full(answer)[1]
    return bool(values and sign * values[0] <= cost)


def _evaluate_together(job: Job, chunk: Chunk, results: ChunkResults, outbox: Outbox) -> Outcomes | None:
    """One call, for the rows that have the same parameters on as the first. If it raises, for half as many."""
    rows, forks = np.arange(len(chunk.ids)), len(_forks)
    for name in job.space.tests:
        on = job.space.is_on(name, chunk.points[rows])
        rows = rows[on == on[0]]
    if outbox.marking:
        outbox.mark()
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
    return [
        value
        if job.wants_a_float and type(value) is float and isfinite(value)
        else interpret(value, job.objectives, job.outputs)
        for value in listed(returned)
    ]
