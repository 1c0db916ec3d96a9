"""What a space promises of the runs on it."""

import math

import pytest

from hone_ray import (
    CheckpointError,
    ChoiceParameter,
    FixedParameter,
    Output,
    RangeParameter,
    Result,
    SearchSpace,
    optimize,
)
from tests.support import box

model = ChoiceParameter("model", ["svm", "forest", "mean"])
trees, depth = RangeParameter("trees", 10, 500, integer=True), RangeParameter("depth", 2, 20, integer=True)
FORESTS = SearchSpace(
    [model, trees, depth, FixedParameter("mode", "fast")],
    constraints=[model["forest"] >> (trees * depth <= 2000)],
    conditions=[model["forest"] >> [trees, depth]],
)


def train(model, mode, trees=None, depth=None):
    return {"svm": 0, "mean": 2}.get(model, 1)


@pytest.mark.parametrize("method", ["auto", "random", "cmaes", "acmes", "genetic", "tempering", "bayesian", "reps"])
def test_a_log_range_is_searched_just_as_its_logarithm_would_be(method):
    settings = {"method": method, "max_evaluations": 12, "seed": 0}
    plain = optimize(lambda x0, x1: abs(x0 + 2) + x1, box(2), **settings).df
    space = [RangeParameter("x0", 1e-5, 1e5, log=True), box(2)[1]]
    logged = optimize(lambda x0, x1: abs(math.log10(x0) + 2) + x1, space, **settings).df
    assert logged.x0.map(math.log10).tolist() == pytest.approx(plain.x0.tolist(), abs=0.1)


def test_points_that_differ_only_in_what_is_off_are_one_point():
    df = optimize(train, FORESTS, method="genetic", max_evaluations=60, seed=0).df
    assert (df.model == "svm").sum() == 1 and (df.trees * df.depth).max() <= 2000

    values = iter(range(1000))
    noisy = optimize(
        lambda model, **_: next(values) % 7 if model == "svm" else 9,
        FORESTS,
        method="random",
        noise=True,
        max_evaluations=60,
        seed=0,
    )
    assert noisy.best_value == pytest.approx(noisy.df.value[noisy.df.model == "svm"].mean())


def test_what_is_off_is_left_out_of_a_result_that_can_then_start_a_run(tmp_path):
    optimize(train, FORESTS, method="random", max_evaluations=10, seed=0).save(tmp_path / "earlier")
    earlier = Result.load(tmp_path / "earlier")
    assert earlier.best_params == {"model": "svm", "mode": "fast"} and "trees" not in repr(earlier)
    starts = [{"model": "forest", "trees": 100, "depth": 20}, earlier.best_params]
    df = optimize(train, earlier.search_space, method="genetic", max_evaluations=3, initial_points=starts).df
    assert len(df) == 3 and list(df.model[:2]) == ["forest", "svm"] and set(df["mode"]) == {"fast"}


@pytest.mark.parametrize(
    ("objective", "start", "cause"),
    [
        (lambda model, mode, trees, depth=None: 0, None, "'trees'.*default"),
        (lambda model, mode, size, **_: 0, None, "'size'"),
        (train, {"model": "svm", "trees": 10}, "'trees' is switched off"),
        (train, {"model": "forest", "tree": 10}, "Did you mean 'trees'"),
        (train, {"model": "forest", "trees": 10.5, "depth": 2}, "whole number"),
        (train, {"model": "forest", "trees": 500, "depth": 20}, r"breaks .*trees \* depth <= 2000"),
        (train, {"model": "tree"}, "not one of its choices"),
        (train, {"model": "svm", "mode": "slow"}, "fixed at 'fast'"),
    ],
)
def test_the_objective_and_the_starting_points_are_checked_first(objective, start, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        optimize(objective, FORESTS, max_evaluations=5, initial_points=start)


def test_a_strict_rule_holds_for_history_and_a_resume(tmp_path):
    def run(rule, **settings):
        space = SearchSpace([trees, depth], [rule])
        settings |= {"method": "random", "max_evaluations": 3, "checkpoint": tmp_path}
        return optimize(lambda trees, depth: depth - trees, space, **settings)

    trees, depth = (RangeParameter(name, 1, 5, integer=True) for name in ("trees", "depth"))
    history = [{"trees": 2, "depth": 2, "value": 0}, {"trees": 2, "depth": 3, "value": 1}]
    assert run(trees < depth, history=history).best_value == 1
    with pytest.raises(CheckpointError, match="the constraints differ"):
        run(trees <= depth)


def test_a_mean_on_the_edge_of_a_strict_limit_is_not_on_the_front():
    def objective(x, trial):
        return {"a": x, "b": -x, "size": trial.id % 2 * 2}

    settings = {"method": "none", "max_evaluations": 4, "objectives": {"a": "minimize", "b": "minimize"}}
    for limit, rows in (Output("size") < 1, 0), (Output("size") <= 1, 1):
        assert len(optimize(objective, SearchSpace([RangeParameter("x", 0, 1)], [limit]), **settings).front) == rows
