"""What runs inside Ray's workers."""

from __future__ import annotations

import contextlib
import pickle
import signal
import threading
import time
from functools import partial
from typing import Any

import ray
from ray.experimental.internal_kv import _internal_kv_exists, _internal_kv_put
from threadpoolctl import threadpool_limits

from hone_ray.executors.answers import Tally
from hone_ray.executors.base import Chunk, Job, Judge, Returned
from hone_ray.executors.child import SCRATCH, Child, Terms
from hone_ray.executors.evaluate import evaluate
from hone_ray.executors.parcel import store, unpack
from hone_ray.executors.ray.embedded import variables
from hone_ray.executors.sweeper import Sweeper, set_mark

NAMESPACE = b"hone_ray"  # in Ray's key-value store
_SHORT = 0.6  # seconds of a chunk that is not worth a note
_IDLE = 0.5  # seconds between an idle worker's looks at whether its run goes on

_lock = threading.Lock()
_guest: Guest | None = None


def run_chunk(run: str, job: Any, judge: Any, request: bytes) -> bytes:
    """The pickled fields of a Returned, after its chunk."""
    global _guest
    terms, number, chunk, supervised, one_node = pickle.loads(request)
    with _lock:
        if _guest is None or _guest.run != run or _guest.gone:
            if _guest:
                _guest.leave()
            _guest = Guest(run, job, terms)
        if not (one_node and _guest.seconds < _SHORT):
            _guest.announce(number)
        returned = _guest.evaluate(chunk, partial(_ask, *judge) if judge else None, supervised)
    return pickle.dumps((returned.outcomes, returned.suspects, returned.reason, returned.killed), protocol=5)


def _ask(judge: Any, given: list[Any], *report: Any) -> bool:
    call = "__call__", [pickle.dumps(report)]
    try:
        answer = ray.get(judge.call.remote([], *call))  # a reference would nearly double the cost of each report
        return ray.get(judge.call.remote(given, *call)) if answer is None else answer
    except ray.exceptions.RayActorError:  # it is restarting; to go on is always safe
        return False


class Guest:
    """All that a run keeps in a worker between chunks. The worker may outlive the run, and is then left as it was."""

    def __init__(self, run: str, job: Any, terms: Terms) -> None:
        context = ray.get_runtime_context()
        self.run, self._reference, self._terms = run, job, terms
        self._key, self._node = f"{run} {context.get_worker_id()}".encode(), context.get_node_id()
        self.gone, self.seconds, self._ended = False, float("inf"), float("inf")
        self._job: Job | None = None
        self._child: Child | None = None
        self._stack = contextlib.ExitStack()
        self._sweeper = self._stack.enter_context(contextlib.closing(Sweeper()))
        # With the address, an objective that uses Ray in a child joins this cluster and starts no other.
        settings = {**terms.variables, SCRATCH: self._sweeper.folder, "RAY_ADDRESS": context.gcs_address}
        self._stack.enter_context(variables(settings))
        threading.Thread(target=self._watch, daemon=True).start()

    def announce(self, number: int) -> None:
        """Note where a chunk runs, for the driver to read if a node is lost. It removes the notes at the end."""
        _internal_kv_put(self._key, f"{self._node} {number}".encode(), namespace=NAMESPACE)

    def evaluate(self, chunk: Chunk, judge: Judge | None, supervised: bool) -> Returned:
        began = time.monotonic()
        # Ray turns SIGTERM into SystemExit, which would make a failed row of a pre-empted worker.
        handler = signal.signal(signal.SIGTERM, signal.SIG_DFL)
        try:
            return self._in_child(chunk, judge) if supervised or self._child else self._here(chunk, judge)
        finally:
            signal.signal(signal.SIGTERM, handler or signal.SIG_DFL)
            self._ended = time.monotonic()
            self.seconds = self._ended - began

    def _here(self, chunk: Chunk, judge: Judge | None) -> Returned:
        before = set_mark(self._sweeper.mark)
        try:
            if self._job is None:
                self._job = unpack(ray.get(self._reference), "the objective")
                # The variables come too late for the libraries that this worker has already loaded.
                self._stack.enter_context(threadpool_limits(int(self._terms.variables["OMP_NUM_THREADS"])))
            return Returned(chunk, evaluate(self._job, chunk, Tally(), judge, self._terms.hand_back))
        finally:
            set_mark(before)

    def _in_child(self, chunk: Chunk, judge: Judge | None) -> Returned:
        if self._child is None:
            self._job, self._stored = None, self._stack.enter_context(store(ray.get(self._reference)))
        if self._child is None or not self._child.alive:
            self._child = Child(self._stored, self._terms, self._sweeper, 1)
        try:
            return self._child.run(chunk, judge)
        except BaseException:
            self._child.close()
            raise

    def _watch(self) -> None:
        while not self.gone:
            time.sleep(_IDLE)
            ended = self._ended
            idle = time.monotonic() - ended > _IDLE / 2 and not _lock.locked()
            if idle and not _internal_kv_exists(self._key, namespace=NAMESPACE):
                with _lock:
                    if self._ended == ended:
                        self.leave()

    def leave(self) -> None:
        self.gone, self._job, self._reference = True, None, None
        with self._stack:
            if self._child:
                self._child.close()
