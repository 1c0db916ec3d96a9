"""The task that evaluates a chunk, inside one of Ray's workers."""

from __future__ import annotations

import pickle
import threading
from functools import partial
from typing import Any, NamedTuple

import ray

from hone_ray.executors.answers import worker_name
from hone_ray.executors.base import Chunk, Returned
from hone_ray.executors.output import Output
from hone_ray.executors.processes.child import WorkerLimits
from hone_ray.executors.ray.context import WorkerContext
from hone_ray.executors.ray.mailbox import Mailbox

_SHORT = 0.6  # seconds of a chunk that is not worth a note

_lock = threading.Lock()
_context: WorkerContext | None = None


class Request(NamedTuple):
    limits: WorkerLimits
    number: int
    chunk: Chunk
    supervised: bool  # it must run in a child process
    one_node: bool
    retired: set[str]


class Reply(NamedTuple):
    fields: tuple[Any, ...]  # of a Returned, after its chunk
    output: Output
    posted: bool  # earlier output is in the mailbox


def run_chunk(run: str, job: Any, should_prune: Any, pickled: bytes) -> bytes:
    """A pickled Reply to a pickled Request."""
    global _context
    request: Request = pickle.loads(pickled)
    has_gpus = bool(ray.get_gpu_ids())  # then Ray ends the worker after this task
    with _lock:
        retired = worker_name() in request.retired
        if _context and (_context.run != run or retired):
            _context.leave()
        if retired:
            Mailbox(run).decline(request.number)
            raise SystemExit
        if _context is None or _context.gone:
            if not Mailbox(run).is_open():
                return pickle.dumps(Reply((), [], False))
            _context = WorkerContext(run, job, request.limits, _lock)
        if not (request.one_node and _context.seconds < _SHORT):
            _context.announce(request.number)
        asking = partial(_ask, *should_prune) if should_prune else None
        returned: Returned = _context.evaluate(request.chunk, asking, request.supervised, request.retired)
        if has_gpus or _context.stopping:
            _context.leave()
        fields = returned.outcomes, returned.suspects, returned.reason, returned.killed, _context.place
        return pickle.dumps(Reply(fields, *_context.take_output()), protocol=5)


def _ask(should_prune: Any, given: list[Any], *report: Any) -> bool:
    call = "__call__", [pickle.dumps(report)]
    try:
        answer = ray.get(should_prune.call.remote([], *call))  # a reference would nearly double the cost of each report
        return ray.get(should_prune.call.remote(given, *call)) if answer is None else answer
    except ray.exceptions.RayActorError:  # it is restarting; to go on is always safe
        return False
