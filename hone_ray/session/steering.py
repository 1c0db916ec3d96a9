"""Carries out the requests that other processes have left in a session's checkpoint."""

from __future__ import annotations

import logging
import time
from collections.abc import Container
from typing import Any, NamedTuple

import numpy as np

from hone_ray import codec
from hone_ray.core.table import PENDING, PRUNED, STOPPED, Outcomes, Table
from hone_ray.executors.answers import ChunkResults, in_full
from hone_ray.executors.evaluate import pruned_at
from hone_ray.results.summary import counted
from hone_ray.session.session import Session
from hone_ray.space.starts import checked_point

log = logging.getLogger("hone_ray")


class Orders(NamedTuple):
    """What is left for the driver to do."""

    stopped: list[int]  # rows that are pruned now, and may still be running
    ends: bool


def take_requests(session: Session, arrived: Container[int] = ()) -> Orders:
    """Each is journalled in one record with its effect. A point for which the budget has no room goes on waiting.

    The results of the `arrived` rows may be in the journal already. A stop waits until they are in the table too.
    """
    stopped, ends = [], False
    if not session.has_requests:
        return Orders([], False)
    assert session.recorder
    requests, taken = session.recorder.requests, []
    requests.has_news = False
    with session.committed():  # a record holds either rows' results or their going on
        for name, request in requests.waiting.copy().items():
            match request:
                case {"add": params} if not _add(session, params):
                    continue
                case {"stop": int(id)} if id in arrived:
                    requests.has_news = True
                    continue
                case {"stop": int(id)} if _stop(session, id):
                    stopped.append(id)
                case {"end": True}:
                    ends = True
            taken.append(name)
        if taken:
            session.commit(requests=[*requests.taken.copy(), *taken])
            requests.settle(taken, session.recorder.checkpoint.when_stored())
    return Orders(stopped, ends)


def warn_of_waiting(session: Session) -> None:
    """Name the added points that a finished run has had no room for."""
    waiting = session.recorder.requests.waiting.copy() if session.recorder else {}
    count = sum("add" in request for request in waiting.values())
    if count and session.notes.get("stop_reason") in ("budget", "time"):
        log.warning("The budget has no room for %s. Raise it, and run again.", counted(count, "added point"))


def _add(session: Session, stored: Any) -> bool:
    """Returns whether the request is settled."""
    try:
        point = checked_point(codec.decode(stored), session.table.space)
    except (TypeError, ValueError) as error:  # a constraint function, which the sender could not call
        log.warning("A point that was added is left out. %s", error)
        return True
    if (id := session.add(point)) is not None:
        log.warning("A point was added, as evaluation %d: %s", id, session.table.space.decode(point[None])[0])
    return id is not None


def _stop(session: Session, id: int) -> bool:
    table = session.table
    if not (0 <= id < table.issued and table.can_stop(id)):
        return False
    session.stop_row(id, _stopped_row(table, id) if table.status[id] == PENDING else None)
    log.warning("Evaluation %d was stopped by request.", id)
    return True


def _stopped_row(table: Table, id: int) -> Outcomes | None:
    """A pruned row with the reports so far."""
    now, training = time.time(), table.trainings.get(id)
    training = training and training.copy()
    answer = pruned_at(training.curve, training.metrics, table.objectives) if training else (PRUNED, None, {})
    _, values, extras = in_full(answer)
    extras = extras | {"error": "it was stopped by request", STOPPED: 1.0}
    results = ChunkResults([(PRUNED, values, extras)], [training.start if training else now, now])
    return results.outcomes(np.array([id]), len(table.signs), training.worker if training else None)
