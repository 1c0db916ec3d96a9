"""The default method beside Optuna on real tuning tasks.

python -m benchmarks.tuning.default auto optuna-gp  # writes no page, and compares on the tasks that are for tuning
"""

import sys

import numpy as np
import pandas as pd

from benchmarks.harness.pages import headline, publish, regret_headlines, table, tables
from benchmarks.harness.statistics import interval, regrets
from benchmarks.tuning import fits, yahpo
from benchmarks.tuning.tuners import PEERS, run, uniform

MOMENTS = [10, 25, 50, 100]
# Seeds and evaluations, by solver. The slow peers get fewer.
ONE = {"auto": (5, 100), "optuna-gp": (3, 100), "optuna-tpe": (3, 100), "uniform": (3, 100)}
EIGHT = {"auto": (4, 100), "optuna-gp": (1, 100), "optuna-tpe": (1, 100)}
FIRST_SEED = 10  # of our own runs
RATIO = "auto over the best peer"


def measure(tasks, *plans):
    """A row for each run and moment. A plan is the evaluations in flight, and a dict such as ONE."""
    found = []
    for name, task in tasks.items():
        rows = []
        for in_flight, plan in plans:
            for solver, (seeds, budget) in plan.items():
                for seed in range(seeds) if solver in PEERS else range(FIRST_SEED, FIRST_SEED + seeds):
                    each = run(solver, name, task, seed, budget, in_flight)
                    rows += [
                        (solver, in_flight, n, each.loss[:n].min(), each.cpu.mean()) for n in MOMENTS if n <= budget
                    ]
        runs = pd.DataFrame(rows, columns=["solver", "in_flight", "n", "loss", "cpu"])
        found.append(runs.assign(task=name, regret=regrets(runs.loss, uniform(name, task))))
    return pd.concat(found, ignore_index=True)


def comparison(runs):
    """Each solver's geometric mean, and the first one's over the best other's."""
    logs = np.log(runs.regret).groupby([runs.n, runs.task, runs.solver]).mean().unstack()
    solvers, rows, gaps = list(runs.solver.unique()), [], []
    for n in runs.n.unique().tolist():
        means = np.exp(logs.loc[n].mean())
        gaps.append(logs.loc[n, solvers[0]] - logs.loc[n, means[solvers[1:]].idxmin()])
        rows.append([n, *means[solvers], interval(gaps[-1])])
    rows.append(["geometric mean", *[""] * len(solvers), interval(sum(gaps) / len(gaps))])
    return table(["Evaluations", *solvers, f"{solvers[0]} over the best peer"], rows)


def cpu(runs):
    means = 1e3 * runs.groupby(["in_flight", "solver"]).cpu.mean().unstack()[list(EIGHT)]
    rows = [[k, *row, row["auto"] / row["optuna-gp"]] for k, row in means.iterrows()]
    return table(["In flight", *EIGHT, "auto over optuna-gp"], rows)


def write(one, eight, times):
    def seeds(plan):
        return "Seeds: " + ", ".join(f"{solver} {count}" for solver, (count, _) in plan.items()) + "."

    headlines = regret_headlines("at 10 to 100 evaluations", "", tables(one)[0][RATIO])
    headlines += regret_headlines("at 10 to 100 evaluations", ", 8 in flight", tables(eight)[0][RATIO])
    publish(
        "tuning.default",
        "From nothing",
        f"Regret, with one evaluation at a time. {seeds(ONE)}",
        one,
        "With eight in flight, durations are lognormal (σ = 0.5), a free worker asks at once, and evaluations count in "
        f"the order in which they end. {seeds(EIGHT)}",
        eight,
        "Milliseconds of CPU for an ask and a tell. TPE is cheaper than we are.",
        times,
        headlines=[*headlines, headline("CPU of a proposal over Optuna's GP's", tables(times)[0].iloc[0, -1], 0.25)],
        packages=["scipy", "optuna", "scikit-learn", "lightgbm", "onnxruntime"],
    )


def main(solvers):
    if solvers:
        return print(comparison(measure(yahpo.tasks("tune") | fits.TASKS, (1, dict.fromkeys(solvers, (2, 100))))))
    runs = measure(yahpo.tasks() | fits.KEPT_ASIDE, (1, ONE), (8, EIGHT))
    write(comparison(runs[runs.in_flight == 1]), comparison(runs[runs.in_flight == 8]), cpu(runs))


if __name__ == "__main__":
    main(sys.argv[1:])
