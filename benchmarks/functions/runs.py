"""Runs us and the peers on the functions of `landscapes`, by default the 24 of BBOB.

    python -m benchmarks.functions.runs medium cmaes pycma-bipop --seeds 0 1

prints the scores of any methods and peers. The benchmarks that publish a page call `errors`.
"""

import argparse
import heapq
import time

import numpy as np
import pandas as pd

from benchmarks.functions.landscapes import BBOB, landscape
from benchmarks.functions.peers import PEERS
from benchmarks.harness.cache import SOURCE, remember
from benchmarks.harness.counting import Counter
from benchmarks.harness.statistics import geometric_mean
from benchmarks.harness.timing import seconds
from benchmarks.harness.virtual_clock import VirtualExecutor, lognormal
from hone_ray import RangeParameter, optimize

SUITES = {"small": (5, 100), "medium": (10, 1000), "large": (10, 10_000)}  # dimension, budget
FLOOR = 1e-8


class Task(Counter):
    """One run's function, which ends the run at the budget or when the error has reached the floor."""

    def __init__(self, function, instance, dimension, budget, seed, in_flight=1):
        self.landscape = landscape(function, instance, dimension)
        self.counts, self.noisy = self.landscape.counts, bool(self.landscape.noiseless)
        super().__init__(budget, self.landscape.optimum + FLOOR)
        self.dimension, self.in_flight = dimension, in_flight
        self.seed = 10_000 * seed + 100 * instance + function
        self.duration = lognormal(1.0, 0.5, self.seed)
        self.points = []
        self.answers = []  # the points that a solver names as its best, if not the one with the lowest value

    def __call__(self, x):
        value = self.count(self.landscape.value(x := np.clip(x, -5, 5)))
        self.points.append(x)
        return value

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
            return (max(self.lowest - self.landscape.optimum, FLOOR),) * 2
        groups = self.answers or [self.points[np.argmin(self.values)]], self.points
        return tuple(max(min(map(self.landscape.noiseless, points)), FLOOR) for points in groups)


def ours(method):
    """A solver. With several evaluations in flight, results are used as they arrive."""

    def solve(task):
        space = [RangeParameter(f"n{i}", 0, count - 1, integer=True) for i, count in enumerate(task.counts)]
        space += [RangeParameter(f"x{i}", -5, 5) for i in range(len(space), task.dimension)]
        options = {"max_evaluations": task.budget, "seed": task.seed, "noise": task.noisy}
        if task.in_flight > 1:
            options |= {"executor": VirtualExecutor(task.in_flight, task.duration), "repeatable": False}

        def objective(**params):
            return task(task.place(list(params.values())))

        result = optimize(objective, space, method=method, progress=False, on_error="raise", **options)
        task.answers = [np.array(task.place(list(result.best_params.values())))]

    return solve


@remember()
def attempt(solver, case, source):
    def solve():
        with task:
            (PEERS.get(solver) or ours(solver))(task)

    task = Task(*case)
    cpu = seconds(solve, clock=time.process_time)
    return *task.errors(), len(task.values), cpu


def errors(solver, suite, seeds=(0,), functions=BBOB, instances=(1, 2, 3), in_flight=1):
    """A row for each run. `solver` is a peer or a method, and `suite` is a name or (dimension, budget)."""
    cases = [(function, instance, seed) for seed in seeds for function in functions for instance in instances]
    size, source = SUITES.get(suite, suite), None if solver in PEERS else SOURCE
    rows = [attempt(solver, (f, i, *size, s, in_flight), source) for f, i, s in cases]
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
    options = vars(parser.parse_args())
    for solver in options.pop("solvers"):
        runs = errors(solver, **options)
        print(f"{solver}: score {score(runs):.3g}, {cpu_ms(runs):.3g} ms of CPU an evaluation")
        print(*(f"f{function}={score(runs, [function]):.1e}" for function in options["functions"]), flush=True)


if __name__ == "__main__":
    from benchmarks.functions import runs  # runs are kept under the module's name

    runs.main()
