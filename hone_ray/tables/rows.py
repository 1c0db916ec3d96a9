"""The rows of a table that belong to a search space, and what they gave."""

import contextlib
import difflib
import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hone_ray import codec
from hone_ray.codec import Array
from hone_ray.core.history import History
from hone_ray.core.notes import LATEST
from hone_ray.core.residuals import RESIDUALS, as_residuals, sum_of_squares
from hone_ray.core.settings import OptimizerConfig
from hone_ray.core.table import FAILED, OK, OUTPUT, PENDING, PRUNED, STATUS_NAMES, Outcomes
from hone_ray.results.frame import column_names
from hone_ray.results.result import Result
from hone_ray.space import SearchSpace
from hone_ray.space.equalities import balanced
from hone_ray.space.starts import complete
from hone_ray.tables.columns import Columns
from hone_ray.tables.error_context import about
from hone_ray.tables.sources import open_history, open_sheet
from hone_ray.tables.spelling import folded, is_blank, number_lists
from hone_ray.tables.tuners import OPTUNA_STATES
from hone_ray.tables.values import convert, numbers, shown, to_points

log = logging.getLogger("hone_ray")
_STATUSES = sorted({*STATUS_NAMES} - {"withdrawn"})  # which no table shows


class RowFilter:
    """Which rows are kept, and why the others were dropped."""

    def __init__(self, n: int) -> None:
        self.kept = np.ones(n, bool)
        self.reasons: list[str] = []

    def drop(self, rows: Array, reason: str, column: pd.Series | None = None) -> None:
        """`column` gives an example of what is wrong."""
        if (rows := rows & self.kept).any():
            self.reasons.append(f"{rows.sum()} {reason}{'' if column is None else f', such as {shown(column[rows])}'}")
            self.kept &= ~rows


def read_history(history: Any, space: SearchSpace, config: OptimizerConfig, contextual: bool) -> History | None:
    objectives = list(config.signs)
    history = open_history(history, space, objectives)
    result, frame = (history, history.frame_of(history.ranked)) if isinstance(history, Result) else (None, history)
    for name, direction in result.objectives.items() if result else ():
        if name in objectives and (direction == "maximize") != (config.signs[name] < 0):
            raise ValueError(
                f"history was run to {direction} {name!r}, and this run does the opposite. If that is meant, pass "
                f"history=result.df, with the sign of {name!r} turned if the objective has turned it."
            )
    if not result and RESIDUALS in frame and RESIDUALS not in space:
        frame = _with_residuals(frame, objectives)
    columns = Columns(frame, space, objectives, column_names(result.table) if result else None)
    if not (n := len(frame)):
        return None
    if contextual and not columns.contexts:
        raise ValueError("A contextual run needs each row's context in history, as the columns context_0, context_1...")
    if columns.contexts and not contextual:
        raise ValueError("The scores in history depend on contexts, and this run has none. Use method='ccmaes'.")
    valid = RowFilter(n)
    final = result.table.final[frame.index] if result else np.zeros(n, int)
    if result:
        valid.drop(frame.index.isin(result.table.barred), "break a rule of their own run")
    if columns.ours and "outdated" in columns.outputs and (not result or result.notes.get("outdated")):
        stale = columns.outputs.pop("outdated").astype(str).str.lower().isin(["true", "1"]).to_numpy()
        valid.drop(
            frame.index.isin(result.ranked.barred) if result else stale, "are from before their objective changed"
        )
    notes, rejected = columns.with_statuses()
    outcomes = _outcomes(columns, notes, objectives, valid)
    points = _points(columns, space, result.search_space if result else None, valid)
    contexts = np.array([numbers(column) for column in columns.contexts]).reshape(-1, n).T
    valid.drop(~np.isfinite(contexts).all(axis=1), "have no context")
    kept, reasons = np.flatnonzero(valid.kept), "; ".join(valid.reasons)
    if not len(kept):
        raise ValueError(f"No row of history can be used: {reasons}.")
    if reasons:
        log.warning("Using %d of %d rows of history. Of the others, %s.", len(kept), n, reasons)
    outcomes = outcomes[kept]
    outcomes.ids = np.arange(len(kept))
    return History(points[kept], outcomes, contexts[kept], final[kept], points[rejected])


def _with_residuals(frame: pd.DataFrame, objectives: list[str]) -> pd.DataFrame:
    """With arrays in place of their lists and text, and with their sums of squares if it has no column of values."""

    def read(cell: Any) -> Any:
        with contextlib.suppress(TypeError, ValueError, RecursionError):
            listed = number_lists(cell)
            return as_residuals(listed) if type(listed) is list or np.ndim(listed) else cell
        return cell

    cells = np.fromiter(map(read, frame[RESIDUALS]), object)
    frame = frame.assign(**{RESIDUALS: cells})
    if not any(str(name).strip().endswith(objectives[0]) for name in frame):
        frame[objectives[0]] = [sum_of_squares(each) if type(each) is np.ndarray else np.nan for each in cells]
    return frame


def read_points(path: Path, space: SearchSpace) -> list[dict[str, Any]]:
    """A parameter dict for each row of a CSV file. Other columns are passed over, so an export will do."""
    with about(path):
        sheet = open_sheet(path, space, [])
        roles = Columns(sheet, space, [])
        columns = {name: each for name, each in roles.parameters.items() if name in space.columns}
        _check_spelling([name for name in space.names if name not in columns], [] if roles.ours else [*roles.outputs])
        # A row may give a parameter and leave out the one that switches it on.
        points, lacking = to_points(SearchSpace(space.parameters), columns, len(sheet))
    rows: list[dict[str, Any]] = [{} for _ in points]
    switched = space.switch_off(points.copy())
    for name, column in columns.items():
        known = (space.is_on(name, switched) | ~convert(column, is_blank, bool)) & ~lacking[name]
        values = iter(space.values(name, points[known]))
        for row, cell, ok in zip(rows, column, known, strict=True):
            if ok or not is_blank(cell):  # a wrong cell stays, for the space to refuse
                row[name] = next(values) if ok else cell
    for line, row in zip(sheet.index, rows, strict=True):
        with about(f"{path}: line {line}"):
            complete(row, space)
    return list(filter(None, rows))


def _check_spelling(absent: list[str], others: list[str]) -> None:
    """A parameter needs no column, so a misspelt one would go unnoticed."""
    spelled = {folded(name): name for name in absent}
    for column in others[:1000]:
        for near in difflib.get_close_matches(folded(column), spelled, 1, 0.75):
            raise ValueError(f"its column {column!r} is no parameter. Call it {spelled[near]!r}, or remove it")


def _points(columns: Columns, space: SearchSpace, earlier: SearchSpace | None, valid: RowFilter) -> Array:
    points, lacking = to_points(space, columns.parameters, len(valid.kept), earlier)
    for name, rows in lacking.items():
        if (column := columns.parameters.get(name)) is None:
            valid.drop(rows, f"have no value for {name!r} (if they were all scored at one, add a column that holds it)")
        elif rows.any():
            valid.drop(rows & convert(column, is_blank, bool), f"have no value for {name!r}", column)
            valid.drop(rows, f"have a value for {name!r} that is not in the space", column)
    for name, column in columns.parameters.items():
        if name not in space.columns:
            # The objective now uses some value of its own for it, and there is no telling which rows had that one.
            on = convert(column, lambda cell: cell is not pd.NA and str(cell) != "nan", bool)
            if (earlier[name].count if earlier else len(set(convert(column, repr, object)))) > 1:
                way = "keep it as a fixed parameter or, if it has no effect, remove its column"
                valid.drop(on, f"depend on {name!r}, which the space lacks ({way})")
    broken = np.zeros(len(points), bool)
    typed = points.copy()
    points[valid.kept] = space.linear.mended(points[valid.kept] if earlier else balanced(space, points[valid.kept]))
    broken[valid.kept] = ~space.feasible(points[valid.kept])
    valid.drop(broken, "break a constraint")
    if moved := np.count_nonzero(valid.kept & ~np.isclose(typed, points, 1e-5, 0, equal_nan=True).all(axis=1)):
        log.warning("History has rows that miss an equality only by rounding, and are moved onto it: %d.", moved)
    return points


def _outcomes(columns: Columns, notes: dict[str, pd.Series], objectives: list[str], valid: RowFilter) -> Outcomes:
    n, scores = len(valid.kept), {name: numbers(column, strict=True) for name, column in columns.scores.items()}
    notes = dict.fromkeys(["status", "error", "duration"], pd.Series(np.full(n, np.nan))) | notes
    values, status = np.column_stack([scores.pop(name) for name in objectives]), status_codes(notes["status"])
    outputs = columns.outputs | {name: pd.Series(column) for name, column in scores.items()}
    extras: dict[str, Any] = {OUTPUT + name: plain_cells(column) for name, column in outputs.items()}
    if "variance" in notes and columns.same_objective:
        variances = numbers(notes["variance"], strict=True)
        if len(wrong := notes["variance"][(variances < 0) | np.isinf(variances)]):
            raise ValueError(f"In history, 'variance' holds {shown(wrong)}. It must be a finite number of 0 or more.")
        extras["variance"] = plain_cells(pd.Series(variances))
    curves = np.full(n, None)
    if "curve" in notes and len(objectives) == 1 and columns.same_objective:
        curves = extras["curve"] = convert(notes["curve"], _curve, object)
    way = " (if Ray Tune's shorter trials did, pass what Tuner.fit() returned)" * ("training_iteration" in outputs)
    valid.drop(status == PENDING, f"have not finished{way}")
    valid.drop((status == PRUNED) & ~curves.astype(bool), "were pruned and have no curve of this objective")
    unscored = np.isin(status, (OK, PRUNED)) & ~np.isfinite(values).all(axis=1)
    # A row whose status says that it succeeded did so at something else.
    valid.drop(unscored & notes["status"].notna().to_numpy(), f"have no score for {' or '.join(objectives)}")
    status[unscored] = FAILED
    if (failed := ~np.isin(status, (OK, PRUNED))).any():
        values[failed], errors = np.nan, plain_cells(notes["error"].astype("string"))
        extras["error"] = np.where(failed & ~errors.astype(bool), "it has no score in history", errors)
    duration = numbers(notes["duration"])
    duration[abs(duration) > LATEST] = np.nan  # it is not in seconds
    extras = {key: column.tolist() for key, column in extras.items()}
    return Outcomes(np.arange(n), values, status, np.full(n, np.nan), duration, "history", extras)


def status_codes(column: pd.Series) -> Array:
    """(n,) a blank cell is a success."""

    def code(cell: Any) -> int:
        word = "ok" if is_blank(cell) else str(cell).strip().lower()
        word = OPTUNA_STATES.get(word, word)
        return STATUS_NAMES.index(word) if word in _STATUSES else -1

    codes = convert(column, code, "i1")
    if len(wrong := column[codes < 0]):
        raise ValueError(f"A row has the status {shown(wrong)}. Use one of {_STATUSES}, or drop that column.")
    return codes


def _curve(cell: Any) -> list[tuple[float, float]] | None:
    """A row's reports, or None if the cell holds none."""
    with contextlib.suppress(TypeError, ValueError, OverflowError, RecursionError):
        listed = number_lists(cell)
        pairs = [(int(x) if x == int(x) else float(x), np.nan if y is None else float(y)) for x, y in listed]
        return pairs if pairs and min(pairs)[0] >= 0 else None
    return None


def plain_cells(column: pd.Series) -> Array:
    """(n,) an output's cells as objects that can be stored, with None where there is none."""
    if column.dtype.kind in "iufbmM":
        cells = (column.astype(str) if column.dtype.kind in "mM" else column).to_numpy(object, copy=True)
    else:
        cells = convert(column, lambda cell: codec.decode(codec.encode(cell, labels=True)), object)
    cells[column.isna().to_numpy()] = None
    return cells
