"""A user's model."""

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor, GradientBoostingRegressor, RandomForestRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.linear_model import BayesianRidge, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from hone_ray import BayesianOptimizer, optimize
from tests.support import assert_same_rows, box


def bowl(x0, x1):
    return (x0 - 1) ** 2 + (x1 - 1) ** 2


class Insistent:
    """Believes that the minimum is at nine tenths of every range."""

    def fit(self, x, y):
        self.fitted = True

    def predict(self, x):
        return 30 * ((x - 0.9) ** 2).sum(axis=1) - 10, np.full(len(x), 0.1)


def started(**settings):
    optimizer = BayesianOptimizer(box(2), max_evaluations=40, seed=0, **settings)
    for trial in optimizer.ask(12):
        optimizer.tell(trial, bowl(**trial.params))
    return optimizer


def next_point(optimizer, **options):
    return list(optimizer.run_step(1, **options)[0].values())


def test_the_model_decides_for_the_run_or_for_one_call():
    model = Insistent()
    assert next_point(started(model=model)) == pytest.approx([4, 4], abs=0.2)
    optimizer = started()
    assert next_point(optimizer, model=model) == pytest.approx([4, 4], abs=0.2)
    assert next_point(optimizer) == pytest.approx([1, 1], abs=1)
    assert not vars(model)


@pytest.mark.parametrize(
    "model",
    [
        RBF(0.5),
        ExtraTreesRegressor(8),
        make_pipeline(PolynomialFeatures(), BayesianRidge(alpha_init=1e3, lambda_init=1e-3)),
    ],
    ids=repr,
)
def test_kernels_forests_and_regressors_guide_the_search(model):
    runs = [optimize(bowl, box(2), method="bayesian", model=model, max_evaluations=24, seed=seed) for seed in range(3)]
    assert sum(run.df.value.tail(10).median() < 3 for run in runs) >= 2  # 18 for random points


def test_a_run_with_a_forest_resumes_exactly(tmp_path):
    settings = {"method": "bayesian", "model": RandomForestRegressor(4), "max_evaluations": 14, "seed": 0}
    optimize(bowl, box(2), checkpoint=tmp_path, callback=lambda result: result.evaluations >= 10, **settings)
    assert_same_rows(optimize(bowl, box(2), checkpoint=tmp_path, **settings), optimize(bowl, box(2), **settings))


@pytest.mark.parametrize("model", [Ridge(), GradientBoostingRegressor(), make_pipeline(Ridge()), "forest", RBF])
def test_a_model_without_a_spread_is_refused(model):
    with pytest.raises(ValueError, match="Use a kernel, a forest"):
        BayesianOptimizer(box(2), model=model)
    optimizer = started()
    with pytest.raises(ValueError, match="Use a kernel, a forest"):
        optimizer.ask(model=model)
    assert len(optimizer.ask(2)) == 2 and optimizer.result().evaluations == 12
