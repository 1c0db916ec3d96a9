"""Makes a session of a stored run, if that is the run which the script asks for."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Iterator
from typing import Any

import numpy as np

from hone_ray.errors import CheckpointError
from hone_ray.optimizers.custom import Custom
from hone_ray.session.session import Session
from hone_ray.session.spec import RunSpec
from hone_ray.session.wider import widen
from hone_ray.space.widening import Widening
from hone_ray.storage import changes, format_1, replay
from hone_ray.storage.checkpoint import Checkpoint
from hone_ray.storage.records import Stored

log = logging.getLogger("hone_ray")


def resume(spec: RunSpec, checkpoint: Checkpoint, context_size: int | None) -> Session | None:
    """The run in a checkpoint, if there is one. Raises CheckpointError if it is not the script's."""
    stored, snapshot = checkpoint.load()
    if stored is None:
        return None
    study, table = stored.study, stored.table
    if stored.began_in_format_1:
        spec = dataclasses.replace(spec, space=format_1.unordered(spec.space, spec.starts))
    wanted = spec.study(0, 1, study.problem.context_size if context_size is None else context_size)
    before = study.dump()
    now = format_1.as_stored(wanted, spec.config) if study.format_1 else wanted.dump()
    widening = Widening(before["space"], now["space"])
    found = list(changes.differences(before, now | {"space": widening.narrowed} if widening else now))
    judged_anew = False
    if widening and not found:
        widen(stored, spec, widening)
        study = stored.study
    if study.format_1 and not found:
        penalty = table.penalty.copy()
        broken = np.flatnonzero(format_1.breaking(spec.space, table.points[: table.issued]))
        table.judge_by(spec.space, np.union1d(broken, format_1.misread(spec.history, table, study.imported)))
        judged_anew = bool(len(table.barred) or ((penalty > 0) != (table.penalty > 0)).any())
    if found := found or list(_misfits(spec, stored)):
        path = str(checkpoint.path)
        source = f"history=Result.load({path!r})" if changes.rows_carry_over(before, now) else f"related=[{path!r}]"
        raise CheckpointError(
            f"{path} holds a different run: {'; '.join(found)}. To start from its results, use a new checkpoint "
            f"folder and {source}."
        )
    spec.related.compare(study)
    table.space = spec.space  # the real choices and functions, in place of their labels
    study = dataclasses.replace(study, problem=dataclasses.replace(study.problem, space=spec.space))
    study = format_1.restated(study, wanted) if study.format_1 else study
    session = Session(spec, study, table, stored.notes)
    epoch = stored.steps[-1]["epoch"] if stored.steps else 0
    try:
        if widening and spec.method_class is not Custom:
            session.scheduler.begin(epoch + 1, table.issued)
        else:
            replay.restore(session.scheduler, stored.steps, snapshot)
    except Exception as error:  # the rows are all that must be kept, and they are whole
        notice = "The stored state of %s does not fit this release (%.200s), so it starts again from the results."
        log.warning(notice, study.method, error if type(error) is ValueError else repr(error))
        session.scheduler.epoch = epoch
        session.scheduler.restart()
    session.attach(checkpoint, epoch, anew=bool(widening))
    if stored.study.format_1:
        _restate(session, before, judged_anew)
    return session


def _restate(session: Session, before: dict[str, Any], judged_anew: bool) -> None:
    """Record how the study differs from the dump of it in format 1, and go on without the rows that break it."""
    now = session.study.dump()
    changed = {key: now[key] for key in ("space", "settings", "starts", "hints") if now[key] != before[key]}
    if changed or judged_anew:
        session.restate(changed, judged_anew)
    if judged_anew:
        log.warning(
            "%s has rows that an earlier release allowed: equal sides of < or >, or imported trials that broke a "
            "constraint or did not finish. They stay, but cannot be the best.",
            session.path,
        )


def _misfits(spec: RunSpec, stored: Stored) -> Iterator[str]:
    """The changes in the points that are stored. Those that have been barred may be gone."""
    study, table = stored.study, stored.table
    space, starts = spec.space, study.problem.hints
    points = np.delete(table.points[: table.issued], table.barred, axis=0) if space.functions else starts[:0]
    if not space.feasible(points).all():
        broken = np.array(space.constraints, object)[(space.excess(points) > 0).any(axis=0)]
        yield f"{broken[0]!r} has changed, and rules out some of its points"
    kept = format_1.unaffected(space, starts[format_1.breaking(space, starts) & study.format_1])
    if not np.array_equal(starts[kept(starts)], spec.hints[kept(spec.hints)], equal_nan=True):
        yield "initial_points differ"
    if history := spec.history:
        gone = table.points[table.barred[table.barred < study.imported]]
        kept = format_1.unaffected(space, np.vstack([gone, history.rejected]) if stored.began_in_format_1 else gone)
        unbarred = np.setdiff1d(format_1.misread(history, table, study.imported), table.barred)
        old, new = np.flatnonzero(kept(table.points[: study.imported])), np.flatnonzero(kept(history.points))
        if stored.notes.get("widened"):  # more of its rows may fit now than the run began with
            is_absent = format_1.unaffected(space, table.points[: study.imported])
            new = new[~is_absent(history.points[new])] if len(old) else old
        scores = history.outcomes.values
        if len(old) != len(new):
            yield f"it began with {study.imported} rows of history, and history now has {len(history)}"
        elif not np.array_equal(history.points[new], table.points[old], equal_nan=True):
            yield "history holds other points"
        elif len(unbarred) or not np.allclose(scores[new], table.values[old], 1e-9, 0, equal_nan=True):
            yield "history holds other scores (leave it out to go on with the stored ones)"
