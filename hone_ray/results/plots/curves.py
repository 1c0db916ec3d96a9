"""Learning curves."""

from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from hone_ray.core.curves import FOLD, STEP
from hone_ray.core.table import OK, PRUNED
from hone_ray.errors import suggest
from hone_ray.results.plots.canvas import legend, prepare, remark
from hone_ray.results.plots.scales import AMBER, BLUE, ORANGE, RED, drawable, literal, thin
from hone_ray.results.view import RunView
from hone_ray.space.programs import is_finite

_GREEN = "#009E73"
_MOST_CURVES, _MOST_POINTS = 300, 500  # of each kind; and in each curve
_MOST_NAMED = 12  # unfinished curves that show their ids
_LOG_FROM = 30  # the ratio of the highest to the lowest value from which the axis is logarithmic


def curves(result: RunView, name: str | None, ax: Axes | None, only: int | None = None) -> Axes:
    """`name` is an objective's or a reported metric's. With an id in `only`, that curve is drawn beside the best."""
    table, trainings, ids = result.table, result.trainings, np.sort(result.ids)
    ids = ids[table.extras["curve"][ids].astype(bool)] if "curve" in table.extras else ids[:0]
    name = name or table.objectives[0]
    if name not in table.objectives:
        logged = [*(table.reports(id)[1] for id in thin(ids, _MOST_CURVES)), *(t.metrics for t in trainings.values())]
        if name not in (names := {key for metrics in logged for each in metrics for key in each or ()}):
            known = [*table.objectives, *sorted(names - {FOLD, STEP, *table.objectives})]
            raise ValueError(f"No evaluation has reported {name!r}. {suggest(name, known)}")
    ax = prepare(ax)
    best = ids[ids == result.best_id] if len(table.signs) == 1 else ids[:0]
    if only is not None:
        ids, trainings = ids[ids == only], {id: each for id, each in trainings.items() if id == only}
    status = np.where(np.isin(ids, best), -1, table.status[ids])
    kinds = [
        ("pruned", AMBER, 0.9, ids[status == PRUNED]),
        ("failed", RED, 0.9, ids[~np.isin(status, (-1, OK, PRUNED))]),
        ("ok", BLUE, 0.9, ids[status == OK]),
        ("unfinished", _GREEN, 1.5, np.array([id for id, each in trainings.items() if each.curve], int)),
        ("best", ORANGE, 2.4, best),
    ]
    drawn: list[Any] = []
    in_folds = False
    for label, color, width, chosen in kinds:
        lines, width = {}, width if only is None else 1.8
        for id in thin(chosen, _MOST_CURVES).tolist():
            curve, metrics = (trainings[id].curve[:], trainings[id].metrics) if id in trainings else table.reports(id)
            in_folds = in_folds or bool(metrics and FOLD in (metrics[0] or ()))
            if name == table.objectives[0]:
                values: list[Any] = [value for _, value in curve]
            else:
                values = [value if is_finite(value := (each or {}).get(name)) else np.nan for each in metrics]
                del values[len(curve) :]
            line = np.column_stack([[step for step, _ in curve[: len(values)]], drawable(np.array(values, float))])
            line = line[np.isfinite(line[:, 1])]
            if len(line):
                lines[id] = line[np.unique(np.linspace(0, len(line) - 1, _MOST_POINTS).astype(int))]
        if lines:
            alpha = 1 if width > 1 else float(np.clip(3 / np.sqrt(len(lines)), 0.25, 0.8))
            ax.add_collection(LineCollection(list(lines.values()), color=color, lw=width, alpha=alpha, label=label))
            x, y = np.array([line[-1] for line in lines.values()]).T
            ax.scatter(x, y, s=9 * width, color=color, alpha=alpha, linewidths=0)
            drawn += lines.values()
            if label == "unfinished" and len(lines) <= _MOST_NAMED:
                for id, line in lines.items():
                    ax.annotate(
                        str(id), tuple(line[-1]), (3, 4), textcoords="offset points", color=color, weight="bold"
                    )
    ax.set(xlabel="step, counted on through the folds" if in_folds else "step", ylabel=literal(name))
    if not drawn:
        return remark(ax, "No evaluation has reported.")
    steps, values = np.concatenate(drawn).T
    if values.min() > 0 and values.max() > _LOG_FROM * values.min():
        ax.set_yscale("log")
    ax.autoscale_view()
    ax.xaxis.set_major_locator(ticker.MaxNLocator(8, integer=not (steps % 1).any()))
    ax.grid(axis="y", alpha=0.25)
    legend(ax)
    return ax
