"""The files in cluster/ that need a cloud, Kubernetes or Slurm to run."""

import re
import shutil
import subprocess

import pytest
import ray
import yaml

from tests.support import ROOT

FOLDER = ROOT / "cluster"


def test_the_launcher_file_fits_rays_schema():
    from ray.autoscaler._private.util import validate_config

    config = yaml.safe_load((FOLDER / "launcher.yaml").read_text())
    validate_config({"cluster_synced_files": [], **config})  # a default that `ray up` fills in first
    assert all((ROOT / path).exists() for path in config["file_mounts"].values() if "auth_token" not in path)


@pytest.mark.parametrize("name", ["launcher.yaml", "rayjob.yaml", "Dockerfile"])
def test_they_name_the_ray_that_is_installed(name):
    assert set(re.findall(r"\b(2\.\d+)\.\d+", (FOLDER / name).read_text())) == {ray.__version__.rpartition(".")[0]}


@pytest.mark.parametrize("name", ["launcher.yaml", "rayjob.yaml", "slurm.sh", "local.sh"])
def test_token_authentication_is_on(name):
    assert re.search(r"^[^#]*(RAY_AUTH_MODE=|mode: )token", (FOLDER / name).read_text(), re.MULTILINE)


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs shellcheck")
def test_the_scripts_pass_shellcheck():
    assert subprocess.run(["shellcheck", *FOLDER.glob("*.sh")], capture_output=True, text=True).stdout == ""
