"""Outcomes, storages, threads and processes."""

import copy
import math
import pickle
import sys

import optuna
import pytest

from hone_ray.core.table import FAILED, OK, PRUNED
from hone_ray.optuna import HoneSampler, follower
from tests.optuna.studies import bowl, distinct, fail, models, params, study_of, table_of
from tests.support import run_script


def test_a_seed_repeats_and_no_seed_does_not():
    runs = [params(study_of(bowl, 6, seed)) for seed in (1, 1, 2, None, None)]
    assert runs[0] == runs[1] and len(set(map(repr, runs))) == 4


@pytest.mark.filterwarnings("ignore:The value nan")
@pytest.mark.parametrize("pruner", [None, optuna.pruners.HyperbandPruner(1, 9)])
def test_every_kind_of_outcome_reaches_the_search(pruner):
    def objective(trial):
        bowl(trial)
        trial.set_user_attr("excess", [-1, 0.5 if trial.number == 1 else 0])
        if trial.number in (2, 3):
            trial.report(7.0, step=trial.number - 2)
        if trial.number in (2, 3, 4):
            raise optuna.TrialPruned
        return fail() if trial.number == 5 else {6: math.nan, 7: math.inf}.get(trial.number, 9.0)

    sampler = HoneSampler(seed=0, constraints_func=lambda trial: trial.user_attrs["excess"])
    table = table_of(study := study_of(objective, 9, sampler=sampler, pruner=pruner, direction="maximize"))
    assert table.status[:8].tolist() == [OK, OK, PRUNED, PRUNED, *[FAILED] * 4]
    assert (table.values * table.signs)[:4, 0].tolist() == [-9, -9, -7, -7]
    assert table.penalty[0] == 0 < table.penalty[1] < math.inf and 0 < table.penalty[3] < table.penalty[2] < math.inf
    assert study.trials[1].system_attrs["constraints"] == (-1, 0.5)


@pytest.mark.filterwarnings("ignore:Fixed parameter")
def test_an_enqueued_value_may_lie_outside_its_range():
    study = study_of()
    for point in {"x": 0.1}, {}, {}, {"x": 99.0}:
        study.enqueue_trial(point)
    study.optimize(lambda trial: trial.suggest_float("x", 1, 9, log=True) + trial.suggest_int("n", 0, 3), n_trials=9)
    assert all(1 <= each["x"] <= 9 for each in params(study)[4:])


def test_a_retry_that_succeeds_replaces_the_failure():
    study = study_of(bowl, 5)
    for objective in (lambda trial: bowl(trial) + fail()), bowl:
        study.enqueue_trial({"x": 1.0, "y": -2.0})
        study.optimize(objective, n_trials=1, catch=[RuntimeError])
        study.optimize(bowl, n_trials=1)
    table = table_of(study)
    assert table.values[table.rows_at([1.0, -2.0])].tolist() == [[0]]


def mixed(trial):
    value = models(trial) + bowl(trial)
    return fail() if trial.number == 4 else value


def test_a_study_goes_on_exactly_after_loading_pickling_and_copying():
    def started(**options):
        study = study_of(**options)
        study.enqueue_trial({"model": "svm", "x": 0.0})
        return study

    whole, storage = started(), optuna.storages.InMemoryStorage()
    whole.optimize(mixed, n_trials=14, catch=[RuntimeError])
    started(storage=storage, study_name="s").optimize(mixed, n_trials=7, catch=[RuntimeError])
    study = optuna.load_study(study_name="s", storage=storage, sampler=HoneSampler(seed=0))
    for clone in copy.copy, lambda each: pickle.loads(pickle.dumps(each)):
        study.optimize(mixed, n_trials=2)
        study = clone(study)
    study.sampler = copy.deepcopy(study.sampler)
    study.optimize(mixed, n_trials=3)
    assert params(study) == params(whole)


@pytest.mark.parametrize("seed", [0, 1, None])
def test_a_new_sampler_goes_on_beside_a_killed_trial(seed):
    study = study_of(bowl, 6)
    bowl(study.ask())
    study.sampler = HoneSampler(seed=seed)
    study.optimize(bowl, n_trials=4)
    assert distinct(study) == 11 and table_of(study).finished == 9


def grid(trial):
    return sum(abs(trial.suggest_int(name, 0, 3) - 1) for name in "abc")


def test_threads_repeat_no_point():
    before, study = sys.getswitchinterval(), study_of()
    sys.setswitchinterval(1e-5)
    try:
        study.optimize(grid, n_trials=40, n_jobs=4)
    finally:
        sys.setswitchinterval(before)
    assert distinct(study) == 40


def test_trials_are_asked_in_batches_and_told_in_any_order():
    study = study_of()
    for _ in range(3):
        trials = [study.ask() for _ in range(5)]
        for trial in trials:
            trial.suggest_float("x", -5, 5)
        for trial in reversed(trials):
            study.tell(trial, bowl(trial))
    assert distinct(study) == 15 and table_of(study).issued == 15


def test_a_sampler_gives_way_to_a_claim_that_was_made_while_it_proposed(monkeypatch):
    for seed in range(3):
        ours = study_of(grid, 2, seed)
        theirs = optuna.load_study(study_name=ours.study_name, storage=ours._storage, sampler=HoneSampler(seed=seed))
        first, second, propose = ours.ask(), theirs.ask(), follower.Follower.propose

        def overtaken(self, number, second=second, propose=propose):
            propose(self, number)
            monkeypatch.undo()
            grid(second)
            return {name: float(value) for name, value in second.params.items()}

        monkeypatch.setattr(follower.Follower, "propose", overtaken)
        grid(first)
        assert sum(abs(first.params[name] - second.params[name]) for name in "abc") == 1


def test_trials_whose_calls_alternate_do_not_enter_a_corner_that_holds_only_one():
    for seed in range(3):
        study = study_of(seed=seed)
        for _ in range(6):
            trials = [study.ask() for _ in range(3)]
            lows = [trial.suggest_int("low", 0, 5) for trial in trials]
            highs = [trial.suggest_int("high", low, 5) for trial, low in zip(trials, lows, strict=True)]
            for trial, high in zip(trials, highs, strict=True):
                study.tell(trial, -high)
        assert distinct(study) == 18


def test_processes_with_one_seed_share_a_storage_without_duplicates(tmp_path):
    source = """
        import multiprocessing, optuna
        from optuna.storages.journal import JournalFileBackend, JournalStorage
        from hone_ray.optuna import HoneSampler

        def study():
            storage, sampler = JournalStorage(JournalFileBackend("log")), HoneSampler(seed=0)
            return optuna.create_study(study_name="s", storage=storage, sampler=sampler, load_if_exists=True)

        def work():
            own = study()
            barrier.wait()
            own.optimize(lambda trial: sum(abs(trial.suggest_int(name, 0, 4) - 1) for name in "abc"), n_trials=12)

        import scipy.linalg, scipy.optimize, scipy.special  # once for all three
        context = multiprocessing.get_context("fork")
        barrier, workers = context.Barrier(3), [context.Process(target=work) for _ in range(3)]
        [each.start() for each in workers], [each.join() for each in workers]
        print(len({str(trial.params) for trial in study().trials if trial.values}))
    """
    assert run_script(tmp_path, source)[0].split() == ["36"]


def test_a_long_study_reads_each_trial_once_and_seldom_starts_again(monkeypatch):
    def objective(trial):
        x = trial.suggest_float("x", 0, 10)
        return trial.suggest_float("y", x, 10) + (trial.suggest_float("z", 0, 1) if math.sin(99 * x) > 0 else 0)

    calls = []
    for name in "InferredSpace", "Search":
        real = getattr(follower, name)
        monkeypatch.setattr(follower, name, lambda *given, real=real: calls.append(real.__name__) or real(*given))
    read = follower.Record.of
    monkeypatch.setattr(follower.Record, "of", lambda trial: calls.append("read") or read(trial))
    study_of(objective, 100)
    assert calls.count("read") == 99 and calls.count("Search") <= 5 and calls.count("InferredSpace") <= 20


@pytest.mark.parametrize("given", [{"n_trials": 0}, {"n_trials": 2.5}, {"seed": -1}, {"seed": True}, {"seed": "1"}])
def test_a_bad_argument_is_named(given):
    with pytest.raises(ValueError, match=f"{next(iter(given))} must be a whole number"):
        HoneSampler(**given)


def test_without_optuna_the_error_names_the_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "hone_ray.optuna")
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(ImportError, match="pip install optuna"):
        import hone_ray.optuna  # noqa: F401
