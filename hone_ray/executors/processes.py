"""Evaluations in local worker processes."""

import contextlib
import os
import queue
import threading

from hone_ray.executors.base import Chunk, Executor, Job, Judge
from hone_ray.executors.child import THREAD_VARIABLES, Child, Terms
from hone_ray.executors.parcel import pack, store
from hone_ray.executors.sweeper import Sweeper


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
        self._closing = False
        self._lock = threading.Lock()
        self._stack = contextlib.ExitStack()

    def start(self, job: Job, judge: Judge | None) -> None:
        self._job = self._stack.enter_context(store(pack(job, "The objective")))
        threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, usable_cpus() // self.workers))
        self._terms = Terms.of(job, {name: os.environ.get(name) or threads for name in THREAD_VARIABLES})
        self._sweeper = self._stack.enter_context(contextlib.closing(Sweeper()))
        for slot in range(self.workers):
            feeder = threading.Thread(target=self._feed, args=(slot, judge), daemon=True)
            feeder.start()
            self._feeders.append(feeder)

    def submit(self, chunk: Chunk) -> None:
        self._chunks.put(chunk)

    def _feed(self, slot: int, judge: Judge | None) -> None:
        try:
            while (child := self._child(slot)) and (chunk := self._chunks.get()):
                self.inbox.put(child.run(chunk, judge))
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
                self._children[slot] = Child(self._job, self._terms, self._sweeper, slot)
            return self._children[slot]

    def close(self) -> None:
        with self._stack:
            with self._lock:
                self._closing = True
            for child in self._children.values():
                child.stop()
                self._chunks.put(None)
            for feeder in self._feeders:
                feeder.join()
