"""A supervised process that evaluates chunks: the one way to enforce a timeout and to blame a crash on its row."""

from __future__ import annotations

import dataclasses
import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import IO, Any

from hone_ray.executors.answers import worker_name
from hone_ray.executors.base import Chunk, Job, Judge, Returned
from hone_ray.executors.board import Board
from hone_ray.executors.evaluate import HAND_BACK
from hone_ray.executors.parcel import shared_file
from hone_ray.executors.sweeper import Sweeper, environment, sweep
from hone_ray.journal.table import TIMEOUT, Outcomes

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
SCRATCH = "HONE_RAY_SCRATCH"  # names a folder that a worker may create, and that goes when the worker does

_POLL = 0.5  # the most seconds between looks at the worker
# The path comes as an argument: in PYTHONPATH it would also reach other Pythons that the objective starts.
_PROGRAM = """import json, sys
sys.path[:], sys.argv[:], given = json.loads(sys.argv[1])
from hone_ray.executors.worker import serve
serve(*given)"""


@dataclass(frozen=True)
class Terms:
    """What a supervisor must know of a job, which it never unpacks."""

    objectives: int
    vectorized: bool
    timeout: float | None
    renew_after: int | None
    variables: dict[str, str]  # for the worker's environment
    hand_back: float = HAND_BACK

    @classmethod
    def of(cls, job: Job, variables: dict[str, str], hand_back: float = HAND_BACK) -> Terms:
        return cls(len(job.objectives), job.vectorized, job.timeout, job.renew_after, variables, hand_back)


class Child:
    """Starts at once. `job` holds a stored parcel, and `member` tells it from the sweeper's other children."""

    def __init__(self, job: IO[bytes], terms: Terms, sweeper: Sweeper, member: int) -> None:
        self._terms, self._left = terms, terms.renew_after or sys.maxsize
        self._mark, self._scratch = sweeper.mark + member, os.path.join(sweeper.folder, str(member))
        self.alive = True
        ours, theirs = socket.socketpair()
        with theirs, shared_file() as shared:
            self._board = Board.create(shared)
            files = [theirs.fileno(), shared.fileno(), job.fileno()]
            given = [list(map(os.path.abspath, sys.path)), sys.argv, [*files, self._mark, terms.hand_back]]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, json.dumps(given, default=str)],
                stdin=subprocess.DEVNULL,
                pass_fds=files,
                start_new_session=True,  # so that Ctrl+C reaches only the driver
                env={**os.environ, **terms.variables, **environment(self._mark), SCRATCH: self._scratch},
            )
        self._connection = Connection(ours.detach())
        self._poller = select.poll()
        self._poller.register(self._connection, select.POLLIN)
        self._loaded = False

    def run(self, chunk: Chunk, judge: Judge | None) -> Returned:
        """Evaluate a chunk. After a timeout, a crash or its last evaluation, the whole process tree is gone."""
        self._board.clear()
        try:
            self._loaded = self._loaded or self._receive()
            self._connection.send((_head(chunk, self._left), judge is not None))
            while isinstance(message := self._receive(), tuple):
                self._connection.send(judge and judge(*message))
        except TimeoutError:
            self.close()
            return Returned(chunk, self._salvage(chunk, timed_out=True))
        except (EOFError, OSError):
            return self._death(chunk)
        self._left -= len(message.ids)
        if not self._left:
            self.close()
        return Returned(chunk, message)

    def _receive(self) -> Any:
        """The worker's next message. Raises TimeoutError if the current row runs out of time first."""
        timeout = self._terms.timeout or float("inf")
        while True:
            began = self._board.began()
            left = began + timeout - time.monotonic() if began else timeout
            if left <= 0:
                raise TimeoutError
            if self._poller.poll(1000 * min(left, _POLL)):
                break
            if self._process.poll() is not None:  # a fork of the worker holds the connection open
                raise EOFError
        message = self._connection.recv()
        if isinstance(message, Exception):
            raise message
        return message

    def _death(self, chunk: Chunk) -> Returned:
        self.close(grace=_POLL)
        outcomes, code = self._salvage(chunk), self._process.returncode
        done = len(outcomes.ids) if outcomes else 0
        running = chunk.ids[done : self._left if self._terms.vectorized else done + 1]
        names = {-number.value: number.name for number in signal.Signals}
        reason = f"the worker was ended by {names[code]}" if code in names else f"the worker exited with status {code}"
        suspects = running if self._board.began() and len(running) else None
        return Returned(chunk, outcomes, suspects, reason, killed=-code in (signal.SIGKILL, signal.SIGTERM))

    def _salvage(self, chunk: Chunk, timed_out: bool = False) -> Outcomes | None:
        tally, began, timeout = self._board.read(), self._board.began(), self._terms.timeout or 0
        # The row may have finished just as it was stopped; the next one has then had no time yet.
        if timed_out and began and self._stopped - began >= timeout and len(tally.answers) < len(chunk.ids):
            tally.answers.append((TIMEOUT, None, {"error": f"it ran for more than {timeout:g} s"}))
            tally.stamps[len(tally.answers) :] = [tally.stamps[-1] + self._stopped - began]
        return tally.outcomes(chunk.ids, self._terms.objectives, worker_name(self._process.pid))

    def stop(self) -> None:
        """Kill the worker. Any thread may call this."""
        self._process.kill()

    def close(self, grace: float = 0) -> None:
        """End the process tree, and wait for that. A worker that is on its way out gets `grace` seconds."""
        if self.alive:
            self.alive, self._stopped = False, time.monotonic()
            try:
                self._process.wait(grace)
            except subprocess.TimeoutExpired:
                self.stop()
                self._process.wait()
            sweep(self._mark, self._scratch)
            self._connection.close()


def _head(chunk: Chunk, rows: int) -> Chunk:
    if len(chunk.ids) <= rows:
        return chunk
    columns = (getattr(chunk, field.name) for field in dataclasses.fields(chunk))
    return Chunk(*(column if column is None else column[:rows] for column in columns))  # type: ignore[arg-type]
