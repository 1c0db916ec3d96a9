"""Evaluations as Ray tasks."""

from __future__ import annotations

import contextlib
import math
import os
from concurrent.futures import Future
from functools import partial
from typing import Any

import ray
from ray.exceptions import OutOfMemoryError, RayActorError, RayError, RayTaskError, WorkerCrashedError

from hone_ray.executors.base import ActorLost, Chunk, Executor, Job, Judge, Returned, pack
from hone_ray.executors.processes import usable_cpus
from hone_ray.executors.ray import tasks
from hone_ray.executors.ray.embedded import embedded
from hone_ray.executors.ray.options import RayExecutor

_SURVEY = 1.0  # seconds between looks at the cluster's nodes


class RayPool(Executor):
    has_actors = True

    def __init__(self, options: RayExecutor, workers: int | None) -> None:
        super().__init__()
        self._options, self._wanted = options, workers
        self._running: dict[Chunk, ray.ObjectRef[Any]] = {}
        self._stack = contextlib.ExitStack()
        self._surveyed = 0.0

    def start(self, job: Job, judge: Judge | None) -> None:
        packed = pack(job, "The objective")
        self._connect()
        options: Any = self._options
        self._ticket = tasks.Ticket(ray.put(packed), len(job.objectives), job.timeout, max(1, int(options.cpus)))
        self._task = ray.remote(
            num_cpus=options.cpus,
            num_gpus=options.gpus,
            memory=options.memory,
            resources=options.resources,
            runtime_env=options.runtime_env,
            max_retries=0,
        )(tasks.run_chunk)
        self._judge = self.actor(judge).handle if judge else None
        self._stack.callback(self._cancel)
        self._survey()

    def _connect(self) -> None:
        if ray.is_initialized():
            return
        if address := self._options.address or os.environ.get("RAY_ADDRESS"):
            ray.init(address=address)
            self._stack.callback(ray.shutdown)
        else:
            cpus = math.ceil(self._wanted * self._options.cpus) if self._wanted else usable_cpus()
            self._stack.enter_context(embedded(num_cpus=cpus))

    def _survey(self) -> None:
        request = self._options.request
        slots = sum(
            min((int(node["Resources"].get(name, 0) / amount + 1e-9) for name, amount in request.items()), default=1)
            for node in ray.nodes()
            if node["Alive"]
        )
        self.workers = self._wanted or max(slots, 1)
        self.queues_ahead = slots <= self.workers
        self._surveyed = self.clock()

    def submit(self, chunk: Chunk) -> None:
        self._running[chunk] = self._task.remote(self._ticket, chunk, self._judge)
        self._running[chunk].future().add_done_callback(partial(self._returned, chunk))

    def _returned(self, chunk: Chunk, future: Future[Any]) -> None:
        del self._running[chunk]
        try:
            event: Any = Returned(chunk, *future.result())
        except (WorkerCrashedError, OutOfMemoryError) as error:
            event = Returned(chunk, None, chunk.ids, f"its Ray worker died ({type(error).__name__})")
        except RayTaskError as error:
            event = error
        except RayError:
            event = Returned(chunk)
        self.inbox.put(event)

    def wait(self, seconds: float) -> Any:
        if self.clock() - self._surveyed > _SURVEY:
            self._survey()
        return super().wait(seconds)

    def actor(self, instance: Any) -> RayActor:
        actor = RayActor(instance, self._options)
        self._stack.callback(actor.close)
        return actor

    def _cancel(self) -> None:
        for task in list(self._running.values()):
            ray.cancel(task, force=True)

    def close(self) -> None:
        self._stack.close()


class RayActor:
    """It holds no CPU, so any number of them leave room for evaluations."""

    def __init__(self, instance: Any, options: Any) -> None:
        holder: Any = ray.remote(num_cpus=0, runtime_env=options.runtime_env)(tasks.Holder)
        self.handle = holder.remote(pack(instance, "The search space or the settings"))

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        answer: Future[Any] = Future()

        def forward(future: Future[Any]) -> None:
            try:
                answer.set_result(future.result())
            except RayActorError as error:
                answer.set_exception(ActorLost(str(error)))
            except Exception as error:
                answer.set_exception(error)

        self.handle.call.remote(method, *arguments).future().add_done_callback(forward)
        return answer

    def close(self) -> None:
        ray.kill(self.handle)
