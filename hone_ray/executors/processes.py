"""Evaluations in local worker processes."""

import queue
import threading

from hone_ray.executors.base import Chunk, Executor, Job, Judge, Returned, pack
from hone_ray.executors.child import Child, WorkerDiedEarly

EARLY_DEATHS = 5  # in a row, after which workers are taken to be unable to start


def usable_cpus() -> int:
    """The CPUs this process may use, within its affinity and its container's quota."""
    from joblib import cpu_count

    return cpu_count()


class ProcessExecutor(Executor):
    """A thread for each worker feeds it from one queue, so that a worker never waits for the driver."""

    queues_ahead = True

    def __init__(self, workers: int | None) -> None:
        super().__init__()
        cpus = usable_cpus()
        self.workers = workers or cpus
        self._threads_each = max(1, cpus // self.workers)
        self._chunks: queue.SimpleQueue[Chunk | None] = queue.SimpleQueue()
        self._children: dict[int, Child] = {}
        self._feeders: list[threading.Thread] = []
        self._closing = False
        self._lock = threading.Lock()

    def start(self, job: Job, judge: Judge | None) -> None:
        self._recipe = pack(job, "The objective"), len(job.objectives), job.timeout, self._threads_each
        for slot in range(self.workers):
            self._feeders.append(threading.Thread(target=self._feed, args=(slot, judge), daemon=True))
            self._feeders[-1].start()

    def submit(self, chunk: Chunk) -> None:
        self._chunks.put(chunk)

    def _feed(self, slot: int, judge: Judge | None) -> None:
        early_deaths = 0
        try:
            while child := self._child(slot):
                if (chunk := self._chunks.get()) is None:
                    break
                try:
                    self.inbox.put(child.run(chunk, judge))
                    early_deaths = 0
                except WorkerDiedEarly as death:
                    early_deaths += 1
                    if early_deaths == EARLY_DEATHS:
                        raise RuntimeError(f"Workers die while they load the objective: {death}.") from None
                    self.inbox.put(Returned(chunk))
        except Exception as error:
            self.inbox.put(error)
        finally:
            if slot in self._children:
                self._children[slot].close()

    def _child(self, slot: int) -> Child | None:
        with self._lock:
            if self._closing:
                return None
            if slot not in self._children or not self._children[slot].alive:
                self._children[slot] = Child(*self._recipe)
            return self._children[slot]

    def close(self) -> None:
        with self._lock:
            self._closing = True
        for child in self._children.values():
            child.stop()
        for _ in self._feeders:
            self._chunks.put(None)
        for feeder in self._feeders:
            feeder.join()
