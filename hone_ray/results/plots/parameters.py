"""The value against one, two or many parameters."""

import math
from typing import Any

import numpy as np
import scipy
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from hone_ray.codec import Array
from hone_ray.results.plots.canvas import STAR, dots, drawn, legend, new_figure, prepare, remark, values_over
from hone_ray.results.plots.scales import (
    AMBER,
    GREY,
    ORANGE,
    RED,
    SHADES,
    ParameterScale,
    Rows,
    Scale,
    Shading,
    drawable,
    spans_decades,
    thin,
)

NO_ROWS = "No evaluation is feasible and successful."
_BINS, _GRID = 24, 100  # along each side of a contour plot: of the rows it is fitted to, and of its surface
_MOST_LINES, _MOST_MARKS, _MOST_FITTED = 600, 400, 50_000
_NEIGHBOURS = 4  # a contour plot is blank where this many of the nearest cells have no value


def slices(rows: Rows, names: list[str], figure: Any) -> Array:
    kinds = drawn(rows)
    scales = [ParameterScale(rows, name, *kinds) for name in names]
    down = math.ceil(len(names) / 4)
    across = math.ceil(len(names) / down)
    figure = new_figure(max(3 * across + 0.6, 5.5), 2.7 * down + 0.6) if figure is None else figure
    axes: list[Axes] = []
    for i, scale in enumerate(scales):
        ax = prepare(figure.add_subplot(down, across, i + 1, sharey=axes[0] if axes else None))
        values_over(ax, rows, kinds, scale.place)
        dots(ax, scale.place(rows.best), rows.values[rows.best], **STAR, alpha=1, label="best")
        scale.set_axis(ax, "x")
        if i % across:
            ax.set_ylabel("")
            ax.tick_params(which="both", labelleft=False)
        axes.append(ax)
    if (entries := axes[0].get_legend_handles_labels())[0]:
        figure.legend(*entries, loc="outside upper left", ncols=6, frameon=False, handletextpad=0.1)
    return np.fromiter(axes, object)


def contour(rows: Rows, a: str, b: str, noise: bool, ax: Axes | None) -> Axes:
    if a == b:
        raise ValueError(f"A contour plot needs two parameters, and got {a!r} twice.")
    ids = np.concatenate([rows.sample(rows.shaded, _MOST_FITTED), thin(rows.pruned, _MOST_FITTED // 10)])
    infeasible = np.setdiff1d(rows.infeasible, rows.shaded)
    valueless = thin(np.concatenate([rows.failed, infeasible]), _MOST_FITTED // 10)
    failed, infeasible = rows.share_of(rows.failed, _MOST_MARKS), rows.share_of(infeasible, _MOST_MARKS)
    x, y = (ParameterScale(rows, name, ids, valueless, failed, infeasible) for name in (a, b))
    ax = prepare(ax, 6.6, 5)
    if len(ids):
        costs = drawable(rows.column.costs(ids))
        order = np.argsort(costs, kind="stable")
        ids, costs = ids[order], costs[order]
        leaders, unit = _cell_leaders(x, y, np.concatenate([ids, valueless]))
        valued, on = leaders < len(ids), (unit >= 0).all(axis=1)
        shading = Shading(rows, costs[leaders[valued]])
        if len(fitted := thin(np.flatnonzero(valued & on), (_BINS + 1) ** 2)) > 2 and max(x.cells, y.cells) <= _GRID:
            exact = rows.table.space.dimension == 2 and not noise and not len(rows.pruned)
            ranks = shading.ranks(costs[leaders[fitted]])
            _surface(ax, x, y, unit[fitted], ranks, unit[on & ~valued], smoothing=1e-4 if exact else 0.05)
        shading.add_bar(ax)
        # The worst first, so that the best lie on top.
        marked = np.append(thin(np.arange(len(ids))[::-1], _MOST_MARKS), np.flatnonzero(np.isin(ids, rows.best)))
        pruned = np.isin(ids[marked], rows.pruned)
        for at, style in (marked[pruned], {"marker": "v", "label": "pruned"}), (marked[~pruned], {}):
            colors = SHADES(shading.ranks(costs[at]))
            dots(ax, x.place(ids[at]), y.place(ids[at]), c=colors, alpha=1, edgecolors="white", linewidths=0.5, **style)
    else:
        remark(ax, NO_ROWS)
    dots(ax, x.place(infeasible), y.place(infeasible), color=GREY, alpha=1, label=rows.grey_label)
    dots(ax, x.place(failed), y.place(failed), color=RED, marker="x", linewidths=1.2, alpha=1, label="failed")
    dots(ax, x.place(rows.best), y.place(rows.best), **STAR, alpha=1, linewidths=1, label="best")
    x.set_axis(ax, "x", margin=0)
    y.set_axis(ax, "y", margin=0)
    legend(ax)
    return ax


def _cell_leaders(x: ParameterScale, y: ParameterScale, ids: Array) -> tuple[Array, Array]:
    """For each cell that has rows, the position in `ids` of its first one, and where that lies.

    With the best rows first, neither a crowd nor the other parameters blur the picture.
    """
    unit = np.stack([x.unit(ids), y.unit(ids)], axis=1)
    cells = np.floor(unit * [x.cells or _BINS, y.cells or _BINS]).astype(int)
    first = np.unique(cells[:, 0] * 2**31 + cells[:, 1], return_index=True)[1]
    return first, unit[first]


def _surface(
    ax: Axes, x: ParameterScale, y: ParameterScale, unit: Array, ranks: Array, valueless: Array, smoothing: float
) -> None:
    """Interpolate `ranks` at `unit`. At `valueless`, all rows failed or broke a limit."""
    edges = [np.linspace(0, 1, (each.cells or _GRID) + 1) for each in (x, y)]
    # Choices with no order lie far apart, since neighbours need not be alike.
    stretch = [1 if each.ordered else 10 * each.cells for each in (x, y)]
    model = scipy.interpolate.RBFInterpolator(unit * stretch, ranks, kernel="linear", smoothing=smoothing)
    in_cells = x.cells or y.cells
    grid = np.stack(np.meshgrid(*((each[1:] + each[:-1]) / 2 if in_cells else each for each in edges)), axis=-1)
    at = grid.reshape(-1, 2) * stretch
    heights = np.clip(model(at), 0, 1)
    distance = scipy.spatial.KDTree(unit * stretch).query(at)[0]
    heights[distance > 5] = np.nan  # choices that no row has
    if len(valueless):  # several, since a failure here and there may have another cause
        heights[scipy.spatial.KDTree(valueless * stretch).query(at, [_NEIGHBOURS])[0][:, 0] < distance] = np.nan
    surface = x.from_unit(edges[0]), y.from_unit(edges[1]), heights.reshape(grid.shape[:2])
    if in_cells:
        ax.pcolormesh(*surface, cmap=SHADES, vmin=0, vmax=1, rasterized=True)
    else:
        ax.contourf(*surface, levels=np.linspace(0, 1, 15), cmap=SHADES)


def parallel(rows: Rows, names: list[str], ax: Axes | None) -> Axes:
    _, infeasible, pruned, failed = drawn(rows, _MOST_LINES)
    ids, infeasible = rows.sample(rows.shaded, _MOST_LINES), np.setdiff1d(infeasible, rows.shaded)
    parameters = [ParameterScale(rows, name, ids, infeasible, pruned, failed) for name in names]
    ax = prepare(ax, max(7.5, 1.15 * len(names) + 2), 4.4)

    def lines(ids: Array, *last: Array, **style: Any) -> None:
        heights = np.stack([*(scale.unit(ids, 0.15) for scale in parameters), *last], axis=1)
        corners = np.stack(np.broadcast_arrays(np.arange(heights.shape[1]), heights), axis=2)
        ax.add_collection(LineCollection(list(corners), rasterized=len(ids) > 200, **style))

    scales: list[Scale] = [*parameters]
    for some, label, color in (pruned, "pruned", AMBER), (infeasible, rows.grey_label, GREY), (failed, "failed", RED):
        if len(some):
            lines(some, color=color, lw=0.7, alpha=0.4, linestyle=":" if color == RED else "-", label=label)
    if len(ids):
        values = rows.values[ids]
        ranks = Shading(rows, values * rows.sign).ranks(values * rows.sign)
        scales.append(Scale(rows.name, values.min(), values.max(), log=spans_decades(values) and values.min() > 0))
        colors = SHADES(ranks, alpha=0.85 - (0.3 if len(ids) < 100 else 0.6) * ranks**0.5)
        lines(ids, scales[-1].to_unit(values), colors=colors, lw=0.9)
        lines(rows.best, scales[-1].to_unit(rows.values[rows.best]), color=ORANGE, lw=2.4, label="best")
    else:
        remark(ax, NO_ROWS)
    backing = {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 0.6}
    for i, scale in enumerate(scales):
        ax.plot([i, i], [scale.off or 0, 1], color="black", lw=0.8)
        ticks, labels = scale.marks()
        for at, label in zip(scale.to_unit(ticks), labels, strict=True):
            ax.text(i + 0.01, at, f"– {label}", size="small", va="center", bbox=backing)
    ax.set_xticks(range(len(scales)), [scale.name for scale in scales])
    if max(len(scale.name) for scale in scales) > 13:
        ax.tick_params(axis="x", labelrotation=20)
    ax.set(xlim=(-0.1, len(scales) - 0.55), ylim=(min(scale.off or 0 for scale in scales) - 0.04, 1.04), yticks=[])
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    legend(ax)
    return ax
