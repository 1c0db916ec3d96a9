"""The real loop with 1,024 workers on a virtual clock, on which the driver's CPU time passes too."""

import tempfile
import time

import numpy as np

from benchmarks.harness.pages import publish, table
from benchmarks.harness.virtual_clock import VirtualExecutor, lognormal
from hone_ray import RangeParameter
from hone_ray.catalog import METHODS

WORKERS, MEDIAN, SECONDS = 1024, 10.0, 150.0
TASK_COST = 750e-6  # seconds of the driver's CPU for one Ray task
CENTRE = np.array([1.3, -2.1, 0.4, 3.3, -0.9, 2.2])
CONTEXTS = np.array([[-1.0], [0.0], [1.0]])


def ellipsoid(context=(0.0,), **params):
    shifted = np.fromiter(params.values(), float) - CENTRE - context[0] / 2
    return float(np.sum(np.cumsum(shifted) ** 2))


def optimizer(method, **settings):
    space = [RangeParameter(f"x{i}", -5, 5, step=0.01 if method == "grid" else None) for i in range(len(CENTRE))]
    return METHODS[method](space, repeatable=False, **settings)


def options(method):
    return {"contexts": CONTEXTS} if METHODS[method].method_class.contextual else {}


def in_arrival_order(method, seed):
    """The share of the workers' time in evaluations, the best value, and the driver's CPU seconds for each row."""
    spans, duration = [], lognormal(MEDIAN, 1, seed)

    def noted(id):
        spans.append((executor.clock(), duration(id)))
        return spans[-1][1]

    executor = VirtualExecutor(WORKERS, noted, charge=True, chunk_cost=TASK_COST)
    with tempfile.TemporaryDirectory() as folder:
        zero, cpu = executor.clock(), time.process_time()
        search = optimizer(method, seed=seed, max_time=SECONDS)
        result = search.optimize(ellipsoid, executor=executor, checkpoint=folder, progress=False, **options(method))
        cost = (time.process_time() - cpu) / len(spans) + TASK_COST
    starts, seconds = np.array(spans).T
    return np.clip(zero + SECONDS - starts, 0, seconds).sum() / (WORKERS * SECONDS), result.best_value, cost


def with_a_barrier(method, seed):
    """The best value if each batch waits for the one before. Its driver takes no time."""
    search, duration, now = optimizer(method, seed=seed, max_evaluations=10**6), lognormal(MEDIAN, 1, seed), 0.0
    while now < SECONDS:
        contexts = np.resize(CONTEXTS, (WORKERS, 1)) if options(method) else None
        trials = search.ask(WORKERS, contexts=contexts)
        for row, trial in enumerate(trials):
            if now + duration(trial.id) <= SECONDS:
                search.tell(
                    trial, ellipsoid(**trial.params, **({} if contexts is None else {"context": contexts[row]}))
                )
        now += max(duration(trial.id) for trial in trials)
    return search.result().best_value


def main():
    rows = []
    for method in METHODS:
        (busy, best, cost), barrier = in_arrival_order(method, 1), with_a_barrier(method, 1)
        errors = [best, barrier] if method != "none" else ["", ""]
        rows.append([method, f"{busy:.1%}", *errors, round(1 / cost)])
        print(*rows[-1], flush=True)
    publish(
        "speed.scale",
        "1,024 workers",
        f"The real loop and checkpoint run for {SECONDS:g} s on a virtual clock, in arrival order, with one seed. "
        f"Durations are lognormal with a median of {MEDIAN:g} s and σ = 1. The driver's CPU time passes on the clock, "
        f"with {TASK_COST * 1e6:g} µs for each Ray task, and with steps that would run in a thread or an actor.",
        "The targets are 90% busy, and a lower error than with a barrier after each 1,024 points. The error is the "
        "best value of a rotated ellipsoid in 6 dimensions. The last column is one over the driver's cost for an "
        "evaluation at this load. Beyond it the driver takes results in batches, which cost less.",
        "The slowest of 1,024 evaluations usually outlasts the whole run, so a barrier seldom allows a second batch.",
        table(["Method", "Busy", "Error", "Error with a barrier", "Saturates at, evaluations/s"], rows),
    )


if __name__ == "__main__":
    main()
