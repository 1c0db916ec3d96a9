"""Which worker ran which evaluation, and when."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import LinearSegmentedColormap

from hone_ray.codec import Array
from hone_ray.core.table import OK, PRUNED
from hone_ray.results.plots.canvas import legend, prepare, remark
from hone_ray.results.plots.scales import AMBER, BLUE, RED, literal, thin
from hone_ray.results.view import RunView

_MOST_BARS, _BINS, _MOST_LABELS = 2000, 600, 16
_UNITS = ((3 * 3600, 3600, "hours"), (300, 60, "minutes"), (0, 1, "seconds"))  # from which length, seconds, name


def timeline(result: RunView, ax: Axes | None) -> Axes:
    table = result.table
    ids = result.ids[(result.ids >= result.study.imported) & np.isfinite(table.start[result.ids])]
    ids = ids[np.argsort(table.start[ids], kind="stable")]
    workers, first, lanes = np.unique(table.worker[ids], return_index=True, return_inverse=True)
    workers, lanes = workers[np.argsort(first)], np.argsort(np.argsort(first))[lanes]  # in the order they joined
    ax = prepare(ax, height=float(np.clip(1.4 + 0.3 * len(workers), 2.2, 6)))
    if not len(ids):
        return remark(ax, "No evaluation has been timed.")
    starts = table.start[ids] - table.start[ids[0]]
    ends = starts + np.nan_to_num(table.duration[ids])
    _, seconds, unit = next(each for each in _UNITS if ends.max() >= each[0])
    starts, ends = starts / seconds, ends / seconds
    length, many = ends.max() or 1, len(ids) > _MOST_BARS
    if many:
        shades = LinearSegmentedColormap.from_list("busy", ["white", BLUE])
        extent = 0, length, len(workers) - 0.5, -0.5
        image = ax.imshow(_busy(starts, ends, lanes, length), shades, vmin=0, vmax=1, aspect="auto", extent=extent)
        image.set_interpolation("nearest")
        ax.figure.colorbar(image, ax=ax, label="share of the time busy", aspect=30, pad=0.02)
    ok, pruned = table.status[ids] == OK, table.status[ids] == PRUNED
    kinds = (ok, "ok", BLUE), (pruned, "pruned", AMBER), (~ok & ~pruned, "failed", RED)
    for chosen, label, color in kinds[2:] if many else kinds:  # over the shading, only failures get bars
        if len(at := thin(np.flatnonzero(chosen), 100 if many else _MOST_BARS)):
            x = np.stack([starts[at], starts[at], ends[at], ends[at]], axis=1)
            corners = np.stack([x, lanes[at, None] + [-0.4, 0.4, 0.4, -0.4]], axis=2)
            # A white edge parts wide bars, and would wipe out narrow ones.
            edges = np.where(ends[at] - starts[at] > length / 250, "white", color).tolist()
            ax.add_collection(PolyCollection(list(corners), fc=color, ec=edges, lw=0.5, label=label))
    names, every = list(table.workers), math.ceil(len(workers) / _MOST_LABELS)
    ax.set_yticks(range(0, len(workers), every), [literal(names[each] or "?", 24) for each in workers[::every]])
    ax.set(xlim=(0, length), ylim=(len(workers) - 0.5, -0.5), ylabel="worker")
    ax.set_xlabel(f"{unit} ({(ends - starts).sum() / length:.1f} workers busy on average)")
    legend(ax)
    return ax


def _busy(starts: Array, ends: Array, lanes: Array, length: float) -> Array:
    """(lanes, bins) the share of each bin that a lane's rows take up. `starts` rises."""
    edges, shares = np.linspace(0, length, _BINS + 1), []
    for rows in np.split(np.argsort(lanes, kind="stable"), np.cumsum(np.bincount(lanes))[:-1]):
        worked = _time_since(starts[rows], edges) - _time_since(np.sort(ends[rows]), edges)
        shares.append(np.diff(worked) * _BINS / length)
    return np.array(shares)


def _time_since(moments: Array, edges: Array) -> Array:
    """For each edge, the sum of the times since the moments before it."""
    before = np.searchsorted(moments, edges)
    return before * edges - np.concatenate([[0], np.cumsum(moments)])[before]
