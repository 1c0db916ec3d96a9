"""A folder that is changed under a live run, and one that holds a user's own files."""

import errno
import os
import random
import re
import shutil

import pytest

from benchmarks.harness.virtual_clock import VirtualExecutor
from hone_ray import CMAES, CheckpointError, Result, optimize
from tests.storage.journals import segments
from tests.support import assert_same_rows, box, run_script, wait_until

METHODS = [{"method": "cmaes"}, {"method": "random"}, {"method": "genetic", "islands": 2, "population_size": 4}]


def bowl(x0, x1):
    return x0**2 + x1**2


def search(folder, budget=40, **options):
    options = {"method": "cmaes", "seed": 0, **options}
    return optimize(bowl, box(2), max_evaluations=budget, checkpoint=folder, **options)


def at(evaluations, action):
    def callback(result):
        if result.evaluations == evaluations:
            action()

    return callback


def stored(folder):
    try:
        return Result.load(folder).evaluations
    except (CheckpointError, FileNotFoundError):
        return 0


def remove(folder):
    """In one step, so that the driver cannot write between the removal of two files."""
    shutil.rmtree(folder.rename(folder.with_name("removed")))


def put_back_a_copy(folder):
    copy = shutil.copytree(folder, folder.with_name("copy"), ignore=shutil.ignore_patterns("*.draft"))
    for segment in segments(copy):
        segment.replace(folder / segment.name)


MISHAPS = {
    "removed": remove,
    "emptied": lambda folder: [file.unlink() for file in folder.glob("[!.]*")],
    "first segment deleted": lambda folder: segments(folder)[0].unlink(),
    "own segment deleted": lambda folder: segments(folder)[-1].unlink(),
    "own segment cut": lambda folder: os.truncate(segments(folder)[-1], 500),
    "own segment emptied": lambda folder: os.truncate(segments(folder)[-1], 0),
    "replaced by a copy": put_back_a_copy,
}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_the_run_is_stored_again_and_resumes_exactly(mishap, tmp_path, caplog):
    folder = tmp_path / "run"
    search(folder, 10)
    result = search(folder, 30, callback=at(20, lambda: MISHAPS[mishap](folder)))
    assert result.df.equals(Result.load(folder).df) and "stored there again" in caplog.text
    (folder / "snapshot.json").unlink(missing_ok=True)
    assert_same_rows(search(folder), search(None))
    assert "starts again" not in caplog.text


@pytest.mark.parametrize("seed", range(12))
def test_mishaps_snapshots_digests_and_resumes_in_any_order(seed, tmp_path, monkeypatch, caplog):
    rng, folder = random.Random(seed), tmp_path / "run"
    monkeypatch.setattr("hone_ray.storage.recorder.DIGEST_EVERY", 4)
    monkeypatch.setattr("hone_ray.storage.recorder._SNAPSHOT", 0.0)
    settings = {**rng.choice(METHODS), "history": rng.choice([None, [{"x0": 1, "x1": 2, "value": 5}]])}
    for budget in sorted(rng.sample(range(5, 100), 4)):
        lose = at(rng.randint(budget - 10, budget), lambda: remove(folder))
        result = search(folder, budget, callback=lose, executor=VirtualExecutor(2), **settings)
        assert result.df.equals(Result.load(folder).df)
        if rng.random() < 0.5:
            (folder / "snapshot.json").unlink(missing_ok=True)
    assert_same_rows(result, search(None, budget, executor=VirtualExecutor(2), **settings))
    assert "starts again" not in caplog.text


def test_a_driver_that_waits_stores_the_run_again_and_may_then_be_killed(tmp_path, caplog):
    source = """
        import os, shutil, time, hone_ray

        def bowl(x0, x1):
            return x0**2 + x1**2

        def lose(result):
            if result.evaluations == 20:
                shutil.move("run", "moved")
                while not os.path.exists("run/lock"):
                    time.sleep(0.01)
                os.kill(os.getpid(), 9)

        space = [hone_ray.RangeParameter(f"x{i}", -5, 5) for i in (0, 1)]
        hone_ray.optimize(bowl, space, method="cmaes", seed=0, max_evaluations=40, checkpoint="run", callback=lose)
    """
    run_script(tmp_path, source, status=-9)
    assert stored(tmp_path / "run") == 20
    assert_same_rows(search(tmp_path / "run"), search(None))
    assert "starts again" not in caplog.text


def test_results_that_arrived_during_a_callback_are_stored_again_too(tmp_path):
    folder = tmp_path / "run"

    def objective(x0, trial):
        wait_until(lambda: not trial.id or (tmp_path / "go").exists())
        return x0

    def lose():
        (tmp_path / "go").touch()
        wait_until(lambda: stored(folder) > 1)
        remove(folder)
        wait_until(lambda: stored(folder) > 1)

    options = {"method": "random", "executor": "processes", "workers": 2, "checkpoint": folder}
    result = optimize(objective, box(1), max_evaluations=9, callback=at(1, lose), **options)
    assert result.df.equals(Result.load(folder).df)


@pytest.mark.parametrize("more", [0, 3])
def test_ask_and_tell_lose_nothing(more, tmp_path):
    with CMAES(box(2)).checkpoint(tmp_path / "run") as first:
        first.tell(first.ask(5)[0], 1.0)
    with CMAES(box(2)).checkpoint(tmp_path / "run") as second:
        remove(tmp_path / "run")
        for trial in second.pending[:more]:
            second.tell(trial, 2.0)
    with CMAES(box(2)).checkpoint(tmp_path / "run") as third:
        assert third.result().evaluations == 1 + more and len(third.pending) == 4 - more


def test_a_segment_that_another_host_removed_from_nfs(tmp_path, monkeypatch):
    def stale_once_removed(call):
        def checked(file, *arguments):
            if os.fstat(file).st_ino == removed:
                raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
            return call(file, *arguments)

        return checked

    with CMAES(box(2)).checkpoint(tmp_path / "run") as optimizer:
        (trial,) = optimizer.ask()
        removed = segments(tmp_path / "run")[0].rename(tmp_path / "removed").stat().st_ino
        for name in "write", "fsync":
            monkeypatch.setattr(os, name, stale_once_removed(getattr(os, name)))
        optimizer.tell(trial, 1.0)
    assert Result.load(tmp_path / "run").best_value == 1


def test_a_run_whose_folder_now_holds_another_is_put_aside(tmp_path):
    folder, other = tmp_path / "run", search(tmp_path / "other", 15, seed=1)
    swap = at(20, lambda: (tmp_path / "other/journal-000001.jsonl").replace(folder / "journal-000001.jsonl"))
    with pytest.raises(CheckpointError, match="holds another driver's journal") as caught:
        search(folder, callback=swap)
    aside = re.search(r"whole in (.*);", str(caught.value))[1]
    assert stored(aside) >= 20 and other.df.equals(Result.load(folder).df)
    assert_same_rows(search(aside), search(None))


def test_a_run_that_cannot_be_stored_again_says_so(tmp_path):
    optimizer = CMAES(box(2))
    refusal = pytest.raises(CheckpointError, match="cannot be stored again.*only in this process")
    with refusal, optimizer.checkpoint(tmp_path / "run"):
        optimizer.tell(optimizer.ask()[0], 1.0)
        with optimizer._session._lock:  # or the folder might be back before the file takes its place
            remove(tmp_path / "run")
            (tmp_path / "run").write_text("mine")
    assert optimizer.result().best_value == 1 and (tmp_path / "run").read_text() == "mine"


@pytest.mark.parametrize("text", ['{"mine": 1}\n', "", None])
def test_a_users_own_files_are_left_alone(text, tmp_path):
    own = [tmp_path / name for name in ("snapshot.json", "snapshot.1.json", "lock", ".snapshot.json.draft", ".a.draft")]
    for path in own:
        path.mkdir() if text is None else path.write_text(text)
    search(tmp_path, 20).save(tmp_path / "a")
    assert_same_rows(search(tmp_path), search(None))
    assert all(path.is_dir() if text is None else path.read_text() == text for path in own)
    assert [path.name for path in tmp_path.glob("snapshot.[2-9].json")] == ["snapshot.2.json"]


def test_a_result_saved_in_place_of_the_snapshot_is_left_alone(tmp_path):
    search(tmp_path, 20).save(tmp_path / "snapshot.json")
    assert search(tmp_path).evaluations == 40 and stored(tmp_path / "snapshot.json") == 20
