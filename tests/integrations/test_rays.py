"""The Rays that users already have: old ones, KubeRay's, and through Ray Client. Each runs on a host of its own."""

import contextlib
import os
import sys
import textwrap
from pathlib import Path

import pytest

from benchmarks import hosts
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
        network.environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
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
        with pytest.raises(RuntimeError, match="no tokens.*executor='processes'"):
            search(lambda x: x, executor="ray")
        assert not ray.is_initialized() and search(lambda x: x, workers=2).evaluations
        with pytest.raises(ValueError, match="No Ray node can fit"):
            search(lambda x: x, executor=RayExecutor(address="auto", gpus=3))
    """
    run(host, tmp_path, source)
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
