"""The default method beside Optuna and HEBO on real tuning tasks.

    python -m benchmarks.tuning --yahpo PATH                      # writes the page
    python -m benchmarks.tuning --yahpo PATH --tune auto bayesian  # prints regrets on the tasks that are for tuning

PATH is a clone of YAHPO Gym's data; see `yahpo`. The environment variable YAHPO may give it instead.
"""

import argparse
import os

import numpy as np
import pandas as pd
import scipy

from benchmarks import tuning_tasks, yahpo
from benchmarks.bbob import SOURCE, remember
from benchmarks.regret import FLOOR, interval
from benchmarks.report import geometric_mean, publish, table
from benchmarks.tuners import PEERS, kept

MOMENTS = [10, 25, 50, 100]
# Seeds and evaluations, by solver. The slow peers get fewer.
ONE = {"auto": (5, 100), "optuna-gp": (3, 100), "optuna-tpe": (3, 100), "uniform": (3, 100)}
HEBO = {"hebo": (1, 50)}  # on YAHPO's tasks
EIGHT = {"auto": (4, 100), "optuna-gp": (1, 100), "optuna-tpe": (1, 100)}
FIRST_SEED = 10  # of our own runs
SPLIT_SOLVERS, SPLIT_MOMENTS = ["auto", "optuna-gp", "optuna-tpe"], MOMENTS[:3]


@remember(ignore=["task"])
def test_loss(name, task, params):
    return task.test(**params)


def measure(tasks, plan, in_flight):
    """A row for each run and moment. HEBO is left out unless it is installed or its runs are kept."""
    rows = []
    for solver, (seeds, budget) in plan.items():
        try:
            for name, task in tasks.items():
                for seed in range(seeds) if solver in PEERS else range(FIRST_SEED, FIRST_SEED + seeds):
                    run = kept(solver, name, task, seed, budget, in_flight, None if solver in PEERS else SOURCE)
                    for n in (n for n in MOMENTS if n <= budget):
                        best = run.loc[run.loss[:n].idxmin()]
                        test = test_loss(name, task, best.params) if hasattr(task, "test") else np.nan
                        rows.append((solver, name, in_flight, n, best.loss, test, run.cpu[:n].mean()))
        except ImportError as error:
            print(f"{solver} is left out: {error}")
    return pd.DataFrame(rows, columns=["solver", "task", "in_flight", "n", "loss", "test", "cpu"])


def with_regrets(runs, tasks):
    """Adds `regret` and `test_regret`: 0 at the best loss of any run, and 1 at the median of uniform points."""
    for name, task in tasks.items():
        uniform, own = kept("uniform", name, task, 1000, 100, 1, None), runs.task == name
        middle = uniform.loc[uniform.loss.sort_values().index[len(uniform) // 2]]
        span = middle.loss - runs.loss[own].min()
        runs.loc[own, "regret"] = (runs.loss[own] - runs.loss[own].min()) / span
        runs.loc[own, "test_regret"] = (runs.test[own] - runs.test[own].min()) / span
    return runs


def comparison(runs, column="regret"):
    """Each solver's geometric mean, and ours over the best peer's with a 95% interval that is paired by task."""
    logs = np.log(runs[column] + FLOOR).groupby([runs.n, runs.task, runs.solver]).mean().unstack()
    solvers, rows, gaps = list(runs.solver.unique()), [], []

    for n in MOMENTS:
        means = np.exp(logs.loc[n].mean())
        best = means.drop("auto").idxmin()
        gaps.append(logs.loc[n, "auto"] - logs.loc[n, best])
        rows.append([n, *("" if np.isnan(means[each]) else means[each] for each in solvers), interval(gaps[-1])])
    rows.append(["geometric mean", *[""] * len(solvers), interval(sum(gaps) / len(gaps))])
    return table(["Evaluations", *solvers, "auto over the best peer"], rows)


def by_family(runs):
    family = runs.task.str.extract("^(lcbench|xgboost)")[0].fillna("real fits")
    means = (runs.regret + FLOOR).groupby([family, runs.solver, runs.n], sort=False).agg(geometric_mean).unstack()
    rows = [[*key, *("" if np.isnan(each) else each for each in row)] for key, row in means.iterrows()]
    return table(["Tasks", "Solver", *map(str, MOMENTS)], sorted(rows, key=lambda row: row[0]))


def on_other_splits(tasks):
    """A row for each solver, split of a task's data and moment, with both losses in the task's unit of regret."""
    rows = []
    for name, task in tasks.items():
        uniform = kept("uniform", name, task, 1000, 100, 1, None).loss
        for split, each in tuning_tasks.redrawn(name, task).items():
            for solver in SPLIT_SOLVERS:
                run = kept(solver, split, each, each.draw, SPLIT_MOMENTS[-1], 1, None if solver in PEERS else SOURCE)
                for n in SPLIT_MOMENTS:
                    best = run.loc[run.loss[:n].idxmin()]
                    losses = np.array([best.loss, test_loss(split, each, best.params)])
                    rows.append((solver, split, n, *losses / (uniform.median() - uniform.min())))
    return pd.DataFrame(rows, columns=["solver", "split", "n", "validation", "test"])


def differences(runs):
    """Our loss less each peer's, with a 95% interval that is paired by split."""
    losses, rows = runs.pivot(index=["n", "split"], columns="solver"), []

    def cell(gaps):
        low, high = scipy.stats.ttest_1samp(gaps, 0).confidence_interval()
        return f"{gaps.mean():+.3f} ({low:+.3f} to {high:+.3f})"

    for peer in SPLIT_SOLVERS[1:]:
        gaps = losses.xs("auto", axis=1, level=1) - losses.xs(peer, axis=1, level=1)
        groups = [*gaps.groupby("n"), ("mean", gaps.groupby("split").mean())]
        rows += [[peer, n, cell(each.validation), cell(each.test)] for n, each in groups]
    return table(["Peer", "Evaluations", "Validation loss, ours less theirs", "Test loss, ours less theirs"], rows)


def cpu(runs):
    means = 1e3 * runs[runs.n == MOMENTS[-1]].groupby(["in_flight", "solver"]).cpu.mean().unstack()
    rows = [
        [k, *row[["auto", "optuna-gp", "optuna-tpe"]], row["auto"] / row["optuna-gp"]] for k, row in means.iterrows()
    ]
    return table(["In flight", "auto", "optuna-gp", "optuna-tpe", "auto over optuna-gp"], rows)


def page(folder):
    modelled = yahpo.tasks(folder, "report")
    tasks = modelled | tuning_tasks.KEPT_ASIDE
    parts = measure(tasks, ONE, 1), measure(tasks, EIGHT, 8), measure(modelled, HEBO, 1)
    redrawn = on_other_splits(tuning_tasks.KEPT_ASIDE)
    runs = with_regrets(pd.concat([part for part in parts if len(part)], ignore_index=True), tasks)
    with_hebo, eight = runs[runs.in_flight == 1], runs[runs.in_flight == 8]
    one = with_hebo[with_hebo.solver != "hebo"]

    def seeds(plan):
        return "Seeds: " + ", ".join(f"{solver} {count}" for solver, (count, _) in plan.items()) + "."

    publish(
        "tuning",
        "Real tuning tasks",
        f"{len(tasks)} tasks on which no default was tuned. Eight networks (LCBench, 7 ranges) and eight XGBoost "
        "models (14 parameters, with conditions) are answered by the models of YAHPO Gym (Pfisterer, Schneider, "
        "Moosbauer, Binder and Bischl 2022; LCBench is by Zimmer, Lindauer and Hutter 2021). The others are real fits "
        f"of scikit-learn and LightGBM: {', '.join(tuning_tasks.KEPT_ASIDE)}.",
        "Regret is 0 at the best loss that any run found, and 1 at the median of uniform points. A figure is the "
        f"geometric mean of regret + {FLOOR} over tasks and seeds. The ratio is to whichever peer is best at that "
        "moment, with a 95% interval that is paired by task. The targets are a ratio of at most 1 at each moment, and "
        "of at most 0.7 as their geometric mean. All solvers have their default settings.",
        "## One evaluation at a time",
        seeds(ONE),
        comparison(one),
        "HEBO takes about a second for a proposal, so it has one seed, 50 evaluations and only the tasks of YAHPO Gym. "
        "It has no conditions, and searches every parameter. A seed opens all tasks of a family with the same points, "
        "so the intervals understate the luck of a solver with one seed. On those tasks:",
        comparison(with_hebo[with_hebo.task.isin(modelled)]),
        "By family:",
        by_family(with_hebo),
        "## Eight in flight",
        "Durations are lognormal (σ = 0.5), a free worker asks at once, and evaluations count in the order in which "
        f"they end. {seeds(EIGHT)}",
        comparison(eight),
        "## On a test split",
        "The real fits, one evaluation at a time. The point with the best validation loss so far is scored on rows "
        "that the search never saw. The target is that the gain holds.",
        f"Each task's rows are split in five ways, which gives {redrawn.split.nunique()} runs of each solver. A loss "
        "is in units of the gap between the median and the best of 100 uniform points. Below zero, we are better.",
        differences(redrawn),
        "Next are the runs of the first section, as regrets with 0 at the best test loss of any chosen point. All "
        "their seeds share one split, so a solver that always finds the same best point always gets that point's luck "
        "on the test rows, and more seeds do not average it out.",
        comparison(one.dropna(subset="test"), "test_regret"),
        "## CPU time",
        "Milliseconds for an ask and a tell, over runs of 100 evaluations. The target is a ratio of at most 0.25.",
        cpu(runs),
        packages=["scipy", "optuna", "scikit-learn", "lightgbm", "onnxruntime"],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--yahpo", default=os.environ.get("YAHPO"), required="YAHPO" not in os.environ)
    parser.add_argument("--tune", nargs="+", metavar="SOLVER", help=f"our methods, or {', '.join(PEERS)}")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--in-flight", type=int, default=1)
    options = parser.parse_args()
    if not options.tune:
        return page(options.yahpo)
    tasks = yahpo.tasks(options.yahpo, "tune") | tuning_tasks.TASKS
    runs = measure(tasks, dict.fromkeys(options.tune, (options.seeds, MOMENTS[-1])), options.in_flight)
    print(by_family(with_regrets(runs, tasks)))


if __name__ == "__main__":
    main()
