"""Adding points to a run and stopping evaluations, through its checkpoint."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from benchmarks.harness.hosts import alive
from benchmarks.harness.virtual_clock import VirtualExecutor
from hone_ray import (
    CheckpointError,
    ChoiceParameter,
    Constraint,
    ObjectiveError,
    Optimizer,
    RandomSearch,
    RangeParameter,
    Result,
    SearchSpace,
    optimize,
    steer,
)
from hone_ray.cli.main import main
from hone_ray.storage import liveness, recorder
from hone_ray.storage.places import locate
from tests.support import assert_same_rows, box, slow, start_script, wait_until

POINT = {"x0": 1.25, "x1": -2.5}


def bowl(x0, x1):
    return (x0 - 1) ** 2 + (x1 + 2) ** 2


def hone_ray(*arguments, status=0):
    outcome = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert outcome.exit_code == status, outcome.output
    return outcome.output


def rows_at(result, point):
    return result.df[(result.df[list(point)] == list(point.values())).all(axis=1)]


@pytest.fixture(params=["folder", "bucket"])
def place(request, tmp_path):
    return tmp_path / "run" if request.param == "folder" else f"local://{tmp_path}/run"


@pytest.fixture
def quick_looks(monkeypatch):
    monkeypatch.setattr(recorder, "_LOOK", 0.01)


@pytest.mark.parametrize("method", ["auto", "random", "cmaes", "genetic", "tempering"])
def test_a_point_waits_for_the_next_driver_and_a_resume_agrees(method, tmp_path):
    def run(folder, budget):
        settings = {"method": method, "seed": 1, "workers": 2, "executor": "inline"}
        return optimize(bowl, box(2), max_evaluations=budget, checkpoint=tmp_path / folder, **settings)

    for folder in "ab":
        run(folder, 6)
        assert steer(tmp_path / folder).add(POINT) == POINT
        assert len(run(folder, 6).df) == 6  # it waits for room in the budget
    run("a", 9)
    resumed, unbroken = run("a", 16), run("b", 16)
    assert_same_rows(resumed, unbroken)
    assert rows_at(resumed, POINT).index.tolist() == [6] and resumed.evaluations == 16
    assert not resumed.df.duplicated(["x0", "x1"]).any()
    assert_same_rows(Result.load(tmp_path / "a"), resumed)


def test_an_added_point_displaces_none_of_a_grid_and_is_evaluated_once(tmp_path):
    space, calls = [RangeParameter("n", 0, 9, integer=True)], []

    def run(**budget):
        return optimize(
            lambda n: calls.append(n) or n, space, method="grid", checkpoint=tmp_path, keep_results=True, **budget
        )

    run(max_evaluations=2)
    for n in 8, 0, 8, 5:
        steer(tmp_path).add({"n": n})
    assert set(run(max_evaluations=4).df["n"]) == {0, 1, 5, 8}
    run()
    assert sorted(calls) == list(range(10))


def test_a_run_with_nothing_left_to_propose_takes_a_point(tmp_path):
    class Origin(Optimizer):
        def run_step(self, batch_size):
            return [] if len(self.history) else [{"x0": 0, "x1": 0}]

    settings = {"method": Origin, "max_evaluations": 9, "checkpoint": tmp_path}
    assert optimize(bowl, box(2), **settings).stop_reason == "converged"
    steer(tmp_path).add({"x0": 1})
    assert optimize(bowl, box(2), **settings).best_params == {"x0": 1, "x1": 0}


def test_the_command_reads_values_and_refuses_what_is_outside_the_space(tmp_path, caplog):
    x, n, depth = RangeParameter("x", 0, 5), RangeParameter("n", 1, 9, integer=True), RangeParameter("depth", 1, 3)
    model = ChoiceParameter("model", ["Tree", None, (1, 2), min])
    rules = [x * n <= 5, Constraint.function(lambda n: n - 7)]
    space = SearchSpace([x, n, model, depth], rules, [model["Tree"] >> depth])

    def run(budget):
        start = {"x": 1, "n": 2, "model": "Tree", "depth": 3}
        return optimize(
            lambda x, **_: (x - 1) ** 2, space, initial_points=start, max_evaluations=budget, checkpoint=tmp_path
        )

    run(1)
    for values, cause in [
        (["x=6"], "outside its range"),
        (["x=3", "n=2"], "breaks the constraint (x * n <= 5)"),
        (["n=2.5"], "whole number"),
        (["x=1,5"], "must be a finite number"),
        (["modle=Tree"], "'model'"),
        (["model=forest"], "not one of its choices"),
        (["model=None", "depth=2"], "switched off"),
        (["x", "=", "1"], "NAME=VALUE"),
        (["x=1", "x=2"], "twice"),
    ]:
        assert cause in hone_ray("add", tmp_path, *values, status=1)
    assert not (tmp_path / "requests").exists()
    assert "evaluated already, as row 0" in hone_ray("add", tmp_path, "x=1")
    assert "No driver is running" in hone_ray("add", tmp_path, "x=2e-1", "model=tree")
    hone_ray("add", tmp_path, "x=0.5", "n=8")  # only the driver has the function that rules it out
    hone_ray("add", tmp_path, "model=(1, 2)", "x=4")
    hone_ray("add", tmp_path, f"model={Result.load(tmp_path).search_space['model'].choices[3]}")
    df = run(4).df
    assert df.loc[1, ["x", "n", "model", "depth"]].tolist() == [0.2, 2, "Tree", 3]
    assert df.loc[2, ["x", "n", "model"]].tolist() == [4, 1, (1, 2)] and df.loc[3, "model"] is min
    assert "A point that was added is left out" in caplog.text


def test_what_cannot_be_stopped_is_refused(tmp_path):
    optimize(bowl, box(2), max_evaluations=2, checkpoint=tmp_path / "run").save(tmp_path / "saved.json")
    assert "already ended" in hone_ray("stop", tmp_path / "run", 1, status=1)
    assert "no evaluation 99" in hone_ray("stop", tmp_path / "run", 99, status=1)
    assert "No driver" in hone_ray("stop", tmp_path / "run")
    assert optimize(bowl, box(2), max_evaluations=4, checkpoint=tmp_path / "run").stop_reason == "budget"
    for path, cause in ("saved.json", "saved result"), (".", "holds no run"):
        with pytest.raises(CheckpointError, match=cause):
            steer(tmp_path / path)


SCRIPT = """
    import os, subprocess, sys, time
    from pathlib import Path
    from hone_ray import RangeParameter, optimize

    def train(x, trial):
        if trial.id == 1:
            child = subprocess.Popen(["sleep", "300"])
            trial.report(1, 7.0, accuracy=0.5)
            Path("child").write_text(str(child.pid))
            try:
                time.sleep(300)
            finally:
                Path("cleaned").touch()
        time.sleep(0.2)
        return x

    space, settings = [RangeParameter("x", 0, 1)], eval(sys.argv[2])
    print(optimize(train, space, method="random", max_evaluations=5000, checkpoint=sys.argv[1], **settings).stop_reason)
"""


@pytest.mark.parametrize(
    ("settings", "url"),
    [
        ({}, ""),
        ({"workers": 2}, "local://"),
        slow({"executor": "ray", "workers": 1}, ""),
        slow({"executor": "ray", "workers": 1, "timeout": 200}, ""),
    ],
    ids=["inline", "processes in a bucket", "ray", "ray with a timeout"],
)
def test_a_live_driver_stops_an_evaluation_adds_a_point_and_ends(settings, url, tmp_path):
    run = f"{url}{tmp_path}/run"
    with start_script(tmp_path, SCRIPT, run, settings) as driver:
        try:
            child = psutil.Process(
                int(wait_until(lambda: (tmp_path / "child").exists() and (tmp_path / "child").read_text()))
            )
            wait_until(lambda: "step 1: 7" in CliRunner().invoke(main, ["status", run]).output)
            assert f":{driver.pid} is alive" in hone_ray("status", run)
            assert "takes that now" in hone_ray("add", run, "x=0.125")
            hone_ray("stop", run, 1)
            wait_until(lambda: 0.125 in Result.load(run).df["x"].tolist() and not alive([child]))
            wait_until(lambda: not os.listdir(tmp_path / "run/requests"))
            assert "asked to stop" in hone_ray("stop", run)
            out, err = driver.communicate(timeout=60)
        finally:
            driver.kill()
    assert (out, driver.returncode) == ("interrupted\n", 0), err
    df = Result.load(run).df
    assert df.loc[1, ["status", "value", "accuracy", "curve"]].tolist() == ["pruned", 7, 0.5, [(1, 7.0)]]
    assert (df["status"].drop(1) == "ok").all() and (df["x"] == 0.125).sum() == 1 and (tmp_path / "cleaned").exists()


def test_a_dead_driver_shows_and_what_it_had_under_way_can_be_stopped(place, tmp_path, monkeypatch):
    with start_script(tmp_path, SCRIPT, place, {}) as driver:
        wait_until(lambda: "step 1: 7" in CliRunner().invoke(main, ["status", str(place)]).output)
        with monkeypatch.context() as elsewhere:
            elsewhere.setattr("socket.gethostname", lambda: "another")
            assert steer(place).is_running
        driver.send_signal(signal.SIGKILL)
    status = hone_ray("status", place)
    assert f":{driver.pid} is dead" in status and "cut off" in status and not steer(place).is_running
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr("socket.gethostname", lambda: "another")
        elsewhere.setattr(liveness, "SILENCE", 0.01)
        assert "is dead" in hone_ray("status", place)
    steer(place).stop(1)
    settings = {"method": "random", "max_evaluations": 4, "checkpoint": place, "keep_results": True}
    df = optimize(lambda x: x, [RangeParameter("x", 0, 1)], **settings).df
    assert df["status"].tolist() == ["ok", "pruned", "ok", "ok"]


def test_a_driver_that_writes_nothing_still_gives_signs_of_life(place, monkeypatch):
    monkeypatch.setattr("hone_ray.storage.recorder.BEAT", 0.01)
    with RandomSearch(box(1)).checkpoint(place) as optimizer:
        optimizer.ask()
        monkeypatch.setattr("socket.gethostname", lambda: "another")
        time.sleep(1)
        first = time.time() - liveness.driver_state(locate(place)[0]).silence
        wait_until(lambda: time.time() - liveness.driver_state(locate(place)[0]).silence > first + 0.3)


def test_stopping_a_run_lets_a_training_save_also_outside_the_main_thread(tmp_path):
    steps, started = [], threading.Event()

    def train(x0, trial):
        for step in range(trial.step + 1, 10**4):
            steps.append(step)
            trial.report(step, x0, save=lambda folder: None)
            started.set()
            if trial.restored:
                return x0
            time.sleep(0.02)

    def run():
        return optimize(train, box(1), max_evaluations=1, checkpoint=tmp_path, keep_results=True)

    with ThreadPoolExecutor() as pool:
        first = pool.submit(run)
        assert started.wait(60)
        steer(tmp_path).stop()
        assert first.result(60).stop_reason == "interrupted"
    assert run().stop_reason == "budget" and steps == list(range(1, len(steps) + 1))


@pytest.mark.parametrize("method", ["auto", "pbt"])
def test_a_paused_training_that_is_stopped_never_goes_on(method, tmp_path):
    def train(x0, trial):
        for step in range(trial.step + 1, 13):
            trial.report(step, x0**2 + 1 / step, save=lambda folder: None)
        return x0**2 + 1 / 12

    def run(**more):
        settings = {"steps_per_trial": 12, "max_total_steps": 120, "seed": 0, "keep_results": True}
        return optimize(train, box(1), method=method, checkpoint=tmp_path, **settings, **more)

    def has_paused(live):
        return any(not each.worker for each in live.trainings.values()) and live.table.results > 3

    paused = run(callback=has_paused).df.query("status == 'pruned'").sort_values("value")
    steer(tmp_path).stop(id := int(paused.index[0]))
    steer(tmp_path).add({"x0": 0.125})
    df = run().df
    assert df.loc[id, "status"] == "pruned" and df.loc[id, "curve"] == paused.loc[id, "curve"]
    assert df.query("x0 == 0.125")["status"].tolist()[:1] == ["ok"]
    assert Result.load(tmp_path).df["status"].equals(df["status"])


def test_a_request_that_outlives_its_answer_is_not_taken_again(tmp_path):
    settings = {"method": "random", "noise": True, "checkpoint": tmp_path, "keep_results": True}
    optimize(bowl, box(2), max_evaluations=1, **settings)
    steer(tmp_path).add({"x0": 5, "x1": 5})
    (tmp_path / "requests" / f"{'0' * 20}-{'0' * 8}.json").write_text("damaged")
    (own := tmp_path / "requests/notes.txt").write_text("mine")
    kept = {file: file.read_bytes() for file in Path(tmp_path, "requests").iterdir()}
    optimize(bowl, box(2), max_evaluations=40, **settings)
    for file, data in kept.items():
        file.write_bytes(data)
    assert len(rows_at(optimize(bowl, box(2), max_evaluations=80, **settings), {"x0": 5, "x1": 5})) == 1
    assert list(own.parent.iterdir()) == [own]


def test_a_stop_does_not_undo_a_result_that_was_stored_during_a_callback(tmp_path, quick_looks):
    optimizer, executor = RandomSearch(box(2), max_evaluations=2), VirtualExecutor(2, lambda id: 1.0 + id)

    def stop_the_second_as_it_ends(live):
        if live.evaluations == 1:
            steer(tmp_path).stop(1)
            executor.inbox.put(executor.wait(0))
            wait_until(lambda: Result.load(tmp_path).evaluations == 2 and optimizer._session.has_requests)

    result = optimizer.optimize(bowl, executor=executor, checkpoint=tmp_path, callback=stop_the_second_as_it_ends)
    assert result.df["status"].tolist() == ["ok", "ok"]
    assert_same_rows(result, Result.load(tmp_path))


@pytest.mark.parametrize("during", ["the control", "its second try"])
def test_a_failed_row_can_be_stopped_while_it_is_being_checked(during, tmp_path, quick_looks):
    calls, slept = [], []

    def objective(x0, x1, trial):
        calls.append(trial.id)
        time.sleep(0.01)
        if calls == [0, 1, 2, 3]:
            raise ConnectionError
        if len(calls) == (5 if during == "the control" else 6):
            steer(tmp_path).stop(3)
            wait_until(lambda: 3 in Result.load(tmp_path).df.index)
            slept.append(time.sleep(20 * (trial.id == 3)))
        return bowl(x0, x1)

    result = optimize(objective, box(2), method="random", max_evaluations=6, checkpoint=tmp_path)
    assert result.df["status"].tolist() == ["ok", "ok", "ok", "pruned", "ok", "ok"]
    assert (calls.count(3), len(slept)) == ((1, 1) if during == "the control" else (2, 0))
    assert_same_rows(result, Result.load(tmp_path))


def test_the_late_success_of_a_stopped_row_is_no_control(tmp_path, quick_looks):
    optimizer = RandomSearch(box(2), max_evaluations=8)

    def stop_the_first(live):
        if live.evaluations == 1:
            steer(tmp_path).stop(0)
            wait_until(lambda: optimizer._session.has_requests)

    executor = VirtualExecutor(2, lambda id: 1.0 if id else 2.5)
    result = optimizer.optimize(
        lambda x0, x1, trial: x0 / (trial.id not in (1, 2)),
        executor=executor,
        checkpoint=tmp_path,
        callback=stop_the_first,
    )
    assert result.df["status"].tolist() == ["pruned", "failed", "failed", *["ok"] * 5]


def test_a_request_is_not_dropped_while_it_is_being_written(tmp_path):
    optimize(bowl, box(2), max_evaluations=1, checkpoint=tmp_path)
    steer(tmp_path).add(POINT)
    (file,) = (tmp_path / "requests").iterdir()
    request = file.read_bytes()
    file.write_bytes(b"")  # as on SFTP, where a file is there before its bytes
    optimize(bowl, box(2), max_evaluations=2, checkpoint=tmp_path)
    assert file.exists()
    file.write_bytes(request)
    assert rows_at(optimize(bowl, box(2), max_evaluations=3, checkpoint=tmp_path), POINT).index.tolist() == [2]


def test_a_training_that_was_given_up_can_start_again_once_a_bug_is_mended(tmp_path):
    def train(x0, trial):
        for step in range(trial.step + 1, 7):
            trial.report(step, x0**2 + 1 / step, save=lambda folder: None)
        return (x0**2 + 1 / 6) / is_mended

    def run(**more):
        settings = {"steps_per_trial": 6, "population": 4, "seed": 0, "keep_results": True}
        return optimize(train, box(1), method="pbt", checkpoint=tmp_path, **settings, **more)

    is_mended = False
    run(callback=lambda live: len(live.df) == 4 and all(len(curve) > 1 for curve in live.df["curve"]))
    steer(tmp_path).stop(0)  # which gives up a paused training, as the default method does with the poorest
    run(callback=lambda live: True)  # which removes its state
    with pytest.raises(ObjectiveError):
        run()
    is_mended = True
    result = run()
    assert result.best_value is not None
    assert_same_rows(result, Result.load(tmp_path))
