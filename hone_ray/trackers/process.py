"""A tracker in a process of its own.

There its library can hang, crash, start threads and keep global state, and neither the run nor the script's own use of
that library is any the worse.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import json
import os
import re
import socket
import subprocess
import sys
from multiprocessing.connection import Connection
from typing import Any

from hone_ray.executors import sweeper

_PROGRAM = """import json, sys
sys.path[:], given = json.loads(sys.argv[1])
from hone_ray.trackers.process import serve
serve(*given)"""


class TrackerError(Exception):
    """Its message holds no credential."""


class TrackerProcess:
    """Has the methods of the Tracker that `kind`, as "module:class", makes from `arguments`."""

    def __init__(self, kind: str, arguments: tuple[Any, ...], variables: dict[str, str]) -> None:
        self._kind, self._arguments, self._folder = kind, arguments, os.getcwd()
        self._sweeper = sweeper.Sweeper()
        self._variables = variables | sweeper.environment(self._sweeper.mark)
        self._start()

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            given = [list(map(os.path.abspath, sys.path)), [theirs.fileno(), self._sweeper.mark]]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, json.dumps(given)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,  # its library may print a URL with a password
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # so that Ctrl+C reaches only the driver
                cwd=self._folder,
                env=self._variables,
            )
            self._connection = Connection(ours.detach())

    def _call(self, method: str, *arguments: Any) -> Any:
        if method == "open" and self._process.poll() is not None and self._sweeper.watching:
            self._start()
        try:
            self._connection.send((self._kind, self._arguments, method, arguments))
            answer, error = self._connection.recv()
        except (EOFError, OSError):
            raise TrackerError(f"its process ended with status {self._process.wait()}") from None
        if error:
            raise TrackerError(error)
        return answer

    open = functools.partialmethod(_call, "open")
    write = functools.partialmethod(_call, "write")
    summarize = functools.partialmethod(_call, "summarize")

    @property
    def cpu_seconds(self) -> float:
        import psutil

        with contextlib.suppress(psutil.Error):
            return float(sum(psutil.Process(self._process.pid).cpu_times()[:2]))
        return 0.0

    def close(self) -> None:
        """What it has answered for is in the tracker, so nothing is left to flush."""
        self._sweeper.close()
        self._process.kill()
        self._process.wait()


def serve(descriptor: int, mark: int) -> None:
    sweeper.set_mark(mark)
    connection, tracker = Connection(descriptor), None
    while True:
        kind, settings, method, arguments = connection.recv()
        try:
            module, name = kind.split(":")
            tracker = tracker or getattr(importlib.import_module(module), name)(*settings)
            connection.send((getattr(tracker, method)(*arguments), None))
        except Exception as error:
            connection.send((None, described(error)))


def described(error: BaseException) -> str:
    """An error without the credentials that a URL, a header or a server's answer may hold."""
    text = f"{type(error).__name__}: {error}"
    for name, value in os.environ.items():
        if value and re.match("(MLFLOW|WANDB|DATABRICKS)_.*(TOKEN|PASSWORD|SECRET|KEY)$", name):
            text = text.replace(value, "***")
    text = re.sub(r"(?<=://)\S*(?=@)|(?<=\?)\S+=\S*|(?<=Basic )\S+|(?<=Bearer )\S+", "***", text)
    return " ".join(text.split())[:300].rstrip(".")
