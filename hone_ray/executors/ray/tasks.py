"""The task that evaluates a chunk, inside one of Ray's workers."""

from __future__ import annotations

import pickle
import threading
from typing import Any, NamedTuple

import ray

from hone_ray.executors.answers import worker_name
from hone_ray.executors.base import Chunk, Returned
from hone_ray.executors.pieces import Piece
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
    root: str  # of the run's folders
    driver: str | None  # its node


class Reply(NamedTuple):
    fields: tuple[Any, ...]  # of a Returned, after its chunk
    output: list[Piece]
    posted: bool  # earlier output is in the mailbox


def run_chunk(run: str, job: Any, pickled: bytes) -> bytes:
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
            if Mailbox(run).cancelled() is None:
                return pickle.dumps(Reply((), [], False))
            _context = WorkerContext(run, job, request.limits, _lock, request.root, request.driver)
        if not (request.one_node and _context.seconds < _SHORT):
            _context.announce(request.number)
        returned: Returned = _context.evaluate(request.number, request.chunk, request.supervised, request.retired)
        if has_gpus or _context.stopping:
            _context.leave()
        fields = returned.outcomes, returned.suspects, returned.reason, returned.killed, _context.place
        return pickle.dumps(Reply(fields, *_context.take_output()), protocol=5)
