"""What the tables of Optuna and Ray Tune say of their trials, in the words of our own."""

import re
from typing import Any

import numpy as np
import pandas as pd

from hone_ray.codec import Array
from hone_ray.tables.spelling import folded, is_blank, literal
from hone_ray.tables.values import convert, numbers

OPTUNA_STATES = {"complete": "ok", "pruned": "pruned", "fail": "failed", "running": "pending", "waiting": "pending"}
# What Ray Tune adds to a report, and the counters that people add.
_NO_METRIC = re.compile(
    r"config/.*|time_\w+|\w+_since_restore|(?:timesteps|episodes)_total|(?:trial|experiment)_(?:id|tag)|timestamp|date"
    r"|done|pid|hostname|node_ip|logdir|checkpoint_dir_name|should_checkpoint|training_iteration|status|epoch|step"
)


def objective_columns(names: list[str], objectives: list[str]) -> dict[str, str]:
    """The column of each objective, where the table's own names leave no doubt."""
    if "training_iteration" in map(folded, names):
        theirs = [name for name in names if objectives == ["value"] and not _NO_METRIC.fullmatch(folded(name))]
    else:
        named = r"value_.+" if objectives == ["value"] else r"values_\d+|value"
        optuna = any(name.startswith("params_") for name in names)
        theirs = [name for name in names if optuna and re.fullmatch(named, folded(name))]
    return dict(zip(objectives, theirs, strict=True)) if len(theirs) == len(objectives) else {}


def tune_table(results: Any) -> pd.DataFrame:
    """The table of a ResultGrid, which also knows which trials raised, and which ended by themselves."""
    table, trials = results.get_dataframe(), {each.metrics.get("trial_id"): each for each in results if each.metrics}
    status = [
        "failed" if trials[trial].error else "ok" if trials[trial].metrics["done"] and not stopped else None
        for trial, stopped in zip(table.get("trial_id", ()), table.get("done", ()), strict=True)
    ]
    return table.assign(status=status)


def statuses(outputs: dict[str, pd.Series], notes: dict[str, pd.Series], n: int) -> tuple[dict[str, pd.Series], Array]:
    """The notes with each trial's status, and (n,) the trials that may have a score which must not count."""
    columns, status = {folded(name): column for name, column in outputs.items()}, notes.get("status")
    if "training_iteration" in columns:
        rejected, word = _stopped_early(columns, status), "pending"
    else:
        marker = r"system_attrs_constraints(:.*)?"  # from constraints_func, and from set_constraint
        if status is None and "state" in columns:
            states = convert(columns["state"], lambda cell: "waiting" if is_blank(cell) else folded(str(cell)), object)
            if "complete" in states or set(states) <= OPTUNA_STATES.keys():
                status = pd.Series(states)
                marker += r"|constraints_.+"  # with "constraints" among the attrs of trials_dataframe
        broken = [convert(columns[name], _breaks_constraint, bool) for name in columns if re.fullmatch(marker, name)]
        rejected, word = np.any([np.zeros(n, bool), *broken], axis=0), "failed"
    errors = pd.Series(np.where(rejected, "it broke a constraint of the Optuna study", np.array(None)))
    lines = None if status is None else status.index  # by which an error names a file's line
    status = pd.Series(np.where(rejected, word, np.array(status, object)), lines)
    return notes | {"status": status, "error": errors}, rejected


def _breaks_constraint(cell: Any) -> bool:
    """In Optuna, a constraint is met at 0 or less."""
    try:
        amounts = literal(cell.strip()) if isinstance(cell, str) else cell
        return not is_blank(cell) and not (np.array(amounts, float) <= 0).all()
    except (TypeError, ValueError):
        raise ValueError(f"Optuna's constraints hold {cell!r:.80}, which is not numbers.") from None


def _stopped_early(columns: dict[str, pd.Series], status: pd.Series | None) -> Array:
    """Ray Tune lists a trial's last report, whether it then ended, was stopped or raised. Only the longest count."""
    iterations = numbers(columns["training_iteration"])
    full = iterations == np.nan_to_num(iterations).max(initial=0)
    if status is None and "done" in columns and columns["done"][full].nunique() > 1:
        raise ValueError(
            "In Ray Tune's table only some of the longest trials are 'done', and it does not say whether the others "
            "ended or raised. Pass what Tuner.fit() returned, or add a column 'status' that holds 'ok' or 'failed'."
        )
    return ~full if status is None else ~full & convert(status, is_blank, bool)
