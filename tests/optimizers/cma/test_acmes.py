"""CMA-ES with a surrogate."""

import numpy as np
import pytest
import scipy

from benchmarks.functions.policy_search import rosenbrock, search, sphere
from benchmarks.harness.virtual_clock import VirtualExecutor, lognormal
from hone_ray import SearchSpace, optimize
from hone_ray.optimizers.base import Request, Told
from hone_ray.optimizers.cma.acmes import SurrogateStrategy
from hone_ray.optimizers.cma.generation import scaled_costs
from hone_ray.optimizers.cma.models import PRIOR, QuadraticProcess, fit_ranking_svm
from tests.optimizers.cma.landscapes import rotated_ellipsoid, solved
from tests.support import box


def sample(function, count):
    """Rows, the best first, and their costs."""
    z = np.array(sorted(np.random.default_rng(0).standard_normal((count, 4)) / 2, key=function))
    return z, scaled_costs(np.array(list(map(function, z))), np.zeros(count))


def test_the_quadratic_model_finds_the_optimum_of_a_quadratic():
    z, costs = sample(lambda x: [1, 2, 3, 4] @ (x - 0.2) ** 2 + (x[0] - x[1]) ** 2, 40)
    settings, rng = PRIOR.copy(), np.random.default_rng(0)
    models = [QuadraticProcess(z, costs, 40).fit(settings, rng) for _ in range(40)]
    np.testing.assert_allclose(models[-1].newton(z[0], 10), 0.2, atol=1e-3)


def test_the_svm_ranks_with_the_widest_margin():
    z, costs = sample(lambda x: np.exp(5 * sphere(x - 0.2)), 30)
    model = fit_ranking_svm(z, costs)
    kernel = np.exp(-scipy.spatial.distance.cdist(z, z, "sqeuclidean") / 2 / model.width**2)
    root = np.linalg.cholesky(np.diff(np.diff(kernel, axis=0), axis=1))
    alpha = scipy.optimize.nnls(root.T, np.linalg.solve(root, np.ones(29)))[0]
    np.testing.assert_allclose(np.cumsum(-model.weights)[:-1], alpha, rtol=1e-2, atol=1e-3 * alpha.max())
    assert np.diff(model(z)).min() > 0.999


@pytest.mark.parametrize("surrogate", ["quadratic", "svm"])
@pytest.mark.parametrize("function", [rosenbrock, rotated_ellipsoid(4)])
def test_it_saves_at_least_a_third_of_the_evaluations_of_cmaes(function, surrogate):
    def count(method, **settings):
        runs = [search(function, np.full(4, 0.5), method, 3000, seed, threshold=1e-8, **settings) for seed in range(3)]
        return np.median([run.evaluations for run in runs])

    assert count("acmes", surrogate=surrogate) < 2 / 3 * count("cmaes")


@pytest.mark.parametrize("model", ["quadratic", "svm"])
@pytest.mark.parametrize("smooth", [True, False])
def test_a_model_is_trusted_only_while_its_ranks_hold(model, smooth):
    strategy, rng, sizes = SurrogateStrategy(SearchSpace(box(5)), model=model), np.random.default_rng(0), []
    descent = strategy.start(np.full(5, 0.7), 0.1)
    for _ in range(30):
        proposal = strategy.propose(descent, Request(1, 1, np.zeros((0, 5)), np.zeros((0, 7)), 0), rng)
        sizes.append(count := len(proposal.points))
        costs = (proposal.points**4).sum(axis=1, keepdims=True) if smooth else rng.random((count, 1))
        strategy.tell(descent, Told(np.arange(count), proposal.points, costs, np.zeros(count), proposal.memo), rng)
    assert np.median(sizes) <= 3 if smooth else np.median(sizes) == strategy.population


def test_it_fills_its_workers_and_still_gains():
    def error(method):
        executor = VirtualExecutor(16, lognormal(1, 1))
        result = search(rotated_ellipsoid(5), np.ones(5), method, 500, 0, executor=executor, repeatable=False)
        starts = (result.df.start - result.df.start.min()).dt.total_seconds()
        assert np.minimum(result.df.duration, starts.max() - starts).sum() > 0.95 * 16 * starts.max()
        return result.best_value

    assert error("acmes") < 1e-3 * error("cmaes")


def test_it_restarts():
    def two_basins(x):
        return min(1 + sphere(x), 3 * sphere(x - 3))

    assert solved(two_basins, box(2), 1500, range(3), method="acmes") == 3


def test_rows_that_the_others_cannot_explain_are_outliers():
    z, costs = sample(lambda x: x @ x + x[0] * x[1], 60)
    costs[[55, 57]] -= 0.3
    process, settings, rng = QuadraticProcess(z, costs, 54), PRIOR.copy(), np.random.default_rng(0)
    for _ in range(20):
        process.fit(settings, rng)
    assert np.flatnonzero(process.outliers(settings)[54:]).tolist() == [1, 3]


def test_rare_wild_values_spoil_neither_the_model_nor_the_answer():
    def error(seed):
        rng = np.random.default_rng(seed)

        def objective(**params):
            return sum((x - 1) ** 2 for x in params.values()) + (rng.random() < 0.2) * rng.standard_cauchy()

        result = optimize(objective, box(5), method="acmes", noise=True, max_evaluations=700, seed=seed)
        return sum((x - 1) ** 2 for x in result.best_params.values())

    assert np.median([error(seed) for seed in range(9)]) < 3e-4
