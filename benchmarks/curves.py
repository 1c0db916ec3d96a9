"""Regret by steps trained: the default with `steps_per_trial`, beside Optuna's samplers and pruners. Set YAHPO."""

import os
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import pruning, yahpo
from benchmarks.bbob import SOURCE, remember
from benchmarks.curve_peers import FINISHED, PRUNERS, peer
from benchmarks.regret import gaps, interval, ratio, regrets
from benchmarks.report import publish, table
from benchmarks.tuning_tasks import clusters, log, whole
from benchmarks.virtual_clock import VirtualExecutor
from hone_ray import RangeParameter, SearchSpace, optimize

BUDGETS = [5, 10, 20, 40]  # in full trainings
WORKERS, MOST_SEEDS, KNOWN_SEEDS = (1, 8), 6, 3
PEERS = [(sampler, pruner) for sampler in ("optuna-tpe", "optuna-gp") for pruner in (*PRUNERS, "rung")]
PEERS += [("uniform", "halving"), ("uniform", "rung")]
# The seeds at each budget, with one worker and with eight. With a pruner, Optuna's GP takes minutes for a long run.
SEEDS = {
    "auto": [[6, 4, 3, 3]] * 2,
    ("optuna-gp", ""): [[4, 4, 3, 3], [4, 4, 2, 2]],
    ("optuna-gp", "median"): [[4, 4, 0, 0]] * 2,
    ("optuna-gp", "halving"): [[4, 4, 1, 0], [4, 4, 0, 0]],
    ("optuna-gp", "hyperband"): [[4, 4, 1, 1], [4, 4, 1, 0]],
    ("optuna-gp", "rung"): [[1, 0, 0, 0], [0, 0, 0, 0]],
    ("optuna-tpe", "rung"): [[6, 3, 1, 1], [6, 3, 1, 0]],
    ("uniform", "rung"): [[6, 6, 2, 2]] * 2,
}
USUAL_SEEDS = [[4, 4, 2, 2]] * 2
KNOWN = ["three related runs", "a good hint", "a bad hint"]
ROUNDS = 25


@dataclass
class Task:
    space: SearchSpace
    steps: int
    curve: Any  # from a dict of parameters to its losses, step by step


def _boosted(params):
    """The validation loss of LightGBM after every fourth round. Low rates start slowly and win late."""
    import lightgbm

    (X, y), losses = clusters(), {}
    train, valid = lightgbm.Dataset(X[:300], y[:300]), lightgbm.Dataset(X[300:600], y[300:600])
    fixed = {"objective": "binary", "verbose": -1, "num_threads": 1, "max_bin": 31}
    lightgbm.train(fixed | params, train, 4 * ROUNDS, [valid], callbacks=[lightgbm.record_evaluation(losses)])
    return losses["valid_0"]["binary_logloss"][3::4]


def _network(kind, params):
    return pruning.losses(kind, **params)


def networks_in(folder):
    return {name: each for name, each in yahpo.tasks(folder, "report").items() if "lcbench" in name}


def tasks(folder):
    boosted = [log("learning_rate", 0.003, 1), whole("num_leaves", 2, 16, log=True), log("lambda_l2", 1e-3, 100)]
    boosted += [whole("min_data_in_leaf", 2, 80, log=True), RangeParameter("feature_fraction", 0.1, 1)]
    return {name: Task(each.space, yahpo.EPOCHS, each.curve) for name, each in networks_in(folder).items()} | {
        "digits-sgd": Task(pruning.SPACES["SGD"], pruning.EPOCHS, partial(_network, "SGD")),
        "lightgbm": Task(SearchSpace(boosted), ROUNDS, _boosted),
    }


class _Steps(VirtualExecutor):
    """An evaluation takes a second for each step that it trains."""

    def submit(self, chunk):
        begun = chunk.states[0].step if chunk.states else 0
        self._duration = dict(zip(chunk.ids.tolist(), (chunk.targets - begun).tolist(), strict=True)).get
        super().submit(chunk)


def ours(task, seed, budget, workers, **known):
    def train(trial, **params):
        if not trial.step:
            curves[trial.id] = iter(task.curve(params))
        for step, loss in enumerate(curves[trial.id], trial.step + 1):
            trial.report(step, loss, save=lambda folder: None)
        return loss

    curves, options = {}, {"steps_per_trial": task.steps, "max_total_steps": budget * task.steps, "progress": False}
    return optimize(train, task.space, seed=seed, executor=_Steps(workers), **options, **known).best_value


def knowledge(case, task, others, seed):
    """The keywords for one of KNOWN. A run is 50 uniform points, and a hint is the best or the worst of one."""

    def rows(each):
        return [params | {"value": each(**params)} for params in each.space.sample(50, seed)]

    if case == KNOWN[0]:
        return {"related": [rows(others[(seed + n) % len(others)]) for n in range(3)]}
    return {"initial_points": (min if case == KNOWN[1] else max)(task.space.sample(50, seed), key=lambda p: task(**p))}


@remember(ignore=["task"])
def run(name, task, seed, budget, workers, source, **known):
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        return ours(task, seed, budget, workers, **known)


@remember(ignore=["task"])
def uniform(name, task):
    return np.array(
        [list(task.curve(params))[-1] for params in task.space.sample(2000 if "lcbench" in name else 60, 0)]
    )


def losses(solver, name, task, w, seed):
    """The best finished loss at each budget: inf if there is none, and NaN if it is not measured."""
    budgets = [budget for budget, n in zip(BUDGETS, SEEDS.get(solver, USUAL_SEEDS)[w], strict=True) if seed < n]
    if solver == "auto":
        found = [run(name, task, seed, budget, WORKERS[w], SOURCE) for budget in budgets]
    else:
        found = peer(*solver, name, task, seed, WORKERS[w], budgets) if budgets else []
    return found + [np.nan] * (len(BUDGETS) - len(found))


def measure(every):
    """Regrets by workers, solver, task, seed and budget. The last solvers are ours with each of KNOWN."""
    solvers, networks = ["auto", *PEERS], networks_in(os.environ["YAHPO"])
    found = np.full((2, len(solvers) + len(KNOWN), len(every), MOST_SEEDS, len(BUDGETS)), np.nan)
    for t, (name, task) in enumerate(every.items()):
        for w, s, seed in np.ndindex(2, len(solvers), MOST_SEEDS):
            found[w, s, t, seed] = losses(solvers[s], name, task, w, seed)
        others = [each for other, each in networks.items() if other != name]
        for k, seed in np.ndindex(len(KNOWN), KNOWN_SEEDS * (name in networks)):
            known = knowledge(KNOWN[k], networks[name], others, seed)
            found[0, len(solvers) + k, t, seed, 0] = run(name, task, seed, BUDGETS[0], 1, SOURCE, **known)
        found[:, :, t] = np.minimum(regrets(found[:, :, t], uniform(name, task)), 1)
    return found


def comparison(found, w):
    means, rows = np.exp(np.nanmean(np.log(found), axis=2).mean(axis=1)), []
    for solver, row in zip(["auto", *PEERS], means, strict=True):
        cells = [f"{mean:.3g} ({n})" * bool(n) for mean, n in zip(row, SEEDS.get(solver, USUAL_SEEDS)[w], strict=True)]
        overall = float(np.exp(np.log(row).mean())) if all(cells) else ""
        rows += [[solver if solver == "auto" else " ".join(solver).strip(), *cells, overall]] * any(cells)
    best = 1 + np.nanargmin(means[1:], axis=0)
    each = [gaps(found[0, ..., b], found[best[b], ..., b]) for b in range(len(BUDGETS))]
    rows.append(["auto over the best peer", *map(interval, each), interval(np.mean(each, axis=0))])
    return table(["Full trainings' worth", *map(str, BUDGETS), "Geometric mean"], rows)


def main():
    warnings.filterwarnings("ignore", "Mean of empty slice")
    every = tasks(os.environ["YAHPO"])
    found, guided = np.split(measure(every), [-len(KNOWN)], axis=1)
    means = np.exp(np.nanmean(np.log(found[0]), axis=2))
    real = [
        [name, *map("{:.2g} / {:.2g}".format, means[0, t], np.nanmin(means[1:, t], axis=0))]
        for t, name in enumerate(every)
    ]
    gains = [
        [case, ratio(each[:-2, :, 0], found[0, 0, :-2, :KNOWN_SEEDS, 0])]
        for case, each in zip(KNOWN, guided[0], strict=True)
    ]
    publish(
        "curves",
        "A budget in steps",
        f"{len(every)} tasks on which nothing was tuned: eight networks of LCBench (Zimmer et al. 2021), answered by "
        "the models of YAHPO Gym (Pfisterer et al. 2022), and the real curves of a small network and of LightGBM. "
        "In those two, low rates start slowly and win late. Only finished trainings count. Regret is as for the "
        "[real tasks](tuning.md), and 1 without a finished training. The number of seeds is in brackets.",
        "The peers are Optuna's samplers, alone or with a pruner whose first rung is at a seventeenth of the steps. "
        f'"rung" screens at that step, and finishes the top {FINISHED}. The ratio is to whichever peer is best at that '
        "budget, with a 95% interval that is paired by task. The targets are a ratio of at most 1 at each budget, and "
        "of at most 0.7 as their geometric mean.",
        "An empty cell, or a missing row, was not measured: Optuna's GP is fitted anew for each of hundreds of short "
        "trials. It draws uniform points until ten trainings have finished, so with a pruner it has yet to be used at "
        "budgets of 5 and 10.",
        "## One worker",
        comparison(found[0], 0),
        "The real curves, with whichever peer did best on that task at that budget after the stroke:",
        table(["Task", *map(str, BUDGETS)], real[-2:]),
        "## Eight workers",
        comparison(found[1], 1),
        "## Related runs and hints",
        f"The eight networks, with one worker, {BUDGETS[0]} trainings' worth and {KNOWN_SEEDS} seeds. A related run is "
        "50 uniform points on other data. A hint is the best or the worst of 50 uniform points on the task itself.",
        table(["Given", "Regret over that without it"], gains),
        packages=["optuna", "lightgbm"],
    )


if __name__ == "__main__":
    main()
