"""A machine's failure is never the point's."""

import math
import time
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.harness.virtual_clock import VirtualExecutor, lognormal
from hone_ray import (
    ASHA,
    CheckpointError,
    EvaluationFailed,
    ObjectiveError,
    RandomSearch,
    RangeParameter,
    Result,
    optimize,
)
from hone_ray.catalog import METHODS
from hone_ray.executors.base import FALSE_STARTS, Returned
from hone_ray.session.driver import controls
from tests.support import assert_same_rows, run_script, start_script

SPACE = [RangeParameter(name, -5, 5, step=0.001) for name in ("x0", "x1")]
DEFAULTS = {"method": "random", "max_evaluations": 60, "seed": 0, "executor": "inline"}
FAILURES = {"raises": ConnectionError, "declares": EvaluationFailed, "nan": None}


def search(objective, **settings):
    return optimize(objective, SPACE, **{**DEFAULTS, **settings})


def bowl(x0, x1, context=None):
    return x0**2 + x1**2


def with_outage(first, length, failure="raises", objective=bowl):
    """The calls from number `first` on fail, `length` of them. `calls` and `length` can be read and changed."""

    def flaky(x0, x1, context=None):
        flaky.calls += 1
        if first <= flaky.calls < first + flaky.length:
            if FAILURES[failure]:
                raise FAILURES[failure]("no licence")
            return math.nan
        return objective(x0, x1)

    flaky.calls, flaky.length = 0, length
    return flaky


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(controls, "_PAUSES", (1e-4, 1e-3))


@pytest.mark.parametrize("failure", FAILURES)
@pytest.mark.parametrize("method", METHODS)
def test_an_outage_costs_no_row_and_no_budget(method, failure, tmp_path):
    settings = {"method": method, "max_evaluations": 40}
    settings |= {"contexts": [0.0, 1.0]} if METHODS[method].method_class.contextual else {}
    seen = []
    result = search(with_outage(12, 15, failure), checkpoint=tmp_path, callback=seen.append, **settings)
    assert list(result.df.status) == ["ok"] * 40 and seen[-1].best_value == result.best_value
    assert_same_rows(result, Result.load(tmp_path))
    if failure == "raises" or method == "random":  # the method never heard of it
        assert_same_rows(result, search(bowl, **settings))
    (tmp_path / "snapshot.json").unlink(missing_ok=True)
    assert search(with_outage(0, 0), checkpoint=tmp_path, **settings | {"max_evaluations": 45}).evaluations == 45


@given(
    st.integers(1, 70),
    st.integers(15, 60),
    st.sampled_from([1, 4, 16]),
    st.sampled_from(["random", "cmaes", "genetic"]),
)
def test_an_outage_at_any_moment_blames_no_point(first, length, workers, method):
    executor = VirtualExecutor(workers, lognormal(0.01, 1))
    result = search(with_outage(first + workers, length), executor=executor, method=method, max_evaluations=100)
    assert list(result.df.status) == ["ok"] * 100


def test_an_outage_in_the_last_rows_or_the_first():
    for objective in with_outage(56, 5, "nan"), with_outage(60, 1), with_outage(1, 6):
        assert_same_rows(search(objective), search(bowl))


def test_a_lasting_outage_raises_and_the_run_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(controls, "_PATIENCE", (0.3, 1))
    objective, began = with_outage(16, math.inf, "nan"), time.monotonic()
    with pytest.raises(ObjectiveError, match=r"(?s)even a point that had succeeded.*nan.*No point is blamed"):
        search(objective, checkpoint=tmp_path)
    assert time.monotonic() - began > 0.3 and list(Result.load(tmp_path).df.status) == ["ok"] * 15
    objective.length = 0
    assert_same_rows(search(objective, checkpoint=tmp_path), search(bowl))


def test_the_wait_is_about_as_long_as_the_run_had_worked(monkeypatch):
    monkeypatch.setattr(controls, "_PAUSES", (0.05, 60))
    for rows, waited in (2, 10), (300, 300), (8000, 3600):
        executor = VirtualExecutor(1, lambda id: 1.0)
        with pytest.raises(ObjectiveError):
            search(with_outage(rows, math.inf), executor=executor, max_evaluations=10_000)
        assert waited < executor.clock() - rows < 1.2 * waited + 5


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
@pytest.mark.parametrize("failure", FAILURES)
def test_a_bad_region_stays_failed_and_costs_few_checks(failure, share):
    calls = Counter()

    def objective(x0, x1, trial):
        calls[trial.id] += 1
        return with_outage(1, x0 > 5 - 10 * share, failure)(x0, x1)

    df = search(objective, max_evaluations=2000, initial_points={"x0": -5, "x1": 0}).df
    assert ((df.status == "failed") == (df.x0 > 5 - 10 * share)).all()
    assert calls.total() - 2000 <= 6 + 50 * share  # the number of checks grows with the longest streak


def test_an_outage_is_told_from_a_bad_region_in_the_same_run():
    def objective(x0, x1):
        return bowl(x0, x1) / (x0 < 2)

    assert_same_rows(search(with_outage(30, 15, objective=objective)), search(objective))


@pytest.mark.parametrize("last", [0, 2, 3, 5])
def test_an_objective_that_cannot_run_twice_is_no_outage(last, tmp_path):
    def objective(x0, x1, trial):
        (tmp_path / str(trial.id)).mkdir()
        return x0 / (x0 < 2 and trial.id < 60 - last)

    df = search(objective).df
    assert set(df.error.dropna()) == {"ZeroDivisionError: float division by zero"} and len(df) == 60


@pytest.mark.parametrize("executor", ["processes", "ray"])
@pytest.mark.parametrize("timeout", [None, 100])
@pytest.mark.parametrize("poison", [False, True], ids=["by chance", "by a point"])
@pytest.mark.slow
def test_a_broken_worker_is_replaced(executor, timeout, poison, tmp_path, shared_ray):
    state = {"broken": False}

    def objective(x0, x1, trial):
        time.sleep(0.01 * (not state["broken"]))
        if trial.id == 12 and (poison or not (tmp_path / "once").exists()):
            (tmp_path / "once").touch()
            state["broken"] = True
        if state["broken"]:
            raise RuntimeError("CUDA error: device-side assert triggered")
        return x0

    df = search(objective, executor=executor, workers=2, timeout=timeout).df
    assert df.index[df.status != "ok"].tolist() == [12] * poison and len(df) == 60


@pytest.mark.parametrize("bad", range(4))
def test_a_gpu_that_stays_broken_fails_no_row(bad):
    executor = VirtualExecutor(4)
    result = search(lambda x0, x1: bowl(x0, x1) / (executor.place != bad), executor=executor, repeatable=False)
    assert list(result.df.status) == ["ok"] * 60 and executor.clock() < 1.5 * 60 / 3 * 1.14


def test_timeouts_in_an_outage(tmp_path):
    def objective(x0, x1, trial):
        with open(tmp_path / "calls", "ab") as calls:
            calls.write(b".")
            time.sleep(60 * (5 < calls.tell() <= 14))
        return x0

    assert (
        list(search(objective, executor="processes", workers=2, timeout=0.5, max_evaluations=20).df.status)
        == ["ok"] * 20
    )


def test_a_bug_after_the_training_loop_raises_early_and_resumes(tmp_path):
    def train(x0, x1, trial):
        for step in range(1, 10):
            trial.report(step, bowl(x0, x1))
        return bowl(x0, x1) / mended

    settings, mended = {"pruner": ASHA(max_step=9), "max_evaluations": 300, "checkpoint": tmp_path}, 0
    with pytest.raises(ObjectiveError, match=r"(?s)were pruned, and none has succeeded.*ZeroDivisionError") as raised:
        search(train, **settings)
    assert sum(map(int, str(raised.value).split()[0:4:3])) < 30
    mended = 1
    assert_same_rows(search(train, **settings), search(train, **settings | {"checkpoint": None}))


def test_a_max_time_that_leaves_nothing_raises():
    with pytest.raises(ObjectiveError, match="max_time=0.5 ran out.*The 2 that were under way were dropped"):
        search(lambda x0, x1: time.sleep(60), max_time=0.5, workers=2, executor="processes")


@pytest.mark.parametrize(("seconds", "killer"), [(0, 700), (0.01, 7)])
def test_a_point_that_kills_an_inline_run_becomes_a_crashed_row(seconds, killer, tmp_path):
    source = f"""
        import os, time, hone_ray

        def objective(i):
            time.sleep({seconds})
            return os.kill(os.getpid(), 9) if i == {killer} else i

        space = [hone_ray.RangeParameter("i", 1, {2 * killer}, integer=True)]
        hone_ray.optimize(objective, space, method="grid", seed=0, checkpoint="run")
    """
    for _ in range(3):
        run_script(tmp_path, source, status=-9)
    driver = start_script(tmp_path, source)
    assert f"{{'i': {killer}}}. It is a crashed row" in driver.communicate()[1] and driver.returncode == 0
    df = Result.load(tmp_path / "run").df
    assert df[df.status != "ok"][["i", "status"]].values.tolist() == [[killer, "crashed"]] and len(df) == 2 * killer


@pytest.mark.slow
def test_points_that_break_their_worker_fail_alone():
    state = {"broken": False}

    def objective(x0, x1):
        state["broken"] |= x0 > 2
        return x0 / (not state["broken"])

    df = search(objective, executor="processes", workers=2).df
    assert ((df.status == "failed") == (df.x0 > 2)).all()


def test_an_outage_whose_error_changes():
    def objective(x0, x1):
        calls.append(x0)
        if 20 <= len(calls) < 35:
            raise ConnectionResetError if len(calls) == 20 else ConnectionRefusedError
        return bowl(x0, x1)

    calls = []
    assert_same_rows(search(objective), search(bowl))


def losing_probes(times):
    """An executor that loses each probe so many times, as with its node, and a count of the tries of each."""
    tries = Counter()

    def fault(chunk):
        if chunk.together:
            tries[chunk] += 1
            return Returned(chunk) if tries[chunk] <= times else None

    return VirtualExecutor(2, fault=fault), tries


@pytest.mark.parametrize(("losses", "failed"), [(FALSE_STARTS - 1, 0), (math.inf, 1)])
def test_a_check_that_is_lost_is_sent_again_but_not_for_ever(losses, failed):
    executor, tries = losing_probes(losses)
    df = search(with_outage(12, 1), executor=executor).df
    assert (df.status != "ok").sum() == failed and len(df) == 60 and set(tries.values()) == {FALSE_STARTS}


def test_the_check_at_a_resume_is_sent_again_if_it_is_lost(tmp_path):
    def objective(x0, x1):
        return bowl(x0, x1) + offset

    offset = 0
    search(objective, checkpoint=tmp_path)
    offset, (executor, tries) = 1, losing_probes(2)
    with pytest.raises(CheckpointError, match="its point now gives"):
        search(objective, checkpoint=tmp_path, executor=executor)
    assert set(tries.values()) == {3}


def test_the_control_is_a_point_that_the_objective_has_evaluated(monkeypatch):
    monkeypatch.setattr(controls, "_PATIENCE", (0.1, 0.1))
    optimizer = RandomSearch(SPACE, max_evaluations=20, seed=0)
    optimizer.tell({"x0": 4.0, "x1": 0.0}, 99.0)  # measured by hand, where the objective raises
    df = optimizer.optimize(lambda x0, x1, trial: bowl(x0, x1) / (trial.id not in (0, 9))).df
    assert df.index[df.status != "ok"].tolist() == [9] and len(df) == 20


def test_an_objective_may_prune_itself_in_a_check(tmp_path):
    seen, calls = set(), []

    def objective(x0, x1, trial):
        calls.append(trial.id)
        if 12 <= len(calls) < 20:
            raise ConnectionError
        if trial.id in seen:  # as one does that must beat the best so far
            trial.prune()
        seen.add(trial.id)
        return bowl(x0, x1)

    assert_same_rows(search(objective, checkpoint=tmp_path), search(bowl))
    assert_same_rows(search(objective, checkpoint=tmp_path, max_evaluations=70), search(bowl, max_evaluations=70))


def test_a_failed_row_that_prunes_itself_on_its_second_try_is_pruned():
    def objective(x0, x1, trial):
        return trial.prune() if trial.id == 11 else bowl(x0, x1)

    def flaky(x0, x1, trial):
        outage(x0, x1)
        return objective(x0, x1, trial)

    outage = with_outage(12, 1)
    assert_same_rows(search(flaky), search(objective))
