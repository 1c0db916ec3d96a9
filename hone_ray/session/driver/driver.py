"""Carries steps to shards, rows to workers and results to the journal, until the run ends."""

from __future__ import annotations

import logging
import signal
from collections import deque
from typing import Any

import numpy as np

from hone_ray.core.table import OK, PENDING, PRUNED, Outcomes
from hone_ray.executors.base import FALSE_STARTS, Chunk, Executor, Returned
from hone_ray.executors.interruption import STOPS, Interrupted
from hone_ray.scheduler import finals
from hone_ray.scheduler.shard import Reply
from hone_ray.session.driver.controls import Controls
from hone_ray.session.driver.deaths import Deaths
from hone_ray.session.driver.dispatch import Dispatcher, crashed
from hone_ray.session.driver.failures import Failures
from hone_ray.session.driver.hosts import ActorHost, Host, Stepped
from hone_ray.session.driver.progress import Progress
from hone_ray.session.driver.signals import Signals
from hone_ray.session.options import RunOptions
from hone_ray.session.recheck import Recheck
from hone_ray.session.session import Run

log = logging.getLogger("hone_ray")
_SIGTERM = (signal.SIGTERM,)  # Ctrl+C lets a step or a callback finish, so that the run stays whole
_QUICK = 1e-3  # seconds of an inline row that is left to the recorder's timed writes
_WAKE = 0.2  # the longest wait for an event, in seconds
_IDLE_SHARE, _IDLE_AFTER = 0.25, 2.0  # idling for the sake of order is worth a word beyond this share and these seconds


class Driver:
    def __init__(
        self,
        run: Run,
        executor: Executor,
        options: RunOptions,
        signals: Signals,
        failures: Failures,
        recheck: Recheck | None,
    ) -> None:
        self._run, self._scheduler, self._executor = run, run.scheduler, executor
        self._options, self._signals, self._failures = options, signals, failures
        self._recheck = recheck
        self._measured: dict[Chunk, Returned | None] = {}  # the chunks that `_measure` waits for
        single = options.timeout if options.vectorized else options.callback and not executor.parallel
        self._dispatcher = Dispatcher(run.scheduler, executor, bool(single), options.vectorized)
        self._hosts = self._new_hosts()
        self._live = run.result(live=True)
        self._began = executor.clock()
        self._zero = self._began - self._live.elapsed
        self._called_back = run.table.finished
        self._idle = 0.0  # worker-seconds
        self._in_callback = False
        self._held: deque[Any] = deque()  # events that came during a callback
        self._controls = Controls(
            run.table, run.study.imported, executor, self._dispatcher, self._record, self._run_again, self._elapsed
        )
        self._deaths = Deaths(run) if run.recorder and not executor.parallel else None

    def _new_hosts(self) -> list[Host]:
        host = ActorHost if self._executor.has_actors and self._scheduler.exchange else Host
        return [host(shard, self._executor) for shard in self._scheduler.shards]

    def _elapsed(self) -> float:
        return self._executor.clock() - self._zero

    @property
    def dropped(self) -> int:
        """How many evaluations were under way at the end."""
        return min(self._dispatcher.chunks_out - self._dispatcher.probing, self._executor.workers)

    def drive(self) -> str | None:
        """Run to the end and return the stop reason. It is None if `failures` ended the run."""
        run, signals, config, shown = self._run, self._signals, self._scheduler.config, self._options.progress
        progress = (
            None if shown is False else Progress(self._live, config.max_evaluations, bool(shown), config.max_time)
        )
        signals.guarded, signals.on_sigterm = True, lambda: run.note(running=None)  # that death is not the point's
        try:
            self._begin()
            reason = self._work(progress)
            if self._recheck and reason not in (None, "interrupted"):
                self._recheck.before_end(self._measure)
        except (Interrupted, KeyboardInterrupt) as interruption:
            if isinstance(interruption, KeyboardInterrupt) and signals.caught:
                raise
            reason = "interrupted"
        finally:
            signals.breakable = ()
            with run.lock:
                self._in_callback = False
                if not run.whole:
                    self._collect()
                while self._held or not self._executor.inbox.empty():
                    self._record(self._trusted(self._next_event()))
                run.note(running=None)
                if run.recorder:
                    run.recorder.collect = lambda: None
            signals.guarded = False
            if progress:
                progress.close()
        run.commit()
        return reason

    def _begin(self) -> None:
        """A refusal here leaves the run as it was."""
        run = self._run
        if self._recheck:
            self._recheck.before_search(self._measure)
            self._began = self._executor.clock()  # those calls cost no budget
            self._zero = self._began - self._live.elapsed
        run.whole = False
        run.note(stop_reason=None, cutoff=None, settings=run.budgets)
        if self._deaths and (blamed := self._deaths.blame()):
            self._record(blamed)
            self._scheduler.rows.requeue()
        if run.recorder:
            run.recorder.collect = self._collect

    def _measure(self, ids: list[int]) -> list[Outcomes]:
        """Evaluate finished rows again, and start nothing else meanwhile."""
        results: dict[int, Outcomes] = {}
        for _ in range(FALSE_STARTS):
            self._measured = {self._dispatcher.probe(id): None for id in ids if id not in results}
            while None in self._measured.values():
                while chunk := self._dispatcher.next_probe():
                    self._submit(chunk)
                event = self._next_event() or self._executor.wait(_WAKE)
                self._handle(event)
                self._signals.allow(STOPS)
                self._signals.breakable = ()
            for event in filter(None, self._measured.values()):
                if event.outcomes:
                    results[int(event.chunk.ids[0])] = event.outcomes
        return [results.get(id) or crashed(self._run.table, id, "its worker keeps dying") for id in ids]

    def _submit(self, chunk: Chunk) -> None:
        self._signals.allow(() if self._executor.parallel else STOPS)
        self._executor.submit(chunk)
        self._signals.breakable = ()

    def recall(self) -> None:
        """Bring the shards back to the driver, so that the run can go on later."""
        for host in self._hosts:
            self._apply(host.recall())
        self._run.whole = True

    def _work(self, progress: Progress | None) -> str | None:
        run, scheduler, executor = self._run, self._scheduler, self._executor
        dispatcher, signals, recorder = self._dispatcher, self._signals, run.recorder
        max_time = scheduler.config.max_time or float("inf")
        last_call = max_time - 1.2 * self._recheck.seconds_needed if self._recheck else max_time
        while not signals.caught:
            if self._recheck and executor.clock() - self._zero >= last_call:  # so that it ends within max_time
                self._recheck.before_end(self._measure)
                last_call = float("inf")
            elapsed = executor.clock() - self._zero
            if self._failures.fatal or self._failures.outage:
                return None
            stop = self._options.callback and self._call_back(elapsed)
            if reason := self._verdict() or (stop and "callback") or (elapsed >= max_time and "time"):
                return reason
            scheduler.rows.closing = scheduler.rows.has_finals and elapsed >= (1 - finals.SHARE) * max_time
            with run.lock:
                steps = scheduler.plan(executor.workers, dispatcher.demand)
            for step in steps:
                signals.allow(_SIGTERM)
                reply = self._hosts[step.shard].submit(step)
                signals.breakable = ()
                self._apply(reply)
            if recorder and executor.parallel:
                self._commit(elapsed)
            if progress:
                progress.update(elapsed, min(dispatcher.chunks_out + scheduler.rows.ready.count, executor.workers))
            dispatcher.one_by_one = bool(self._deaths and self._deaths.careful)
            while not signals.caught and (chunk := dispatcher.next_chunk()):
                if recorder and self._deaths:
                    quick = 0 < dispatcher.cost < _QUICK and not (dispatcher.one_by_one or recorder.error)
                    self._deaths.note(chunk.ids, quick)
                    if not quick:
                        self._commit(elapsed)
                self._submit(chunk)
            event = self._next_event()
            if event is None and not steps:
                event = self._wait(min(_WAKE, max_time - elapsed))
            while event is not None:
                self._handle(event)
                event = self._next_event()
        return "interrupted"

    def _verdict(self) -> str | None:
        """The loop's, once no row of the table is in doubt."""
        reason = self._scheduler.stop_reason()
        if reason in (None, "threshold"):
            return reason
        self._controls.check_last_streaks()
        return None if self._controls.checking else reason

    def _next_event(self) -> Any:
        inbox = self._executor.inbox
        return self._held.popleft() if self._held else None if inbox.empty() else inbox.get()

    def _wait(self, seconds: float) -> Any:
        scheduler, executor = self._scheduler, self._executor
        free = executor.workers - self._dispatcher.chunks_out
        for_order = (
            free > 0
            and scheduler.rows.ordered
            and scheduler.rows.searching
            and not scheduler.stepping
            and self._dispatcher.cost > 0.01
        )
        before = executor.clock()
        event = executor.wait(seconds)
        if for_order:
            self._idle += free * (executor.clock() - before)
            running = before - self._began
            if running > _IDLE_AFTER and (share := self._idle / (executor.workers * running)) > _IDLE_SHARE:
                self._idle = -float("inf")
                log.warning(
                    "Workers have idled %.0f%% of the time so that the seed repeats this run. "
                    "With repeatable=False none waits.",
                    100 * share,
                )
        return event

    def _handle(self, event: Any) -> None:
        if self._signals.caught:
            self._record(self._trusted(event))
        elif isinstance(event, Returned) and event.chunk in self._measured:
            self._measured[event.chunk] = event
            self._dispatcher.probe_returned()
        elif isinstance(event, Returned):
            if self._controls.takes(event):
                self._failures.outage = self._controls.failure
                return
            for outcomes in filter(None, (event.outcomes, self._dispatcher.returned(event))):
                if outcomes.traceback and self._options.on_error == "raise":
                    self._record(outcomes)
                else:
                    self._controls.screen(outcomes, event.place)
        elif isinstance(event, Stepped):
            if event.host in self._hosts:
                self._apply(event.host.receive(event.future))
        elif isinstance(event, BaseException):
            raise event

    def _trusted(self, event: Any) -> Outcomes | None:
        """What can be recorded of an event at once. Failures wait to be screened or, after a stop, run again."""
        return _without_failures(event.outcomes) if isinstance(event, Returned) else None

    def _run_again(self, ids: list[int]) -> None:
        """Queue rows whose failure was not their own."""
        run, rows = self._run, np.unique(np.array(ids, np.int64))
        if len(finished := rows[run.table.status[rows] != PENDING]):
            for host in self._hosts:  # the method will be told anew, so no step may be under way
                self._apply(host.recall())
                host.close()
            run.reopen(finished)
            self._hosts, self._called_back = self._new_hosts(), min(self._called_back, run.table.finished)
        self._scheduler.rows.ready.push(rows, first=True)

    def _apply(self, reply: Reply | None) -> None:
        if reply:
            with self._run.lock:
                self._scheduler.apply(reply)

    def _record(self, outcomes: Outcomes | None) -> None:
        if outcomes:
            with self._run.lock:
                if new := self._scheduler.rows.record(outcomes):
                    self._failures.watch(new)

    def _collect(self) -> None:
        """Bring the table and the time up to date while the driver's thread is busy."""
        self._record(_without_failures(self._executor.partial()))
        while self._in_callback and self._run.recorder and not self._executor.inbox.empty():
            self._held.append(self._executor.inbox.get())
            if outcomes := self._trusted(self._held[-1]):  # the table must keep still under the callback's eyes
                self._run.recorder.write_ahead(outcomes)
        self._run.notes["elapsed"] = self._elapsed()

    def _commit(self, elapsed: float) -> None:
        self._run.note(elapsed=elapsed)
        self._run.commit()

    def _call_back(self, elapsed: float) -> bool:
        if self._called_back == self._run.table.finished or not self._options.callback:
            return False
        self._called_back = self._run.table.finished
        self._commit(elapsed)  # what a callback has seen is never lost
        self._in_callback = True
        self._signals.allow(_SIGTERM)
        stop = self._options.callback(self._live)
        self._signals.breakable = ()
        with self._run.lock:
            self._in_callback = False
        return stop is True or stop is np.True_


def _without_failures(outcomes: Outcomes | None) -> Outcomes | None:
    if outcomes and outcomes.status.tobytes().count(OK) < len(outcomes.ids):
        good = np.flatnonzero((outcomes.status == OK) | (outcomes.status == PRUNED))
        return outcomes[good] if len(good) else None
    return outcomes
