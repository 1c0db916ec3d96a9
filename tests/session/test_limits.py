"""Limits on outputs, which are known only after the evaluation."""

import math

import numpy as np
import pytest

from benchmarks.harness.virtual_clock import VirtualExecutor
from hone_ray import (
    ASHA,
    ChoiceParameter,
    ObjectiveError,
    Output,
    RandomSearch,
    RangeParameter,
    Result,
    SearchSpace,
    optimize,
)
from hone_ray.core.limits import margins
from tests.support import assert_same_rows

X, Y = RangeParameter("x", 0, 1), RangeParameter("y", 0, 1)
STRESS = Output("stress")
LIMITED = SearchSpace([X, Y], [STRESS <= 1])
BUDGETS = {"bayesian": 30, "cmaes": 300, "acmes": 200, "genetic": 600, "tempering": 1500, "reps": 600}


def beam(x, y):
    """The limit rules out the origin. Within it the best value is 0.5, at x = y = 0.5."""
    return {"value": x * x + y * y, "stress": 2 - x - y}


def search(objective=beam, space=LIMITED, n=60, **settings):
    return optimize(objective, space, **{"method": "random", "seed": 0, **settings}, max_evaluations=n, progress=False)


def assert_best_is_feasible(result):
    df = result.df
    assert (df.feasible == (df.stress <= 1)).all()
    assert df.value.min() < result.best_value == df.value[df.feasible].min()
    assert beam(**result.best_params)["stress"] <= 1


@pytest.mark.parametrize(("method", "n"), BUDGETS.items())
def test_methods_close_in_on_the_limit(method, n):
    results = [search(n=n, method=method, seed=seed) for seed in range(3)]
    for result in results:
        assert_best_is_feasible(result)
    assert np.median([result.best_value for result in results]) < 0.51


@pytest.mark.parametrize(("method", "n"), BUDGETS.items())
def test_methods_find_a_small_feasible_region(method, n):
    def hidden(x, y):
        return {"value": x + y, "stress": math.hypot(x - 0.8, y - 0.7) / 0.01}

    assert sum(search(hidden, n=n, method=method, seed=seed).best_value is not None for seed in range(3)) >= 2


@pytest.mark.parametrize("method", ["random", "cmaes", "bayesian"])
@pytest.mark.parametrize("noise", [False, True])
def test_a_run_with_no_feasible_point_says_so(method, noise, caplog, tmp_path):
    result = search(space=SearchSpace([X, Y], [STRESS <= -1]), n=15, method=method, noise=noise, checkpoint=tmp_path)
    assert "feasible" in caplog.text and "stress" in caplog.text
    for each in (result, Result.load(tmp_path)):
        assert (each.best_params, each.best_value, each.evaluations) == (None, None, 15)
        assert not each.df.feasible.any() and each.front.empty
        assert "feasible" in repr(each)


@pytest.mark.parametrize("method", ["cmaes", "genetic", "bayesian"])
def test_it_resumes_exactly_and_loads(method, tmp_path):
    search(n=24, method=method, checkpoint=tmp_path, callback=lambda result: result.evaluations >= 13)
    resumed = search(n=24, method=method, checkpoint=tmp_path)
    assert_same_rows(resumed, search(n=24, method=method))
    resumed.save(tmp_path / "saved")
    for path in (tmp_path, tmp_path / "saved"):
        assert_same_rows(Result.load(path), resumed)
        assert Result.load(path).best_params == resumed.best_params


def test_a_changed_limit_is_refused_and_judges_a_history_anew(tmp_path):
    old, looser = search(checkpoint=tmp_path), SearchSpace([X, Y], [STRESS <= 1.5])
    with pytest.raises(ValueError, match="constraints differ"):
        search(space=looser, checkpoint=tmp_path)
    assert RandomSearch(looser, history=old).result().best_value == old.df.value[old.df.stress <= 1.5].min()


@pytest.mark.parametrize("settings", [{"vectorized": True}, {"executor": "processes", "workers": 1}])
def test_other_ways_to_evaluate(settings):
    assert_same_rows(search(lambda x, y: {"value": x * x + y * y, "stress": 2 - x - y}, **settings), search())


def test_by_hand():
    optimizer = RandomSearch(LIMITED, seed=0)
    for trial in optimizer.ask(40):
        with pytest.raises(TypeError, match="stress"):
            optimizer.tell(trial, 1.0)
        optimizer.tell(trial, beam(**trial.params))
    assert_best_is_feasible(optimizer.result())


def test_limits_mix_outputs_parameters_and_the_value():
    df = search(space=SearchSpace([X, Y], [STRESS * X <= Y, Output("value") >= 0.3, Y <= 0.9]), maximize=True).df
    assert (df.feasible == ((df.stress * df.x <= df.y) & (df.value >= 0.3))).all()
    assert df.feasible.any() and not df.feasible.all()


@pytest.mark.parametrize("elsewhere", [{"stress": 5}, {"stress": math.nan}, {"stress": None}, {}], ids=str)
def test_a_conditional_limit_binds_only_where_it_applies(elsewhere):
    metal = ChoiceParameter("metal", ["steel", "brass"])
    space = SearchSpace([X, Y, metal], [metal["steel"] >> (STRESS <= 1)])
    df = search(lambda metal, x, y: beam(x, y) if metal == "steel" else {"value": 9, **elsewhere}, space).df
    assert set(df.status) == {"ok"}
    assert (df.feasible == ((df.metal == "brass") | (df.stress <= 1))).all()


@pytest.mark.parametrize("unmeasured", [math.nan, math.inf])
@pytest.mark.parametrize("noise", [False, True])
def test_an_output_that_could_not_be_measured_is_not_feasible(unmeasured, noise):
    result = search(lambda x, y: {"value": x, "stress": unmeasured if x < 0.5 else 0}, method="cmaes", noise=noise)
    assert (result.df.feasible == (result.df.x >= 0.5)).all()
    assert result.best_value >= 0.5


def test_a_missing_output_is_named():
    with pytest.raises(ObjectiveError, match="without 'stress'"):
        search(lambda x, y: {"value": x, "strain": y})


@pytest.mark.parametrize("noise", [False, True])
def test_only_a_feasible_row_reaches_the_threshold(noise):
    result = search(n=1000, threshold=0.55, noise=noise)
    assert result.stop_reason == "threshold" and result.best_value <= 0.55
    assert_best_is_feasible(result)


def test_with_noise_the_best_is_feasible_on_average():
    def noisy(trial, x):
        return {"value": x, "stress": 1.45 - x + np.random.default_rng(trial.seed).normal(0, 0.15)}

    space = SearchSpace([RangeParameter("x", 0, 1, step=0.1)], [STRESS <= 1])
    results = [search(noisy, space, 400, noise=True, seed=seed) for seed in range(40)]
    assert all(result.df.x[result.df.feasible].min() < 0.45 for result in results)
    assert sum(result.best_params == {"x": 0.5} for result in results) >= 32


def test_with_noise_a_lucky_measurement_seldom_makes_the_best():
    def noisy(trial, x, y):
        return {"value": x + y / 100, "stress": 1.5 - x + np.random.default_rng(trial.seed).normal(0, 0.1)}

    best = [search(noisy, n=400, noise=True, seed=seed).best_params for seed in range(40)]
    assert None not in best
    assert sum(params["x"] > 0.45 for params in best) >= 32


def test_a_pruned_row_has_no_outputs_and_is_not_feasible():
    def train(trial, x, y):
        for step in (1, 2, 3):
            trial.report(step, -x)
        return beam(x, y)

    result = search(train, pruner=ASHA(max_step=3))
    assert "pruned" in set(result.df.status)
    assert_best_is_feasible(result)


def test_a_noisy_run_with_no_feasible_row_spends_its_budget_without_a_pause():
    space = SearchSpace([RangeParameter("x", 0, 1)], [Output("value") < 0])
    result = optimize(lambda x: 0.0, space, method="none", noise=True, max_evaluations=30, executor=VirtualExecutor(2))
    assert (result.evaluations, result.best_params) == (30, None)


@pytest.mark.parametrize("method", ["auto", "bayesian"])
def test_a_band_is_searched_beside_another_limit(method):
    space = SearchSpace([X, Y], [abs(STRESS - 1) <= 0.01, Output("value") >= 0])
    assert search(space=space, method=method, n=20).best_value < 0.52


GAP, LOAD, SPAN = Output("gap"), Output("load"), Output("span")
PLAINLY = [GAP <= 0.125, GAP >= -0.125, LOAD <= 2 * SPAN]
REWRITTEN = {
    "scaled": [GAP * 1e6 <= 125e3, GAP / 1e3 >= -125e-6, LOAD * 1e-9 <= 2e-9 * SPAN],
    "shifted": [GAP + 100 <= 100.125, -0.125 - GAP <= 0, LOAD - SPAN + 7 <= SPAN + 7],
    "abs and a ratio": [abs(GAP) <= 0.125, LOAD / SPAN <= 2],
    "a square and the inverse ratio": [GAP**2 * 64 <= 1, SPAN / LOAD >= 0.5],
    "a relative error": [abs((GAP + 4) / 4 - 1) <= 1 / 32, 1 - 2 * SPAN / LOAD <= 0],
}


def bracket(x, y):
    return {"value": x + y, "gap": 9 * (x - y) + 1, "load": 9 - 8 * x, "span": 0.1 + y * y}


@pytest.mark.parametrize("limits", REWRITTEN.values(), ids=REWRITTEN)
def test_the_margins_do_not_depend_on_the_writing(limits):
    found = []
    for each in (PLAINLY, limits):
        result = search(bracket, SearchSpace([X, Y], each))
        found.append(margins(result.table, result.ids))
    assert found[1] / abs(found[1][0]) == pytest.approx(found[0] / abs(found[0][0]))


@pytest.mark.parametrize("method", ["cmaes", "acmes", "genetic", "tempering", "reps"])
def test_methods_take_the_same_steps_however_the_limits_are_written(method):
    first, *others = (
        search(bracket, SearchSpace([X, Y], each), 90, method=method) for each in (PLAINLY, *REWRITTEN.values())
    )
    assert not first.df.feasible.all()
    for other in others:
        assert other.df[["x", "y"]].to_numpy() == pytest.approx(first.df[["x", "y"]].to_numpy())


@pytest.mark.parametrize(
    "limit",
    [
        abs(GAP) >= 2,
        abs(GAP) < 1,
        1 / GAP <= 1,
        GAP**0.5 <= 1,
        GAP**2 <= -1,
        GAP**3 < X,
        GAP**-2 <= 1,
        2**GAP <= 3,
        abs(GAP) / (X - 0.5) <= 3,
        abs(GAP) + abs(LOAD - 5) <= 4,
        abs(GAP) * GAP <= 1,
        (X > 0.5) >> (abs(GAP) <= 1),
    ],
    ids=repr,
)
def test_a_margin_has_the_sign_of_its_limit(limit):
    steps = [RangeParameter(name, 0, 1, step=0.125) for name in "xy"]
    result = search(lambda x, y: bracket(x, y) | {"gap": 8 * (x - y)}, SearchSpace(steps, [limit]), 81, method="grid")
    assert ((margins(result.table, result.ids) <= 0).all(axis=1) == result.df.feasible).all()
