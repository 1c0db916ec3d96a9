"""Evaluations in the calling thread."""

from hone_ray.executors.answers import Tally
from hone_ray.executors.base import Chunk, Executor, Job, Judge, Returned
from hone_ray.executors.evaluate import evaluate
from hone_ray.executors.sweeper import FOLDER, Sweeper, set_mark
from hone_ray.journal.table import Outcomes

_HAND_BACK = 0.02  # short, since the driver can do nothing meanwhile


class InlineExecutor(Executor):
    """`workers` only sets how many points the method is asked for ahead, so that a seed repeats a parallel run."""

    parallel = False
    chunk_seconds = 0.005, 0.005

    def __init__(self, workers: int) -> None:
        super().__init__()
        self.workers = workers
        self._interrupted = False
        self._sweeper: Sweeper | None = None
        self._current: tuple[Chunk, Tally] | None = None

    def start(self, job: Job, judge: Judge | None) -> None:
        self._job, self._judge = job, judge
        self._sweeper = Sweeper()
        self._mark, self._folder = self._sweeper.mark, self._sweeper.folder

    def submit(self, chunk: Chunk) -> None:
        tally = Tally()
        self._current = chunk, tally
        before = set_mark(self._mark)  # what a callback starts is not the run's
        token = FOLDER.set(self._folder)
        try:
            outcomes = evaluate(self._job, chunk, tally, self._judge, _HAND_BACK)
        finally:
            set_mark(before)
            FOLDER.reset(token)
        if not self._interrupted:
            self.inbox.put(Returned(chunk, outcomes))
            self._current = None

    def interrupt(self) -> None:
        """Later answers are dropped: an objective that catches the interruption may return half-done work."""
        super().interrupt()
        self._interrupted = True
        if self._current:
            chunk, tally = self._current
            self._current = chunk, Tally(tally.answers[:], tally.stamps[:])

    def partial(self) -> Outcomes | None:
        current = self._current
        return current and current[1].outcomes(current[0].ids, len(self._job.objectives))

    def close(self) -> None:
        """After a run that ends by itself, the script may still use what the objective started, such as a pool."""
        if self._sweeper:
            if self._interrupted or self._current:
                self._sweeper.sweep()
            self._sweeper.dismiss()
