"""Spaces that the objective defines as it runs."""

import math

import optuna
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from hone_ray.optuna import HoneSampler
from hone_ray.optuna.domain import Domain
from hone_ray.optuna.records import Record
from hone_ray.optuna.space import InferredSpace
from tests.optuna.studies import bowl, distinct, fail, layers, models, params, study_of, table_of


def inferred(study):
    return InferredSpace(list(map(Record.of, study.trials)))


def either(trial):
    a, b = trial.suggest_categorical("a", "xyz"), trial.suggest_categorical("b", [True, False])
    return trial.suggest_int("k", 0, 3) if a == "x" or b else 2


def triangle(trial):
    low = trial.suggest_int("low", 0, 5)
    return abs(low - 2) + abs(trial.suggest_int("high", low, 5) - 4)


def depths(trial):
    return trial.suggest_int("depth", 1, {"tree": 8, "forest": 3}[trial.suggest_categorical("m", ["tree", "forest"])])


def overlapping(trial):
    return -trial.suggest_int("n", 0, 7 + trial.suggest_int("more", 0, 2))


def parity(trial):
    """No rule is learned for it."""
    return 0.5 if trial.suggest_int("a", 0, 9) % 2 == 0 else trial.suggest_int("b", 0, 1)


def invalid(trial):
    if trial.suggest_categorical("a", "xyz") == "y":
        raise optuna.TrialPruned
    return trial.suggest_int("b", 0, 4)


@pytest.mark.parametrize("objective", [models, layers, either, invalid])
def test_the_conditions_are_learned(objective):
    space = inferred(study_of(objective, 60, sampler=optuna.samplers.RandomSampler(0)))
    unseen = study_of(objective, 40, sampler=optuna.samplers.RandomSampler(1))
    assert space.tests and all(space.foresaw(Record.of(trial)) for trial in unseen.trials)


@pytest.mark.parametrize(
    ("objective", "size"),
    [(models, 13), (either, 18), (triangle, 21), (depths, 11), (overlapping, 27), (parity, 15), (invalid, 11)],
)
def test_no_point_repeats_before_all_are_tried_and_then_the_study_goes_on(objective, size):
    study = study_of(objective, size)
    assert distinct(study) == size
    study.optimize(objective, n_trials=3)
    assert distinct(study) == size and len(study.trials) == size + 3


@settings(max_examples=8, phases=[Phase.generate])
@given(st.integers(0, 10**6), st.integers(1, 4))
def test_any_tree_of_calls_is_walked_without_a_duplicate(seed, at_once):
    def call(path):
        code = hash((seed, *path))
        return None if len(path) == 3 or (path and code % 4 == 0) else (f"{len(path)} {code % 3}", 1 + code % 3 % 2)

    def size(path=()):
        return sum(size((*path, n)) for n in range(call(path)[1] + 1)) if call(path) else 1

    def walk(trial, path=()):
        return walk(trial, (*path, trial.suggest_int(call(path)[0], 0, call(path)[1]))) if call(path) else sum(path)

    study = study_of(seed=seed)
    while left := size() - len(study.trials):
        trials = [study.ask() for _ in range(min(at_once, left))]
        for trial, value in zip(trials, list(map(walk, trials)), strict=True):
            study.tell(trial, value)
    assert distinct(study) == size()


@pytest.mark.parametrize(("low", "high"), [(0, 2), (-50, 50), (7, 9), (3, 3)])
def test_after_an_edit_of_bounds_the_trials_within_them_count(low, high):
    study = study_of(bowl, 8)
    study.optimize(lambda trial: bowl(trial, low, high), n_trials=4)
    assert all(low <= each["x"] <= high for each in params(study)[8:])
    within = [each["y"] for each in params(study)[:-1] if low <= each["x"] <= high]
    assert table_of(study).points[: len(within), -1].tolist() == within


def test_parameters_may_be_added_and_removed():
    study = study_of(bowl, 6)
    study.optimize(lambda trial: trial.suggest_float("y", -5, 5) ** 2 + trial.suggest_int("z", 0, 9), n_trials=10)
    assert set(inferred(study).domains) == {"y", "z"}


def test_a_new_parameter_opens_a_space_that_was_used_up():
    study = study_of(triangle, 21)
    study.optimize(lambda trial: triangle(trial) + trial.suggest_int("new", 0, 1), n_trials=20)
    assert distinct(study) == 41


@pytest.mark.parametrize("crashes", [0, 1, 5])
def test_a_branch_is_searched_although_a_trial_crashed_on_entering_it(crashes):
    study = study_of(models, crashes)
    study.enqueue_trial({"model": "svm"})
    study.optimize(
        lambda t: t.suggest_categorical("model", ["tree", "svm", "mean"]) and fail(), 1, catch=[RuntimeError]
    )
    study.optimize(models, n_trials=13 - crashes)
    assert distinct(study) == 14


def test_a_trial_that_was_killed_between_two_calls_closes_no_branch():
    study = study_of()
    first = study.ask().suggest_categorical("a", "xy")
    study.optimize(lambda trial: ord(trial.suggest_categorical("a", "xy")) + trial.suggest_int("b", 0, 9), n_trials=20)
    assert distinct(study) == 21 and params(study)[0] == {"a": first}


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_a_parameter_that_another_sampler_fixes_is_not_searched():
    study = study_of(bowl, 4, sampler=optuna.samplers.PartialFixedSampler({"x": 3.0}, HoneSampler(seed=0)))
    assert list(inferred(study).domains) == ["y"]


def test_added_trials_may_have_had_other_choices():
    study, choices = study_of(), CategoricalDistribution("abc")
    for value in "abc":
        study.add_trial(optuna.create_trial(params={"c": value}, distributions={"c": choices}, value=1))
    study.optimize(lambda trial: ord(trial.suggest_categorical("c", "edcb")), n_trials=1)
    assert [each.numbers["c"] for each in inferred(study).inside(list(map(Record.of, study.trials)))][:2] == [3, 2]


@pytest.mark.filterwarnings("ignore:Choices for a categorical")
def test_odd_distributions():
    def objective(trial):
        seed = trial.suggest_int("seed", 0, 2**63 - 1)
        assert type(seed) is int and 0 <= seed < 2**63
        trial.suggest_categorical("lists", [[1], [1, 2], {}])
        trial.suggest_categorical("alike", [1, True, None, float("nan"), "a", "a"])
        trial.suggest_categorical(7, [0.5, 2, math.inf])
        return trial.suggest_float("", -1e308, 1e308) / 1e308 + trial.suggest_float("narrow", 1, 1 + 4e-16, log=True)

    study = study_of(objective, 12)
    assert distinct(study) == 12 and not any(Record.of(trial).pinned for trial in study.trials)


@pytest.mark.filterwarnings("ignore:The distribution is specified")
@given(st.integers(-1000, 1000), st.integers(1, 1000), st.sampled_from([1, 3, 0.1, 0.25, 1e-7]), st.floats(0, 1))
def test_a_step_is_valid_for_optuna_and_has_one_number(first, count, step, quantile):
    kind = IntDistribution if type(step) is int else FloatDistribution
    distribution = kind(first * step, (first + count) * step, step=step)
    number = (domain := Domain.of(distribution)).at(quantile)
    assert distribution._contains(domain.value(number)) and domain.number(domain.value(number)) == number
    assert domain.at(domain.quantile(number)) == number
