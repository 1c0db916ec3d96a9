"""How rows, parameters and values are laid on axes."""

import math
from typing import Any

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable

from hone_ray.codec import Array
from hone_ray.core.table import OK, PRUNED
from hone_ray.errors import suggest
from hone_ray.results.column import Column
from hone_ray.results.summary import plain, shown
from hone_ray.results.view import RunView
from hone_ray.space import RangeParameter

BLUE, ORANGE, RED, GREY, AMBER = "#3b75af", "#e8710a", "#d1344b", "#9aa0a6", "#d9b44a"
SHADES = colormaps["viridis_r"]  # from the best to the worst
_MOST_TICKS = 16


def drawable(values: Array) -> Array:
    """An axis cannot reach the largest float, which some objectives return as a penalty."""
    return np.clip(values, -1e150, 1e150)


def literal(words: str, width: int = 40) -> str:
    """Users' text for matplotlib, which would read $...$ as a formula."""
    return plain(words, width).replace("$", r"\$")


def thin(ids: Array, most: int) -> Array:
    """A sample in the same order, and the same in each call."""
    return ids if len(ids) <= most else ids[np.sort(np.random.default_rng(0).choice(len(ids), most, replace=False))]


class Rows:
    """A result's ids by kind, each in rising order, and the values of one objective or output by id.

    Rows from before a change of the objective cannot be the best, so they count among the infeasible. `best` is the
    run's best row, also for an output. `shaded` are the successful rows whose values give colours and surfaces.
    """

    def __init__(self, result: RunView, name: str | None) -> None:
        table, ids = result.ranked, np.sort(result.ids)
        self.table, self.column, self._count = table, Column(table, name), len(ids)
        self.name, self.sign, objective = literal(self.column.name), self.column.sign, self.column.objective
        self.values = drawable(table.measured(self.column.name, np.arange(table.issued)))
        status, met, known = table.status[ids], table.penalty[ids] == 0, ~np.isnan(self.values[ids])
        self.feasible, self.infeasible = ids[met & known], ids[(status == OK) & ~met & known]
        self.shaded = table.contenders(ids[known]) if objective is None else self.feasible
        self.grey_label = "infeasible"
        if result.notes.get("outdated"):
            self.grey_label = "outdated or infeasible" if result.table.penalty[self.infeasible].any() else "outdated"
        pruned = (status == PRUNED) & ~np.isnan(result.table.values[ids, 0])  # one without a report has no value
        self.pruned, self.failed = ids[pruned & (objective is not None)], ids[(status != OK) & ~pruned]
        costs = table.values[ids[met], objective or 0] * table.signs[objective or 0]
        self.best = ids[met][[costs.argmin()] if met.any() else []]
        if len(table.signs) == 1 and (leader := result.best()):  # with noise, not the luckiest row
            self.best = np.array([leader[1]])
            if leader[1] in table.barred:  # the point's first row is outdated, and a later one is not
                self.best = table.contenders(ids[table.first_id[ids] == leader[1]])[:1]
        self.best = self.best[~np.isnan(self.values[self.best])]

    def share_of(self, ids: Array, most: int) -> Array:
        """The share of `ids` in a sample of about `most` rows, so that a rare kind looks rare, but still shows."""
        return thin(ids, max(most * len(ids) // max(self._count, 1), 20))

    def sample(self, ids: Array, most: int) -> Array:
        """Some of `ids` and the best row, from the worst to the best, which is then drawn on top."""
        ids = np.union1d(thin(ids, most), self.best)
        return ids[np.argsort(-self.values[ids] * self.sign, kind="stable")]

    def set_axis(self, ax: Axes, side: str, ids: Array) -> None:
        """Make a side of `ax` the axis of the values, logarithmic if they span decades, and mark its limits."""
        bounds = drawable(np.array(self.column.bounds))
        values, line = np.append(self.values[ids], bounds), ax.axhline if side == "y" else ax.axvline
        for at, bound in enumerate(bounds):
            line(bound, color="black", lw=1, ls="--", label="_" * bool(at) + "limit")
        ax.set(**{f"{side}label": self.name})
        if spans_decades(values):
            zero = {"value": "symlog", "linthresh": max(values[values > 0].min(), values.max() * 1e-30)}
            getattr(ax, f"set_{side}scale")(**({"value": "log"} if values.all() else zero))
        elif len(values) >= 10:
            is_output = self.column.objective is None
            centre = np.median(values) if is_output else (values * self.sign).min() * self.sign
            typical, worst = np.quantile(np.abs(values - centre), [0.9 if is_output else 0.75, 1])
            if typical < worst / 15:
                _stretch(ax, side, centre, values, max(typical / 2, worst / 1000))
                ax.set(**{f"{side}label": f"{self.name} (stretched near the {'median' if is_output else 'best'})"})


def _stretch(ax: Axes, side: str, centre: float, values: Array, width: float) -> None:
    """Linear within `width` of the centre, and logarithmic in the distance from there."""
    functions = (lambda value: np.arcsinh((value - centre) / width)), (lambda at: centre + width * np.sinh(at))
    getattr(ax, f"set_{side}scale")("function", functions=functions)
    rough = functions[1](np.linspace(functions[0](values.min()), functions[0](values.max()), 6))
    digits = 1 - np.floor(np.log10(np.abs(rough - centre) + width) + 0.5)
    ticks = [round(float(tick), int(digit)) for tick, digit in zip(rough, digits, strict=True)]
    getattr(ax, f"{side}axis").set(major_locator=ticker.FixedLocator(ticks), major_formatter="{x:.12g}")


def spans_decades(values: Array) -> bool:
    positive = values[values > 0]
    if not len(positive) or values.min() < 0:
        return False
    # Values that rise toward a ceiling, such as accuracies, would be squeezed together at the top.
    return bool(positive.max() / 100 > positive.min() and np.median(positive) < positive.max() / 4)


class Shading:
    """Colours by rank, which suits any spread of values."""

    def __init__(self, rows: Rows, costs: Array) -> None:
        self._rows, self._costs = rows, np.unique(costs)

    def ranks(self, costs: Array) -> Array:
        """From 0 for the best to 1 for the worst."""
        return np.interp(costs, self._costs, np.linspace(0, 1, len(self._costs)))

    def add_bar(self, ax: Axes) -> None:
        bar = ax.figure.colorbar(ScalarMappable(cmap=SHADES), ax=ax, label=self._rows.name, aspect=30, pad=0.02)
        at = np.linspace(0, 1, 5)
        bar.set_ticks(at.tolist(), labels=_distinct(np.quantile(self._costs, at) * self._rows.sign))
        bar.ax.yaxis.set_inverted(bool(self._rows.sign < 0))


def _distinct(numbers: Any) -> list[str]:
    """Labels with just enough digits to tell the numbers apart."""
    for digits in range(3, 13):
        labels = [f"{number + 0:.{digits}g}" if abs(number) < 1e3 else _large(number, digits) for number in numbers]
        if len(set(labels)) == len(set(numbers)):
            break
    return labels


def _large(number: float, digits: int) -> str:
    return f"{number:,.{max(digits - 4, 0)}f}" if abs(number) < 1e6 else f"{number:.{digits}g}"


class Scale:
    """An axis from `low` to `high`, with a place marked "off" before it where that is needed."""

    def __init__(self, name: str, low: float, high: float, log: bool = False, whole: bool = False) -> None:
        if low == high:
            pad = abs(low) / 2 or 1
            low, high = low - pad, high + pad
        self.name, self.low, self.high, self.log = name, low, high, log
        self.off: float | None = None  # in units of the axis's length
        locator: ticker.Locator = ticker.MaxNLocator(4, steps=[1, 2, 5, 10], integer=whole)
        if log and high >= 10 * low:
            locator = ticker.LogLocator(subs=(1,) if high >= 200 * low else (1, 3), numticks=5)
        slack = 1e-9 * (low if log else high - low)
        ticks = locator.tick_values(low, high)
        self.ticks: list[Any] = [at for at in ticks if low - slack <= at <= high * (1 + 1e-9 * log) + slack]
        self.labels = _distinct(self.ticks)

    def to_unit(self, at: Any) -> Array:
        low, high, at = (np.log(each) if self.log else np.asarray(each) for each in (self.low, self.high, at))
        return (at - low) / (high - low)

    def from_unit(self, unit: Any) -> Any:
        return self.low * (self.high / self.low) ** unit if self.log else self.low + (self.high - self.low) * unit

    def marks(self) -> tuple[list[float], list[str]]:
        off = [] if self.off is None else [self.from_unit(self.off)]
        return [*off, *self.ticks], ["off"] * len(off) + self.labels

    def set_axis(self, ax: Axes, side: str, margin: float = 0.03) -> None:
        ends = self.from_unit(-margin if self.off is None else self.off - 0.07), self.from_unit(1 + margin)
        ax.set(**{f"{side}scale": "log" if self.log else "linear", f"{side}label": self.name, f"{side}lim": ends})
        ticks, labels = self.marks()
        crowded = side == "x" and max(map(len, labels), default=0) * len(labels) > 42
        axis = getattr(ax, f"{side}axis")
        axis.set_ticks(ticks, labels, **({"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if crowded else {}))
        axis.set_minor_locator(ticker.NullLocator())


class ParameterScale(Scale):
    """A parameter's axis for the rows `ids`. A choice, or a subset that occurs, has a cell of width 1."""

    def __init__(self, rows: Rows, name: str, *ids: Array) -> None:
        space = rows.table.space
        if name not in (tuned := space.varied):
            raise ValueError(f"{name!r:.200} does not name a parameter that the run varies. {suggest(name, tuned)}")
        parameter, self._ids = space[name], np.unique(np.concatenate(ids))
        columns = rows.table.points[self._ids, space.columns[name]]
        self._at, on = columns[:, 0].copy(), ~np.isnan(columns[:, 0])
        self.cells, self.ordered = 0, not space.categorical[space.columns[name].start]
        if isinstance(parameter, RangeParameter):
            low, high = parameter.minimum, parameter.maximum
            super().__init__(literal(name), low, high, parameter.log, bool(parameter.integer))
            if low == high:
                self.ticks, self.labels = [low], _distinct([low])
        else:
            names = _choice_names(list(map(parameter.told_apart, parameter.choices)))
            if order := parameter.order:
                self._at[on], names = np.argsort(order)[self._at[on].astype(int)], [names[i] for i in order]
            elif parameter.choose_n and on.any():
                subsets, group = np.unique(-columns[on], axis=0, return_inverse=True)
                self._at[on], names = group.ravel(), [", ".join(np.compress(each != 0, names)) for each in subsets]
            self.cells, every = len(names), math.ceil(len(names) / _MOST_TICKS)
            super().__init__(literal(name), -0.5, self.cells - 0.5)
            self.ticks, self.labels = list(range(self.cells))[::every], [literal(each, 22) for each in names[::every]]
        self.off = None if on.all() else -0.16

    def unit(self, ids: Array, jitter: float = 0) -> Array:
        """Where rows lie, from 0 to 1. `jitter` is the share of its cell over which a choice, or off, is spread."""
        unit = self.to_unit(self._at[np.searchsorted(self._ids, ids)])
        spread = jitter * (np.sin(ids + sum(map(ord, self.name))) * 1e4 % 1 - 0.5)  # the same for a row in each call
        return np.where(np.isnan(unit), (self.off or 0) + 0.12 * spread, unit + spread / (self.cells or math.inf))

    def place(self, ids: Array) -> Array:
        """Where rows lie, in the axis's own numbers."""
        return self.from_unit(self.unit(ids, 0.6))


def _choice_names(choices: list[Any]) -> list[str]:
    """Strings go without quotes, unless 1 and "1" would then look alike."""
    bare = [choice if isinstance(choice, str) and choice.strip() else shown(choice) for choice in choices]
    return bare if len(set(bare)) == len(bare) else list(map(shown, choices))
