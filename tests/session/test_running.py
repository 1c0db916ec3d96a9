"""Stop rules, callbacks, failures, return values and noise."""

import math
import time
from decimal import Decimal

import numpy as np
import pytest

from benchmarks.harness.virtual_clock import VirtualExecutor, lognormal
from hone_ray import (
    ChoiceParameter,
    EvaluationFailed,
    ObjectiveError,
    RandomSearch,
    RandomSearchConfig,
    RangeParameter,
    SearchSpace,
    optimize,
)
from tests.support import assert_same_rows, box, run_script

x = RangeParameter("x", 0, 1)


def search(objective, space=(x,), **settings):
    return optimize(objective, space, **{"method": "random", "max_evaluations": 50, "seed": 0, **settings})


@pytest.mark.parametrize(("maximize", "threshold"), [(False, 0.01), (True, 0.995)])
def test_a_threshold_stops_at_the_row_that_reaches_it(maximize, threshold):
    calls = []
    settings = {"threshold": threshold, "maximize": maximize, "max_evaluations": 10**6}
    result = search(lambda x: calls.append(x) or x, **settings)
    assert (result.stop_reason, result.evaluations, result.best_value) == ("threshold", len(calls), calls[-1])
    assert_same_rows(result, search(lambda x: x, executor=VirtualExecutor(8, lognormal(1, 1)), **settings))


def test_max_time_is_a_total_over_resumes(tmp_path):
    def run(max_time):
        executor = VirtualExecutor(2, lambda id: 1.0)
        return search(lambda x: x, max_evaluations=None, max_time=max_time, executor=executor, checkpoint=tmp_path)

    assert [(each.stop_reason, each.evaluations) for each in map(run, (5, 5, 8))] == [("time", n) for n in (10, 10, 16)]


def test_max_time_ends_a_real_run():
    result = search(lambda x: time.sleep(0.01) or x, max_evaluations=None, max_time=0.2)
    assert result.stop_reason == "time" and 1 <= result.evaluations <= 20 and result.elapsed >= 0.2


def test_a_callback_follows_the_run_and_can_stop_it():
    seen = []

    def callback(result):
        seen.append((result.evaluations, result.best_value, len(result.df), result.stop_reason))
        return result.evaluations == 7

    result = search(lambda x: x, callback=callback)
    assert seen == [(n + 1, best, n + 1, None) for n, best in enumerate(result.df.value.cummin())]
    assert (result.stop_reason, result.evaluations) == ("callback", 7)


def test_an_optimizer_goes_on_after_a_stop_and_starts_again_after_reset():
    optimizer = RandomSearch([x], RandomSearchConfig(max_evaluations=20, seed=0))
    part = optimizer.optimize(abs_x, callback=lambda result: result.evaluations == 5)
    whole = optimizer.optimize(abs_x)
    assert (part.evaluations, whole.evaluations, optimizer.done) == (5, 20, True)
    with pytest.raises(ValueError, match="another objective.*reset"):
        optimizer.optimize(lambda x: -x)
    optimizer.reset()
    assert not optimizer.done
    assert_same_rows(whole, optimizer.optimize(abs_x))


def abs_x(x):
    return abs(x)


def test_each_kind_of_failure_is_a_row_with_a_reason(caplog):
    def objective(kind):
        if kind == "expected":
            raise EvaluationFailed("did not converge")
        return {"ok": 1.0, "nan": math.nan, "inf": -math.inf}[kind]

    result = optimize(objective, [ChoiceParameter("kind", ["ok", "nan", "inf", "expected", "bug"])], method="grid")
    assert list(result.df.status) == ["ok"] + ["failed"] * 4 and result.best_value == 1
    assert list(result.df.error[1:]) == [
        "value is nan",
        "value is -inf",
        "EvaluationFailed: did not converge",
        "KeyError: 'bug'",
    ]
    assert caplog.text.count("Traceback") == 1 and "{'kind': 'bug'}" in caplog.text


def test_f2_an_objective_that_always_raises_stops_early_with_its_traceback(tmp_path):
    calls = []

    def broken(x):
        calls.append(x)
        return x / 0

    with pytest.raises(ObjectiveError, match=r"(?s)first 10.*return x / 0.*ZeroDivisionError"):
        search(broken, checkpoint=tmp_path)
    assert len(calls) == 10
    assert_same_rows(search(abs_x, checkpoint=tmp_path), search(abs_x))


def test_quick_failures_among_slow_successes_are_no_outage():
    def objective(x, trial):
        return x / (trial.id % 2)

    executor = VirtualExecutor(64, lambda id: 1000.0 if id % 2 else 1.0)
    assert search(objective, executor=executor, max_evaluations=200).evaluations == 200


def test_expected_failures_never_stop_a_run_but_no_success_at_all_raises():
    def objective(x):
        raise EvaluationFailed("no mesh")

    with pytest.raises(ObjectiveError, match=r"None of the 50 evaluations succeeded.*no mesh"):
        search(objective)


def test_on_error_raise_stops_at_the_first():
    calls = []
    with pytest.raises(ObjectiveError, match="ZeroDivisionError"):
        search(lambda x: calls.append(x) or 1 / (len(calls) - 30), on_error="raise")
    assert len(calls) == 30


@pytest.mark.parametrize(
    ("returned", "cause"),
    [
        (None, "return statement"),
        ("0.5", "'0.5'.*must be a number"),
        ((1, 2), "a tuple"),
        (np.ones(3), "must be a number"),
        (1j, "a complex"),
        ({"loss": 1}, r"without 'value'; it holds \['loss'\]"),
    ],
)
def test_a_bad_return_value_names_its_cause(returned, cause):
    with pytest.raises(ObjectiveError, match=cause):
        search(lambda x: returned)


@pytest.mark.parametrize("returned", [2, np.float32(2), np.array([2.0]), np.int8(2), Decimal(2), {"value": 2}])
def test_any_number_is_a_value(returned):
    assert search(lambda x: returned, max_evaluations=2).best_value == 2.0


switch = ChoiceParameter("switch", [False, True])


@pytest.mark.parametrize(
    ("objective", "settings", "cause"),
    [
        (lambda x, y: 0, {}, "requires 'y', which is not in the search space"),
        (lambda z=1: 0, {}, "does not take 'x'"),
        (lambda x, /: 0, {}, "by name"),
        (3, {}, "must be a plain function"),
        (lambda switch, x: 0, {"space": SearchSpace([switch, x], conditions=[switch[True] >> x])}, "x=None"),
        (abs_x, {"max_evaluations": None}, "needs max_evaluations or max_time"),
        (abs_x, {"max_evaluations": 0}, "max_evaluations=0"),
        (abs_x, {"max_evaluations": True}, "must be a number"),
        (abs_x, {"max_evals": 5}, "Did you mean 'max_evaluations'"),
        (abs_x, {"worker": 5}, "Did you mean 'workers'"),
        (abs_x, {"sample_continuous": True}, "belongs to method='grid'"),
        (abs_x, {"method": "bayes"}, "Did you mean 'bayesian'"),
        (abs_x, {"sampling": "halton"}, "sampling='halton'.*sobol"),
        (abs_x, {"executor": "process"}, "Did you mean 'processes'"),
        (abs_x, {"executor": "inline", "timeout": 1}, "takes no timeout"),
        (abs_x, {"contexts": [[1]]}, "takes no contexts"),
        (abs_x, {"initial_points": {"x": 2}}, "Starting point 1.*'x'.*outside its range"),
        (abs_x, {"initial_points": [{"x": 0}, {"x": 2}]}, "Starting point 2.*'x'"),
        (abs_x, {"initial_points": {"x": 0, "xx": 0}}, "'xx' is not in the search space"),
        (abs_x, {"initial_points": {"x": 1}, "space": SearchSpace([x], [x <= 0.5])}, "breaks the constraint"),
        (
            abs_x,
            {
                "initial_points": {"x": 1, "switch": False},
                "space": SearchSpace([switch, x], conditions=[switch[True] >> x]),
            },
            "'x' is switched off",
        ),
    ],
)
def test_bad_input_is_refused_before_anything_is_stored(objective, settings, cause, tmp_path):
    with pytest.raises((ValueError, TypeError), match=cause):
        search(objective, checkpoint=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_a_config_is_frozen():
    with pytest.raises(ValueError, match="frozen"):
        RandomSearchConfig().seed = 1


def test_each_trial_has_its_own_repeatable_seed():
    seeds = [list(search(lambda x, trial: trial.seed, seed=seed, max_evaluations=2000).df.value) for seed in (0, 0, 1)]
    assert seeds[0] == seeds[1] != seeds[2] and len(set(seeds[0])) == 2000


def test_a_vectorized_objective_gives_the_same_table_in_few_calls():
    kind, n = ChoiceParameter("kind", ["a", "b"]), RangeParameter("n", 1, 5, integer=True)
    space, calls = SearchSpace([kind, n, x], conditions=[kind["a"] >> n]), []

    def objective(kind, x, n=0):
        calls.append(x)
        return {"value": x + n + (kind == "b"), "twice": 2 * x}

    together = search(objective, space, max_evaluations=1000, vectorized=True)
    assert len(calls) < 30 and all(isinstance(call, np.ndarray) for call in calls)
    assert_same_rows(together, search(objective, space, max_evaluations=1000))


def test_a_vectorized_exception_is_blamed_on_its_row():
    def objective(x):
        assert (x < 0.9).all()
        return x

    df = search(objective, vectorized=True, max_evaluations=200).df
    assert ((df.status == "failed") == (df.x >= 0.9)).all()
    with pytest.raises(ObjectiveError, match="must return 1 values"):
        search(lambda x: x.sum(), vectorized=True)


def test_a_run_that_idles_for_order_names_the_switch(caplog):
    for repeatable in (False, True):
        executor = VirtualExecutor(16, lognormal(1, 2))
        search(
            lambda **p: sum(p.values()),
            box(3),
            method="cmaes",
            max_evaluations=500,
            executor=executor,
            repeatable=repeatable,
        )
        assert ("repeatable=False" in caplog.text) == repeatable


def test_importing_loads_no_heavy_library(tmp_path):
    source = (
        "import sys, hone_ray; print({'ray', 'sklearn', 'matplotlib', 'pandas', 'scipy.linalg'} & set(sys.modules))"
    )
    assert run_script(tmp_path, source)[0] == "set()\n"
