import gc
import os

import pytest
from hypothesis import settings

from tests.support import connected_ray

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112 (or Ray's workers would starve beside the other tests)


@pytest.fixture(autouse=True)
def no_named_cluster(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)


@pytest.fixture(scope="module")
def shared_ray():
    """One Ray with 2 CPUs for a module. While it is up, a run that names no executor uses it."""
    with connected_ray(num_cpus=2):
        yield


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk thousands of tests and their libraries
