"""An executor on a simulated clock, which runs the real loop with any number of workers in no time."""

import heapq
import itertools
import time

import numpy as np

from hone_ray.executors.answers import ChunkResults
from hone_ray.executors.base import Executor, LocalLink, Returned, Services
from hone_ray.executors.evaluate import evaluate
from hone_ray.executors.interruption import Pause
from hone_ray.executors.outbox import InlineOutbox


def lognormal(median, sigma, seed=0):
    """Durations in seconds, as a function of the evaluation's id."""
    return lambda id: median * float(np.random.default_rng([seed, id]).lognormal(0, sigma))


class VirtualExecutor(Executor):
    """Evaluates at once, and delivers each chunk when its rows' `duration(id)` seconds have passed.

    With `charge`, the driver's real CPU time passes on the clock too, and each chunk costs it `chunk_cost` seconds.
    `fault(chunk)` may return a Returned to deliver in place of the chunk's outcomes.
    """

    threads = False

    def __init__(self, workers, duration=None, charge=False, chunk_cost=0.0, fault=None):
        super().__init__()
        self.workers, self.busy = workers, 0.0
        self._duration = duration or lognormal(1.0, 0.5)
        self._charge, self._chunk_cost, self._fault = charge, chunk_cost, fault
        self._offset, self._due, self._count = 0.0, [], itertools.count()
        self._free = list(range(workers))
        self.clock = lambda: self._offset + (time.thread_time() if charge else 0.0)

    def start(self, job, folders, deliver):
        outbox = InlineOutbox(lambda *piece: deliver([piece]))
        self._job, self._services = job, Services(LocalLink(folders), outbox, Pause(0), shares_standings=False)

    def submit(self, chunk):
        now, delay = self.clock() + self._chunk_cost, chunk.delay
        self.place = heapq.heappop(self._free)  # the lowest, as Ray does with GPUs
        event = self._fault and self._fault(chunk)
        seconds = np.array([self._duration(id) for id in chunk.ids.tolist()])
        if not event:
            event = Returned(chunk, evaluate(self._job, chunk, ChunkResults(), self._services, limit=np.inf))
            seconds = seconds[: len(event.outcomes.ids)]
            event.outcomes.start, event.outcomes.duration = now + delay + np.cumsum(seconds) - seconds, seconds
        event.place = self.place
        self.busy += seconds.sum()
        heapq.heappush(self._due, (now + delay + seconds.sum(), next(self._count), event))
        self._offset += now - self.clock()  # the evaluation itself took no time

    def wait(self, seconds):
        if not self._due:
            raise RuntimeError("The driver waits while nothing runs.")
        self._offset += max(0.0, self._due[0][0] - self.clock())
        first = self._finish()
        while self._due and self._due[0][0] <= self.clock():
            self.inbox.put(self._finish())
        return first

    def _finish(self):
        event = heapq.heappop(self._due)[2]
        heapq.heappush(self._free, event.place)
        return event


def busy_share(executor):
    """The share of the workers' time that was spent evaluating, after a run that `max_time` ended."""
    now = executor.clock()
    unspent = sum(max(due - now, 0) for due, *_ in executor._due)
    return float((executor.busy - unspent) / (executor.workers * now))
