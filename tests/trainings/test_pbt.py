"""Population-based training."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hone_ray
from benchmarks.harness.virtual_clock import VirtualExecutor
from hone_ray import ASHA, ChoiceParameter, EvaluationFailed, Output, RangeParameter, Result, SearchSpace
from hone_ray.results.curves import schedule_frame
from tests.support import assert_same_rows
from tests.trainings.support import in_workers

LAST = 40
RATE = RangeParameter("rate", 1e-3, 1, log=True)


def advance(error, rate):
    """The mean square error of noisy gradient descent, for which the best rate falls with the error."""
    return (1 - rate) ** 8 * error + 0.1 * rate * (1 - (1 - rate) ** 8)


def train(trial, rate, **others):
    rates = json.loads((trial.restored / "rates").read_text()) if trial.restored else []
    assert len(rates) == trial.step
    for step in range(trial.step + 1, LAST + 1):
        rates.append(rate)
        error = error_after(rates)
        trial.report(step, error, save=lambda folder: (folder / "rates").write_text(json.dumps(rates)))
    return {"value": error, "rates": rates}


def error_after(rates):
    error = 1.0
    for rate in rates:
        error = advance(error, rate)
    return error


def search(objective=train, space=(RATE,), **options):
    usual = {"steps_per_trial": LAST, "population": 6, "interval": 4, "seed": 0, "executor": "inline"}
    return hone_ray.optimize(objective, space, method="pbt", progress=False, on_error="raise", **usual | options)


def check(result):
    rates = result.best_outputs["rates"]
    assert list(result.schedule.rate.reindex(range(1, LAST + 1), method="ffill")) == rates
    assert list(result.curves.value[result.curves.id == result.best_id]) == [
        error_after(rates[:n]) for n in range(1, 41)
    ]
    assert result.best_params["rate"] == rates[-1] and result.table.schedules and result.stop_reason == "budget"


@pytest.mark.parametrize("workers", [1, 3, 8])
@pytest.mark.slow
def test_it_beats_the_best_fixed_rate(workers):
    fixed = min(error_after([rate] * LAST) for rate in np.geomspace(1e-3, 1, 300))
    results = [search(seed=seed, executor=VirtualExecutor(workers)) for seed in range(4)]
    assert sum(result.best_value < fixed for result in results) >= 3
    for result in results:
        check(result)
        assert result.evaluations == 6 and (workers > 1 or result.total_steps == 6 * LAST)


@in_workers
def test_in_workers(where, shared_ray, tmp_path):
    search(checkpoint=tmp_path, population=4, interval=8, **where, workers=2).save(tmp_path / "saved")
    check(Result.load(tmp_path))
    assert Result.load(tmp_path / "saved").schedule.equals(Result.load(tmp_path).schedule)


def test_a_seed_repeats_across_interruptions(tmp_path):
    calls = []

    def interrupted(trial, rate):
        calls.append(trial.id)
        if len(calls) % 13 == 0:
            raise KeyboardInterrupt
        return train(trial, rate)

    while (result := search(interrupted, checkpoint=tmp_path)).stop_reason == "interrupted":
        pass
    whole = search()
    assert_same_rows(result, whole)
    assert result.schedule.equals(whole.schedule) and not result.belongings.folders.with_states()


@pytest.mark.parametrize("between_runs", [False, True])
@pytest.mark.parametrize("call", [14, 22, 25])
def test_schedules_stay_true_when_states_are_lost(call, between_runs, tmp_path):
    calls = []

    def losing(trial, rate):
        calls.append(trial.id)
        if len(calls) == call and between_runs:
            raise KeyboardInterrupt
        try:
            return train(trial, rate)
        finally:
            if len(calls) == call:
                (tmp_path / "run").rename(tmp_path / "removed")

    options = {"checkpoint": tmp_path / "run", "interval": 8, "keep_results": True}
    while (result := search(losing, **options)).stop_reason == "interrupted":
        shutil.rmtree(tmp_path / "run/trials")
    for each in result, Result.load(tmp_path / "run"):
        assert list(each.df.status) == ["ok"] * 6
        for id, rates in each.df.rates.items():
            assert list(schedule_frame(each.table, id).rate.reindex(range(1, LAST + 1), method="ffill")) == rates


def test_it_selects_by_the_limits_first():
    def heated(trial, rate, heat):
        for step in range(trial.step + 1, LAST + 1):
            trial.report(step, 1 / step - heat, save=lambda folder: None, degrees=100 * heat)
        return {"value": 1 / step - heat, "degrees": 100 * heat}

    space = SearchSpace([RATE, RangeParameter("heat", 0, 1)], [Output("degrees") <= 40])
    assert sum(-0.375 <= search(heated, space, seed=seed).best_value < -0.32 for seed in range(4)) >= 3
    with pytest.raises(ValueError, match="as metrics: degrees"):
        search(train, space)


def test_it_keeps_to_constraints_and_the_budget_and_replaces_failures():
    kind, decay = ChoiceParameter("kind", ["a", "b"]), RangeParameter("decay", 0, 1)
    space, trained = SearchSpace([RATE, kind, decay], [RATE <= 0.3], [kind["b"] >> decay]), []

    def objective(trial, rate, kind, decay=None):
        assert rate <= 0.3 and (decay is None) == (kind == "a")
        trained.append(trial.id)
        if trial.id == 1:
            raise EvaluationFailed
        return train(trial, rate)

    result = search(objective, space, population=None, max_total_steps=5 * LAST)
    assert result.evaluations == 6 and 4 * LAST < result.total_steps <= 5 * LAST and result.feasible


@settings(max_examples=30)
@given(st.integers(LAST, 4 * LAST), st.integers(1, 4), st.integers(2, 4), st.sampled_from([7, 13]), st.integers(0, 99))
def test_any_budget_holds_and_finishes_a_training(total, workers, population, interval, seed):
    options = {"max_total_steps": total, "population": population, "interval": interval, "seed": seed}
    result = search(executor=VirtualExecutor(workers), **options)
    assert result.feasible and result.total_steps <= total


def test_leaders_that_diverge_late_do_not_take_all_with_them():
    def risky(trial, rate):
        if rate > 0.02 and trial.step > 25:
            raise EvaluationFailed
        return train(trial, rate)

    assert search(risky, interval=8).feasible


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps_per_trial": None}, "needs steps_per_trial"),
        ({"interval": LAST}, "must be below"),
        ({"objectives": {"a": "minimize", "b": "minimize"}}, "one objective"),
        ({"pruner": ASHA(max_step=LAST)}, "takes no pruner"),
        ({"objective": lambda trial, rate: trial.report(4, rate)}, "Pass `save`"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(ValueError, match=message):
        search(**options)
