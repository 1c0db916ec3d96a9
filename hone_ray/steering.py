"""Steering a run from another process or host, through its checkpoint."""

from __future__ import annotations

import operator
import os
from collections.abc import Mapping
from typing import Any

from hone_ray import codec
from hone_ray.codec import Array
from hone_ray.core.table import STATUS_NAMES
from hone_ray.errors import CheckpointError
from hone_ray.results.view import RunView
from hone_ray.space import SearchSpace
from hone_ray.space.rules import innermost
from hone_ray.space.starts import checked_point
from hone_ray.storage import requests
from hone_ray.storage.liveness import driver_state
from hone_ray.storage.places import locate
from hone_ray.storage.records import Reader


def steer(path: str | os.PathLike[str]) -> Steering:
    """Open the run in a checkpoint, to add points to it or stop it, also while another host runs it.

        run = steer("runs/net")
        run.add({"lr": 3e-4})
        run.stop(17)

    A live driver takes a request within 2 s. Without one, the request waits in the checkpoint for the next.
    """
    return Steering(path)


class Steering:
    """What `steer` returns."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._store, file = locate(path)
        self._reader = Reader(self._store, file)
        self.view()
        if file:
            raise CheckpointError(f"{self._reader.path} is a saved result. Only a checkpoint can be steered.")

    def view(self) -> RunView:
        """The run as it is stored now."""
        stored = self._reader.read_or_refuse()
        return RunView(stored.study, stored.table, stored.notes)

    @property
    def is_running(self) -> bool:
        """Whether the run has a live driver. From another host, a death shows after 30 s."""
        return driver_state(self._store).alive and not self.view().stop_reason

    def add(self, point: Mapping[str, Any]) -> dict[str, Any]:
        """Have a point evaluated next, within the run's budget, and return it with all its parameters.

        Those that are left out take the best point's values. Raises ValueError for a point outside the space.
        """
        run = self.view()
        if run.table.contexts.shape[1]:
            raise ValueError("A point cannot be added to a contextual run, whose points depend on their contexts.")
        whole = run.search_space  # it has only the names of its constraint functions, which the driver checks
        rules = [rule for rule in whole.constraints if innermost(rule) not in whole.functions]
        space = SearchSpace(whole.parameters, rules, whole.conditions)
        space.check_names(point)
        if not point:
            raise ValueError(f"Give a value for at least one of {space.names[:20]}.")
        params = space.decode(_filled(point, space, run)[None])[0]
        requests.leave(self._store, add=codec.encode(params, labels=True))
        return params

    def stop(self, id: int | None = None) -> None:
        """Stop one evaluation, which leaves a pruned row. With no id, end the present driver as Ctrl+C would."""
        if id is None:
            return requests.leave(self._store, end=True)
        table, id = self.view().table, operator.index(id)
        if not 0 <= id < table.issued:
            raise ValueError(f"The run has no evaluation {id}. Its ids are below {table.issued}.")
        if not table.can_stop(id):
            raise ValueError(f"Evaluation {id} has already ended: its status is {STATUS_NAMES[table.status[id]]}.")
        requests.leave(self._store, stop=id)


def _filled(given: Mapping[str, Any], space: SearchSpace, run: RunView) -> Array:
    """As near the best point as the rules allow: without the parameters that they tie, if that does not fit."""
    best = run.best_params if len(run.objectives) == 1 else None
    tied = {name for rule in [*space.constraints, *space.tests.values()] for name in rule.names} | {*space.tests}
    for kept in best or {}, {name: value for name, value in (best or {}).items() if name not in tied}:
        try:
            return checked_point({**kept, **given}, space)
        except ValueError as error:
            refusal = error
    raise refusal
