"""CMA-ES, and the parts that the evolution strategies share."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.functions.policy_search import rosenbrock, search, sphere
from benchmarks.harness.virtual_clock import VirtualExecutor, lognormal
from benchmarks.simulation import spaces_problems as problems
from hone_ray import CMAES, RangeParameter, SearchSpace, optimize
from hone_ray.optimizers.base import Request, Told
from hone_ray.optimizers.cma.gaussian import Gaussian
from hone_ray.optimizers.cma.generation import SIZE, STAMP, scaled_costs
from hone_ray.optimizers.cma.strategy import Strategy
from tests.optimizers.cma.landscapes import rotated_ellipsoid, solved
from tests.support import assert_same_rows, box


@pytest.mark.parametrize("function", [sphere, rosenbrock, rotated_ellipsoid(6)])
def test_needs_no_more_evaluations_than_pycma(function):
    cma = pytest.importorskip("cma")
    start, ours, theirs = np.full(6, 0.5), [], []
    for seed in range(1, 4):
        ours.append(search(function, start, "cmaes", 8000, seed, threshold=1e-8).evaluations)
        strategy = cma.CMAEvolutionStrategy(start, 1, {"seed": seed, "ftarget": 1e-8, "verbose": -9})
        theirs.append(strategy.optimize(function).result.evaluations)
    assert np.median(ours) < 1.05 * np.median(theirs)


def test_the_mean_moves_as_in_pycma():
    cma = pytest.importorskip("cma")
    strategy = cma.CMAEvolutionStrategy(np.ones(7), 0.5, {"seed": 1, "popsize": 12, "verbose": -9})
    rows, gaussian = strategy.ask(), Gaussian.around(np.ones(7), 0.5)
    strategy.tell(rows, list(map(sphere, rows)))
    gaussian.update(gaussian.whiten(np.array(sorted(rows, key=sphere)) - 1))
    np.testing.assert_allclose(gaussian.mean, strategy.mean)


def test_the_covariance_becomes_the_inverse_hessian():
    rng, function = np.random.default_rng(0), rotated_ellipsoid(5)
    gaussian = Gaussian.around(np.ones(5), 1.0)
    for _ in range(200):
        offsets = sorted(gaussian.offsets(10, rng), key=lambda offset: function(gaussian.mean + offset))
        gaussian.update(gaussian.whiten(np.array(offsets)), mirrored=True)
    assert np.linalg.cond(function.hessian) > 1e5
    curvatures = np.linalg.eigvals(gaussian.covariance @ function.hessian).real
    assert curvatures.max() < 30 * curvatures.min()


def test_mirrored_orthogonal_rows_are_gaussian():
    rng, gaussian = np.random.default_rng(0), Gaussian.around(np.zeros(3), 2.0)
    blocks = np.array([gaussian.offsets(8, rng) for _ in range(4000)])
    for rows in blocks.transpose(1, 0, 2):
        np.testing.assert_allclose(rows.mean(axis=0), 0, atol=0.15)
        np.testing.assert_allclose(np.cov(rows.T), 4 * np.eye(3), atol=0.4)
    np.testing.assert_allclose((blocks[:, 0] * blocks[:, 2]).sum(axis=1), 0, atol=1e-12)
    np.testing.assert_array_equal(blocks[:, 0], -blocks[:, 1])


def test_without_selection_the_step_size_does_not_drift():
    rng, drifts = np.random.default_rng(0), []
    for _ in range(30):
        gaussian = Gaussian.around(np.zeros(8), 1.0)
        gaussian.paths = rng.standard_normal((2, 8))
        for _ in range(30):
            gaussian.update(gaussian.whiten(rng.permutation(gaussian.offsets(10, rng))), mirrored=True)
        drifts.append(np.log(gaussian.scale).mean() / 30)
    assert abs(np.mean(drifts)) < 0.015


@settings(max_examples=40, deadline=None, derandomize=True)
@given(n=st.integers(1, 12), count=st.integers(4, 200), full=st.booleans(), seed=st.integers(0, 99))
def test_any_ranking_leaves_a_proper_distribution(n, count, full, seed):
    rng, gaussian = np.random.default_rng(seed), Gaussian.around(np.zeros(n), 1.0, full)
    for _ in range(8):
        z = rng.standard_normal((count, n))
        gaussian.update(z[np.abs(z.sum(axis=1)).argsort()])  # the hardest push against one direction
    assert np.isfinite(gaussian.covariance).all() and not gaussian.degenerate
    np.testing.assert_allclose(gaussian.whiten(gaussian.unwhiten(z)), z, atol=1e-6)


def test_scaled_costs_keep_the_ranking_and_ties():
    values = np.array([1.7e308, -1.7e308, 0, -5, np.inf, np.inf, -9])
    penalty = np.array([0, 0, 0, 0.5, np.inf, np.inf, 3])
    np.testing.assert_allclose(scaled_costs(values, penalty), [1, 0, 0.5, 4 / 3, 2, 2, 5 / 3])


def test_an_optimum_in_a_corner_is_reached_exactly_and_soon():
    assert solved(lambda x: (5 - x).sum(), box(10), 400) == 5


def test_an_optimum_on_a_face_costs_no_more_than_one_inside():
    assert solved(lambda x: sphere(x - [6, -7, 8, 1, 2, -1]) - 14, box(6), 900) >= 4


def test_an_optimum_just_inside_a_bound_is_found():
    assert solved(lambda x: rotated_ellipsoid(4)(x - [4.999, -4.99, 4.9, 0]), box(4), 3000) >= 4


def test_integers_and_steps_keep_moving():
    space = [*(RangeParameter(name, 1, 200, integer=True, log=name == "a") for name in "abc"), *box(2)]
    space.append(RangeParameter("step", 0, 10, step=0.25))
    assert solved(lambda x: [1, 1e-3, 10, 1, 100, 1] @ (x - [150, 7, 99, 1, 2, 3.25]) ** 2, space, 3000) >= 4


def test_it_converges_along_constraints():
    case = problems.spring()
    assert solved(lambda x: case.objective(*x), case.space, 4000, range(3), case.optimum + 1e-6) >= 2


def test_a_sliver_of_a_feasible_region_is_searched():
    x, y = box(2)
    space = SearchSpace([x, y], [x - y <= 3.001, x - y >= 3])
    assert solved(lambda p: (p[0] - 1) ** 2, space, 600, range(3)) == 3


def test_a_wide_space_gets_the_diagonal_form():
    assert Strategy(SearchSpace(box(101))).start(np.full(101, 0.5), 0.2).gaussian.root is None
    assert solved(lambda x: 1e4 ** np.linspace(0, 1, 20) @ (x - 1) ** 2, box(20), 5000, range(2), diagonal=True) == 2


@pytest.mark.parametrize("restarts", ["bipop", "ipop", None])
def test_restarts_leave_local_optima(restarts):
    assert solved(lambda x: problems.rastrigin(x - 2.2), box(2), 8000, restarts=restarts) >= 4


def test_only_the_order_of_values_matters():
    first = search(sphere, np.ones(4), "cmaes", 300, 0).df
    second = search(lambda x: 1e-30 * sphere(x) ** 3, np.ones(4), "cmaes", 300, 0).df
    assert first.filter(like="x").equals(second.filter(like="x"))


@pytest.mark.parametrize("method", ["cmaes", "acmes", "reps"])
def test_a_raised_budget_continues_the_same_sequence(method, tmp_path):
    for budget in (37, 700):
        resumed = search(sphere, np.ones(2), method, budget, 0, checkpoint=tmp_path)
    assert_same_rows(resumed, search(sphere, np.ones(2), method, 700, 0))


@pytest.mark.parametrize("method", ["cmaes", "acmes", "reps"])
def test_the_search_centres_on_the_best_starting_point(method):
    starts = [{"x0": -4.0, "x1": -4.0}, {"x0": 3.0, "x1": 3.0}, {"x0": 0.0, "x1": 0.0}]
    df = search(lambda x: sphere(x - 3), np.ones(2), method, 9, 0, initial_points=starts, initial_step=0.001).df
    np.testing.assert_allclose(df[["x0", "x1"]][3:], 3, atol=0.1)


def test_noise_is_averaged_out():
    def noisy(trial, **params):
        return sphere(np.array(list(params.values())) - 1) + np.random.default_rng(trial.seed).normal()

    results = [optimize(noisy, box(4), method="cmaes", noise=True, max_evaluations=1200, seed=s) for s in range(3)]
    assert np.median([sphere(np.array(list(r.best_params.values())) - 1) for r in results]) < 0.25


def test_no_worker_waits_and_late_rows_still_converge():
    executor = VirtualExecutor(32, lognormal(1, 1))
    result = search(sphere, np.ones(6), "cmaes", 3000, 0, executor=executor, repeatable=False)
    df = result.df
    starts = (df.start - df.start.min()).dt.total_seconds()
    busy = np.minimum(df.duration, starts.max() - starts).sum() / (32 * starts.max())
    assert busy > 0.95 and result.best_value < 1e-8


def test_a_descent_follows_the_workers_ignores_other_rows_and_stalls():
    strategy, rng = Strategy(SearchSpace(box(3))), np.random.default_rng(0)
    old = strategy.start(np.full(3, 0.5), 0.1)
    request = Request(1, 50, np.zeros((0, 3)), np.zeros((0, strategy.memo_size)), 0)

    def generation(descent):
        proposal = strategy.propose(descent, request, rng)
        costs = (proposal.points**2).sum(axis=1, keepdims=True) + 1
        return Told(np.arange(len(costs)), proposal.points, costs, np.zeros(len(costs)), proposal.memo)

    stale, descent = generation(old), strategy.start(np.full(3, 0.9), 0.1, after=old)
    assert len(stale.ids) == 50 and (stale.memo[:, SIZE] == 50).all()
    assert strategy.tell(descent, stale, rng) == 0
    stale.memo[:, STAMP] = math.nan
    assert strategy.tell(descent, stale, rng) == 0
    while not descent.stalled and descent.evaluations < 10_000:
        strategy.tell(descent, generation(descent), rng)
    assert descent.stalled and descent.best == (0, pytest.approx(1, abs=1e-10))


@pytest.mark.parametrize("setting", [{"initial_step": 2}, {"population_size": 1}, {"restarts": "often"}])
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        CMAES(box(2), **setting)
