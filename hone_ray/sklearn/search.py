"""HoneSearchCV. What follows a fit (predict, score, tags, metadata routing) comes from scikit-learn's base class."""

from __future__ import annotations

import math
import time
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import _fit_context, clone, is_classifier
from sklearn.model_selection import check_cv
from sklearn.model_selection._search import BaseSearchCV
from sklearn.model_selection._validation import _insert_error_scores, _warn_or_raise_about_fit_failures
from sklearn.utils import Tags, check_random_state, get_tags, indexable
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import _check_method_params

from hone_ray.catalog import optimize
from hone_ray.errors import CheckpointError, ObjectiveError
from hone_ray.executors.choose import workers_for
from hone_ray.results.result import Result
from hone_ray.sklearn.candidates import Candidates
from hone_ray.sklearn.related import translated
from hone_ray.sklearn.validation import FOLDS, CrossValidation, original_error
from hone_ray.space.starts import as_list
from hone_ray.storage import format_1
from hone_ray.storage.bucket.urls import is_url, parse, shown

_ARGUMENTS = {"seed": "random_state", "workers": "n_jobs", "on_error": "error_score", "objectives": "scoring"}
_ARGUMENTS |= {key: key for key in ("method", "max_evaluations", "executor", "checkpoint")}


class _Discreet(str):
    """A URL whose credentials stay out of the repr, which notebooks, pipelines and warnings show."""

    def __repr__(self) -> str:
        return repr(shown(str(self)))


def _discreet(given: Any) -> Any:
    """The same object unless it holds credentials in the open, as scikit-learn's `clone` demands."""
    if type(given) in (list, tuple, dict):
        items = given if isinstance(given, dict) else dict(enumerate(given))
        hidden = {key: _discreet(each) for key, each in items.items()}
        if any(hidden[key] is not each for key, each in items.items()):
            return hidden if isinstance(given, dict) else type(given)(hidden.values())
    return _Discreet(given) if type(given) is str and is_url(given) and parse(given).secrets else given


class HoneSearchCV(BaseSearchCV):
    """RandomizedSearchCV with a search that learns from the scores so far.

        search = HoneSearchCV(SVC(), {"C": loguniform(1e-2, 1e3)}, n_iter=30).fit(X, y)
        search.best_params_, search.predict(X)

    Arguments and fitted attributes are those of RandomizedSearchCV, and these:

    Args:
        search_space: a SearchSpace, a list of parameters, or what `param_distributions` takes. Give one of the two.
        max_evaluations: how many candidates are scored on all folds. `n_iter` is the same, where this is None.
            Without either there are 10 or, under `max_time`, as many as it allows.
        max_time: the seconds for the search, without the refit. Cheap candidates then come first.
        method, executor, checkpoint: as for `optimize`, whose `workers` is `n_jobs` here.
        initial_points: as for `optimize`, with the estimator's own names and values.
        related: as for `optimize`, and also fitted searches or their `cv_results_`.
        settings: further keywords of `optimize`, such as timeout.
        pre_dispatch: has no effect.

    Attributes:
        result_: the run's Result.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseSearchCV._parameter_constraints,
        "max_evaluations": [Interval(Integral, 1, None, closed="left"), None],
        "n_iter": [Interval(Integral, 1, None, closed="left"), None],
        "random_state": ["random_state"],
        "settings": [dict, None],
    }

    def __init__(
        self,
        estimator: Any,
        search_space: Any = None,
        *,
        param_distributions: Any = None,
        max_evaluations: int | None = None,
        n_iter: int | None = None,
        max_time: float | None = None,
        method: Any = "auto",
        executor: Any = None,
        checkpoint: Any = None,
        initial_points: Any = None,
        related: Any = None,
        settings: dict[str, Any] | None = None,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        random_state: Any = None,
        error_score: float | str = np.nan,
        return_train_score: bool = False,
    ) -> None:
        super().__init__(
            estimator,
            scoring=scoring,
            n_jobs=n_jobs,
            refit=refit,
            cv=cv,
            verbose=verbose,
            pre_dispatch=pre_dispatch,
            error_score=error_score,
            return_train_score=return_train_score,
        )
        self.search_space, self.param_distributions = search_space, param_distributions
        self.max_evaluations, self.n_iter, self.random_state = max_evaluations, n_iter, random_state
        self.method, self.executor, self.checkpoint, self.settings = method, executor, checkpoint, settings
        self.initial_points, self.related, self.max_time = initial_points, related, max_time

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, _discreet(value) if name in ("checkpoint", "related", "settings") else value)

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags.allow_nan, tags.input_tags.sparse = inner.input_tags.allow_nan, inner.input_tags.sparse
        tags.target_tags.multi_output = inner.target_tags.multi_output
        return tags

    @_fit_context(prefer_skip_nested_validation=False)
    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Search, then refit. `params` go to the estimator's fit, the splitter and the scorer as in scikit-learn."""
        # The base class's fit would score candidates in joblib's batches, each waiting for its slowest.
        if (self.search_space is None) == (self.param_distributions is None):
            raise ValueError("HoneSearchCV needs either search_space (its second argument) or param_distributions.")
        starts = as_list(self._given("initial_points"))
        by_position = any(str(key).startswith("position of ") for each in starts for key in each)
        by_position |= self.checkpoint is not None and format_1.began_in(self.checkpoint)
        candidates = Candidates(
            self.param_distributions if self.search_space is None else self.search_space, by_position
        )
        known = {
            "initial_points": list(map(candidates.start, starts)),
            "related": translated(self._given("related"), candidates),
        }
        scorers, metric = self._get_scorers()
        X, y = indexable(X, y)
        routed = self._get_routed_params_for_fit(_check_method_params(X, params=params))
        cv = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        splits = list(cv.split(X, y, **routed.splitter.split))
        if not splits:
            raise ValueError("cv gave no splits. A generator is used up after one fit: pass a list.")
        options = {key: getattr(self, key) for key in ("return_train_score", "error_score", "verbose")}
        options |= {"scorer": scorers, "fit_params": routed.estimator.fit, "score_params": routed.scorer.score}
        wanted = self.refit if isinstance(self.refit, str) else None
        objective = CrossValidation(self.estimator, candidates, X, y, splits, wanted, options)
        result = self._search(objective, known)

        folds = self._folds(result, len(splits))
        points = candidates.space.decode(result.table.points[result.df.index])
        results = self._format_results(list(map(candidates, points)), len(splits), folds)
        self.multimetric_ = isinstance(folds[0]["test_scores"], dict)
        if callable(self.scoring) and self.multimetric_:
            self._check_refit_for_multimetric(folds[0]["test_scores"])
            metric = self.refit
        if candidates.space.limits:
            results["feasible"] = result.df["feasible"].to_numpy()
        if self.refit or not self.multimetric_:
            self._choose(results, metric)
        if self.refit:
            self.best_estimator_ = clone(self.estimator).set_params(**clone(self.best_params_, safe=False))
            began = time.time()
            self.best_estimator_.fit(*((X,) if y is None else (X, y)), **routed.estimator.fit)
            self.refit_time_ = time.time() - began
            if hasattr(self.best_estimator_, "feature_names_in_"):
                self.feature_names_in_ = self.best_estimator_.feature_names_in_
        self.scorer_ = getattr(scorers, "_scorers", scorers)
        self.cv_results_, self.n_splits_, self.result_ = results, len(splits), result
        return self

    def _given(self, key: str) -> Any:
        """An argument that may also stand in `settings`."""
        own, other = getattr(self, key), (self.settings or {}).get(key)
        if own is not None and other is not None:
            raise ValueError(f"HoneSearchCV got {key} twice: leave it out of settings.")
        return other if own is None else own

    def _search(self, objective: CrossValidation, known: dict[str, Any]) -> Result:
        settings = {"progress": bool(self.verbose), **(self.settings or {}), **known}
        settings["max_time"] = self._given("max_time")
        timed = settings["max_time"] not in (None, math.inf)
        latest: list[Result] = []
        callback = settings.pop("callback", None)

        def watch(result: Result) -> Any:
            latest[:] = [result]
            return callback and callback(result)

        seed = self.random_state
        if seed is None:
            settings.setdefault("repeatable", False)
        # As in scikit-learn, None draws from numpy's global generator. A checkpoint keeps a seed of its own.
        if isinstance(seed, np.random.RandomState) or (seed is None and self.checkpoint is None):
            seed = check_random_state(seed).randint(2**31 - 1)
        own = {
            "method": self.method,
            "max_evaluations": self.max_evaluations or self.n_iter or (None if timed else 10),
            "maximize": True,
            "seed": seed,
            "workers": workers_for(self.executor, self.n_jobs),
            "executor": self.executor,
            "checkpoint": self.checkpoint,
            "on_error": "raise",  # what error_score covers never gets this far
            "callback": watch,
        }
        if refused := settings.keys() & {*own, "history", "objectives", "vectorized"}:
            key = min(refused)
            way = f": pass {argument}=" if (argument := _ARGUMENTS.get(key)) else ""
            raise ValueError(f"HoneSearchCV takes no {key!r} in settings{way}.")
        try:
            result = optimize(objective, objective.candidates.space, **own, **settings)
        except ObjectiveError as error:
            if cause := original_error(error):
                raise cause from None
            if not (latest or self.checkpoint):
                raise ValueError(f"No candidate was scored. {error}") from None
            if latest and latest[0].feasible:  # an outage, which a short search must not hide
                raise
            # No candidate has a score, which scikit-learn has its own words for.
            return latest[0] if latest else Result.load(self.checkpoint)
        except CheckpointError as error:
            if "keep_results" in str(error):
                raise self._other_search() from None
            raise
        if result.notes.get("outdated"):  # cv_results_ would mix scores from before and after the change
            raise self._other_search()
        if result.stop_reason == "interrupted":  # or an outer loop, such as cross_val_score, would go on
            raise KeyboardInterrupt
        return result

    def _other_search(self) -> CheckpointError:
        return CheckpointError(
            f"{shown(self.checkpoint)} holds a search with other data, folds, estimator or scoring. Use a new "
            "folder for each, and give a cv that shuffles a random_state."
        )

    def _folds(self, result: Result, n_splits: int) -> list[dict[str, Any]]:
        """What _fit_and_score gave for each candidate and fold. A timeout or a crash fails all of a candidate's."""
        df = result.df
        folds: list[dict[str, Any]] = []
        if df.empty:
            raise ValueError("No candidate was scored in the time allowed.")
        for scored, error in zip(df.get(FOLDS, [None] * len(df)), df["error"], strict=True):
            if not scored and self.error_score == "raise":
                raise RuntimeError(f"A candidate could not be scored: {error}")
            lost = {"fit_error": error, "fit_time": math.nan, "score_time": math.nan, "test_scores": self.error_score}
            if self.return_train_score:
                lost["train_scores"] = self.error_score
            folds += map(dict, scored or [lost] * n_splits)
        _warn_or_raise_about_fit_failures(folds, self.error_score)
        _insert_error_scores(folds, self.error_score)
        return folds

    def _choose(self, results: dict[str, Any], metric: Any) -> None:
        if "feasible" in results and not callable(self.refit):
            feasible = np.flatnonzero(results["feasible"])
            if not len(feasible):
                raise ValueError(f"None of the {len(results['params'])} candidates met the limits on outputs.")
            self.best_index_ = feasible[results[f"rank_test_{metric}"][feasible].argmin()]
        else:
            self.best_index_ = self._select_best_index(self.refit, metric, results)
        if not callable(self.refit):
            self.best_score_ = results[f"mean_test_{metric}"][self.best_index_]
        self.best_params_ = results["params"][self.best_index_]
