"""Rows from before a change of the objective, and the table by which the best is then chosen."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from hone_ray.codec import Array
from hone_ray.core.table import OK, OUTPUT, PENDING, Table

Rows = dict[str, Any]  # the rows with ids below "end", but for those that were "pending"


def finished_rows(table: Table) -> Rows:
    return {"end": table.issued, "pending": table.having(PENDING)}


def among(ids: Array, rows: Rows | None) -> Array:
    """(n,) whether each id is one of the rows."""
    return (ids < rows["end"]) & ~np.isin(ids, rows["pending"]) if rows else np.zeros(len(ids), bool)


def as_measured_now(table: Table, outdated: Rows | None) -> Table:
    """A view in which outdated rows are barred, but for the leaders, which have the values of their new measurement."""
    if not outdated:
        return table
    view, measured = copy.copy(table), np.array([each["id"] for each in outdated["measured"]], np.int64)
    view.values, view.penalty, view.extras = table.values.copy(), table.penalty.copy(), dict(table.extras)
    for each in outdated["measured"]:
        view.values[each["id"]] = each["values"]
        for name, output in each["outputs"].items():
            column = view.extras[OUTPUT + name] = view.extras[OUTPUT + name].copy()
            column[each["id"]] = output
    ids = table.having(OK)
    view.judge_by(table.space, np.union1d(table.barred, np.setdiff1d(ids[among(ids, outdated)], measured)))
    return view
