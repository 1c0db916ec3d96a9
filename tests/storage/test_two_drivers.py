"""Two drivers on one folder, with and without a lock that works, and a driver's forks."""

import contextlib
import errno
import fcntl
import itertools
import math
import os
import random
import signal
import socket
import stat

import pytest

from hone_ray import CMAES, CheckpointError, Result, optimize
from hone_ray.storage import files
from hone_ray.storage.store import Folder
from hone_ray.storage.writer import Writer
from tests.storage.journals import records_in, segments
from tests.support import assert_same_rows, box, run_script, start_script, wait_until


def bowl(x0, x1):
    return x0**2 + x1**2


def search(folder, budget=30, space=None, **options):
    return optimize(bowl, space or box(2), method="cmaes", seed=0, max_evaluations=budget, checkpoint=folder, **options)


def tell(optimizer, n):
    for _ in range(n):
        (trial,) = optimizer.ask()
        optimizer.tell(trial, bowl(**trial.params))


def failing(number):
    def call(*arguments):
        raise OSError(number, os.strerror(number))

    return call


@pytest.fixture
def many_hosts(monkeypatch):
    """Each driver seems to have a host of its own, and locks are local to each host."""
    names = map("host{}".format, itertools.count())
    monkeypatch.setattr(fcntl, "flock", lambda *arguments: None)
    monkeypatch.setattr(socket, "gethostname", names.__next__)
    monkeypatch.setattr("hone_ray.storage.recorder._SNAPSHOT", math.inf)  # a timed write would show that a driver lives


@pytest.mark.parametrize("lock", [errno.ENOSYS, errno.ENOLCK, 524, "local", "deleted"])
def test_without_a_lock_a_driver_on_the_same_host_is_still_refused(lock, tmp_path, monkeypatch):
    if lock != "deleted":
        monkeypatch.setattr(fcntl, "flock", (lambda *arguments: None) if lock == "local" else failing(lock))
    with CMAES(box(2), seed=0).checkpoint(tmp_path) as first:
        tell(first, 5)
        if lock == "deleted":
            (tmp_path / "lock").unlink()
        with pytest.raises(CheckpointError, match=f"Another driver is running.*process {os.getpid()}"):
            search(tmp_path)
        tell(first, 5)
    assert search(tmp_path).df.head(10).equals(first.result().df)


def test_a_folder_that_cannot_be_synced(tmp_path, monkeypatch):
    fsync = os.fsync
    monkeypatch.setattr(
        os, "fsync", lambda f: (failing(errno.EINVAL) if stat.S_ISDIR(os.stat(f).st_mode) else fsync)(f)
    )
    search(tmp_path, 10)
    assert_same_rows(search(tmp_path), search(None))


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGCONT])
def test_a_dead_or_frozen_driver_on_another_host_is_taken_over(fate, tmp_path):
    source = """
        import fcntl, os, signal, socket, hone_ray

        fcntl.flock, socket.gethostname = lambda *arguments: None, lambda: "elsewhere"
        space = [hone_ray.RangeParameter(f"x{i}", -5, 5) for i in (0, 1)]
        with hone_ray.CMAES(space, seed=0).checkpoint("run") as optimizer:
            for number in range(50):
                if number == 12:
                    os.kill(os.getpid(), signal.SIGSTOP)
                (trial,) = optimizer.ask()
                optimizer.tell(trial, -1.0 if number >= 12 else 100.0)
    """
    first = start_script(tmp_path, source)
    os.waitpid(first.pid, os.WUNTRACED)
    if fate == signal.SIGKILL:
        first.kill()
    second = search(tmp_path / "run")
    first.send_signal(fate)
    error = first.communicate()[1]
    assert fate == signal.SIGKILL or (first.returncode == 1 and "Another driver has taken over" in error)
    assert (second.df.value == 100).sum() == 12 and second.df.equals(Result.load(tmp_path / "run").df)
    assert search(tmp_path / "run", 40).best_value >= 0


def test_the_earlier_optimize_stops_and_the_seed_still_repeats(many_hosts, tmp_path):
    def rival(result):
        if result.evaluations == 9:
            search(tmp_path, 20)

    with pytest.raises(CheckpointError, match="has taken over"):
        search(tmp_path, callback=rival)
    assert Result.load(tmp_path).evaluations == 20
    assert_same_rows(search(tmp_path), search(None))


def test_a_driver_takes_over_before_its_first_evaluation(many_hosts, tmp_path):
    def objective(x0, x1):
        return len(segments(tmp_path))

    with pytest.raises(CheckpointError, match="has taken over"), CMAES(box(2)).checkpoint(tmp_path) as first:
        first.ask(3)
        second = optimize(objective, box(2), method="cmaes", max_evaluations=3, checkpoint=tmp_path)
    assert list(second.df.value) == [2, 2, 2]


def test_what_was_told_after_the_second_driver_read_the_folder_is_not_lost(many_hosts, tmp_path):
    with CMAES(box(2), seed=0).checkpoint(tmp_path) as first:
        tell(first, 3)
        with pytest.raises(CheckpointError, match="has written"), CMAES(box(2), seed=0).checkpoint(tmp_path) as second:
            tell(first, 3)
            second.ask()
        tell(first, 3)
    assert Result.load(tmp_path).evaluations == 9


def test_a_script_that_is_refused_does_not_stop_the_run(many_hosts, tmp_path):
    def rivals(result):
        if result.evaluations == 9:
            with pytest.raises(CheckpointError, match="a different run"):
                search(tmp_path, space=box(2, high=4))
            with pytest.raises(CheckpointError, match="another objective"):
                optimize(lambda x0, x1: 0, box(2), method="cmaes", seed=0, max_evaluations=30, checkpoint=tmp_path)

    assert search(tmp_path, callback=rivals).evaluations == Result.load(tmp_path).evaluations == 30


@pytest.mark.parametrize("seed", range(30))
def test_whatever_drivers_do_in_turn_readers_see_what_the_latest_one_sees(seed, tmp_path):
    """These drivers never look for a successor, and some die in the middle of a line."""
    rng, drivers, latest, expected = random.Random(seed), [], None, []
    with contextlib.ExitStack() as stack:
        for number in range(60):
            if not drivers or rng.random() < 0.25:
                drivers.append(Writer(stack.enter_context(contextlib.closing(Folder(tmp_path)))))
                drivers[-1].lines = len(expected)
            driver = rng.choice(drivers)
            takes_over = not driver.segment
            try:
                driver.append({"number": number})
            except CheckpointError:
                assert takes_over
                drivers.remove(driver)
                continue
            if takes_over or driver is latest:
                latest, expected = driver, [*expected, number]
                if rng.random() < 0.15:
                    found = segments(tmp_path)
                    torn = rng.choice([found[-1], tmp_path / files.segment_name(len(found) + 1)])
                    with torn.open("ab") as file:
                        file.write(files.to_line({"number": -1})[: rng.randrange(30)])
                    drivers.remove(driver)
            assert [record["number"] for record in records_in(tmp_path)] == expected


def test_a_missing_segment_is_not_made_up_from_what_an_earlier_driver_wrote_too_late(tmp_path):
    stores, writers = [Folder(tmp_path) for _ in range(3)], []
    for lines, store in enumerate(stores):
        writers.append(Writer(store))
        writers[-1].lines = lines
        writers[-1].append({})
    writers[0].append({})
    for store in stores:
        store.close()
    (tmp_path / "journal-000002.jsonl").unlink()
    with pytest.raises(CheckpointError, match="continues journal-000002.jsonl, which is missing"):
        records_in(tmp_path)


def test_a_fork_cannot_write_and_leaves_the_lock_with_its_parent(tmp_path):
    source = """
        import fcntl, os, pathlib, sys, hone_ray

        with hone_ray.CMAES([hone_ray.RangeParameter("x", 0, 1)]).checkpoint("run") as optimizer:
            for number in range(20):
                (trial,) = optimizer.ask()
                if not (child := os.fork()):
                    if number % 2:
                        optimizer.tell(trial, -1.0)
                    sys.exit()
                assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == number % 2
                optimizer.tell(trial, 1.0)
            try:
                fcntl.flock(os.open("run/lock", os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                print("locked")
    """
    out, err = run_script(tmp_path, source)
    assert out == "locked\n" and err.count("this is a fork") >= 10
    assert list(Result.load(tmp_path / "run").df.value) == [1.0] * 20 and len(segments(tmp_path / "run")) == 1


def test_a_fork_that_returns_from_the_objective_writes_nothing(tmp_path):
    source = """
        import os, hone_ray

        def objective(x, trial):
            if trial.id == 3 and (child := os.fork()):
                os.waitpid(child, 0)
            return os.getpid()

        space = [hone_ray.RangeParameter("x", 0, 1)]
        hone_ray.optimize(objective, space, method="random", max_evaluations=9, checkpoint="run")
    """
    driver = start_script(tmp_path, source)
    driver.communicate()
    assert driver.returncode == 0 and list(Result.load(tmp_path / "run").df.value) == [driver.pid] * 9


def test_a_deleted_lock_is_taken_again(tmp_path):
    def is_locked():
        with contextlib.suppress(FileNotFoundError), open(tmp_path / "lock") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True

    with CMAES(box(2)).checkpoint(tmp_path) as optimizer:
        optimizer.ask()
        (tmp_path / "lock").unlink()
        wait_until(is_locked)
    assert not is_locked()
