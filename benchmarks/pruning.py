"""How many epochs a search with a pruner needs to do as well as one without."""

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import report
from benchmarks.bbob import remember
from benchmarks.peers import optuna_study
from benchmarks.tuning_tasks import digits, log, suggest, whole
from hone_ray import ASHA, MedianPruner, RangeParameter, SearchSpace, optimize

EPOCHS, EVALUATIONS, SEEDS = 27, 50, range(10)
TOTAL = EPOCHS * EVALUATIONS
LIMIT, PRUNED_EVALUATIONS = 2 * TOTAL // 3, 300  # the most epochs and evaluations of a search with a pruner
SHARED = [
    log("friction", 0.01, 1),
    log("decay", 1e-6, 0.1),
    log("spread", 1e-3, 1),
    RangeParameter("dropout", 0, 0.7),
    whole("units", 8, 96, log=True),
    whole("batch", 48, 256, log=True),
]
SPACES = {"Adam": SearchSpace([log("rate", 1e-5, 1), *SHARED]), "SGD": SearchSpace([log("rate", 1e-4, 3), *SHARED])}
X, y = digits(900)
X, LABELS = (X - X.mean(axis=0)).astype(np.float32), np.eye(10, dtype=np.float32)[y]
TRAIN = 450


def softmax(scores):
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def losses(task, rate, friction, decay, spread, dropout, units, batch):
    """The validation log loss after each epoch of a network with one hidden layer, trained by Adam or SGD.

    It is written out because scikit-learn's checks take longer than an epoch.
    """
    rng = np.random.default_rng(0)
    weights = [spread * rng.standard_normal((96, n), np.float32)[:units] for n in (64, 10)]
    speeds, squares = ([np.zeros_like(each) for each in weights] for _ in range(2))
    (first, second), updates = weights, 0
    for _ in range(EPOCHS):
        with np.errstate(all="ignore"):
            for rows in np.array_split(rng.permutation(TRAIN), round(TRAIN / batch)):
                kept = (rng.random((len(rows), units), np.float32) >= dropout) / np.float32(1 - dropout)
                hidden = np.maximum(X[rows] @ first.T, 0) * kept
                error = (softmax(hidden @ second) - LABELS[rows]) / len(rows)
                gradients = ((error @ second.T) * kept * (hidden > 0)).T @ X[rows], hidden.T @ error
                updates += 1
                for weight, speed, square, gradient in zip(weights, speeds, squares, gradients, strict=True):
                    gradient += decay * weight
                    speed += gradient - friction * speed
                    if task == "SGD":
                        weight -= rate * speed
                    else:
                        square += (gradient**2 - square) / 1000
                        unbiased = friction * (1 - 0.999**updates) ** 0.5 / (1 - (1 - friction) ** updates)
                        weight -= rate * unbiased * speed / (np.sqrt(square) + 1e-8)
            right = (softmax(np.maximum(X[TRAIN:] @ first.T, 0) @ second) * LABELS[TRAIN:]).sum(axis=1)
        yield float(-np.log(np.fmax(right, 1e-4)).mean())


class Meter:
    """Trains, and notes after each epoch the lowest loss of any finished training."""

    def __init__(self, task):
        self.task, self.best = task, []

    def train(self, params, tell):
        for epoch, loss in enumerate(losses(self.task, **params), 1):
            self.best.append(min([*self.best[-1:], loss if epoch == EPOCHS else np.inf]))
            tell(epoch, loss)
        return loss


def ours(task, pruner, seed, epochs, method="auto"):
    """(epochs,) the lowest loss so far."""
    meter = Meter(task)
    with threadpool_limits(1):
        optimize(
            lambda trial, **params: meter.train(params, trial.report),
            SPACES[task],
            method=method,
            max_evaluations=PRUNED_EVALUATIONS if pruner else EVALUATIONS,
            pruner=pruner,
            callback=lambda _: len(meter.best) >= epochs,
            seed=seed,
            progress=False,
        )
    return (meter.best + meter.best[-1:] * epochs)[:epochs]


@remember
def theirs(task, pruner, arguments, seed, epochs):
    import optuna

    def objective(trial):
        def tell(epoch, loss):
            trial.report(loss, epoch)
            if epoch < EPOCHS and trial.should_prune():
                raise optuna.TrialPruned

        return meter.train(suggest(SPACES[task], trial), tell)

    meter = Meter(task)
    # Hyperband draws its brackets from the study's name.
    study = optuna_study("TPESampler", seed, pruner=getattr(optuna.pruners, pruner)(**arguments), study_name=str(seed))
    with threadpool_limits(1):
        while len(meter.best) < epochs:
            study.optimize(objective, 1)
    return meter.best[:epochs]


RUNGS = {"min_resource": 1, "reduction_factor": 3}
OPTUNA = {
    "MedianPruner": {},
    "SuccessiveHalvingPruner": RUNGS,
    "HyperbandPruner": {**RUNGS, "max_resource": EPOCHS},
}


def typical(runs):
    """The geometric mean over seeds, after each epoch."""
    return np.exp(np.log(runs).mean(axis=0))


def needed(curve, target):
    return int(np.argmax(curve <= target)) + 1 if curve[-1] <= target else f"over {len(curve):,}"


def rows(task):
    def curve(search, *arguments, epochs=LIMIT, **settings):
        return typical([search(task, *arguments, seed, epochs, **settings) for seed in SEEDS])

    pruners = {"ASHA": ASHA(max_step=EPOCHS), "MedianPruner": MedianPruner()}
    searches = {
        f'method="{method}"': (
            curve(ours, None, epochs=TOTAL, method=method),
            {name: curve(ours, pruner, method=method) for name, pruner in pruners.items()},
        )
        for method in ("random", "auto")
    }
    searches["Optuna's TPE"] = (
        curve(theirs, "NopPruner", {}, epochs=TOTAL),
        {name: curve(theirs, name, arguments) for name, arguments in OPTUNA.items()},
    )
    targets = [unpruned[-1] for unpruned, _ in searches.values()]
    for search, (unpruned, pruned) in searches.items():
        for pruner, best in {"none": unpruned, **pruned}.items():
            yield [search, pruner, best[TOTAL // 3 - 1], *(needed(best, target) for target in targets)]
    yield ["", "*loss to reach*", "", *targets]


def main():
    header = ["Search", "Pruner", f"Loss at {TOTAL // 3} epochs", "To match random", "To match auto", "To match TPE"]
    report.publish(
        "pruning",
        "Pruning",
        f"A network with one hidden layer learns scikit-learn's digits for {EPOCHS} epochs, with 7 parameters to tune. "
        f"A search without a pruner gets {EVALUATIONS} evaluations, or {TOTAL:,} epochs. The last three columns give "
        "the epochs that each search needs to reach the final loss of an unpruned one. A loss is the lowest validation "
        f"log loss of a finished training, as a geometric mean over {len(SEEDS)} seeds. All rungs are at 1, 3 and 9.",
        f"Targets: a search with a pruner matches its unpruned self within {TOTAL // 3} epochs, and needs no more than "
        "Optuna with its best pruner.",
        "A search that learns has less to gain from a pruner than a random one: it soon proposes mostly good points, "
        "and among those the first epochs say little about the last.",
        *(part for task in SPACES for part in (f"## Trained by {task}", report.table(header, rows(task)))),
        packages=["optuna"],
    )


if __name__ == "__main__":
    main()
