"""Opens the dashboard's port, and starts its server beside a script."""

from __future__ import annotations

import atexit
import importlib.util
import json
import os
import secrets
import socket
import subprocess
import sys
from typing import NamedTuple

from hone_ray.storage.places import local_path, locate


class Listener(NamedTuple):
    """A port on loopback. Requests wait in it until a server answers them."""

    socket: socket.socket
    token: str

    @classmethod
    def open(cls, port: int) -> Listener:
        if not importlib.util.find_spec("aiohttp"):
            raise ValueError("The dashboard needs aiohttp. Run: pip install aiohttp.")
        if type(port) is not int or not 0 <= port < 1 << 16:
            raise ValueError(f"port must be a whole number up to 65535, or 0 for any free port, not {port!r}.")
        try:
            return cls(socket.create_server(("127.0.0.1", port)), secrets.token_urlsafe(24))
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise OSError(f"Port {port} cannot be used: {cause}. Name another, or none for any free port.") from None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.socket.getsockname()[1]}/?token={self.token}"


class Dashboard:
    """What `serve` returns. The page at its `url` is served until `close()`, or the end of a `with` block or script."""

    def __init__(self, url: str, process: subprocess.Popen[bytes]) -> None:
        self.url, self._process = url, process
        atexit.register(self.close)

    def close(self) -> None:
        atexit.unregister(self.close)
        with self._process:
            self._process.kill()  # it writes nothing, so it has nothing to finish

    def __enter__(self) -> Dashboard:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Dashboard at {self.url}"


def serve(run: str | os.PathLike[str], port: int = 0) -> Dashboard:
    """Serve a live page about a checkpoint or a saved result, and return at once.

        print(serve("runs/net").url)
        optimize(train, space, max_time=86400, checkpoint="runs/net")

    The run need not have begun. The server has a process of its own, so it never holds up a driver in this one.
    """
    if not isinstance(run, str | os.PathLike) or not str(run):
        raise TypeError(f"run must name a checkpoint's folder or URL, not {run!r:.80}.")
    if not local_path(run):
        locate(run)  # raises if the bucket cannot be reached
    listener = Listener.open(port)
    with listener.socket:
        url, descriptor = listener.url, listener.socket.fileno()
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "hone_ray.dashboard"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            pass_fds=[descriptor],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            start_new_session=True,  # Ctrl+C is for the run
        )
    assert process.stdin
    # Not as arguments, which other users can read: the run's URL may hold a key too.
    process.stdin.write(json.dumps([os.fspath(run), descriptor, listener.token]).encode() + b"\n")
    return Dashboard(url, process)
