"""Rows from before a change of the objective, and the table by which the best is then chosen."""

import copy

import numpy as np

from hone_ray.codec import Array
from hone_ray.core.notes import EarlierRows
from hone_ray.core.table import OK, OUTPUT, PENDING, Table


def finished_rows(table: Table) -> EarlierRows:
    return {"end": table.issued, "pending": table.having(PENDING)}


def among(ids: Array, rows: EarlierRows | None) -> Array:
    """(n,) whether each id is one of the rows."""
    return (ids < rows["end"]) & ~np.isin(ids, rows["pending"]) if rows else np.zeros(len(ids), bool)


def as_measured_now(table: Table, outdated: EarlierRows | None) -> Table:
    """A copy of the table in which outdated rows are barred. Those that were measured again get their new values."""
    if not outdated:
        return table
    view = copy.copy(table)
    view.values, view.penalty, view.extras = table.values.copy(), table.penalty.copy(), dict(table.extras)
    for each in outdated["measured"]:
        view.values[each["id"]] = each["values"]
        for name, output in each["outputs"].items():
            column = view.extras[OUTPUT + name] = view.extras[OUTPUT + name].copy()
            column[each["id"]] = output
    ids = table.having(OK)
    stale = ids[among(ids, outdated) & ~np.isin(ids, [each["id"] for each in outdated["measured"]])]
    view.judge_by(table.space, np.union1d(table.barred, stale))
    return view
