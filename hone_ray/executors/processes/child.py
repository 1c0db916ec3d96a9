"""A supervised process that evaluates chunks: the one way to enforce a timeout and to blame a crash on its row."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import IO, Any

from hone_ray.core.table import TIMEOUT, Outcomes
from hone_ray.executors.answers import worker_name
from hone_ray.executors.base import Chunk, Job, Link, Returned
from hone_ray.executors.evaluate import HAND_BACK
from hone_ray.executors.interruption import PATIENCE, TERMINATED, Deadline
from hone_ray.executors.pieces import STDERR, STDOUT, Deliver
from hone_ray.executors.processes.progress_buffer import CAN_SAVE, CLEANING, LEAVING, STOPPED, USES_RAY, ProgressBuffer
from hone_ray.executors.spool import Spool
from hone_ray.executors.streams import shared_file
from hone_ray.executors.sweeper import SCRATCH, Sweeper, environment, sessions_under, sweep

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")

_POLL = 0.1  # the most seconds between looks at the worker
LAST_GRACE, _LAST_PATIENCE = 4.0, 0.5  # seconds for a row that has had its time, or was cancelled
# The path comes as an argument: in PYTHONPATH it would also reach other Pythons that the objective starts.
_PROGRAM = """import json, sys
sys.path[:], given = json.loads(sys.argv[1])
from hone_ray.executors.processes.worker import serve
serve(*given)"""


@dataclass(frozen=True)
class WorkerLimits:
    """What a supervisor must know of a job, which it never unpacks."""

    objectives: int
    vectorized: bool
    timeout: float | None
    renew_after: int | None
    grace: float
    variables: dict[str, str]  # for the worker's environment
    hand_back: float = HAND_BACK

    @classmethod
    def of(cls, job: Job, *more: Any) -> WorkerLimits:
        return cls(len(job.objectives), job.vectorized, job.timeout, job.renew_after, job.grace, *more)


class Child:
    """Starts at once. `job` holds the packed job, and `member` tells it from the sweeper's other children.

    `deliver` takes its pieces. On Ray, `node` is where it runs, and `lend` frees the task's CPUs for some seconds.
    """

    def __init__(
        self,
        job: IO[bytes],
        limits: WorkerLimits,
        sweeper: Sweeper,
        member: int,
        deliver: Deliver,
        node: str | None = None,
        lend: Callable[[float], None] = time.sleep,
    ) -> None:
        self._limits, self._left = limits, limits.renew_after or sys.maxsize
        self._mark, self._scratch = sweeper.mark + member, os.path.join(sweeper.folder, str(member))
        self._deliver, self._lend, self._spool = deliver, lend, Spool()
        ours, theirs = socket.socketpair()
        with ours, theirs, shared_file() as shared:
            self._progress, streams = ProgressBuffer.create(shared), self._spool.streams
            files = [theirs.fileno(), shared.fileno(), job.fileno(), *self._spool.descriptors]
            given = [list(map(os.path.abspath, sys.path)), [files, self._mark, limits.hand_back, limits.grace, node]]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, json.dumps(given)],
                stdin=subprocess.DEVNULL,
                stdout=streams[STDOUT],
                stderr=streams[STDERR],
                pass_fds=files,
                start_new_session=True,  # so that Ctrl+C reaches only the driver
                env={**os.environ, **limits.variables, **environment(self._mark), SCRATCH: self._scratch},
            )
            self._connection = Connection(ours.detach())
        self._poller = select.poll()
        self._poller.register(self._connection, select.POLLIN)
        self.name = worker_name(self._process.pid)
        self._sessions = {self._process.pid}
        self.alive, self._loaded, self._busy = True, False, False
        self._saving: Deadline | None = None  # once it has been asked to save and stop

    @property
    def cleaning(self) -> bool:
        """Whether it has been asked to stop, and is about to save, or runs `finally` blocks or exit handlers."""
        saving = self._saving is not None and self._progress[CAN_SAVE]
        return (saving or self._progress[CLEANING]) and self._process.returncode is None

    def run(self, chunk: Chunk, link: Link) -> Returned:
        """Evaluate a chunk. After a timeout, a crash or its last evaluation, the whole process tree is gone."""
        if chunk.cancelled:
            return Returned(chunk)
        self._progress.clear()
        self._looked = time.monotonic()
        try:
            self._busy = True
            self._loaded = self._loaded or self._receive(chunk)
            self._connection.send(_head(chunk, self._left))
            while isinstance(message := self._receive(chunk), tuple):
                self._serve(link, *message)
        except TimeoutError:
            stopped, self._progress[STOPPED] = time.monotonic(), True
            self.close(min(self._limits.grace, LAST_GRACE), _LAST_PATIENCE)
            return Returned(chunk, self._salvage(chunk, 0 if chunk.cancelled else stopped))
        except (EOFError, OSError):
            return self._death(chunk)
        self._busy = False
        self._deliver(self._spool.take(everything=True))
        self._left -= len(message.ids) if message else 0
        if not self._left or self._progress[LEAVING]:
            self.close()
        return Returned(chunk, message)

    def _serve(self, link: Link, method: str, arguments: tuple[Any, ...], awaited: bool) -> None:
        try:
            answer = getattr(link, method)(*arguments)
        except OSError as error:  # such as a full disk
            answer = error
        if awaited:
            self._connection.send(answer)

    def _receive(self, chunk: Chunk) -> Any:
        """The worker's next message. Raises TimeoutError if the current row runs out of time first, or is cancelled."""
        timeout = self._limits.timeout or float("inf")
        while True:
            began = self._progress.began()
            left = began + timeout - time.monotonic() if began else timeout
            if left <= 0 or chunk.cancelled:
                raise TimeoutError
            if self._progress[USES_RAY] and not self._poller.poll(1):  # it may be waiting for tasks of its own
                self._lend(min(left, _POLL / 5))
                left = 0
            ready = self._poller.poll(1000 * min(left, _POLL))
            if self._progress[STOPPED] or not (ready or self._process.poll() is None):  # a fork may hold the connection
                raise EOFError
            if self._saving and not ready and self._saving.passed(self.cleaning):
                raise EOFError
            if not ready or time.monotonic() > self._looked + _POLL:
                self._looked = time.monotonic()
                self._deliver(self._spool.take())
            if ready:
                break
        message = self._connection.recv()
        if isinstance(message, Exception):
            raise message
        return message

    def _death(self, chunk: Chunk) -> Returned:
        self._busy, self._loaded = False, True  # it is on its way out, and a signal of ours would hide the cause
        self.close()
        outcomes, code = self._salvage(chunk), self._process.returncode
        code = -signal.SIGTERM if self._progress[STOPPED] or code == TERMINATED else code
        done = len(outcomes.ids) if outcomes else 0
        running = chunk.ids[done : self._left if self._limits.vectorized else done + 1]
        names = {-number.value: number.name for number in signal.Signals}
        reason = f"the worker was ended by {names[code]}" if code in names else f"the worker exited with status {code}"
        suspects = running if self._progress.began() and len(running) else None
        return Returned(chunk, outcomes, suspects, reason, killed=-code in (signal.SIGKILL, signal.SIGTERM))

    def _salvage(self, chunk: Chunk, timed_out_at: float = 0) -> Outcomes | None:
        results, began, timeout = self._progress.read(), self._progress.began(), self._limits.timeout or 0
        # The row may have finished just as it was stopped; the next one has then had no time yet.
        if timed_out_at and began and timed_out_at - began >= timeout and len(results.answers) < len(chunk.ids):
            results.answers.append((TIMEOUT, None, {"error": f"it ran for more than {timeout:g} s"}))
            results.stamps[len(results.answers) :] = [results.stamps[-1] + timed_out_at - began]
        return results.outcomes(chunk.ids, self._limits.objectives, self.name)

    def stop(self) -> None:
        """Ask the worker to leave its evaluation: at once or, if that can save, at its next report. For any thread."""
        if not self._progress[STOPPED] and (self._saving or self._progress[CAN_SAVE]):
            if not self._saving:
                self._saving = Deadline(self._limits.grace)
                self._signal(signal.SIGTERM)
            return
        self._progress[STOPPED] = True
        if self._busy or not self._loaded:
            self._busy, self._loaded = False, True
            self._signal(signal.SIGTERM)

    def kill(self) -> None:
        """Any thread may call this."""
        self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> None:
        self._note_sessions()
        self._process.send_signal(number)

    def _note_sessions(self) -> None:
        if self._process.returncode is None:
            self._sessions |= sessions_under(self._process.pid)

    def close(self, grace: float | None = None, patience: float = PATIENCE) -> None:
        """Let the worker exit in order, kill it if it does not, and end what is left of its process tree."""
        if not self.alive:
            return
        self.alive = False
        self._note_sessions()
        deadline = self._saving or Deadline(self._limits.grace if grace is None else grace, patience)
        if self._busy or not self._loaded:
            self.stop()
        with socket.socket(fileno=os.dup(self._connection.fileno())) as link, contextlib.suppress(OSError):
            link.shutdown(socket.SHUT_RDWR)  # a mere close would go unnoticed while a fork of ours has a copy
        self._connection.close()
        while self._process.poll() is None and not deadline.passed(self.cleaning):
            self._deliver(self._spool.take())
            time.sleep(0.002)
        self.kill()
        self._process.wait()
        sweep(self._mark, self._scratch, sessions=self._sessions)
        self._deliver(self._spool.take(everything=True))
        self._spool.close()


def _head(chunk: Chunk, rows: int) -> Chunk:
    if len(chunk.ids) <= rows:
        return chunk
    columns = {name: getattr(chunk, name) for name in ("ids", "points", "contexts", "unprunable", "targets")}
    return dataclasses.replace(chunk, **{name: each[:rows] for name, each in columns.items() if each is not None})
