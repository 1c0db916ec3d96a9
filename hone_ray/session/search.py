"""One call of `optimize`, from its checks to the end of its processes."""

from __future__ import annotations

import contextlib
import logging
import signal
from collections.abc import Callable, Iterator
from typing import Any

from hone_ray.errors import CheckpointError
from hone_ray.executors.base import Executor, Job
from hone_ray.executors.choose import choose_executor
from hone_ray.executors.interruption import STOPS, TERMINATED, Interrupted
from hone_ray.executors.output import flush_streams, open_standard_descriptors
from hone_ray.results.result import Result
from hone_ray.scheduler.pruning import PrunerState
from hone_ray.session.driver.driver import Driver
from hone_ray.session.driver.failures import Failures
from hone_ray.session.driver.signals import Signals
from hone_ray.session.options import RunOptions, context_source, make_job
from hone_ray.session.recheck import Recheck
from hone_ray.session.session import Run, RunSpec
from hone_ray.storage.checkpoint import Checkpoint
from hone_ray.storage.fingerprint import Fingerprint, file_digests

log = logging.getLogger("hone_ray")


class Conductor:
    """Holds an optimizer's run from one call to the next, and the checkpoint while it is open."""

    def __init__(self, spec: RunSpec) -> None:
        self.spec = spec
        self.run: Run | None = None
        self.reusable = True  # False if nobody can call `optimize` a second time
        self._checkpoint: Checkpoint | None = None

    @contextlib.contextmanager
    def checkpoint(self, path: Any, context_size: int | None = None) -> Iterator[Run | None]:
        """Gives the run that it has resumed, if any."""
        if self._checkpoint:
            raise CheckpointError(f"This optimizer already writes to {self._checkpoint.path}.")
        open_standard_descriptors()
        checkpoint, resumed = Checkpoint(path), None
        with contextlib.closing(checkpoint):
            if self.run and self.run.path is None:
                if checkpoint.load()[0]:
                    raise CheckpointError(f"{checkpoint.path} holds a run, and so does this optimizer. Call reset().")
                self._ensure_whole()
                self.run.attach(checkpoint)
            else:
                self.run = resumed = Run.resume(self.spec, checkpoint, context_size)
            self._checkpoint = checkpoint
            try:
                yield resumed
            finally:
                self._checkpoint = None
                if self.run:
                    self.run.detach()

    def begin(self, workers: int = 1, context_size: int = 0, seed: int | None = None) -> Run:
        """The run, which starts now if there is none."""
        if self.run is None:
            self.run = Run.start(self.spec, self.spec.new_seed() if seed is None else seed, workers, context_size)
            if self._checkpoint:
                self.run.attach(self._checkpoint)
        self._ensure_whole()
        return self.run

    def check_open(self) -> None:
        """What is done by hand to a stored run must be stored too."""
        if self.run and self.run.path and not self._checkpoint:
            raise CheckpointError(
                f"This run is stored in {self.run.path}. Ask and tell inside `with optimizer.checkpoint(...)`."
            )

    def forget(self) -> None:
        if self._checkpoint:
            raise CheckpointError("reset() would part the run from its open checkpoint. Leave the with block first.")
        self.run = None

    def _ensure_whole(self) -> None:
        """After an exception in mid-run the method's state is in doubt, so it starts again from the table."""
        if self.run and not self.run.whole:
            with self.run.lock:
                self.run.scheduler.restart()
            self.run.whole = True

    def optimize(self, objective: Callable[..., Any], options: RunOptions) -> Result:
        open_standard_descriptors()
        signals, dropped = Signals(options.grace), 0
        with contextlib.ExitStack() as stack:
            stack.callback(signals.restore)
            signals.install()
            executor = choose_executor(options.executor, options.workers, bool(options.timeout or options.renew_after))
            signals.on_signal, signals.cleaning = executor.interrupt, lambda: executor.cleaning
            job = make_job(objective, self.spec.space, self.spec.config, options, self.spec.new_seed())
            contexts, context_size = context_source(options.contexts)
            files = file_digests(options.depends_on, options.checkpoint)
            stack.callback(executor.close)  # after the checkpoint is safe, since Ray's calls can hang
            stored = options.checkpoint is not None
            resumed = stored and stack.enter_context(self.checkpoint(options.checkpoint, context_size))
            fingerprint = Fingerprint(objective, self.spec.space, files) if self.reusable or stored else None
            recheck = None
            if self.run and fingerprint:
                run, recheck = self._continue(fingerprint, options.keep_results, announce=bool(resumed))
                job.seed = run.study.problem.seed
                reason = None if recheck.due else run.stop_reason(run.notes.get("elapsed", 0.0))
                reason = reason or self._start(executor, job, options, signals)
            else:
                reason = self._start(executor, job, options, signals)
                if reason:  # the number of workers is unknown, so the run is not kept
                    run = Run.start(self.spec, job.seed, 1, context_size)
                else:
                    run = self.begin(executor.workers, context_size, job.seed)
                run.note(objective=fingerprint and fingerprint.note())
            if fingerprint and not reason:
                stack.callback(_note_objective, run, fingerprint, recheck)
            failures = Failures(run, options.on_error)
            if not reason:
                run.scheduler.contexts = contexts
                driver = Driver(run, executor, options, signals, failures, recheck)
                reason, dropped = driver.drive(), driver.dropped
                if signals.caught != signal.SIGTERM:
                    driver.recall()
            run.conclude(None if failures.fatal else reason)
            if signals.caught != signal.SIGTERM:
                failures.raise_if_due(reason, dropped)
        result = run.result()
        if reason == "interrupted" and signals.caught != signal.SIGTERM:
            sequel = f" Run it again to resume {run.path}." if run.path else ""
            sequel += " The objective may have changed since its best row." * bool(recheck and recheck.due)
            log.warning("Interrupted: the result is partial, with %d evaluations.%s", result.evaluations, sequel)
        signals.pass_on()
        if signals.caught == signal.SIGTERM:
            raise SystemExit(TERMINATED)
        if signals.presses > 1:
            raise KeyboardInterrupt
        return result

    def _continue(self, objective: Fingerprint, keep_results: bool, announce: bool) -> tuple[Run, Recheck]:
        """Make ready the run that is at hand, or refuse its new objective."""
        run = self.begin()
        run.path = run.path if self._checkpoint else None
        recheck = Recheck(run, objective, keep_results)
        if announce:
            run.announce()
        if run.scheduler.stop_reason():  # after a run without a success, the cause may be gone
            run.retry_failures()
        run.scheduler.rows.requeue()
        return run, recheck

    def _start(self, executor: Executor, job: Job, options: RunOptions, signals: Signals) -> str | None:
        """Start the workers. Returns a stop reason if a signal came first."""
        sign, table = next(iter(self.spec.config.signs.values())), self.run.table if self.run else None
        should_prune = PrunerState(options.pruner, sign, table, self.spec.history) if options.pruner else None
        flush_streams()  # what the script has printed comes before what workers print
        try:
            signals.allow(STOPS)
            executor.start(job, should_prune)
            signals.breakable = ()
        except Interrupted:
            pass
        except Exception:
            signals.breakable = ()
            if not signals.caught:  # or else the signal has probably ended Ray
                raise
        signals.install()
        return "interrupted" if signals.caught else None


def _note_objective(run: Run, fingerprint: Fingerprint, recheck: Recheck | None) -> None:
    if recheck is None or recheck.settled:
        run.note(objective=fingerprint.note(after_run=True))
