"""Optuna's samplers under a budget in steps: alone, with a pruner, or screening at one short rung."""

import heapq

import numpy as np

from benchmarks.harness.cache import remember
from benchmarks.harness.studies import SAMPLERS, optuna_study, suggest

PRUNERS = {
    "": "NopPruner",
    "median": "MedianPruner",
    "halving": "SuccessiveHalvingPruner",
    "hyperband": "HyperbandPruner",
}
FINISHED = 3  # by "one short rung", or fewer if that would take over 60% of the budget


def _study(sampler, pruner, task, seed):
    import optuna

    rungs = {"min_resource": max(round(task.steps / 17), 1), "reduction_factor": 3}
    settings = {"halving": rungs, "hyperband": {**rungs, "max_resource": task.steps}}.get(pruner, {})
    pruner = getattr(optuna.pruners, PRUNERS.get(pruner, "NopPruner"))(**settings)
    return optuna_study(SAMPLERS[sampler], seed, pruner=pruner, study_name=str(seed))


def pruned(sampler, pruner, task, seed, workers, budgets):
    """The best finished loss at each budget. Workers take steps in turn, after a staggered start."""
    import optuna

    study, best, found = _study(sampler, pruner, task, seed), np.inf, []
    running = [(worker / workers, worker, None, None, 0) for worker in range(workers)]
    for spent in range(1, budgets[-1] * task.steps + 1):
        now, worker, trial, curve, step = heapq.heappop(running)
        if trial is None:
            curve, step = iter(task.curve(suggest(task.space, trial := study.ask()))), 0
        trial.report(loss := next(curve), step := step + 1)
        if step == task.steps:
            best, trial = min(best, loss), study.tell(trial, loss) and None
        elif trial.should_prune():
            trial = study.tell(trial, state=optuna.trial.TrialState.PRUNED) and None
        heapq.heappush(running, (now + 1, worker, trial, curve, step))
        found += [best] * (spent / task.steps in budgets)
    return found


def one_rung(sampler, task, seed, workers, budgets):
    """Screens points at a short rung, and then finishes the top few from there."""
    study, rung, rows, found = _study(sampler, "", task, seed), max(round(task.steps / 17), 1), [], []
    for budget in budgets:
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


@remember("task")
def peer(sampler, pruner, name, task, seed, workers, budgets):
    """The best finished loss at each budget, in full trainings; inf if there is none."""
    if pruner == "rung":
        return one_rung(sampler, task, seed, workers, budgets)
    return pruned(sampler, pruner, task, seed, workers, budgets)
