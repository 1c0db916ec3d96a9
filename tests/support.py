"""What many tests share."""

import contextlib
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

from hone_ray import RangeParameter

ROOT = Path(__file__).parents[1]


@contextlib.contextmanager
def connected_ray(**options):
    """A private Ray, or the head that tests/integrations/test_rays.py has started for a run of the tests on it."""
    import ray

    from hone_ray.executors.ray.embedded import embedded

    address = os.environ.get("TEST_RAY_ADDRESS")
    with ray.init(address) if address else embedded(**options):
        yield


def slow(*values, **options):
    """A case of a parametrized test that only `make test-integrations` runs."""
    return pytest.param(*values, marks=pytest.mark.slow, **options)


def box(n, low=-5, high=5):
    return [RangeParameter(f"x{i}", low, high) for i in range(n)]


def rows(result):
    """The table without the columns that depend on timing."""
    return result.df.drop(columns=["duration", "start", "worker"])


def assert_same_rows(one, other):
    import pandas as pd  # not above, since workers import this module

    pd.testing.assert_frame_equal(rows(one), rows(other), check_exact=True)


def start_script(folder, source, *arguments, **options):
    """Run Python source as script.py in a folder, with its output piped."""
    (folder / "script.py").write_text(textwrap.dedent(source))
    command = [sys.executable, "script.py", *map(str, arguments)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": os.environ, **options}
    return subprocess.Popen(command, cwd=folder, text=True, **options)


def run_script(folder, source, *arguments, status=0, **options):
    """Its standard output and error, once it has ended with `status`."""
    process = start_script(folder, source, *arguments, **options)
    out, err = process.communicate(timeout=200)
    assert process.returncode == status, err
    return out, err


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"not true within {seconds} s"
        time.sleep(0.02)
    return value
