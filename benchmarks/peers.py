"""Other optimizers, with default settings, as solvers of a `bbob.Task`. The task ends them by raising.

Local methods start uniformly in [-4, 4] and restart.
"""

import heapq
import itertools
import warnings

import numpy as np


def _starts(task):
    rng = np.random.default_rng(task.seed)
    return lambda: rng.uniform(-4, 4, task.dimension)


def _cma_options(task):
    return {"bounds": [-5, 5], "seed": task.seed, "verbose": -9, "verb_log": 0, "verb_disp": 0}


def random(task):
    rng = np.random.default_rng(task.seed)
    while True:
        task(rng.uniform(-5, 5, task.dimension))


def pycma_bipop(task):
    import cma

    cma.fmin2(task, _starts(task), 2, _cma_options(task), restarts=99, bipop=True)


def pycma_lq(task):
    import cma

    with warnings.catch_warnings(action="ignore"):
        cma.fmin_lq_surr2(task, _starts(task), 2, _cma_options(task), restarts=99)


def cobyqa(task):
    from scipy.optimize import minimize

    start = _starts(task)
    while True:
        minimize(task, start(), method="COBYQA", bounds=[(-5, 5)] * task.dimension)


def dual_annealing(task):
    from scipy import optimize

    optimize.dual_annealing(task, [(-5, 5)] * task.dimension, maxiter=10**6, seed=task.seed)


def pymoo_ga(task):
    from pymoo.algorithms.soo.nonconvex.ga import GA
    from pymoo.optimize import minimize
    from pymoo.problems.functional import FunctionalProblem

    minimize(FunctionalProblem(task.dimension, task, xl=-5, xu=5), GA(), ("n_eval", task.budget), seed=task.seed)


def optuna_study(sampler, seed, **options):
    """A quiet in-memory study with one of Optuna's samplers, by its class name."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        return optuna.create_study(sampler=getattr(optuna.samplers, sampler)(seed=seed), **options)


def _optuna(sampler):
    def solve(task):
        study, running, now = optuna_study(sampler, task.seed), [], 0.0
        for id in itertools.count():
            trial = study.ask()
            value = task([trial.suggest_float(f"x{i}", -5, 5) for i in range(task.dimension)])
            heapq.heappush(running, (now + task.duration(id), id, value))
            if len(running) == task.in_flight:
                now, finished, value = heapq.heappop(running)
                study.tell(finished, value)

    return solve


PEERS = {
    "uniform": random,
    "pycma-bipop": pycma_bipop,
    "pycma-lq": pycma_lq,
    "cobyqa": cobyqa,
    "dual-annealing": dual_annealing,
    "pymoo-ga": pymoo_ga,
    "optuna-tpe": _optuna("TPESampler"),
    "optuna-gp": _optuna("GPSampler"),
}
