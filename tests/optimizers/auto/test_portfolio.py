"""The cheap search that the default uses on a space of ranges."""

import math

import numpy as np
import pytest

from benchmarks.harness.virtual_clock import VirtualExecutor
from benchmarks.simulation.spaces_problems import rastrigin
from hone_ray import RangeParameter, optimize
from hone_ray.optimizers.auto import method
from hone_ray.optimizers.auto.bfgs import BFGS
from tests.support import assert_same_rows, box


def bowl(**params):
    return sum((value - 1) ** 2 for value in params.values())


def ripples(**params):
    return rastrigin([value - 0.37 * i for i, value in enumerate(params.values())])


@pytest.fixture(autouse=True)
def _models_retire_after_one_row(monkeypatch):
    monkeypatch.setattr(method, "_HEAD_START", 0.01)


@pytest.mark.slow
def test_every_kind_of_descent_resumes_exactly(tmp_path):
    def run(**options):
        return optimize(ripples, box(5), max_evaluations=6000, seed=1, executor="inline", workers=3, **options)

    unbroken = run()
    assert {"sweep", "polish", "broad", "quick"} <= set(unbroken.info["rows"])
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
    assert result.info["rows"]["sweep"] <= 6


def valley(dimension, seed, condition=1e6):
    rng = np.random.default_rng(seed)
    turn, centre = np.linalg.qr(rng.normal(size=(dimension, dimension)))[0], rng.uniform(-4, 4, dimension)
    weights = condition ** np.linspace(0, 1, dimension)
    return lambda **params: weights @ (turn @ (list(params.values()) - centre)) ** 2


@pytest.mark.parametrize("workers", [1, 4])
def test_slopes_solve_a_narrow_valley_in_many_dimensions(workers):
    settings = {"max_evaluations": 2500 * workers, "threshold": 1e-4, "repeatable": False}
    for seed in range(3):
        result = optimize(valley(30, seed), box(30), seed=seed, executor=VirtualExecutor(workers), **settings)
        assert result.stop_reason == "threshold" and "newton" in result.info["rows"]


def test_slopes_reach_an_optimum_on_the_bounds():
    def objective(**params):
        x = np.array(list(params.values()))
        return (x[:12] - 9) @ (x[:12] - 9) + (x[12:] - x[:12] / 2) @ (x[12:] - x[:12] / 2)

    assert optimize(objective, box(24), max_evaluations=500, seed=0).best_value < 12 * 16 + 1e-6


@pytest.mark.parametrize("spoil", [lambda value: round(value, 1), lambda value: value + np.sin(1e9 * value)])
def test_slopes_are_dropped_after_one_line_if_they_mislead(spoil):
    smooth = valley(25, 0, condition=3)
    rows = optimize(lambda **params: spoil(smooth(**params)), box(25), max_evaluations=400, seed=0).info["rows"]
    assert rows["newton"] <= 25 + 12 and rows["first"] > 200


def test_slopes_resume_exactly(tmp_path):
    def run(**options):
        return optimize(valley(12, 0), box(12), max_evaluations=1500, seed=0, executor="inline", workers=2, **options)

    unbroken = run()
    for stop in range(20, 1000, 170):
        run(checkpoint=tmp_path, callback=lambda result, stop=stop: result.evaluations >= stop)
    assert unbroken.info["rows"]["newton"] > 100
    assert_same_rows(unbroken, run(checkpoint=tmp_path))


def test_a_short_search_of_many_ranges_improves_on_the_middle():
    result = optimize(
        lambda **params: sum((x - 2) ** 2 for x in params.values()), box(200), max_evaluations=200, seed=0
    )
    assert result.df["value"][0] == 800 and result.best_value < 650


def test_a_plateau_is_not_taken_for_a_sum():
    result = optimize(lambda **params: min(bowl(**params), 2), box(5), max_evaluations=550, seed=0)
    assert result.info["rows"]["sweep"] <= 6


@pytest.mark.parametrize("rest", [0, 1], ids=["idle", "additive"])
def test_two_ranges_that_interact_are_noticed_among_many(rest):
    def objective(x0, x1, **others):
        return 100 * (x1 - x0**2) ** 2 + (x0 - 1.5) ** 2 + rest * bowl(**others)

    assert all(optimize(objective, box(10), max_evaluations=700, seed=seed).best_value < 1e-4 for seed in range(8))


def test_failed_probes_do_not_keep_the_later_searches_waiting():
    def objective(**params):
        return ripples(**params) if bowl(**params) < 16 else math.nan

    rows = optimize(objective, box(5), max_evaluations=4000, seed=0).info["rows"]
    assert rows["sweep"] <= 12 and rows["broad"] and rows["quick"]


def test_a_line_never_tries_a_step_twice():
    bfgs, tried = BFGS.start(np.array([0.5])), []
    bfgs.tell(None, None, np.array([0, 1]), np.array([-1e-6, 0]))
    while bfgs.direction is not None:
        rows, tags = bfgs.propose(None, 1, None, np.zeros(0), None)
        tried.append(tags.item())
        bfgs.tell(None, rows, tags, np.where(rows[0] < 0.7, 0.5 - rows[0], np.inf))
    assert len(tried) == len(set(tried)) and bfgs.gains


def test_the_portfolio_copes_with_integers_failures_and_huge_values():
    def objective(**params):
        return math.nan if params["x0"] > 3 else 1e300 * ripples(**params)

    space = [*box(3), *(RangeParameter(f"n{i}", -3, 9, integer=True) for i in range(3))]
    result = optimize(objective, space, max_evaluations=5000, seed=0)
    assert result.evaluations == 5000 and not result.df.duplicated([each.name for each in space]).any()
    assert result.best_value / 1e300 < 1.01 * sum(
        min(rastrigin([n - 0.37 * i]) for n in range(-3, 10)) for i in (3, 4, 5)
    )
