"""Runs us and the peers on the functions of `landscapes`, by default the 24 of BBOB.

    python -m benchmarks.bbob medium cmaes pycma-bipop --seeds 0 1

prints the scores of any methods and peers. The benchmarks that publish a page call `errors`.
"""

import argparse
import contextlib
import heapq
import os
import time
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import hone_ray
from benchmarks.landscapes import BBOB, landscape
from benchmarks.peers import PEERS
from benchmarks.report import geometric_mean
from benchmarks.virtual_clock import VirtualExecutor, lognormal
from hone_ray import RangeParameter, optimize

SUITES = {"small": (5, 100), "medium": (10, 1000), "large": (10, 10_000)}  # dimension, budget
FLOOR = 1e-8

# Runs take hours, and repeat for a seed, so they are kept: the peers' for good, and ours until the source changes.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hone_ray" / "peers"
remember = joblib.Memory(CACHE, verbose=0).cache
SOURCE = joblib.hash([path.read_bytes() for path in sorted(Path(hone_ray.__file__).parent.rglob("*.py"))])


class Over(BaseException):
    """The budget is spent, or the error has reached the floor."""


class Task:
    """One run's function. It counts calls and keeps them, so every solver is judged in the same way."""

    def __init__(self, function, instance, dimension, budget, seed, in_flight=1):
        self.landscape = landscape(function, instance, dimension)
        self.counts, self.noisy = self.landscape.counts, bool(self.landscape.noiseless)
        self.dimension, self.budget, self.in_flight = dimension, budget, in_flight
        self.seed = 10_000 * seed + 100 * instance + function
        self.duration = lognormal(1.0, 0.5, self.seed)
        self.points, self.values, self._lowest = [], [], np.inf
        self.answers = []  # the points that a solver names as its best, if not the one with the lowest value

    def __call__(self, x):
        if len(self.values) >= self.budget or self._lowest - self.landscape.optimum <= FLOOR:
            raise Over
        self.points.append(np.clip(x, -5, 5))
        self.values.append(self.landscape.value(self.points[-1]))
        self._lowest = min(self._lowest, self.values[-1])
        return self.values[-1]

    def place(self, numbers):
        """The point of the box for parameters whose first ones are integers from 0."""
        middles = [10 * (number + 0.5) / count - 5 for number, count in zip(numbers, self.counts, strict=False)]
        return [*middles, *numbers[len(middles) :]]

    def deadline(self):
        """When workers that never idle have spent the budget."""
        free = [0.0] * self.in_flight
        for id in range(self.budget):
            heapq.heapreplace(free, free[0] + self.duration(id))
        return max(free)

    def errors(self):
        """Without noise: of the solver's answer, and of the best point that it evaluated."""
        if not self.noisy:
            return (max(self._lowest - self.landscape.optimum, FLOOR),) * 2
        groups = self.answers or [self.points[np.argmin(self.values)]], self.points
        return tuple(max(min(map(self.landscape.noiseless, points)), FLOOR) for points in groups)


def ours(method, **settings):
    """A solver. With several evaluations in flight, results are used as they arrive."""

    def solve(task):
        space = [RangeParameter(f"n{i}", 0, count - 1, integer=True) for i, count in enumerate(task.counts)]
        space += [RangeParameter(f"x{i}", -5, 5) for i in range(len(space), task.dimension)]
        options = {"max_evaluations": task.budget, "seed": task.seed, "noise": task.noisy, **settings}
        if task.in_flight > 1:
            options |= {"executor": VirtualExecutor(task.in_flight, task.duration), "repeatable": False}

        def objective(**params):
            return task(task.place(list(params.values())))

        result = optimize(objective, space, method=method, progress=False, on_error="raise", **options)
        task.answers = [np.array(task.place(list(result.best_params.values())))]

    return solve


def attempt(solver, case, source=None):
    task, began = Task(*case), time.process_time()
    with threadpool_limits(1), contextlib.suppress(Over):
        (solver if callable(solver) else PEERS.get(solver) or ours(solver))(task)
    cpu = time.process_time() - began
    return *task.errors(), len(task.values), cpu


def errors(solver, suite, seeds=(0,), functions=BBOB, instances=(1, 2, 3), in_flight=1, jobs=1):
    """A row for each run. `solver` is a peer, a method or a function of a Task; `suite` is a name
    or (dimension, budget).
    """
    measure = joblib.delayed(attempt if callable(solver) else remember(attempt))
    cases = [(function, instance, seed) for seed in seeds for function in functions for instance in instances]
    size, source = SUITES.get(suite, suite), None if solver in PEERS else SOURCE
    rows = joblib.Parallel(jobs)(measure(solver, (f, i, *size, s, in_flight), source) for f, i, s in cases)
    columns = ["function", "instance", "seed", "error", "best_seen", "evaluations", "cpu"]
    return pd.DataFrame([case + row for case, row in zip(cases, rows, strict=True)], columns=columns)


def score(runs, functions=None):
    """The geometric mean of the errors."""
    return geometric_mean(runs.error if functions is None else runs.error[runs.function.isin(functions)])


def cpu_ms(runs):
    """CPU time for each evaluation."""
    return float(1e3 * runs.cpu.sum() / runs.evaluations.sum())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("solvers", nargs="+", help=f"our methods, or {', '.join(PEERS)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--instances", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--functions", type=int, nargs="+", default=BBOB)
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
