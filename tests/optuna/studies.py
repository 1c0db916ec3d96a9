"""What the tests of the sampler share."""

import math

import optuna

from hone_ray.optuna import HoneSampler


def study_of(objective=None, n=0, seed=0, sampler=None, **options):
    study = optuna.create_study(sampler=sampler or HoneSampler(seed=seed), **options)
    if objective:
        study.optimize(objective, n_trials=n, catch=[RuntimeError])
    return study


def params(study):
    return [trial.params for trial in study.get_trials(deepcopy=False)]


def distinct(study):
    return len({repr(sorted(map(repr, each.items()))) for each in params(study)})


def bowl(trial, low=-5, high=5):
    return (trial.suggest_float("x", low, high) - 1) ** 2 + (trial.suggest_float("y", -5, 5) + 2) ** 2


def models(trial):
    """It has 3 + 2 * 4 + 1 + 1 = 13 points."""
    model = trial.suggest_categorical("model", ["tree", "svm", "mean"])
    if model == "tree":
        return trial.suggest_int("depth", 1, 3)
    if model == "svm" and trial.suggest_categorical("kernel", ["rbf", "linear", "poly"]) != "linear":
        return trial.suggest_float("gamma", 0.1, 0.4, step=0.1)
    return 5


def layers(trial):
    n = trial.suggest_int("n", 1, 4)
    widths = [trial.suggest_int(f"width {i}", 4, 256, log=True) for i in range(n)]
    return abs(n - 3) + sum((math.log2(width) - 5) ** 2 for width in widths) / n


def fail():
    raise RuntimeError


def table_of(study):
    """What the search knew at the latest trial."""
    return study.sampler._studies[study._storage][study._study_id].follower._search._table
