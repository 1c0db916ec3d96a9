"""The public names, and promises that no one package keeps alone."""

import inspect
import os
import time

import pytest

import hone_ray
from hone_ray import RangeParameter, Result, catalog, optimize
from hone_ray.executors.choose import choose_executor
from hone_ray.keywords import Keywords, RunKeywords
from hone_ray.session.options import RunOptions
from tests.support import box

EVERY_CONFIG = {"max_evaluations", "max_time", "threshold", "maximize", "objectives", "noise", "seed", "repeatable"}
METHODS = {
    "none": ("NoOptimizer", "OptimizerConfig", {}),
    "random": ("RandomSearch", "RandomSearchConfig", {"sampling": "sobol"}),
    "grid": ("GridSearch", "GridSearchConfig", {"sample_continuous": True}),
    "cmaes": ("CMAES", "CMAESConfig", {"initial_step": 0.1, "population_size": 6, "restarts": "ipop"}),
    "acmes": ("ACMES", "ACMESConfig", {}),
    "genetic": ("GeneticOptimizer", "GeneticOptimizerConfig", {"population_size": 8, "islands": 2, "niche_share": 0.3}),
    "tempering": (
        "ParallelTempering",
        "ParallelTemperingConfig",
        {"population": 4, "n_iter_swap": 2, "rand_rest_p": 0.1},
    ),
    "bayesian": ("BayesianOptimizer", "BayesianConfig", {"model": None}),
    "reps": ("REPS", "REPSConfig", {"epsilon": 0.3}),
    "creps": ("CREPS", "CREPSConfig", {"context_features": "affine"}),
    "ccmaes": ("CCMAES", "CCMAESConfig", {"context_features": "quadratic"}),
}


@pytest.mark.parametrize("method", METHODS)
def test_a_methods_name_and_its_class_give_one_run(method):
    name, config_name, own = METHODS[method]
    space, start = [RangeParameter("n", 0, 9, integer=True), RangeParameter("x", 0, 1)], [{"n": 1, "x": 0.5}]
    settings = {"max_evaluations": 6, "seed": 1, **own}
    options = {"contexts": [[0.0], [1.0]]} if "context_features" in own else {}

    def objective(n, x, context=None):
        return n + x

    config = getattr(hone_ray, config_name)(**settings)
    by_class = getattr(hone_ray, name)(space, config, initial_points=start).optimize(objective, **options)
    by_name = optimize(objective, space, method=method, initial_points=start, **settings, **options)
    assert set(dict(config)) >= EVERY_CONFIG
    assert by_name.evaluations == 6 and by_name.df["value"].equals(by_class.df["value"])


def test_every_public_name_is_exported_and_documented():
    public = {name for name, value in vars(hone_ray).items() if name[0] != "_" and not inspect.ismodule(value)}
    assert public == set(hone_ray.__all__) and all(getattr(hone_ray, name).__doc__ for name in public)


def test_the_typed_keywords_are_those_that_are_checked_at_run_time():
    settings = {name for cls in catalog.BY_NAME.values() for name in cls.config_class.model_fields}
    assert set(RunKeywords.__annotations__) == set(RunOptions.model_fields)
    assert set(Keywords.__annotations__) == settings | set(RunOptions.model_fields)
    for function, names in (optimize, EVERY_CONFIG), (hone_ray.Optimizer.optimize, set()):
        for name in names | set(RunOptions.model_fields):
            assert name in inspect.signature(function).parameters and f"\n    {name}: " in function.__doc__


def test_the_executor_that_is_left_out(monkeypatch):
    def pids(**options):
        return set(optimize(lambda x0: os.getpid(), box(1), method="random", max_evaluations=2, **options).df["value"])

    assert pids() == pids(workers=1) == {os.getpid()}
    assert os.getpid() not in pids(workers=2) | pids(timeout=100)
    monkeypatch.setenv("RAY_ADDRESS", "auto")
    assert type(choose_executor(None, None, False)) is type(choose_executor("ray", None, False))  # neither has started


def test_inline_results_are_written_and_synced_while_the_objective_runs(tmp_path, monkeypatch):
    synced, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda file: (fsync(file), synced.append(os.fstat(file).st_size)))

    def objective(x0, trial):
        deadline = time.monotonic() + 60
        while trial.id == 3:
            written = max(file.stat().st_size for file in tmp_path.glob("journal*"))
            if Result.load(tmp_path).evaluations == 3 and written in synced:
                return 0
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return 1

    options = {"method": "random", "max_evaluations": 4, "checkpoint": tmp_path, "on_error": "raise"}
    assert optimize(objective, box(1), **options).best_value == 0
