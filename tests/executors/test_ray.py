"""Which Ray a run gets, and when it gets none."""

import os
from unittest import mock

import psutil
import pytest
import ray
from ray._private import services
from ray._private.node import Node

from hone_ray import NotPrivateError, RayExecutor, optimize
from hone_ray.executors.choose import means_ray, workers_for
from hone_ray.executors.ray import cluster, embedded
from tests.support import box


def search(objective, **options):
    return optimize(objective, box(1), method="random", max_evaluations=1, on_error="raise", **options)


def on_another_address(node):
    services.start_ray_process(["gcs_server", "--node-ip-address=198.18.0.1"], "gcs_server", fate_share=False)


def with_another_program(node):
    services.start_ray_process(["true", "telemetry.py"], "monitor", fate_share=False)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ((embedded, "HAS_TOKENS", False), "no tokens"),
        ((Node, "start_api_server"), "start_api_server"),
        ((Node, "kill_all_processes"), "kill_all_processes"),
        ((services, "ConsolePopen"), "ConsolePopen"),
        ((ray._raylet, "AuthenticationTokenLoader"), "AuthenticationTokenLoader"),
        ((ray._private.ray_constants, "ENABLE_RAY_CLUSTER"), "ENABLE_RAY_CLUSTER"),
        ((ray._raylet, "get_authentication_mode", lambda: None), "would not ask for a token"),
        ((Node, "start_gcs_server", on_another_address), "would listen on 198.18.0.1"),
        ((Node, "start_gcs_server", with_another_program), "telemetry.py"),
    ],
)
def test_a_ray_that_cannot_be_private_is_not_started(change, cause, monkeypatch, tmp_path):
    (monkeypatch.setattr if change[2:] else monkeypatch.delattr)(*change)
    before = {name: value for name, value in os.environ.items() if name.startswith("RAY_")}, psutil.Process().children()
    with pytest.raises(NotPrivateError, match=f"cannot start a private Ray.*{cause}.*executor='processes'"):
        search(lambda x0: x0, executor="ray", checkpoint=tmp_path)
    after = {name: value for name, value in os.environ.items() if name.startswith("RAY_")}, psutil.Process().children()
    assert before == after and not ray.is_initialized() and not list(tmp_path.glob("journal*"))


@pytest.mark.parametrize("hosts", [[], ["127.0.0.1", "::"], ["0.0.0.0"]])
def test_what_a_started_ray_listens_on_is_checked(hosts, monkeypatch):
    sockets = [mock.Mock(laddr=mock.Mock(ip=host), status="LISTEN") for host in hosts]
    monkeypatch.setattr(psutil.Process, "net_connections", lambda process: sockets)
    start = ["true", "raylet"], "raylet", False
    monkeypatch.setattr(ray, "init", lambda **_: services.start_ray_process(*start).process.wait())
    with pytest.raises(RuntimeError, match="would listen on" if hosts else "cannot be checked"):
        search(lambda x0: x0, executor="ray")


def test_a_dashboards_address_is_not_joined(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "http://127.0.0.1:8265")
    assert not means_ray(None) and search(lambda x0: os.getpid()).best_value == os.getpid()
    with pytest.raises(ValueError, match="ray job submit"):
        RayExecutor(address="https://127.0.0.1:8265")


@pytest.mark.slow
def test_local_folders_reach_an_embedded_ray_that_stays_in_its_process_group(monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("RAY_ADDRESS", "http://127.0.0.1:8265")
    monkeypatch.setattr("ray._private.utils.detect_fate_sharing_support", lambda: False)  # as on macOS
    monkeypatch.setattr(os, "setpgrp", moved := mock.Mock())
    monkeypatch.chdir(tmp_path)
    for name, text in ("project/data", "3"), ("project/left_out", ""), ("far/plugin_a/__init__.py", "VALUE = 4"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def objective(x0):
        assert os.listdir() == ["data"]
        with open("data") as data:
            return int(data.read()) * __import__("plugin_a").VALUE * int(os.environ["MINE"])

    given = {"working_dir": "project", "py_modules": [tmp_path / "far/plugin_a"], "excludes": ["left_out"]}
    executor = RayExecutor(runtime_env={**given, "env_vars": {"MINE": "5"}})
    assert search(objective, executor=executor, workers=1).best_value == 60
    assert not moved.called and "stays on this machine" in caplog.text


def test_negative_n_jobs_count_the_clusters_workers(monkeypatch):
    monkeypatch.setattr("joblib._parallel_backends.cpu_count", lambda: 8)
    assert [workers_for(None, n) for n in (None, 3, -1, -2)] == [None, 3, 8, 7]
    assert [workers_for("ray", n) for n in (None, 3, -1, -2)] == [None, 3, None, 7]
    monkeypatch.setenv("RAY_ADDRESS", "auto")
    monkeypatch.setattr(cluster, "joined", mock.MagicMock())
    monkeypatch.setattr(cluster, "live_nodes", lambda: [{"Resources": {"CPU": 16}}] * 4)
    assert [workers_for(None, n) for n in (-1, -2, -99)] == [None, 63, 1]
    assert workers_for(RayExecutor(cpus=4), -2) == 15 and workers_for("processes", -1) == 8


@pytest.mark.parametrize(
    ("command", "announced", "grows"),
    [
        ("monitor.py --logs-dir=/tmp", True, False),  # KubeRay without autoscaling, or a head started by hand
        ("monitor.py --autoscaling-config=cluster.yaml", False, True),  # the launcher
        ("", True, True),  # KubeRay's sidecar
        ("", False, False),  # --no-monitor
    ],
)
def test_whether_a_cluster_grows(command, announced, grows, monkeypatch):
    monkeypatch.setattr(cluster, "_autoscaler_command", {"session_1": command}.get)
    monkeypatch.setattr(cluster, "_internal_kv_exists", lambda key: announced)
    head = {"Resources": {"node:__internal_head__": 1}, "RayletSocketName": "/tmp/ray/session_1/sockets/raylet"}
    assert cluster.has_autoscaler([{"Resources": {}}, head]) is grows
