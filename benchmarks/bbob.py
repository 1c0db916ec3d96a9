"""The 24 BBOB functions on [-5, 5], for us and for the peers.

    python -m benchmarks.bbob medium cmaes pycma-bipop --seeds 0 1

prints the scores of any methods and peers. The benchmarks that publish a page call `errors`.
"""

import argparse
import contextlib
import time
from pathlib import Path

import ioh
import joblib
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.peers import PEERS
from benchmarks.report import geometric_mean
from benchmarks.virtual_clock import VirtualExecutor, lognormal
from hone_ray import RangeParameter, optimize

SUITES = {"small": (5, 100), "medium": (10, 1000), "large": (10, 10_000)}  # dimension, budget
FUNCTIONS, MULTIMODAL = range(1, 25), range(15, 25)
FLOOR = 1e-8

# The peers take hours, and repeat for a seed, so their runs are kept. Remove the folder to measure them again.
remember = joblib.Memory(Path.home() / ".cache" / "hone_ray" / "peers", verbose=0).cache


class Over(BaseException):
    """The budget is spent, or the error has reached the floor."""


class Task:
    """One run's function. It counts calls and keeps the lowest error, so every solver is judged in the same way."""

    def __init__(self, function, instance, dimension, budget, seed, in_flight=1):
        self._function = ioh.get_problem(function, instance, dimension)
        self._optimum = self._function.optimum.y
        self.dimension, self.budget, self.in_flight = dimension, budget, in_flight
        self.seed = 10_000 * seed + 100 * instance + function
        self.duration = lognormal(1.0, 0.5, self.seed)
        self.calls, self.error = 0, np.inf

    def __call__(self, x):
        if self.calls >= self.budget or self.error <= FLOOR:
            raise Over
        value = self._function(np.clip(x, -5, 5))
        self.calls, self.error = self.calls + 1, min(self.error, value - self._optimum)
        return value


def ours(method, **settings):
    """A solver. With several evaluations in flight, results are used as they arrive."""

    def solve(task):
        space = [RangeParameter(f"x{i}", -5, 5) for i in range(task.dimension)]
        options = {"max_evaluations": task.budget, "seed": task.seed, "progress": False, "on_error": "raise"}
        if task.in_flight > 1:
            options |= {"executor": VirtualExecutor(task.in_flight, task.duration), "repeatable": False}
        optimize(lambda **params: task(list(params.values())), space, method=method, **options, **settings)

    return solve


def run(solver, *case):
    task, began = Task(*case), time.process_time()
    with threadpool_limits(1), contextlib.suppress(Over):
        (PEERS[solver] if isinstance(solver, str) else solver)(task)
    return max(task.error, FLOOR), task.calls, time.process_time() - began


def errors(solver, suite, seeds=(0,), functions=FUNCTIONS, instances=(1, 2, 3), in_flight=1, jobs=1):
    """A row for each run. `solver` is a peer, a method or a function of a Task; `suite` is a name
    or (dimension, budget).
    """
    measure = remember(run) if solver in PEERS else run
    solver = ours(solver) if isinstance(solver, str) and solver not in PEERS else solver
    cases = [(function, instance, seed) for seed in seeds for function in functions for instance in instances]
    size = SUITES.get(suite, suite)
    rows = joblib.Parallel(jobs)(joblib.delayed(measure)(solver, f, i, *size, s, in_flight) for f, i, s in cases)
    columns = ["function", "instance", "seed", "error", "evaluations", "cpu"]
    return pd.DataFrame([case + row for case, row in zip(cases, rows, strict=True)], columns=columns)


def score(runs, functions=FUNCTIONS):
    """The geometric mean of the errors."""
    return geometric_mean(runs.error[runs.function.isin(functions)])


def cpu_ms(runs):
    """CPU time for each evaluation."""
    return float(1e3 * runs.cpu.sum() / runs.evaluations.sum())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("solvers", nargs="+", help=f"our methods, or {', '.join(PEERS)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--instances", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--functions", type=int, nargs="+", default=FUNCTIONS)
    parser.add_argument("--in-flight", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1)
    options = vars(parser.parse_args())
    for solver in options.pop("solvers"):
        runs = errors(solver, **options)
        print(f"{solver}: score {score(runs):.3g}, {cpu_ms(runs):.3g} ms of CPU an evaluation")
        print(*(f"f{function}={score(runs, [function]):.1e}" for function in options["functions"]), flush=True)


if __name__ == "__main__":
    from benchmarks import bbob  # the peers' runs are kept under the module's name

    bbob.main()
