"""The default method with many workers and quick evaluations, on each kind of space."""

import tempfile

import numpy as np

from benchmarks.harness.pages import headline, publish, table
from benchmarks.harness.virtual_clock import VirtualExecutor, lognormal
from benchmarks.speed import scaling_cases as cases
from benchmarks.speed.scale import TASK_COST
from benchmarks.speed.scaling_objectives import bowl
from hone_ray import Output, SearchSpace, optimize

WORKERS, SECONDS = 64, 40


def limited(**params):
    return {"value": bowl(**params), "load": sum(params.values())}


SPACES = {
    "5 ranges": lambda: cases.ranges(5),
    "50 ranges": lambda: cases.ranges(50),
    "10 ranges and 10 choices": lambda: cases.mixed(20),
    "5 branches of 4 ranges": lambda: cases.branches(5),
    "A constraint that 1 point in 1,000 meets": lambda: cases.corner(1000),
    "A mixture of 12": lambda: cases.mixture(12),
    "A limit on an output": lambda: cases.Case(SearchSpace(cases.box(8), [Output("load") <= 2]), limited),
    "100 residuals": lambda: cases.residuals(100),
    "Noise": lambda: cases.plain(noise=True),
    "A related run": lambda: cases.plain(related=100),
    "2 objectives": lambda: cases.objectives(2),
    "6 objectives": lambda: cases.objectives(6),
}


def busy(case, **budget):
    """The share of the workers' time in evaluations, until the last one starts."""
    starts, duration = [], lognormal(1, 0.3)

    def noted(id):
        starts.append((executor.clock(), duration(id)))
        return starts[-1][1]

    executor = VirtualExecutor(WORKERS, noted, charge=True, chunk_cost=TASK_COST)
    with tempfile.TemporaryDirectory() as folder:
        case.prepare(None, folder, checkpoint=True, repeatable=False, **budget)
        began = executor.clock()
        optimize(case.objective, case.space, executor=executor, progress=False, **case.settings)
    start, seconds = np.array(starts).T
    return float(np.minimum(seconds, start.max() - start).sum() / (WORKERS * (start.max() - began)))


def main():
    busy(cases.plain(), max_evaluations=200)  # imports
    budgets = {"max_evaluations": 10 * WORKERS}, {"max_evaluations": SECONDS * WORKERS}, {"max_time": SECONDS}
    shares = {name: [busy(make(), **budget) for budget in budgets] for name, make in SPACES.items()}
    every = np.array(list(shares.values()))
    publish(
        "speed.busy",
        f"{WORKERS} workers on each kind of space",
        "The share of the workers' time that goes to evaluations, with the default method, in arrival order, until the "
        "last evaluation starts. Evaluations take about 1 s on a virtual clock. The driver's real CPU time passes on "
        f"that clock too, with {TASK_COST * 1e6:g} µs for each Ray task. The target is 90%.",
        table(
            ["Space", f"{10 * WORKERS} evaluations", f"{SECONDS * WORKERS:,} evaluations", f"`max_time={SECONDS}`"],
            [[name, *(f"{share:.1%}" for share in row)] for name, row in shares.items()],
        ),
        headlines=[
            headline("Busy, the median case", f"{np.median(every):.1%}", at_least="90%"),
            headline("Busy, the worst case", f"{every.min():.1%}", at_least="90%"),
        ],
    )


if __name__ == "__main__":
    main()
