"""The Gaussian process, against scikit-learn's and against finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.optimize import approx_fprime
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, DotProduct, Matern

from hone_ray.optimizers.bayesian.acquisition import log_improvement
from hone_ray.optimizers.bayesian.gp import Fit, Posterior, Sample, evidence, metric_penalty, refit
from hone_ray.optimizers.bayesian.local import PRIOR

SHAPE = np.array([-1, -2, -1.5, -2, -4, -3, 0.6, 0.4])


def sample(seed, n=25, **options):
    x = np.random.default_rng(seed).uniform(-1, 1, (n, 3))
    return Sample(x, np.sin(3 * x[:, 0]) + (x**2).sum(axis=1), 3, **options)


def random_metric(seed, full):
    rng = np.random.default_rng(seed)
    return np.eye(3) + rng.normal(0, 0.2, (3, 3)) if full else rng.uniform(0.5, 2, 3)


@pytest.mark.parametrize("seed", range(3))
def test_predictions_and_likelihood_agree_with_scikit_learn(seed):
    data, metric, asked = sample(seed, warped=False), random_metric(seed, True), sample(9).x
    shapes = [np.array([np.log(0.3), -60, -60, -60, nugget, -60, 1, 0]) for nugget in (-4, -2)]
    likelihoods = []
    for shape in shapes:
        ours = Posterior(data, Fit(metric, shape))
        # A very wide prior on the constant is the same as profiling it out.
        kernel = ConstantKernel(ours.variance) * (Matern(nu=2.5) + 0.3 * DotProduct(1)) + ConstantKernel(1e6)
        theirs = GaussianProcessRegressor(kernel, alpha=ours.noise_variance, optimizer=None)
        theirs.fit(data.x @ metric.T, data.heights)
        np.testing.assert_allclose(ours.predict(asked), theirs.predict(asked @ metric.T, return_std=True), atol=1e-4)
        likelihoods.append(theirs.log_marginal_likelihood_value_ + evidence(data, metric, shape, 0.0)[0])
    assert likelihoods[0] == pytest.approx(likelihoods[1], abs=1e-3)


@pytest.mark.parametrize("full", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_gradients_agree_with_finite_differences(seed, full):
    data, metric = sample(seed), random_metric(seed, full)
    moments = data.x.T @ data.x / 25 if full else (data.x**2).mean(axis=0)

    def loss(vector):
        metric_, shape = vector[: metric.size].reshape(metric.shape), vector[metric.size :]
        value, by_metric, by_shape = evidence(data, metric_, shape, 0.01)
        penalty, by_prior = metric_penalty(metric_, moments, replace(PRIOR, independence=1 + seed))
        return value + penalty, np.append(by_metric + by_prior, by_shape)

    at = np.append(metric, SHAPE)
    np.testing.assert_allclose(loss(at)[1], approx_fprime(at, lambda v: loss(v)[0], 1e-6), atol=1e-3, rtol=1e-3)


def test_a_pending_point_lowers_the_spread_and_leaves_the_mean():
    data, fit, pending = sample(0), Fit(np.ones(3), SHAPE), np.array([[2.0, 2.0, 2.0]])
    (mean, sd), (same, lowered) = Posterior(data, fit).predict(pending), Posterior(data, fit, pending).predict(pending)
    assert same == pytest.approx(mean) and lowered < sd / 5


def test_the_metric_finds_a_rotated_valley():
    x, across = np.random.default_rng(0).uniform(-1, 1, (50, 3)), np.array([2, -1, 2]) / 3
    data, fit = Sample(x, 1000 * (x @ across) ** 2 + (x**2).sum(axis=1), 3), PRIOR.first(np.eye(3))
    for _ in range(5):
        fit = refit(data, fit, PRIOR, 10)
    _, scales, directions = np.linalg.svd(fit.metric)
    assert abs(directions[0] @ across) > 0.99 and scales[0] > 3 * scales[1]


def test_a_value_with_a_large_variance_is_not_believed():
    x = np.linspace(-1, 1, 15)[:, None]
    y, variances = x[:, 0] ** 2, np.full(15, 1e-6)
    y[7], variances[7] = 3.0, 100.0
    data = Sample(x, y, 5, variances)
    posterior = Posterior(data, refit(data, PRIOR.first(np.ones(1)), PRIOR, 30))
    assert posterior.predict(x[7:8])[0] < posterior.warp(0.1)


@pytest.mark.parametrize("seed", range(3))
def test_the_rank_error_is_that_of_fits_without_each_row(seed):
    data, fit, places = sample(seed, warped=False), Fit(np.ones(3), np.array([-1, -2, -1.5, -2, -4, -60, 1, 0])), []
    for row, kept in enumerate(~np.eye(25, dtype=bool)):
        rest = Sample(data.x[kept], data.y[kept], 3, warped=False)
        predicted = Posterior(rest, fit).predict(data.x[[row]])[0]
        places.append((rest.heights < predicted).sum() - (rest.y < data.y[row]).sum())
    assert Posterior(data, fit).rank_error() == pytest.approx(np.abs(places).mean())


def test_unwarping_undoes_the_warp():
    data, heights = sample(0), np.array([-2, 0, 0.1, 50])
    np.testing.assert_allclose(data.unwarp(data.warp(heights, SHAPE), SHAPE), heights)


def test_log_improvement_is_exact_and_never_flat():
    for gain in (-6.0, -1.0, 0.0, 2.0, 30.0):
        exact = integrate.quad(lambda y, gain=gain: y * stats.norm.pdf(y, gain, 2), 0, 60)[0]
        assert log_improvement(np.array(gain), np.array(2.0)) == pytest.approx(np.log(exact), abs=1e-5)
    scores = log_improvement(-np.geomspace(1, 1e9, 200), np.ones(200))
    assert np.isfinite(scores).all() and (np.diff(scores) < 0).all()
