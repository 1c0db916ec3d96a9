"""The figures, marks and legends that all plots share."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hone_ray.codec import Array
from hone_ray.results.plots.scales import AMBER, BLUE, GREY, ORANGE, RED, Rows

MOST_DOTS = 4000  # more would add time and no information
STAR: dict[str, Any] = {"marker": "*", "s": 190, "color": ORANGE, "edgecolors": "white", "zorder": 5, "clip_on": False}


def new_figure(width: float, height: float) -> Any:
    """A figure that pyplot knows of, so that a notebook and `plt.show()` show it."""
    from matplotlib import pyplot

    return pyplot.figure(figsize=(width, height), layout="constrained")


def prepare(ax: Axes | None, width: float = 7.5, height: float = 4.2) -> Axes:
    ax = new_figure(width, height).add_subplot() if ax is None else ax
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    return ax


def dots(ax: Axes, x: Array, y: Array, **style: Any) -> None:
    """A scatter whose dots get smaller as they get more."""
    if len(x):
        size = float(np.clip(500 / np.sqrt(len(x)), 7, 28))
        ax.scatter(x, y, **{"s": size, "linewidths": 0, "alpha": 0.65, "rasterized": len(x) > 500, **style})


def drawn(rows: Rows, most: int = MOST_DOTS) -> tuple[Array, ...]:
    """The feasible, infeasible, pruned and failed rows that get a mark."""
    return rows.sample(rows.feasible, most), *(
        rows.share_of(ids, most) for ids in (rows.infeasible, rows.pruned, rows.failed)
    )


def values_over(ax: Axes, rows: Rows, kinds: tuple[Array, ...], place: Callable[[Array], Array]) -> None:
    """Each row's value at `place(ids)`. A failure has none, and gets a tick above the plot."""
    feasible, infeasible, pruned, failed = kinds
    rows.set_axis(ax, "y", np.concatenate(kinds[:3]))
    for ids, label, color in (pruned, "pruned", AMBER), (infeasible, rows.grey_label, GREY), (feasible, "ok", BLUE):
        dots(ax, place(ids), rows.values[ids], color=color, label=label)
    if len(failed):
        rug: Any = {"marker": "|", "linestyle": "", "color": RED, "alpha": 0.7, "clip_on": False, "label": "failed"}
        ax.plot(place(failed), np.ones(len(failed)), transform=ax.get_xaxis_transform(), **rug)
    ax.grid(axis="y", alpha=0.25)


def legend(ax: Axes) -> None:
    """Above the plot, where it hides nothing."""
    if count := len(ax.get_legend_handles_labels()[0]):
        spacing = {"handletextpad": 0.3, "columnspacing": 1.2, "handlelength": 1.4, "borderaxespad": 0.3}
        box = ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=count, frameon=False, **spacing)
        for line in box.get_lines():  # one of many faint lines could not be seen alone
            line.set(alpha=1, linewidth=max(line.get_linewidth(), 1.5))


def remark(ax: Axes, words: str) -> Axes:
    """Say why a plot is empty."""
    ax.text(0.5, 0.5, words, transform=ax.transAxes, ha="center", va="center", color="dimgrey")
    return ax
