import math

import numpy as np
import pytest

from hone_ray import (
    ASHA,
    ChoiceParameter,
    FixedParameter,
    MedianPruner,
    Output,
    RandomSearch,
    RangeParameter,
    Result,
    SearchSpace,
    optimize,
)
from hone_ray.results.projection import final_costs
from tests.support import box


def shares(objective, space, n, seed=0, method="random", **settings):
    return optimize(objective, space, method=method, max_evaluations=n, seed=seed, **settings).importance()


def weighted(x0, x1, x2, x3):
    return 0 * x0 + 9 * x1**2 + x2**2 + 3 * x3**2


@pytest.mark.parametrize(("method", "n", "ranked"), [("random", 300, 4), ("cmaes", 3000, 3)])
def test_it_ranks_weighted_squares(method, n, ranked):
    orders = [list(shares(weighted, box(4), n, seed, method).index[:ranked]) for seed in range(5)]
    assert orders.count(["x1", "x3", "x2", "x0"][:ranked]) >= 4


def test_it_finds_the_total_indices_of_the_ishigami_function():
    found = shares(
        lambda x0, x1, x2: math.sin(x0) * (1 + 0.1 * x2**4) + 7 * math.sin(x1) ** 2, box(3, -math.pi, math.pi), 1500
    )
    assert found[["x0", "x1", "x2"]].tolist() == pytest.approx([0.448, 0.356, 0.196], abs=0.07)  # x2 only interacts


def test_log_scales_choices_conditions_and_failures():
    kind, rate = ChoiceParameter("kind", list("abc")), RangeParameter("rate", 1e-6, 1, log=True)
    idle = ChoiceParameter("idle", list(range(6)), choose_n=2)
    space = SearchSpace([idle, rate, kind, FixedParameter("k", 1), *box(1)], conditions=[kind["a"] >> rate])

    def objective(kind, x0, rate=1e-3, **_):
        return math.nan if x0 > 4 else 1e-30 * (6 * (kind == "b") + math.log10(rate))

    found = shares(objective, space, 300)
    assert list(found.index[:2]) == ["kind", "rate"] and found[["idle", "x0"]].max() < 0.01
    assert "k" not in found and found.sum() == pytest.approx(1)


def test_a_choice_without_effect_gets_nothing_in_a_rugged_landscape():
    found = shares(lambda x0, x1, c: math.cos(6 * x0) + math.cos(6 * x1), [*box(2), ChoiceParameter("c", [0, 1])], 600)
    assert found["c"] < 0.02


def test_a_few_parameters_that_matter_are_found_among_many():
    found = shares(lambda x7, x250, **_: x7**2 + 3 * x250, box(400), 500)
    assert set(found.index[:2]) == {"x7", "x250"} and found.iloc[:2].sum() > 0.9 and len(found) == 400


def test_one_diverged_row_does_not_hide_the_rest():
    values = iter([1e12])
    assert shares(lambda x0, x1, x2: next(values, x1), box(3), 200)["x1"] > 0.9


def test_each_objective_has_its_own_and_a_flat_one_has_none():
    objectives = {"a": "minimize", "b": "maximize", "c": "minimize"}
    result = optimize(
        lambda x0, x1: {"a": x0, "b": x1, "c": 1},
        box(2),
        method="random",
        objectives=objectives,
        max_evaluations=50,
        seed=0,
    )
    assert result.importance().index[0] == "x0" and result.importance("b").index[0] == "x1"
    assert result.importance("c").tolist() == [0, 0]
    with pytest.raises(ValueError, match="at least 2"):
        RandomSearch(box(2)).result().importance()


TRAINING = [
    RangeParameter("lr", 1e-5, 1, log=True),
    RangeParameter("unused", 0, 1),
    ChoiceParameter("idle", list("abc")),
]
CURVES = {
    "falling": lambda miss, step: miss**2 + 10 / step,
    "parting": lambda miss, step: 2.3 * math.exp(-0.2 * step * math.exp(-(miss**2))),
}


def pruned_run(curve, pruner, seed, n=50, method="random", noise=0.005, pace=lambda rng: 1):
    sign = -1 if seed % 2 else 1

    def train(trial, lr, **_):
        rng = np.random.default_rng(trial.seed)
        length = pace(rng)
        for step in range(1, 28):
            value = sign * (CURVES[curve](math.log10(lr) + 2.5, step) + rng.normal(0, noise))
            trial.report(step * length, value)
        return value

    return optimize(train, TRAINING, method=method, max_evaluations=n, seed=seed, pruner=pruner, maximize=sign < 0)


@pytest.mark.parametrize("pruner", [ASHA(max_step=27), MedianPruner()])
@pytest.mark.parametrize("curve", CURVES)
def test_pruned_rows_are_evidence(curve, pruner):
    found = [pruned_run(curve, pruner, seed).importance()["lr"] for seed in range(10)]
    assert min(found) > 0.95


def test_the_few_rows_far_from_a_searchs_optimum_credit_no_unused_parameter():
    found = [pruned_run("falling", ASHA(max_step=27), seed, 30, "auto").importance()["lr"] for seed in range(4)]
    assert min(found) > 0.97


def test_steps_may_differ_between_rows_and_the_run_may_be_a_stored_one(tmp_path):
    pruned_run("falling", ASHA(max_step=27), 0, 200, pace=lambda rng: rng.uniform(1, 1.2)).save(tmp_path / "run")
    assert Result.load(tmp_path / "run").importance()["lr"] > 0.95


@pytest.mark.parametrize("seed", range(4))
def test_a_pruned_row_gets_the_value_that_it_would_have_ended_with(seed):
    result = pruned_run("falling", ASHA(max_step=27), seed, noise=0)
    expected = (np.log10(result.df["lr"].to_numpy(float)) + 2.5) ** 2 + 10 / 27
    assert (result.df["status"] == "pruned").sum() > 25
    assert final_costs(result.table, result.df.index.to_numpy(), 0) == pytest.approx(expected)


@pytest.mark.parametrize("noise", [0, 1])
def test_a_parameter_that_decides_failure_matters(noise):
    def objective(trial, lr, **_):
        return math.nan if lr > 3e-3 else noise * np.random.default_rng(trial.seed).normal()

    assert np.median([shares(objective, TRAINING, 120, seed)["lr"] for seed in range(7)]) > 0.8


@pytest.mark.parametrize("chance", [0.3, 0.7])
def test_failures_that_strike_anywhere_credit_no_parameter(chance):
    def objective(trial, lr, **_):
        return math.nan if np.random.default_rng(trial.seed).random() < chance else math.log(lr)

    assert min(shares(objective, TRAINING, 100, seed)["lr"] for seed in range(7)) > 0.98


def test_rows_that_break_a_limit_are_evidence():
    space = SearchSpace(TRAINING, [Output("miss") <= 0.2])
    found = shares(lambda lr, **_: dict.fromkeys(["value", "miss"], abs(math.log10(lr) + 2.5)), space, 60)
    assert found["lr"] > 0.98


@pytest.mark.parametrize("seed", range(3))
def test_rows_that_follow_a_limit_do_not_swap_the_parameters_that_it_ties_together(seed):
    def spring(wire, coil, turns):
        rate = 1e4 * wire**4 / (coil**3 * turns)
        return {"value": wire**2 * coil * (turns + 2), "rate": rate, "stress": 255 * coil / wire**3}

    ranges = [RangeParameter("wire", 1, 6), RangeParameter("coil", 10, 50), RangeParameter("turns", 3, 20)]
    space = SearchSpace(ranges, [Output("stress") <= 600, Output("rate") >= 9, Output("rate") <= 11])
    shares = optimize(spring, space, max_evaluations=40, seed=seed).importance()
    assert shares.to_dict() == pytest.approx({"wire": 0.55, "coil": 0.22, "turns": 0.23}, abs=0.12)
