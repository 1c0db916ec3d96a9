"""All that a run keeps in a Ray worker between chunks. The worker may outlive the run, and is then left as it was."""

from __future__ import annotations

import atexit
import contextlib
import itertools
import os
import secrets
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Collection, Iterator
from typing import Any
from unittest import mock

import ray
from threadpoolctl import threadpool_limits

from hone_ray.executors import relay
from hone_ray.executors.answers import ChunkResults
from hone_ray.executors.base import Chunk, Job, Returned, Services
from hone_ray.executors.evaluate import evaluate
from hone_ray.executors.interruption import Interrupted, Pause, on_sigterm, signal_main_thread
from hone_ray.executors.outbox import SpoolOutbox
from hone_ray.executors.pieces import Piece
from hone_ray.executors.processes.child import Child, WorkerLimits
from hone_ray.executors.processes.worker import load_job
from hone_ray.executors.ray.link import NodeLink
from hone_ray.executors.ray.mailbox import QUESTION, Mailbox, Note
from hone_ray.executors.shipping.packed import store
from hone_ray.executors.shipping.settings import variables
from hone_ray.executors.spool import Sender, Spool
from hone_ray.executors.streams import redirected
from hone_ray.executors.sweeper import SCRATCH, Sweeper, set_mark
from hone_ray.introspection import is_own_module

# Seconds between looks at whether the run goes on: just after a chunk, when its end is most likely, and otherwise.
# Each look also posts a long evaluation's output.
_TICK, _LOOK = 0.02, 0.25


class WorkerContext:
    """Whoever evaluates or leaves holds `lock`."""

    def __init__(
        self, run: str, job: Any, limits: WorkerLimits, lock: threading.Lock, root: str, driver: str | None
    ) -> None:
        runtime = ray.get_runtime_context()
        self.run, self._reference, self._limits, self._lock = run, job, limits, lock
        self._mailbox, self._id, relay.node = Mailbox(run), runtime.get_worker_id(), runtime.get_node_id()
        self._note = Note(runtime.get_node_id(), -1)
        self.place = f"{relay.node} {gpus}" if (gpus := ray.get_gpu_ids()) else self._id
        self.gone = self.stopping = self._here = self._posted = False
        self.seconds, self._changed = float("inf"), time.monotonic()  # when a chunk last began or ended
        self._idle = threading.Event()
        self._job: Job | None = None
        self._child: Child | None = None
        self._chunk: Chunk | None = None
        self._pending: Any = None  # a task that never ends
        self._output: list[Piece] = []
        self._posts, self._guard = itertools.count(), threading.RLock()
        self._stack = contextlib.ExitStack()
        self._sweeper = Sweeper()
        self._spool = Spool()
        self._sender, self._streams = Sender(*self._spool.descriptors), self._spool.streams
        self._link = NodeLink(root, driver, self._mailbox, os.path.join(self._sweeper.folder, "trials"), self._ask)
        self._services = Services(self._link, SpoolOutbox(self._sender), Pause(limits.grace))
        self._number, self._asking = -1, False  # of the chunk; and whether it waits for the driver
        # With the address, an objective that uses Ray in a child joins this cluster and starts no other.
        settings = {**limits.variables, SCRATCH: self._sweeper.folder, "RAY_ADDRESS": runtime.gcs_address}
        self._stack.enter_context(variables(settings))
        threading.Thread(target=self._watch, daemon=True).start()

    def announce(self, number: int) -> None:
        """Note where a chunk runs, for the driver to read if a node is lost."""
        self._update_note(chunk=number)

    def _update_note(self, **changes: Any) -> None:
        with self._guard:
            if not self.gone and (note := self._note._replace(**changes)) != self._note:
                self._note = note
                self._mailbox.note(self._id, note)

    def evaluate(self, number: int, chunk: Chunk, supervised: bool, retired: Collection[str]) -> Returned:
        with self._guard:
            self._number, self._chunk = number, chunk
        self._changed = began = time.monotonic()
        self._idle.clear()
        try:
            if self._child and self._child.name in retired:
                self._child.close()
            while not self.stopping and time.monotonic() < began + chunk.delay:
                time.sleep(_TICK)
            if self.stopping:
                return Returned(chunk)
            evaluate_it = self._in_child if supervised or self._child else self._in_worker
            returned = evaluate_it(chunk)
            self._link.hand_in()
            return returned
        finally:
            self._changed = time.monotonic()
            self.seconds = self._changed - began
            self._idle.set()

    def _in_worker(self, chunk: Chunk) -> Returned:
        before = set_mark(self._sweeper.mark)
        try:
            with redirected(self._streams), contextlib.suppress(Interrupted), self._interruptible(chunk) as signalled:
                job = self._job = self._job or self._load()
                outcomes = evaluate(job, chunk, ChunkResults(), self._services, self._limits.hand_back)
                paused, self._services.pause.asked = self._services.pause.asked, False
                if not signalled and (outcomes or not paused):
                    return Returned(chunk, outcomes)
        finally:
            set_mark(before)
        if chunk.cancelled:  # leaving ends what it has started, and the next chunk loads the job afresh
            self.stopping = True
        if not self.stopping:  # the worker is pre-empted, which must not make a failed row
            self.leave()
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)
        return Returned(chunk)

    def _load(self) -> Job:
        handlers: list[Callable[[], Any]] = []
        self._stack.enter_context(_exit_handlers_into(handlers))
        job = load_job(ray.get(self._reference), self._sender, self._stack)
        self._stack.callback(_run_all, handlers)
        # The variables come too late for the libraries that this worker has already loaded.
        self._stack.enter_context(threadpool_limits(int(self._limits.variables["OMP_NUM_THREADS"])))
        return job

    @contextlib.contextmanager
    def _interruptible(self, chunk: Chunk) -> Iterator[list[bool]]:
        """SIGTERM, from outside or from `_watch`, raises Interrupted. Gives a list that is filled once it has."""
        signalled: list[bool] = []
        defers = self._services.pause.defers
        before = on_sigterm(lambda number: not chunk.cancelled and defers(number), lambda: signalled.append(True))
        try:
            self._here = True
            yield signalled
        finally:
            with self._guard:
                self._here = False
            signal.signal(signal.SIGTERM, before or signal.SIG_DFL)

    def _in_child(self, chunk: Chunk) -> Returned:
        if self._child is None:
            self._stored = self._stack.enter_context(store(ray.get(self._reference)))
        if self._child is None or not self._child.alive:
            self._child = Child(self._stored, self._limits, self._sweeper, 1, self._keep, relay.node, self._lend)
        try:
            return self._child.run(chunk, self._link)
        except BaseException:
            self._child.close()
            raise

    def _lend(self, seconds: float) -> None:
        """Ray gives a task's CPUs to others only while that task waits for another."""
        if self._pending is None:
            self._pending = ray.remote(num_cpus=0, max_retries=0)(lambda: time.sleep(1e8)).remote()
            self._stack.callback(ray.cancel, self._pending, force=True)
        ray.wait([self._pending], timeout=seconds)

    def _ask(self, *question: Any) -> Any:
        """If the driver is gone, Ray ends this worker."""
        name, self._asking = secrets.token_hex(8), True
        try:
            self._keep([(QUESTION, self._number, (name, relay.node, question))])
            self._post()
            while not (answers := self._mailbox.answers(name)):
                time.sleep(_TICK)
        finally:
            self._asking = False
        if isinstance(answers[0], Exception):
            raise answers[0]
        return answers[0]

    def _keep(self, output: list[Piece]) -> None:
        with self._guard:
            self._output += output

    def take_output(self, everything: bool = True) -> tuple[list[Piece], bool]:
        """The output that has not been posted, and whether any has been since the last chunk."""
        with self._guard:
            output, self._output = self._output + self._spool.take(everything), []
            posted, self._posted = self._posted, False
            return output, posted

    def _post(self, everything: bool = False) -> None:
        with self._guard:
            output, posted = self.take_output(everything)
            if output:
                self._mailbox.post(self._id, next(self._posts), output)
            self._posted = posted or bool(output)

    def _watch(self) -> None:
        """Each waking takes the GIL from the objective, so in a chunk it wakes seldom."""
        while not self.gone:
            self._idle.wait(_TICK if self.stopping else _LOOK)
            since = time.monotonic() - self._changed
            if self._idle.is_set():
                time.sleep(min(max(since, _TICK / 2), _LOOK))
            if self._idle.is_set() or since > _LOOK or self.stopping:
                self._look()

    def _look(self) -> None:
        self._post()
        if not self.stopping:
            cancelled = self._mailbox.cancelled()
            with self._guard:
                self.stopping, chunk = self.stopping or cancelled is None, self._chunk
                must_end = self.stopping
                if chunk and not chunk.cancelled and self._number in (cancelled or ()):
                    chunk.cancelled = must_end = True
                if self._here and must_end:
                    signal_main_thread(signal.SIGTERM)
        if self.stopping:
            if self._child:
                self._child.stop()
            saving = self._asking or self._services.pause.able
            cleaning = saving or Interrupted.unwinding or (self._child and self._child.cleaning)
            self._update_note(leaving=True, cleaning=bool(cleaning))
            if self._lock.acquire(blocking=False):
                try:
                    self.leave()
                finally:
                    self._lock.release()

    def leave(self) -> None:
        """Exit in order, as far as that can be done without an exit."""
        if self.gone:
            return
        self._update_note(leaving=True, cleaning=True)
        try:
            with redirected(self._streams), self._stack:
                self._job = self._reference = None
                if self._child:
                    self._child.close()
        finally:
            with self._guard:
                self._post(everything=True)
                self.gone = True
                self._spool.close()
                self._mailbox.note(self._id, None)
            self._sweeper.close()


def _exit_handlers_into(handlers: list[Callable[[], Any]]) -> Any:
    """Collect what the user's code gives to `atexit`. A library's can wait for the real exit."""
    real = atexit.register

    def register(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if not is_own_module(sys._getframe(1).f_globals.get("__name__")):
            return real(function, *arguments, **keywords)
        handlers.append(lambda: function(*arguments, **keywords))
        return function

    return mock.patch.object(atexit, "register", register)


def _run_all(handlers: list[Callable[[], Any]]) -> None:
    while handlers:
        try:
            handlers.pop()()
        except (Exception, SystemExit):
            traceback.print_exc()
