"""How much each parameter matters: total Sobol indices of a model of the rows."""

import numpy as np
import pandas as pd

from hone_ray.codec import Array
from hone_ray.core.table import OK, PRUNED, Table
from hone_ray.results.column import Column
from hone_ray.results.trend import Trend
from hone_ray.results.view import RunView
from hone_ray.space import SearchSpace

_ROWS, _CELLS = 2000, 40_000  # the most rows, and rows × columns, that the model learns from
_COLUMNS, _BINS = 100, 8  # the most columns that it gets, and into how many parts each is cut to choose them
_MOST_READ = 4_000_000  # numbers, among which its rows are chosen
_PROBES = 1024
_MANY_FAILURES = 0.2  # the share of the rows beyond which the others alone give a false picture
_ONE_HOT = 50  # the most choices that get a feature each


def importance(result: RunView, name: str | None = None) -> pd.Series:
    """Shares that sum to 1, or are all 0 if the value never changes. An interaction counts for all its parameters."""
    from sklearn.ensemble import GradientBoostingRegressor

    table, space, rng = result.table, result.search_space, np.random.default_rng(0)
    ids, costs = _training_rows(Column(table, name), np.sort(result.ids), rng)
    costs = costs / (np.abs(costs).max() or 1)
    costs = (costs - costs.mean()) / (costs.std() or 1)
    kept = _columns_to_model(space.to_unit(table.points[ids]), costs)
    ids, costs = ids[: _CELLS // len(kept)], costs[: _CELLS // len(kept)]
    # A forest's deep trees split on anything, and so give a choice that has no effect up to a tenth.
    model = GradientBoostingRegressor(max_depth=4, subsample=0.7 if len(ids) >= 10 else 1, random_state=0)
    features = _features(space, kept, table.points[ids], table.contexts[ids])
    tuned = features.shape[1] - table.contexts.shape[1]  # contexts come last, and have no fixed scale
    trend = Trend(features[:, :tuned], costs)
    model.fit(features, costs - trend(features))

    def predict(unit: Array) -> Array:
        features = _features(space, kept, space.from_unit(unit), contexts)
        return trend(features) + model.predict(features)

    probes = _PROBES if space.dimension <= _COLUMNS else _PROBES // 8
    unit, other = rng.random((2, probes, space.dimension))
    contexts = table.contexts[rng.choice(ids, probes)]
    base = predict(unit)
    effects = {parameter.name: 0.0 for parameter in space if parameter.width}
    switches = {name for test in space.tests.values() for name in test.names}
    for name in effects:  # Jansen's estimator: draw this parameter again, and hold the others
        columns = space.columns[name]
        if name in switches or ((kept >= columns.start) & (kept < columns.stop)).any():
            moved = unit.copy()
            moved[:, columns] = other[:, columns]
            effects[name] = np.mean((predict(moved) - base) ** 2)
    shares = pd.Series(effects, name="importance").rename_axis("parameter")
    return (shares / (shares.sum() or 1)).sort_values(ascending=False, kind="stable")


def _training_rows(column: Column, ids: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """The rows that the model learns from, in random order, and their costs."""
    table, valued = column.table, column.known(ids)
    if valued.sum() < 2:
        raise ValueError(
            f"Importance needs at least 2 rows with a number for {column.name!r}, and there are {valued.sum()}."
        )
    rows = _even_sample(table.space, table.points, ids[valued], _ROWS, rng)
    costs = column.costs(rows)
    ceiling = np.quantile(costs, 0.98, method="higher")
    if ceiling > costs.min():  # a few runs that diverged would be all that the model sees
        costs = np.minimum(costs, ceiling)
    if (
        column.objective is not None
        and valued.mean() < 1 - _MANY_FAILURES
        and len(failed := _foreseeable_failures(table, ids, rng))
    ):
        costs = np.append(costs, np.full(len(failed), costs.max()))
        if costs.min() == costs.max():  # all that varies is whether a row fails
            costs = 1.0 * (np.arange(len(costs)) >= len(rows))
        order = rng.permutation(len(costs))[:_ROWS]
        return np.append(rows, failed)[order], costs[order]
    return rows, costs


def _foreseeable_failures(table: Table, ids: Array, rng: np.random.Generator) -> Array:
    """Failed rows that the other rows predict. Failures that strike anywhere say nothing about the parameters."""
    from sklearn.model_selection import cross_val_predict
    from sklearn.tree import DecisionTreeRegressor

    ids = _even_sample(table.space, table.points, ids, _ROWS, rng)
    failed = 1.0 * ~np.isin(table.status[ids], (OK, PRUNED))
    kept = _columns_to_model(table.space.to_unit(table.points[ids]), (failed - failed.mean()) / (failed.std() or 1))
    features = _features(table.space, kept, table.points[ids], table.contexts[ids])
    tree = DecisionTreeRegressor(max_depth=4, min_samples_leaf=3, random_state=0)
    chance = cross_val_predict(tree, features, failed, cv=min(4, len(ids)))
    explained = np.mean((chance - failed) ** 2) < 0.75 * failed.var()
    return ids[(failed == 1) & (chance > 0.5) & explained]


def _even_sample(space: SearchSpace, points: Array, ids: Array, most: int, rng: np.random.Generator) -> Array:
    """At most `most` rows. A search piles up rows near its optimum, which would bias the model.

    So the sample takes one row from each cell of a coarse grid, and then at most as many others.
    """
    early, late = ids[:most], rng.permutation(ids[most:])[: min(20 * most, _MOST_READ // space.dimension)]
    ids = rng.permutation(np.concatenate([early, late]))
    cells = np.nan_to_num(space.to_unit(points[ids]) * 16, nan=-1).astype(np.int8)
    repeat = np.ones(len(ids), bool)
    repeat[np.unique(cells.view(f"V{space.dimension}"), return_index=True)[1]] = False
    return ids[np.argsort(repeat, kind="stable")[: min(most, max(2 * np.count_nonzero(~repeat), 100))]]


def _columns_to_model(unit: Array, costs: Array) -> Array:
    """The columns to model. Of very many, those whose parts differ most in their mean cost."""
    if unit.shape[1] <= _COLUMNS:
        return np.arange(unit.shape[1])
    explained = []
    for parts in np.nan_to_num(np.minimum(unit * _BINS, _BINS - 1), nan=_BINS).astype(np.int8).T:
        counts = np.bincount(parts)
        # Each part explains about one row's variance by chance.
        explained.append((np.bincount(parts, costs) ** 2 / np.maximum(counts, 1)).sum() - np.count_nonzero(counts))
    return np.sort(np.argsort(explained, kind="stable")[-_COLUMNS:])


def _features(space: SearchSpace, kept: Array, points: Array, contexts: Array) -> Array:
    few = (space.categorical & (space.levels > 2) & (space.levels <= _ONE_HOT))[kept]
    one_hot = [points[:, [at]] == np.arange(space.levels[at]) for at in kept[few]]
    ordered = np.nan_to_num(space.to_unit(points)[:, kept[~few]], nan=-1)
    return np.hstack([ordered, *one_hot, contexts], dtype=np.float32)
