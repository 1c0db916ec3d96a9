"""What the driver asks of an executor."""

from __future__ import annotations

import math
import queue
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from hone_ray.codec import Array
from hone_ray.core.curves import SavedState
from hone_ray.core.table import Outcomes
from hone_ray.executors import log_records
from hone_ray.executors.interruption import Pause
from hone_ray.executors.outbox import Outbox
from hone_ray.executors.pieces import Deliver
from hone_ray.scheduler.standings import Standings
from hone_ray.space import SearchSpace
from hone_ray.storage.folders import Folders

FALSE_STARTS = 8  # deaths in a row with nothing done, after which workers or actors are taken to be unable to start


@dataclass
class Job:
    """All that a worker needs to evaluate points. It is shipped once."""

    objective: Callable[..., Any]
    space: SearchSpace  # without its constraints
    seed: int
    objectives: list[str]
    outputs: list[str]  # those that the objective must return
    sign: float = 1.0  # turns the first objective's values into costs
    maximized: Collection[str] = ()  # of the objectives
    takes_trial: bool = False
    vectorized: bool = False
    target: float | None = None  # the cost of the threshold: a chunk ends at a row that reaches it
    stops_at_error: bool = False  # a chunk ends at any unexpected exception
    timeout: float | None = None
    renew_after: int | None = None  # evaluations
    grace: float = 25.0  # seconds in which an evaluation that is stopped may clean up
    save_every: float = 300.0  # seconds
    last_step: int | None = None  # of a full training
    shares_states: bool = False  # another training may yet take the state that one has gone on from
    saves_on_stop: bool = True  # False if the run can never go on
    standings: Standings | None = None
    loggers: dict[str, log_records.Logger] = field(default_factory=log_records.loggers)

    @cached_property
    def wants_a_float(self) -> bool:
        return len(self.objectives) == 1 and not self.outputs


@dataclass(slots=True, eq=False)
class Chunk:
    """Rows that one worker evaluates in turn."""

    ids: Array
    points: Array
    contexts: Array | None = None
    unprunable: Array | None = None  # not 0 for the rows that must run to their end
    together: bool = False  # one worker evaluates all its rows, however they end
    delay: float = 0.0  # seconds for which it holds its worker idle first
    targets: Array | None = None  # the step at which each row is to pause; 0 for none
    states: Sequence[SavedState] = ()  # that the first row has saved, the latest first
    finished: Collection[int] = ()  # ids that have their results already, and are only checked
    to_beat: float = math.inf  # a row with a higher cost cannot be the best, so its objects are not worth sending
    around: Callable[[], AbstractContextManager[Any]] | None = None  # entered in the process that evaluates
    cancelled: bool = False  # it is to come back now, with what it has finished

    def spares(self, row: int) -> bool:
        return self.unprunable is not None and bool(self.unprunable[row])


class Link(Protocol):
    """What an evaluation can ask of its run. Each call waits for its answer, unless it says otherwise."""

    def root(self) -> str:
        """Of the folders that this worker writes: the run's own or, on a node that lacks them, copies."""

    def fetch(self, id: int, name: str) -> None:
        """Make sure that a saved state, and its evaluation's own files, are here."""

    def commit(self, state: SavedState, replaced: list[str]) -> None:
        """As `Folders.commit`, in the run's own folders."""

    def swap(self, news: bytes | None, read: int | None) -> list[bytes]:
        """A `Swap` of the standings. Without `read`, it does not wait for the driver."""


class LocalLink(Link):
    """For workers on the driver's machine. `folders` may be asked once the first chunk is out."""

    def __init__(self, folders: Callable[[], Folders]) -> None:
        self._folders = folders
        self._news: list[bytes] = []

    def root(self) -> str:
        return str(self._folders().root)

    def fetch(self, id: int, name: str) -> None:
        pass

    def commit(self, state: SavedState, replaced: list[str]) -> None:
        self._folders().commit(state, replaced)

    def swap(self, news: bytes | None, read: int | None) -> list[bytes]:
        self._news += [news] if news else []
        return [] if read is None else self._news[read:]


@dataclass
class Services:
    """What one worker gives its evaluations."""

    link: Link
    outbox: Outbox
    pause: Pause
    shares_standings: bool = True  # False where there are no other copies

    @cached_property
    def folders(self) -> Folders:
        return Folders(Path(self.link.root()))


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
    hand_over = 0.0003  # seconds for which a worker idles between two chunks
    workers = 1  # how many evaluations can run at once now
    cleaning = False  # evaluations have been asked to stop, and are saving or cleaning up
    is_overdue = False  # the signal that `defers` has put off has come again

    def __init__(self) -> None:
        self.inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.clock: Callable[[], float] = time.monotonic

    def start(self, job: Job, folders: Callable[[], Folders], deliver: Deliver) -> None:
        """`folders` gives the run's, from the first chunk on. Any thread may call `deliver`."""
        raise NotImplementedError

    def submit(self, chunk: Chunk) -> None:
        raise NotImplementedError

    def wait(self, seconds: float) -> Any:
        """The next event, or None if there is none in time."""
        try:
            return self.inbox.get(timeout=seconds)
        except queue.Empty:
            return None

    def cancel(self, chunk: Chunk) -> None:
        """End a chunk that is out, and blame no row. Any thread may call this."""
        chunk.cancelled = True

    def retire(self, worker: str) -> bool:
        """Have a fresh worker take the place of this one, after its chunk. Returns whether that can be done."""
        return False

    def interrupt(self) -> None:
        """A signal has come: end a `wait`. This runs in a signal handler."""
        self.inbox.put(None)

    def pause(self) -> None:
        """Have a training in the driver's own thread save at its next report, and leave. Any thread may call this."""

    def defers(self, signal: int) -> bool:
        """Whether a training in the driver's own thread is to save before a signal ends it. For a signal handler."""
        return False

    def partial(self) -> Outcomes | None:
        """What is finished of a chunk that runs in the driver's own thread. Any thread may ask."""
        return None

    def actor(self, instance: Any) -> Actor:
        """Copy an object to a new actor."""
        raise NotImplementedError

    def stop(self) -> None:
        """Stop all evaluations, and wait while they save and clean up. Some may finish meanwhile."""

    def close(self) -> None:
        """End all work and all processes. It is called once, also if `start` raised."""
