"""Finds the point that kills an inline run's process, which has no supervisor to say so."""

import logging
import math
import time
from collections.abc import Callable
from typing import Any

from hone_ray.core.table import PENDING, Outcomes
from hone_ray.executors.base import Chunk
from hone_ray.session.driver.dispatch import CRASHES, crashed
from hone_ray.session.session import Session

log = logging.getLogger("hone_ray")

_CAREFUL = 1.0  # seconds after a death for which even quick rows are noted one by one
_UNKNOWN = -1


class Deaths:
    """Keeps the note "running": the row being evaluated, the deaths in it, and any step that it went on from.

    Quick rows are not worth a record each, and leave the id unknown. The journal is at most some 50 ms behind them, so
    the next driver soon meets the same point, and notes it.
    """

    def __init__(self, session: Session, saved_step: Callable[[int], float]) -> None:
        self._session = session
        running: Any = session.notes.get("running") or (None, 0)
        self._id, self._deaths, *began_at = running
        is_known = self._id not in (None, _UNKNOWN) and self._id < session.table.issued
        if is_known and saved_step(self._id) > sum(began_at):
            self._deaths = 0  # a training that gets on is not the cause
        self._deaths += self._id is not None
        self._careful_until = None if self._id is not None else 0.0

    def blame(self) -> Outcomes | None:
        """Name the point at which the last driver died, and return its row if that has happened too often."""
        table, id = self._session.table, self._id
        if id in (None, _UNKNOWN) or id >= table.issued or table.status[id] != PENDING:
            return None
        params = table.space.decode(table.points[[id]])[0]
        sequel = "It is a crashed row." if self._deaths >= CRASHES else "It runs again."
        log.warning("The process died during evaluation %d, at %s. %s", id, params, sequel)
        error = f"the process died during this evaluation, {self._deaths} times"
        return crashed(table, id, error) if self._deaths >= CRASHES else None

    @property
    def careful(self) -> bool:
        return self._careful_until is None or time.monotonic() < self._careful_until

    def note(self, chunk: Chunk, quick: bool) -> bool:
        """Call it before each chunk. Returns whether the note has changed."""
        if self._careful_until is None:
            self._careful_until = time.monotonic() + _CAREFUL
        id = int(chunk.ids[0]) if len(chunk.ids) == 1 and not quick else _UNKNOWN
        same = self._id == id != _UNKNOWN or (self._id == _UNKNOWN and self.careful)
        running = [id, min(self._deaths, 1 if self._id == _UNKNOWN else CRASHES) if same else 0]
        running += [math.ceil(state.step) for state in chunk.states[:1]]
        if changed := self._session.notes.get("running") != running:
            self._session.note(running=running)
        return changed
