"""What the tests of the evolution strategies share."""

import numpy as np

from hone_ray import optimize


def rotated_ellipsoid(n):
    """A quadratic of condition 1e6."""
    axes = np.linalg.qr(np.random.default_rng(n).standard_normal((n, n)))[0]

    def ellipsoid(x):
        return float(x @ ellipsoid.hessian @ x)

    ellipsoid.hessian = axes * 1e6 ** np.linspace(0, 1, n) @ axes.T
    return ellipsoid


def solved(function, space, budget, seeds=range(5), optimum=0.0, **settings):
    """How many of the seeds come within 1e-8 of the optimum."""

    def objective(**params):
        return function(np.array(list(params.values())))

    settings = {"method": "cmaes", "max_evaluations": budget, "threshold": optimum + 1e-8, **settings}
    return sum(optimize(objective, space, seed=seed, **settings).stop_reason == "threshold" for seed in seeds)
