"""Plots of a run."""

from collections.abc import Sequence

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase

from hone_ray.codec import Array
from hone_ray.results.column import Column, outputs_of
from hone_ray.results.front import front
from hone_ray.results.importance import importance
from hone_ray.results.plots import parameters
from hone_ray.results.plots.canvas import MOST_DOTS, dots, drawn, legend, prepare, remark, values_over
from hone_ray.results.plots.curves import curves
from hone_ray.results.plots.scales import BLUE, GREY, ORANGE, Rows, drawable, literal, thin
from hone_ray.results.plots.timeline import timeline
from hone_ray.results.view import RunView

_MOST_BARS, _MOST_LABELS = 20, 12


class Plots:
    """Each plot returns its matplotlib axes, and draws on `ax` if that is given.

    `objective` or `output` names what to draw; the default is the first objective. Of very many rows, a sample is drawn
    with the best.
    """

    MOST_PARAMETERS = 12

    def __init__(self, result: RunView) -> None:
        self._result = result
        self._shares: dict[str | None, dict[str, float]] = {}

    def history(self, objective: str | None = None, *, output: str | None = None, ax: Axes | None = None) -> Axes:
        """Each evaluation's value, and that of the best row so far."""
        rows = Rows(self._result, output or objective)
        ax = prepare(ax)
        values_over(ax, rows, drawn(rows), lambda ids: ids)
        if len(ids := rows.feasible):
            judge = rows.column.objective or 0
            best = np.minimum.accumulate(rows.table.values[ids, judge] * rows.table.signs[judge])
            steps = np.flatnonzero(np.concatenate([[True], best[1:] < best[:-1]]))
            x, y = [*ids[steps], self._result.ids.max()], rows.values[ids[[*steps, steps[-1]]]]
            ax.step(x, y, where="post", color=ORANGE, lw=2, label="best so far")
        elif not len(rows.infeasible):
            remark(ax, parameters.NO_ROWS)
        if imported := self._result.study.imported:
            ax.axvspan(-0.5, imported - 0.5, color=GREY, alpha=0.15, lw=0, label="from history")
        ax.set_xlabel("evaluation")
        ax.xaxis.set(major_locator=ticker.MaxNLocator(6, integer=True), major_formatter="{x:,.0f}")
        legend(ax)
        return ax

    def importance(self, objective: str | None = None, *, output: str | None = None, ax: Axes | None = None) -> Axes:
        """The shares of `Result.importance`, for the 20 largest."""
        name = literal(Column(self._result.table, output or objective).name)
        shares = dict(list(self._importance(output or objective).items())[:_MOST_BARS])
        ax = prepare(ax, height=1.2 + 0.3 * max(len(shares), 3))
        if not shares:
            return remark(ax, "Too few evaluations have succeeded.")
        if not any(shares.values()):
            return remark(ax, f"No parameter has an effect on {name} that these rows show.")
        bars = ax.barh(range(len(shares)), list(shares.values()), color=BLUE, tick_label=list(map(literal, shares)))
        ax.bar_label(bars, fmt="{:.1%}", padding=3)
        ax.set(xlabel=f"share in the variation of {name}", xlim=(0, 1.12 * max(shares.values())))
        ax.xaxis.set(major_formatter="{x:.0%}", major_locator=ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
        ax.yaxis.set_inverted(True)
        return ax

    def slices(
        self,
        names: Sequence[str] | None = None,
        objective: str | None = None,
        *more: str,
        output: str | None = None,
        figure: FigureBase | None = None,
    ) -> Array:
        """The value against each parameter, as an array of axes. Without `names`, at most the 12 most important."""
        names, objective = self._gathered(names, objective, more)
        column = output or objective
        return parameters.slices(Rows(self._result, column), self._names(names, column), figure)

    def contour(
        self, a: str, b: str, objective: str | None = None, *, output: str | None = None, ax: Axes | None = None
    ) -> Axes:
        """The best value found over two parameters, interpolated between the successful and the pruned rows."""
        return parameters.contour(Rows(self._result, output or objective), a, b, self._result.study.config.noise, ax)

    def parallel(
        self,
        names: Sequence[str] | None = None,
        objective: str | None = None,
        *more: str,
        output: str | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """A line through its parameters for each evaluation. Without `names`, at most the 12 most important."""
        names, objective = self._gathered(names, objective, more)
        column = output or objective
        return parameters.parallel(Rows(self._result, column), self._names(names, column), ax)

    def front(self, a: str | None = None, b: str | None = None, *, ax: Axes | None = None) -> Axes:
        """Two objectives, the first two by default, or outputs against each other, with `Result.front` marked."""
        result, names = self._result, list(self._result.objectives)
        if len({*names, a, b} - {None}) < 2:
            raise ValueError("A front needs several objectives, or an output's name. For one, see plot.history().")
        a = a or next(name for name in names if name != b)
        x, y = Rows(result, a), Rows(result, b or next(name for name in names if name != a))
        ax = prepare(ax, 6, 4.6)
        best, means = front(result.ranked, result.ids)
        for rows in x, y:  # with noise, a point of the front is drawn at its means
            if rows.column.objective is not None:
                rows.values[best] = drawable(means[:, rows.column.objective])
        kinds = best, np.setdiff1d(x.feasible, best), x.infeasible
        best, beaten, infeasible = (ids[~np.isnan(x.values[ids] + y.values[ids])] for ids in kinds)
        beaten, infeasible = thin(beaten, MOST_DOTS), thin(infeasible, MOST_DOTS)
        best = thin(best[np.argsort(x.values[best] * x.sign)], MOST_DOTS)
        dots(ax, x.values[infeasible], y.values[infeasible], color=GREY, label=x.grey_label)
        dots(ax, x.values[beaten], y.values[beaten], color=BLUE, alpha=0.4, label="dominated")
        if {x.column.name, y.column.name} == set(names):
            ax.step(x.values[best], y.values[best], where="post", color=ORANGE, lw=1)
        dots(ax, x.values[best], y.values[best], color=ORANGE, alpha=1, label="front")
        for side, rows in ("x", x), ("y", y):
            rows.set_axis(ax, side, np.concatenate([best, beaten, infeasible]))
            if rows.column.objective is not None:
                label = getattr(ax, f"{side}axis").label
                label.set_text(f"{label.get_text()}: {'higher' if rows.sign < 0 else 'lower'} is better")
        ax.grid(alpha=0.25)
        legend(ax)
        return ax if len(best) or len(infeasible) else remark(ax, parameters.NO_ROWS)

    def curves(self, objective: str | None = None, *, output: str | None = None, ax: Axes | None = None) -> Axes:
        """What each evaluation has reported, by step, also those that are under way."""
        return curves(self._result, output or objective, ax)

    def timeline(self, *, ax: Axes | None = None) -> Axes:
        """A lane for each worker and a bar for each evaluation, so that idle time shows as gaps."""
        return timeline(self._result, ax)

    def ladder(self, *, ax: Axes | None = None) -> Axes:
        """The temperatures of a tempering run, and how often each neighbouring pair swapped."""
        info = self._result.info
        if "temperatures" not in info:
            raise ValueError(f"Only method='tempering' has a ladder, and this {self._result.method} run reports none.")
        temperatures, rates = np.array(info["temperatures"], float), np.array(info["swap_rates"], float)
        ax = prepare(ax, height=3.4)
        ax.bar(temperatures[:-1], rates, np.diff(temperatures), align="edge", color=BLUE, edgecolor="white")
        if len(rates) <= _MOST_LABELS:
            for middle, rate in zip(np.sqrt(temperatures[:-1] * temperatures[1:]), rates, strict=True):
                if np.isfinite(rate):
                    ax.text(middle, rate + 0.02, f"{rate:.0%}", ha="center")
        ax.plot(temperatures, np.zeros(len(temperatures)), "o", color=ORANGE, clip_on=False, zorder=3, label="replica")
        ax.set(xscale="log", xlabel="temperature", ylabel="swaps accepted between neighbours", ylim=(0, 1.08))
        ax.yaxis.set_major_formatter("{x:.0%}")
        legend(ax)
        return ax

    def _importance(self, objective: str | None) -> dict[str, float]:
        """The largest first; empty with too few rows."""
        if objective not in self._shares:
            enough = Column(self._result.table, objective).known(self._result.ids).sum() >= 2
            self._shares[objective] = importance(self._result, objective).to_dict() if enough else {}
        return self._shares[objective]

    def _gathered(
        self, names: Sequence[str] | None, objective: str | None, more: tuple[str, ...]
    ) -> tuple[Sequence[str] | None, str | None]:
        """Parameters may be given one by one, as to `contour`."""
        table = self._result.table
        if isinstance(names, str) and objective and (more or objective not in (*table.objectives, *outputs_of(table))):
            return [names, objective, *more], None
        if more:
            raise TypeError(f"Give the parameters as one list, or each by itself, not as {(names, objective, *more)}.")
        return names, objective

    def _names(self, names: Sequence[str] | None, objective: str | None) -> list[str]:
        if names is not None and len(names):
            return [names] if isinstance(names, str) else list(names)
        tuned = self._result.search_space.varied
        if len(tuned) > self.MOST_PARAMETERS:
            tuned = list(self._importance(objective)) or tuned
        return tuned[: self.MOST_PARAMETERS]
