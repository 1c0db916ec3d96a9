"""The default on limits and residuals: how few evaluations it needs, and what it must keep to."""

import math

import numpy as np
import pytest

from benchmarks.harness.virtual_clock import VirtualExecutor, lognormal
from benchmarks.simulation.limits_problems import PROBLEMS, limited
from hone_ray import ChoiceParameter, Output, RangeParameter, SearchSpace, optimize
from hone_ray.optimizers.sqp import method
from hone_ray.optimizers.sqp.models import Models
from tests.support import assert_same_rows, box

TIMES = np.linspace(0, 4, 20)
SIZE, RATE, LEVEL = (
    RangeParameter("size", 0, 5),
    RangeParameter("rate", 0.1, 9, log=True),
    RangeParameter("level", -2, 2),
)
X, Y = box(2, -2, 2)


def decay(size, rate, level):
    return {"residuals": size * np.exp(-rate * TIMES) + level - (2 * np.exp(-1.5 * TIMES) + 0.5)}


def valley(x0, x1):
    return {"residuals": [10 * (x1 - x0**2), 1 - x0]}


def solved(objective, space, goal, n, **options):
    """In how many of three seeds."""
    runs = (optimize(objective, space, threshold=goal, max_evaluations=n, seed=seed, **options) for seed in range(3))
    return sum(run.stop_reason == "threshold" for run in runs)


@pytest.fixture
def short_opening(monkeypatch):
    monkeypatch.setattr(method, "_OPENING", 1)


@pytest.mark.parametrize("seed", range(5))
def test_quadratics_are_modelled_exactly_from_rows_at_any_distance(seed):
    rng = np.random.default_rng(seed)
    v = np.vstack([np.zeros(3), rng.normal(size=(14, 3)) * 10 ** rng.uniform(-2, 1, (14, 1)), rng.normal(size=3)])
    y = np.einsum("ni,kij,nj->nk", v, rng.normal(size=(30, 3, 3)), v) + v @ rng.normal(size=(3, 30)) + 1
    models = Models(v[:-1], np.eye(3), y[:-1, 2:], y[:-1, :2], squares=True, noisy=False)
    assert models.values(v[-1]) == pytest.approx([y[-1, 2:] @ y[-1, 2:] - 28, *y[-1, :2]], rel=1e-4, abs=1e-4)
    slopes = [(models.values(v[-1] + step) - models.values(v[-1] - step)) / 2e-4 for step in 1e-4 * np.eye(3)]
    assert models.gradients(v[-1]) == pytest.approx(np.transpose(slopes), rel=1e-4, abs=1e-4)


@pytest.mark.parametrize(("name", "budget"), [("g07", 401), ("g15", 100_000)])
def test_it_steps_along_the_active_limits_at_any_budget(name, budget, short_opening):
    problem = PROBLEMS[name]
    result = optimize(*limited(problem), threshold=problem.optimum * (1 + 1e-6), max_evaluations=budget, seed=0)
    assert result.evaluations <= 90 and "sqp for" in result.info["chose"]


def test_it_keeps_out_of_a_limits_pole():
    def beam(x0, x1):
        return {"value": x0 + x1, "sag": 16 / x0**3 + 1 / x1**3}

    assert solved(beam, SearchSpace(box(2, 0.01, 100), [Output("sag") <= 1]), 3 ** (4 / 3) + 1e-4, 70) == 3


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_a_narrow_band_is_met_in_any_units(unit, short_opening):
    def ring(x0, x1):
        return {"value": (x0 + x1) / unit, "radius": math.hypot(x0, x1) * unit, "faults": 0}

    space = SearchSpace([X, Y], [abs(Output("radius") / unit - 1) <= 1e-6, Output("faults") <= 0])
    assert solved(ring, space, -1.41421 / unit, 50) >= 2


def test_a_fit_takes_few_evaluations():
    assert solved(decay, [SIZE, RATE, LEVEL], 1e-14, 20) == 3


@pytest.mark.parametrize(
    ("space", "least"),
    [
        ([RangeParameter("x0", -2, 0.5), Y], 0.25),
        (SearchSpace([X, Y], [X**2 + Y**2 <= 1]), 0.04567481),
        (SearchSpace([X, Y], [X + Y == 1]), 0.14560702),
        ([RangeParameter("x0", -2, 2, step=0.25), Y], 0),
    ],
    ids=["a bound", "a constraint", "an equality", "steps"],
)
def test_a_fit_keeps_to_the_space(space, least):
    assert solved(valley, space, least + 1e-8, 40) == 3


def test_a_fit_keeps_to_a_limit():
    space = SearchSpace([X, Y], [Output("length") <= 1])
    assert solved(lambda x0, x1: valley(x0, x1) | {"length": math.hypot(x0, x1)}, space, 0.0456749, 40) == 3


def test_it_fits_a_mixture_with_absent_parts():
    shares, spectra = box(8, 0, 1), np.random.default_rng(0).random((20, 8))

    def blend(**parts):
        return {"residuals": np.exp(spectra @ [*parts.values()]) - np.exp(spectra[:, :4].mean(axis=1))}

    assert solved(blend, SearchSpace(shares, [sum(shares) == 1]), 1e-12, 25) == 3


def test_it_tries_other_choices_and_basins():
    def rippled(kind, x0, x1):
        return {"residuals": [np.sin(3 * x0), 0.2 * (x0 - np.pi / 3), x1 - 1, kind != "b"]}

    assert solved(rippled, [ChoiceParameter("kind", list("abc")), X, Y], 1e-10, 120) >= 2


@pytest.mark.parametrize("flaw", [math.nan, 1e6])
def test_it_fits_beside_failures(flaw):
    def fragile(trial, size, rate, level):
        broken = size + level > 2.7 or np.random.default_rng(trial.seed).random() < 0.1
        return {"residuals": np.full(20, flaw)} if broken else decay(size, rate, level)

    assert solved(fragile, [SIZE, RATE, LEVEL], 1e-10, 80) >= 2


def test_it_averages_noise_out():
    def measured(trial, **params):
        return {"residuals": decay(**params)["residuals"] + np.random.default_rng(trial.seed).normal(0, 0.05, 20)}

    found = (optimize(measured, [SIZE, RATE, LEVEL], noise=True, max_evaluations=60, seed=s) for s in range(3))
    errors = [np.square(decay(**each.best_params)["residuals"]).sum() for each in found]
    assert np.median(errors) < 0.05**2  # one measurement alone would leave three times that


def test_parallel_workers_finish_in_fewer_rounds():
    options = {"max_evaluations": 4 * 10, "threshold": 1e-10}
    runs = [optimize(decay, [SIZE, RATE, LEVEL], seed=s, executor=VirtualExecutor(4), **options) for s in range(3)]
    assert sum(run.best_value <= 1e-10 for run in runs) >= 2


@pytest.mark.parametrize("workers", [1, 4])
def test_it_resumes_exactly_through_restarts(workers, tmp_path):
    def run(folder, budgets):
        for budget in budgets:
            options = {"executor": VirtualExecutor(workers, lognormal(1, 1, budget)), "checkpoint": tmp_path / folder}
            result = optimize(objective, space, max_evaluations=budget, seed=0, **options)
            if budget == 9:  # so that the next resume repeats all the learning
                (tmp_path / folder / "snapshot.json").unlink()
        return result

    def objective(x0, x1):
        return valley(x0, x1) | {"gap": x0 - x1} if x0 > -1 else math.nan

    space = SearchSpace([X, Y], [abs(Output("gap") - 1) <= 0.5])
    assert_same_rows(run("parts", [2, 9, 17, 45]), run("whole", [45]))
