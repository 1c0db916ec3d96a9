"""Regret by steps trained: the default with `steps_per_trial`, beside Optuna's samplers and pruners. Set YAHPO."""

import heapq
import os
import sys
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import pruning, yahpo
from benchmarks.bbob import SOURCE, remember
from benchmarks.peers import optuna_study
from benchmarks.regret import gaps, interval, regrets
from benchmarks.report import publish, table
from benchmarks.tuners import SAMPLERS
from benchmarks.tuning_tasks import clusters, log, suggest, whole
from benchmarks.virtual_clock import VirtualExecutor
from hone_ray import RangeParameter, SearchSpace, optimize

BUDGETS = [5, 10, 20, 40]  # in full trainings
SEEDS, GP_SEEDS = 2, 1
PRUNERS = {
    "": "NopPruner",
    "median": "MedianPruner",
    "halving": "SuccessiveHalvingPruner",
    "hyperband": "HyperbandPruner",
}
PEERS = [
    *(("optuna-tpe", each) for each in PRUNERS),
    ("uniform", "halving"),
    ("uniform", "rung"),
    ("optuna-tpe", "rung"),
]
SLOW = "--slow" in sys.argv  # with a pruner, Optuna's GP takes minutes for one run
PEERS += [("optuna-gp", each) for each in (PRUNERS if SLOW else [""])]
FINISHED = 3  # by "one short rung", or fewer if that would take over 60% of the budget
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


def tasks(folder):
    boosted = [log("learning_rate", 0.003, 1), whole("num_leaves", 2, 16, log=True), log("lambda_l2", 1e-3, 100)]
    boosted += [whole("min_data_in_leaf", 2, 80, log=True), RangeParameter("feature_fraction", 0.1, 1)]
    networks = {name: each for name, each in yahpo.tasks(folder, "report").items() if "lcbench" in name}
    return {name: Task(each.space, yahpo.EPOCHS, each.curve) for name, each in networks.items()} | {
        "digits-sgd": Task(pruning.SPACES["SGD"], pruning.EPOCHS, partial(_network, "SGD")),
        "lightgbm": Task(SearchSpace(boosted), ROUNDS, _boosted),
    }


class _Steps(VirtualExecutor):
    """An evaluation takes a second for each step that it trains."""

    def submit(self, chunk):
        begun = chunk.states[0].step if chunk.states else 0
        self._duration = dict(zip(chunk.ids.tolist(), (chunk.targets - begun).tolist(), strict=True)).get
        super().submit(chunk)


def ours(task, seed, budget, workers):
    def train(trial, **params):
        if not trial.step:
            curves[trial.id] = iter(task.curve(params))
        for step, loss in enumerate(curves[trial.id], trial.step + 1):
            trial.report(step, loss, save=lambda folder: None)
        return loss

    curves, options = {}, {"steps_per_trial": task.steps, "max_total_steps": budget * task.steps, "progress": False}
    return optimize(train, task.space, seed=seed, executor=_Steps(workers), **options).best_value


def _study(sampler, pruner, task, seed):
    import optuna

    rungs = {"min_resource": max(round(task.steps / 17), 1), "reduction_factor": 3}
    settings = {"halving": rungs, "hyperband": {**rungs, "max_resource": task.steps}}.get(pruner, {})
    pruner = getattr(optuna.pruners, PRUNERS.get(pruner, "NopPruner"))(**settings)
    return optuna_study(SAMPLERS[sampler], seed, pruner=pruner, study_name=str(seed))


def pruned(sampler, pruner, task, seed, workers):
    """The best finished loss at each budget. Workers take steps in turn, after a staggered start."""
    import optuna

    study, best, found = _study(sampler, pruner, task, seed), np.inf, []
    running = [(worker / workers, worker, None, None, 0) for worker in range(workers)]
    for spent in range(1, BUDGETS[-1] * task.steps + 1):
        now, worker, trial, curve, step = heapq.heappop(running)
        if trial is None:
            curve, step = iter(task.curve(suggest(task.space, trial := study.ask()))), 0
        trial.report(loss := next(curve), step := step + 1)
        if step == task.steps:
            best, trial = min(best, loss), study.tell(trial, loss) and None
        elif trial.should_prune():
            trial = study.tell(trial, state=optuna.trial.TrialState.PRUNED) and None
        heapq.heappush(running, (now + 1, worker, trial, curve, step))
        found += [best] * (spent / task.steps in BUDGETS)
    return found


def one_rung(sampler, task, seed, workers):
    """Screens points at a short rung, and then finishes the top few from there."""
    study, rung, rows, found = _study(sampler, "", task, seed), max(round(task.steps / 17), 1), [], []
    for budget in BUDGETS:
        top = min(FINISHED, int(0.6 * budget))
        count = (budget * task.steps - top * (task.steps - rung)) // rung
        while len(rows) < count:
            for trial in [
                (trial := study.ask(), suggest(task.space, trial)) for _ in range(min(workers, count - len(rows)))
            ]:
                early = next(loss for step, loss in enumerate(task.curve(trial[1]), 1) if step == rung)
                study.tell(trial[0], early)
                rows.append((early, len(rows), trial[1]))
        found.append(min(list(task.curve(params))[-1] for _, _, params in heapq.nsmallest(top, rows)))
    return found


@remember(ignore=["task"])
def run(solver, name, task, seed, workers, source=None):
    """The best finished loss at each budget; inf if there is none."""
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        if solver == "auto":
            return [ours(task, seed, budget, workers) for budget in BUDGETS]
        sampler, pruner = solver
        return one_rung(sampler, task, seed, workers) if pruner == "rung" else pruned(*solver, task, seed, workers)


@remember(ignore=["task"])
def uniform(name, task):
    return np.array(
        [list(task.curve(params))[-1] for params in task.space.sample(2000 if "lcbench" in name else 60, 0)]
    )


def measure(every):
    """Regrets by workers, solver, task, seed and budget."""
    solvers = ["auto", *PEERS]
    found = np.full((2, len(solvers), len(every), SEEDS, len(BUDGETS)), np.nan)
    for t, (name, task) in enumerate(every.items()):
        for w, s, seed in np.ndindex(2, len(solvers), SEEDS):
            if seed < GP_SEEDS or "optuna-gp" not in solvers[s]:
                found[w, s, t, seed] = run(solvers[s], name, task, seed, (1, 8)[w], None if s else SOURCE)
        found[:, :, t] = np.minimum(regrets(found[:, :, t], uniform(name, task)), 1)
    return found


def comparison(found):
    means, names = np.exp(np.nanmean(np.log(found), axis=2).mean(axis=1)), ["auto", *(" ".join(each) for each in PEERS)]
    best = 1 + means[1:].argmin(axis=0)
    each = [gaps(found[0, ..., b], found[best[b], ..., b]) for b in range(len(BUDGETS))]
    rows = [[name, *row.tolist(), float(np.exp(np.log(row).mean()))] for name, row in zip(names, means, strict=True)]
    rows.append(["auto over the best peer", *map(interval, each), interval(np.mean(each, axis=0))])
    return table(["Full trainings' worth", *map(str, BUDGETS), "Geometric mean"], rows)


def main():
    every = tasks(os.environ["YAHPO"])
    found = measure(every)
    means = np.exp(np.nanmean(np.log(found[0]), axis=2))
    real = [
        [name, *map("{:.2g} / {:.2g}".format, means[0, t], means[1:, t].min(axis=0))] for t, name in enumerate(every)
    ]
    publish(
        "curves",
        "A budget in steps",
        f"{len(every)} tasks on which nothing was tuned: eight networks of LCBench (Zimmer et al. 2021), answered by "
        "the models of YAHPO Gym (Pfisterer et al. 2022), and the real curves of a small network and of LightGBM. "
        "In those two, low rates start slowly and win late. Only finished trainings count. Regret is as for the "
        f"[real tasks](tuning.md), and 1 without a finished training. There are {SEEDS} seeds, and "
        f"{GP_SEEDS} for Optuna's GP.",
        "The peers are Optuna's samplers, alone or with a pruner whose first rung is at a seventeenth of the steps. "
        f'"rung" screens at that step, and finishes the top {FINISHED}. The ratio is to whichever peer is best at that '
        "budget, with a 95% interval that is paired by task. The targets are a ratio of at most 1 at each budget, and "
        "of at most 0.7 as their geometric mean."
        + " Optuna's GP with pruners takes hours, and needs `--slow`."
        * (not SLOW),
        "## One worker",
        comparison(found[0]),
        "The real curves, with the best peer for that task and budget after the stroke:",
        table(["Task", *map(str, BUDGETS)], real[-2:]),
        "## Eight workers",
        comparison(found[1]),
        packages=["optuna", "lightgbm"],
    )


if __name__ == "__main__":
    main()
