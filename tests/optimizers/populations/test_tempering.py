import math

import numpy as np
import pytest

from benchmarks.simulation.spaces_problems import rastrigin
from hone_ray import ChoiceParameter, ParallelTemperingConfig, RangeParameter, SearchSpace, optimize
from hone_ray.optimizers.populations.ladder import Ladder, Report, Tuning, swap_chance
from tests.support import box


def temper(objective, space, budget, seed=0, **settings):
    return optimize(objective, space, method="tempering", max_evaluations=budget, seed=seed, **settings)


def rugged(**params):
    return rastrigin(params.values())


@pytest.fixture
def costs_by_rung(monkeypatch):
    """Each chain's cost at each exchange, from the coldest to the hottest."""
    seen, call = [], Ladder.__call__

    def watched(self, exports, rng):
        rungs = np.concatenate([report.tuning.rungs for report in exports])
        seen.append(np.concatenate([report.energies[:, 1] for report in exports])[rungs.argsort()])
        return call(self, exports, rng)

    monkeypatch.setattr(Ladder, "__call__", watched)
    return seen


@pytest.mark.parametrize(("workers", "swaps"), [(1, "neighbours"), (16, "all")])
def test_chains_at_fixed_temperatures_sample_the_boltzmann_distribution(workers, swaps, costs_by_rung):
    x, temperatures = RangeParameter("x", 0, 1), np.array([0.25, 0.5, 2])
    space = SearchSpace([ChoiceParameter("bad", [0, 1]), x], [x <= 0.8])
    settings = {"population": 3, "temperatures": temperatures, "swaps": swaps, "rand_rest_p": 0.05}
    temper(lambda bad, x: bad + x, space, 35_000, workers=workers, executor="inline", **settings)
    bad, x = np.divmod(costs_by_rung[20:], 1)
    assert bad.mean(axis=0) == pytest.approx([0.0180, 0.1192, 0.3775], abs=0.035)
    assert x.mean(axis=0) == pytest.approx(temperatures - 0.8 / np.expm1(0.8 / temperatures), abs=0.018)


def test_many_rows_for_each_chain_do_not_bias_it(costs_by_rung):
    """Three squares have a mean of 3 T / 2. Rows drawn straight from the chain's point would give about 1.28 T."""
    temperatures = [0.1, 0.3, 1]
    temper(lambda **p: sum(x * x for x in p.values()), box(3, -9, 9), 30_000, population=3, temperatures=temperatures)
    assert np.mean(np.divide(costs_by_rung[100:], temperatures)) == pytest.approx(1.5, abs=0.11)


def test_fixed_temperatures_sample_a_mixture(costs_by_rung):
    """Of three shares, the first has the density (1 - x) exp(-x / T)."""
    shares, x, temperatures = box(3, 0, 1), np.linspace(0, 1, 1001), [0.1, 0.3, 3]
    temper(
        lambda x0, x1, x2: x0, SearchSpace(shares, [sum(shares) == 1]), 5000, population=3, temperatures=temperatures
    )
    expected = [np.average(x, weights=(1 - x) * np.exp(-x / each)) for each in temperatures]
    assert np.mean(costs_by_rung[20:], axis=0) == pytest.approx(expected, rel=0.15)


def test_the_chance_of_a_swap():
    assert swap_chance([0, 0], [0, 1], 0.5, 2) == pytest.approx(math.exp(-1.5))
    assert swap_chance([0, 1], [0, 0], 0.5, 2) == swap_chance([0.1, 0], [0, 9], 0.5, 2) == 1
    assert swap_chance([0, 9], [0.1, 0], 0.5, 2) == swap_chance([0, -1e308], [0, 1e308], 1e-300, 2) == 0


@pytest.mark.parametrize("workers", [1, 4])
def test_shifting_or_scaling_the_objective_changes_no_point(workers):
    first, *others = (
        temper(lambda a=a, b=b, **p: a * rugged(**p) + b, box(4), 1500, workers=workers, executor="inline")
        for a, b in [(1, 0), (1, -1000), (3e-7, 0), (7e5, 1e6)]
    )
    assert all(first.df.iloc[:, :4].equals(other.df.iloc[:, :4]) for other in others)
    assert others[1].info["temperatures"] == pytest.approx([3e-7 * each for each in first.info["temperatures"]])


def test_the_ladder_tunes_itself_and_is_reported():
    result = temper(lambda **params: sum(value**2 for value in params.values()), box(4), 3000)
    temperatures, rates = result.info["temperatures"], result.info["swap_rates"]
    assert len(temperatures) == 10 and temperatures == sorted(temperatures) and temperatures[0] < 1e-3
    assert len(rates) == 9 and all(0.05 < rate < 0.9 for rate in rates)
    assert result.best_value < 1e-4


@pytest.mark.parametrize(("swaps", "rung"), [("neighbours", 0), ("all", 0), (None, 3)])
def test_the_best_point_gets_the_coldest_temperature(swaps, rung):
    rng, config = (
        np.random.default_rng(0),
        ParallelTemperingConfig(population=4, temperatures=[1, 2, 3, 4], swaps=swaps),
    )
    energies = np.array([[0, 0], [0, 0], [0, 0], [0, -1e3]])
    report = Report(Tuning(np.arange(4), np.zeros(4), np.zeros(4), None), energies, np.zeros((4, 3)))
    (tuning,) = Ladder(1, config, rng)([report], rng)
    assert tuning.rungs[3] == rung and tuning.temperatures[3] == pytest.approx(1 + rung)


@pytest.mark.parametrize(("n_iter_swap", "swaps"), [(5, 20), (10, 10), (25, 4), (10**9, 0)])
def test_n_iter_swap_counts_steps_of_each_chain(n_iter_swap, swaps, monkeypatch):
    calls = []
    monkeypatch.setattr(Ladder, "_swap", lambda *arguments: calls.append(1))
    temper(rugged, box(8), 1100 if n_iter_swap == 25 else 1025, n_iter_swap=n_iter_swap)
    assert len(calls) == pytest.approx(swaps, rel=0.1)  # a step to a known point costs no evaluation


def test_rand_rest_p_is_the_share_of_random_points():
    far = [
        (temper(lambda x0: abs(x0), box(1), 1500, rand_rest_p=p, population=1).df.value[500:] > 2.5).mean()
        for p in (0, 0.5)
    ]
    assert far[0] < 0.1 and far[1] == pytest.approx(0.27, abs=0.07)


def test_random_temperatures_stay_as_drawn():
    short, long = (temper(rugged, box(3), budget, temperatures="random").info for budget in (300, 900))
    assert short["temperatures"] == long["temperatures"] and len(set(short["temperatures"])) == 10


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"temperatures": [1, 2, 3]}, "3 temperatures for 10 chains; set population=3"),
        ({"temperatures": [0, 1], "population": 2}, "temperatures.*greater than 0"),
        ({"temperatures": "hot"}, "temperatures='hot'.*'random'"),
        ({"n_iter_swap": 0}, "n_iter_swap=0"),
        ({"rand_rest_p": 2}, "rand_rest_p=2"),
    ],
)
def test_a_bad_setting_is_named(setting, message):
    with pytest.raises(ValueError, match=message):
        ParallelTemperingConfig(**setting)
