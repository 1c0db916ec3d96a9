"""Regret by steps trained: the default with `steps_per_trial`, beside Optuna's samplers and pruners."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from benchmarks.compute import digits
from benchmarks.compute.curve_peers import FINISHED, PRUNERS, peer
from benchmarks.harness.cache import SOURCE, remember
from benchmarks.harness.pages import publish, regret_headlines, table, tables
from benchmarks.harness.statistics import gaps, interval, ratio, regrets
from benchmarks.harness.virtual_clock import VirtualExecutor
from benchmarks.tuning import yahpo
from benchmarks.tuning.fits import clusters, log, whole
from hone_ray import RangeParameter, SearchSpace, optimize

BUDGETS = [5, 10, 20, 40]  # in full trainings
WORKERS, MOST_SEEDS, KNOWN_SEEDS = (1, 8), 4, 2
PEERS = [(sampler, pruner) for sampler in ("optuna-tpe", "optuna-gp") for pruner in PRUNERS]
PEERS += [("optuna-tpe", "rung"), ("uniform", "halving"), ("uniform", "rung")]
# The seeds at each budget, with one worker and with eight. With a pruner, Optuna's GP takes minutes for a long run.
SEEDS = {
    "auto": [[4, 4, 2, 2], [3, 3, 2, 2]],
    ("optuna-gp", ""): [[3, 3, 2, 2], [2, 2, 1, 1]],
    ("optuna-gp", "median"): [[2, 2, 0, 0]] * 2,
    ("optuna-gp", "halving"): [[2, 2, 1, 0], [2, 2, 0, 0]],
    ("optuna-gp", "hyperband"): [[2, 2, 1, 0], [2, 2, 0, 0]],
    ("optuna-tpe", "rung"): [[3, 3, 1, 1], [3, 3, 1, 0]],
}
USUAL_SEEDS = [[3, 3, 1, 1]] * 2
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
    return digits.losses(kind, **params)


def tasks():
    boosted = [log("learning_rate", 0.003, 1), whole("num_leaves", 2, 16, log=True), log("lambda_l2", 1e-3, 100)]
    boosted += [whole("min_data_in_leaf", 2, 80, log=True), RangeParameter("feature_fraction", 0.1, 1)]
    return {name: Task(each.space, yahpo.EPOCHS, each.curve) for name, each in yahpo.networks().items()} | {
        "digits-sgd": Task(digits.SPACES["SGD"], digits.EPOCHS, partial(_network, "SGD")),
        "lightgbm": Task(SearchSpace(boosted), ROUNDS, _boosted),
    }


class _Steps(VirtualExecutor):
    """An evaluation takes a second for each step that it trains."""

    def submit(self, chunk):
        begun = chunk.states[0].step if chunk.states else 0
        self._duration = dict(zip(chunk.ids.tolist(), (chunk.targets - begun).tolist(), strict=True)).get
        super().submit(chunk)


@remember("task")
def run(name, task, seed, budget, workers, source, **known):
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


@remember("task")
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
    solvers, networks = ["auto", *PEERS], yahpo.networks()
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
    every = tasks()
    found, guided = np.split(measure(every), [-len(KNOWN)], axis=1)
    means = np.exp(np.nanmean(np.log(found[0]), axis=2))
    real = [
        [name, *map("{:.2g} / {:.2g}".format, means[0, t], np.nanmin(means[1:, t], axis=0))]
        for t, name in enumerate(every)
    ]
    gains = [
        f"{case} {ratio(each[:-2, :, 0], found[0, 0, :-2, :KNOWN_SEEDS, 0])}"
        for case, each in zip(KNOWN, guided[0], strict=True)
    ]
    compared, headlines = [comparison(found[w], w) for w in range(len(WORKERS))], []
    for label, text in zip(("", ", 8 workers"), compared, strict=True):
        headlines += regret_headlines("at 5 to 40 trainings' worth", label, tables(text)[0].iloc[-1])
    publish(
        "compute.curves",
        "A budget in steps",
        f"Ours is `steps_per_trial` with `max_total_steps`, on {len(every)} tasks: the eight networks of LCBench, and "
        "the real curves of a small network and of LightGBM. In those two, low rates start slowly and win late. Only "
        "finished trainings count, and the regret is 1 without one. The number of seeds is in brackets.",
        "The peers are Optuna's samplers, alone or with a pruner whose first rung is at a seventeenth of the steps. "
        f'"rung" screens at that step, and finishes the top {FINISHED}. An empty cell, or a missing row, was not '
        "measured: Optuna's GP is fitted anew for each of hundreds of short trials. With one worker:",
        compared[0],
        "The real curves, with whichever peer did best on that task at that budget after the stroke:",
        table(["Task", *map(str, BUDGETS)], real[-2:]),
        "With eight workers:",
        compared[1],
        f"What the user knows multiplies the regret on LCBench at {BUDGETS[0]} trainings' worth ({KNOWN_SEEDS} seeds) "
        f"as follows: {', '.join(gains)}. A related run is 50 uniform points on other data. A hint is the best or the "
        "worst of 50 uniform points on the task itself.",
        headlines=headlines,
        packages=["optuna", "lightgbm", "onnxruntime"],
    )


if __name__ == "__main__":
    main()
