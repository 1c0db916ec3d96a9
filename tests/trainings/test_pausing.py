"""With steps_per_trial the default pauses and continues trainings, and the budgets in steps and cost hold."""

import json
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hone_ray
from benchmarks.harness.virtual_clock import VirtualExecutor
from hone_ray import ASHA, AutoOptimizer, ChoiceParameter, EvaluationFailed, Output, RangeParameter, Result, SearchSpace
from hone_ray.optimizers.trainings import model
from hone_ray.optimizers.trainings.curves import MOST_PAUSED
from hone_ray.optimizers.trainings.forecast import _levelled
from tests.support import assert_same_rows, box
from tests.trainings.support import in_workers, once

LAST = 27


def bowl(x0, x1, **_):
    return (x0 - 2) ** 2 + (x1 + 1) ** 2


def ranks_hold(step, **params):
    return bowl(**params) + 20 / step


def ranks_mislead(step, **params):
    return bowl(**params) if step > 12 else 90 - 9 * params["x0"] * np.sin(params["x1"]) / step**0.1


class Training:
    def __init__(self, curve=ranks_hold, saves=True):
        self.curve, self.saves, self.steps, self.stop_at = curve, saves, [], ()

    def __call__(self, trial, **params):
        assert not trial.restored or json.loads((trial.restored / "state").read_text()) == [params, trial.step]
        for step in range(trial.step + 1, LAST + 1):
            if len(self.steps) in self.stop_at:
                self.stop_at.remove(len(self.steps))
                raise KeyboardInterrupt
            self.steps.append((trial.id, step))
            value = self.curve(step, **params)
            save = self.saves and (lambda folder: (folder / "state").write_text(json.dumps([params, step])))  # noqa: B023
            trial.report(step, value, save or None)
        return value


def search(objective, space=None, **options):
    usual = {"steps_per_trial": LAST, "max_total_steps": 6 * LAST, "seed": 0, "executor": "inline", "on_error": "raise"}
    return hone_ray.optimize(objective, space or box(2), progress=False, **usual | options)


@pytest.mark.parametrize("saves", [True, False])
@pytest.mark.parametrize("workers", [1, 8])
@pytest.mark.parametrize("total", [LAST, LAST + 5, 5 * LAST + 7])
def test_it_keeps_to_its_steps_and_finishes_its_leader(saves, workers, total):
    train = Training(saves=saves)
    result = search(train, max_total_steps=total, executor=VirtualExecutor(workers))
    assert (
        total - LAST - 9 * (not saves) < len(train.steps) == result.total_steps <= total
        and result.stop_reason == "budget"
    )
    assert result.best_value == ranks_hold(LAST, **result.best_params) and set(result.df.status) <= {"ok", "pruned"}
    assert list(result.df.index) == sorted({id for id, _ in train.steps})
    assert all([step for step, _ in curve] == list(range(1, len(curve) + 1)) for curve in result.df.curve)
    assert not saves or len(set(train.steps)) == len(train.steps)


@pytest.mark.parametrize("workers", [1, 4])
@pytest.mark.parametrize("total", range(3000, 3400, 130))
def test_sparse_reports_do_not_overrun_the_budget(workers, total):
    def train(trial, **params):
        for step in range(trial.step + 50, 1001, 50):
            trial.report(step, ranks_hold(step / 50, **params), save=lambda folder: None)
        return bowl(**params)

    result = search(train, steps_per_trial=1000, max_total_steps=total, executor=VirtualExecutor(workers))
    assert total - 1000 < 50 * len(result.curves) == result.total_steps <= total and result.feasible


@pytest.mark.slow
def test_it_screens_where_ranks_hold_and_trains_on_where_they_mislead():
    def runs(curve, **options):
        return [search(Training(curve), max_total_steps=9 * LAST, seed=seed, **options) for seed in range(3)]

    def regret(results):
        return np.median([bowl(**result.best_params) for result in results])

    held, misled = runs(ranks_hold), runs(ranks_mislead)
    assert regret(held) < regret(runs(ranks_hold, method="bayesian"))
    assert min(result.evaluations for result in held) > 2 * 9
    assert np.median([(result.df.status == "ok").sum() for result in misled]) >= 5
    assert max(len(result.belongings.folders.with_states()) for result in held) <= MOST_PAUSED + 1


def test_a_steep_fall_that_all_curves_share_does_not_hide_their_differences():
    results = [search(Training(lambda step, **p: bowl(**p) + 1e4 / step), seed=seed) for seed in range(3)]
    assert np.median([bowl(**result.best_params) for result in results]) < 0.1


def test_a_training_that_diverges_is_no_part_of_the_shared_fall():
    steps, training = np.tile([1, 3, 9], 2), np.repeat([0, 1], 3)
    assert _levelled(np.array([9, 5, 4, 10, 1e9, 1e9]), steps, training)[:4].tolist() == [9, 9, 9, 10]
    assert _levelled(np.array([9, 5, 1e9]), steps[:3], training[:3])[-1] > 1e9


def test_thousands_of_rounds_are_not_screened_after_one():
    def train(trial, **params):
        for step in range(trial.step + 1, 811):
            trial.report(step, ranks_hold(step, **params), save=lambda folder: None)
        return ranks_hold(810, **params)

    assert search(train, steps_per_trial=810, max_total_steps=1300).df.curve.map(len).min() == 10


def test_a_seed_repeats_across_interruptions_and_a_larger_budget_goes_on(tmp_path):
    train, seen = Training(), []
    whole = search(Training())
    train.stop_at = [2, 17, 40, 41, 120]
    options = {"checkpoint": tmp_path, "keep_results": True, "callback": lambda result: seen.append(result.df)}
    while (result := search(train, **options)).stop_reason == "interrupted":
        assert (set(Result.load(tmp_path).df.status) <= {"ok"} and len(Result.load(tmp_path).curves)) or len(
            train.steps
        ) < 4
    for each in result, Result.load(tmp_path):
        assert_same_rows(each, whole)
        assert each.curves.equals(whole.curves) and each.total_steps == whole.total_steps
    assert all(set(df.status) <= {"ok"} for df in seen)
    steps = len(train.steps)
    assert search(train, **options).stop_reason == "budget" and len(train.steps) == steps
    more = search(train, max_total_steps=9 * LAST, **options)
    assert more.total_steps > 8 * LAST and more.best_value <= whole.best_value


def test_a_pause_that_the_driver_has_missed_is_not_trained_past(tmp_path):
    def forgetful(trial, **params):
        try:
            return train(trial, **params)
        finally:
            if trial.id < 3 and once(tmp_path, f"{trial.id} {trial.step}"):
                raise KeyboardInterrupt

    train, options = Training(), {"max_total_steps": 3 * LAST, "keep_results": True}
    while (result := search(forgetful, checkpoint=tmp_path / "run", **options)).stop_reason == "interrupted":
        pass
    assert_same_rows(result, search(Training(), **options))


def test_keep_files_covers_paused_trainings_which_then_start_again(tmp_path):
    def writing(trial, **params):
        assert (trial.dir / "begun").exists() == bool(trial.step)
        (trial.dir / "begun").touch()
        return train(trial, **params)

    train, options = Training(), {"checkpoint": tmp_path, "keep_files": 1, "keep_results": True}
    for total in 3 * LAST, 7 * LAST:
        result = search(writing, max_total_steps=total, **options)
        folders = result.belongings.folders
        assert folders.with_dirs() == {result.best_id} and not folders.with_states()
        assert total - LAST < len(train.steps) == result.total_steps <= total


@in_workers
def test_workers_pause_and_continue(where, shared_ray, tmp_path):
    result = search(Training(), checkpoint=tmp_path, max_total_steps=4 * LAST, **where, workers=2)
    assert 3 * LAST < len(result.curves) <= 4 * LAST and result.evaluations > 5 and result.feasible
    assert Result.load(tmp_path).curves.equals(result.curves)


def test_parallel_workers_stay_busy():
    executor = VirtualExecutor(8, lambda id: 1.0)
    result = search(Training(ranks_mislead), max_total_steps=20 * LAST, executor=executor)
    assert executor.busy / (8 * result.elapsed) > 0.7


@pytest.mark.slow
def test_choices_conditions_limits_failures_and_early_stopping():
    kind, extra = ChoiceParameter("kind", ["a", "b", "c"]), RangeParameter("extra", 0, 1)
    x0, x1 = box(2)
    space = SearchSpace([x0, x1, kind, extra], [Output("size") <= 1, x0 + x1 <= 4], [kind["b"] >> extra])

    def train(trial, x0, x1, kind, extra=1):
        assert x0 + x1 <= 4
        if x1 > 3:
            raise EvaluationFailed
        for step in range(trial.step + 1, 20):
            trial.report(step, bowl(x0, x1) + 5 * extra + 20 / step, save=lambda folder: None)
        return {"value": bowl(x0, x1) + 5 * extra, "size": x0}

    results = [search(train, space, max_total_steps=15 * LAST, seed=seed) for seed in range(3)]
    assert sum(result.best_value < 4 for result in results) >= 2 and all(r.best_params["x0"] <= 1 for r in results)


def test_several_objectives_get_a_front():
    def curve(step, x0, x1):
        return {"a": x0**2 + x1**2 + 9 / step, "b": -((x0 - 2) ** 2) - x1**2 - 9 / step}

    front = search(Training(curve), objectives={"a": "minimize", "b": "maximize"}, max_total_steps=14 * LAST).front
    assert len(front) >= 4 and np.ptp(front.x0) > 1 and abs(front.x1).median() < 0.6


def test_related_runs_hints_and_histories_are_used():
    related = hone_ray.optimize(bowl, box(2), method="random", max_evaluations=40, seed=0, executor="inline")
    for help in (
        {"related": [related]},
        {"initial_points": [{"x0": 2.1, "x1": -1}] * 2},
        {"history": search(Training())},
    ):
        assert bowl(**search(Training(), max_total_steps=2 * LAST, **help).best_params) < 0.5


def test_other_budgets():
    def slow(step, **params):
        time.sleep(0.004)
        return ranks_hold(step, **params)

    def costed(trial, **params):
        for step in range(trial.step + 1, LAST + 1):
            trial.report(step, ranks_hold(step, **params), save=lambda folder: None, cost=step / 2)
        return {"value": bowl(**params), "cost": LAST / 2}

    counted = search(Training(), max_total_steps=None, max_evaluations=12)
    assert counted.evaluations == 12 and counted.feasible and counted.stop_reason == "budget"
    timed = search(Training(slow), max_total_steps=None, max_time=1.5)
    assert timed.feasible and timed.stop_reason == "time" and timed.evaluations > 5
    paid = search(costed, max_total_steps=None, max_total_cost=50)
    assert paid.feasible and 36 < paid.total_cost == paid.df.cost.sum() <= 50
    finite = search(Training(), [RangeParameter(name, 0, 1, integer=True) for name in ("x0", "x1")])
    assert (
        finite.stop_reason == "exhausted"
        and set(finite.df.status) == {"ok"}
        and finite.best_params == {"x0": 1, "x1": 0}
    )


def test_one_dear_training_does_not_end_a_budget_in_cost():
    def train(trial, rounds, x0):
        for step in range(trial.step + 1, LAST + 1):
            trial.report(step, x0**2 + 9 / step, save=lambda folder: None, cost=step * rounds)
        return {"value": x0**2, "cost": LAST * rounds}

    for seed in range(3):
        result = search(train, COSTED, max_total_steps=None, max_total_cost=5000, max_evaluations=25, seed=seed)
        assert result.evaluations > 10 and result.total_cost <= 5000 and result.best_value < 1


def test_under_a_pruner_by_hand_and_with_noise():
    train = Training()
    pruned = search(train, pruner=ASHA(max_step=LAST))
    assert [id for id, _ in train.steps] == sorted(id for id, _ in train.steps) and "pruned" in set(pruned.df.status)
    optimizer = AutoOptimizer(box(2), steps_per_trial=LAST, max_total_steps=7 * LAST)
    while not optimizer.done:
        for trial in optimizer.ask(2):
            optimizer.tell(trial, bowl(**trial.params))
    assert optimizer.result().evaluations == 7
    noisy = search(Training(), noise=True, max_total_steps=12 * LAST)
    assert noisy.table.final.any() and noisy.total_steps <= 12 * LAST


@settings(max_examples=25)
@given(st.sampled_from(["random", "cmaes", "genetic"]), st.integers(1, 4), st.integers(LAST, 300), st.booleans())
def test_any_method_keeps_to_a_budget_in_steps(method, workers, total, prunes):
    train, pruner = Training(saves=False), ASHA(max_step=LAST) if prunes else None
    result = search(train, method=method, max_total_steps=total, executor=VirtualExecutor(workers), pruner=pruner)
    assert total - LAST < len(train.steps) == result.total_steps <= total and result.stop_reason == "budget"


@pytest.mark.parametrize("method", ["random", "cmaes"])
def test_any_method_stops_at_a_budget_in_cost_and_a_failure_costs_too(method, tmp_path):
    def objective(x0, x1):
        if x0 > 3:
            raise EvaluationFailed
        return {"value": bowl(x0, x1), "cost": 2}

    options = {"method": method, "steps_per_trial": None, "max_total_steps": None}
    search(objective, max_total_cost=21, checkpoint=tmp_path, **options)
    result = search(objective, max_total_cost=101, checkpoint=tmp_path, **options)
    assert result.evaluations == 50 and "cost 100/101" in repr(Result.load(tmp_path))
    assert_same_rows(result, search(objective, max_total_cost=101, **options))


def priced(rounds, x0):
    return {"value": (x0 - 2) ** 2 + 1 / rounds, "cost": rounds * np.exp(-x0)}


COSTED = [RangeParameter("rounds", 1, 3000, integer=True, log=True), *box(1)]
PLAIN = {"steps_per_trial": None, "max_total_steps": None}


@pytest.mark.parametrize("workers", [1, 4])
def test_the_default_learns_from_cheap_points_and_keeps_to_a_budget_in_cost(workers):
    options = {"max_total_cost": 600, "callback": lambda result: result.evaluations > 40, **PLAIN}
    # a uniform point costs 5,000 on average
    results = [search(priced, COSTED, seed=seed, executor=VirtualExecutor(workers), **options) for seed in range(4)]
    assert sum(result.total_cost <= 600 and result.best_value < 0.1 for result in results) >= 3


def test_a_cost_that_jumps_beside_the_end_of_a_range_rarely_overruns():
    def dropping(rounds, drop):
        return {"value": 1 / rounds**0.3 + (drop - 0.02) ** 2, "cost": 5 + rounds * (1 + 40 * (drop > 0))}

    space = [COSTED[0], RangeParameter("drop", 0, 1)]
    results = [search(dropping, space, max_total_cost=20_000, max_evaluations=30, seed=n, **PLAIN) for n in range(3)]
    assert max(result.total_cost for result in results) <= 20_000


def test_a_list_of_counts_is_begun_at_its_cheap_end_and_an_even_cost_is_spent_in_full():
    space = [ChoiceParameter("rounds", [1000, 10, 100, 30, 300]), *box(1)]
    assert search(priced, space, max_total_cost=1, **PLAIN).df.rounds[0] == 10
    assert search(lambda x0, x1: {"value": bowl(x0, x1), "cost": 1}, max_total_cost=15.5, **PLAIN).total_cost == 15


def test_a_dear_starting_point_does_not_end_the_run_and_free_evaluations_do(caplog):
    starts = [{"rounds": rounds, "x0": x0} for rounds, x0 in [(10, 0), (3000, 5), (20, 0)]]
    assert search(priced, COSTED, max_total_cost=100, initial_points=starts, max_evaluations=9, **PLAIN).evaluations > 3
    for cost in 0, -1, np.nan, np.inf:
        caplog.clear()
        result = search(lambda x0, x1: {"value": x0, "cost": cost}, method="random", max_total_cost=1, **PLAIN)  # noqa: B023
        assert 200 <= result.evaluations < 999 and "finite, positive" in caplog.text


@pytest.mark.parametrize("method", ["auto", "pbt"])
def test_a_cost_that_only_finished_trainings_return_is_kept_to(method):
    def train(trial, **params):
        for step in range(trial.step + 1, LAST + 1):
            steps.append(step)
            trial.report(step, ranks_hold(step, **params), save=lambda folder: None)
        return {"value": bowl(**params), "cost": LAST}

    steps = []
    result = search(train, method=method, max_total_cost=80)
    assert len(steps) == pytest.approx(result.total_cost) and len(steps) <= 80 and result.feasible


def test_under_max_time_it_starts_nothing_that_would_overrun():
    class Timed(VirtualExecutor):
        def submit(self, chunk):
            seconds.update(zip(chunk.ids.tolist(), chunk.points[:, 0].tolist(), strict=True))
            super().submit(chunk)

    seconds, options = {}, {"max_time": 600, **PLAIN}
    result = search(lambda rounds, x0: (x0 - 2) ** 2 + 50 / rounds, COSTED, executor=Timed(1, seconds.get), **options)
    assert result.stop_reason == "time" and result.evaluations == len(seconds) > 10 and 500 < result.elapsed <= 600


def test_a_budget_that_does_not_bind_changes_nothing_and_one_in_cost_resumes_exactly(tmp_path):
    free = search(priced, COSTED, max_evaluations=15, **PLAIN)
    for ample in {"max_time": 600}, {"max_total_cost": 1e12}:
        assert_same_rows(search(priced, COSTED, max_evaluations=15, **PLAIN, **ample), free)
    options = {"max_total_cost": 300, "max_evaluations": 20, "workers": 3, **PLAIN}
    search(priced, COSTED, checkpoint=tmp_path, callback=lambda result: result.evaluations > 6, **options)
    assert_same_rows(search(priced, COSTED, checkpoint=tmp_path, **options), search(priced, COSTED, **options))


@pytest.mark.parametrize(
    ("objective", "options", "message"),
    [
        (bowl, {}, "must declare `trial`"),
        (Training(), {"max_total_steps": 3}, "less than one training"),
        (lambda trial, **_: trial.report(0, 1.0), {}, "from 1"),
        (lambda trial, **_: trial.report(LAST + 1, 1.0), {}, "beyond steps_per_trial"),
        (lambda trial, **_: 1.0, {"max_total_cost": 1}, "must return a dict with .*'cost'"),
    ],
)
def test_mistakes(objective, options, message):
    with pytest.raises((ValueError, hone_ray.ObjectiveError), match=message):
        search(objective, **options)


@pytest.mark.parametrize("seed", range(3))
def test_the_models_gradient(seed):
    rng = np.random.default_rng(seed)
    steps, training = np.tile([1.0, 4, 20], 4), np.repeat(range(4), 3)
    data = model.Observations(rng.random((4, 3)), rng.normal(size=(4, seed)), training, steps, rng.normal(size=12), 20)
    at = model.first_hyperparameters(3, 3) + rng.normal(0, 0.3, 10)
    losses = [
        [model.CurveModel(data, at + sign * step).evidence()[0] for step in 1e-5 * np.eye(10)] for sign in (1, -1)
    ]
    assert np.allclose(model.CurveModel(data, at).evidence()[1], np.subtract(*losses) / 2e-5, 1e-3, 1e-4)
