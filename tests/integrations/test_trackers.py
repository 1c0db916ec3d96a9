"""`track=`, with the real libraries and a real MLflow server on loopback."""

import json
import math
import multiprocessing
import os
import re
import shutil
import signal
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path
from urllib.request import urlopen

import psutil
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from hone_ray import ChoiceParameter, EvaluationFailed, RangeParameter, Result, optimize
from hone_ray.trackers import mirror, tracking
from tests.support import ROOT, wait_until

X = [RangeParameter("x", 0, 1)]
ALL = ["mlflow", "tensorboard", "wandb"]
PRIVATE = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "WANDB_ERROR_REPORTING": "false"}
SECRET = "0123456789abcdef" * 2 + "01234567"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port, folder = free.getsockname()[1], tmp_path_factory.mktemp("server")
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    variables = os.environ | PRIVATE | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    process = subprocess.Popen(command, cwd=folder, env=variables, start_new_session=True)

    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_until(is_up, 200)
        urlopen(f"http://127.0.0.1:{port}/api/2.0/mlflow/experiments/get?experiment_id=0").close()
        yield f"127.0.0.1:{port}"
    finally:
        family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
        for each in reversed(family):
            each.kill()
        process.wait()


@pytest.fixture(autouse=True)
def private(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("MLFLOW_", "WANDB_"))]:
        monkeypatch.delenv(name)
    own = {"WANDB_MODE": "offline", "WANDB_API_KEY": SECRET, "MLFLOW_EXPERIMENT_NAME": tmp_path.name}
    own |= {f"WANDB_{each}_DIR": str(tmp_path / "home") for each in ("CACHE", "CONFIG", "DATA")}
    for name, value in (PRIVATE | own).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(mirror, "WORTH_A_RUN", 0)
    monkeypatch.setattr(tracking, "_TURN", 0.05)
    for limit in "LONGEST_WAIT", "SILENCE":  # for a busy machine
        monkeypatch.setattr(tracking, limit, 100)


@pytest.fixture
def mlflow(server, monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:{SECRET}@{server}")
    return mlflow


# Each of these gives, by id: the parameters, the latest results, each curve, and whether it has failed.


def mlflow_runs(client=None):
    from mlflow import MlflowClient

    client = client or MlflowClient()
    experiment = client.get_experiment_by_name(os.environ["MLFLOW_EXPERIMENT_NAME"])
    return client, client.search_runs([experiment.experiment_id]) if experiment else []


def in_mlflow(_=None):
    client, runs = mlflow_runs()
    parents, found = [run.info.run_id for run in runs if "hone_ray.run" in run.data.tags], {}
    for run in (run for run in runs if "hone_ray.id" in run.data.tags):
        assert [run.data.tags["mlflow.parentRunId"]] == parents and int(run.data.tags["hone_ray.id"]) not in found
        keys = [key for key in run.data.metrics if key.startswith("curve/")]
        curves = {
            key: sorted((m.step, m.value) for m in client.get_metric_history(run.info.run_id, key)) for key in keys
        }
        assert run.info.status == {"ok": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}[run.data.tags["status"]]
        found[int(run.data.tags["hone_ray.id"])] = (
            run.data.params,
            run.data.metrics,
            curves,
            run.info.status == "FAILED",
        )
    return found


def in_tensorboard(checkpoint):
    found = {}
    for folder in Path(checkpoint).glob("tensorboard/*/"):
        events = EventAccumulator(str(folder), {"scalars": 0}, purge_orphaned_data=False).Reload()
        curves = {tag: [(each.step, each.value) for each in events.Scalars(tag)] for tag in events.Tags()["scalars"]}
        plugin = events.PluginTagToContent("hparams")
        start = metadata.parse_session_start_info_plugin_data(plugin[metadata.SESSION_START_INFO_TAG])
        end = metadata.parse_session_end_info_plugin_data(plugin[metadata.SESSION_END_INFO_TAG])
        params = {name: getattr(value, value.WhichOneof("kind")) for name, value in start.hparams.items()}
        found[int(folder.name)] = params, {tag: curve[-1][1] for tag, curve in curves.items()}, curves, end.status == 2
    return found


def wandb_records(file):
    """The file has a header of 7 bytes, and blocks of 32 KiB with the parts of records, as in LevelDB's log."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, record = file.read_bytes(), 7, b""
    while (at := at + (left if (left := -at % 32768) < 7 else 0)) < len(data):
        _, size, kind = struct.unpack_from("<IHB", data, at)
        record, at = record + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):
            yield Record.FromString(record)
            record = b""


def in_wandb(_=None):
    def values(items):
        return {".".join(each.nested_key) or each.key: json.loads(each.value_json) for each in items}

    found = {}
    for file in Path("wandb").glob("offline-run-*/run-*-*.wandb"):
        params, results, curves, failed, id = {}, {}, {}, 0, int(file.stem.rpartition("-")[2])
        for record in wandb_records(file):
            params, results = params | values(record.config.update), results | values(record.summary.update)
            for name, value in values(record.history.item).items():
                curves.setdefault(name, []).append((record.history.step.num, value))
            failed |= record.exit.exit_code
        assert id not in found
        found[id] = {key: value for key, value in params.items() if key[0] != "_"}, results, curves, bool(failed)
    return found


READERS = {"mlflow": in_mlflow, "tensorboard": in_tensorboard, "wandb": in_wandb}


def assert_mirrored(result, checkpoint, names=ALL):
    for name in names:
        found = READERS[name](checkpoint)
        assert sorted(found) == result.df.index.tolist(), name
        for id, row in result.df.iterrows():
            params, results, curves, failed = found[id]
            assert failed == (row.status == "failed") and (failed or results["value"] == pytest.approx(row.value)), name
            assert "x" not in row or float(params["x"]) == row.x, name
            assert curves.get("curve/value", []) == [pytest.approx(each) for each in row.get("curve") or ()], name


def forked(run):
    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    process.join()
    return process.exitcode


def processes_here():
    """Those that have been started in this test's folder."""
    others = psutil.process_iter(["cwd", "status"])
    return [p for p in others if p.info["cwd"] == os.getcwd() and p.pid != os.getpid() and p.info["status"] != "zombie"]


def test_the_manual_beside_the_scripts_own_runs(mlflow):
    import wandb

    page = (ROOT / "docs/trackers.md").read_text()
    with mlflow.start_run() as own, wandb.init(project="mine") as mine:
        exec(re.search(r"^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE)[1], {"__name__": "manual"})
        mlflow.log_metric("own", 1)
        wandb.log({"own": 1})
        assert mlflow.active_run() is own and wandb.run is mine and mine.id in os.readlink("wandb/latest-run")
    wandb.teardown()
    result = Result.load("runs/net")
    assert_mirrored(result, "runs/net")
    assert_mirrored(Result.load("runs/by_hand"), "runs/by_hand", ["tensorboard"])
    runs = {run.info.run_name: run for run in mlflow_runs()[1]}
    assert runs[own.info.run_name].data.metrics == {"own": 1} and runs["net"].info.status == "FINISHED"
    assert runs["net"].data.metrics == {"evaluations": 5, "best_value": result.best_value}
    first = next(each.run for each in wandb_records(next(Path().glob("wandb/*/run-*-0.wandb"))) if each.HasField("run"))
    assert (first.project, first.display_name) == ("mine", "net-0") and first.run_group.startswith("net-")
    assert not processes_here()


def test_pauses_and_a_kill_leave_one_run_for_each_evaluation(mlflow, caplog):
    def run(budget, at_step=lambda trial, step: None):
        def train(trial, x):
            if trial.id == 2:
                raise EvaluationFailed("no")
            for step in range(trial.step + 1, 10):
                trial.report(step, x + 1 / step, save=lambda folder: None, size=step)
                at_step(trial, step)
            return x

        options = {"steps_per_trial": 9, "max_total_steps": budget, "seed": 0, "keep_results": True}
        return optimize(train, X, checkpoint="run", track=ALL, **options)

    def die_once_all_have_more_than_is_saved(trial, step):
        if trial.step and step == trial.step + 1:
            for ledger in "tensorboard/*.json", "wandb-*.json":
                running = f'"{trial.id}": ["running"'
                wait_until(lambda: any(running in file.read_text() for file in Path("run").glob(ledger)), 150)  # noqa: B023
            wait_until(lambda: sum(run.info.status == "RUNNING" for run in mlflow_runs()[1]) == 2, 150)
            os.kill(os.getpid(), signal.SIGKILL)

    assert forked(lambda: run(30, die_once_all_have_more_than_is_saved)) == -9
    wait_until(lambda: not processes_here())
    before = {run.info.run_id for run in mlflow_runs()[1]}
    assert_mirrored(result := run(30), "run")
    assert set(result.df.status) == {"ok", "pruned", "failed"} and before < {r.info.run_id for r in mlflow_runs()[1]}
    shutil.rmtree(next(Path("wandb").glob("offline-run-*-2")))
    assert_mirrored(run(45), "run")
    stored = b"".join(
        file.read_bytes() for folder in ("run", "wandb") for file in Path(folder).rglob("*") if file.is_file()
    )
    assert SECRET.encode() not in stored and SECRET not in caplog.text and "Cannot" not in caplog.text


def test_odd_names_and_values_and_changed_parameters_lose_no_row(mlflow, caplog):
    names = ["loss@5", "loss#5", "../up", "a//b", "_step", "mlflow.runName", "é 字", "n" * 300, "nul\0"]
    values = [math.nan, math.inf, 10**400, "long" * 5000, "nul\0", None, True, [1], -1e300]
    space = [*X, *(ChoiceParameter(name, [each, object]) for name, each in zip(names[:8], values[1:], strict=True))]
    space += [RangeParameter(f"p{i}", 0, 1) for i in range(110)]

    def train(trial, x, **params):
        for step in range(trial.step + 1, 3):
            trial.report(step, {"value": x} | dict.fromkeys(names, math.nan), save=lambda folder: None)
            time.sleep(0.1)
        return {
            "value": x,
            **dict(zip(names, values, strict=True)),
            **{f"m{i}": i for i in range(900 * (trial.id == 0))},
        }

    def wait_for_trackers(result):
        wait_until(lambda: len(mlflow_runs()[1]) > 1 and list(Path().glob("runs/*/tensorboard/0")), 150)

    options = {"method": "pbt", "steps_per_trial": 2, "interval": 1, "population": 4, "seed": 0}
    result = optimize(train, space, track=ALL, callback=wait_for_trackers, **options)
    (folder,) = Path("runs").iterdir()
    assert result.table.schedules and "Cannot" not in caplog.text and str(folder) in caplog.text
    for name, read in READERS.items():
        found = read(folder)
        assert {id: float(each[0]["x"]) for id, each in found.items()} == result.df.x.to_dict(), name
        assert {len(each[0]) for each in found.values()} == {len(space)} and found[0][1]["m899"] == 899, name
        assert sum(name.startswith("curve/") for name in found[0][2]) == len(names) + 1, name


def test_a_server_that_hangs_or_is_down_harms_nothing_and_catches_up(mlflow, server, monkeypatch, caplog):
    def run(address, objective=lambda x: x):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:{SECRET}@{address}")
        return optimize(objective, X, max_evaluations=3, checkpoint="run", track="mlflow", keep_results=True)

    def terminate_once_it_hangs(trial, x):
        if trial.id == 2:
            requests.append(silent.accept())
            Path("signalled").touch()
            os.kill(os.getpid(), signal.SIGTERM)
        return x

    with socket.create_server(("127.0.0.1", 0)) as silent:
        address, requests = f"127.0.0.1:{silent.getsockname()[1]}", []
        assert forked(lambda: run(address, terminate_once_it_hangs)) == 143
        assert time.time() - Path("signalled").stat().st_mtime < 5
        wait_until(lambda: not processes_here())
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert run(f"127.0.0.1:{closed.getsockname()[1]}").evaluations == 3
    assert "Cannot write to MLflow" in caplog.text and "Run it again" in caplog.text and SECRET not in caplog.text
    assert_mirrored(run(server), "run", ["mlflow"])


def test_a_tracker_that_crashes_or_has_more_than_its_ledger_says_gets_no_duplicates(caplog):
    def train(trial, x):
        if trial.id == 1:
            wait_until(lambda: list(Path("run").glob("wandb-*.json")))
            (process,) = (each for each in psutil.Process().children() if "trackers.process" in str(each.cmdline()))
            process.kill()
        trial.report(1, x)
        return x

    def run(budget):
        options = {"checkpoint": "run", "track": ALL[1:], "keep_results": True}
        return optimize(train, X, method="random", max_evaluations=budget, **options)

    run(2)
    earlier = {file: file.read_bytes() for pattern in ("wandb-*", "*/*.json") for file in Path("run").glob(pattern)}
    run(4)
    for file, data in earlier.items():
        file.write_bytes(data)
    assert_mirrored(run(4), "run", ALL[1:])
    assert len(earlier) == 2 and "ended with status -9" in caplog.text and not processes_here()
