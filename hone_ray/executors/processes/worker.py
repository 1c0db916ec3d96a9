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

from hone_ray.executors import output, relay
from hone_ray.executors.base import SCRATCH, Job, LoadError
from hone_ray.executors.evaluate import evaluate
from hone_ray.executors.interruption import TERMINATED, Interrupted, on_sigterm
from hone_ray.executors.processes.progress_buffer import CLEANING, STOPPED, USES_RAY, BufferFull, ProgressBuffer
from hone_ray.executors.ray.sharing import is_connected
from hone_ray.executors.shipping.packed import Packed, fetch
from hone_ray.executors.shipping.unpacking import unpack
from hone_ray.executors.sweeper import set_mark


def load_job(packed: Packed, records: int, stack: contextlib.ExitStack) -> Job:
    """Until `stack` closes, this process is set up as the driver is, and log records go to the descriptor `records`."""
    job, importer = unpack(packed, "the objective", stack, os.environ[SCRATCH])
    stack.enter_context(output.forwarding(job.loggers, records, importer.when_imported))
    return job


def serve(files: list[int], mark: int, hand_back: float, node: str | None) -> None:
    """`files` are the connection, the board, the job and the spool for log records. `node` is Ray's, if any."""
    set_mark(mark)
    gc.freeze()  # our own modules need no look at the exit, which then takes a fraction of the time
    for file in files:
        os.set_inheritable(file, False)
    connection, progress, relay.node = Connection(files[0]), ProgressBuffer(files[1]), node
    if isinstance(sys.stdout, io.TextIOWrapper):  # so that lines come as they are printed, whole, and outlive a kill
        sys.stdout.reconfigure(line_buffering=True)
    if node:
        threading.Thread(target=_watch_for_ray, args=(progress,), daemon=True).start()
    atexit.register((stack := contextlib.ExitStack()).close)  # first, so that it outlasts the objective's exit handlers
    on_sigterm(partial(progress.__setitem__, STOPPED, True), partial(progress.__setitem__, CLEANING))
    with contextlib.suppress(EOFError, ConnectionError, Interrupted):
        try:
            if not connection.poll():  # or the supervisor died before the mark was set, and its sweeper missed us
                _work(load_job(fetch(files[2]), files[3], stack), connection, progress, hand_back)
        except LoadError as error:
            connection.send(error)
            connection.recv()
    signal.signal(signal.SIGTERM, lambda *_: None)
    atexit.register(_begin_exit_handlers, progress)
    sys.exit(TERMINATED if progress[STOPPED] else 0)


def _work(job: Job, connection: Connection, progress: ProgressBuffer, hand_back: float) -> None:
    lock = threading.Lock()

    def should_prune(id: int, step: float, value: float) -> bool:
        with lock, contextlib.suppress(EOFError, ConnectionError):  # a `finally` block may report after the stop
            connection.send((id, step, value))
            return connection.recv()
        return False

    connection.send(True)
    while True:
        chunk, judged = connection.recv()
        try:
            outcomes = evaluate(job, chunk, results := progress.results(), should_prune if judged else None, hand_back)
        except BufferFull:
            outcomes = results.outcomes(chunk.ids, len(job.objectives))
        output.flush_streams()
        if progress[STOPPED]:
            return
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
