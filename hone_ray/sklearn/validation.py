"""The objective of HoneSearchCV: one candidate on every fold."""

from __future__ import annotations

import contextlib
import json
import math
import pkgutil
import re
import warnings
from dataclasses import dataclass, field
from typing import Any

import joblib
import numpy as np
import sklearn
from sklearn.model_selection._validation import _fit_and_score

from hone_ray import codec
from hone_ray.errors import ObjectiveError
from hone_ray.run.fingerprint import Fingerprint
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
    limited: list[str]  # the outputs that limits use
    stored: bool  # in a checkpoint
    config: dict[str, Any] = field(default_factory=sklearn.get_config)
    filters: list[Any] = field(default_factory=lambda: list(warnings.filters))

    def __call__(self, /, **point: Any) -> dict[str, Any]:
        params = self.candidates(point)
        try:
            with sklearn.config_context(**self.config), warnings.catch_warnings():
                warnings.filters[:] = self.filters  # type: ignore[index]
                folds = [self._fold(params, i) for i in range(len(self.splits))]
        except Exception as error:
            error.add_note(f"{_NOTE}{type(error).__module__}:{type(error).__qualname__}")
            raise
        outputs = {FOLDS: folds, "params": params}
        if any(fold["fit_error"] for fold in folds):  # whatever error_score is, the search should keep away
            return {**dict.fromkeys(self.limited, math.nan), **outputs, "value": math.nan}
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
        """All that the scores depend on, so that a checkpoint never answers for other data."""
        if not self.stored:
            return ""
        options = {key: value for key, value in self.options.items() if key != "verbose"}
        scorer = options.pop("scorer")
        scorers, params = getattr(scorer, "_scorers", {"score": scorer}), self.estimator.get_params()
        functions = {f"scoring {name}": getattr(each, "_score_func", each) for name, each in scorers.items()}
        code = Fingerprint(print, functions | params).note["settings"]  # labels hold only the names of functions
        model = [type(self.estimator), params, scorers, code, self.metric, self.candidates.identity()]
        return json.dumps(codec.encode(model, labels=True)) + joblib.hash((self.X, self.y, self.splits, options))


def original(error: ObjectiveError) -> Exception | None:
    """This error as the type that the objective raised, perhaps in another process. None if it raised nothing."""
    if not (names := re.findall(f"{_NOTE}(\\S+)", str(error))):
        return None
    with contextlib.suppress(Exception):  # the type is local, or needs other arguments
        return pkgutil.resolve_name(names[-1])(re.sub(f"{_NOTE}.*", "", str(error)).strip())
    return error
