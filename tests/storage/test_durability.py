"""Torn and damaged files, full disks, a second driver and live readers."""

import os
import shutil
import time

import pytest

from benchmarks.harness.virtual_clock import VirtualExecutor, lognormal
from hone_ray import CMAES, CheckpointError, Result, optimize
from tests.storage.journals import records_in
from tests.support import assert_same_rows, box, run_script, start_script, wait_until


def bowl(**params):
    return sum(value**2 for value in params.values())


def search(folder, budget=30, **options):
    """A record for each row."""
    options = {"method": "cmaes", "seed": 0, "callback": lambda result: False, **options}
    return optimize(bowl, box(2), max_evaluations=budget, checkpoint=folder, **options)


def test_r4_the_journal_cut_at_any_byte_of_its_last_records(tmp_path):
    unbroken = search(None, 12)
    search(tmp_path / "whole", 10)
    journal = (tmp_path / "whole/journal-000001.jsonl").read_bytes()
    tail = len(b"".join(journal.splitlines(keepends=True)[-2:]))
    for cut in range(1, tail + 1):
        (tmp_path / "whole/journal-000001.jsonl").write_bytes(journal[:-cut])
        assert Result.load(tmp_path / "whole").evaluations >= 9
        if cut % 97 == 1:
            assert_same_rows(search(shutil.copytree(tmp_path / "whole", tmp_path / str(cut)), 12), unbroken)


@pytest.mark.parametrize("damage", [lambda line: line.replace(b"0", b"1"), lambda line: b"", lambda line: 2 * line])
@pytest.mark.parametrize("every", [5, 1000])
def test_r4_damage_further_up_names_the_place(damage, every, tmp_path, monkeypatch):
    monkeypatch.setattr("hone_ray.storage.recorder.DIGEST_EVERY", every)
    search(tmp_path)
    journal = tmp_path / "journal-000001.jsonl"
    lines = journal.read_bytes().splitlines(keepends=True)
    journal.write_bytes(b"".join([*lines[:8], damage(lines[8]), *lines[9:]]))
    for opening in (Result.load, search):
        with pytest.raises(CheckpointError, match=r"Line (9|10) of .*journal-000001"):
            opening(tmp_path)


@pytest.mark.parametrize("snapshot", ["whole", "old", "missing", "torn", "empty"])
def test_digests_and_snapshots_are_only_short_cuts(snapshot, tmp_path, monkeypatch):
    monkeypatch.setattr("hone_ray.storage.recorder.DIGEST_EVERY", 7)
    path, kept = tmp_path / "snapshot.json", []
    for budget in (25, 60, 100):
        result = search(tmp_path, budget, executor=VirtualExecutor(3, lognormal(1, 1, budget)))
        assert_same_rows(result, Result.load(tmp_path))
        kept.append(path.read_bytes())
        path.write_bytes({"old": kept[0], "torn": kept[-1][:-9], "empty": b""}.get(snapshot, kept[-1]))
        if snapshot == "missing":
            path.unlink()
    assert_same_rows(result, search(None, 100, workers=3, executor="inline"))
    assert 2 * len(records_in(tmp_path)) < len(records_in(tmp_path, in_full_from=0))


@pytest.mark.parametrize("executor", ["inline", "processes"])
def test_a_full_disk_stops_the_run_at_once(executor, tmp_path):
    source = """
        import resource, signal, sys, hone_ray

        def fill(result):
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, -1))

        optimizer = hone_ray.RandomSearch([hone_ray.RangeParameter("x", 0, 1)], max_time=150)
        try:
            inline = sys.argv[1] == "inline" and not fill(None)
            options = {} if inline else {"workers": 1, "callback": fill}
            optimizer.optimize(lambda x: x, executor=sys.argv[1], checkpoint="run", **options)
        except hone_ray.CheckpointError as error:
            print(optimizer.result().elapsed < 30, error)
    """
    assert run_script(tmp_path, source, executor)[0].startswith("True Cannot write to the checkpoint")
    assert Result.load(tmp_path / "run").stop_reason is None


def test_a_second_driver_is_refused_but_a_dead_ones_fork_is_no_obstacle(tmp_path):
    source = """
        import os, sys, hone_ray

        with hone_ray.CMAES([hone_ray.RangeParameter(f"x{i}", -5, 5) for i in (0, 1)], seed=0).checkpoint("run"):
            if not os.fork():  # the fork shares the lock until it first runs, so it is the one to say when
                print(flush=True)
            sys.stdin.read()
            os._exit(0)
    """
    driver = start_script(tmp_path, source, stdin=-1)
    driver.stdout.readline()
    with pytest.raises(CheckpointError, match="Another driver"):
        search(tmp_path / "run")
    driver.kill()
    driver.wait()
    assert search(tmp_path / "run").evaluations == 30
    with CMAES(box(2), seed=0).checkpoint(tmp_path / "run"), pytest.raises(CheckpointError, match="Another driver"):
        search(tmp_path / "run")
    driver.communicate()


def test_a_reader_follows_a_live_run_across_segments(tmp_path):
    source = """
        import hone_ray
        for budget in range(20, 801, 20):
            if budget % 200 == 0:
                input()  # until the reader has seen this much
            space = [hone_ray.RangeParameter("x", 0, 1)]
            options = dict(method="random", checkpoint="run", callback=lambda result: False)
            hone_ray.optimize(lambda x: x, space, max_evaluations=budget, **options)
    """
    driver, seen = start_script(tmp_path, source, stdin=-1), [0]
    wait_until((tmp_path / "run/journal-000002.jsonl").exists)
    for stage in 180, 380, 580, 780:
        while seen[-1] < stage and driver.poll() is None:
            seen.append(Result.load(tmp_path / "run").evaluations)
        print(file=driver.stdin, flush=True)
    driver.communicate()
    assert driver.returncode == 0 and seen == sorted(seen) and {180, 380, 580, 780} <= set(seen)


def test_results_that_arrive_during_a_callback_are_saved(tmp_path):
    def slow(result):
        if (seen := result.evaluations) == 1:
            (tmp_path / "go").touch()
            wait_until(lambda: Result.load(tmp_path / "run").evaluations > 1)
            assert result.evaluations == seen

    def objective(x0, trial):
        while trial.id and not (tmp_path / "go").exists():
            time.sleep(0.01)
        return {"value": x0, "pid": os.getpid()}

    options = {"method": "random", "executor": "processes", "workers": 2, "checkpoint": tmp_path / "run"}
    result = optimize(objective, box(1), max_evaluations=9, callback=slow, **options)
    assert result.df.equals(Result.load(tmp_path / "run").df)


def test_p4_few_files_all_in_the_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    optimize(bowl, box(60), method="random", max_evaluations=10_000, checkpoint="run")
    assert os.listdir() == ["run"] and len(os.listdir("run")) < 10


def test_a_file_that_never_was_a_run_is_called_that(tmp_path):
    (tmp_path / "rows.csv").write_text("x,value\n1,2\n")
    with pytest.raises(CheckpointError, match="rows.csv is not a stored run"):
        Result.load(tmp_path / "rows.csv")
