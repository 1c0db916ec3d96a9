"""One call of `optimize`, from its checks to the end of its processes."""

from __future__ import annotations

import contextlib
import logging
import signal
from collections.abc import Callable
from functools import partial
from typing import Any

from hone_ray.executors.base import Executor, Job
from hone_ray.executors.choose import choose_executor
from hone_ray.executors.interruption import STOPS, TERMINATED, Interrupted
from hone_ray.executors.outbox import as_driver
from hone_ray.executors.shipping.files import sharing_files
from hone_ray.executors.streams import flush_streams, open_standard_descriptors
from hone_ray.results.result import Result
from hone_ray.results.summary import counted, saved_note
from hone_ray.scheduler.standings import Standings
from hone_ray.session.driver.driver import Driver
from hone_ray.session.driver.failures import Failures
from hone_ray.session.driver.monitor import Monitor
from hone_ray.session.driver.signals import Signals
from hone_ray.session.options import RunOptions, context_source, make_job
from hone_ray.session.recheck import Recheck
from hone_ray.session.session import Session
from hone_ray.session.spec import RunSpec
from hone_ray.session.steering import take_requests, warn_of_waiting
from hone_ray.storage.fingerprint import Fingerprint, file_digests
from hone_ray.trackers.tracking import Tracking

log = logging.getLogger("hone_ray")


def search(
    spec: RunSpec,
    objective: Callable[..., Any],
    options: RunOptions,
    existing: Callable[[int], contextlib.AbstractContextManager[Session | None]],
    begin: Callable[[int, int, int], Session],
    continuable: bool,
) -> Result:
    """`existing(context_size)` gives the session to go on with, if any, while its checkpoint is open.

    `begin(workers, context_size, seed)` starts one. Unless it is `continuable`, the objective needs no fingerprint.
    """
    open_standard_descriptors()
    signals, recheck = Signals(options.grace), None
    with contextlib.ExitStack() as stack:
        stack.callback(signals.restore)
        signals.install()
        executor = choose_executor(options.executor, options.workers, bool(options.timeout or options.renew_after))
        signals.watch(executor)
        stack.enter_context(as_driver())
        job = make_job(objective, spec.space, spec.config, options, spec.new_seed())
        contexts, context_size = context_source(options.contexts)
        files = file_digests(options.depends_on, options.checkpoint)
        stack.enter_context(sharing_files())
        stack.callback(executor.close)  # after the checkpoint is safe, since Ray's calls can hang
        session = stack.enter_context(existing(context_size))
        if session is None:
            spec.related.read()  # before any worker starts
        fingerprint = Fingerprint(objective, spec.space, files) if continuable else None
        if session and fingerprint:
            session.serve()
            recheck, job.seed = Recheck(session, fingerprint, options.keep_results), session.study.problem.seed
            if options.checkpoint is not None:
                session.announce()
            if session.scheduler.stop_reason():  # after a run without a success, the cause may be gone
                session.retry_failures()
                take_requests(session)  # an added point may give it something to do
        reason = session.stop_reason() if session and not (recheck and recheck.due) else None
        monitor, job.standings, job.saves_on_stop = Monitor(), _standings(spec, options, session), continuable
        job.shares_states = spec.method_class.shares_states
        if not reason and not _start(executor, job, monitor, signals):
            reason = "interrupted"
        if session is None:  # if it was interrupted, the number of workers is unknown, so the run is not kept
            session = (partial(Session.start, spec) if reason else begin)(executor.workers, context_size, job.seed)
            session.note(objective=fingerprint.note() if fingerprint else None)
        tracking = stack.enter_context(Tracking(options.track, lambda: signals.caught))
        if reason:
            session.conclude(reason)
            if reason != "interrupted":
                if session.recorder and session.recorder.anew:
                    session.commit()
                session.track(tracking, only_catches_up=True)
            if signals.caught != signal.SIGTERM:
                Failures(session, options.on_error).raise_if_due(reason, 0, None)
        else:
            stack.callback(_note_objective, session, fingerprint, recheck)
            session.scheduler.contexts, session.scheduler.pauses = contexts, not options.pruner
            Driver(session, executor, monitor, options, signals, recheck).drive(tracking)
        warn_of_waiting(session)
    result = session.result()
    if result.stop_reason == "interrupted" and signals.caught != signal.SIGTERM:
        sequel = f" Run it again to resume {session.path}." if session.path else ""
        sequel = saved_note(result) + sequel
        sequel += " The objective may have changed since its best row." * bool(recheck and recheck.due)
        log.warning("Interrupted: the result is partial, with %s.%s", counted(result.evaluations, "evaluation"), sequel)
    signals.pass_on()
    if signals.caught == signal.SIGTERM:
        raise SystemExit(TERMINATED)
    if signals.presses > 1:
        raise KeyboardInterrupt
    return result


def _standings(spec: RunSpec, options: RunOptions, session: Session | None) -> Standings | None:
    """Before the run has a table, the curves are those of its history."""
    if not options.pruner:
        return None
    standings = Standings(options.pruner, spec.config.signs)
    if session:
        standings.learn(session.table.extras, session.table.final)
    elif spec.history:
        standings.learn(spec.history.outcomes.extras, spec.history.final)
    return standings


def _start(executor: Executor, job: Job, monitor: Monitor, signals: Signals) -> bool:
    """Start the workers. Returns False if a signal came first."""
    flush_streams()  # what the script has printed comes before what workers print
    try:
        signals.allow(STOPS)
        executor.start(job, lambda: monitor.artifacts.folders, monitor.deliver)
        signals.breakable = ()
    except Interrupted:
        pass
    except Exception:
        signals.breakable = ()
        if not signals.caught:  # or else the signal has probably ended Ray
            raise
    signals.install()
    return not signals.caught


def _note_objective(session: Session, fingerprint: Fingerprint | None, recheck: Recheck | None) -> None:
    if fingerprint and (recheck is None or recheck.settled):
        session.note(objective=fingerprint.note(after_run=True))
