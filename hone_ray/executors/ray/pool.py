"""Evaluations as Ray tasks."""

from __future__ import annotations

import contextlib
import itertools
import logging
import pickle
import secrets
import threading
from concurrent.futures import Future
from functools import partial
from typing import Any

import ray
from ray import exceptions
from ray.experimental.internal_kv import _internal_kv_del, _internal_kv_get, _internal_kv_list

from hone_ray.executors.base import Chunk, Executor, Job, Judge, Returned
from hone_ray.executors.child import THREAD_VARIABLES, Terms
from hone_ray.executors.parcel import pack
from hone_ray.executors.ray import bootstrap, cluster, shipping
from hone_ray.executors.ray.actors import RayActor, RemoteJudge, cause_of
from hone_ray.executors.ray.options import RayExecutor
from hone_ray.executors.ray.tasks import NAMESPACE

log = logging.getLogger("hone_ray")
ray.cloudpickle.register_pickle_by_value(bootstrap)

_SURVEY = 0.5  # seconds between looks at the cluster's nodes
_PATIENCE = 3.0  # seconds to wait for an autoscaler's first sign of life, before a request is refused
_GOODBYE = 1.5  # the most seconds to wait for a cluster that may be gone
_GPU_CHUNK_SECONDS = 2.0  # Ray frees a GPU's memory by giving each task a new worker, which takes seconds to load
_HOPELESS = (
    exceptions.RayTaskError,
    exceptions.RuntimeEnvSetupError,
    exceptions.TaskUnschedulableError,
    exceptions.LocalRayletDiedError,
)


class RayPool(Executor):
    """Ray reports results in threads of its own. Whoever takes a chunk's number from `_running` returns the chunk."""

    has_actors = True
    chunk_seconds = 0.05, 0.25  # a worker idles about 4 ms between two tasks, even if the second was queued

    def __init__(self, options: RayExecutor, workers: int | None) -> None:
        super().__init__()
        self._options, self._wanted = options, workers
        self._run, self._numbers = secrets.token_hex(8), itertools.count()
        self._running: dict[int, tuple[Chunk, Any]] = {}
        self._doubted: set[int] = set()  # ids whose Ray worker died
        self._actors: list[RayActor] = []
        self._judge: RemoteJudge | None = None
        self._alive: set[str] = set()
        self._stranded: list[int] = []  # the chunks that were out when a node was lost
        self._fits = True
        self._closing = threading.Event()
        self._stack = contextlib.ExitStack()
        if options.gpus:
            self.chunk_seconds = _GPU_CHUNK_SECONDS, _GPU_CHUNK_SECONDS

    def start(self, job: Job, judge: Judge | None) -> None:
        options: Any = self._options
        parcel = pack(job, "The objective")
        self._own = self._stack.enter_context(cluster.joined(options, self._wanted))
        self._survey(first=True)
        self._runtime_env = cluster.with_python(options.runtime_env) if self.one_machine else options.runtime_env
        threads = dict.fromkeys(THREAD_VARIABLES, str(max(1, int(options.cpus))))
        self._terms = Terms.of(job, threads, hand_back=2 * self.chunk_seconds[1])
        self._supervised = bool(job.timeout or job.renew_after)
        self._task = ray.remote(
            num_cpus=options.cpus,
            num_gpus=options.gpus,
            memory=options.memory,
            resources=options.resources,
            runtime_env=self._runtime_env,
            max_retries=0,
        )(bootstrap.run_chunk)
        if judge:
            self._judge = RemoteJudge(judge, runtime_env=self._runtime_env)
            self._actors.append(self._judge)
        asked = self._judge and (self._judge.handle, self._judge.given)
        self._references = [ray.put(shipping.gather(parcel)), ray.put(parcel), asked]
        watcher = threading.Thread(target=self._watch, daemon=True)
        watcher.start()
        self._stack.callback(watcher.join, _GOODBYE)

    def submit(self, chunk: Chunk) -> None:
        number = next(self._numbers)
        supervised = self._supervised or bool(self._doubted and self._doubted.intersection(chunk.ids.tolist()))
        request = pickle.dumps((self._terms, number, chunk, supervised, self.one_machine), protocol=5)
        task = self._task.remote(self._run, self._references, request)
        self._running[number] = chunk, task
        task.future().add_done_callback(partial(self._finished, number))

    def _finished(self, number: int, future: Future[bytes]) -> None:
        if entry := self._running.pop(number, None):
            try:
                self.inbox.put(self._returned(entry[0], future))
            except Exception as error:
                self.inbox.put(cause_of(error))

    def _returned(self, chunk: Chunk, future: Future[bytes]) -> Returned:
        try:
            returned = Returned(chunk, *pickle.loads(future.result()))
        except _HOPELESS:
            raise
        except (exceptions.NodeDiedError, exceptions.ObjectLostError):
            return Returned(chunk)
        except exceptions.OutOfMemoryError:
            return Returned(chunk, None, chunk.ids, "Ray ended the worker for want of memory", killed=True)
        except exceptions.RayError as error:
            # Ray says neither which row ran nor how the worker died. A supervised child will.
            self._doubted.update(chunk.ids.tolist())
            return Returned(chunk, reason=str(error))
        if returned.suspects is not None and not returned.killed:
            self._supervised = True  # this objective crashes, and a child's crash costs less than a Ray worker's
        if self._judge and returned.outcomes:
            self._judge.remember(returned.outcomes)
        return returned

    def actor(self, instance: Any) -> RayActor:
        self._actors.append(RayActor(instance, "the search space", runtime_env=self._runtime_env))
        return self._actors[-1]

    def _watch(self) -> None:
        """Ray's calls hang while its head is away, so the driver's thread makes as few of them as it can."""
        try:
            while not self._closing.wait(_SURVEY):
                self._abandon_stranded()
                self._survey()
                if self._judge:
                    self._judge.check()
            if not self._own:
                self._leave()
        except Exception as error:
            self.inbox.put(error)

    def _survey(self, first: bool = False) -> None:
        nodes = [node for node in ray.nodes() if node["Alive"]]
        request, alive = self._options.request, {node["NodeID"] for node in nodes}
        slots = cluster.slots(nodes, request)
        grows = not (slots and self._wanted) and cluster.has_autoscaler(nodes, _PATIENCE * (first and not slots))
        if not slots and self._fits:
            # A head without CPUs is a cluster whose workers have yet to join.
            if first and not grows and cluster.slots(nodes, {"CPU": 1}):
                raise ValueError(f"{cluster.shortfall(nodes, request)} Ask RayExecutor for less, or add such a node.")
            log.warning("%s The run waits for a node that can.", cluster.shortfall(nodes, request))
        if self._alive - alive:
            self._stranded = list(self._running)
        # An autoscaler adds nodes for tasks that wait, so some always do.
        self.workers = self._wanted or max(slots + grows * (1 + slots // 4), 1)
        self.queues_ahead = bool(request) and slots <= self.workers
        self._fits, self._alive, self.one_machine = slots > 0, alive, len(nodes) == 1

    def _abandon_stranded(self) -> None:
        """Ray keeps a frozen node's tasks pending. So give up those that are not known to run on a live node."""
        stranded, self._stranded = self._running.keys() & self._stranded, []
        if stranded:
            for key in _internal_kv_list(self._run.encode(), namespace=NAMESPACE):
                node, running = _internal_kv_get(key, namespace=NAMESPACE).decode().split()
                if node in self._alive:
                    stranded.discard(int(running))
            for number in stranded:
                if chunk := self._cancel(number):
                    self.inbox.put(Returned(chunk))

    def _cancel(self, number: int) -> Chunk | None:
        chunk, task = self._running.pop(number, (None, None))
        if task and ray.is_initialized():  # or the call would start a Ray
            ray.cancel(task, force=True)
        return chunk

    def _leave(self) -> None:
        for number in list(self._running):
            self._cancel(number)
        for actor in self._actors:
            actor.close()
        _internal_kv_del(self._run.encode(), del_by_prefix=True, namespace=NAMESPACE)  # idle workers then let go

    def close(self) -> None:
        self._closing.set()
        self._references = []
        self._stack.close()
