"""What every method must do."""

import math

import numpy as np
import pytest

from benchmarks.harness.virtual_clock import VirtualExecutor, lognormal
from hone_ray import ChoiceParameter, Constraint, FixedParameter, Output, RangeParameter, Result, SearchSpace, optimize
from hone_ray.catalog import METHODS
from tests.support import assert_same_rows, box

SEARCHERS = [name for name in METHODS if name != "none"]
CONTEXTUAL = ["creps", "ccmaes"]
PLAIN = [name for name in SEARCHERS if name not in CONTEXTUAL]
ADAPTIVE = [name for name in PLAIN if name not in ("random", "grid")]
MODELLED = ["bayesian", "auto"]  # these get small budgets
RANGES_ONLY = ["cmaes", "acmes", "reps", *CONTEXTUAL]


def search(method, objective, space, budget, **settings):
    """A seeded run. A contextual method gets contexts, and the grid a step for each continuous range."""
    if method in CONTEXTUAL:
        settings["contexts"] = [[-1.0], [0.0], [1.0]]
    if method == "grid":
        space = SearchSpace.of(space)
        stepped = [stepped_range(parameter) if parameter.count == math.inf else parameter for parameter in space]
        space = SearchSpace(stepped, space.constraints + space.limits, space.conditions)
    return optimize(objective, space, method=method, max_evaluations=budget, **{"seed": 0, **settings})


def stepped_range(parameter):
    step = (parameter.maximum - parameter.minimum) / 200
    return RangeParameter(parameter.name, parameter.minimum, parameter.maximum, step=step)


def bowl(context=None, **params):
    return sum((value - 1) ** 2 for value in params.values())


@pytest.mark.parametrize("method", METHODS)
def test_never_reaches_the_edge_of_a_strict_rule(method):
    def objective(low, high, x, extra=0, context=None):
        assert low < high and x > 0 and bool(extra) == (low > 1)
        return {"value": high - low + x - low / 10, "size": low}

    low, high, extra = (RangeParameter(name, 1, 5, integer=True) for name in ("low", "high", "extra"))
    x = RangeParameter("x", 0, 1)
    space = SearchSpace([low, high, x, extra], [low < high, x > 0, Output("size") < 3], [(low > 1) >> extra])
    result = search(method, objective, space, 40 if method in MODELLED else 150, on_error="raise")
    assert (result.df.feasible == (result.df.low < 3)).all()


@pytest.mark.parametrize("method", METHODS)
def test_a_range_may_have_one_value(method):
    single = [
        RangeParameter("x", 0.3, 0.3),
        RangeParameter("zero", 0, 0, step=0.5),
        RangeParameter("n", 7, 7, integer=True),
        RangeParameter("rate", 1e-5, 1e-5, log=True),
    ]
    for space in single, single + box(1):
        result = search(method, bowl, space, 25)
        assert result.df[["x", "zero", "n", "rate"]].drop_duplicates().values.tolist() == [[0.3, 0, 7, 1e-5]]
    assert result.evaluations == 25
    if method != "none":
        assert result.importance()["x0"] == 1


@pytest.mark.parametrize("method", METHODS)
def test_spends_its_budget_on_valid_points(method):
    space = [
        RangeParameter("x", -1, 3),
        RangeParameter("rate", 1e-4, 10, log=True),
        RangeParameter("n", 1, 30, integer=True),
        RangeParameter("tenth", 0, 2, step=0.1),
        FixedParameter("fixed", 1),
    ]
    calls = []
    result = search(method, lambda **params: calls.append(params) or bowl(**params), space, 50)
    assert (result.stop_reason, result.evaluations, len(calls)) == ("budget", 50, 50)
    assert list(result.df.index) == list(range(50))
    for call in calls:
        assert [type(call[name]) for name in ("x", "rate", "n", "tenth", "fixed")] == [float, float, int, float, int]
        assert -1 <= call["x"] <= 3 and 1e-4 <= call["rate"] <= 10 and 1 <= call["n"] <= 30
        assert call["tenth"] in [k / 10 for k in range(21)]
    assert result.best_value == min(bowl(**call) for call in calls)


@pytest.mark.parametrize("method", METHODS)
def test_s1_no_call_breaks_a_constraint(method):
    parts = box(4, 0, 1)
    space = SearchSpace(parts, [sum(parts) <= 1, Constraint.function(lambda x0, x1: math.sqrt(x0) - x1 - 0.6)])
    df = search(method, bowl, space, 50).df
    assert len(df) == 50
    assert (df.x0 + df.x1 + df.x2 + df.x3 <= 1).all() and (np.sqrt(df.x0) - df.x1 - 0.6 <= 0).all()


@pytest.mark.parametrize("method", METHODS)
def test_a_range_can_switch_a_parameter_off(method):
    layers, units, x = RangeParameter("layers", 1, 4, integer=True), *box(2)
    calls = []
    space = SearchSpace([layers, units, x], conditions=[(layers >= 3) >> units])
    search(method, lambda **params: calls.append(params) or bowl(**params), space, 40)
    assert len(calls) == 40 and all(("x0" in call) == (call["layers"] >= 3) for call in calls)


@pytest.mark.parametrize("method", SEARCHERS)
def test_s2_nested_choices_are_searched_or_refused(method):
    model, kernel = ChoiceParameter("model", ["svm", "forest"]), ChoiceParameter("kernel", ["linear", "rbf"])
    gamma, extras = RangeParameter("gamma", 1e-5, 1, log=True), ChoiceParameter("extras", list("abcde"), choose_n=2)
    space = SearchSpace([model, kernel, gamma, extras], conditions=[model["svm"] >> kernel, kernel["rbf"] >> gamma])
    calls = []

    def objective(**params):
        calls.append(params)
        return 1 + params.get("gamma", -1 if params["model"] == "forest" else 0) + ("a" in params["extras"]) / 10

    if method in RANGES_ONLY:
        with pytest.raises(ValueError, match=r"'model' is a choice.*method='"):
            search(method, objective, space, 50)
        assert not calls
        return
    result = search(method, objective, space, 50)
    for call in calls:
        assert ("kernel" in call) == (call["model"] == "svm") and ("gamma" in call) == (call.get("kernel") == "rbf")
        assert len(set(call["extras"])) == 2
    assert len({repr(call) for call in calls}) == 50
    assert method == "grid" or set(result.best_params) == {"model", "extras"}


@pytest.mark.parametrize("method", PLAIN)
@pytest.mark.parametrize("repeatable", [True, False])
def test_s3_no_point_is_evaluated_twice(method, repeatable):
    space = [RangeParameter(name, 0, 9, integer=True) for name in "ab"]
    df = search(method, bowl, space, 60, executor=VirtualExecutor(8), repeatable=repeatable).df
    assert len(df) == len(df.drop_duplicates(["a", "b"])) == 60


@pytest.mark.parametrize("method", PLAIN)
def test_s4_a_small_space_is_used_up(method):
    a, b = (RangeParameter(name, 0, 1, integer=True) for name in "ab")
    for space, size in ([a, b], 4), (SearchSpace([a, b], [a + b <= 1]), 3):
        result = search(method, bowl, space, 50)
        assert (result.evaluations, result.stop_reason) == (size, "exhausted")


@pytest.mark.parametrize("method", [name for name in PLAIN if name != "grid"])
def test_s4_with_noise_points_repeat_and_the_mean_decides(method):
    def noisy(a, b, trial):
        return bowl(a=a, b=b) + np.random.default_rng(trial.seed).normal(0, 0.3)

    result = search(method, noisy, [RangeParameter(name, 0, 1, integer=True) for name in "ab"], 50, noise=True)
    assert result.evaluations == 50 and result.best_params == {"a": 1, "b": 1}
    assert result.best_value == pytest.approx(result.df.query("a == 1 and b == 1").value.mean())


@pytest.mark.parametrize("method", ADAPTIVE)
@pytest.mark.slow
def test_f1_failures_push_the_search_away(method):
    def objective(x):
        return math.nan if x > 0.5 else (x - 0.3) ** 2

    results = [search(method, objective, [RangeParameter("x", 0, 1)], 100, seed=seed) for seed in range(3)]
    assert all((result.df.status == "failed").sum() < 30 for result in results)
    assert all(abs(result.best_params["x"] - 0.3) < 0.02 for result in results)


@pytest.mark.parametrize("method", ADAPTIVE)
def test_v1_the_best_meets_a_measured_limit(method):
    def objective(x0, x1):
        return {"value": bowl(x0=x0, x1=x1), "load": x0 + x1}

    result = search(method, objective, SearchSpace(box(2), [Output("load") <= 0]), 60 if method in MODELLED else 600)
    assert sum(result.best_params.values()) <= 0 and 2 <= result.best_value < 2.3
    assert (result.df.feasible == (result.df.load <= 0)).all()


@pytest.mark.parametrize("method", METHODS)
def test_starting_points_come_first(method):
    starts = [{"x0": 0.35, "x1": -4.0}, {"x0": 1.1, "x1": 0.9}]
    result = search(method, bowl, box(2), 20, initial_points=starts, workers=4, executor="inline")
    assert result.df[["x0", "x1"]].head(2).to_dict("records") == starts and result.evaluations == 20


@pytest.mark.parametrize("method", SEARCHERS)
def test_maximizing_mirrors_minimizing(method):
    low = search(method, bowl, box(2), 40)
    high = search(method, lambda **params: -bowl(**params), box(2), 40, maximize=True)
    assert high.best_params == low.best_params and list(high.df.value) == list(-low.df.value)


@pytest.mark.parametrize("method", METHODS)
def test_a_seed_repeats_the_run_whatever_the_timing(method):
    inline = search(method, bowl, box(3), 70, workers=4, executor="inline")
    for seed in (1, 2):
        assert_same_rows(inline, search(method, bowl, box(3), 70, executor=VirtualExecutor(4, lognormal(1, 1, seed))))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("workers", [1, 3])
def test_r3_a_stopped_run_resumes_exactly(method, workers, tmp_path):
    budget = 60 if method in MODELLED else 300
    options = {"workers": workers, "executor": "inline"}
    unbroken = search(method, bowl, box(3), budget, **options)
    for stop in (3, budget // 3 + 1, budget - 13):
        part = search(
            method,
            bowl,
            box(3),
            budget,
            checkpoint=tmp_path,
            callback=lambda r, stop=stop: r.evaluations >= stop,
            **options,
        )
        assert (part.stop_reason, part.evaluations) == ("callback", stop)
        if stop > 3:
            (tmp_path / "snapshot.json").unlink()  # so the journal alone is replayed
    assert_same_rows(unbroken, search(method, bowl, box(3), budget, checkpoint=tmp_path, **options))
    assert_same_rows(unbroken, Result.load(tmp_path))


@pytest.mark.parametrize("method", METHODS)
def test_a_snapshot_holds_all_of_the_state(method, tmp_path):
    budget = 50 if method in MODELLED else 300
    for _ in range(4):
        stop = Result.load(tmp_path).evaluations + budget // 4 + 1 if any(tmp_path.iterdir()) else budget // 4
        result = search(
            method, bowl, box(3), budget, checkpoint=tmp_path, callback=lambda r, stop=stop: r.evaluations >= stop
        )
    assert_same_rows(search(method, bowl, box(3), budget), result)


@pytest.mark.parametrize("method", PLAIN)
def test_ask_and_tell_in_any_order(method):
    space = [RangeParameter(name, -5, 5, step=0.01) for name in "ab"]
    optimizer, rng = METHODS[method](space, max_evaluations=45, seed=1), np.random.default_rng(0)
    while not optimizer.done:
        trials = optimizer.ask(5)
        assert len(trials) == 5
        for trial in rng.permutation(trials):
            optimizer.tell(trial, failed=True) if trial.id == 7 else optimizer.tell(trial, bowl(**trial.params))
    assert optimizer.result().df.status.value_counts().to_dict() == {"ok": 44, "failed": 1}


@pytest.mark.parametrize("method", ADAPTIVE)
def test_v2_history_informs_the_search(method):
    known = search("random", bowl, box(2), 30, initial_points={"x0": 1.2, "x1": 0.9})
    result = search(method, bowl, box(2), 30, history=known)
    df = result.df
    assert result.evaluations == 30 and df.imported.sum() == 30 and not df.duplicated(["x0", "x1"]).any()
    assert df.value[~df.imported].median() < known.df.value.median() / 2


@pytest.mark.parametrize("method", METHODS)
def test_a_flat_or_huge_objective_does_no_harm(method):
    for objective in (lambda **_: 1.0), (lambda **params: 1e300 * math.sin(bowl(**params))):
        assert (search(method, objective, box(2), 50).df.status == "ok").sum() == 50
