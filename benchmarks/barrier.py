"""CMA-ES that uses results as they arrive, against the same one with a barrier after each generation."""

import itertools

import ioh
import numpy as np

from benchmarks import bbob, report
from benchmarks.landscapes import BBOB
from benchmarks.virtual_clock import VirtualExecutor
from hone_ray import CMAES, RangeParameter

SPACE = [RangeParameter(f"x{i}", -5, 5) for i in range(10)]
MEDIAN = 10.0  # seconds for an evaluation
CASES = (32, 1500.0, BBOB), (1024, 500.0, (1, 8, 10, 15, 17, 21))  # workers, seconds, functions


def errors_of(function):
    problem = ioh.get_problem(function, 1, len(SPACE))
    optimum = problem.optimum.y
    return lambda **params: problem(list(params.values())) - optimum


def on_arrival(objective, workers, seconds, durations, seed):
    """The error, and the evaluations' seconds that fell within the time."""
    executor = VirtualExecutor(workers, durations.item, charge=True)
    optimizer = CMAES(SPACE, max_time=seconds, seed=seed, repeatable=False)
    df = optimizer.optimize(objective, executor=executor, progress=False).df
    start = (df.start - df.start.min()).dt.total_seconds()
    return df.value[start + df.duration <= seconds].min(), np.minimum(df.duration, seconds - start).clip(0).sum()


def with_barrier(objective, workers, seconds, durations, seed):
    optimizer, now, best, busy = CMAES(SPACE, seed=seed), 0.0, np.inf, 0.0
    while now < seconds:
        trials = optimizer.ask(workers)
        taken = durations[[trial.id for trial in trials]]
        for trial, in_time in zip(trials, now + taken <= seconds, strict=True):
            optimizer.tell(trial, value := objective(**trial.params))
            best = min(best, value) if in_time else best
        busy, now = busy + np.minimum(taken, seconds - now).sum(), now + taken.max()
    return best, busy


def main():
    rows = []
    for (workers, seconds, functions), run in itertools.product(CASES, (on_arrival, with_barrier)):
        runs = []
        for function in functions:
            durations = MEDIAN * np.random.default_rng(function).lognormal(0, 1, 200_000)
            runs.append(run(errors_of(function), workers, seconds, durations, function))
        errors, busy = np.array(runs).T
        error = report.geometric_mean(np.maximum(errors, bbob.FLOOR))
        rows.append([workers, seconds, run.__name__.replace("_", " "), f"{busy.mean() / workers / seconds:.0%}", error])
    report.publish(
        "barrier",
        "CMA-ES without a barrier",
        report.table(["Workers", "Seconds", "Results are used", "Workers busy", "Error"], rows),
        "The targets: on arrival, workers are busy 90% of the time or more, with a lower error than with a barrier.",
        f"Time is simulated. Durations are lognormal with a median of {MEDIAN:g} s and σ = 1. On arrival, the driver's "
        "real CPU time passes on the clock too; with a barrier it is free. A barrier waits for one point from each "
        "worker. The error is the geometric mean, floored at 1e-8, over instance 1 of the BBOB functions with 10 "
        f"parameters: all 24 for 32 workers, and {', '.join(map(str, CASES[1][2]))} for 1,024.",
    )


if __name__ == "__main__":
    main()
