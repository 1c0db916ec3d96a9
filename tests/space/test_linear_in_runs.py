"""Equalities, mixtures and chains under every method and front end."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import scipy.stats

from hone_ray import (
    CMAES,
    CheckpointError,
    Constraint,
    GridSearch,
    Output,
    RangeParameter,
    Result,
    SearchSpace,
    optimize,
)
from hone_ray.catalog import METHODS
from hone_ray.cli.main import main
from hone_ray.storage.fingerprint import _Walk
from tests.support import assert_same_rows, box

SHARES = box(6, 0, 1)
MIXTURE = SearchSpace(SHARES, [sum(SHARES) == 1])
BEST = np.array([0.4, 0.3, 0.2, 0.1, 0, 0])
SEARCHERS = [
    name for name in METHODS if name not in ("none", "grid", "bayesian")
]  # the default begins with Bayesian optimization


def distance(context=None, **shares):
    w = np.array([shares[each.name] for each in SHARES])
    assert abs(w.sum() - 1) < 1e-9 and w.min() >= 0
    return float(((w - BEST) ** 2).sum() + 0.1 * w[4:].sum())


def search(method, objective, space, budget, **settings):
    contexts = {"contexts": [[0.0], [1.0]]} if method in ("creps", "ccmaes") else {}
    return optimize(objective, space, method=method, max_evaluations=budget, on_error="raise", **contexts, **settings)


@pytest.mark.parametrize(
    ("method", "budget", "gap"),
    [
        ("auto", 35, 1e-3),
        ("cmaes", 300, 1e-4),
        ("acmes", 120, 1e-4),
        ("genetic", 600, 1e-4),
        ("tempering", 800, 3e-3),
        ("reps", 800, 3e-3),
    ],
)
def test_an_optimum_on_a_face_is_found(method, budget, gap):
    values = [search(method, distance, MIXTURE, budget, seed=seed).df.value.min() for seed in range(3)]
    assert np.median(values) < gap


@pytest.mark.parametrize("method", SEARCHERS)
def test_every_kind_of_rule_holds_together_and_a_resume_is_exact(method, tmp_path):
    def objective(context=None, **p):
        assert abs(p["x0"] + p["x1"] + p.get("x2", 0) - 1) < 1e-9 and abs(p["r0"] + 2 * p["r1"] - 0.5) < 1e-9
        assert p["x0"] * p["x1"] <= 0.2 and all(p[low.name] < p[high.name] for low, high in pairwise(knots))
        return {"value": sum((value - 0.3) ** 2 for value in p.values()), "load": p["x0"]}

    (x, y, z), n = SHARES[:3], RangeParameter("n", 2, 3, integer=True)
    rates = [RangeParameter(f"r{i}", 1e-4, 1, log=True) for i in range(2)]
    knots = [RangeParameter(f"k{i}", 0, 1) for i in range(6)]
    rules = [(n <= 2) >> (x + y == 1), x + y + z == 1, rates[0] + 2 * rates[1] == 0.5, Output("load") <= 0.9]
    rules += [Constraint.function(lambda x0, x1: x0 * x1 - 0.2), *(low < high for low, high in pairwise(knots))]
    space, budget = SearchSpace([n, x, y, z, *rates, *knots], rules, [(n >= 3) >> z]), 10 if method == "auto" else 30
    settings = {"seed": 0, "initial_points": {"x2": 0.5, "r1": 0.1}}
    whole = search(method, objective, space, budget, **settings)
    assert whole.evaluations == budget and whole.df.r0[0] == pytest.approx(0.3)
    stop = {"callback": lambda result: result.evaluations >= budget // 2}
    search(method, objective, space, budget, checkpoint=tmp_path, **settings, **stop)
    assert_same_rows(search(method, objective, space, budget, checkpoint=tmp_path, **settings), whole)


@pytest.mark.parametrize("method", ["cmaes", "genetic", "tempering"])
def test_a_chain_of_fifty_is_searched(method):
    knots, best = box(50, 0, 1), np.linspace(0, 1, 50) ** 3
    space = SearchSpace(knots, [low < high for low, high in pairwise(knots)])
    result = search(method, lambda **p: float(((list(p.values()) - best) ** 2).sum()), space, 500, seed=0)
    assert (np.diff(result.df[space.names]) > 0).all() and result.best_value < result.df.value[:10].median() / 4


@pytest.mark.parametrize("method", ["cmaes", "genetic"])
def test_a_long_chain_of_integers_is_searched(method):
    widths, best = [RangeParameter(f"w{i}", 1, 1000, integer=True) for i in range(30)], np.arange(1, 31) ** 2
    space = SearchSpace(widths, [low <= high for low, high in pairwise(widths)])
    result = search(method, lambda **p: float(((list(p.values()) - best) ** 2).sum()), space, 400, seed=0)
    assert result.best_value < result.df.value[:10].median() / 15


def test_the_best_corner_is_evaluated_once():
    shares = box(5, 0, 0.3)
    cost = lambda **w: float(np.arange(5) @ list(w.values()))  # noqa: E731
    df = search("auto", cost, SearchSpace(shares, [sum(shares) == 1]), 30, seed=0).df
    assert (abs(df.value - 1.2) < 1e-11).sum() == 1


def test_searching_a_space_does_not_change_an_objective_that_uses_it():
    def digest(searched):
        space = SearchSpace(SHARES, [sum(SHARES) == 1])
        search(searched, distance, space, 20)
        return _Walk([space], "").values

    assert digest("random") == digest("cmaes")


def test_a_front_of_mixtures():
    objectives = {"near": "minimize", "x5": "maximize"}
    objective = lambda **w: {"near": distance(**w), "x5": w["x5"]}  # noqa: E731
    df = search("genetic", objective, MIXTURE, 800, objectives=objectives, seed=0).df
    assert df.near.min() < 3e-3 and df.x5.max() > 0.99


def test_the_baseline_is_equal_shares():
    assert list(search("none", distance, MIXTURE, 1).best_params.values()) == pytest.approx([1 / 6] * 6, abs=1e-4)


@pytest.mark.parametrize("sampling", ["uniform", "sobol", "latin"])
def test_random_search_is_even(sampling):
    df = search("random", distance, MIXTURE, 500, sampling=sampling, seed=0).df
    assert min(scipy.stats.kstest(df[name], scipy.stats.beta(1, 5).cdf).pvalue for name in MIXTURE.names) > 1e-3


def test_a_grid_draws_its_continuous_ranges_evenly():
    space = SearchSpace([RangeParameter("n", 1, 300, integer=True), *SHARES], [sum(SHARES) <= 1])
    df = pd.DataFrame(GridSearch(space, sample_continuous=True, seed=0).run_step(300))
    assert len(df) == 300 and scipy.stats.kstest(df.x0, scipy.stats.beta(1, 6).cdf).pvalue > 1e-3


@pytest.mark.parametrize("settings", [{"method": "pbt", "population": 4, "interval": 1}, {}], ids=["pbt", "curves"])
def test_trainings_keep_to_a_mixture(settings):
    def train(trial, **shares):
        for step in range(trial.step + 1, 5):
            trial.report(step, distance(**shares) + 1 / step, save=lambda folder: None)
        return distance(**shares) + 1 / 4

    result = optimize(train, MIXTURE, steps_per_trial=4, max_total_steps=24, seed=0, on_error="raise", **settings)
    assert len(result.df) >= 4 and distance(**result.best_params) < 0.3


def test_a_rounded_history_is_used_and_another_equality_is_another_run(tmp_path):
    earlier = search("random", distance, MIXTURE, 20, seed=0).df[[*MIXTURE.names, "value"]]
    earlier.loc[0, "x0"] += 0.01
    earlier.to_csv(tmp_path / "earlier.csv", float_format="%.6g", index=False)
    settings = {"history": tmp_path / "earlier.csv", "checkpoint": tmp_path / "run", "seed": 0}
    for budget in 2, 4:
        df = search("cmaes", distance, MIXTURE, budget, **settings).df
    assert len(df) == 19 + 4 and abs(df[MIXTURE.names].sum(axis=1) - 1).max() < 1e-12
    assert repr(Result.load(tmp_path / "run").search_space) == repr(MIXTURE)
    with pytest.raises(CheckpointError, match="different run"):
        search("cmaes", distance, SearchSpace(SHARES, [sum(SHARES) == 0.9]), 6, checkpoint=tmp_path / "run", seed=0)


def test_ask_and_tell_refuse_an_edit_that_leaves_the_mixture():
    optimizer = CMAES(MIXTURE, seed=0)
    kept, edited = optimizer.ask(2)
    optimizer.tell(kept, distance(**kept.params))
    edited.params["x0"] += 0.01
    with pytest.raises(ValueError, match="breaks a constraint"):
        optimizer.tell(edited, 1.0)


def test_a_study_file_takes_an_equality(tmp_path):
    (tmp_path / "blend.py").write_text("def cost(a, b, c):\n    assert abs(a + b + c - 1) < 1e-9\n    return a\n")
    lines = ['objective = "blend.py:cost"', 'constraints = ["a + b + c == 1"]', 'method = "random"']
    lines += ['sampling = "latin"', "max_evaluations = 9", 'checkpoint = "run"', "[parameters]"]
    (tmp_path / "study.toml").write_text("\n".join([*lines, *(f"{n} = {{ minimum = 0, maximum = 1 }}" for n in "abc")]))
    main(["run", str(tmp_path / "study.toml")], standalone_mode=False)
    assert Result.load(tmp_path / "run").df.value.count() == 9


def test_a_search_of_an_estimator_takes_an_equality():
    from sklearn.dummy import DummyRegressor

    from hone_ray.sklearn import HoneSearchCV

    constant, quantile = RangeParameter("constant", 0, 1), RangeParameter("quantile", 0, 1)
    space = SearchSpace([constant, quantile], [constant + 2 * quantile == 1])
    fitted = HoneSearchCV(DummyRegressor(strategy="constant"), space, n_iter=4, cv=2).fit(np.eye(4), np.arange(4))
    assert [each["constant"] + 2 * each["quantile"] for each in fitted.cv_results_["params"]] == pytest.approx([1] * 4)
