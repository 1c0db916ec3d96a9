"""Continuing a run that was begun in format 1, where < was stored as <= and labels showed objects' attributes.

Only the script can say which comparisons were strict. So the first resume notes the study as it is now, and bars the
rows that break it. It also bars the trials of Optuna and Ray Tune that format 1 wrongly imported as successes.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from hone_ray import codec
from hone_ray.codec import Array
from hone_ray.core.history import History
from hone_ray.core.settings import OptimizerConfig
from hone_ray.core.study import Study
from hone_ray.core.table import OK, PENDING, WITHDRAWN, Outcomes, Table
from hone_ray.scheduler.seen import Seen
from hone_ray.space import ChoiceParameter, SearchSpace
from hone_ray.space.rules import innermost
from hone_ray.space.stored import dump_space
from hone_ray.storage.places import locate
from hone_ray.storage.records import Reader


def as_stored(study: Study, config: OptimizerConfig) -> dict[str, Any]:
    """A script's study as format 1 held it. It is for comparing, and must never be written."""
    settings = codec.encode(dict(config), codec.revealing_label)
    return study.dump() | {"space": dump_space(study.problem.space, format_1=True), "settings": settings}


def unordered(space: SearchSpace, starts: Array) -> SearchSpace:
    """The space as format 1 searched it, where no choice had an order. A method's stored state depends on that."""
    ordered = {each.name: each for each in space if isinstance(each, ChoiceParameter) and each.order}
    if not ordered:
        return space
    parameters = [dataclasses.replace(ordered[p.name], ordered=False) if p.name in ordered else p for p in space]
    space = SearchSpace(parameters, space.constraints + space.limits, space.conditions)
    return space.anchored(starts) if space.constraints else space


def restated(stored: Study, wanted: Study) -> Study:
    """The stored study with the script's rules and labels, and the starting points that these rules allow."""
    labelled = {key: new for key, new in wanted.settings.items() if codec.labels_in(stored.settings.get(key))}
    now = wanted.problem
    problem = dataclasses.replace(stored.problem, space=now.space, starts=now.starts, hints=now.hints)
    return dataclasses.replace(stored, settings=stored.settings | labelled, problem=problem, format_1=False)


def breaking(space: SearchSpace, points: Array) -> Array:
    """(n,) whether each point breaks a comparison, or was issued with a parameter on that is now off."""
    broken = np.zeros(len(points), bool)
    for rule in space.constraints:
        if innermost(rule) not in space.functions:
            broken |= rule.excess(space, points) > 0
    for name, test in space.tests.items():
        was_on = space.is_on(name, points) if space[name].width else test.with_edge().holds(space, points)
        broken |= was_on != test.holds(space, points)
    return broken


def misread(history: History | None, table: Table, imported: int) -> Array:
    """The ids of the imported rows that are stored as successes, though their own tuner did not count them."""
    if not history or not len(history.rejected):
        return np.zeros(0, np.int64)
    ids = np.flatnonzero(table.status[:imported] == OK)
    ids = ids[~unaffected(table.space, history.rejected)(table.points[ids])]
    # Another trial at the same point may have succeeded.
    good = {row.tobytes() for row in np.hstack([history.points, history.outcomes.values])}
    return ids[[row.tobytes() not in good for row in np.hstack([table.points[ids], table.values[ids]])]]


def unaffected(space: SearchSpace, barred: Array) -> Callable[[Array], Array]:
    """A function that picks the points which are none of the `barred` ones, with or without what is now off."""
    seen = Seen(space)
    seen.add(np.vstack([barred, space.switch_off(barred.copy())]), 0, every_row=True)
    return lambda points: ~seen.holds(points) if len(barred) else np.ones(len(points), bool)


def withdraw(table: Table) -> None:
    """Finish the barred rows that have not run."""
    ids = table.barred[table.status[table.barred] == PENDING]
    if n := len(ids):
        values, status = np.full((n, len(table.signs)), np.nan), np.full(n, WITHDRAWN, np.int8)
        times, errors = np.full(n, np.nan), {"error": ["it breaks a rule with < or >"] * n}
        table.finish(Outcomes(ids, values, status, times, times, next(iter(table.workers), ""), errors))


def began_in(checkpoint: Any) -> bool:
    """Whether a folder holds a run that was begun in format 1."""
    store, file = locate(checkpoint)
    stored = None if file else Reader(store).read()
    return stored is not None and stored.began_in_format_1
