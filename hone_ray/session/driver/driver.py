"""Carries steps to shards, rows to workers and results to the journal, until the run ends."""

from __future__ import annotations

import logging
import signal
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from hone_ray.core.table import OK, PENDING, PRUNED, Outcomes
from hone_ray.executors.base import Chunk, Executor, Returned
from hone_ray.executors.interruption import STOPS, Interrupted
from hone_ray.session.driver.artifacts import Artifacts
from hone_ray.session.driver.background import Background
from hone_ray.session.driver.controls import Controls
from hone_ray.session.driver.curve_check import CurveCheck
from hone_ray.session.driver.deaths import Deaths
from hone_ray.session.driver.dispatch import Dispatcher
from hone_ray.session.driver.failures import Failures
from hone_ray.session.driver.hosts import ActorHost, Host, Stepped
from hone_ray.session.driver.monitor import Monitor
from hone_ray.session.driver.progress import Progress
from hone_ray.session.driver.signals import Signals
from hone_ray.session.options import RunOptions
from hone_ray.session.recheck import Recheck
from hone_ray.session.session import FAILING, Session
from hone_ray.session.steering import take_requests
from hone_ray.trackers.tracking import Tracking

log = logging.getLogger("hone_ray")
_SIGTERM = (signal.SIGTERM,)  # Ctrl+C lets a step or a callback finish, so that the run stays whole
_QUICK = 1e-3  # seconds of an inline row that is left to the recorder's timed writes
_WAKE = 0.2  # the longest wait for an event, in seconds
_IDLE_SHARE, _IDLE_AFTER = 0.25, 2.0  # idling for the sake of order is worth a word beyond this share and these seconds


class Driver:
    """A session's client for one call of `optimize`."""

    def __init__(
        self,
        session: Session,
        executor: Executor,
        monitor: Monitor,
        options: RunOptions,
        signals: Signals,
        recheck: Recheck | None,
    ) -> None:
        self._session, self._executor, self._options = session, executor, options
        self._signals, self._recheck = signals, recheck
        self._monitor, self._artifacts = monitor, Artifacts(session, options.keep_files)
        monitor.attach(session.table, self._artifacts)
        single = options.timeout if options.vectorized else options.callback and not executor.parallel
        self._dispatcher = Dispatcher(session, executor, self._artifacts, bool(single), options.vectorized)
        self._failures = Failures(session, options.on_error)
        self._curves = CurveCheck()
        self._controls = Controls(session, executor, self._dispatcher, self._record, self._run_again)
        may_die = session.recorder and not executor.parallel  # of its objective, and then be resumed
        self._deaths = Deaths(session, self._artifacts.saved_step) if may_die else None
        self._hosts = self._new_hosts()
        self._live = session.result(live=True)
        self._began = executor.clock()
        self._called_back = session.table.results
        self._idle = 0.0  # worker-seconds
        self._background = Background(session, executor, monitor, signals, options.grace, self._steer)
        self._out: set[Chunk] = set()
        self._held: deque[Any] = deque()  # events that came during a callback
        self._uploader = session.recorder.uploader if session.recorder else None
        self._uploading: dict[Chunk, Returned] = {}  # results that wait for their files to reach the bucket
        self._measured: dict[Chunk, Outcomes | None] = {}  # the probe that `_measure` waits for

    def _new_hosts(self) -> list[Host]:
        scheduler = self._session.scheduler
        host = ActorHost if self._executor.has_actors and (scheduler.exchange or scheduler.method.in_actor) else Host
        return [host(shard, self._executor) for shard in scheduler.shards]

    def drive(self, tracking: Tracking) -> None:
        """Run to the end, and conclude the session. Raises ObjectiveError if it has nothing to show."""
        config, shown = self._session.config, self._options.progress
        budgets = config.max_evaluations, bool(shown), config.max_time
        progress = None if shown is False else Progress(self._live, self._monitor.terminal, *budgets)
        with self._background.beside(progress):
            self._drive(progress, tracking)

    def _drive(self, progress: Progress | None, tracking: Tracking) -> None:
        session, signals = self._session, self._signals
        if uploader := self._uploader:
            self._artifacts.guard_folders()
            signals.is_storing = lambda: uploader.is_sending_files
        signals.guarded, signals.on_sigterm = True, lambda: session.note(running=None)  # that death is not the point's
        try:
            self._begin(tracking)
            reason = self._work(progress)
            is_outdated = (
                self._recheck and reason not in (FAILING, "interrupted") and self._recheck.before_end(self._measure)
            )
            if is_outdated and reason == "threshold":
                session.note(elapsed=session.elapsed)
                self._serve()
                reason = self._work(progress)
        except (Interrupted, KeyboardInterrupt) as interruption:
            if isinstance(interruption, KeyboardInterrupt) and signals.caught:
                raise
            reason = "interrupted"
        finally:
            signals.breakable = ()
            self._take_the_rest()
            signals.guarded = False
            if progress:
                progress.close()
        session.commit()
        if signals.caught == signal.SIGTERM:  # there is no time for the method, and Ray's calls may hang
            session.conclude(reason)
            return self._stop_evaluations(reason)
        self._recall()
        session.state_is_valid = True
        session.conclude(FAILING if self._failures.fatal else reason)
        under_way = min(self._dispatcher.chunks_out - self._dispatcher.probing, self._executor.workers)
        self._stop_evaluations(reason)
        self._failures.raise_if_due(reason, under_way, self._controls.failure)

    def _stop_evaluations(self, reason: str) -> None:
        """Trainings save meanwhile, and some evaluations finish. The checkpoint is safe, should Ray's calls hang."""
        self._session.commit()
        self._background.stopping = True
        self._executor.stop()
        while not self._executor.inbox.empty():
            event = self._next_event()
            if reason in ("time", "interrupted"):
                self._record(self._trusted(event))
        self._artifacts.left(np.array(list(self._session.table.under_way()), int))

    def _begin(self, tracking: Tracking) -> None:
        """A refusal here leaves the run as it was."""
        session = self._session
        if self._recheck:
            self._recheck.before_search(self._measure)  # before the clock starts, since these calls cost no budget
        if session.path:
            session.commit(folder=self._artifacts.folders.name)
        self._artifacts.begin(self._recheck is None or self._recheck.states_hold)
        if self._recheck and (saved := list(session.table.under_way())):
            self._recheck.doubt_if_changed(saved)
        if self._deaths and (blamed := self._deaths.blame()):
            self._record(blamed)
        session.track(tracking)
        self._serve()
        session.state_is_valid = False
        session.conclude(None)
        session.on_tick(self._collect)

    def _serve(self) -> None:
        self._session.serve(self._executor.clock, in_doubt=self._controls.in_doubt)

    def _work(self, progress: Progress | None) -> str:
        """Returns the stop reason."""
        session, executor, dispatcher, signals = self._session, self._executor, self._dispatcher, self._signals
        last_call = self._recheck.seconds_needed if self._recheck else 0
        while True:
            if self._recheck and last_call and session.time_left <= last_call:  # so that it ends within max_time
                self._recheck.before_end(self._measure)
                last_call = 0
            if self._options.callback and not (signals.caught or self._failures.fatal):
                self._call_back(self._options.callback)
            if session.has_requests:
                self._steer()
            if signals.caught:
                session.stop("interrupted")
            if reason := session.stop_reason():
                return reason
            steps = session.plan(executor.workers, dispatcher.demand, dispatcher.pace)
            for step in steps:
                signals.allow(_SIGTERM)
                reply = self._hosts[step.shard].submit(step)
                signals.breakable = ()
                session.apply(reply)
            if session.recorder and executor.parallel:
                session.commit(elapsed=session.elapsed)
            if progress:
                progress.update(session.elapsed, min(dispatcher.chunks_out + session.waiting, executor.workers))
            if not steps or dispatcher.chunks_out < executor.workers:  # or more rows may come, for a larger chunk
                self._dispatch()
            event = self._next_event()
            if event is None and not steps:
                event = self._wait(min(_WAKE, max(session.time_left, 0)))
            while event is not None:
                self._handle(event)
                event = self._next_event()

    def _steer(self) -> None:
        """While the driver's thread is inside an objective, the background thread calls this."""
        early = filter(None, map(self._trusted, [*self._held, *self._uploading.values()]))
        stopped, ends = take_requests(self._session, arrived={id for each in early for id in each.ids.tolist()})
        for chunk in self._out.copy() if stopped else ():
            if np.isin(chunk.ids, stopped).any():
                self._executor.cancel(chunk)
        if ends:
            log.warning("The run was asked to stop.")
            self._signals.press()

    def _dispatch(self) -> None:
        session, dispatcher, deaths = self._session, self._dispatcher, self._deaths
        dispatcher.one_by_one = bool(deaths and deaths.careful)
        while not self._signals.caught and (chunk := dispatcher.next_chunk()):
            if deaths and session.recorder:
                quick = 0 < dispatcher.cost < _QUICK and not (dispatcher.one_by_one or session.recorder.error)
                if deaths.note(chunk, quick) or not quick:
                    session.commit(elapsed=session.elapsed)
            self._submit(chunk)

    def _take_the_rest(self) -> None:
        """Record what has arrived, however the run ends."""
        session = self._session
        session.on_tick(None)
        self._collect()
        self._held.extend(self._uploading.values())
        self._uploading.clear()
        while self._held or not self._executor.inbox.empty():
            self._record(self._trusted(self._next_event()))
        if not session.state_is_valid:  # or it was refused before it began
            session.note(running=None, elapsed=session.elapsed)

    def _measure(self, id: int) -> Outcomes:
        """Evaluate a finished row again, and start nothing else meanwhile."""
        self._measured = {(probe := self._dispatcher.probe(id)): None}
        while not (outcomes := self._measured[probe]):
            while chunk := self._dispatcher.next_probe():
                self._submit(chunk)
            self._handle(self._next_event() or self._executor.wait(_WAKE))
            self._signals.allow(STOPS)
            self._signals.breakable = ()
        return outcomes

    def _submit(self, chunk: Chunk) -> None:
        if chunk.finished:
            self._monitor.sent(chunk)
        self._out.add(chunk)
        self._signals.allow(() if self._executor.parallel else STOPS)
        self._background.evaluating = not self._executor.parallel
        try:
            self._executor.submit(chunk)
        finally:
            self._signals.breakable = ()
            with self._session.locked():  # the background thread may be steering
                self._background.evaluating = False

    def _recall(self) -> None:
        """Bring the shards back to the driver, with no step under way."""
        for host in self._hosts:
            self._session.apply(host.recall())

    def _next_event(self) -> Any:
        inbox = self._executor.inbox
        for chunk, event in self._uploading.items():
            if self._uploader and self._uploader.has_sent(chunk.ids):
                return event
        return self._held.popleft() if self._held else None if inbox.empty() else inbox.get()

    def _wait(self, seconds: float) -> Any:
        executor = self._executor
        free = executor.workers - self._dispatcher.chunks_out
        for_order = free > 0 and self._dispatcher.cost > 0.01 and self._session.scheduler.waits_for_order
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
        if type(event) is not Returned:
            return self._take(event)
        if event.chunk.cancelled:  # what went wrong in it is no row's fault
            event = Returned(event.chunk, _without_failures(event.outcomes), place=event.place)
        outcomes, chunk = event.outcomes, event.chunk
        self._out.discard(chunk)
        if self._uploader and outcomes and not self._uploading.pop(chunk, None) and self._uploader.delays(outcomes):
            self._uploading[chunk] = event
            return None
        all_well = outcomes and outcomes.status.tobytes().count(OK) == len(chunk.ids)
        if chunk.states and outcomes:  # the worker has counted back from now
            outcomes.start[0] = chunk.states[0].start
        if chunk.finished:
            self._monitor.returned(chunk)
        elif outcomes and not all_well:
            self._monitor.complete(outcomes)
        self._take(event)
        if not all_well:
            self._artifacts.left(chunk.ids)

    def _take(self, event: Any) -> None:
        if self._signals.caught:
            self._record(self._trusted(event))
        elif isinstance(event, Returned) and event.chunk in self._measured:
            self._measured[event.chunk] = self._dispatcher.probe_returned(event)
        elif isinstance(event, Returned):
            if self._controls.takes(event):
                return
            if blamed := self._dispatcher.returned(event):
                self._monitor.complete(blamed)
            for outcomes in filter(None, (event.outcomes, blamed)):
                if outcomes.traceback and self._options.on_error == "raise":
                    self._record(outcomes)
                else:
                    self._controls.screen(outcomes, event.place)
        elif isinstance(event, Stepped):
            if event.host in self._hosts:
                self._session.apply(event.host.receive(event.future))
        elif isinstance(event, BaseException):
            raise event

    def _trusted(self, event: Any) -> Outcomes | None:
        """What can be recorded of an event at once. Failures wait to be screened or, after a stop, run again."""
        return _without_failures(event.outcomes) if isinstance(event, Returned) else None

    def _run_again(self, ids: list[int]) -> None:
        """Queue rows whose failure was not their own."""
        session, rows = self._session, np.unique(np.array(ids, np.int64))
        if len(finished := rows[session.table.status[rows] != PENDING]):
            self._recall()
            for host in self._hosts:  # the method may start again from the table
                host.close()
            session.reopen(finished)
            self._hosts = self._new_hosts()
        session.put_back(rows)

    def _record(self, outcomes: Outcomes | None) -> None:
        if new := outcomes and self._session.tell(outcomes):
            if new.objects:
                self._artifacts.take_objects(new)
            self._failures.watch(new)
            if "curve" in new.extras:
                self._curves.watch(new)

    def _collect(self) -> None:
        """Record what is finished of a chunk that runs in the driver's own thread."""
        self._record(_without_failures(self._executor.partial()))

    def _write_ahead(self) -> None:
        """Store what arrives during a callback, under whose eyes the table must keep still."""
        while not self._executor.inbox.empty():
            self._held.append(self._executor.inbox.get())
            if outcomes := self._trusted(self._held[-1]):
                self._session.write_ahead(outcomes)

    def _call_back(self, callback: Callable[[Any], Any]) -> None:
        session = self._session
        if self._called_back == session.table.results:
            return
        self._called_back = session.table.results
        session.commit(elapsed=session.elapsed)  # what a callback has seen is never lost
        self._monitor.flush()
        session.on_tick(self._write_ahead)
        self._signals.allow(_SIGTERM)
        stop = callback(self._live)
        self._signals.breakable = ()
        session.on_tick(self._collect)
        if stop is True or stop is np.True_:
            session.stop("callback")


def _without_failures(outcomes: Outcomes | None) -> Outcomes | None:
    if outcomes and outcomes.status.tobytes().count(OK) < len(outcomes.ids):
        good = np.flatnonzero((outcomes.status == OK) | (outcomes.status == PRUNED))
        return outcomes[good] if len(good) else None
    return outcomes
