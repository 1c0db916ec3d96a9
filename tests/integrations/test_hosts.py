"""Ray beyond loopback, on hosts made of network namespaces."""

import contextlib
import json
import sys
import textwrap
from pathlib import Path

import pytest

import hone_ray
from benchmarks.harness import hosts
from benchmarks.safety import chaos
from hone_ray import Result
from tests.support import ROOT, wait_until

pytestmark = pytest.mark.skipif(not hosts.possible(), reason="needs network namespaces")


@pytest.fixture
def network():
    with contextlib.closing(hosts.Network()) as network:
        yield network


def script(folder, source):
    (folder / "script.py").write_text(textwrap.dedent(source))
    return sys.executable, folder / "script.py"


def run_under_uv(host, folder, source):
    """All that Ray sees of `uv run` is an ancestor with that command line."""
    (folder / "run").write_text('"$@"; exit')
    (folder / "uv").symlink_to("/bin/sh")
    return host.run(folder / "uv", "run", *script(folder, source), cwd=folder)


def test_the_embedded_ray_is_private(network, tmp_path):
    source = """
        import os, grpc, psutil, pytest, ray  # Ray first, so that it has read its settings
        from hone_ray import RangeParameter, RayExecutor, optimize
        from hone_ray.executors.ray.embedded import embedded

        def look(result=None):
            sockets = psutil.net_connections()  # of the whole host
            ends = {end.ip.removeprefix("::ffff:") for each in sockets for end in (each.laddr, each.raddr) if end}
            assert ends == {"127.0.0.1"} and sum(each.status == "LISTEN" for each in sockets) > 2, sockets
            programs = str([each.cmdline() for each in psutil.Process().children() if each.status() != "zombie"])
            assert "raylet" in programs and "dashboard.py" not in programs and "/monitor.py" not in programs
            return True

        def without_token(result):
            with grpc.insecure_channel(ray.get_runtime_context().gcs_address) as channel:
                with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
                    channel.unary_unary("/ray.rpc.InternalKVGcsService/InternalKVExists")(b"", timeout=30)
            return look()

        before, space = dict(os.environ), [RangeParameter("x", 0, 1)]
        options = dict(method="random", max_evaluations=9, workers=1)
        assert optimize(lambda x: x, space, executor="ray", callback=without_token, **options).evaluations
        with embedded(num_gpus=1, resources={"licence": 1}, num_cpus=1):
            executor = RayExecutor(gpus=1, resources={"licence": 1})
            assert optimize(lambda x: x, space, executor=executor, callback=look, **options).evaluations
        assert not psutil.Process().children() and not ray.is_initialized()
        assert {name: os.environ.get(name) for name in before} == before and "RAY_AUTH_TOKEN" not in os.environ
        assert os.listdir(os.environ["HOME"]) == ["ray_bootstrap_config.yaml"]
        assert not [name for name in os.listdir(os.environ["RAY_TMPDIR"]) if name.startswith(("hone", "ray"))]

        assert ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV
        ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False  # uv has no project here to start workers in
        ray.init(num_cpus=1, include_dashboard=False, _node_ip_address="198.18.0.1")
        assert ray.get(ray.remote(ray.util.get_node_ip_address).remote()) == "198.18.0.1"
    """
    run_under_uv(network.head, tmp_path, source)


def test_three_hosts_without_the_code_and_one_is_cut_off(network, tmp_path):
    home, signs = tmp_path / "driver", tmp_path / "signs"
    (home / "package").mkdir(parents=True)
    signs.mkdir()
    (home / "package/__init__.py").write_text("from late import twice")
    (home / "late.py").write_text("def twice(x): return 2 * x")
    (home / "beside.py").write_text("def inside(x): return x - 0.9")
    source = f"""
        import os, time, ray, beside, hone_ray
        from hone_ray import Constraint, RangeParameter, SearchSpace, optimize

        def objective(x, trial):
            import package
            host = ray.util.get_node_ip_address()
            with open("{signs}/" + host, "a") as calls:
                print(trial.id, file=calls)
            while not os.path.exists("{signs}/go"):
                time.sleep(0.05)
            return dict(value=package.twice(x), host=host, code=hone_ray.__file__)

        ray.init()
        space = SearchSpace([RangeParameter("x", 0, 1)], [Constraint.function(beside.inside)])
        optimize(objective, space, method="genetic", islands=2, max_evaluations=40, checkpoint="run")
    """
    hidden = [home, Path(hone_ray.__file__).parent]
    network.start_head()
    first = network.add_node("--num-cpus=1", hidden=hidden)
    driver = network.head.start(*script(home, source), cwd=home)
    second = network.add_node("--num-cpus=1", hidden=hidden)  # joins in mid-run

    def calls(host):
        assert driver.poll() is None, driver.stdout.read()
        return (signs / host.address).read_text().split() if (signs / host.address).exists() else []

    (stranded,), (kept,) = wait_until(lambda: calls(first), 120), wait_until(lambda: calls(second), 120)
    network.cut_off(first)
    while "marked dead" not in (line := driver.stdout.readline()):
        assert line
    (signs / "go").touch()
    output = driver.communicate(timeout=120)[0]
    df = Result.load(home / "run").df
    assert driver.returncode == 0 and len(df) == 40, output
    assert (df.value == 2 * df.x).all() and set(df.host) == {second.address} and hone_ray.__file__ not in set(df.code)
    done = (signs / second.address).read_text().split()
    assert done.count(kept) == done.count(stranded) == 1


def test_an_autoscaler_sees_the_demand(network, tmp_path):
    config = {
        "cluster_name": "test",
        "max_workers": 2,
        "head_node_type": "ray.head.default",
        "provider": {"type": "fake_multinode", "use_node_id_as_ip": True, "disable_node_updaters": True},
        "auth": {},
        "file_mounts": {},
        "upscaling_speed": 1,
        "idle_timeout_minutes": 5,
        **{f"{kind}_commands": [] for kind in ("initialization", "setup", "head_setup", "worker_setup")},
        **{f"{kind}_start_ray_commands": [] for kind in ("head", "worker")},
        "cluster_synced_files": [],
        "docker": {},
    }
    config["provider"]["disable_launch_config_check"] = True
    config["available_node_types"] = {
        "ray.head.default": {"resources": {"CPU": 1}, "node_config": {}, "max_workers": 0},
        "licensed": {"resources": {"CPU": 1, "licence": 1}, "node_config": {}, "min_workers": 0, "max_workers": 2},
    }
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    network.environment |= {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
    network.environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"], network.head.address = "0", "127.0.0.1"
    network.start_head("--num-cpus=1", f"--autoscaling-config={tmp_path}/config.yaml")
    source = """
        import time, ray
        from hone_ray import RangeParameter, RayExecutor, optimize

        def objective(x):
            time.sleep(0.6)
            return dict(value=x, node=ray.get_runtime_context().get_node_id())

        options = dict(executor=RayExecutor(resources={"licence": 1}), callback=lambda r: r.df.node.nunique() == 2)
        print(optimize(objective, [RangeParameter("x", 0, 1)], method="random", max_time=100, **options).stop_reason)
    """
    assert "callback" in run_under_uv(network.head, tmp_path, source).split()


@pytest.mark.skipif(" " in sys.executable, reason="Ray's client server cannot start from a path with a space")
def test_the_local_cluster_script_and_ray_job_submit(network, tmp_path):
    pytest.importorskip("aiohttp")
    submit = [
        "ray",
        "job",
        "submit",
        "--address=http://127.0.0.1:8265",
        f"--working-dir={ROOT}/cluster",
        "--",
        "sh",
        "-c",
    ]
    job = f"python search.py inside 9; python search.py {tmp_path}/run 60"
    environment = {"NODES": "2", "DASHBOARD": "true"}
    output = network.head.run(ROOT / "cluster/local.sh", *submit, job, env=environment)
    assert "would vanish with the job" in output and Result.load(tmp_path / "run").evaluations == 60
    wait_until(lambda: not network.head.processes(), 20)


def test_a_large_state_outlives_its_node_and_stays_out_of_the_drivers_memory(network, tmp_path):
    (home := tmp_path / "driver").mkdir()
    source = f"""
        import os, resource, time, hone_ray, ray

        def train(trial, x):
            def save(folder):
                with (folder / "weights").open("wb") as file:
                    file.writelines(bytes([n % 256]) * (1 << 20) for n in range(512))

            if not trial.restored:
                (trial.dir / "notes").write_text("first")
                print("saving")
                trial.report(1, x, save)
                open("{tmp_path}/saved", "w").close()
                time.sleep(600)
            with (trial.restored / "weights").open("rb") as file:
                assert all(file.read(1 << 20) == bytes([n % 256]) * (1 << 20) for n in range(512))
            (trial.dir / "more").write_text((trial.dir / "notes").read_text())
            trial.report(2, x)
            return x

        ray.init()
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        options = dict(method="random", max_evaluations=1, checkpoint="run", save_every=0, on_error="raise")
        hone_ray.optimize(train, [hone_ray.RangeParameter("x", 0, 1)], **options)
        print("grew by", (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) >> 10)
    """
    network.start_head()
    first = network.add_node("--num-cpus=1", hidden=[home])
    driver = network.head.start(*script(home, source), cwd=home)
    wait_until(lambda: (tmp_path / "saved").exists() or driver.poll() is not None, 200)
    first.kill()
    network.add_node("--num-cpus=1", hidden=[home])
    output = driver.communicate(timeout=200)[0]
    assert driver.returncode == 0 and int(output.split("grew by")[1].split()[0]) < 250, output
    result = Result.load(home / "run")
    assert list(result.curves.step) == [1, 2] and result.log(0) == "saving\n"
    assert (result.best_dir / "more").read_text() == "first" and not (home / "run/trials/states").exists()


def test_a_short_chaos_run():
    with contextlib.closing(chaos.Chaos(seed=1)) as run:
        assert not run.run("genetic", "ray", ["actor", "worker", "node", "driver"])
        assert not run.run("cmaes", "processes", ["driver", "worker", "driver"])
        assert not run.run("trainings", "ray", ["node", "driver", "worker"])


def test_a_short_chaos_run_in_a_bucket():
    with contextlib.closing(chaos.BucketChaos(seed=1)) as run:
        assert not run.run("trainings", "processes", ["driver", "worker", "driver", "driver"])
        assert not run.run("cmaes", "processes", ["worker", "driver"])
