"""The search quality of the genetic optimizer and of parallel tempering."""

import numpy as np

from benchmarks import bbob, problems
from benchmarks.idling import Barrier, busy_share
from benchmarks.landscapes import MULTIMODAL
from benchmarks.report import geometric_mean, publish, table
from benchmarks.virtual_clock import VirtualExecutor, lognormal
from hone_ray import RangeParameter, optimize

METHODS = ("genetic", "tempering")


def best(case, budget, seed, method="genetic"):
    options = {"max_evaluations": budget, "seed": seed, "progress": False}
    return optimize(case.objective, case.space, method=method, **options).best_value


def large_suite():
    runs = {name: bbob.errors(name, "large") for name in (*METHODS, "pymoo-ga")}
    peer, targets = bbob.score(runs["pymoo-ga"]), {"genetic": "at most 0.5", "tempering": "at most 1"}
    rows = [
        [name, bbob.score(each), bbob.score(each, MULTIMODAL), bbob.score(each) / peer, targets.get(name, "")]
        for name, each in runs.items()
    ]
    return table(["Method", "Error", "On f15 to f24", "Share of pymoo's error", "Target"], rows)


def swaps():
    solvers = {"With swaps": bbob.ours("tempering"), "Without": bbob.ours("tempering", swaps=None)}
    runs = {name: bbob.errors(solver, "large", (0, 1, 2), MULTIMODAL) for name, solver in solvers.items()}
    rows = [[name, bbob.score(each), *(bbob.score(each, [f]) for f in MULTIMODAL)] for name, each in runs.items()]
    return table(["Tempering", "Error", *(f"f{f}" for f in MULTIMODAL)], rows)


def success_rates():
    rows = []
    for name, case, runs in ("Pressure vessel", problems.pressure_vessel(), 50), ("Spring", problems.spring(), 10):
        values = np.array([best(case, 4000, seed) for seed in range(runs)])
        solved = np.mean(values <= case.optimum * 1.0001)
        rows.append([name, 4000, runs, f"{solved:.0%}", "80%" * (runs == 50), np.median(values) - case.optimum])
    for name, make in problems.CONDITIONAL.items():
        budget = 1000 * len(make(0).space)
        values = np.array([best(make(seed), budget, seed) for seed in range(20)])
        rows.append([name, budget, 20, f"{np.mean(values < make(0).runner_up):.0%}", "95%", np.median(values)])
    return table(["Problem", "Evaluations", "Runs", "Successes", "Target", "Median error"], rows)


def timed(method, function, executor, seconds):
    """The error after some seconds on the virtual clock, and the workers' busy share."""
    task = bbob.Task(function, 1, 10, np.inf, 0)
    space = [RangeParameter(f"x{i}", -5, 5) for i in range(10)]
    options = {"max_time": seconds, "seed": 0, "repeatable": False, "executor": executor, "progress": False}
    result = optimize(lambda **params: task(list(params.values())), space, method=method, **options)
    return result.best_value - task.landscape.optimum, busy_share(executor)


def many_workers():
    rows = []
    for workers, seconds in (32, 60), (1024, 12):
        for method in METHODS:
            row = [method, workers, seconds]
            for kind in VirtualExecutor, Barrier:
                errors, busy = np.transpose(
                    [timed(method, f, kind(workers, lognormal(1, 0.5, f)), seconds) for f in (8, 10, 15)]
                )
                row += [geometric_mean(errors), f"{busy.mean():.1%}"]
            rows.append(row)
    return table(["Method", "Workers", "Seconds", "Error", "Busy", "Error with a barrier", "Busy"], rows)


def main():
    publish(
        "populations",
        "The genetic optimizer and parallel tempering",
        "All settings are the defaults. An error is the best value minus the optimum.",
        "## BBOB\n\n24 functions in 10 dimensions, instances 1 to 3, 10,000 evaluations, one seed. The table gives the "
        "geometric mean of the errors, each at least 1e-8.",
        large_suite(),
        "## Swaps\n\nThe multimodal functions, with three seeds. The target is a lower error than with `swaps=None`.",
        swaps(),
        "## Constraints and conditions\n\nSingle runs of the genetic optimizer. A success is within 0.01% of the best "
        "published design or, with conditions, a value that only the best branch can reach.",
        success_rates(),
        "## Many workers\n\nBBOB f8, f10 and f15 on a simulated clock. Durations are lognormal with a median of 1 s "
        "and σ = 0.5, and the driver takes no time. The targets: in arrival order no worker waits, and the error is "
        "lower than when each batch waits for its slowest evaluation.",
        many_workers(),
        packages=["pymoo", "ioh"],
    )


if __name__ == "__main__":
    main()
