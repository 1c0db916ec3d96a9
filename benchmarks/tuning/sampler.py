"""HoneSampler in an Optuna study, beside the default method itself."""

import time

import numpy as np
import optuna

from benchmarks.harness.pages import headline, publish, table
from benchmarks.harness.statistics import ratio, regrets
from benchmarks.harness.studies import optuna_study
from benchmarks.harness.timing import seconds
from benchmarks.tuning import fits, yahpo
from benchmarks.tuning.tuners import run, uniform
from hone_ray.optuna import HoneSampler

MOMENTS = np.array([10, 25, 50, 100])
SEEDS, FIT_SEEDS, PARALLEL_SEEDS = 4, 2, 1  # for each task
SIZES = [100, 1000]


def measure(tasks, seeds, in_flight=1):
    """By task, the regrets (2, seeds, moments) of the sampler and of the default method.

    Each task has seeds of its own. A seed opens all tasks of a family alike, so shared ones would share their luck.
    """
    found = {}
    for number, (name, task) in enumerate(tasks.items()):
        own = range(100 * number, 100 * number + seeds)
        losses = [
            [run(solver, name, task, seed, 100, in_flight).loss.cummin()[MOMENTS - 1] for seed in own]
            for solver in ("sampler", "auto")
        ]
        found[name] = regrets(np.array(losses), uniform(name, task))
    return found


def row(label, found):
    means = np.exp([np.log(each).mean(axis=1) for each in found.values()])  # (tasks, 2, moments)
    by_moment = [ratio(means[:, 0, [moment]], means[:, 1, [moment]]) for moment in range(len(MOMENTS))]
    return [label, len(found), *by_moment, ratio(means[:, 0], means[:, 1])]


def layers(trial):
    rate = trial.suggest_float("rate", 1e-5, 1, log=True)
    widths = [trial.suggest_int(f"width {i}", 4, 512, log=True) for i in range(trial.suggest_int("layers", 1, 4))]
    decay = trial.suggest_float("decay", 0, 1) if trial.suggest_categorical("decays", [False, True]) else 0
    return (np.log10(rate) + 3) ** 2 + (decay - 0.3) ** 2 + (np.log2(widths).sum() - 18) ** 2 / 50


def cpu(study, n):
    return 1e3 * seconds(lambda: study.optimize(layers, n_trials=n), clock=time.process_time) / n


def costs():
    """TPE keeps no state, so it is timed on a copy of our trials."""
    ours, rows = optuna.create_study(sampler=HoneSampler(seed=0)), []
    for size in SIZES:
        ours.optimize(layers, n_trials=size - 50 - len(ours.get_trials(deepcopy=False)))
        theirs = optuna_study("TPESampler", 0)
        theirs.add_trials(ours.get_trials(deepcopy=False))
        rows.append([size, cpu(ours, 50), cpu(theirs, 50)])
        loaded = optuna.load_study(study_name=None, storage=theirs._storage, sampler=HoneSampler(seed=0))
        rows[-1].append(cpu(loaded, 1))
    return table(["Trials", "HoneSampler", "TPESampler", "HoneSampler's first trial after loading"], rows)


def main():
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    modelled = yahpo.tasks()
    branched = {name: task for name, task in fits.TASKS.items() if task.space.tests}
    real = fits.KEPT_ASIDE | branched
    found, tasks = measure(modelled, SEEDS) | measure(real, FIT_SEEDS), modelled | real
    rows = [
        row("All", found),
        row("Without branches", {name: each for name, each in found.items() if not tasks[name].space.tests}),
        row("With branches", {name: each for name, each in found.items() if tasks[name].space.tests}),
        row("YAHPO Gym's, eight in flight", measure(modelled, PARALLEL_SEEDS, in_flight=8)),
    ]
    publish(
        "tuning.sampler",
        "HoneSampler",
        "The sampler's regret over that of the default method, after 10 to 100 evaluations. The default method is "
        "given the space and its conditions. The sampler sees only an objective's `suggest` calls, where conditions "
        f"are `if` statements. {len(branched)} fits with branches, on which the default was tuned, are added to the "
        f"tasks. Each task has its own seeds, which both sides run: {SEEDS} on the tasks of YAHPO Gym "
        f"({PARALLEL_SEEDS} with eight in flight) and {FIT_SEEDS} on the fits.",
        table(["Tasks", "Count", *map(str, MOMENTS), "Geometric mean"], rows),
        "Milliseconds of CPU for each of the last 50 trials of a study in memory, Optuna's own work included. The "
        "objective has a loop and a branch, and up to 8 parameters. On loading, a seeded sampler repeats its earlier "
        "proposals.",
        costs(),
        headlines=[headline("Regret over the default method's", rows[0][-1], 1.2)],
        packages=["optuna", "scikit-learn", "lightgbm", "onnxruntime"],
    )


if __name__ == "__main__":
    main()
