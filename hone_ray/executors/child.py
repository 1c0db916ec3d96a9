"""A supervised process that evaluates chunks: the one way to enforce a timeout and to blame a crash on its row."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from multiprocessing.connection import Connection
from typing import Any

from hone_ray.executors.base import Chunk, Judge, Returned
from hone_ray.executors.board import Board
from hone_ray.executors.evaluate import worker_name
from hone_ray.journal.table import TIMEOUT, Outcomes

_POLL = 0.5  # seconds between looks at the board while no row runs
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class Child:
    """Starts at once. `job` is a packed Job; `threads` bounds BLAS."""

    def __init__(self, job: bytes, objectives: int, timeout: float | None, threads: int) -> None:
        self._job: bytes | None = job
        self._objectives, self._timeout = objectives, timeout
        self._pid = 0
        self.alive = True
        ours, theirs = socket.socketpair()
        lifeline, self._lifeline = socket.socketpair()
        with theirs, lifeline, tempfile.TemporaryFile() as shared:
            self._board = Board.create(shared.fileno())
            files = [lifeline.fileno(), theirs.fileno(), shared.fileno()]
            self._process = subprocess.Popen(
                [sys.executable, "-P", os.path.join(os.path.dirname(__file__), "guardian.py"), *map(str, files)],
                stdin=subprocess.DEVNULL,
                pass_fds=files,
                start_new_session=True,  # so that Ctrl+C reaches only the driver
                env={
                    **os.environ,
                    **dict.fromkeys(_THREAD_VARIABLES, str(threads)),
                    "PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in sys.path),
                },
            )
        self._connection = Connection(ours.detach())

    def run(self, chunk: Chunk, judge: Judge | None) -> Returned:
        """Evaluate a chunk. After a timeout or a crash, `alive` is False and the whole process tree is gone."""
        self._board.clear()
        try:
            if self._job is not None:
                self._connection.send_bytes(self._job)
                self._job, self._pid = None, self._receive()
            self._connection.send((chunk, judge is not None))
            while self._wait():
                message = self._receive()
                if not isinstance(message, tuple):
                    return Returned(chunk, message)
                self._connection.send(judge and judge(*message))
        except (EOFError, ConnectionError):
            reason = self.close()
            if not self._pid:
                raise WorkerDiedEarly(reason) from None
            done = len(self._board.read().answers)
            began = self._board.began() > 0
            return Returned(chunk, self._salvage(chunk), chunk.ids[done : done + 1] if began else None, reason)
        self.close()
        return Returned(chunk, self._salvage(chunk, timed_out=True))

    def _receive(self) -> Any:
        message = self._connection.recv()
        if isinstance(message, Exception):
            raise message
        return message

    def _wait(self) -> bool:
        """Wait for a message; False if the current row runs out of time first."""
        while self._timeout is not None:
            began = self._board.began()
            left = began + self._timeout - time.monotonic() if began else min(self._timeout, _POLL)
            if left <= 0:
                return False
            if self._connection.poll(left):
                break
        return True

    def _salvage(self, chunk: Chunk, timed_out: bool = False) -> Outcomes | None:
        tally = self._board.read()
        began = self._board.began()
        # The row may have finished just as it was stopped; the next one has then had no time yet.
        if (
            timed_out
            and began
            and time.monotonic() - began >= (self._timeout or 0)
            and len(tally.answers) < len(chunk.ids)
        ):
            tally.answers.append((TIMEOUT, None, {"error": f"it ran for more than {self._timeout:g} s"}))
            tally.stamps[len(tally.answers) :] = [time.time()]
        return tally.outcomes(chunk.ids, self._objectives, worker_name(self._pid))

    def stop(self) -> None:
        """Make the guardian end the process tree. Any thread may call this."""
        with contextlib.suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_RDWR)

    def close(self) -> str:
        """End the process tree, wait for it, and say how the worker ended."""
        if self.alive:
            self.alive = False
            self.stop()
            if self._process.wait() < 0:  # the guardian was killed itself
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._process.pid, signal.SIGKILL)
            self._connection.close()
            self._lifeline.close()
        code = self._process.returncode
        number = -code if code < 0 else code - 128
        if number in signal.valid_signals() and number < 32:
            return f"the worker was ended by {signal.Signals(number).name}"
        return f"the worker exited with status {code}"


class WorkerDiedEarly(Exception):
    """A worker died before it had loaded the objective, so no point is to blame."""
