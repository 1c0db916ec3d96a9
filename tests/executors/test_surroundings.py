"""Stops, edits, closed streams, large outputs and runs within runs."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from benchmarks.harness.hosts import alive
from hone_ray import ASHA, RangeParameter, Result, optimize
from tests.support import assert_same_rows, box, run_script, slow, start_script, wait_until

X = [RangeParameter("x", 0, 1)]
HEAD = """
        import ctypes, multiprocessing, os, pathlib, signal, sys, time
        import hone_ray

        def search(objective, budget=4, **options):
            space = [hone_ray.RangeParameter("x", 0, 1)]
            return hone_ray.optimize(objective, space, method="random", max_evaluations=budget, **options)
"""


def search(objective, budget=4, **options):
    return optimize(objective, X, **{"method": "random", "seed": 0, "max_evaluations": budget, **options})


@pytest.mark.slow
def test_one_generator_serves_renewed_workers_and_scikit_learn(tmp_path):
    from scipy import stats
    from sklearn import clone, config_context, get_config
    from sklearn.dummy import DummyClassifier

    noise = stats.norm()
    noise.random_state, model = np.random.default_rng(0), DummyClassifier(random_state=np.random.RandomState(0))

    def objective(x):
        return {
            "value": noise.rvs(),
            "cloned": clone(model).random_state.rand(),
            "finite": get_config()["assume_finite"],
        }

    with config_context(assume_finite=True):
        df = search(objective, 3, renew_after=1).df
    assert df.value.nunique() == 3 and set(df.cloned) == {np.random.RandomState(0).rand()} and df.finite.all()


@pytest.mark.parametrize("executor", ["processes", slow("ray")])
def test_a_run_keeps_the_code_that_it_started_with(executor, tmp_path):
    source = """
        import early

        def objective(x):
            import late
            for name in "early", "late":
                pathlib.Path(f"{name}.py").write_text("def value(): return 1000")
            return early.value() + late.value()

        pathlib.Path("early.py").write_text("def value(): return 100")  # inline would not see this either
        print(set(search(objective, renew_after=1, executor=sys.argv[1]).df.value))
    """
    for name in "early", "late":
        (tmp_path / f"{name}.py").write_text("def value(): return 1")
    assert run_script(tmp_path, HEAD + source, executor)[0] == "{2.0}\n"


def test_a_module_that_runs_the_search_is_not_imported_again(tmp_path):
    source = """
        def objective(x):
            return x
        print(search(objective, workers=2).evaluations)
    """
    run_script(tmp_path, HEAD + source)
    (tmp_path / "script.py").rename(tmp_path / "experiment.py")
    assert run_script(tmp_path, "import experiment") == ("4\n", "")


def test_a_setting_that_cannot_travel_is_named(tmp_path):
    (tmp_path / "service.py").write_text("client = None\ndef ask(): return 0 if client is None else 1")
    source = """
        import service, threading
        service.client = threading.Lock()
        search(lambda x: service.ask(), workers=2)
    """
    assert "has set service.client to a lock" in run_script(tmp_path, HEAD + source, status=1)[1]


@pytest.mark.parametrize("options", ["", "workers=2", slow("executor='ray'")])
def test_closed_standard_streams(options, tmp_path):
    source = f"""
        result = search(lambda x: ctypes.CDLL(None).write(1, b"noise", 5) * 0 + x, checkpoint="run", {options})
        sys.exit(40 + result.evaluations)
    """
    run_script(tmp_path, HEAD + source, status=44, preexec_fn=lambda: (os.close(0), os.close(1)), stdout=None)
    assert set(Result.load(tmp_path / "run").df.status) == {"ok"}


def test_a_fork_that_exits_leaves_the_checkpoint_whole(tmp_path):
    source = """
        def objective(x):
            return os.waitpid(pid, 0)[1] + x if (pid := os.fork()) else sys.exit(0)
        print(search(objective, 30, checkpoint="run").evaluations)
    """
    assert run_script(tmp_path, HEAD + source)[0] == "30\n" and Result.load(tmp_path / "run").evaluations == 30


def test_an_output_beyond_the_shared_memory(tmp_path):
    def objective(x, trial):
        return {"value": x, "field": np.ones(9_000_000 if trial.id == 2 else 1)}

    df = search(objective, 6, workers=2, checkpoint=tmp_path).df
    assert set(df.status) == {"ok"} and len(df.field[2]) == len(Result.load(tmp_path).df.field[2]) == 9_000_000


STOPPED = """
        def objective(x, trial):
            if trial.id == 0:
                return x
            try:
                pathlib.Path("started").touch()
                {work}
            finally:
                time.sleep({cleaning})
                print("cleaned")
                pathlib.Path("cleaned").touch()

        signal.signal(signal.SIGTERM, lambda *_: print("the script's handler"))
        print(search(objective, 2, checkpoint="run", workers=1, {options}).stop_reason)
"""
EVERYWHERE = ["executor='inline'", "executor='processes'", slow("executor='ray'"), slow("executor='ray', timeout=600")]


def stopped(folder, options, number, work="time.sleep(600)", cleaning=0.5):
    """The status, the output, and the seconds from the signal to the end."""
    driver = start_script(folder, HEAD + STOPPED.format(work=work, cleaning=cleaning, options=options))
    wait_until((folder / "started").exists)
    family, began = psutil.Process(driver.pid).children(recursive=True), time.monotonic()
    driver.send_signal(number)
    out, err = driver.communicate(timeout=60)
    seconds = time.monotonic() - began
    wait_until(lambda: not alive(family), 5)
    assert list(Result.load(folder / "run").df.status) == ["ok"], err
    return driver.returncode, out + err, seconds


@pytest.mark.parametrize("options", EVERYWHERE)
def test_sigterm_lets_an_evaluation_clean_up_for_longer_than_5_s(options, tmp_path):
    status, output, seconds = stopped(tmp_path, options, signal.SIGTERM, cleaning=5)
    assert (status, output) == (143, "cleaned\nthe script's handler\n") and 5 < seconds < 25


@pytest.mark.parametrize("options", EVERYWHERE[:3])
def test_ctrl_c_lets_it_clean_up_and_says_that_the_result_is_partial(options, tmp_path):
    status, output, _ = stopped(tmp_path, options, signal.SIGINT)
    assert status == 0 and output.startswith("cleaned\ninterrupted\nInterrupted: the result is partial, with 1 eval")


@pytest.mark.parametrize("options", EVERYWHERE[1:3])
@pytest.mark.parametrize(
    "work",
    [
        "lock = ctypes.create_string_buffer(256); [ctypes.PyDLL(None).pthread_mutex_lock(lock) for _ in 'ab']",
        "[swallow() for _ in range(9)]",
    ],
    ids=["stuck in C", "swallows it"],
)
def test_an_evaluation_that_does_not_stop_is_killed(options, work, tmp_path):
    work = f"""def swallow():
                    try: time.sleep(600)
                    except BaseException: pass
                {work}"""
    status, output, seconds = stopped(tmp_path, options, signal.SIGTERM, work)
    assert status == 143 and "cleaned" not in output and seconds < 10


def test_cleaning_up_ends_with_the_grace(tmp_path):
    status, output, seconds = stopped(tmp_path, "executor='processes', grace=1", signal.SIGTERM, cleaning=600)
    assert status == 143 and "cleaned" not in output and 1 < seconds < 10


@pytest.mark.parametrize("limit", [{"timeout": 1}, {"max_time": 600, "callback": lambda result: True}])
def test_other_stops_let_it_clean_up_too(limit, tmp_path):
    def objective(x, trial):
        if trial.id == 0:
            return wait_until((tmp_path / "started").exists) * x
        try:
            (tmp_path / "started").touch()
            time.sleep(600)
        finally:
            time.sleep(1)
            (tmp_path / "cleaned").touch()

    with contextlib.suppress(RuntimeError):  # on a busy machine the first row may time out too
        search(objective, 2, workers=2, executor="processes", **limit)
    assert (tmp_path / "cleaned").exists()


def test_a_pool_that_an_inline_objective_keeps_outlives_ctrl_c_but_not_the_script(tmp_path):
    source = """
        import subprocess
        kept = {}

        def objective(x, trial):
            if not kept:
                kept["pool"] = multiprocessing.get_context("fork").Pool(2)
                print(subprocess.Popen(["setsid", "sleep", "600"], stdout=-3, stderr=-3).pid)
                return x
            if "pressed" not in kept:
                kept["pressed"] = True
                os.kill(os.getpid(), signal.SIGINT)
            return sum(kept["pool"].map(abs, [x, x]))

        print(search(objective).stop_reason, search(objective).stop_reason)
    """
    pid, *reasons = run_script(tmp_path, HEAD + source)[0].split()
    assert reasons == ["interrupted", "budget"]
    wait_until(lambda: not alive(each for each in psutil.process_iter() if each.pid == int(pid)), 10)


@pytest.mark.slow
def test_runs_in_threads_do_not_disturb_each_other(tmp_path):
    source = """
        from concurrent.futures import ThreadPoolExecutor

        def run(budget, executor, workers):
            result = search(lambda x: time.sleep(0.05) or os.getpid(), budget, executor=executor, workers=workers)
            return result.evaluations, set(result.df.value) == {os.getpid()}

        with ThreadPoolExecutor(5) as pool:
            runs = [pool.submit(run, *each) for each in [(2, "ray", 2), (60, "ray", 2), (30, "processes", 2)]]
            time.sleep(1)
            runs += [pool.submit(run, 40, None, None) for _ in range(2)]
        print([each.result() for each in runs], sys.modules["ray"].is_initialized())
    """
    expected = "[(2, False), (60, False), (30, False), (40, True), (40, True)] False\n"
    assert run_script(tmp_path, HEAD + source) == (expected, "")


def test_seeded_runs_in_threads_repeat():
    def run(seed):
        return optimize(lambda x0, x1: x0**2 + x1, box(2), max_evaluations=15, seed=seed, executor="inline")

    with ThreadPoolExecutor(3) as pool:
        for seed, result in enumerate(pool.map(run, range(3))):
            assert_same_rows(result, run(seed))


@pytest.mark.parametrize("timeout", [None, slow(100)])
@pytest.mark.parametrize("inner", ["tasks", "ray", "default"])
def test_an_objective_on_ray_can_use_ray(inner, timeout, shared_ray):
    import ray

    def objective(x):
        if inner == "tasks":
            return ray.get(ray.remote(lambda: x).remote())
        options = {"method": "random", "max_evaluations": 3, "executor": None if inner == "default" else inner}
        return optimize(lambda x: 0.0, [RangeParameter("x", 0, 1)], **options).best_value + x

    df = search(objective, 2, workers=2, executor="ray", timeout=timeout, on_error="raise").df
    assert df.value.equals(df.x)


def test_a_copy_of_the_trial_in_a_ray_task_is_pruned_like_the_original(shared_ray):
    import ray

    def train(trial, x):
        for step in range(1, 10):
            trial.report(step, x)
        return x

    def objective(trial, x):
        return ray.get(ray.remote(lambda trial, x: train(trial, x)).remote(trial, x))

    options = {"pruner": ASHA(max_step=9), "workers": 1, "budget": 8}
    assert_same_rows(search(objective, executor="ray", **options), search(train, executor="inline", **options))


def test_long_evaluations_print_as_they_go(shared_ray, capsys, tmp_path):
    def objective(x):
        print("epoch 1")
        return wait_until((tmp_path / "seen").exists) * x

    for executor in "processes", "ray":
        with ThreadPoolExecutor(1) as pool:
            run = pool.submit(search, objective, 1, executor=executor, workers=1)
            wait_until(lambda: "epoch 1" in capsys.readouterr().out)
            (tmp_path / "seen").touch()
        assert run.result().evaluations == 1
        (tmp_path / "seen").unlink()


def test_too_many_workers_are_refused_at_once(tmp_path):
    for workers in 10**6, 5000:
        with pytest.raises(ValueError, match="workers=(1000000|5,000)"):
            search(lambda x: x, workers=workers, executor="processes")
    (tmp_path / "script.py").write_text(HEAD.replace("\n        ", "\n") + "search(lambda x: x, workers=8)")
    done = subprocess.run(
        ["sh", "-c", 'ulimit -n 40; "$0" script.py', sys.executable], cwd=tmp_path, capture_output=True
    )
    assert b"open files, and the limit is 40. Raise it (ulimit -n)" in done.stderr


def test_a_coroutine_is_awaited_inside_a_notebooks_loop():
    async def objective(x):
        await asyncio.sleep(0)
        return np.array([x, -x])

    async def cell():
        return search(objective, executor="inline", objectives={"a": "minimize", "b": "minimize"}).df

    df = asyncio.run(cell())
    assert df.a.equals(df.x) and df.b.equals(-df.x)
