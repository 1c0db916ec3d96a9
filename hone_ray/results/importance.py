"""How much each parameter matters: total Sobol indices of a model of the rows."""

import functools
import logging
from collections.abc import Callable

import numpy as np
import pandas as pd

from hone_ray.codec import Array
from hone_ray.core.table import OK, PRUNED, Table
from hone_ray.results.column import Column
from hone_ray.results.evidence import MOST_COLUMNS, beats_chance, columns_to_model, even_sample
from hone_ray.results.sobol import Probes
from hone_ray.results.surrogate import Surrogate
from hone_ray.results.trend import Trend
from hone_ray.results.view import RunView
from hone_ray.space import SearchSpace

log = logging.getLogger("hone_ray")

_ROWS, _CELLS = 2000, 40_000  # the most rows, and rows × columns, that the model learns from
_FOLDS, _FEWEST = 5, 10  # of the test for noise, and the fewest rows that can pass it
_TESTED_ROWS, _TESTED_COLUMNS = 1000, 20  # the most that its models learn from
_PROBES = 1024
_FEW_ROWS = 300  # up to which the Gaussian process is tried first, and trees must learn in small steps
_MANY_FAILURES = 0.2  # the share of the rows beyond which the others alone give a false picture
_ONE_HOT = 50  # the most choices that get a feature each


def importance(result: RunView, name: str | None = None) -> pd.Series:
    """Shares that sum to 1, or are all 0 for a constant or pure noise. An interaction counts for all its parameters."""
    table, space, rng = result.table, result.search_space, np.random.default_rng(0)
    column = Column(table, name)
    ids, costs = _training_rows(column, np.sort(result.ids), rng)
    costs = costs / (np.abs(costs).max() or 1)
    costs = (costs - costs.mean()) / (costs.std() or 1)
    shares = pd.Series(0.0, pd.Index([each.name for each in space if each.width], name="parameter"), name="importance")
    surrogate = functools.cache(lambda: _surrogate(column, ids))
    # A search leaves its rows in heaps and along the limits. From few such rows, trees credit the wrong parameters.
    suits_process = len(ids) <= _FEW_ROWS and space.dimension <= _TESTED_COLUMNS and column.known(ids).all()
    if suits_process and (model := surrogate()) and (totals := model.reliable_totals(_PROBES)) is not None:
        shares[:] = totals
    elif not _is_noise(table, ids, costs) or ((model := surrogate()) and model.ranks):
        shares[:] = _totals_by_trees(table, ids, costs, rng)
    else:
        log.warning("The parameters predict %r no better than chance, so they are not ranked.", column.name)
    return (shares / (shares.sum() or 1)).sort_values(ascending=False, kind="stable")


def _totals_by_trees(table: Table, ids: Array, costs: Array, rng: np.random.Generator) -> list[float]:
    space = table.space
    kept = columns_to_model(space.to_unit(table.points[ids]), costs)
    ids, costs = ids[: _CELLS // len(kept)], costs[: _CELLS // len(kept)]
    probes = Probes(space, table.points[ids[:8]], _PROBES if space.dimension <= MOST_COLUMNS else _PROBES // 8, rng)
    contexts = table.contexts[rng.choice(ids, len(probes.points))]
    features = _features(space, kept, table.points[ids], table.contexts[ids])
    model = _fitted(features, costs, table.contexts.shape[1], 100 if len(ids) <= _FEW_ROWS else 30)
    found = probes.indices(lambda points: model(_features(space, kept, points, contexts)), kept)
    return [total for _, total in found.values()]


def _fitted(features: Array, costs: Array, contexts: int, trees: int) -> Callable[[Array], Array]:
    """The last features are `contexts`, which have no fixed scale."""
    from sklearn.ensemble import GradientBoostingRegressor

    trend = Trend(features[:, : features.shape[1] - contexts], costs)
    # A forest's deep trees split on anything, and so give a choice that has no effect up to a tenth.
    subsample = 0.7 if len(costs) >= 10 else 1
    settings = {"n_estimators": trees, "learning_rate": min(10 / trees, 0.25), "max_depth": 4, "subsample": subsample}
    model = GradientBoostingRegressor(**settings, random_state=0)
    model.fit(features, costs - trend(features))
    return lambda features: trend(features) + model.predict(features)


def _is_noise(table: Table, ids: Array, costs: Array) -> bool:
    """Whether smaller models cannot predict rows that they have not seen. Folds are tested until one thing is clear."""
    if len(ids) < _FEWEST or not costs.any():
        return False
    space, fold, predicted = table.space, np.arange(len(ids)) % _FOLDS, np.zeros(len(ids))
    unit = space.to_unit(table.points[ids])
    for held in range(_FOLDS):
        kept = columns_to_model(unit[fold != held], costs[fold != held], _TESTED_COLUMNS)
        features = _features(space, kept, table.points[ids], table.contexts[ids])
        taught, tested = np.flatnonzero(fold != held)[:_TESTED_ROWS], fold <= held
        model = _fitted(features[taught], costs[taught] - costs[taught].mean(), table.contexts.shape[1], 6)
        predicted[fold == held] = model(features[fold == held])
        guess = predicted[tested] - predicted[tested].mean()
        match = max(guess @ costs[tested], 0) / (len(guess) * guess.std() * costs[tested].std() + 1e-300)
        if beats_chance(match**2, tested.sum() / 2):  # a higher bar, since each fold is another try
            return False
    return True


def _surrogate(column: Column, ids: Array) -> Surrogate | None:
    try:
        return Surrogate(column, ids)
    except ValueError:  # too few rows are left without the failed and the outdated ones
        return None


def _training_rows(column: Column, ids: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """The rows that the model learns from, in random order, and their costs."""
    table, valued = column.table, column.known(ids)
    if valued.sum() < 2:
        raise ValueError(
            f"Importance needs at least 2 rows with a number for {column.name!r}, and there are {valued.sum()}."
        )
    rows = even_sample(table.space, table.points, ids[valued], _ROWS, rng)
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

    ids = even_sample(table.space, table.points, ids, _ROWS, rng)
    failed = 1.0 * ~np.isin(table.status[ids], (OK, PRUNED))
    kept = columns_to_model(table.space.to_unit(table.points[ids]), failed)
    features = _features(table.space, kept, table.points[ids], table.contexts[ids])
    tree = DecisionTreeRegressor(max_depth=4, min_samples_leaf=3, random_state=0)
    chance = cross_val_predict(tree, features, failed, cv=min(4, len(ids)))
    explained = np.mean((chance - failed) ** 2) < 0.75 * failed.var()
    return ids[(failed == 1) & (chance > 0.5) & explained]


def _features(space: SearchSpace, kept: Array, points: Array, contexts: Array) -> Array:
    few = (space.categorical & (space.levels > 2) & (space.levels <= _ONE_HOT))[kept]
    one_hot = [points[:, [at]] == np.arange(space.levels[at]) for at in kept[few]]
    ordered = np.nan_to_num(space.to_unit(points)[:, kept[~few]], nan=-1)
    return np.hstack([ordered, *one_hot, contexts], dtype=np.float32)
