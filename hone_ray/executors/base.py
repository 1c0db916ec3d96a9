"""What the driver asks of an executor."""

from __future__ import annotations

import queue
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Protocol

from hone_ray.codec import Array
from hone_ray.core.table import Outcomes
from hone_ray.executors import output
from hone_ray.space import SearchSpace

FALSE_STARTS = 8  # deaths in a row with nothing done, after which workers or actors are taken to be unable to start
SCRATCH = "HONE_RAY_SCRATCH"  # set in workers only: a folder that they may create, and that goes when they do

ShouldPrune = Callable[[int, float, float], bool]  # (id, step, value) to whether to prune


@dataclass
class Job:
    """All that a worker needs to evaluate points. It is shipped once."""

    objective: Callable[..., Any]
    space: SearchSpace  # without its constraints
    seed: int
    objectives: list[str]
    outputs: list[str]  # those that the objective must return
    takes_trial: bool = False
    vectorized: bool = False
    target: tuple[float, float] | None = None  # (sign, cost): a chunk ends at a value that reaches the threshold
    stops_at_error: bool = False  # a chunk ends at any unexpected exception
    timeout: float | None = None
    renew_after: int | None = None  # evaluations
    grace: float = 25.0  # seconds in which an evaluation that is stopped may clean up
    loggers: dict[str, output.Logger] = field(default_factory=output.loggers)


@dataclass(slots=True, eq=False)
class Chunk:
    """Rows that one worker evaluates in turn."""

    ids: Array
    points: Array
    contexts: Array | None = None
    unprunable: Array | None = None  # not 0 for the rows that must run to their end
    together: bool = False  # one worker evaluates all its rows, however they end
    delay: float = 0.0  # seconds for which it holds its worker idle first


@dataclass(slots=True)
class Returned:
    """A chunk comes back, once. Its rows without an outcome are sent again."""

    chunk: Chunk
    outcomes: Outcomes | None = None
    suspects: Array | None = None  # if the worker died: the ids that may have been running
    reason: str = ""  # how it died; empty if it lives, or was lost with its node
    killed: bool = False  # from outside, as for want of memory
    place: str = ""  # where it ran: a slot or a GPU, which one worker after another may use


class LoadError(RuntimeError):
    """A worker cannot load what it was sent, so no point is to blame."""


class ActorLost(Exception):
    """The actor died with its state."""


class Actor(Protocol):
    """An object in another process."""

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        """Calls run in order. The future fails with ActorLost if the object is gone."""

    def close(self) -> None: ...


class Executor:
    """Evaluates chunks and puts each one's `Returned` in `inbox`, or an exception that ends the run."""

    parallel = True  # evaluations run beside the driver
    queues_ahead = False  # a chunk beyond `workers` waits for a free worker, and does not make another
    threads = True  # slow steps may run in a thread; False where time is simulated
    has_actors = False
    one_machine = True
    chunk_seconds = 0.05, 0.05  # the work that a chunk should hold, at first and once a run is under way
    workers = 1  # how many evaluations can run at once now
    cleaning = False  # evaluations have been asked to stop, and are cleaning up

    def __init__(self) -> None:
        self.inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.clock: Callable[[], float] = time.monotonic

    def start(self, job: Job, should_prune: ShouldPrune | None) -> None:
        raise NotImplementedError

    def submit(self, chunk: Chunk) -> None:
        raise NotImplementedError

    def wait(self, seconds: float) -> Any:
        """The next event, or None if there is none in time."""
        try:
            return self.inbox.get(timeout=seconds)
        except queue.Empty:
            return None

    def retire(self, worker: str) -> bool:
        """Have a fresh worker take the place of this one, after its chunk. Returns whether that can be done."""
        return False

    def interrupt(self) -> None:
        """A signal has come: end a `wait`. This runs in a signal handler."""
        self.inbox.put(None)

    def partial(self) -> Outcomes | None:
        """What is finished of a chunk that runs in the driver's own thread. Any thread may ask."""
        return None

    def actor(self, instance: Any) -> Actor:
        """Copy an object to a new actor."""
        raise NotImplementedError

    def close(self) -> None:
        """End all work and all processes. It is called once, also if `start` raised."""
