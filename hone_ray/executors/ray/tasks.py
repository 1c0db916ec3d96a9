"""What runs inside Ray's workers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import ray
from threadpoolctl import threadpool_limits

from hone_ray.executors.base import Chunk, Job, Returned, unpack
from hone_ray.executors.child import Child, WorkerDiedEarly
from hone_ray.executors.evaluate import Tally, evaluate
from hone_ray.executors.worker import load_job


@dataclass(frozen=True)
class Ticket:
    """Names a job. Ray passes a reference inside an object without fetching it, so a worker fetches it once."""

    job: ray.ObjectRef[bytes]
    objectives: int
    timeout: float | None
    threads: int


# A worker keeps the last job that it ran: unpacked, or inside a child if it has a timeout.
_loaded: dict[Ticket, Job | Child] = {}


def run_chunk(ticket: Ticket, chunk: Chunk, judge_actor: Any) -> tuple[Any, ...]:
    """The fields of a Returned, after its chunk."""

    def ask_judge(id: int, step: float, value: float) -> bool:
        try:
            return ray.get(judge_actor.call.remote("__call__", id, step, value))
        except ray.exceptions.RayActorError:
            return False

    judge = ask_judge if judge_actor else None
    loaded = _loaded.get(ticket)
    if loaded is None or (isinstance(loaded, Child) and not loaded.alive):
        loaded = _load(ticket)
    if isinstance(loaded, Job):
        return (evaluate(loaded, chunk, Tally(), judge),)
    try:
        returned = loaded.run(chunk, judge)
    except WorkerDiedEarly:
        returned = Returned(chunk)
    return returned.outcomes, returned.suspects, returned.reason


def _load(ticket: Ticket) -> Job | Child:
    for old in _loaded.values():
        if isinstance(old, Child):
            old.close()
    _loaded.clear()
    packed = ray.get(ticket.job)
    if ticket.timeout:
        _loaded[ticket] = Child(packed, ticket.objectives, ticket.timeout, ticket.threads)
    else:
        _loaded[ticket] = load_job(packed)
        threadpool_limits(ticket.threads)  # Ray sets a worker's threads once, for the first task it runs
    return _loaded[ticket]


class Holder:
    """An actor that holds any object."""

    def __init__(self, packed: bytes) -> None:
        self._instance = unpack(packed)

    def call(self, method: str, *arguments: Any) -> Any:
        return getattr(self._instance, method)(*arguments)
