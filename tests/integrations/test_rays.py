"""The Rays that users already have: old ones, KubeRay's, and through Ray Client. Each runs on a host of its own."""

import contextlib
import os
import secrets
import sys
import textwrap
from pathlib import Path

import pytest

from benchmarks.harness import hosts
from hone_ray import Result
from tests.support import ROOT

pytestmark = pytest.mark.skipif(not hosts.possible(), reason="needs network namespaces")

HEAD = "127.0.0.1:6379"
KUBERAY = {"RAY_USAGE_STATS_KUBERAY_IN_USE": "1", "RAY_CLOUD_INSTANCE_ID": "pod", "RAY_NODE_TYPE_NAME": "headgroup"}
START = """
    import os, pytest, ray
    from hone_ray import *

    def search(objective, **options):
        usual = dict(method="random", seed=0, max_evaluations=1, on_error="raise")
        return optimize(objective, [RangeParameter("x", 0, 1)], **usual | options)
"""


@pytest.fixture
def host():
    with contextlib.closing(hosts.Network()) as network:
        network.environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16)}
        network.environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Ray's name for "listen on 127.0.0.1"
        yield network.head


def use_ray(host, name):
    """One that the Makefile has put beside the environment's own."""
    folder = Path(os.environ.get("TEST_RAYS", sys.prefix), f"ray-{name}", "site-packages")
    if not (folder / "ray").exists():
        pytest.skip("needs `make install-integrations`")
    host.environment["PYTHONPATH"] = f"{folder}:{ROOT}"


def start_head(host, *options, env=()):
    log = Path(host.environment["RAY_TMPDIR"], "head.log")
    usual = "--head", "--num-cpus=2", "--include-dashboard=false", "--object-store-memory=500000000"
    with log.open("w") as file:
        assert host.start("ray", "start", *usual, *options, stdout=file, env=env).wait() == 0, log.read_text()


def run(host, folder, source, *before, **environment):
    (folder / "script.py").write_text(textwrap.dedent(START) + textwrap.dedent(source))
    return host.run(*before, sys.executable, "script.py", cwd=folder, env=environment)


@pytest.mark.timeout(600)
def test_the_executors_contract_holds_on_the_oldest_ray(host, tmp_path):
    use_ray(host, "oldest")
    start_head(host, "--num-gpus=2", '--resources={"licence": 1}')
    source = """
        assert ray.__version__ in ("2.40.0", "2.45.0")
        with pytest.raises(NotPrivateError, match="no tokens.*executor='processes'"):
            search(lambda x: x, executor="ray")
        assert not ray.is_initialized() and search(lambda x: x, workers=2).evaluations
        with pytest.raises(ValueError, match="No Ray node can fit"):
            search(lambda x: x, executor=RayExecutor(address="auto", gpus=3))
    """
    run(host, tmp_path, source, RAY_ADDRESS="http://127.0.0.1:8265")
    tests = [
        "executors/test_contract.py",
        "trainings/test_files.py::test_a_log_holds_all_that_its_evaluation_wrote_in_order[ray]",
        "trainings/test_states.py::test_a_training_that_keeps_crashing_but_gets_on_is_finished[ray]",
        "trainings/test_reports.py::test_one_worker_prunes_as_inline[ray]",
        "trainings/test_reports.py::test_an_evaluations_tasks_and_actors_use_its_bundles[None]",
        "optimizers/populations/test_sharded.py::test_p6_actors_give_the_same_table_with_few_cpus",
    ]
    options = "-q", "-p", "no:cacheprovider", "-k", "not processes and not vectorized_crash"
    command = sys.executable, "-m", "pytest", *options, *(f"tests/{name}" for name in tests)
    inner = host.start(*command, cwd=ROOT, env={"TEST_RAY_ADDRESS": HEAD})
    output = inner.communicate()[0]
    assert inner.returncode == 0 and "skipped" not in output, output


def test_the_first_ray_with_tokens_is_private(host, tmp_path):
    use_ray(host, "first-with-tokens")
    source = """
        import grpc, psutil, time

        def look(result):
            while not any("runtime_env" in str(psutil.Process(each.pid).cmdline()) for each in listeners()):
                time.sleep(0.1)
            assert {each.laddr.ip.removeprefix("::ffff:") for each in listeners()} == {"127.0.0.1"}
            with grpc.insecure_channel(ray.get_runtime_context().gcs_address) as channel:
                with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
                    channel.unary_unary("/ray.rpc.InternalKVGcsService/InternalKVExists")(b"", timeout=30)
            return True

        def listeners():
            return [each for each in psutil.net_connections() if each.status == "LISTEN"]

        options = dict(executor="ray", max_evaluations=9, workers=1, callback=look)
        result = search(lambda x: "CUDA_VISIBLE_DEVICES" in os.environ, **options)
        assert ray.__version__ == "2.52.0" and result.stop_reason == "callback" and result.best_value == 0
    """
    assert run(host, tmp_path, source) == ""


def test_a_node_without_virtualenv_is_named(host, tmp_path):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "virtualenv.py").write_text("raise ImportError")
    source = """
        with pytest.raises(RuntimeError, match="needs virtualenv on every node"):
            search(lambda x: x, executor=RayExecutor(runtime_env={"pip": ["--no-index", "six"]}), workers=1)
    """
    run(host, tmp_path, source, PYTHONPATH=f"{folder}:{ROOT}")


@pytest.mark.skipif(" " in sys.executable, reason="Ray's client server cannot start from a path with a space")
def test_a_fixed_kuberay_cluster_through_ray_client(host, tmp_path):
    """The driver sees none of the head's processes, and the head none of the driver's files."""
    start_head(host, "--ray-client-server-port=10001", env=KUBERAY)
    (tmp_path / "inside").mkdir()
    source = """
        import shutil, time
        from pathlib import Path
        from hone_ray.executors.ray.cluster import joined
        os.chdir(inside := Path("inside").absolute())
        Path("project").mkdir(), Path("project/offset").write_text("7")

        def train(trial, x):
            assert not os.listdir(inside)
            model = float((trial.restored / "model" if trial.restored else Path("offset")).read_text())
            for step in range(trial.step + 1, 4):
                model += step
                print("step", step)
                trial.report(step, trial.id, save=lambda folder: (folder / "model").write_text(repr(model)))
                if step == 2 and not trial.restored:
                    time.sleep(1)
                    os._exit(1)
            (trial.dir / "model").write_text(repr(model))
            return trial.id

        executor = RayExecutor(runtime_env={"working_dir": "project"})
        options = dict(max_evaluations=3, workers=1, pruner=ASHA(max_step=3), save_every=0, checkpoint="run")
        search(train, executor=executor, **options)
        shutil.copytree("run", "../run")

        (connection := joined(RayExecutor(), None)).__enter__()  # unlike ray.init, it outlasts a server's false start
        with pytest.raises(ValueError, match="No Ray node can fit"):
            search(lambda x: x, executor=RayExecutor(gpus=1))
        with pytest.raises(ValueError, match=r"working_dir.*Move that to ray.init"):
            search(lambda x: x, executor=executor)
        options = dict(method="genetic", islands=2, max_evaluations=60, workers=2)
        assert search(lambda x: x, **options).df.x.equals(search(lambda x: x, executor="inline", **options).df.x)

        def in_bundle(trial, x):
            ray.get(ray.remote(lambda: trial.report(1, x)).remote())
            return x

        assert len(search(in_bundle, executor=RayExecutor(address="127.0.0.1:6379", bundles=[{"CPU": 1}])).curves) == 1
    """
    hidden = "unshare", "--pid", "--fork", "--mount-proc", "sh", "-ec", 'mount -t tmpfs none inside; "$@"', "sh"
    output = run(host, tmp_path, source, *hidden, RAY_ADDRESS="ray://127.0.0.1:10001")
    result = Result.load(tmp_path / "run")
    assert list(result.df.status) == ["ok", "pruned", "pruned"] and list(result.curves.step) == [1, 2, 3, 1, 1]
    assert (result.best_dir / "model").read_text() == "13.0"
    assert result.log(0) == "step 1\nstep 2\nstep 3\n" and "step 3" in output
