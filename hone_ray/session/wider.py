"""A stored run, moved into a wider space."""

import dataclasses

import numpy as np

from hone_ray.codec import Array
from hone_ray.core.table import PENDING
from hone_ray.optimizers.custom import Custom
from hone_ray.session.spec import RunSpec
from hone_ray.space.widening import Widening
from hone_ray.storage.records import Stored


def widen(stored: Stored, spec: RunSpec, widening: Widening) -> None:
    """Rows keep their ids. Those that were only planned are dropped, so that the next ones use the whole space."""
    table, problem, old = stored.table, stored.study.problem, stored.table.space

    def carry(points: Array) -> Array:
        return widening.carry(points, old, spec.space)

    hints = carry(problem.hints)
    for name in old.names if hints.shape == spec.hints.shape else ():
        if not old[name].width:  # a hint may have named its fixed value, or not
            hints[:, spec.space.columns[name]] = spec.hints[:, spec.space.columns[name]]
    # Related runs are stored by their places in the unit cube, which is another one now.
    related = spec.related.read()
    problem = dataclasses.replace(problem, space=spec.space, starts=carry(problem.starts), hints=hints, related=related)
    stored.study = dataclasses.replace(stored.study, problem=problem)
    table.space, table.points = spec.space, carry(table.points)
    for id, schedule in table.schedules.items():
        table.schedules[id] = [(step, carry(point[None])[0]) for step, point in schedule]
    if spec.method_class is not Custom:  # whose state is the user's, and knows of them
        begun = np.flatnonzero((table.status[: table.issued] != PENDING) | (table.resumed[: table.issued] > 0))
        last = max([*begun[-1:].tolist(), *table.trainings, *table.moved, *table.barred.tolist()], default=-1)
        end = max(last + 1, stored.notes.get("asked", 0), stored.study.imported + len(problem.starts))
        table.drop_from(min(end, table.issued))
    stored.notes.pop("info", None)
    stored.notes["widened"] = True
    if restated := stored.notes.get("restated"):
        stored.notes["restated"] = restated | {"study": {}}
