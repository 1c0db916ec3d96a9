"""The inside of a supervised worker."""

from __future__ import annotations

import atexit
import contextlib
import gc
import io
import os
import signal
import sys
import threading
import time
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from hone_ray.core.curves import SavedState
from hone_ray.executors import log_records, relay
from hone_ray.executors.base import Job, Link, LoadError, Services
from hone_ray.executors.evaluate import evaluate
from hone_ray.executors.interruption import TERMINATED, Interrupted, Pause, on_sigterm
from hone_ray.executors.outbox import SpoolOutbox
from hone_ray.executors.pieces import LATEST, RECORD
from hone_ray.executors.processes.progress_buffer import (
    CAN_SAVE,
    CLEANING,
    LEAVING,
    STOPPED,
    USES_RAY,
    BufferFull,
    ProgressBuffer,
)
from hone_ray.executors.ray.sharing import is_connected
from hone_ray.executors.shipping.packed import Packed, fetch
from hone_ray.executors.shipping.unpacking import unpack
from hone_ray.executors.spool import Sender
from hone_ray.executors.streams import flush_streams
from hone_ray.executors.sweeper import SCRATCH, set_mark


def load_job(packed: Packed, sender: Sender, stack: contextlib.ExitStack) -> Job:
    """Until `stack` closes, this process is set up as the driver is, and log records go to the driver's handlers."""
    job, importer = unpack(packed, "the objective", stack, os.environ[SCRATCH])
    forward = partial(sender.send, RECORD, LATEST)
    stack.enter_context(log_records.forwarding(job.loggers, forward, importer.when_imported))
    return job


class _ToSupervisor(Link):
    """Sends each call as a tuple: the method, its arguments, and whether an answer is awaited."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._lock = connection, threading.Lock()

    def _call(self, method: str, *arguments: Any, wait: bool = True) -> Any:
        with self._lock:
            self._connection.send((method, arguments, wait))
            answer = wait and self._connection.recv()
        if isinstance(answer, Exception):
            raise answer
        return answer

    def root(self) -> str:
        return self._call("root")

    def fetch(self, id: int, name: str) -> None:
        self._call("fetch", id, name)

    def commit(self, state: SavedState, replaced: list[str]) -> None:
        self._call("commit", state, replaced)

    def swap(self, news: bytes | None, read: int | None) -> list[bytes]:
        with contextlib.suppress(EOFError, ConnectionError):  # a `finally` block may report after the stop
            return self._call("swap", news, read, wait=read is not None) or []
        return []


def serve(files: list[int], mark: int, hand_back: float, grace: float, node: str | None) -> None:
    """`files` are the connection, the progress buffer, the job and the spool's. `node` is Ray's, if any."""
    set_mark(mark)
    gc.freeze()  # our own modules need no look at the exit, which then takes a fraction of the time
    for file in files:
        os.set_inheritable(file, False)
    connection, progress, relay.node = Connection(files[0]), ProgressBuffer(files[1]), node
    sender, pause = Sender(*files[3:]), Pause(grace, partial(progress.__setitem__, CAN_SAVE))
    if isinstance(sys.stdout, io.TextIOWrapper):  # so that lines come as they are printed, whole, and outlive a kill
        sys.stdout.reconfigure(line_buffering=True)
    if node:
        threading.Thread(target=_watch_for_ray, args=(progress,), daemon=True).start()
    atexit.register((stack := contextlib.ExitStack()).close)  # first, so that it outlasts the objective's exit handlers
    on_sigterm(
        lambda number: not progress[STOPPED] and pause.defers(number),
        partial(progress.__setitem__, STOPPED, True),
        partial(progress.__setitem__, CLEANING),
    )
    # The signal may come while the inner one deals with the closed connection.
    with contextlib.suppress(Interrupted), contextlib.suppress(EOFError, ConnectionError):
        try:
            if not connection.poll():  # or the supervisor died before the mark was set, and its sweeper missed us
                services = Services(_ToSupervisor(connection), SpoolOutbox(sender), pause)
                _work(load_job(fetch(files[2]), sender, stack), services, connection, progress, hand_back)
        except LoadError as error:
            connection.send(error)
            connection.recv()
    signal.signal(signal.SIGTERM, lambda *_: None)
    atexit.register(_begin_exit_handlers, progress)
    sys.exit(TERMINATED if progress[STOPPED] else 0)


def _work(job: Job, services: Services, connection: Connection, progress: ProgressBuffer, hand_back: float) -> None:
    connection.send(True)
    while not progress[LEAVING]:
        chunk = connection.recv()
        try:
            outcomes = evaluate(job, chunk, results := progress.results(), services, hand_back)
        except BufferFull:
            outcomes = results.outcomes(chunk.ids, len(job.objectives))
        flush_streams()
        if progress[STOPPED]:
            return
        progress[LEAVING] = services.pause.asked
        connection.send(outcomes)


def _begin_exit_handlers(progress: ProgressBuffer) -> None:
    """The others get the time for cleaning up, but multiprocessing's is not to spend it waiting for a child."""
    for child in getattr(sys.modules.get("multiprocessing"), "active_children", list)():
        child.daemon or child.terminate()
    progress[CLEANING] = True


def _watch_for_ray(progress: ProgressBuffer) -> None:
    while not is_connected():
        time.sleep(0.1)
    progress[USES_RAY] = True
