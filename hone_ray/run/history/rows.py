"""The rows of a table that belong to a search space, and what they gave."""

from __future__ import annotations

import logging
from typing import Any

import numpy as np
import pandas as pd

from hone_ray.codec import Array
from hone_ray.journal.checks import LATEST
from hone_ray.journal.table import CRASHED, FAILED, OK, OUTPUT, PENDING, PRUNED, TIMEOUT, Outcomes
from hone_ray.optimizers.config import OptimizerConfig
from hone_ray.results.result import Result
from hone_ray.run.history import cells
from hone_ray.run.history.columns import Columns, score_names
from hone_ray.run.history.sources import open_history
from hone_ray.run.history.values import parameter_columns
from hone_ray.space import SearchSpace

log = logging.getLogger("hone_ray")
_STATUSES = {"ok": OK, "failed": FAILED, "timeout": TIMEOUT, "crashed": CRASHED, "pruned": PRUNED, "pending": PENDING}
_OPTUNA = {"complete": OK, "fail": FAILED, "running": PENDING, "waiting": PENDING}


class Sieve:
    """Which rows are still in, and why the others are out."""

    def __init__(self, n: int) -> None:
        self.kept = np.ones(n, bool)
        self._reasons: list[str] = []

    def drop(self, rows: Array, reason: str, column: pd.Series | None = None) -> None:
        """`column` gives an example of what is wrong."""
        rows = rows & self.kept
        if rows.any():
            example = "" if column is None else _example(column.iloc[[rows.argmax()]])
            self._reasons.append(f"{rows.sum()} {reason}{example}")
            self.kept &= ~rows

    def report(self) -> None:
        reasons = "; ".join(self._reasons)
        if reasons and not self.kept.any():
            raise ValueError(f"No row of history can be used: {reasons}.")
        if reasons:
            log.warning("Using %d of %d rows of history. Of the others, %s.", self.kept.sum(), len(self.kept), reasons)


def _example(one: pd.Series) -> str:
    (cell,) = one.tolist()
    words = "" if cells.is_blank(cell) else f" {cell!r:.80}"
    words += f" in line {one.index[0]}" if one.index.name == "line" else ""
    return words and f", such as{words}"


def read_rows(
    history: Any, space: SearchSpace, config: OptimizerConfig, contextual: bool
) -> tuple[Array, Outcomes, Array, Array] | None:
    """The fields of a History."""
    history = open_history(history, space, config)
    columns = Columns(history, space, config.signs)
    if not columns.size:
        return None
    sieve = Sieve(columns.size)
    outcomes = _outcomes(columns, space, list(config.signs), sieve)
    points = _points(columns, space, sieve)
    contexts = _contexts(columns, contextual, sieve)
    sieve.report()
    outcomes = outcomes[np.flatnonzero(sieve.kept)]
    outcomes.ids = np.arange(len(outcomes.ids))
    final = history._table.final[np.sort(history._ids)] if isinstance(history, Result) else np.zeros(columns.size, int)
    return points[sieve.kept], outcomes, contexts[sieve.kept], final[sieve.kept]


def _points(columns: Columns, space: SearchSpace, sieve: Sieve) -> Array:
    points, earlier = np.full((columns.size, space.dimension), np.nan), columns.earlier
    for name in space.order:
        parameter, column = space[name], columns.parameters.get(name)
        on = space.tests[name].holds(space, points) if name in space.tests else np.ones(columns.size, bool)
        if column is not None:
            rows = np.flatnonzero(on & sieve.kept)
            found = parameter_columns(parameter, column.iloc[rows], earlier[name] if earlier else None)
            points[rows, space.columns[name]] = found[:, : parameter.width]
            on[rows] = np.isnan(found[:, 0])
            blank = np.zeros(columns.size, bool)
            blank[on] = cells.convert(column[on], cells.is_blank, bool)
            sieve.drop(blank, f"have no value for {name!r}", column)
            sieve.drop(on, f"have a value for {name!r} that is not in the space", column)
        elif parameter.width:
            sieve.drop(on, f"have no value for {name!r} (if they were all scored at one, add a column that holds it)")
    for name, column in columns.parameters.items():
        if name not in space.columns:
            # The objective now uses some value of its own for it, and there is no telling which rows had that one.
            on = cells.convert(column, lambda cell: cell is not pd.NA and str(cell) != "nan", bool)
            if (earlier[name].count if earlier else len(set(cells.convert(column, repr, object)))) > 1:
                way = "keep it as a fixed parameter or, if it has no effect, remove its column"
                sieve.drop(on, f"depend on {name!r}, which the space lacks ({way})")
    broken = np.zeros(columns.size, bool)
    broken[sieve.kept] = ~space.feasible(points[sieve.kept])
    sieve.drop(broken, "break a constraint")
    return points


def _contexts(columns: Columns, contextual: bool, sieve: Sieve) -> Array:
    if contextual and not columns.contexts:
        raise ValueError("A contextual run needs each row's context in history, as the columns context_0, context_1...")
    if columns.contexts and not contextual:
        raise ValueError("The scores in history depend on contexts, and this run has none. Use method='ccmaes'.")
    contexts = np.array([cells.numbers(column) for column in columns.contexts]).reshape(-1, columns.size).T
    sieve.drop(~np.isfinite(contexts).all(axis=1), "have no context")
    return contexts


def _outcomes(columns: Columns, space: SearchSpace, objectives: list[str], sieve: Sieve) -> Outcomes:
    n, notes = columns.size, columns.notes
    values = np.column_stack([_scores(columns, name) for name in objectives])
    status = cells.convert(notes["status"], _status, np.int8) if "status" in notes else np.full(n, OK, np.int8)
    sieve.drop(status == PENDING, "have not finished")
    extras: dict[str, Any] = {
        OUTPUT + name: cells.plain(column) for name, column in columns.measured.items() if name not in objectives
    }
    for name in score_names(space, objectives)[len(objectives) :]:
        extras[OUTPUT + name] = cells.plain(pd.Series(_scores(columns, name)))
    if "variance" in notes and objectives[0] in columns.objectives:
        variances = cells.numbers(notes["variance"])
        if len(wrong := variances[(variances < 0) | np.isinf(variances)]):
            raise ValueError(
                f"In history, 'variance' holds {wrong[0]}. It must be a finite number of 0 or more, or empty."
            )
        extras["variance"] = cells.plain(pd.Series(variances))
    curves = np.full(n, None)
    if "curve" in notes and len(objectives) == 1 and objectives[0] in columns.objectives:
        curves = extras["curve"] = cells.convert(notes["curve"], cells.curve, object)
    sieve.drop((status == PRUNED) & ~curves.astype(bool), "were pruned and have no curve of this objective")
    unscored = np.isin(status, (OK, PRUNED)) & ~np.isfinite(values).all(axis=1)
    if "status" in notes:  # it succeeded, but at something else
        sieve.drop(unscored & ~notes["status"].isna().to_numpy(), f"have no score for {' or '.join(objectives)}")
    status[unscored] = FAILED
    failed = ~np.isin(status, (OK, PRUNED))
    values[failed] = np.nan
    if failed.any():
        errors = cells.plain(notes["error"].astype("string")) if "error" in notes else np.full(n, None)
        extras["error"] = np.where(failed & ~errors.astype(bool), "it has no score in history", errors)
    duration = cells.numbers(notes["duration"]) if "duration" in notes else np.full(n, np.nan)
    duration[abs(duration) > LATEST] = np.nan  # it is not in seconds
    extras = {key: column.tolist() for key, column in extras.items()}
    return Outcomes(np.arange(n), values, status, np.full(n, np.nan), duration, "history", extras)


def _scores(columns: Columns, name: str) -> Array:
    column = columns.needed(name)
    scores = cells.numbers(column)
    unread = column[np.isnan(scores)]
    if len(text := unread[~cells.convert(unread, cells.is_blank, bool)]):
        raise ValueError(
            f"In history, {name!r} holds {text.iloc[0]!r:.80}, which is not a number. Leave a failure's cell empty; "
            "for a file with decimal commas and the like, pass its path."
        )
    return scores


def _status(cell: Any) -> int:
    word = "ok" if cells.is_blank(cell) else str(cell).strip().lower()
    if (status := _STATUSES.get(word, _OPTUNA.get(word))) is None:
        raise ValueError(f"history has the status {cell!r}. Use one of {list(_STATUSES)}, or drop that column.")
    return status
