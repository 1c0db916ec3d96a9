"""Evaluations in local worker processes."""

import contextlib
import os
import queue
import resource
import threading
from collections.abc import Callable

from hone_ray.executors.base import Chunk, Executor, Job, LocalLink
from hone_ray.executors.pieces import Deliver
from hone_ray.executors.processes.child import THREAD_VARIABLES, Child, WorkerLimits
from hone_ray.executors.shipping.packed import store
from hone_ray.executors.shipping.packing import pack
from hone_ray.executors.sweeper import Sweeper
from hone_ray.storage.folders import Folders

_FILES_EACH, _FILES_BESIDES = 7, 48  # open in the driver for each worker; and to start one, store the run and so on
_MOST = 4096  # workers on one machine


def usable_cpus() -> int:
    """The CPUs this process may use, within its affinity and its container's quota."""
    from joblib import cpu_count

    return cpu_count()


class ProcessExecutor(Executor):
    """A thread for each worker feeds it from one queue, so that a worker never waits for the driver."""

    queues_ahead = True

    def __init__(self, workers: int | None) -> None:
        super().__init__()
        self.workers = workers or usable_cpus()
        self._chunks: queue.SimpleQueue[Chunk | None] = queue.SimpleQueue()
        self._children: dict[int, Child] = {}
        self._feeders: list[threading.Thread] = []
        self._retired: set[str] = set()
        self._closing = threading.Event()
        self._lock = threading.Lock()
        self._stack = contextlib.ExitStack()

    def start(self, job: Job, folders: Callable[[], Folders], deliver: Deliver) -> None:
        self._link, self._deliver = LocalLink(folders), deliver
        _make_room(self.workers)
        self._job = self._stack.enter_context(store(pack(job, "The objective")))
        threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, usable_cpus() // self.workers))
        variables = {name: os.environ.get(name) or threads for name in THREAD_VARIABLES}
        self._limits = WorkerLimits.of(job, variables)
        self._sweeper = self._stack.enter_context(contextlib.closing(Sweeper()))
        for slot in range(self.workers):
            feeder = threading.Thread(target=self._feed, args=(slot,), daemon=True)
            feeder.start()
            self._feeders.append(feeder)

    def submit(self, chunk: Chunk) -> None:
        self._chunks.put(chunk)

    def retire(self, worker: str) -> bool:
        self._retired.add(worker)
        return True

    @property
    def cleaning(self) -> bool:  # type: ignore[override]
        return any(child.cleaning for child in list(self._children.values()))

    def _feed(self, slot: int) -> None:
        try:
            while (child := self._child(slot)) and (chunk := self._chunks.get()):
                if child.name in self._retired:
                    child.close()
                    child = self._child(slot)
                if not child or (chunk.delay and self._closing.wait(chunk.delay)):
                    break
                returned = child.run(chunk, self._link)
                returned.place = str(slot)
                self.inbox.put(returned)
        except Exception as error:
            self.inbox.put(error)
        finally:
            if slot in self._children:
                self._children[slot].close()

    def _child(self, slot: int) -> Child | None:
        with self._lock:
            if self._closing.is_set():
                return None
            if slot not in self._children or not self._children[slot].alive:
                self._children[slot] = Child(self._job, self._limits, self._sweeper, slot, self._deliver)
            return self._children[slot]

    def stop(self) -> None:
        with self._lock:
            if self._closing.is_set():
                return
            self._closing.set()
        for child in self._children.values():
            child.stop()
            self._chunks.put(None)
        try:
            for feeder in self._feeders:
                feeder.join()
        finally:  # a second Ctrl+C does not wait
            for child in self._children.values():
                child.kill()

    def close(self) -> None:
        with self._stack:
            self.stop()


def _make_room(workers: int) -> None:
    """Raise the limit on open files as far as the workers need, or refuse them."""
    if workers > _MOST:
        raise ValueError(f"workers={workers:,} is more than the {_MOST:,} local processes that a run starts. Use Ray.")
    needed = len(os.listdir("/dev/fd")) + _FILES_BESIDES + _FILES_EACH * workers
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard != resource.RLIM_INFINITY and hard < needed:
        raise ValueError(
            f"workers={workers} needs about {needed} open files, and the limit is {hard}. "
            "Raise it (ulimit -n), or use fewer workers."
        )
    if soft != resource.RLIM_INFINITY and soft < needed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
