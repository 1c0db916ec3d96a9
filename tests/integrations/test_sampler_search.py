"""How well HoneSampler searches. Random search seldom reaches any of these goals."""

import functools
import inspect
import math

import optuna
import pytest
from optuna.trial import TrialState

from hone_ray.optuna import HoneSampler
from tests.optuna.studies import bowl, fail, layers, params, study_of


def mostly(test):
    """The test returns whether it has succeeded, which it must for four of five seeds."""

    @functools.wraps(test)
    def run(**arguments):
        assert sum(bool(test(seed=seed, **arguments)) for seed in range(5)) >= 4

    run.__signature__ = inspect.signature(functools.partial(test, seed=0))
    return run


def ordered_pair(trial):
    x = trial.suggest_float("x", 0, 10)
    return (x - 2) ** 2 + (trial.suggest_float("y", x, 10) - 7) ** 2


def swaying(trial):
    return bowl(trial, -5 - 3 * (trial.number % 3), 5 + trial.number % 2)


def threshold(trial):
    x = trial.suggest_float("x", 0, 1)
    return (x - 0.7) ** 2 + ((trial.suggest_float("y", 0, 1) - 0.2) ** 2 if x > 0.5 else 0.1)


@pytest.mark.parametrize(
    ("objective", "goal"), [(layers, 0.1), (ordered_pair, 0.01), (swaying, 1e-3), (threshold, 1e-4)]
)
@mostly
def test_loops_computed_bounds_and_thresholds(objective, goal, seed):
    return study_of(objective, 30, seed).best_value < goal


@pytest.mark.parametrize(("low", "high", "best"), [(0, 2, 0), (7, 9, 36)])
@mostly
def test_edited_bounds(low, high, best, seed):
    study = study_of(bowl, 10, seed)
    study.optimize(lambda trial: bowl(trial, low, high), n_trials=18)
    return min(trial.value for trial in study.trials[10:]) < best + 0.02


@mostly
def test_a_front_in_both_directions(seed):
    def objective(trial):
        x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
        return x, math.sqrt(x) - y

    front = study_of(objective, 24, seed, directions=["minimize", "maximize"]).best_trials
    return sum(trial.params["y"] < 0.01 for trial in front) >= 8


@mostly
def test_failures_are_avoided(seed):
    def objective(trial):
        value = bowl(trial)
        return value if trial.params["y"] < -0.6 else fail()

    study = study_of(objective, 25, seed)
    return study.best_value < 0.1 and sum(each["y"] < -0.6 for each in params(study)[10:]) >= 11


@pytest.mark.parametrize("pruner", [optuna.pruners.MedianPruner(2), optuna.pruners.HyperbandPruner(1, 9)])
@mostly
def test_pruned_trials_do_not_mislead(pruner, seed):
    def objective(trial):
        value = bowl(trial)
        for step in range(9):
            trial.report(value + step - 8, step)  # early values look best
            if trial.should_prune():
                raise optuna.TrialPruned
        return value

    study = study_of(objective, 30, seed, pruner=pruner, study_name="brackets follow from the name")
    return study.best_value < 0.1 and study.get_trials(states=[TrialState.PRUNED])


@pytest.mark.parametrize(
    ("written", "goal"),
    [
        (lambda excess: excess, 2.02),
        (lambda excess: excess if excess > 0 else None, 2.5),
        (lambda excess: max(excess, 0), 2.5),
        (lambda excess: excess > 0, 2.8),
    ],
)
@mostly
def test_constraints_however_they_are_written(written, goal, seed):
    def objective(trial):
        value = bowl(trial)
        if (excess := written(trial.params["x"] - trial.params["y"] - 1)) is not None:
            trial.set_constraint("gap", excess)
        return value

    return 2 <= study_of(objective, 30, seed).best_value < goal


@mostly
def test_an_enqueued_trial_is_a_hint(seed):
    best, study = {"a": 0.1, "b": 0.8, "c": 0.2, "d": 0.15, "e": 0.9, "f": 0.3}, study_of(seed=seed)
    study.enqueue_trial({name: best[name] + 0.05 for name in "abcde"})
    study.optimize(lambda trial: sum((trial.suggest_float(name, 0, 1) - best[name]) ** 2 for name in best), n_trials=8)
    return sum(trial.value < 0.2 for trial in study.trials[1:]) >= 3


@mostly
def test_added_trials_are_learned_from(seed):
    study = study_of(seed=seed)
    study.add_trials(study_of(bowl, 30, sampler=optuna.samplers.RandomSampler(seed)).trials * 2)
    study.optimize(bowl, n_trials=6)
    return min(trial.value for trial in study.trials[60:]) < 0.05


@mostly
def test_samplers_that_take_turns_learn_from_each_other(seed):
    first = study_of(seed=seed)
    studies = [
        optuna.load_study(study_name=None, storage=first._storage, sampler=HoneSampler(seed=seed)) for _ in "abcd"
    ]
    for _ in range(8):
        trials = [study.ask() for study in studies]
        for study, trial, value in zip(studies, trials, list(map(bowl, trials)), strict=True):
            study.tell(trial, value)
    return first.best_value < 0.02
