"""On a bowl in six dimensions with its lowest point at BEST."""

import sys

import numpy as np
import pandas as pd
import pytest

from hone_ray import AutoOptimizer, ChoiceParameter, Output, SearchSpace, optimize
from hone_ray.optimizers.guidance.belief import Belief
from tests.support import box

SPACE, BEST, SEEDS = SearchSpace(box(6)), np.array([3.0, -3, 2.5, 3.5, -2.5, 3]), range(5)


def bowl(**x):
    return float(np.sqrt(((np.array([x[name] for name in SPACE.names]) - BEST) ** 2).sum()))


def related(centre, seed):
    """A run whose lowest point is near `centre`, and whose values have another scale."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-5, 5, (40, 6))
    return pd.DataFrame(x, columns=SPACE.names).assign(value=1e3 * ((x - rng.normal(centre, 0.5)) ** 2).sum(axis=1))


def run(n, seed, **known):
    return optimize(bowl, SPACE, max_evaluations=n, seed=seed, **known)


def test_related_runs_cut_the_error_by_a_third_even_among_misleading_ones():
    wins = told_apart = 0
    for seed in SEEDS:
        result = run(10, seed, related=[related(-BEST, seed), related(BEST, seed + 10), related(BEST, seed + 20)])
        wins += result.best_value < run(10, seed).best_value * 2 / 3
        wrong, *right = (each["trust"] for each in result.info["related"])
        told_apart += wrong < 0.3 and min(right) > 0.6
    assert wins >= 4 and told_apart >= 4


@pytest.mark.parametrize("kind", ["related", "hint"])
def test_it_soon_leaves_what_misleads(kind):
    left = 0
    for seed in SEEDS:
        known = {"related": related(-BEST, seed)} if kind == "related" else {"initial_points": {"x0": -4, "x1": 4}}
        df = run(10, seed, **known).df
        left += (np.hypot(df.x0 + 3.5, df.x1 - 3.5) < 3).sum() <= 3
    assert left >= 4


def test_it_looks_near_a_hint_first():
    near = 0
    for seed in SEEDS:
        hinted, plain = (run(8, seed, initial_points=start).df[1:] for start in ({"x0": 3.4, "x1": -2.6}, None))
        near += (
            np.hypot(hinted.x0 - 3.4, hinted.x1 + 2.6).median() < np.hypot(plain.x0 - 3.4, plain.x1 + 2.6).median() / 2
        )
    assert near >= 4


def test_a_first_batch_follows_them_without_crowding():
    trials = AutoOptimizer(SPACE, related=related(BEST, 0), seed=0).ask(8)
    x = np.array([list(trial.params.values()) for trial in trials])
    gaps = np.linalg.norm(x[:, None] - x, axis=2)[np.triu_indices(8, 1)]
    assert (
        np.median([bowl(**trial.params) for trial in trials]) < bowl(**dict.fromkeys(SPACE.names, 0)) and gaps.min() > 1
    )


@pytest.mark.parametrize(
    ("objective", "settings"),
    [
        (lambda **x: 1.0, {}),
        (lambda **x: np.nan if x["x0"] > 1 else bowl(**x), {}),
        (lambda **x: sys.float_info.max if x["x0"] > 2 else 1e-300 * bowl(**x), {}),
        (bowl, {"noise": True}),
        (lambda **x: {"value": bowl(**x), "b": x["x2"]}, {"objectives": {"value": "minimize", "b": "maximize"}}),
    ],
)
def test_it_copes_with_any_values_and_keeps_to_the_rules(objective, settings):
    x0, x1, *_ = SPACE
    space = SearchSpace(
        [*SPACE, kind := ChoiceParameter("kind", ["a", "b"])], [x0 <= 4 + x1, kind["a"] >> (Output("c") <= 0)]
    )
    known = {"related": related(BEST, 0).eval("b = x2"), "initial_points": {"kind": "b"}}
    df = optimize(objective, space, max_evaluations=9, seed=0, **known, **settings).df
    assert len(df) == 9 and (df.x0 <= 4 + df.x1).all()


@pytest.mark.parametrize("seed", range(10))
def test_trust_follows_the_evidence_whatever_the_scale(seed):
    rng = np.random.default_rng(seed)
    x = rng.random((15, 4)) * 3
    y = np.sin(3 * x).sum(axis=1)
    guessed = np.column_stack([y, -y, 0 * y]) / y.std()
    right, wrong, silent = trust = Belief(x, guessed, np.full(3, 2), y, 0.01).trust
    assert right > 0.95 and wrong < 0.05 and silent == pytest.approx(2 / 3)
    assert Belief(x, guessed, np.full(3, 2), 1e6 * y + 5, 0.01).trust == pytest.approx(trust)
