"""Evaluations as Ray tasks."""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import itertools
import logging
import math
import os
import pickle
import queue
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

import psutil
import ray
from ray import exceptions

from hone_ray.executors.base import Chunk, Executor, Job, Returned
from hone_ray.executors.interruption import Deadline
from hone_ray.executors.pieces import Deliver
from hone_ray.executors.processes.child import LAST_GRACE, THREAD_VARIABLES, WorkerLimits
from hone_ray.executors.ray import bootstrap, bundles, cluster
from hone_ray.executors.ray.actors import RayActor, cause_of, own_code
from hone_ray.executors.ray.link import DriverLink
from hone_ray.executors.ray.mailbox import QUESTION, Mailbox
from hone_ray.executors.ray.options import RayExecutor
from hone_ray.executors.ray.tasks import Reply, Request
from hone_ray.executors.shipping.packing import pack
from hone_ray.storage.folders import Folders

log = logging.getLogger("hone_ray")

_SURVEY = 0.5  # seconds between looks at the cluster's nodes
_MAIL, _BUSY_MAIL = 0.25, 0.02  # seconds between looks at what evaluations have posted; and while files are moving
_PATIENCE = 3.0  # seconds to wait for an autoscaler's first sign of life, before a request is refused
_GOODBYE = 0.6  # the most seconds to wait for an idle worker or a cluster that may be gone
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
    chunk_seconds = 0.05, 0.25
    hand_over = 0.003  # even if the second task was queued

    def __init__(self, options: RayExecutor, workers: int | None) -> None:
        super().__init__()
        self._options, self._wanted = options, workers
        self._run, self._numbers = secrets.token_hex(8), itertools.count()
        self._running: dict[int, tuple[Chunk, Any]] = {}
        self._doubted: set[int] = set()  # ids whose Ray worker died
        self._retired: set[str] = set()
        self._mailbox = Mailbox(self._run)
        self._after_mail: queue.SimpleQueue[Any] = queue.SimpleQueue()  # chunks whose earlier output must come first
        self._actors: list[RayActor] = []
        self._groups: dict[int, Any] = {}  # the chunks' placement groups
        self._questioned = -math.inf  # when a worker last asked for anything
        self._watcher: threading.Thread | None = None
        self._alive: set[str] = set()
        self._stranded: list[int] = []  # the chunks that were out when a node was lost
        self._cancelled: dict[int, float] = {}  # chunks' numbers, and when they are ended by force
        self._fits = True
        self._closing = threading.Event()
        self._stack = contextlib.ExitStack()
        if options.gpus:
            self.chunk_seconds = _GPU_CHUNK_SECONDS, _GPU_CHUNK_SECONDS
        if options.bundles:
            self.chunk_seconds = 0, 0

    def start(self, job: Job, folders: Callable[[], Folders], deliver: Deliver) -> None:
        self._folders, self._show = folders, deliver
        options: Any = self._options
        packed = pack(job, "The objective", same_folder=not (options.runtime_env or {}).get("working_dir"))
        self._stack.enter_context(cluster.joined(options, self._wanted))
        self._survey(first=True)
        self._runtime_env = cluster.task_environment(options, self.one_machine)
        threads = dict.fromkeys(THREAD_VARIABLES, str(max(1, int(options.cpus))))
        variables = _set_by_script((options.runtime_env or {}).get("env_vars", ())) | threads
        self._limits = WorkerLimits.of(job, variables, 2 * self.chunk_seconds[1])
        self._supervised = bool(job.timeout or job.renew_after)
        self._task = ray.remote(
            num_cpus=options.request.get("CPU", 0),
            scheduling_strategy="SPREAD" if options.bundles else None,
            num_gpus=options.gpus,
            memory=options.memory,
            resources=options.resources,
            runtime_env=self._runtime_env,
            max_retries=0,
        )(bootstrap.run_chunk)
        self._node = None if cluster.is_client() else ray.get_runtime_context().get_node_id()
        self._references = [ray.put(own_code()), ray.put(packed)]
        self._mailbox.open()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def submit(self, chunk: Chunk) -> None:
        number, sent, awaited = next(self._numbers), chunk, []
        if self._options.bundles:
            group = self._groups[number] = ray.util.placement_group(self._options.needs[: len(self._options.bundles)])
            sent, awaited = dataclasses.replace(chunk, around=partial(bundles.inside, group)), [group.ready()]
        supervised = self._supervised or bool(self._doubted and self._doubted.intersection(chunk.ids.tolist()))
        where = str(self._folders().root), self._node
        request = Request(self._limits, number, sent, supervised, self.one_machine, self._retired, *where)
        task = self._task.remote(self._run, self._references, pickle.dumps(request, protocol=5), *awaited)
        self._running[number] = chunk, task
        task.future().add_done_callback(partial(self._finished, number))

    def retire(self, worker: str) -> bool:
        if not self._options.gpus:  # or each task has a fresh one
            self._retired.add(worker)
        return True

    def wait(self, seconds: float) -> Any:
        if ray._private.worker.global_worker.mode != ray.WORKER_MODE or not (out := list(self._running.values())):
            return super().wait(seconds)
        ray.wait([task for _, task in out], timeout=min(seconds, 0.02))  # which lends them this task's own CPUs
        return super().wait(0.001)

    def _finished(self, number: int, future: Future[bytes]) -> None:
        """This is Ray's thread, which must not call Ray."""
        reply = None if future.exception() else pickle.loads(future.result())
        if reply and not reply.posted and number not in self._groups:
            self._hand_over(number, future, reply)
        else:
            self._after_mail.put((number, future, reply))

    def _hand_over(self, number: int, future: Future[bytes], reply: Reply | None) -> None:
        if reply and number in self._running:
            self._show(reply.output)
        self._release(number)
        if entry := self._running.get(number):
            try:
                event: Any = self._returned(number, entry[0], future, reply)
            except Exception as error:
                event = cause_of(error)
            if self._running.pop(number, None):
                self.inbox.put(event)

    def _returned(self, number: int, chunk: Chunk, future: Future[bytes], reply: Reply | None) -> Returned:
        try:
            future.result()
        except _HOPELESS:
            raise
        except (exceptions.NodeDiedError, exceptions.ObjectLostError):
            return Returned(chunk)
        except exceptions.OutOfMemoryError:
            return Returned(chunk, None, chunk.ids, "Ray ended the worker for want of memory", killed=True)
        except exceptions.RayError as error:
            if self._mailbox.was_declined(number):
                return Returned(chunk)
            # Ray says neither which row ran nor how the worker died. A supervised child will.
            self._doubted.update(chunk.ids.tolist())
            return Returned(chunk, reason=str(error))
        assert reply
        returned = Returned(chunk, *reply.fields)
        if returned.suspects is not None and not returned.killed:
            self._supervised = True  # this objective crashes, and a child's crash costs less than a Ray worker's
        return returned

    def actor(self, instance: Any) -> RayActor:
        self._actors.append(RayActor(instance, "the search space", runtime_env=self._runtime_env))
        return self._actors[-1]

    def _watch(self) -> None:
        """Ray's calls hang while its head is away, so the driver's thread makes as few of them as it can."""
        try:
            surveyed = time.monotonic()
            while not self._closing.is_set():
                self._deliver(_BUSY_MAIL if time.monotonic() - self._questioned < 1 else _MAIL)
                self._pass_on_cancels()
                if time.monotonic() - surveyed > _SURVEY and not self._closing.is_set():
                    self._abandon_stranded()
                    self._survey()
                    surveyed = time.monotonic()
            self._leave()
        except Exception as error:
            self.inbox.put(error)

    def _deliver(self, seconds: float) -> None:
        """Show what has been posted, and then hand over the chunks that have ended within `seconds`."""
        ended = []
        with contextlib.suppress(queue.Empty):
            ended.append(self._after_mail.get(timeout=seconds))
            while True:
                ended.append(self._after_mail.get_nowait())
        pieces = self._mailbox.collect()
        self._show([piece for piece in pieces if piece[0] != QUESTION])
        for _, number, question in (piece for piece in pieces if piece[0] == QUESTION):
            threading.Thread(target=self._answer, args=(number, *question), daemon=True).start()
        for each in filter(None, ended):
            self._hand_over(*each)

    def _answer(self, number: int, name: str, node: str, question: tuple[Any, ...]) -> None:
        self._questioned = time.monotonic()
        try:
            link = DriverLink(self._folders(), node, lambda: number in self._running)
            answer = getattr(link, question[0])(*question[1:])
        except Exception as error:
            cause = f"An evaluation's files cannot be moved between its node and the driver: {error}"
            answer = OSError(getattr(error, "errno", None) or errno.EIO, cause)
        if number in self._running or not self._closing.is_set():  # or Ray may be gone, and the call would start one
            self._mailbox.answer(name, answer)
        self._questioned = time.monotonic()

    def _release(self, number: int) -> None:
        """Which also ends the actors that its evaluation has left."""
        if (group := self._groups.pop(number, None)) and ray.is_initialized():
            ray.util.remove_placement_group(group)

    def _survey(self, first: bool = False) -> None:
        nodes = cluster.live_nodes()
        needs, alive = self._options.needs, {node["NodeID"] for node in nodes}
        slots = cluster.slots(nodes, needs)
        grows = not (slots and self._wanted) and cluster.has_autoscaler(nodes, _PATIENCE * (first and not slots))
        if not slots and self._fits:
            # A head without CPUs is a cluster whose workers have yet to join.
            if first and not grows and cluster.slots(nodes, [{"CPU": 1}]):
                raise ValueError(f"{cluster.shortfall(nodes, needs)} Ask RayExecutor for less, or add such a node.")
            log.warning("%s The run waits for a node that can.", cluster.shortfall(nodes, needs))
        if self._alive - alive:
            self._stranded = list(self._running)
        # An autoscaler adds nodes for tasks that wait, so some always do.
        self.workers = self._wanted or max(slots + grows * (1 + slots // 4), 1)
        self.queues_ahead = bool(needs[0]) and not self._options.bundles and slots <= self.workers
        self._fits, self._alive, self.one_machine = slots > 0, alive, len(nodes) == 1

    def _pass_on_cancels(self) -> None:
        """Workers end their chunks in order. One that does not, or a task that still waits, is ended by force."""
        now = time.monotonic()
        numbers = [number for number, (chunk, _) in self._running.copy().items() if chunk.cancelled]
        if numbers != list(self._cancelled):
            due = now + min(self._limits.grace, LAST_GRACE) + 1
            self._cancelled = {number: self._cancelled.get(number, due) for number in numbers}
            self._mailbox.cancel(numbers)
        for number in numbers:
            if now > self._cancelled[number]:
                self._take_back(number)

    def _abandon_stranded(self) -> None:
        """Ray keeps a frozen node's tasks pending. So give up those that are not known to run on a live node."""
        stranded, self._stranded = self._running.keys() & self._stranded, []
        if stranded:
            stranded -= {note.chunk for note in self._mailbox.notes() if note.node in self._alive}
            for number in stranded:
                self._take_back(number)

    def _take_back(self, number: int) -> None:
        """End a task by force, and return its chunk with no row blamed."""
        if chunk := self._cancel(number):
            self.inbox.put(Returned(chunk))

    def _cancel(self, number: int) -> Chunk | None:
        chunk, task = self._running.pop(number, (None, None))
        if task and ray.is_initialized():  # or the call would start a Ray
            ray.cancel(task, force=True)
        self._release(number)
        return chunk

    def _leave(self) -> None:
        """Ask the workers to stop and to finish their files, and end those that do not."""
        self._mailbox.end()
        deadline, began = Deadline(self._limits.grace), time.monotonic()
        while not deadline.passed(self.cleaning):
            notes = self._mailbox.notes()
            self._deliver(0.005)
            self.cleaning, self._heard = any(note.cleaning for note in notes), time.monotonic()
            leaving = any(note.leaving for note in notes) or (notes and time.monotonic() - began < _GOODBYE)
            # A task that has left no note is still in Ray's queue.
            if not leaving and not (notes and self._running):
                break
        self.cleaning = False
        self._let_queue_drain()
        for number in list(self._running):
            self._cancel(number)
        for actor in self._actors:
            actor.close()
        self._mailbox.clear()

    def _let_queue_drain(self) -> None:
        """Queued tasks now return at once. Ray can abort the driver if one is cancelled just as it starts."""
        left, since = len(self._running), time.monotonic()
        while self._running and time.monotonic() - since < _GOODBYE / 2:
            self._deliver(0.005)
            self._heard = time.monotonic()
            if len(self._running) < left:
                left, since = len(self._running), self._heard

    def stop(self) -> None:
        self._closing.set()
        self._after_mail.put(None)
        watcher, self._watcher, self._heard = self._watcher, None, time.monotonic()
        while watcher and watcher.is_alive() and time.monotonic() - self._heard < 2 * _GOODBYE:  # or the head is away
            watcher.join(0.05)
        self.cleaning = False

    def close(self) -> None:
        with self._stack:
            self._references = []
            self.stop()


def _set_by_script(in_runtime_env: Any) -> dict[str, str]:
    """The environment variables that this process did not start with, less those that are for each node to set."""
    at_start = psutil.Process().environ()
    return {
        name: value
        for name, value in os.environ.items()
        if at_start.get(name) != value
        and name not in in_runtime_env
        and not (name.startswith(("RAY_", "HONE_RAY_")) or "_VISIBLE_" in name)
    }
