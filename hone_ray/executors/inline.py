"""Evaluations in the calling thread."""

import contextlib
import itertools
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator

from hone_ray.core.table import Outcomes
from hone_ray.executors.answers import ChunkResults
from hone_ray.executors.base import Chunk, Executor, Job, LocalLink, Returned, Services
from hone_ray.executors.evaluate import evaluate
from hone_ray.executors.interruption import Interrupted, Pause
from hone_ray.executors.outbox import InlineOutbox, console
from hone_ray.executors.pieces import Deliver
from hone_ray.executors.sweeper import FOLDER, MEMBERS, SCRATCH, Sweeper, marking, set_mark, sweep
from hone_ray.storage.folders import Folders

_HAND_BACK = 0.02  # short, since the driver can do nothing meanwhile
_CANCEL = signal.SIGURG  # libraries leave it alone, and it does no harm if it comes too late


class _Cancelled(Interrupted):
    pass


class _Marks:
    """Marks what inline evaluations start, which the script may go on using, and which ends when the script does.

    A process has one mark, so all its inline runs, nested or in threads, share this.
    """

    def __init__(self) -> None:
        self._sweeper: Sweeper | None = None
        self._numbers, self._before = itertools.count(), -1
        self.evaluating = 0

    def begin(self) -> tuple[int, str]:
        """The mark for one chunk, and a folder for scratch files."""
        with marking:
            if not (self._sweeper and self._sweeper.watching):
                self._sweeper = Sweeper()
            before = set_mark(mark := self._sweeper.mark + next(self._numbers) % MEMBERS)
            self._before = self._before if self.evaluating else before
            self.evaluating += 1
            return mark, self._sweeper.folder

    def end(self) -> None:
        with marking:
            self.evaluating -= 1
            if not self.evaluating:  # what a callback starts is not the run's
                set_mark(self._before)


_marks = _Marks()


class InlineExecutor(Executor):
    """`workers` only sets how many points the method is asked for ahead, so that a seed repeats a parallel run."""

    parallel = False
    chunk_seconds = 0.005, 0.005

    def __init__(self, workers: int) -> None:
        super().__init__()
        self.workers = workers
        self._interrupted = False
        self._mark: int | None = None
        self._current: tuple[Chunk, ChunkResults] | None = None
        self._pause = Pause(0)
        self._breakable: Chunk | None = None  # the chunk whose objective runs now
        self._stack = contextlib.ExitStack()

    def start(self, job: Job, folders: Callable[[], Folders], deliver: Deliver) -> None:
        self._job, self._pause = job, Pause(job.grace)
        outbox = InlineOutbox(lambda *piece: deliver([piece]))
        self._services = Services(LocalLink(folders), outbox, self._pause, shares_standings=False)
        self._in_worker = SCRATCH in os.environ  # whose own mark and spool cover a run inside its evaluation
        self._in_main = threading.current_thread() is threading.main_thread()
        if self._in_main:
            before = signal.signal(_CANCEL, self._leave_if_cancelled)
            self._stack.callback(signal.signal, _CANCEL, signal.SIG_DFL if before is None else before)

    def submit(self, chunk: Chunk) -> None:
        if chunk.delay:
            time.sleep(chunk.delay)
        results, self._pause.asked = ChunkResults(), False
        self._current = chunk, results
        if self._in_worker:
            outcomes = self._evaluate(chunk, results)
        elif self._services.outbox.marking:
            with console.capturing():
                outcomes = self._evaluate_marked(chunk, results)
        else:
            outcomes = self._evaluate_marked(chunk, results)
        if chunk.cancelled:
            self._sweep()
        if not self._interrupted:
            self.inbox.put(Returned(chunk, outcomes))
            self._current = None

    def _evaluate_marked(self, chunk: Chunk, results: ChunkResults) -> Outcomes | None:
        self._mark, folder = _marks.begin()
        token = FOLDER.set(folder)
        try:
            return self._evaluate(chunk, results)
        finally:
            FOLDER.reset(token)
            _marks.end()

    def _evaluate(self, chunk: Chunk, results: ChunkResults) -> Outcomes | None:
        try:
            self._breakable = chunk
            self._leave_if_cancelled()
            outcomes = evaluate(self._job, chunk, results, self._services, _HAND_BACK)
            self._breakable = None
        except _Cancelled:
            return results.outcomes(chunk.ids, len(self._job.objectives))
        finally:
            self._breakable = None
        return outcomes

    def cancel(self, chunk: Chunk) -> None:
        """Only the main thread takes signals. In another, just a training that can save leaves early."""
        super().cancel(chunk)
        if self._in_main:
            signal.pthread_kill(threading.main_thread().ident or 0, _CANCEL)
        else:
            self.pause()

    def _leave_if_cancelled(self, *_: object) -> None:
        if self._breakable and self._breakable.cancelled:
            self._breakable = None
            raise _Cancelled

    @property
    def cleaning(self) -> bool:  # type: ignore[override]
        return self._pause.able and not self._pause.overdue

    @property
    def is_overdue(self) -> bool:  # type: ignore[override]
        return self._pause.overdue

    def pause(self) -> None:
        self._pause.asked = True

    def defers(self, signal: int) -> bool:
        return self._pause.defers(signal)

    def interrupt(self) -> None:
        """Later answers are dropped: an objective that catches the interruption may return half-done work."""
        super().interrupt()
        self._interrupted = True
        if self._current:
            chunk, results = self._current
            self._current = chunk, ChunkResults(results.answers[:], results.stamps[:])

    def partial(self) -> Outcomes | None:
        current = self._current
        return current and current[1].outcomes(current[0].ids, len(self._job.objectives))

    def close(self) -> None:
        self._stack.close()
        if self._current:
            self._sweep()

    def _sweep(self) -> None:
        """End what an interrupted evaluation has started, unless another run's may have the same mark."""
        if self._mark and not _marks.evaluating:
            sweep(self._mark, None, spare=set(_pool_processes()))


def _pool_processes() -> Iterator[int]:
    """A pool that the objective keeps would hang without its workers."""
    import psutil

    for child in getattr(sys.modules.get("multiprocessing"), "active_children", list)():
        with contextlib.suppress(psutil.Error):
            yield from (child.pid, psutil.Process(child.pid).ppid())  # its parent may be a fork server
