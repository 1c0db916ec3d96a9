import os
import pickle
import signal
import time

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import stats
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.metrics import accuracy_score, make_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

from hone_ray import CheckpointError, ChoiceParameter, Output, RangeParameter, Result, SearchSpace
from hone_ray.sklearn import HoneSearchCV
from hone_ray.sklearn.candidates import Candidates

X, y = load_iris(return_X_y=True)
GRID = {"C": [0.01, 0.1, 1], "kernel": ["linear", "rbf"]}
WEIGHTS, GROUPS = np.random.default_rng(0).random(150), np.arange(150) % 4


def search(estimator=None, space=GRID, **arguments):
    return HoneSearchCV(estimator or SVC(), space, **{"cv": 2, "random_state": 0, "method": "random", **arguments})


def table(fitted):
    df = pd.DataFrame(fitted.cv_results_)
    df = df.assign(params=[str(sorted(each.items())) for each in df.params])
    return df.drop(columns=df.filter(like="_time")).sort_values("params", ignore_index=True).sort_index(axis=1)


def assert_like_grid_search(estimator, grid, data=(X, y), fit=None, ours=None, **arguments):
    arguments = {"cv": 2, **arguments}
    fitted = search(estimator, grid, n_iter=99, **arguments, **ours or {}).fit(*data, **fit or {})
    theirs = GridSearchCV(estimator, grid, **arguments).fit(*data, **fit or {})
    pd.testing.assert_frame_equal(table(fitted), table(theirs), check_dtype=False)
    assert {name for name in vars(theirs) if name.endswith("_")} <= set(vars(fitted))
    assert getattr(fitted, "best_score_", None) == getattr(theirs, "best_score_", None)
    return fitted


def calling(function):
    """An estimator whose fit calls a function of its parameter. Workers cannot import this module, so it is local."""

    class Calling(RegressorMixin, BaseEstimator):
        def __init__(self, a=0):
            self.a = a

        def fit(self, X, y):
            self.value_ = function(self.a)
            return self

        def score(self, X, y):
            return self.value_

    return Calling()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("estimator", "key"), [(Ridge(), "alpha"), (RidgeClassifier(), "alpha")], ids=["regressor", "classifier"]
)
def test_it_passes_the_estimator_checks(estimator, key):
    checks = check_estimator(HoneSearchCV(estimator, {key: [0.1, 1.0]}, cv=2, error_score="raise"), on_fail=None)
    assert len(checks) > 40
    assert {check["check_name"]: check["exception"] for check in checks if check["status"] == "failed"} == {}


def both_metrics(estimator, X, y):
    return {"accuracy": estimator.score(X, y), "size": -len(estimator.support_)}


@pytest.mark.parametrize(
    "arguments",
    [
        {"return_train_score": True},
        {"scoring": ["accuracy", "f1_macro"], "refit": "f1_macro"},
        {"scoring": ["accuracy", "f1_macro"], "refit": False},
        {"scoring": both_metrics, "refit": "size"},
        {"refit": lambda results: 2},
        {"cv": GroupKFold(4), "fit": {"groups": GROUPS, "sample_weight": WEIGHTS}},
        {"data": load_iris(return_X_y=True, as_frame=True)},
    ],
)
def test_results_are_those_of_scikit_learn(arguments):
    assert_like_grid_search(SVC(), GRID, **arguments)


def test_the_metric_of_refit_is_the_one_searched():
    fitted = search(scoring=both_metrics, refit="size").fit(X, y)
    assert fitted.result_.best_value == fitted.best_score_ < 0


def test_pipelines_lists_of_dicts_kernels_and_no_target():
    pipeline = Pipeline([("scale", StandardScaler()), ("model", SVC())])
    tree = DecisionTreeClassifier(random_state=0)
    grids = [{"scale": ["passthrough"], "model__C": [0.1, 1]}, {"model": [tree], "model__max_depth": [1, None]}, {}]
    assert assert_like_grid_search(pipeline, grids).score(X, y) > 0.9
    assert not hasattr(tree, "tree_") and tree.max_depth is None
    assert_like_grid_search(SVC(kernel="precomputed"), {"C": [1]}, (X @ X.T, y))
    assert_like_grid_search(KMeans(random_state=0), {"n_clusters": range(2, 5)}, (X,))


def test_metadata_is_routed_also_in_workers():
    with sklearn.config_context(enable_metadata_routing=True):
        scale = StandardScaler().set_fit_request(sample_weight=False)
        pipeline = Pipeline([("scale", scale), ("model", SVC().set_fit_request(sample_weight="w"))])
        scoring = make_scorer(accuracy_score).set_score_request(sample_weight="w")
        fit, ours = {"w": WEIGHTS, "groups": GROUPS}, {"executor": "processes", "n_jobs": 1}
        assert_like_grid_search(pipeline, {"model__C": [0.1, 1]}, fit=fit, ours=ours, scoring=scoring, cv=GroupKFold(2))


def test_distributions():
    class Drawn:
        def rvs(self, random_state):
            return (int(random_state.randint(1, 4)),)

    candidates = Candidates(
        {
            "uniform": stats.uniform(2, 3),
            "log": stats.loguniform(1e-4, 1),
            "shifted": stats.loguniform(1e-4, 1, loc=5),
            "integer": stats.randint(1, 4),
            "one": stats.randint(7, 8),
            "normal": stats.norm(10, 2),
            "poisson": stats.poisson(3),
            "own": Drawn(),
            "array": np.array([8, 2, 4, 2]),
            "range": range(9, 0, -4),
            "mixed": [1, 1.0, 0.5],
            "set": {"b", "a"},
            "ours": RangeParameter("any", 1, 2, integer=True),
        }
    )
    drawn = [candidates(point) for point in candidates.space.sample(500, 0)]
    assert candidates.space["set"].choices == ["a", "b"]  # in every process, so that a seed repeats
    df = pd.DataFrame(drawn)
    assert 2 < df.uniform.min() < 2.1 and 4.9 < df.uniform.max() < 5
    assert 0.005 < df.log.median() < 0.02 and 5.005 < df.shifted.median() < 5.02
    assert stats.kstest(df.normal, stats.norm(10, 2).cdf).pvalue > 0.01
    assert set(range(8)) < set(df.poisson) and df.poisson.dtype == int
    expected = {"integer": [1, 2, 3], "one": [7], "own": [(1,), (2,), (3,)], "array": [2, 4, 8], "range": [1, 5, 9]}
    for key, values in {**expected, "mixed": [1, 1.0, 0.5], "set": "ab", "ours": [1, 2]}.items():
        assert {repr(each[key]) for each in drawn} == set(map(repr, values))


def test_dicts_share_what_they_have_in_common():
    dicts = [{"kernel": [kernel], "C": stats.loguniform(1, high)} for kernel, high in [("a", 9), ("b", 9), ("c", 2)]]
    candidates = Candidates(dicts)
    assert candidates.space.dimension == 3
    highest = pd.DataFrame(map(candidates, candidates.space.sample(200, 0))).groupby("kernel").C.max()
    assert highest.a > 2 and highest.b > 2 > highest.c


def test_the_default_method_learns_and_keeps_off_the_ends_of_a_uniform():
    fitted = HoneSearchCV(calling(lambda a: -a), param_distributions={"a": stats.uniform()}, n_iter=12, random_state=0)
    assert 0 < fitted.fit(X, y).best_params_["a"] < 0.005


def test_a_search_space_with_conditions_clones_nests_and_pickles():
    kernel, gamma = ChoiceParameter("kernel", ["linear", "rbf"]), RangeParameter("gamma", 1e-3, 1, log=True)
    unfitted = search(space=SearchSpace([kernel, gamma], conditions=[kernel["rbf"] >> gamma]), max_evaluations=4)
    fitted = pickle.loads(pickle.dumps(clone(unfitted).fit(X, y)))
    assert fitted.cv_results_["param_gamma"].mask.tolist() == (fitted.cv_results_["param_kernel"] == "linear").tolist()
    assert fitted.cv_results_["params"] == unfitted.fit(X, y).cv_results_["params"]
    assert len(fitted.cv_results_["params"]) == 4 and "HoneSearchCV" in repr(fitted)
    assert cross_val_score(unfitted, X, y, cv=3).min() > 0.9
    assert search(space=[gamma], random_state=np.random.RandomState(0), n_iter=2).fit(X, y).score(X, y) > 0.5


def test_without_a_random_state_numpys_global_seed_decides():
    def drawn(seed):
        np.random.seed(seed)  # noqa: NPY002
        return search(space={"C": stats.expon()}, random_state=None, n_iter=3).fit(X, y).cv_results_["params"]

    assert drawn(1) == drawn(1) != drawn(2)


def test_a_limit_on_another_metric():
    def limited(size):
        space = SearchSpace([ChoiceParameter("C", [0.01, 0.1, 1, 10])], [Output("mean_test_size") <= -size])
        return search(space=space, scoring=both_metrics, refit="accuracy").fit(X, y)

    assert limited(60).best_params_["C"] < 1 <= limited(0).best_params_["C"]
    with pytest.raises(ValueError, match="None of the 4 candidates met"):
        limited(1000)


@pytest.mark.filterwarnings("ignore:One or more")
@pytest.mark.parametrize("arguments", [{}, {"error_score": 0}, {"scoring": both_metrics, "refit": "accuracy"}])
def test_failed_fits_get_the_error_score(arguments):
    with pytest.warns(FitFailedWarning, match="2 fits failed"):
        fitted = assert_like_grid_search(SVC(), {"C": [-1, 1]}, **arguments)
    assert sorted(fitted.result_.df.status) == ["failed", "ok"]


def test_errors_keep_their_types(tmp_path):
    for _ in range(2):
        with pytest.raises(ValueError, match="All the 24 fits failed"):
            search(space={"C": range(-12, 0)}, n_iter=12, checkpoint=tmp_path).fit(X, y)
    with pytest.raises(ZeroDivisionError):
        search(calling(lambda a: 1 / a), {"a": [0, 1]}, error_score="raise").fit(X, y)
    with pytest.raises(ValueError, match="Invalid parameter 'c'"):
        search(space={"c": [1, 2]}).fit(X, y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"space": None}, "either search_space .* or param_distributions"),
        ({"space": {"kernel": "rbf"}}, "single value in a list"),
        ({"space": {"C": stats.loguniform(0, 1)}}, "loguniform distribution of 'C' are out of its bounds"),
        ({"settings": {"seed": 1}}, "pass random_state="),
        ({"space": {"C": []}}, "no choices"),
        ({"n_iter": 0}, "n_iter"),
        ({"settings": {"maximize": False}}, "no 'maximize'"),
        ({"cv": []}, "no splits"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        search(**arguments).fit(X, y)


@pytest.mark.filterwarnings("ignore:One or more")
def test_a_timeout_is_a_failed_fit():
    sleeper = calling(lambda a: time.sleep(a) or 1.0)
    with pytest.warns(FitFailedWarning):
        fitted = search(sleeper, {"a": [0, 600]}, settings={"timeout": 2}).fit(X, y)
    assert fitted.best_params_ == {"a": 0} and np.isnan(fitted.cv_results_["mean_test_score"]).sum() == 1


def test_the_first_ctrl_c_raises_and_the_checkpoint_resumes(tmp_path):
    calls = []

    def fit(a):
        calls.append(a)
        if len(calls) == 7:
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(60)
        return a

    unfitted = search(calling(fit), {"a": stats.expon()}, n_iter=6, checkpoint=tmp_path, refit=False)
    with pytest.raises(KeyboardInterrupt):
        unfitted.fit(X, y)
    assert Result.load(tmp_path).evaluations == 3
    resumed = table(clone(unfitted).fit(X, y))
    assert len(calls) == 7 + 2 + 6  # the best candidate is scored again
    pd.testing.assert_frame_equal(resumed, table(unfitted.set_params(checkpoint=None).fit(X, y)))


def test_a_checkpoint_answers_only_for_the_same_search(tmp_path):
    first = search(SVC(), {"C": [0.01, 0.02, 0.03]}, checkpoint=tmp_path).fit(X, y)
    changes = [
        {"estimator__tol": 1e-2},
        {"cv": KFold(2, shuffle=True)},
        {"scoring": "f1_macro"},
    ]
    for change, data in [*((change, X) for change in changes), ({}, X + 1)]:
        with pytest.raises(CheckpointError, match="other data, folds"):
            clone(first).set_params(**change).fit(data, y)
    with pytest.raises(CheckpointError, match="for the parameter 'C', choices was"):
        clone(first).set_params(search_space={"C": [0.04, 0.05, 0.06]}).fit(X, y)
    assert clone(first).set_params(n_iter=20).fit(X.copy(), y).best_score_ == first.best_score_


def test_a_checkpoint_looks_inside_functions_and_long_pipelines(tmp_path):
    def fit(function=lambda rows: rows, centre=True):
        long = Pipeline([(f"s{i}", StandardScaler(with_mean=centre or i != 35)) for i in range(40)])
        model = Pipeline([("f", FunctionTransformer(function)), ("g", None), ("svm", SVC())])
        search(model, {"g": [None, long]}, checkpoint=tmp_path, refit=False).fit(X, y)

    fit()
    fit()
    for change in {"function": lambda rows: -rows}, {"centre": False}:
        with pytest.raises(CheckpointError, match="other data, folds"):
            fit(**change)


@pytest.mark.slow
def test_on_ray_each_worker_gets_the_data_once(shared_ray, tmp_path):
    def arrive(rows):
        with open(tmp_path / "arrivals", "a") as file:
            print(os.getpid(), file=file)
        return rows

    class Rows(list):
        def __reduce__(self):
            return arrive, (list(self),)

    assert_like_grid_search(SVC(), GRID, (Rows(X.tolist()), y), ours={"executor": "ray"})
    pids = (tmp_path / "arrivals").read_text().split()
    assert 1 <= len(pids) == len(set(pids))
    with pytest.raises(ValueError, match="'C' parameter"):
        search(space={"C": [-1, 1]}, error_score="raise", executor="ray").fit(X, y)


def test_a_list_of_numbers_is_an_ordered_choice_with_the_estimators_values():
    result = search(space={"C": [10, 0.1, 1]}, method="cmaes", n_iter=3).fit(X, y).result_
    assert dict(zip(result.df["position of C"], result.df.C, strict=True)) == {0: 0.1, 1: 1, 2: 10}
    assert Candidates([{"a": [1, 1.0, 2]}, {"a": [1, 1.0, 2]}]).space.categorical.all()


@pytest.mark.parametrize(
    ("space", "start", "first"),
    [
        (GRID, {"C": 1}, {"C": 1, "kernel": "linear"}),
        (GRID, {"position of C": 0, "kernel": "rbf"}, {"C": 0.01, "kernel": "rbf"}),
        ({"C": stats.expon(), "tol": stats.uniform(0.1, 1)}, {"C": 2, "tol": 0.1}, {"C": 2, "tol": 0.1}),
        ([GRID, {"C": [5, 50], "gamma": [1, 2, 3]}], {"C": 50}, {"C": 50, "gamma": 2}),
    ],
)
def test_starting_points_are_in_the_estimators_terms(space, start, first):
    for given in {"initial_points": start}, {"settings": {"initial_points": [start]}}:
        assert search(space=space, n_iter=1, **given).fit(X, y).best_params_ == pytest.approx(first, abs=1e-4)
    with pytest.raises(ValueError, match="The starting point .*-7"):
        search(space=space, initial_points={"C": -7}).fit(X, y)


def test_other_searches_guide_it_in_the_estimators_terms():
    theirs = GridSearchCV(SVC(), {"gamma": [1e-4, 1e-3, 0.1, 0.3, 100, 1000]}, cv=2).fit(X, y)
    ours = search(space={"gamma": stats.lognorm(4)}, n_iter=10).fit(X, y)
    for related in theirs, [theirs.cv_results_], [ours], [ours.result_.df, pd.DataFrame(ours.cv_results_)]:
        guided = search(space={"gamma": stats.lognorm(3, scale=1000)}, n_iter=1, related=related).fit(X, y)
        assert guided.best_score_ > 0.9 and guided.result_.info["related"][0]["parameters"] == ["quantile of gamma"]
    assert clone(guided).fit(X, y).best_params_ == guided.best_params_
    with pytest.raises(ValueError, match="not a fitted search.*cv_results_"):
        clone(search(related=[ours])).fit(X, y)


def test_a_urls_credentials_are_used_and_never_shown():
    url = "s3://someone:hunter22@bucket/run?token=hunter22"
    given = [{"checkpoint": url}, {"related": [url]}, {"settings": {"related": url}}]
    for arguments in given:
        for each in clone(search(**arguments)), search().set_params(**arguments):
            outer = Pipeline([("search", each)])
            assert "bucket/run" in repr(each) and "hunter22" not in f"{each} {outer} {outer._repr_html_()}"
            assert arguments.items() <= pickle.loads(pickle.dumps(each)).get_params().items()


def test_under_max_time_it_goes_beyond_ten_candidates():
    def candidates(**arguments):
        settings = {"callback": lambda result: result.evaluations >= 12} | arguments.pop("settings", {})
        fitted = search(Ridge(), {"alpha": stats.uniform()}, settings=settings, **arguments).fit(X, y)
        return len(fitted.cv_results_["params"])

    assert candidates() == 10 and candidates(max_time=600, n_iter=3) == 3
    assert min(candidates(max_time=600), candidates(settings={"max_time": 600})) >= 12
