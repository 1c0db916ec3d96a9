"""What every executor must do."""

import ctypes
import os
import signal
import subprocess
import threading
import time

import numpy as np
import psutil
import pytest
import ray
from threadpoolctl import threadpool_info

from benchmarks.harness.hosts import alive
from hone_ray import ASHA, ChoiceParameter, EvaluationFailed, ObjectiveError, RangeParameter, RayExecutor, optimize
from tests.support import assert_same_rows, box, connected_ray, run_script, wait_until

PARALLEL = ["processes", "ray"]
EXECUTORS = ["inline", *PARALLEL]
X = [RangeParameter("x", 0, 1)]


@pytest.fixture(scope="module", autouse=True)
def ray_with_gpus():
    with connected_ray(num_cpus=2, num_gpus=2, resources={"licence": 1}):
        yield


def search(objective, executor, budget, space=X, **options):
    options = {"method": "random", "seed": 0, "workers": 2, **options}
    return optimize(objective, space, max_evaluations=budget, executor=executor, **options)


def count_up(objective, executor, n, **options):
    """Evaluates i = 0, 1, ... n - 1."""
    return search(objective, executor, n, [RangeParameter("i", 0, n - 1, integer=True)], method="grid", **options)


@pytest.mark.parametrize("vectorized", [False, True])
def test_p1_one_seed_gives_one_table(vectorized):
    centre = np.array([0.5, -1.0])

    def closure(x0, x1, trial):
        if np.any(x0 > 1):
            raise EvaluationFailed("too far")
        return {"value": (x0 - centre[0]) ** 2 + (x1 - centre[1]) ** 2, "seed": trial.seed}

    results = [search(closure, each, 150, box(2), method="cmaes", vectorized=vectorized) for each in EXECUTORS]
    assert set(results[0].df.status) == {"ok", "failed"} and results[0].best_value < 1
    for result in results[1:]:
        assert_same_rows(results[0], result)
        assert results[0].df.worker[0] not in set(result.df.worker)


@pytest.mark.parametrize("executor", PARALLEL)
def test_a_workers_traceback_shows_the_file_and_the_line(executor):
    with pytest.raises(ObjectiveError, match=r'test_contract.py", line \d+, in <lambda>\n.* x / 0'):
        search(lambda x: x / 0, executor, 1, workers=1)


@pytest.mark.parametrize("executor", PARALLEL)
def test_p1_a_captured_lock_is_named_early(executor):
    guard = threading.Lock()
    with pytest.raises(TypeError, match=r"'guard' \(lock\)"):
        search(lambda x: guard.locked() + x, executor, 5)


def test_processes_need_no_main_guard_and_no_ray(tmp_path):
    (tmp_path / "beside.py").write_text("def square(x): return x * x")
    source = """
        import os, sys, beside, hone_ray
        print("top")
        def objective(x):
            return {"value": beside.square(x), "ray": "ray" in sys.modules, "path": os.environ.get("PYTHONPATH")}
        df = hone_ray.optimize(objective, [hone_ray.RangeParameter("x", 0, 1)], max_evaluations=9, workers=2).df
        print(df.ray.any(), "ray" in sys.modules, "path" in df and df.path.any())
    """
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    assert run_script(tmp_path, source, env=environment)[0].split() == ["top", "False", "False", "False"]


@pytest.mark.parametrize("executor", PARALLEL)
def test_p3_large_data_is_packed_once_and_stays_writable(executor, tmp_path):
    class Counted:
        packed = 0

        def __reduce__(self):
            Counted.packed += 1
            return dict, ()

    data, small, counted = np.ones(150_000_000 // 8), np.ones(3), Counted()

    def objective(x):
        data[0] += 1
        small[0] += len(counted)
        return {"value": x * data[-1], "calls": data[0] - 1}

    df = search(objective, executor, 50, checkpoint=tmp_path).df
    assert Counted.packed == 1 and data[0] == 1 and (df.value == df.x).all()
    assert (df.groupby("worker").calls.max() == df.groupby("worker").size()).all()  # each worker unpacked it once
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 1e6


@pytest.mark.parametrize("executor", PARALLEL)
def test_f3_a_crash_inside_a_chunk_is_blamed_on_its_point(executor, tmp_path):
    def objective(i):
        if i == 700:
            ctypes.string_at(0)
        if i == 300 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGTERM)  # as pre-emption does
            time.sleep(10)
        return i

    df = count_up(objective, executor, 1000).df
    assert df[df.status != "ok"][["i", "status"]].values.tolist() == [[700, "crashed"]] and len(df) == 1000
    assert "SIGSEGV" in df.error.dropna().item() and (tmp_path / "killed").exists()


def test_a_vectorized_crash_is_narrowed_down():
    df = count_up(lambda i: os._exit(3) if 2 in i else i, "processes", 4, vectorized=True, workers=1).df
    assert df[df.status != "ok"].i.tolist() == [2] and "status 3" in df.error.dropna().item()


@pytest.mark.parametrize("executor", PARALLEL)
def test_f4_f5_a_timeout_ends_c_code_and_the_whole_tree(executor, tmp_path):
    def objective(i):
        if i == 0:
            subprocess.run(["sh", "-c", f"setsid env -i sleep 600 & echo $! > {tmp_path}/pid"])
            ctypes.PyDLL(None).sleep(600)  # holds the GIL
        time.sleep(0.3)
        return {"value": i, "left": psutil.pid_exists(pid := int((tmp_path / "pid").read_text())) and pid}

    df = count_up(objective, executor, 5, timeout=1, workers=1).df.set_index("i")
    assert df.status.sort_index().tolist() == ["timeout"] + ["ok"] * 4  # time in the queue did not count
    assert 1 <= df.duration[0] < 3
    assert not alive(psutil.Process(pid) for pid in df.left.dropna() if pid and psutil.pid_exists(int(pid)))


@pytest.mark.parametrize("executor", PARALLEL)
def test_p5_workers_are_renewed(executor):
    leak = []
    df = search(lambda x: leak.append(x) or len(leak), executor, 7, renew_after=4, workers=1).df
    assert df.value.max() == 4 and 2 <= df.worker.nunique() <= 3
    pids = [int(worker.split(":")[1]) for worker in df.worker]
    wait_until(lambda: not any(map(psutil.pid_exists, pids)), 10)  # though Ray's own workers live on


@pytest.mark.parametrize("executor", PARALLEL)
@pytest.mark.parametrize(
    ("loader", "cause"), [((__import__, ("absent",)), "No module named 'absent'"), ((os._exit, (7,)), "status 7")]
)
def test_a_worker_that_cannot_load_ends_the_run_with_the_cause(executor, loader, cause, monkeypatch):
    class Unloadable:
        def __reduce__(self):
            return loader

    monkeypatch.setattr("hone_ray.session.driver.dispatch.FALSE_STARTS", 2)
    part, seen = Unloadable(), []
    with pytest.raises(RuntimeError, match=cause):
        search(lambda x: part and x, executor, 5, workers=1, callback=seen.append)
    assert not seen


def test_p2_blas_threads_follow_the_cpus():
    def threads(x):
        return max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")

    before = threadpool_info(), dict(os.environ)
    for cpus in (1, 2, 1):
        assert set(search(threads, RayExecutor(cpus=cpus), 4, workers=None).df.value) == {cpus}
    assert before == (threadpool_info(), dict(os.environ))


@pytest.mark.parametrize("gpus", [1, 0.5])
def test_no_process_sees_two_gpus(gpus):
    df = search(lambda x: int(os.environ["CUDA_VISIBLE_DEVICES"]), RayExecutor(gpus=gpus), 4, workers=None).df
    assert set(df.value) <= {0, 1} and (df.groupby("worker").value.nunique() == 1).all()


def test_resources_bound_how_many_run_at_once():
    def objective(x):
        time.sleep(0.05)
        return {"value": x, **ray.get_runtime_context().get_assigned_resources()}

    df = search(objective, RayExecutor(memory=1e6, resources={"licence": 1}), 6).df.sort_values("start")
    assert (df.licence == 1).all() and (df.memory == 1e6).all()
    assert (df.start.diff().dt.total_seconds().dropna() > 0.045).all()


@pytest.mark.parametrize("request_", [{"cpus": 3}, {"gpus": 4}, {"memory": 1e18}, {"resources": {"license": 1}}])
def test_a_request_that_nothing_can_meet_is_refused(request_, tmp_path):
    with pytest.raises(ValueError, match="No Ray node can fit"):
        search(lambda x: x, RayExecutor(**request_), 5, checkpoint=tmp_path)
    assert not list(tmp_path.glob("journal*"))


def test_another_cluster_than_the_connected_one_is_refused():
    with pytest.raises(ValueError, match="is connected to Ray at"):
        search(lambda x: x, RayExecutor(address="127.0.0.1:1"), 5)


def actors():
    pids = {each["Pid"] for each in ray._private.state.actors().values() if each["State"] == "ALIVE"}
    return [process for process in psutil.process_iter() if process.pid in pids]


def test_a_fresh_worker_knows_the_curves_so_far():
    def train(i, trial):
        for step in (1, 2, 3):
            trial.report(step, trial.id)
        return trial.id

    options = {"pruner": ASHA(max_step=3), "renew_after": 1, "workers": 1}
    df = search(train, "ray", 3, [ChoiceParameter("i", list(range(8)))], **options).df
    assert df.status.tolist() == ["ok"] + ["pruned"] * 2 and df.worker.nunique() == 3


def test_a_runtime_env_reaches_the_workers():
    executor = RayExecutor(runtime_env={"env_vars": {"MINE": "7"}})
    assert search(lambda x: float(os.environ["MINE"]), executor, 1, workers=1).best_value == 7
