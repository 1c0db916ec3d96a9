"""Carries calls from a copy of a trial in another process to the original, over loopback and with a token."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import secrets
import shutil
import socket
import tempfile
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from hone_ray import codec
from hone_ray.executors.ray.sharing import is_connected

_LINE = 1 << 24  # the most bytes of a call, after its token
_SILENCE = 10.0  # seconds after which a connection that says nothing is dropped
_TOKEN = 32  # characters
_ERRORS = {kind.__name__: kind for kind in (TypeError, ValueError, OSError)}


class Address(NamedTuple):
    port: int
    token: str
    node: str | None  # Ray's id for the machine, if the original is in a Ray task

    @property
    def is_far(self) -> bool:
        """Whether the original may be on another node."""
        return self.node not in (None, node) and is_connected()


class _Server:
    """One for each process, started when a trial is first pickled or forked."""

    def __init__(self) -> None:
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.receivers: dict[bytes, weakref.WeakMethod[Any]] = {}  # by token
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        while True:
            with contextlib.suppress(OSError, ValueError, TypeError), self.listener.accept()[0] as connection:
                connection.settimeout(_SILENCE)
                with connection.makefile("rb") as request:
                    if receive := (reference := self.receivers.get(request.read(_TOKEN))) and reference():
                        connection.sendall(_answer(receive, *codec.decode(json.loads(request.readline(_LINE)))))


def _answer(receive: Callable[..., Any], method: str, arguments: Any) -> bytes:
    try:
        return json.dumps([receive(method, arguments), None]).encode()
    except Exception as error:
        arguments = [error.errno, error.strerror] if isinstance(error, OSError) and error.errno else [str(error)]
        return json.dumps([arguments, type(error).__name__]).encode()


_servers: list[_Server] = []
_lock = threading.Lock()
node: str | None = None  # set in Ray's workers and their children


def address_of(receive: Callable[[str, Any], Any]) -> Address:
    """Where calls reach a method, for as long as its object lives."""
    with _lock:
        if not _servers:
            _servers.append(_Server())
    receivers, token = _servers[0].receivers, secrets.token_hex(_TOKEN // 2).encode()
    receivers[token] = weakref.WeakMethod(receive, lambda _: receivers.pop(token, None))
    return Address(_servers[0].listener.getsockname()[1], token.decode(), node)


def send(address: Address, method: str, arguments: Any) -> Any:
    """The original's answer; None if it is gone."""
    request = (address.token + json.dumps(codec.encode([method, arguments], labels=True)) + "\n").encode()
    if address.is_far:
        from hone_ray.executors.ray.transfer import on_node

        answer, error = on_node(address.node, soft=True)(_exchange, address.port, request)
    else:
        answer, error = _exchange(address.port, request)
    if error:
        raise _ERRORS.get(error, RuntimeError)(*answer)
    return answer


def _exchange(port: int, request: bytes) -> Any:
    with contextlib.suppress(OSError, ValueError), socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(request)
        with connection.makefile("rb") as answer:
            return json.loads(answer.read(_LINE))
    return None, None


def fetch(address: Address, folder: str) -> str:
    """One of the original's folders or, if this node does not have it, a copy."""
    if os.path.isdir(folder) or not address.is_far:
        return folder
    from hone_ray.executors.ray.transfer import here, mirror, on_node

    atexit.register(shutil.rmtree, copy := tempfile.mkdtemp(), ignore_errors=True)
    mirror(on_node(address.node), folder, here, copy)
    return copy


def fill(address: Address, folder: str, save: Callable[[Path], Any]) -> None:
    """Have `save` fill one of the original's folders, from any node."""
    if os.path.isdir(folder) or not address.is_far:
        return save(Path(folder))
    from hone_ray.executors.ray.transfer import here, mirror, on_node

    with tempfile.TemporaryDirectory() as copy:
        save(Path(copy))
        mirror(here, copy, on_node(address.node), folder)


def _forget_in_fork() -> None:
    global _lock
    _lock = threading.Lock()
    while _servers:
        _servers.pop().listener.close()


os.register_at_fork(after_in_child=_forget_in_fork)
