"""Reports, and the evaluations under way, as pandas DataFrames."""

from typing import Any

import numpy as np
import pandas as pd

from hone_ray.codec import Array
from hone_ray.core.curves import FOLD, STEP, Curve, Metrics, Training
from hone_ray.core.table import Table
from hone_ray.results.frame import moments, parameter_columns, unique


def curves_frame(table: Table, ids: Array, trainings: dict[int, Training]) -> pd.DataFrame:
    """A row for each report of some finished rows and of the trainings."""
    found = {id: (each.curve[:], each.metrics) for id, each in trainings.items()}
    if "curve" in table.extras:
        found |= {id: table.reports(id) for id in ids.tolist()}
    return _reports(table, {id: found[id] for id in sorted(found) if found[id][0]})


def running_frame(table: Table, trainings: dict[int, Training]) -> pd.DataFrame:
    ids = np.array(sorted(trainings), np.int64)
    index, running = pd.Index(ids, name="id"), [trainings[id] for id in ids.tolist()]
    counts = [len(each.curve) for each in running]
    pairs = zip(ids.tolist(), running, counts, strict=True)
    last = _reports(table, {id: (each.curve[n - 1 : n], each.metrics[n - 1 : n]) for id, each, n in pairs if n})
    columns = parameter_columns(table, table.points[ids], index)
    if STEP in columns:
        columns = {unique("param_", name, columns) if name == STEP else name: each for name, each in columns.items()}
    columns[unique("run_", "worker", table.objectives)] = np.array([each.worker for each in running], object)
    columns[unique("run_", "start", table.objectives)] = moments(np.array([each.start for each in running]))
    for name, column in last.set_index("id").reindex(index).items():
        columns[unique("metric_", str(name), columns)] = column
    return pd.DataFrame(columns, index=index)


def schedule_frame(table: Table, id: int) -> pd.DataFrame:
    steps, points = zip(*table.schedules.get(id, [(0, table.points[id])]), strict=True)
    index = pd.Index([int(step) + 1 for step in steps], name=STEP)
    return pd.DataFrame(parameter_columns(table, np.array(points), index), index=index)


def _reports(table: Table, found: dict[int, tuple[Curve, Metrics]]) -> pd.DataFrame:
    entries = [entry for curve, _ in found.values() for entry in curve]
    columns: dict[str, Any] = {
        "id": np.repeat(np.array(list(found), np.int64), [len(curve) for curve, _ in found.values()]),
        STEP: np.array([step for step, _ in entries] or np.zeros(0, int)),
    }
    columns[unique("value_", table.objectives[0], columns)] = np.array([value for _, value in entries], float)
    more = pd.DataFrame(index=range(len(entries)))
    if any(any(metrics) for _, metrics in found.values()):
        rows = [each or {} for curve, metrics in found.values() for each in metrics[: len(curve)]]
        more = pd.DataFrame(rows)
    if FOLD in more and STEP in more:
        steps = more.pop(STEP).fillna(pd.Series(columns[STEP]))
        columns = {"id": columns["id"], FOLD: more.pop(FOLD)} | columns | {STEP: steps}
    for name in dict.fromkeys([*table.objectives[1:], *more]):
        columns[unique("metric_", name, columns)] = more.get(name, np.full(len(entries), np.nan))
    return pd.DataFrame(columns)
