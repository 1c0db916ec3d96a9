import contextlib
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hone_ray import ASHA, MedianPruner, ObjectiveError, RangeParameter, Result, optimize
from hone_ray.scheduler.standings import ParetoStage, Stage, Standings, TrialPruner
from tests.support import assert_same_rows, box

X = [RangeParameter("x", 0, 1)]
PRUNERS = [ASHA(max_step=9), MedianPruner()]
both = pytest.mark.parametrize("pruner", PRUNERS, ids=["asha", "median"])


def training(steps=range(1, 10), sign=1):
    def train(trial, x):
        for step in steps:
            trial.report(step, sign * (x + 1 / (1 + step)))
        return sign * (x + 1 / (1 + step))

    return train


def search(objective=None, space=X, **settings):
    settings = {"method": "random", "seed": 0, "max_evaluations": 40, "pruner": PRUNERS[0], **settings}
    return optimize(objective or training(), space, progress=False, **settings)


def judging(pruner):
    """A function of an id, a step and a value. A step that does not rise begins another attempt."""
    standings, attempts = Standings(pruner, {"value": 1.0}), {}

    def should_prune(id, step, value):
        pruning, last = attempts.get(id, (None, math.inf))
        attempts[id] = pruning if step > last else TrialPruner(standings, id), step
        return attempts[id][0].should_prune(0, step, value)

    return should_prune


def last_steps(result, status):
    return {curve[-1][0] for curve in result.df.curve[result.df.status == status]}


def check_pruned_run(result):
    df = result.df
    pruned = df[df.status == "pruned"]
    assert len(pruned) > len(df) / 3
    assert pruned.value.tolist() == [curve[-1][1] for curve in pruned.curve]
    assert max(last_steps(result, "pruned")) < 9
    assert last_steps(result, "ok") == {9}
    assert result.best_params == {"x": df.x.min()}


@both
@pytest.mark.parametrize("maximize", [False, True])
def test_poor_evaluations_stop_and_keep_their_curves(pruner, maximize):
    check_pruned_run(search(training(sign=-1 if maximize else 1), pruner=pruner, maximize=maximize))


def test_local_processes_share_one_pruner():
    check_pruned_run(search(workers=2, executor="processes"))


def test_asha_judges_at_its_rungs_only():
    def train(trial, x):
        for step, value in enumerate(np.random.default_rng(trial.seed).random(244)):
            trial.report(step, value)
        return value

    assert last_steps(search(train, pruner=ASHA(max_step=40, min_step=2), max_evaluations=150), "pruned") == {2, 6, 18}
    assert [ASHA(max_step=1000).stage(step) for step in (0, 1, 2, 3, 242, 243, 1000)] == [None, 0, 0, 1, 4, 5, None]


def test_steps_between_rungs_are_judged_at_the_first_beyond():
    result = search(training([0.5, 2.5, 2.75, 4.5, 7]), max_evaluations=100)
    assert 2.5 in last_steps(result, "pruned") <= {2.5, 4.5}


@pytest.mark.parametrize("pruner", [ASHA(max_step=10), ASHA(max_step=100), MedianPruner(startup=0)], ids=repr)
def test_the_last_step_is_never_pruned(pruner):
    def train(trial, x):
        for step in range(10):
            trial.report(step, x if step == 9 else 1)
        return x

    assert set(search(train, pruner=pruner).df.status) == {"ok"}


@both
def test_a_pruned_row_is_never_the_best_and_reaches_no_threshold(pruner):
    def overfit(trial, x):
        for step in range(1, 10):
            trial.report(step, x + step)
        return x + 9

    result = search(overfit, pruner=pruner, threshold=5)
    assert result.df.value.min() < 5 < 9 < result.best_value
    assert result.stop_reason == "budget"


def test_the_median_pruner_waits_for_its_startup_and_its_min_step():
    starts = [{"x": i / 10} for i in range(8)]
    result = search(pruner=MedianPruner(startup=4, min_step=3), initial_points=starts, max_evaluations=8)
    assert result.df.status.tolist() == ["ok"] * 4 + ["pruned"] * 4
    assert last_steps(result, "pruned") == {3}


def test_the_median_pruner_forgives_one_bad_step():
    should_prune = judging(MedianPruner(startup=0))
    assert not any(should_prune(id, step, 0.5) for id in range(3) for step in range(4))
    assert [should_prune(3, 0, 0.4), should_prune(3, 1, 9.0), should_prune(4, 0, 0.6)] == [False, False, True]


def test_an_evaluation_that_runs_again_counts_once():
    should_prune = judging(ASHA(max_step=9, factor=2))
    assert not any(should_prune(0, step, 0.1) for step in (1, 2, 3))
    assert all(should_prune(1, 1, 0.9) for _ in range(20))
    assert should_prune(2, 1, 0.5)


@given(st.lists(st.integers(0, 20), min_size=1), st.sampled_from(PRUNERS))
def test_the_cutoff_is_that_of_a_sorted_list(costs, pruner):
    stage, pareto = Stage(), ParetoStage()
    for n, cost in enumerate(costs, 1):
        stage.add(cost, pruner)
        pareto.add((cost, 2 * cost), pruner)
        cutoff = sorted(costs[:n])[pruner.places(n) - 1]
        assert not stage.is_behind(cutoff) and stage.is_behind(cutoff + 0.5)
        assert all(pareto.is_behind((each, 2 * each)) == (each > cutoff) for each in costs[:n])


@both
def test_a_judgement_takes_log_n_comparisons(pruner):
    comparisons = []

    class Cost(float):
        def __lt__(self, other):
            comparisons.append(1)
            return float(self) < float(other)

        def __neg__(self):
            return Cost(-float(self))

    stage, n = Stage(), 4096
    for cost in np.random.default_rng(0).random(n):
        comparisons.clear()
        stage.add(Cost(cost), pruner)
        assert len(comparisons) < 6 * math.log2(n)
    assert comparisons


@both
@pytest.mark.parametrize("method", ["random", "cmaes"])
def test_a_seeded_run_resumes_exactly(pruner, method, tmp_path):
    interrupt = []

    def train(trial, x):
        for step, noise in enumerate(np.random.default_rng(trial.seed).random(9), 1):
            try:
                trial.report(step, x + noise / step)
            finally:
                if trial.id in interrupt:
                    raise KeyboardInterrupt
        return x

    whole = search(train, pruner=pruner, method=method)
    for interrupt[:] in ([3], [17]):
        assert search(train, pruner=pruner, method=method, checkpoint=tmp_path).stop_reason == "interrupted"
    interrupt.clear()
    assert_same_rows(search(train, pruner=pruner, method=method, checkpoint=tmp_path), whole)
    assert_same_rows(Result.load(tmp_path), whole)


def test_the_curves_of_a_history_count_from_the_start(tmp_path):
    earlier = search(space=[RangeParameter("x", 0, 0.1)], max_evaluations=12)
    settings = {"history": earlier, "initial_points": {"x": 0.9}}
    assert search(**settings, max_evaluations=1, checkpoint=tmp_path).df.status.iloc[-1] == "pruned"
    assert_same_rows(search(**settings, checkpoint=tmp_path), search(**settings))


def test_the_finals_in_a_history_count_neither_before_nor_after_a_resume(tmp_path):
    settings = {"history": search(noise=True, max_evaluations=20, seed=1), "max_evaluations": 60}
    search(**settings, checkpoint=tmp_path, callback=lambda result: True)
    assert_same_rows(search(**settings, checkpoint=tmp_path), search(**settings))


def test_the_finals_of_a_noisy_run_are_not_pruned():
    def train(trial, x):
        return training()(trial, np.random.default_rng(trial.seed).normal(x))

    assert set(search(train, noise=True, max_evaluations=100).df.status[-10:]) == {"ok"}


@pytest.mark.parametrize("caught", [Exception, BaseException])
def test_an_objective_that_swallows_exceptions_is_still_pruned(caught):
    def train(trial, x):
        with contextlib.suppress(caught):
            return training()(trial, x)
        return -1.0

    check_pruned_run(search(train))


def test_a_diverged_evaluation_fails_at_once():
    result = search(lambda trial, x: training()(trial, x if x < 0.5 else math.nan))
    diverged = result.df[result.df.x >= 0.5]
    assert set(diverged.status) == {"failed"} and set(diverged.curve.map(len)) == {1}


def test_without_a_pruner_curves_are_just_kept():
    assert last_steps(search(pruner=None), "ok") == {9}


@pytest.mark.parametrize(("method", "budget"), [("cmaes", 100), ("genetic", 300), ("bayesian", 30)])
def test_methods_learn_from_pruned_rows(method, budget):
    """A start that beats every later point at the first step has them all pruned, so they are all there is to learn."""

    def train(trial, x0, x1):
        distance = (x0 - 2) ** 2 + (x1 + 1) ** 2
        for step in range(1, 10):
            trial.report(step, distance if trial.id else -1)
        return 100

    settings = {"method": method, "max_evaluations": budget, "pruner": ASHA(max_step=9, factor=1000)}
    tables = [search(train, box(2), seed=seed, **settings).df[1:] for seed in range(3)]
    assert all(set(df.status) == {"pruned"} for df in tables)
    by_chance = 100 / (math.pi * budget)
    assert np.median([df.value.min() for df in tables]) < by_chance / 10


def test_bad_input():
    with pytest.raises(ValueError, match="min_step=9 must be below max_step=3"):
        ASHA(max_step=3, min_step=9)
    with pytest.raises(ValueError, match="factor=1"):
        ASHA(max_step=3, factor=1)
    with pytest.raises(ValueError, match="declares `trial`"):
        search(lambda x: x)
    with pytest.raises(ObjectiveError, match="needs the step first"):
        search(lambda trial, x: [trial.report(1 / step, step) for step in (1, 2)])


@pytest.mark.parametrize("timeout", [None, 100])
def test_ray_workers_share_one_pruner(shared_ray, timeout, tmp_path):
    check_pruned_run(search(executor="ray", timeout=timeout, checkpoint=tmp_path))
    check_pruned_run(Result.load(tmp_path))


@pytest.mark.parametrize("pruner", [ASHA(max_step=9), ASHA(max_step=3), MedianPruner()], ids=repr)
@given(order=st.permutations(range(9)))
def test_evaluations_that_start_together_are_pruned(pruner, order):
    should_prune, running, last = judging(pruner), list(order), int(getattr(pruner, "max_step", 9))
    for step in range(1, last + 1):
        running = [id for id in running if not should_prune(id, step, id + 1 / step)]
    assert 0 in running and len(running) <= (3 if isinstance(pruner, ASHA) else 5)
