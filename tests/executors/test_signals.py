"""Real signals to real drivers: nothing lost, and nothing left behind."""

import os
import signal
import time

import psutil
import pytest

from benchmarks.harness.hosts import alive
from hone_ray import Result
from tests.support import run_script, start_script, wait_until

EXECUTORS = ["inline", "processes", "ray"]
SCRIPT = """
    import os, subprocess, sys
    import hone_ray

    folder = os.getcwd()

    def objective(x, trial):
        with open(f"{folder}/calls", "a") as calls:
            print(trial.id, trial.seed, file=calls)
        if trial.id >= 7 and not os.path.exists(f"{folder}/quick"):
            subprocess.run(["sh", "-c", f"setsid env -i sleep 600 & echo $! >> {folder}/sleepers; wait"], check=True)
        return x

    print("ready", flush=True)
    space = [hone_ray.RangeParameter("x", 0, 1)]
    options = dict(executor=sys.argv[1], workers=2, checkpoint="run", callback=lambda result: False)
    result = hone_ray.optimize(objective, space, method="random", seed=0, max_evaluations=20, **options)
    print(result.stop_reason, result.evaluations)
"""


def start(folder, executor):
    """A driver in mid-run, with all processes that it has started."""
    driver = start_script(folder, SCRIPT, executor, start_new_session=True)
    wait_until(lambda: (folder / "sleepers").exists() and (folder / "sleepers").read_text())
    wait_until(lambda: Result.load(folder / "run").evaluations >= 4)
    return driver, psutil.Process(driver.pid).children(recursive=True)


@pytest.mark.parametrize("executor", EXECUTORS)
def test_r1_f5_kill_9(executor, tmp_path):
    driver, family = start(tmp_path, executor)
    driver.kill()
    driver.communicate()
    wait_until(lambda: not alive(family), 15)
    saved = set(Result.load(tmp_path / "run").df.index)
    (tmp_path / "quick").touch()
    assert run_script(tmp_path, SCRIPT, "inline")[0].split()[1:] == ["budget", "20"]
    calls = [tuple(map(int, line.split())) for line in (tmp_path / "calls").read_text().splitlines()]
    assert len(set(calls)) == 20  # a second call has the id and the seed of the first
    best = Result.load(tmp_path / "run").df.value[sorted(saved)].idxmin()  # which the resume has checked
    assert saved & {id for id, seed in calls if calls.count((id, seed)) > 1} == {best}


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["r5_sigterm", "ctrl_c"])
@pytest.mark.slow
def test_f5_a_signal_to_the_process_group(executor, number, tmp_path):
    driver, family = start(tmp_path, executor)
    began = time.monotonic()
    os.killpg(driver.pid, number)
    out, err = driver.communicate(timeout=60)
    result = Result.load(tmp_path / "run")
    if number == signal.SIGTERM:
        assert driver.returncode == 143 and time.monotonic() - began < 5, err
    else:
        assert driver.returncode == 0 and out.split()[1:] == ["interrupted", str(result.evaluations)], err
    assert result.stop_reason == "interrupted" and set(result.df.status) == {"ok"}
    wait_until(lambda: not alive(family), 3)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 0)])
def test_a_signal_while_ray_starts(number, status, tmp_path):
    driver = start_script(tmp_path, SCRIPT, "ray", start_new_session=True)
    process = psutil.Process(driver.pid)
    wait_until(lambda: len(process.children()) > 1)
    family = process.children(recursive=True)
    os.killpg(driver.pid, number)
    err = driver.communicate(timeout=60)[1]
    assert driver.returncode == status, err
    wait_until(lambda: not alive(family), 3)


def test_sigterm_ends_a_driver_that_is_stuck_in_c(tmp_path):
    source = """
        import ctypes, hone_ray

        def stuck(result):
            if result.evaluations == 3:
                print(flush=True)
                mutex, library = ctypes.create_string_buffer(256), ctypes.CDLL(None)
                library.pthread_mutex_lock(mutex), library.pthread_mutex_lock(mutex)

        space = [hone_ray.RangeParameter("x", 0, 1)]
        hone_ray.optimize(lambda x: x, space, method="random", max_evaluations=9, callback=stuck, checkpoint="run")
    """
    driver = start_script(tmp_path, source)
    driver.stdout.readline()
    time.sleep(0.2)
    driver.terminate()
    assert driver.wait(5) == 143 and Result.load(tmp_path / "run").evaluations == 3


def test_a_second_ctrl_c_raises_and_a_pool_in_the_objective_works(tmp_path):
    source = """
        import multiprocessing, os, signal, time, hone_ray

        def objective(x):
            with multiprocessing.get_context("fork").Pool(1) as pool:  # its end sends SIGTERM to a fork
                return pool.apply(abs, (x,))

        def press_twice(result):
            if result.evaluations == 5:
                os.kill(os.getpid(), signal.SIGINT), os.kill(os.getpid(), signal.SIGINT), time.sleep(60)

        try:
            space = [hone_ray.RangeParameter("x", 0, 1)]
            hone_ray.optimize(objective, space, max_evaluations=9, callback=press_twice, checkpoint="run")
        except KeyboardInterrupt:
            print(signal.getsignal(signal.SIGTERM) == signal.SIG_DFL)
    """
    assert run_script(tmp_path, source) == ("True\n", "")
    assert Result.load(tmp_path / "run").evaluations == 5


def test_a_second_sigterm_is_quiet(tmp_path):
    source = """
        import signal, time, hone_ray

        def twice(result):
            try:
                signal.raise_signal(signal.SIGTERM)
            finally:
                time.sleep(0.1)
                signal.raise_signal(signal.SIGTERM)

        hone_ray.optimize(lambda x: x, [hone_ray.RangeParameter("x", 0, 1)], max_evaluations=1, callback=twice)
    """
    assert run_script(tmp_path, source, status=143)[1] == ""
