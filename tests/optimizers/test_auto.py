import math

import numpy as np
import pytest

from benchmarks.problems import pressure_vessel, rastrigin
from benchmarks.virtual_clock import VirtualExecutor, lognormal
from hone_ray import ChoiceParameter, RangeParameter, choose_optimizer, optimize
from hone_ray.optimizers.auto import method
from tests.support import assert_same_rows, box


def bowl(kind=None, **params):
    return sum((value - 1) ** 2 for value in params.values()) + (kind == "b")


def ripples(**params):
    return rastrigin([value - 0.37 * i for i, value in enumerate(params.values())])


KIND = ChoiceParameter("kind", ["a", "b"])


@pytest.mark.parametrize(
    ("space", "settings", "chose"),
    [
        (box(5), {"max_evaluations": 100}, "bayesian"),
        (box(5), {"max_time": 1000}, "bayesian"),
        (box(5), {"max_evaluations": 5000}, "portfolio"),
        (box(30), {"max_evaluations": 100}, "portfolio"),
        (box(5), {"max_evaluations": 5000, "noise": True}, "acmes"),
        ([KIND, *box(5)], {"max_evaluations": 800}, "bayesian"),
        ([KIND, *box(5)], {"max_evaluations": 5000}, "genetic"),
    ],
)
def test_it_says_what_it_chose(space, settings, chose):
    optimizer = choose_optimizer(space, **settings)
    assert optimizer.optimize(bowl, callback=lambda result: result.evaluations == 3).info["chose"] == chose


def test_many_workers_get_a_method_that_can_feed_them():
    assert optimize(bowl, box(5), max_time=3, executor=VirtualExecutor(500)).info["chose"] == "portfolio"


@pytest.mark.parametrize("space", [box(2), [KIND, *box(2)]], ids=["ranges", "choices"])
@pytest.mark.parametrize("workers", [1, 4])
def test_a_raised_budget_hands_over_and_resumes_exactly(space, workers, tmp_path, monkeypatch):
    monkeypatch.setattr(method, "_RANGE_ROWS", 20)
    monkeypatch.setattr(method, "_MIXED_ROWS", 20)

    def run(folder, budgets):
        for budget in budgets:
            options = {"executor": VirtualExecutor(workers, lognormal(1, 1, budget)), "checkpoint": tmp_path / folder}
            result = optimize(bowl, space, max_evaluations=budget, seed=0, **options)
        return result

    result = run("parts", [10, 19, 23, 60, 400])
    assert result.info["chose"].startswith("bayesian for 21 rows, then ") and result.best_value < 1e-3
    assert_same_rows(result, run("whole", [10, 400]))


def test_every_kind_of_descent_resumes_exactly(tmp_path):
    def run(**options):
        return optimize(ripples, box(5), max_evaluations=6000, seed=1, executor="inline", workers=3, **options)

    unbroken = run()
    assert {"first", "sweep", "broad"} <= set(unbroken.info["rows"])
    for stop in [*range(300, 3000, 450), math.inf]:
        result = run(
            checkpoint=tmp_path, callback=(lambda r, stop=stop: r.evaluations >= stop) if stop < 3000 else None
        )
    assert_same_rows(unbroken, result)


@pytest.mark.parametrize("workers", [1, 16])
def test_a_sweep_solves_a_sum_of_rugged_terms(workers):
    settings = {"max_evaluations": 6000, "threshold": 1e-6, "repeatable": False}
    results = [optimize(ripples, box(8), seed=seed, executor=VirtualExecutor(workers), **settings) for seed in range(3)]
    assert [result.stop_reason for result in results] == ["threshold"] * 3


def test_a_sweep_gives_up_at_once_when_parameters_interact():
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(5, 5)))[0]
    result = optimize(
        lambda **params: rastrigin(turn @ list(params.values()) - 1), box(5), max_evaluations=2000, seed=0
    )
    assert result.info["rows"]["sweep"] <= 5


def test_the_portfolio_copes_with_integers_failures_and_huge_values():
    def objective(**params):
        return math.nan if params["x0"] > 3 else 1e300 * ripples(**params)

    space = [*box(3), *(RangeParameter(f"n{i}", -3, 9, integer=True) for i in range(3))]
    result = optimize(objective, space, max_evaluations=5000, seed=0)
    assert result.evaluations == 5000 and not result.df.duplicated([each.name for each in space]).any()
    assert result.best_value / 1e300 < 1.01 * sum(
        min(rastrigin([n - 0.37 * i]) for n in range(-3, 10)) for i in (3, 4, 5)
    )


def test_it_solves_the_pressure_vessel():
    case = pressure_vessel()
    settings = {"max_evaluations": 4000, "threshold": 1.0001 * case.optimum}
    assert all(optimize(case.objective, case.space, seed=s, **settings).stop_reason == "threshold" for s in range(4))
