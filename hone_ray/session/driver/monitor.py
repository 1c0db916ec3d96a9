"""Takes what evaluations send while they run: for the terminal, their logs, and the table's live curves."""

from __future__ import annotations

import logging
from collections import Counter

from hone_ray.core.curves import Training
from hone_ray.core.table import CRASHED, PENDING, TIMEOUT, Outcomes, Table
from hone_ray.executors import pieces
from hone_ray.executors.base import Chunk
from hone_ray.executors.pieces import NOBODY, Piece
from hone_ray.session.driver.artifacts import Artifacts
from hone_ray.session.driver.terminal import Terminal
from hone_ray.storage.logs import Logs

log = logging.getLogger("hone_ray")


class Monitor:
    """Executors call `deliver` from any thread. It takes no lock of the session's, so a worker never waits for that."""

    def __init__(self) -> None:
        self.terminal = Terminal()
        self.logs: Logs | None = None
        self._out: Counter[int] = Counter()  # the ids that are only being checked
        self._latest: dict[str, int] = {}  # by worker, the id that it has started last
        self._last_words: dict[int, str] = {}
        self._savers: set[int] = set()
        self._notices: set[str] = set()

    def attach(self, table: Table, artifacts: Artifacts) -> None:
        """Before the first chunk. Until then, workers can only print as they load."""
        self._table, self.artifacts = table, artifacts
        self.logs = Logs(artifacts.folders, lambda id: table.status[id] != PENDING)

    def deliver(self, sent: list[Piece]) -> None:
        for kind, id, payload in sent:
            if kind in (pieces.STDOUT, pieces.STDERR):
                self.terminal.show(kind, id, payload)
            elif kind == pieces.RECORD:
                self.terminal.handle(id, payload)
            if id == NOBODY or id in self._out or not self.logs:
                continue
            if kind == pieces.REPORT:
                if training := self._table.trainings.get(id):
                    training.metrics.append(payload[1])
                    training.curve.append(payload[0])
            elif kind == pieces.STARTED:
                self._started(id, *payload)
            elif pieces.STDOUT <= kind <= pieces.LOGGED:
                if payload:
                    self.logs.add(id, payload)
            elif kind == pieces.RESTORED:
                if training := self._table.trainings.get(id):
                    self._table.trainings[id] = Training(training.start, training.worker, *map(list, payload))
            elif kind == pieces.CAN_SAVE:
                self._savers = {id, *self._savers.intersection(self._table.trainings.copy())}
            elif kind == pieces.WROTE:
                self.artifacts.wrote(id, payload)
            elif kind == pieces.LAST_WORDS:
                self._last_words[id] = payload
            elif kind == pieces.NOTICE and payload not in self._notices:
                self._notices.add(payload)
                log.warning("%s", payload)

    def _started(self, id: int, worker: str, start: float) -> None:
        trainings, before = self._table.trainings, self._latest.get(worker, NOBODY)
        if before in trainings and trainings[before].worker == worker:
            trainings.pop(before, None)
        earlier, self._latest[worker] = trainings.get(id), id
        trainings[id] = Training(earlier.start if earlier and not earlier.worker else start, worker)

    @property
    def saving(self) -> int:
        """How many running evaluations a stop waits for."""
        return sum(bool(each.worker) for id, each in self._table.under_way().items() if id in self._savers)

    def flush(self, everything: bool = False) -> None:
        if self.logs and self.logs.write(everything):
            self.artifacts.guard_folders()

    def sent(self, chunk: Chunk) -> None:
        self._out.update(chunk.finished)

    def returned(self, chunk: Chunk) -> None:
        self._out -= Counter(chunk.finished)

    def complete(self, outcomes: Outcomes) -> None:
        """A row that was ended from outside gets what it had sent."""
        status = outcomes.status.tobytes()
        if TIMEOUT not in status and CRASHED not in status:
            return
        for row, id in enumerate(outcomes.ids.tolist()):
            if status[row] in (TIMEOUT, CRASHED):
                outcomes.extras["error"][row] += self._last_words.pop(id, "")
                if training := self._table.trainings.get(id):
                    for key, reports in ("curve", training.curve), ("metrics", training.metrics):
                        if any(reports):
                            outcomes.extras.setdefault(key, [None] * len(status))[row] = reports[: len(training.curve)]
