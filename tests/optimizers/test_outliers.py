"""Penalty values, and the ranks that stand in for bad values."""

import math
import sys

import numpy as np
import pytest

from hone_ray import Output, SearchSpace, optimize
from hone_ray.optimizers.outliers import penalties, worse_half_ranked
from tests.support import box

LARGEST = sys.float_info.max


@pytest.mark.parametrize("seed", range(20))
def test_penalties_are_found_at_any_scale_level_and_share(seed):
    rng = np.random.default_rng(seed)
    scale, shift, n = 10 ** rng.uniform(-8, 8), rng.normal(0, 100), rng.integers(8, 40)
    usual = scale * (shift + rng.random(n))
    marks = rng.choice([scale * 1e6, 1e100, LARGEST], rng.integers(1, 100))
    values = np.concatenate([usual, marks, [np.nan, np.inf]])
    assert np.flatnonzero(penalties(values)).tolist() == list(range(n, n + len(marks)))
    assert not penalties(usual).any()


def test_the_values_of_a_converging_search_are_no_penalties():
    assert not penalties(np.array([0, 1e-14, 3e-14, 1e-13, 4, 9, 30, 70]), nearby=True).any()


def test_a_model_of_nearby_rows_also_drops_low_and_graded_penalties():
    usual = np.arange(8.0)
    for marks in [9, 9], [1e6, 2e6, 5e6]:
        values = np.append(usual, marks)
        assert (penalties(values, nearby=True) == (values > 7)).all() and not penalties(values).any()


@pytest.mark.parametrize("seed", range(10))
def test_ranks_keep_the_order_and_the_better_half_whatever_the_worse_half_holds(seed):
    values = np.random.default_rng(seed).standard_cauchy(21)
    worse, ranked = values > np.median(values), worse_half_ranked(values)
    assert (ranked.argsort() == values.argsort()).all() and (ranked[~worse] == values[~worse]).all()
    assert (worse_half_ranked(np.where(worse, values + 1e9, values)) == ranked).all()


def bowl(x0, x1, x2):
    return (x0 - 1) ** 2 + (x1 - 1) ** 2 + (x2 - 1) ** 2


@pytest.mark.parametrize("penalty", [1e6, LARGEST])
@pytest.mark.parametrize(("method", "budget"), [("auto", 40), ("acmes", 100), ("reps", 400)])
def test_a_penalty_does_not_keep_the_search_from_an_optimum_beside_it(method, budget, penalty):
    def objective(x0, x1, x2):
        return penalty if x0 + x2 > 2.5 else bowl(x0, x1, x2)

    settings = {"method": method, "max_evaluations": budget, "threshold": 1e-5}
    assert sum(optimize(objective, box(3), seed=seed, **settings).best_value <= 1e-5 for seed in range(3)) >= 2


def test_a_penalty_in_a_limited_output_counts_as_a_failure():
    def objective(x0, x1):
        return {"value": x0 + x1, "radius": 1e9 if x0 > 3 else math.hypot(x0 - 1, x1 - 1)}

    space = SearchSpace(box(2), [Output("radius") <= 0.5])
    runs = [optimize(objective, space, max_evaluations=40, threshold=1.31, seed=seed) for seed in range(3)]
    assert sum(run.stop_reason == "threshold" for run in runs) >= 2


@pytest.mark.parametrize("penalty", [None, 1e9])
def test_a_front_reaches_the_optimum_of_each_objective(penalty):
    def objective(x0):
        return {"a": x0**2, "b": penalty if penalty and x0 < -2 else (x0 - 2) ** 2}

    settings = {"objectives": {"a": "minimize", "b": "minimize"}, "max_evaluations": 40}
    fronts = [optimize(objective, box(1), seed=seed, **settings).front for seed in range(3)]
    assert sum(front.a.min() < 1e-4 and front.b.min() < 1e-4 for front in fronts) >= 2
