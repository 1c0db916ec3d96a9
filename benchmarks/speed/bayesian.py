"""What the Bayesian method costs in a long run, and whether it keeps many workers busy."""

import time

import numpy as np

from benchmarks.harness.pages import publish, table
from benchmarks.harness.virtual_clock import VirtualExecutor, lognormal
from benchmarks.simulation.spaces_problems import rastrigin, sphere
from hone_ray import BayesianOptimizer, RangeParameter, optimize

SPACE = [RangeParameter(f"x{i}", -4, 6) for i in range(10)]


def step_times(function, rows, noise):
    """Milliseconds of CPU for an ask and a tell, after `rows` scored rows."""

    def objective(**params):
        return function(params.values())

    history = optimize(objective, SPACE, method="random", max_evaluations=rows, seed=0, progress=False)
    optimizer, times = BayesianOptimizer(SPACE, history=history, max_evaluations=1000, seed=1, noise=noise), []
    for _ in range(101):
        began = time.process_time()
        (trial,) = optimizer.ask()
        optimizer.tell(trial, objective(**trial.params))
        times.append(1e3 * (time.process_time() - began))
    return [float(np.mean(times[1:])), max(times[1:]), times[0]]


def busy_share(workers):
    """Until the last evaluation starts: after that, workers must run dry."""
    executor = VirtualExecutor(workers, lognormal(10, 0.5), charge=True)
    options = {"max_evaluations": 20 * workers, "executor": executor, "progress": False}
    df = optimize(lambda **params: rastrigin(params.values()), SPACE, method="bayesian", **options).df
    start = (df.start - df.start.min()).dt.total_seconds()
    return float(np.minimum(df.duration, start.max() - start).sum() / (workers * start.max()))


def main():
    cases = [(function, rows, False) for function in (sphere, rastrigin) for rows in (500, 5000)] + [
        (sphere, 5000, True)
    ]
    publish(
        "speed.bayesian",
        "The cost of Bayesian optimization",
        "Milliseconds of CPU for an `ask` and a `tell` in 10 dimensions, over 100 steps that follow a history of "
        "random rows. The first step also reads the history. Target: under 100 ms at 5,000 rows.",
        table(
            ["Function", "Rows", "`noise`", "Mean", "Slowest", "First"],
            [
                [function.__name__, rows, str(noise), *step_times(function, rows, noise)]
                for function, rows, noise in cases
            ],
        ),
        f"32 workers on evaluations of about 10 s are busy {busy_share(32):.1%} of the time until the last one starts "
        "(target: 90%). The clock is simulated, and the driver's real CPU time passes on it.",
    )


if __name__ == "__main__":
    main()
