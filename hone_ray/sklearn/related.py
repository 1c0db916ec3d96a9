"""HoneSearchCV's `related`: other searches, whose rows hold the estimator's values."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import pandas as pd
from sklearn.base import BaseEstimator

from hone_ray.sklearn.candidates import Candidates
from hone_ray.tables.related import Cells, Translated, as_sources


def translated(related: Any, candidates: Candidates) -> list[Translated] | None:
    return [Translated(_source(each), partial(_cells, candidates)) for each in as_sources(related)] or None


def _source(given: Any) -> Any:
    """A search or its `cv_results_` becomes a table with the column "value"."""
    if isinstance(given, BaseEstimator):
        if not hasattr(given, "cv_results_"):
            raise ValueError(
                f"related holds a {type(given).__name__} that is not a fitted search. Pass a search's cv_results_, "
                "which stay when scikit-learn clones this one."
            )
        if hasattr(given, "result_"):
            return given.result_
        return _scored(pd.DataFrame(given.cv_results_), given.refit)
    is_table = isinstance(given, Mapping | pd.DataFrame)
    return _scored(pd.DataFrame(given), None) if is_table and "params" in given and "value" not in given else given


def _scored(table: pd.DataFrame, metric: Any) -> pd.DataFrame:
    """As in a search of ours, the metric that counts is the one that `refit` names, or else the first."""
    scores = [name for name in (f"mean_test_{metric}", *table) if name in table and str(name).startswith("mean_test_")]
    return table.assign(value=table[scores[0]]) if scores else table


def _cells(candidates: Candidates, table: pd.DataFrame) -> Cells:
    rows = [each if isinstance(each, dict) else {} for each in table.get("params", ())]
    if not any(rows):
        rows = table.rename(columns=lambda name: str(name).removeprefix("param_")).to_dict("records")
    return {name: pd.Series(cells, dtype=object) for name, cells in candidates.cells(rows).items()}
