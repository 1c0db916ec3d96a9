"""A cross-validated model of one objective or output: its predictions and its Sobol indices."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy

from hone_ray.blas import one_thread
from hone_ray.codec import Array
from hone_ray.core.table import Table
from hone_ray.results.column import Column
from hone_ray.results.evidence import beats_chance, even_sample
from hone_ray.results.frame import column_names, context_columns
from hone_ray.results.process import Process
from hone_ray.results.sobol import Probes
from hone_ray.space import SearchSpace
from hone_ray.space.equalities import balanced, equalities
from hone_ray.space.search_space import is_missing
from hone_ray.space.starts import sums_in
from hone_ray.space.unit import filled

log = logging.getLogger("hone_ray")

_ROWS, _BEST = 800, 50  # the most rows that it learns from, and how many of the run's best are always among them
_FOLDS, _TESTED = 5, 120  # folds are held out in turn, until so many clusters have been
_GOOD, _UNSURE = 0.8, 0.15  # it warns below this R², and if it is unsure of this share of the variance over the space
_ROUNDED = 1e-4  # the share of its largest value by which a point may miss an equality


class Surrogate:
    """Learns from the rows among `ids` that have a number for the column.

    Attributes:
        r2: the share of the variance that it explains in rows which it has not seen; NaN for a constant.
        ranks: whether that is enough to rank the parameters.
    """

    @one_thread
    def __init__(self, column: Column, ids: Array) -> None:
        table, space, rng = column.table, column.table.space, np.random.default_rng(0)
        ids = np.setdiff1d(ids[column.known(ids)], table.barred)
        if len(ids) < _FOLDS:
            raise ValueError(f"A model needs at least {_FOLDS} rows with a number for {column.name!r}, not {len(ids)}.")
        if len(ids) > _ROWS:
            best = ids[np.lexsort((table.values[ids, 0] * table.signs[0], table.penalty[ids]))[:_BEST]]
            ids = np.union1d(best, even_sample(space, table.points, ids, _ROWS - _BEST, rng))
        self._name, self._table, self._ids = column.name, table, (ids := rng.permutation(ids))
        self._contexts = table.contexts[ids].mean(axis=0), 3.5 * table.contexts[ids].std(axis=0) + 1e-300
        values = column.costs(ids) * column.sign
        self._scale = np.abs(values).max() or 1  # so that no square overflows
        self._scale *= -1 if np.mean(values / self._scale) < np.median(values / self._scale) else 1  # the long tail up
        rows, y = self._rows(table.points[ids], table.contexts[ids]), values / self._scale

        cluster = _clusters(filled(rows))
        checked = _cross_validate(space, rows, y, cluster, True)
        if checked.r2 < _GOOD:
            checked = max(checked, _cross_validate(space, rows, y, cluster, False), key=lambda each: each.r2)
        self.r2, self._widen = checked.r2, checked.widen
        self.ranks = beats_chance(self.r2, checked.tested) or not np.ptp(y)
        self._process = Process(space, rows, y, cluster, checked.smooth, checked.folds)

    def _rows(self, points: Array, contexts: Array) -> Array:
        return np.hstack([self._table.space.to_unit(points), (contexts - self._contexts[0]) / self._contexts[1]])

    @one_thread
    def predict(self, points: Array, contexts: Array, index: pd.Index) -> pd.DataFrame:
        mean, sd = self._process.predict(self._rows(points, contexts))
        if self.r2 < _GOOD:
            log.warning("%s Read each mean with its sd.", self._verdict())
        with np.errstate(over="ignore"):
            frame = pd.DataFrame({"mean": mean * self._scale, "sd": sd * self._widen * abs(self._scale)}, index)
        frame.attrs["r2"] = self.r2
        return frame

    @one_thread
    def _indices(self, samples: int) -> tuple[pd.DataFrame, float]:
        """The Sobol indices, and the share of the variance over the space that the model is unsure of."""
        table, rng = self._table, np.random.default_rng(0)
        probes = Probes(table.space, table.points[self._ids[:8]], samples, rng)
        contexts = table.contexts[rng.choice(self._ids, len(probes.points))]
        found = probes.indices(lambda points: self._process.mean(self._rows(points, contexts)), self._process.columns)
        frame = pd.DataFrame.from_dict(found, "index", float, ["first", "total"]).rename_axis("parameter")
        mean, sd = self._process.predict(self._rows(probes.points, contexts)[:512], noise=False)
        return frame, float(np.mean(sd**2) / (np.mean(sd**2) + mean.var() + 1e-300))

    def reliable_totals(self, samples: int) -> pd.Series | None:
        """The total indices, unless `sensitivity` would warn."""
        if not (self.ranks and self.r2 >= _GOOD):
            return None
        frame, unsure = self._indices(samples)
        return frame["total"] if unsure <= _UNSURE else None

    def sensitivity(self) -> pd.DataFrame:
        frame, unsure = self._indices(4096 if self._table.space.dimension <= 12 else 1024)
        if not self.ranks:
            log.warning("%s That is no better than chance, so the parameters are not ranked.", self._verdict())
            frame[:] = np.nan
        elif unsure > _UNSURE:
            log.warning(
                "The model of %r fits badly away from its rows, which cover too little of the space. Its "
                "cross-validated R² is %.2f, and it is unsure of %.0f%% of the variance, so its indices may be far "
                "off. Add spread rows: optimize(..., method='random', sampling='latin', history=result).",
                *(self._name, self.r2, 100 * unsure),
            )
        elif self.r2 < _GOOD:
            log.warning("%s The indices describe only the part that it explains.", self._verdict())
        frame.attrs.update(r2=self.r2, unsure=unsure)
        return frame

    def _verdict(self) -> str:
        return f"The model of {self._name!r} fits badly: its cross-validated R² is {self.r2:.2f}."


class _Checked(NamedTuple):
    smooth: bool
    folds: list[Process]
    tested: float  # clusters
    r2: float
    widen: float  # the factor on the sd with which 9 in 10 errors were as small as a normal distribution's


def _cross_validate(space: SearchSpace, rows: Array, y: Array, cluster: Array, smooth: bool) -> _Checked:
    """Rows that are nearly the same would predict each other, so a cluster is held out whole, and counts once."""
    fold = np.random.default_rng(0).permutation(cluster.max() + 1)[cluster] % _FOLDS
    (mean, sd), weights, folds = np.zeros((2, len(y))), 1 / np.bincount(cluster)[cluster], []
    for held in range(_FOLDS):
        out, tested = fold == held, fold <= held
        folds.append(Process(space, rows[~out], y[~out], cluster[~out], smooth))
        mean[out], sd[out] = folds[-1].predict(rows[out])
        if weights[tested].sum() >= _TESTED:
            break
    y, errors, sd, weights = y[tested], (y - mean)[tested], sd[tested], weights[tested]
    variance = np.average((y - np.average(y, weights=weights)) ** 2, weights=weights)
    r2 = float(1 - np.average(errors**2, weights=weights) / variance) if variance and np.ptp(y) else np.nan
    return _Checked(smooth, folds, weights.sum(), r2, max(np.quantile(np.abs(errors) / (sd + 1e-300), 0.9) / 1.645, 1))


def _clusters(rows: Array) -> Array:
    """(n,) the same number for rows that lie much closer together than those of an even design would."""
    n, dimension = rows.shape
    radius = 0.1 * np.sqrt(min(dimension, 25)) * n ** (-1 / dimension)
    first = np.full(n, -1)
    for row, near in enumerate(scipy.spatial.distance.squareform(scipy.spatial.distance.pdist(rows)) < radius):
        if first[row] < 0:
            first[near & (first < 0)] = row
    numbers = np.unique(first, return_inverse=True)[1]
    return numbers if numbers.max() >= 4 * _FOLDS else np.arange(n)  # each of a few choices must be seen


def read_points(table: Table, given: Any) -> tuple[Array, Array, pd.Index]:
    """The points and contexts in what `predict` is given, and the index of its answer."""
    space, context_names = table.space, context_columns(table)
    given = given.to_frame().T if isinstance(given, pd.Series) else [given] if isinstance(given, Mapping) else given
    if isinstance(given, pd.DataFrame):  # other columns are passed over, so that rows of `df` will do
        columns = {name: name for name in context_names + space.names}
        columns |= {name: column for name, column in column_names(table).items() if column in given}
        cells, index = {name: given[each].tolist() for name, each in columns.items() if each in given}, given.index
    elif isinstance(given, list | tuple) and all(isinstance(each, Mapping) for each in given):
        names = dict.fromkeys(name for each in given for name in each)
        space.check_names({name: None for name in names if name not in context_names})
        cells, index = {name: [each.get(name, pd.NA) for each in given] for name in names}, pd.RangeIndex(len(given))
    else:
        raise TypeError(f"predict takes a dict of parameters, a list of them or a DataFrame, not {given!r:.80}.")
    points = np.full((len(index), space.dimension), np.nan)
    for name in space.order:
        if not space[name].width and name not in cells:
            continue
        on = space.condition_holds(name, points)
        found, to_columns = [], space[name].to_columns
        for row in np.flatnonzero(on).tolist():
            try:
                found.append(to_columns(cell := cells[name][row] if name in cells else pd.NA))
            except (TypeError, ValueError) as error:
                if space[name].width or not is_missing(cell):
                    reason = f"a value for {name!r} is missing." if is_missing(cell) else error
                    raise ValueError(f"Point {index[row]}: {reason}") from None
        points[on, space.columns[name]] = np.reshape(found, (on.sum(), space[name].width))
    points = balanced(space, points)
    for rule in equalities(space):
        sizes = np.nanmax([abs(space.numbers(name, points)) for name in rule.names], axis=0, initial=0)
        for row in np.flatnonzero(rule.excess(space, points) > _ROUNDED * sizes + 1e-9).tolist():
            broken = f"{rule!r}{sums_in(rule, points[row], space)}"
            raise ValueError(f"Point {index[row]} breaks {broken}. The model has seen only points that meet it.")
    contexts = pd.DataFrame({name: cells.get(name) for name in context_names}, index).to_numpy(float, na_value=np.nan)
    if not np.isfinite(contexts).all():
        raise ValueError(f"In a contextual run each point needs its context, as {', '.join(context_names)}.")
    return points, contexts, index
