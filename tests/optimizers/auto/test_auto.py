"""How the default shares a run between its models and its cheap search."""

import numpy as np
import pytest

from benchmarks.harness.virtual_clock import VirtualExecutor, lognormal
from benchmarks.simulation.spaces_problems import pressure_vessel
from hone_ray import ChoiceParameter, Output, RangeParameter, SearchSpace, optimize
from hone_ray.optimizers.auto import method
from tests.support import assert_same_rows, box

KIND = ChoiceParameter("kind", ["a", "b"])


def bowl(kind=None, **params):
    return sum((value - 1) ** 2 for value in params.values()) + (kind == "b")


@pytest.fixture
def short_head_start(monkeypatch):
    monkeypatch.setattr(method, "_HEAD_START", 8)


def modelled(result):
    return int(result.info["chose"].split()[2])


@pytest.mark.parametrize(
    ("space", "noise", "cheap"),
    [(box(3), False, "portfolio"), (box(3), True, "acmes"), ([KIND, *box(2)], False, "genetic")],
)
def test_it_says_what_it_used(space, noise, cheap, short_head_start):
    assert optimize(bowl, space, max_evaluations=7, noise=noise, seed=0).info["chose"] == "bayesian"
    result = optimize(bowl, space, max_evaluations=150, noise=noise, seed=0)
    assert result.info["chose"].startswith(f"bayesian for {modelled(result)} rows, and {cheap} for ")


@pytest.mark.parametrize(
    "space", [box(4), [KIND, *box(2)], SearchSpace(box(3), [Output("size") <= 0])], ids=["ranges", "choices", "limits"]
)
def test_a_smaller_budget_gives_the_first_rows_of_a_larger_one(space, short_head_start):
    def objective(**params):
        return {"value": bowl(**params), "size": params["x0"]}

    *shorter, longest = (optimize(objective, space, max_evaluations=n, seed=0).df.value for n in (5, 30, 401))
    assert all(values.tolist() == longest[: len(values)].tolist() for values in shorter)


def test_the_models_keep_more_rows_where_they_gain(monkeypatch):
    monkeypatch.setattr(method, "_HEAD_START", 20)

    def rows(objective, seed):
        return modelled(optimize(objective, box(5), max_evaluations=120, seed=seed))

    def static(**params):
        return np.sin(1e6 * bowl(**params))

    def valley(x0, x1, x2, x3, x4):
        return 1e4 * (x0 + x1 - x2 - 1) ** 2 + 1e2 * (x0 - x3) ** 2 + (x1 + x4 + 2) ** 2

    assert sum(rows(valley, seed) > rows(static, seed) for seed in range(3)) >= 2


def test_workers_beyond_those_that_a_model_can_feed_get_the_cheap_search():
    result = optimize(bowl, box(5), max_time=3, executor=VirtualExecutor(500))
    assert modelled(result) <= 130 and result.evaluations > 800


def test_a_long_history_does_not_use_up_the_head_start():
    history = optimize(bowl, box(5), method="random", max_evaluations=1000, seed=0)
    assert optimize(bowl, box(5), max_evaluations=5, history=history, seed=0).info["chose"] == "bayesian"


@pytest.mark.parametrize("space", [box(2), [KIND, *box(2)]], ids=["ranges", "choices"])
@pytest.mark.parametrize("workers", [1, 4])
def test_a_run_resumes_exactly_before_and_after_the_models_retire(space, workers, tmp_path, short_head_start):
    def run(folder, budgets):
        for budget in budgets:
            options = {"executor": VirtualExecutor(workers, lognormal(1, 1, budget)), "checkpoint": tmp_path / folder}
            result = optimize(bowl, space, max_evaluations=budget, seed=0, **options)
        return result

    result = run("parts", [7, 13, 19, 23, 60, 400])
    assert modelled(result) < 60 and result.best_value < 1e-3
    assert_same_rows(result, run("whole", [400]))


def test_the_first_rows_beat_uniform_points_on_a_loss_with_a_bad_half():
    space = [RangeParameter(f"x{i}", 0, 1) for i in range(6)]

    def best(method, seed):
        weights = np.random.default_rng(seed).normal(0, [4, 2, 2, 1, 0.3, 0.1])

        def loss(**params):
            return 1 / (1 + np.exp(weights @ (np.array(list(params.values())) - 0.5)))

        return optimize(loss, space, method=method, max_evaluations=10, seed=seed).best_value

    assert sum(best("auto", seed) < best("random", seed) for seed in range(8)) >= 7


def test_it_solves_the_pressure_vessel():
    case = pressure_vessel()
    settings = {"max_evaluations": 4000, "threshold": 1.0001 * case.optimum}
    assert all(optimize(case.objective, case.space, seed=s, **settings).stop_reason == "threshold" for s in range(4))
