"""Carries reports from a copy of a trial in another process to the original, over loopback and with a token."""

from __future__ import annotations

import contextlib
import json
import os
import secrets
import socket
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from hone_ray.executors.ray.sharing import is_connected

_LINE = 4096  # the most bytes of a request
_SILENCE = 10.0  # seconds after which a connection that says nothing is dropped


class Address(NamedTuple):
    port: int
    token: str
    node: str | None  # Ray's id for the machine, if the original is in a Ray task


class _Server:
    """One for each process, started when a trial is first pickled or forked."""

    def __init__(self) -> None:
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.receivers: dict[str, weakref.WeakMethod[Any]] = {}  # by token
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        while True:
            with contextlib.suppress(OSError, ValueError, TypeError), self.listener.accept()[0] as connection:
                connection.settimeout(_SILENCE)
                with connection.makefile("rb") as request:
                    answer = self._answer(*json.loads(request.readline(_LINE)))
                connection.sendall(json.dumps(answer).encode())

    def _answer(self, token: str, step: float, value: float) -> bool | str:
        receive = (reference := self.receivers.get(token)) and reference()
        try:
            return bool(receive and receive(step, value))
        except ValueError as error:
            return str(error)


_servers: list[_Server] = []
_lock = threading.Lock()
node: str | None = None  # set in Ray's workers and their children


def address_of(receive: Callable[[float, float], bool]) -> Address:
    """Where reports reach a method, for as long as its object lives."""
    with _lock:
        if not _servers:
            _servers.append(_Server())
    receivers, token = _servers[0].receivers, secrets.token_hex(16)
    receivers[token] = weakref.WeakMethod(receive, lambda _: receivers.pop(token, None))
    return Address(_servers[0].listener.getsockname()[1], token, node)


def send(address: Address, step: Any, value: float) -> bool:
    """Whether the trial is pruned. A copy that has outlived its evaluation, as in a saved model, reports to nobody."""
    if address.node not in (None, node) and is_connected():
        from hone_ray.executors.ray.affinity import call_on

        answer = call_on(address.node, _exchange, address._replace(node=None), step, value)
    else:
        answer = _exchange(address, step, value)
    if isinstance(answer, str):
        raise ValueError(answer)
    return answer


def _exchange(address: Address, step: Any, value: float) -> bool | str:
    with contextlib.suppress(OSError, ValueError), socket.create_connection(("127.0.0.1", address.port)) as connection:
        connection.sendall(json.dumps([address.token, step, value], default=repr).encode() + b"\n")
        with connection.makefile("rb") as answer:
            return json.loads(answer.read(_LINE))
    return False


def _forget_in_fork() -> None:
    global _lock
    _lock = threading.Lock()
    while _servers:
        _servers.pop().listener.close()


os.register_at_fork(after_in_child=_forget_in_fork)
