"""The contract of a store, and the tests of runs in buckets, on a real S3 server."""

import contextlib
import os
import secrets
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from benchmarks.harness import s3
from hone_ray import CheckpointError, Result
from hone_ray.storage.places import checkpoint_store
from tests.storage.test_bucket import *  # noqa: F403
from tests.storage.test_bucket import Place, search, until, writes
from tests.storage.test_store import *  # noqa: F403


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with contextlib.closing(s3.Server(tmp_path_factory.mktemp("s3") / "log")) as server:
        yield server


class S3Place(Place):
    """Its clients go through a relay, which drops every connection while the store is away."""

    def __init__(self, server):
        self.url, self.is_away, self._server = f"s3://{s3.BUCKET}/{secrets.token_hex(4)}/run", False, server
        self.listener = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def requests(self):
        return self._server.requests

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=self.listener.accept()[:1], daemon=True).start()

    def _relay(self, client):
        with contextlib.suppress(OSError), client, socket.create_connection(("127.0.0.1", self._server.port)) as store:
            while True:
                for source in select.select([client, store], [], [])[0]:
                    if not (data := source.recv(1 << 20)) or self.is_away:
                        return
                    (store if source is client else client).sendall(data)


@pytest.fixture
def place(server, monkeypatch):
    place = S3Place(server)
    relay = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{place.listener.getsockname()[1]}"}
    for name, value in (server.environment | relay).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("FSSPEC_S3", '{"config_kwargs": {"retries": {"max_attempts": 0}}}')
    with place.listener:
        yield place


@pytest.fixture
def connect(place):
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(contextlib.closing(checkpoint_store(place.url)))


def test_keys_and_options_in_the_url_are_used_and_never_stored_or_shown(place, monkeypatch, caplog):
    url = place.url.replace("://", "://KEYID:very/s3cret+@") + f"?endpoint_url={os.environ['AWS_ENDPOINT_URL']}"
    with monkeypatch.context() as patch:
        for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL":
            patch.delenv(name)
        search(url, 3, writes)
        assert (search(url, 5, writes).best_dir / "model").exists()
        with pytest.raises(CheckpointError, match="bucket does not exist") as caught:
            search(url.replace("@runs", "@mistyped"), 3)
    everything = f"{place.stored()}{caplog.text}{caught.value}"
    assert f"Resuming {place.url}:" in everything and "s3cret" not in everything and "KEYID" not in everything


def test_a_large_file_goes_in_parts(place):
    def objective(x0, x1, trial):
        (trial.dir / "model").write_bytes(model)
        return 0.0

    model = os.urandom(1 << 20) * 35
    search(place.url, 1, objective)
    assert (Result.load(place.url).dir(0) / "model").read_bytes() == model


def test_sigterm_while_the_store_hangs_keeps_the_results_in_a_folder(place, server):
    script = f"""
import time
from hone_ray import RangeParameter, optimize
objective = lambda x: time.sleep(0.1) or x
optimize(objective, [RangeParameter("x", 0, 1)], method="random", max_time=200, checkpoint={place.url!r})
"""
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, text=True) as driver:
        try:
            until(place.rows)
            server.process.send_signal(signal.SIGSTOP)
            time.sleep(1)
            driver.terminate()
            assert "the run is kept in" in driver.communicate(timeout=30)[1] and driver.returncode == 143
        finally:
            driver.kill()
            server.process.send_signal(signal.SIGCONT)
    (aside,) = Path().glob("hone-ray-unsent-*")
    assert Result.load(aside).evaluations > place.rows()
