"""A private Ray for one run: loopback only, with a token, and with no request to any outside address."""

import contextlib
import logging
import os
import secrets
from collections.abc import Iterator
from typing import Any
from unittest import mock

import ray
from ray._private import ray_constants
from ray._private.node import Node
from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

_ATTEMPTS = 3  # start-up can fail on a starved CPU


@contextlib.contextmanager
def embedded(**options: Any) -> Iterator[None]:
    """Ray has no public switches for most of this, which is why its version is bounded."""
    environment = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Ray's name for "listen on 127.0.0.1"
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    with contextlib.ExitStack() as stack:
        stack.callback(_reread_environment)
        for name, value in environment.items():
            stack.enter_context(_variable(name, value))
        _reread_environment()
        stack.enter_context(
            mock.patch.multiple(ray_constants, ENABLE_RAY_CLUSTER=False, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False)
        )
        stack.callback(ray.shutdown)
        # The API server asks cloud metadata addresses who the provider is, even with usage statistics off.
        with mock.patch.multiple(Node, start_api_server=mock.DEFAULT, start_monitor=mock.DEFAULT):
            _start(options)
        yield


def _start(options: dict[str, Any]) -> None:
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            ray.init(address="local", include_dashboard=False, logging_level=logging.ERROR, **options)
            return
        except Exception as error:
            ray.shutdown()
            if not attempts_left or isinstance(error, ValueError | TypeError):
                raise


def _reread_environment() -> None:
    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()


@contextlib.contextmanager
def _variable(name: str, value: str) -> Iterator[None]:
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        os.environ.pop(name, None)
        if before is not None:
            os.environ[name] = before
