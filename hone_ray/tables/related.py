"""Reads `related=`. Unlike a history, such a run may have any space, since only the order of its rows is used."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy

from hone_ray.codec import Array
from hone_ray.core.related import MAX_ROWS, MAX_RUNS, RelatedRun
from hone_ray.core.settings import OptimizerConfig
from hone_ray.core.table import OK, PENDING, PRUNED
from hone_ray.results.frame import column_names, to_frame
from hone_ray.results.result import Result
from hone_ray.space import ChoiceParameter, Parameter, RangeParameter, SearchSpace
from hone_ray.storage.bucket.urls import shown
from hone_ray.tables.columns import Columns
from hone_ray.tables.error_context import about
from hone_ray.tables.rows import status_codes
from hone_ray.tables.sources import is_from_tuner, open_history
from hone_ray.tables.spelling import folded
from hone_ray.tables.values import convert, numbers, to_columns

log = logging.getLogger("hone_ray")
Cells = dict[str, pd.Series]  # by the name of a parameter

_READ, _READ_CELLS = 4000, 1_000_000  # the most rows, and rows × columns, whose parameters are read
_NEAR = 0.25  # rows that lie less than this share of a range outside the space are as good as those inside


@dataclass(frozen=True)
class Translated:
    """A run whose table holds some parameters in other terms. `translate` gives their cells."""

    source: Any
    translate: Callable[[pd.DataFrame], Cells]


def as_sources(related: Any) -> list[Any]:
    """One run stands for a list of it."""
    single = isinstance(related, str | bytes | Mapping | pd.DataFrame) or hasattr(related, "get_dataframe")
    if single or not isinstance(related, Iterable):
        return [] if related is None else [related]
    sources = list(related)
    is_row = [isinstance(each, Mapping) and "params" not in each for each in sources]  # cv_results_ has that key
    return [sources] if sources and all(is_row) else sources


def read_related(related: Any, space: SearchSpace, config: OptimizerConfig) -> tuple[RelatedRun, ...]:
    if len(sources := as_sources(related)) > MAX_RUNS:
        raise ValueError(f"related holds {len(sources):,} runs, and can hold {MAX_RUNS}. Pass the most similar ones.")
    runs = []
    for number, source in enumerate(sources):
        source, translate = (source.source, source.translate) if isinstance(source, Translated) else (source, None)
        place, is_path = f"related[{number}]", isinstance(source, str | os.PathLike)
        if isinstance(source, RelatedRun):
            runs.append(source)
        elif is_path or isinstance(source, Result | pd.DataFrame | list | tuple) or is_from_tuner(source):
            with about(place):
                runs.append(_read(shown(os.fspath(source)) if is_path else place, source, space, config, translate))
        else:
            raise TypeError(
                f"{place} must be a Result, a DataFrame, or the path of a stored run or a table, not {source!r:.80}."
            )
    return tuple(runs)


def _read(name: str, source: Any, space: SearchSpace, config: OptimizerConfig, translate: Any) -> RelatedRun:
    opened = open_history(source, space, list(config.signs))
    if isinstance(opened, Result):
        earlier, (ids, costs, penalty) = opened.search_space, _result_costs(opened, config)
    else:
        roles = Columns(opened, space, list(config.signs), limits=False)
        earlier, (ids, costs, penalty) = None, _table_costs(roles, len(opened), config)
    if np.isinf(penalty).all():
        raise ValueError("it has no row with a score.")
    ranks = _ranks(costs, penalty)
    read = _best_and_others(ranks, int(np.clip(_READ_CELLS // space.dimension, MAX_ROWS, _READ)))
    if isinstance(opened, Result):
        frame = to_frame(opened.table, ids[read], 0)
        theirs = {name: frame[column] for name, column in column_names(opened.table).items()}
    else:
        frame = opened.iloc[ids[read]]
        theirs = {name: column.iloc[ids[read]] for name, column in (roles.outputs | roles.parameters).items()}
    alike = {folded(name): name for name in theirs if name not in space}
    matched = {each.name: each.name if each.name in theirs else alike.get(folded(each.name)) for each in space}
    cells = {name: theirs[other] for name, other in matched.items() if other} | (translate(frame) if translate else {})
    if not (shared := [each for each in space if each.width and each.name in cells]):
        raise ValueError(
            f"it has none of this run's parameters, {space.names[:30]}, but {list(theirs)[:30]}. Parameters are "
            "matched by name, so pass its table with the columns renamed."
        )
    blocks = [_placed(p, cells[p.name], earlier[p.name] if earlier and p.name in earlier else None) for p in shared]
    varied = [i for i, block in enumerate(blocks) if np.ptp(np.nan_to_num(block, nan=-99), axis=0).any()]
    if not varied or not (np.ptp(ranks, axis=0) > 0).any():
        reason = "its rows all scored the same" if varied else "the parameters that it shares with this run never vary"
        log.warning("The related run %s is not used: %s.", name, reason)
        return RelatedRun(name, len(ids), np.zeros(0, np.int64), np.zeros((0, 0)), ranks[:0])
    columns = np.concatenate([np.arange(space.dimension)[space.columns[shared[i].name]] for i in varied])
    unit = np.hstack([blocks[i] for i in varied])
    kept = _spread_out(unit, ranks[read])
    kept = kept[np.isfinite(penalty[read][kept]) | ~np.isnan(unit[kept]).all(axis=1)]  # such as a row of units
    return RelatedRun(name, len(ids), columns, unit[kept], _ranks(ranks[read][kept], np.zeros(len(kept))))


def _result_costs(result: Result, config: OptimizerConfig) -> tuple[Array, Array, Array]:
    """The ids of its rows, their costs (n, objectives) in its own directions, and their penalties as in the table."""
    table, ids, ours = result.table, np.sort(result.ids), list(config.signs)
    theirs = ours if len(ours) == len(table.objectives) == 1 else table.objectives
    if not set(ours) & set(theirs):
        raise ValueError(
            f"its objectives are {table.objectives}, and this run's are {ours}. Pass its table, with the column that "
            f"is to guide this run called {ours[0]!r}."
        )
    costs = dict(zip(theirs, (table.values[ids] * table.signs).T, strict=True))
    return ids, np.column_stack([costs.get(name, np.full(len(ids), np.nan)) for name in ours]), table.penalty[ids]


def _table_costs(roles: Columns, n: int, config: OptimizerConfig) -> tuple[Array, Array, Array]:
    """The same for a table, by position. It does not say its directions, so it takes this run's."""
    if not n:
        raise ValueError("it has no rows.")
    costs = np.column_stack([sign * numbers(roles.scores[name], strict=True) for name, sign in config.signs.items()])
    notes, _ = roles.with_statuses()
    status = status_codes(notes["status"])
    infeasible = convert(notes["feasible"], lambda cell: str(cell) == "False", bool) if "feasible" in notes else False
    penalty = np.where((status == PRUNED) | infeasible, 1.0, 0.0)
    penalty[~np.isin(status, (OK, PRUNED)) | ((status == OK) & ~np.isfinite(costs).all(axis=1))] = np.inf
    rows = np.flatnonzero(status != PENDING)
    return rows, costs[rows], penalty[rows]


def _ranks(costs: Array, penalty: Array) -> Array:
    """(n, objectives) from 0 to 1. Pruned and infeasible rows come behind the others, and failed ones share the end."""
    ranks = np.full(costs.shape, np.nan)
    tier = np.unique(penalty, return_inverse=True)[1] * (len(costs) + 1.0)
    for i in np.flatnonzero(np.isfinite(costs).any(axis=0)):
        within = scipy.stats.rankdata(np.where(np.isinf(penalty) | np.isnan(costs[:, i]), np.inf, costs[:, i]))
        ranks[:, i] = (scipy.stats.rankdata(tier + within) - 0.5) / len(costs)
    return ranks


def _best_and_others(ranks: Array, most: int) -> Array:
    """The positions of at most `most` rows: a quarter are the best, and the others are drawn at random."""
    order = np.argsort(np.nanmin(ranks, axis=1), kind="stable")
    others = np.random.default_rng(0).permutation(order[most // 4 :])
    return np.sort(np.append(order[: most // 4], others[: most - most // 4]))


def _placed(parameter: Parameter, cells: pd.Series, earlier: Parameter | None) -> Array:
    """(n, width) where the cells lie on the parameter's axis of the unit cube."""
    cube = SearchSpace([parameter]).cube
    if isinstance(parameter, RangeParameter):
        values = numbers(cells)
        with np.errstate(all="ignore"):
            unit = cube.to_unit(np.maximum(values, 0 if parameter.log else -np.inf)[:, None])
    elif isinstance(parameter, ChoiceParameter) and parameter.order and len(known := _distinct(parameter)) > 1:
        assert parameter.numbers is not None
        at = cube.to_unit(known[:, None].astype(float))[:, 0]
        line = scipy.interpolate.make_interp_spline(parameter.numbers[known], at, k=1)  # it goes on beyond the ends
        unit = line(np.clip(numbers(cells), -1e100, 1e100))[:, None]
    else:
        unit = cube.to_unit(to_columns(parameter, cells, earlier))
    # Rows far outside keep their order, and come no further than a model can bridge.
    inside = np.clip(unit, 0, 1)
    beyond = np.clip(unit - inside, -1e6, 1e6)
    return inside + beyond / (1 + abs(beyond))


def _distinct(parameter: ChoiceParameter) -> Array:
    """The positions of its distinct numbers, from the lowest to the highest. Other choices have none."""
    return np.zeros(0, int) if parameter.numbers is None else np.unique(parameter.numbers, return_index=True)[1]


def _spread_out(unit: Array, ranks: Array) -> Array:
    """The positions of the rows to keep. A search piles up rows near its best, so they are chosen far apart."""
    outside = np.nan_to_num(abs(unit - np.clip(unit, 0, 1))).max(axis=1)
    rows = np.argsort(outside, kind="stable")[: max(MAX_ROWS, np.count_nonzero(outside < _NEAR))]
    rows = rows[np.argsort(np.nanmin(ranks[rows], axis=1), kind="stable")]
    if len(rows) <= MAX_ROWS:
        return rows
    x, kept = np.nan_to_num(unit[rows], nan=-0.5), [0]
    distance = np.full(len(rows), np.inf)
    while len(kept) < MAX_ROWS:
        distance = np.minimum(distance, ((x - x[kept[-1]]) ** 2).sum(axis=1))
        distance[kept[-1]] = -1
        # The first picks are among the very best rows, and the last ones among all.
        among = round(len(rows) ** (0.3 + 0.7 * min(2 * len(kept) / MAX_ROWS, 1)))
        kept.append(int(distance[: max(among, len(kept) + 1)].argmax()))
    return rows[kept]
