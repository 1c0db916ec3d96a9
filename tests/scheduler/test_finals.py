"""The end of a noisy run."""

import numpy as np
import pytest

from benchmarks.harness.virtual_clock import VirtualExecutor, lognormal
from hone_ray import CMAES, Optimizer, RangeParameter, Result, optimize
from hone_ray.optimizers.simple import Random, RandomSearchConfig
from tests.support import assert_same_rows, box

x = RangeParameter("x", 0, 1)


def search(objective, **settings):
    return optimize(objective, [x], **{"method": "random", "seed": 0, **settings})


def noisy(x, trial):
    return x + np.random.default_rng(trial.seed).normal(0, 0.2)


def test_with_noise_the_leaders_are_measured_again_and_judged_by_their_mean():
    chosen, lucky = [], []
    for seed in range(40):
        result = search(noisy, noise=True, max_evaluations=400, seed=seed)
        df = result.df
        repeats = df.value[df.x == result.best_params["x"]].iloc[1:]
        assert len(df) == 400 and len(repeats) and result.best_value == pytest.approx(repeats.mean())
        chosen.append(result.best_params["x"])
        lucky.append(df.x[df.value[:360].idxmin()])
    assert np.mean(chosen) < 0.7 * np.mean(lucky)


def test_a_noisy_run_that_is_bound_by_time_has_finals_too():
    result = search(noisy, noise=True, max_evaluations=None, max_time=100, executor=VirtualExecutor(2))
    assert (result.df.x == result.best_params["x"]).sum() > 1


def backing(favourite):
    class Backs(Random):
        def favourites(self):
            return np.array([[favourite]])

    class Backer(Optimizer):
        method_class, config_class = Backs, RandomSearchConfig

    return Backer


@pytest.mark.parametrize("draw", ["standard_normal", "standard_cauchy"])
@pytest.mark.parametrize(("favourite", "deviation", "least", "most"), [(0.0, 2, 16, 20), (0.5, 0.02, 0, 0)])
def test_the_favourite_wins_unless_a_leader_is_measurably_better(favourite, deviation, least, most, draw):
    def objective(x, trial):
        return x + deviation * getattr(np.random.default_rng(trial.seed), draw)()

    settings = {"method": backing(favourite), "noise": True, "max_evaluations": 300}
    wins = sum(search(objective, seed=seed, **settings).best_params["x"] == favourite for seed in range(20))
    assert least <= wins <= most if draw == "standard_normal" else least - 3 <= wins <= most + 3


def noisy_bowl(trial, **params):
    return sum(value**2 for value in params.values()) + np.random.default_rng(trial.seed).normal()


def test_the_finals_repeat_and_resume_exactly_with_favourites(tmp_path):
    def make():
        return CMAES(box(3), max_evaluations=200, noise=True, seed=0)

    unbroken = make().optimize(noisy_bowl, executor="inline", workers=3)
    assert not unbroken.df.x0[:180].eq(unbroken.df.x0[180]).any()
    for stop in 178, 180, 181, 190, 200:
        options = {"checkpoint": tmp_path, "callback": lambda result, stop=stop: result.evaluations >= stop}
        result = make().optimize(noisy_bowl, executor=VirtualExecutor(3, lognormal(1, 1, stop)), **options)
    assert_same_rows(unbroken, result)
    assert unbroken.best_params == result.best_params == Result.load(tmp_path).best_params


def test_when_a_noisy_threshold_is_reached_does_not_depend_on_timing():
    space = [RangeParameter("x", 0, 9, integer=True)]
    for seed in range(15):
        settings = {"method": "random", "max_evaluations": 80, "noise": True, "threshold": 0.0, "seed": seed}
        inline = optimize(noisy, space, executor="inline", workers=8, **settings)
        assert_same_rows(inline, optimize(noisy, space, executor=VirtualExecutor(8, lognormal(1, 2, seed)), **settings))
        assert inline.stop_reason == "budget" or inline.best_value <= 0


def test_a_poor_favourite_loses_even_the_shortest_finals():
    assert search(lambda x: x, method=backing(0.9), noise=True, max_evaluations=10).best_value < 0.5
