"""The files in cluster/ that need a cloud, Kubernetes or Slurm to run."""

import os
import re
import shutil
import signal
import subprocess

import pytest
import yaml

from tests.support import ROOT, wait_until

FOLDER = ROOT / "cluster"


def test_the_launcher_file_fits_rays_schema():
    from ray.autoscaler._private.util import validate_config

    config = yaml.safe_load((FOLDER / "launcher.yaml").read_text())
    validate_config({"cluster_synced_files": [], **config})  # a default that `ray up` fills in first
    assert all((ROOT / path).exists() for path in config["file_mounts"].values() if "auth_token" not in path)


def test_they_name_one_ray_which_has_tokens_and_keep_the_run_in_a_bucket():
    launcher, job, image = ((FOLDER / name).read_text() for name in ("launcher.yaml", "rayjob.yaml", "Dockerfile"))
    (minor,) = set(re.findall(r"\b2\.(\d+)\.\d+", launcher + job + image))
    assert int(minor) >= 52 and "source[s3]" in launcher and "source[s3]" in image
    assert "search.py s3://" in launcher and "search.py s3://" in yaml.safe_load(job)["spec"]["entrypoint"]


@pytest.mark.parametrize(
    ("named", "host", "stop"),
    [
        ("fd00::5 198.18.0.5", "198.18.0.5", signal.SIGUSR1),
        ("fe80::1%eth0 fd00::5 fd00::6", "[fd00::5]", signal.SIGTERM),
        ("::1 127.0.1.1", "198.18.0.9", signal.SIGUSR1),
    ],
)
def test_the_slurm_script_finds_its_address_saves_and_is_queued_again(named, host, stop, tmp_path):
    programs = {
        "hostname": f'[ "$1" = --ip-address ] && echo "{named}" || echo "198.18.0.9 "',
        "srun": 'echo "$@" >> steps',
        "scontrol": 'echo "$@" >> log',
        "search": 'trap "echo saved >>log; exit" TERM; sleep 1; echo $RAY_ADDRESS >>log; while sleep 0.1; do :; done',
        "ray": "",
        "python": "",
    }
    for name, text in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    slurm = {"SLURM_JOB_ID": "7", "SLURMD_NODENAME": "first", "SLURM_CPUS_PER_TASK": "2", "SLURM_JOB_NUM_NODES": "3"}
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", **slurm}
    job = subprocess.Popen(["bash", FOLDER / "slurm.sh", "search"], cwd=tmp_path, env=environment)
    wait_until((tmp_path / "log").exists)
    job.send_signal(stop)
    assert job.wait(30) == 143
    again = ["requeue 7"] * (stop == signal.SIGUSR1)
    assert (tmp_path / "log").read_text().splitlines() == [f"{host}:20007", "saved", *again]
    steps = (tmp_path / "steps").read_text().split()
    assert {f"--node-ip-address={host.strip('[]')}", "--port=20007", f"--address={host}:20007"} <= set(steps)


@pytest.mark.parametrize("name", ["launcher.yaml", "rayjob.yaml", "slurm.sh", "local.sh"])
def test_token_authentication_is_on(name):
    assert re.search(r"^[^#]*(RAY_AUTH_MODE=|mode: )token", (FOLDER / name).read_text(), re.MULTILINE)


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs shellcheck")
def test_the_scripts_pass_shellcheck():
    assert subprocess.run(["shellcheck", *FOLDER.glob("*.sh")], capture_output=True, text=True).stdout == ""
