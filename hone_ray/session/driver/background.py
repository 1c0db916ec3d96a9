"""What must go on while the driver's thread is inside an objective, or must not hold that thread up."""

from __future__ import annotations

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator

from hone_ray.errors import CheckpointError
from hone_ray.executors.base import Executor
from hone_ray.executors.outbox import as_driver
from hone_ray.session.driver.monitor import Monitor
from hone_ray.session.driver.progress import Progress
from hone_ray.session.driver.signals import Signals
from hone_ray.session.session import Session

log = logging.getLogger("hone_ray")

_TURN, _LONG_STOP = 0.1, 10  # seconds; and the turns after which a stop is worth a word
_WAITING = "Waiting up to %.0f s for trainings to save at their next reports. Ctrl+C now would lose that."


class Background:
    def __init__(
        self,
        session: Session,
        executor: Executor,
        monitor: Monitor,
        signals: Signals,
        grace: float,
        steer: Callable[[], None],
    ) -> None:
        self._session, self._executor, self._monitor = session, executor, monitor
        self._signals, self._grace, self._steer = signals, grace, steer
        self.evaluating = self.stopping = False  # what the driver's thread is doing

    @contextlib.contextmanager
    def beside(self, progress: Progress | None) -> Iterator[None]:
        """Write logs, remove spare files and take requests in a thread meanwhile."""
        over = threading.Event()
        thread = threading.Thread(target=self._repeat, args=(progress, over), daemon=True)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()
            self._monitor.flush(everything=True)
            with contextlib.suppress(CheckpointError):  # which closing the checkpoint raises in any case
                self._monitor.artifacts.tidy(last=True)

    def _repeat(self, progress: Progress | None, over: threading.Event) -> None:
        session, turns_of_stop = self._session, 0
        with contextlib.suppress(CheckpointError), as_driver():  # the driver's next write raises it too
            while not over.wait(_TURN):
                turns_of_stop += bool(self._signals.caught or self.stopping)
                if turns_of_stop == _LONG_STOP and self._monitor.saving:
                    log.warning(_WAITING, self._grace)
                if self.evaluating:
                    if session.time_left <= 0:
                        self._executor.pause()
                    with session.locked():
                        if progress and self.evaluating:
                            progress.update(session.elapsed, 1)
                        if self.evaluating and session.has_requests:
                            self._steer()
                self._monitor.flush()
                self._monitor.artifacts.tidy()
