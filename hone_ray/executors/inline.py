"""Evaluations in the calling thread."""

import contextlib
import itertools
import os
import sys
import time
from collections.abc import Callable, Iterator

from hone_ray.core.table import Outcomes
from hone_ray.executors.answers import ChunkResults
from hone_ray.executors.base import Chunk, Executor, Job, LocalLink, Returned, Services
from hone_ray.executors.evaluate import evaluate
from hone_ray.executors.interruption import Pause
from hone_ray.executors.outbox import InlineOutbox, console
from hone_ray.executors.pieces import Deliver
from hone_ray.executors.sweeper import FOLDER, MEMBERS, SCRATCH, Sweeper, marking, set_mark, sweep
from hone_ray.storage.folders import Folders

_HAND_BACK = 0.02  # short, since the driver can do nothing meanwhile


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

    def start(self, job: Job, folders: Callable[[], Folders], deliver: Deliver) -> None:
        self._job, self._pause = job, Pause(job.grace)
        outbox = InlineOutbox(lambda *piece: deliver([piece]))
        self._services = Services(LocalLink(folders), outbox, self._pause, shares_standings=False)
        self._in_worker = SCRATCH in os.environ  # whose own mark and spool cover a run inside its evaluation

    def submit(self, chunk: Chunk) -> None:
        if chunk.delay:
            time.sleep(chunk.delay)
        results, self._pause.asked = ChunkResults(), False
        self._current = chunk, results
        if self._in_worker:
            outcomes = evaluate(self._job, chunk, results, self._services, _HAND_BACK)
        elif self._services.outbox.marking:
            with console.capturing():
                outcomes = self._evaluate_marked(chunk, results)
        else:
            outcomes = self._evaluate_marked(chunk, results)
        if not self._interrupted:
            self.inbox.put(Returned(chunk, outcomes))
            self._current = None

    def _evaluate_marked(self, chunk: Chunk, results: ChunkResults) -> Outcomes | None:
        self._mark, folder = _marks.begin()
        token = FOLDER.set(folder)
        try:
            return evaluate(self._job, chunk, results, self._services, _HAND_BACK)
        finally:
            FOLDER.reset(token)
            _marks.end()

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
        """End what an interrupted evaluation has started, unless another run's may have the same mark."""
        if self._current and self._mark and not _marks.evaluating:
            sweep(self._mark, None, spare=set(_pool_processes()))


def _pool_processes() -> Iterator[int]:
    """A pool that the objective keeps would hang without its workers."""
    import psutil

    for child in getattr(sys.modules.get("multiprocessing"), "active_children", list)():
        with contextlib.suppress(psutil.Error):
            yield from (child.pid, psutil.Process(child.pid).ppid())  # its parent may be a fork server
