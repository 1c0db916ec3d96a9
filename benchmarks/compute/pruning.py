"""How many epochs a search with a fixed pruner needs to do as well as one without."""

import numpy as np

from benchmarks.compute.digits import EPOCHS, SPACES, losses
from benchmarks.harness.cache import SOURCE, remember
from benchmarks.harness.pages import headline, publish, table, tables
from benchmarks.harness.studies import optuna_study, suggest
from hone_ray import ASHA, MedianPruner, optimize

EVALUATIONS, SEEDS = 50, range(10)
TOTAL = EPOCHS * EVALUATIONS
LIMIT, PRUNED_EVALUATIONS = 2 * TOTAL // 3, 300  # the most epochs and evaluations of a search with a pruner
RUNGS = {"min_resource": 1, "reduction_factor": 3}
OURS = {"ASHA": ASHA(max_step=EPOCHS), "MedianPruner": MedianPruner()}
OPTUNA = {"MedianPruner": {}, "SuccessiveHalvingPruner": RUNGS, "HyperbandPruner": {**RUNGS, "max_resource": EPOCHS}}
HEADER = ["Search", *(f"{task}: {what}" for task in SPACES for what in (f"loss at {TOTAL // 3}", "epochs needed"))]


class Meter:
    """Trains, and notes after each epoch the lowest loss of any finished training."""

    def __init__(self, task):
        self.task, self.best = task, []

    def train(self, params, tell):
        for epoch, loss in enumerate(losses(self.task, **params), 1):
            self.best.append(min([*self.best[-1:], loss if epoch == EPOCHS else np.inf]))
            tell(epoch, loss)
        return loss


@remember()
def ours(task, pruner, seed, epochs, source):
    """(epochs,) the lowest loss so far."""
    meter = Meter(task)
    optimize(
        lambda trial, **params: meter.train(params, trial.report),
        SPACES[task],
        max_evaluations=PRUNED_EVALUATIONS if pruner else EVALUATIONS,
        pruner=OURS.get(pruner),
        callback=lambda _: len(meter.best) >= epochs,
        seed=seed,
        progress=False,
    )
    return (meter.best + meter.best[-1:] * epochs)[:epochs]


@remember("source")
def theirs(task, pruner, seed, epochs, source):
    import optuna

    def objective(trial):
        def tell(epoch, loss):
            trial.report(loss, epoch)
            if epoch < EPOCHS and trial.should_prune():
                raise optuna.TrialPruned

        return meter.train(suggest(SPACES[task], trial), tell)

    meter, rule = Meter(task), getattr(optuna.pruners, pruner or "NopPruner")(**OPTUNA.get(pruner, {}))
    study = optuna_study("TPESampler", seed, pruner=rule, study_name=str(seed))  # the name seeds Hyperband's brackets
    while len(meter.best) < epochs:
        study.optimize(objective, 1)
    return meter.best[:epochs]


def cells(search, pruner):
    def curve(task, pruner):
        """The geometric mean over seeds, after each epoch."""
        runs = [search(task, pruner, seed, LIMIT if pruner else TOTAL, SOURCE) for seed in SEEDS]
        return np.exp(np.log(runs).mean(axis=0))

    for task in SPACES:
        best, target = curve(task, pruner), curve(task, None)[-1]
        yield best[TOTAL // 3 - 1]
        yield int(np.argmax(best <= target)) + 1 if best[-1] <= target else f"{LIMIT}+"


def write(found):
    needed = tables(found)[0].filter(like="needed")
    publish(
        "compute.pruning",
        "Fixed pruners",
        f"A network with 7 parameters to tune learns scikit-learn's digits for {EPOCHS} epochs, by Adam or by SGD. A "
        f"loss is the lowest validation log loss of a finished training after {TOTAL // 3} epochs in all, as a "
        f"geometric mean over {len(SEEDS)} seeds. The epochs needed are those to reach what the search has without "
        f"a pruner after {TOTAL:,}. All rungs are at 1, 3 and 9. A search that learns gains little from a fixed "
        "pruner: it soon proposes mostly good points, and among those the first epochs say little about the last.",
        found,
        headlines=[
            headline(f"Epochs with MedianPruner to match {TOTAL:,} without, {task}", each, TOTAL // 3)
            for task, each in zip(SPACES, needed.loc["auto, MedianPruner"], strict=True)
        ],
        packages=["optuna"],
    )


if __name__ == "__main__":
    searches = [("auto", ours, OURS), ("optuna-tpe", theirs, OPTUNA)]
    rows = [[f"{name}, {p or 'none'}", *cells(search, p)] for name, search, rules in searches for p in (None, *rules)]
    write(table(HEADER, rows))
