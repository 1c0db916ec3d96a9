"""The objective of HoneSearchCV: one candidate on every fold."""

import contextlib
import json
import math
import pkgutil
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import joblib
import numpy as np
import sklearn
from sklearn.model_selection._validation import _fit_and_score

from hone_ray import codec
from hone_ray.errors import ObjectiveError
from hone_ray.sklearn.candidates import Candidates

FOLDS = "each fold"  # an output, under a name that no estimator gives a parameter
_NOTE = "HoneSearchCV raises it as "


@dataclass(eq=False, repr=False)
class CrossValidation:
    """It holds the data, so each worker gets them once, with the objective."""

    estimator: Any
    candidates: Candidates
    X: Any
    y: Any
    splits: list[tuple[Any, Any]]
    metric: Any  # the one to maximize, if the scores have one of this name; else their first
    options: dict[str, Any]  # of _fit_and_score

    def __call__(self, /, **point: Any) -> dict[str, Any]:
        params = self.candidates(point)
        try:
            folds = [self._fold(params, i) for i in range(len(self.splits))]
        except Exception as error:
            error.add_note(f"{_NOTE}{type(error).__module__}:{type(error).__qualname__}")
            raise
        outputs = {FOLDS: folds, "params": params, **self.candidates.positions(point)}
        if any(fold["fit_error"] for fold in folds):  # whatever error_score is, the search should keep away
            return {**dict.fromkeys(self.candidates.space.limited_outputs, math.nan), **outputs, "value": math.nan}
        scores = [s if isinstance(s := fold["test_scores"], dict) else {"score": s} for fold in folds]
        names = max(scores, key=len)
        means = {f"mean_test_{name}": np.mean([each.get(name, math.nan) for each in scores]) for name in names}
        means |= {f"mean_{key}": np.mean([fold[key] for fold in folds]) for key in ("fit_time", "score_time")}
        return {**means, **outputs, "value": means.get(f"mean_test_{self.metric}", next(iter(means.values())))}

    def _fold(self, params: dict[str, Any], i: int) -> dict[str, Any]:
        train, test = self.splits[i]
        place = {"train": train, "test": test, "split_progress": (i, len(self.splits)), "return_times": True}
        return _fit_and_score(sklearn.clone(self.estimator), self.X, self.y, parameters=params, **place, **self.options)

    def identity(self) -> str:
        """The data, folds and settings, so that a checkpoint never answers for others."""
        return self._identity

    @cached_property
    def _identity(self) -> str:
        options = {key: value for key, value in self.options.items() if key != "verbose"}
        scorer = options.pop("scorer")
        scorers, params = getattr(scorer, "_scorers", {"score": scorer}), self.estimator.get_params()
        choices = [getattr(parameter, "choices", None) for parameter in self.candidates.space]
        model = [type(self.estimator), params, scorers, self.metric, self.candidates.identity(), choices]
        labels = json.dumps(codec.encode(model, _full_label))
        return labels + joblib.hash((self.X, self.y, self.splits, options))

    @property
    def beyond_identity(self) -> list[Any]:
        """A resume looks into these too, since labels hold only the names of functions and classes."""
        return [self.estimator, self.options["scorer"], self.candidates.identity()]


def _full_label(value: Any) -> codec.Label:
    """An estimator's repr leaves out the middle of a long pipeline."""
    if isinstance(value, type) or not hasattr(value, "get_params"):
        return codec.revealing_label(value)
    return codec.Label(json.dumps([type(value).__name__, codec.encode(value.get_params(deep=False), _full_label)]))


def original_error(error: ObjectiveError) -> Exception | None:
    """This error as the type that the objective raised, perhaps in another process. None if it raised nothing."""
    if not (names := re.findall(f"{_NOTE}(\\S+)", str(error))):
        return None
    with contextlib.suppress(Exception):  # the type is local, or needs other arguments
        return pkgutil.resolve_name(names[-1])(re.sub(f"{_NOTE}.*", "", str(error)).strip())
    return error
