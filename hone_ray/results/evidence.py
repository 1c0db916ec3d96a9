"""Which rows and columns a model of a run learns from, and whether it has learned anything."""

import numpy as np

from hone_ray.codec import Array
from hone_ray.space import SearchSpace

MOST_COLUMNS = 100  # that a model gets
_BINS = 8  # into how many parts each column is cut to choose them
_MOST_READ = 4_000_000  # numbers, among which the rows are chosen


def even_sample(space: SearchSpace, points: Array, ids: Array, most: int, rng: np.random.Generator) -> Array:
    """At most `most` rows. A search piles up rows near its optimum, which would bias the model.

    So the sample takes one row from each cell of a coarse grid, and then at most as many others.
    """
    early, late = ids[:most], rng.permutation(ids[most:])[: min(20 * most, _MOST_READ // space.dimension)]
    ids = rng.permutation(np.concatenate([early, late]))
    cells = np.nan_to_num(space.to_unit(points[ids]) * 16, nan=-1).astype(np.int8)
    repeat = np.ones(len(ids), bool)
    repeat[np.unique(cells.view(f"V{space.dimension}"), return_index=True)[1]] = False
    return ids[np.argsort(repeat, kind="stable")[: min(most, max(2 * np.count_nonzero(~repeat), 100))]]


def own_effects(unit: Array, costs: Array) -> Array:
    """(columns,) the share of the variance of `costs` that lies between each column's parts, beyond chance."""
    costs, explained = (costs - costs.mean()) / (costs.std() or 1), []
    for parts in np.nan_to_num(np.clip(unit * _BINS, 0, _BINS - 1), nan=_BINS).astype(np.int8).T:
        counts = np.bincount(parts)
        # Each part explains about one row's variance by chance.
        explained.append((np.bincount(parts, costs) ** 2 / np.maximum(counts, 1)).sum() - np.count_nonzero(counts))
    return np.array(explained) / len(costs)


def columns_to_model(unit: Array, costs: Array, most: int = MOST_COLUMNS) -> Array:
    """Of very many columns, those with the strongest effects of their own."""
    if unit.shape[1] <= most:
        return np.arange(unit.shape[1])
    return np.sort(np.argsort(own_effects(unit, costs), kind="stable")[-most:])


def beats_chance(r2: float, rows: float) -> bool:
    """Whether an R² on rows that the model has not seen is more than luck: a likelihood ratio of e⁴ against none."""
    return bool(r2 > -np.expm1(-8 / rows))
