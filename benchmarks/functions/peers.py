"""Other optimizers, with default settings, as solvers of a `runs.Task`. The task ends them by raising.

Local methods start uniformly in [-4, 4] and restart. Those named -middle make their first start in the middle.
"""

import contextlib
import heapq
import itertools
import math
import warnings

import numpy as np

from benchmarks.harness.studies import optuna_study


def _starts(task):
    rng = np.random.default_rng(task.seed)
    first = [np.zeros(task.dimension)] * getattr(task, "from_middle", False)
    return lambda: first.pop() if first else rng.uniform(-4, 4, task.dimension)


def _from_middle(solve):
    def started(task):
        task.from_middle = True
        solve(task)

    return started


def _cma_options(task):
    return {"bounds": [-5, 5], "seed": task.seed, "verbose": -9, "verb_log": 0, "verb_disp": 0}


def random(task):
    rng = np.random.default_rng(task.seed)
    while True:
        task(rng.uniform(-5, 5, task.dimension))


def _pycma(search, task, **more):
    """With noise, it is judged by the better of its lowest value's point and its last mean."""

    def note(strategy):
        if task.noisy:
            task.answers = [task.points[np.argmin(task.values)], np.clip(strategy.result.xfavorite, -5, 5)]

    with warnings.catch_warnings(action="ignore"):
        search(task, _starts(task), 2, _cma_options(task), restarts=99, callback=note, **more)


def pycma_bipop(task):
    import cma

    _pycma(cma.fmin2, task, bipop=True)


def pycma_lq(task):
    import cma

    _pycma(cma.fmin_lq_surr2, task)


def pycma_integer(task):
    """With its own handling of integers."""
    import cma

    start, real = _starts(task), task.dimension - len(task.counts)
    low, width = np.array([-0.499] * len(task.counts) + [-5] * real), np.array([*task.counts] + [10.002] * real) - 0.002
    own = {"bounds": [low, low + width], "CMA_stds": width / 10, "integer_variables": list(range(len(task.counts)))}
    with warnings.catch_warnings(action="ignore"):
        options, first = _cma_options(task) | own, lambda: low + width * (start() + 5) / 10
        cma.fmin2(lambda x: task(task.place(x)), first, 2, options, restarts=99, bipop=True)


def pycma_parallel(task):
    """A generation at a time, of at least one row for each worker, until the deadline."""
    import cma

    start, deadline, now = _starts(task), task.deadline(), 0.0
    waves = math.ceil(int(4 + 3 * math.log(task.dimension)) / task.in_flight)
    options = _cma_options(task) | {"popsize": waves * task.in_flight}
    while True:
        strategy = cma.CMAEvolutionStrategy(start(), 2, options)
        while not strategy.stop():
            rows, values, free = strategy.ask(), [], [now] * task.in_flight
            for row in rows:
                if free[0] >= deadline:
                    return
                heapq.heapreplace(free, free[0] + task.duration(len(task.values)))
                values.append(task(row))
            strategy.tell(rows, values)
            now = max(free)


def cobyqa(task):
    from scipy.optimize import minimize

    start, options = _starts(task), {"initial_tr_radius": 2, "final_tr_radius": 1e-9}
    while True:
        minimize(task, start(), method="COBYQA", bounds=[(-5, 5)] * task.dimension, options=options)


def pybads(task):
    from pybads import BADS

    start, box = _starts(task), np.ones(task.dimension)
    options = {"display": "off", "random_seed": task.seed, "uncertainty_handling": task.noisy}
    with warnings.catch_warnings(action="ignore"):
        while not task.answers:
            left = {"max_fun_evals": task.budget - len(task.values)} if task.noisy else {}
            found = BADS(task, start(), -5 * box, 5 * box, -4 * box, 4 * box, options=options | left).optimize()
            task.answers = [found["x"]] * task.noisy


def _independent(solve):
    """A search of its own on each worker, each with an equal share of the budget."""

    def share(task):
        for worker in range(task.in_flight):
            with contextlib.suppress(_Spent):
                solve(_Share(task, worker))

    return share


class _Spent(BaseException):
    pass


class _Share:
    def __init__(self, task, worker):
        self._task, self._left = task, len(range(worker, task.budget, task.in_flight))
        self.dimension, self.noisy, self.seed = task.dimension, False, 100 * task.seed + worker

    def __call__(self, x):
        if not self._left:
            raise _Spent
        self._left -= 1
        return self._task(x)


def dual_annealing(task):
    from scipy import optimize

    optimize.dual_annealing(task, [(-5, 5)] * task.dimension, maxiter=10**6, seed=task.seed)


def pymoo_ga(task):
    from pymoo.algorithms.soo.nonconvex.ga import GA
    from pymoo.optimize import minimize
    from pymoo.problems.functional import FunctionalProblem

    minimize(FunctionalProblem(task.dimension, task, xl=-5, xu=5), GA(), ("n_eval", task.budget), seed=task.seed)


def _optuna(sampler, **settings):
    def solve(task):
        study, running, now = optuna_study(sampler, task.seed, settings), [], 0.0
        for id in itertools.count():
            trial = study.ask()
            numbers = [trial.suggest_int(f"n{i}", 0, count - 1) for i, count in enumerate(task.counts)]
            numbers += [trial.suggest_float(f"x{i}", -5, 5) for i in range(len(numbers), task.dimension)]
            value = task(task.place(numbers))
            heapq.heappush(running, (now + task.duration(id), id, value))
            if len(running) == task.in_flight:
                now, finished, value = heapq.heappop(running)
                study.tell(finished, value)

    return solve


PEERS = {
    "uniform": random,
    "pycma-bipop": pycma_bipop,
    "pycma-lq": pycma_lq,
    "pycma-lq-middle": _from_middle(pycma_lq),
    "pycma-bipop-middle": _from_middle(pycma_bipop),
    "pycma-integer": pycma_integer,
    "pycma-parallel": pycma_parallel,
    "pycma-lq-each": _independent(pycma_lq),
    "cobyqa": cobyqa,
    "cobyqa-middle": _from_middle(cobyqa),
    "cobyqa-each": _independent(cobyqa),
    "pybads": pybads,
    "dual-annealing": dual_annealing,
    "pymoo-ga": pymoo_ga,
    "optuna-tpe": _optuna("TPESampler"),
    "optuna-gp": _optuna("GPSampler"),
    "optuna-cmaes": _optuna("CmaEsSampler"),
}
