"""What the genetic optimizer and parallel tempering cost, inline and in actors. It needs a quiet machine."""

import sys
import time
from functools import partial

import numpy as np

from benchmarks.harness.pages import publish, table
from benchmarks.harness.timing import rate
from benchmarks.speed.overhead import NAMES, of_row, ours, trivial


def pymoo_ga(n):
    from pymoo.algorithms.soo.nonconvex.ga import GA
    from pymoo.optimize import minimize
    from pymoo.problems.functional import FunctionalProblem

    minimize(FunctionalProblem(len(NAMES), of_row, xl=-5, xu=5), GA(), ("n_eval", n))


def gradient_free_tempering(n):
    from gradient_free_optimizers import ParallelTemperingOptimizer

    optimizer = ParallelTemperingOptimizer({name: np.linspace(-5, 5, 1001) for name in NAMES})
    optimizer.search(lambda params: -trivial(**params), n_iter=n, verbosity=False)


def steady_rate(n, **options):
    """Evaluations a second of 1 ms of computing, after the first quarter of a run."""

    def objective(**params):
        end = time.thread_time() + 1e-3
        while time.thread_time() < end:
            pass
        return sum([value * value for value in params.values()])

    starts = ours(n, objective, **options).df.start.sort_values().iloc[n // 4 :]
    return (len(starts) - 1) / (starts.iloc[-1] - starts.iloc[0]).total_seconds()


def main(n=10_000):
    from hone_ray.executors.ray.embedded import embedded

    peers = {"genetic": ("pymoo's GA", pymoo_ga), "tempering": ("Gradient-Free-Optimizers", gradient_free_tempering)}
    inline, actors = [], []
    for method, (name, peer) in peers.items():
        mine, theirs = rate(partial(ours, method=method), n), rate(peer, n)
        inline.append([method, mine, name, theirs, mine / theirs])
    alone = {method: steady_rate(n // 2, method=method, executor="inline") for method in peers}
    with embedded(num_cpus=2, log_to_driver=False):
        for method in peers:
            for order, seed in ("arrival", None), ("repeatable", 0):
                on_ray = steady_rate(n, method=method, executor="ray", workers=2, seed=seed)
                actors.append([method, order, alone[method], on_ray, on_ray / alone[method]])
    publish(
        "speed.populations",
        "Overhead of the genetic optimizer and parallel tempering",
        f"Evaluations a second of a sum of 10 squares, inline: the median of three whole runs of {n:,}. The target is "
        "a ratio of 2.",
        table(["Method", "hone_ray", "Peer", "Its rate", "Ratio"], inline),
        "Evaluations a second when each computes for 1 ms, without the first quarter of a run. On Ray there are two "
        "workers and two actors. The target is a ratio of 1.7. A repeatable run cannot tell cheap evaluations from "
        "dear ones, and keeps to small blocks, which find better points.",
        table(["Method", "Order", "Inline", "On Ray", "Ratio"], actors),
        packages=["ray", "pymoo", "gradient-free-optimizers"],
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
