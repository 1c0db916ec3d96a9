"""A private Ray for one run: loopback only, with a token, and with no request to any outside address."""

import contextlib
import functools
import logging
import os
import secrets
from collections.abc import Iterator
from typing import Any
from unittest import mock

import ray
from ray._private import ray_constants, services, utils
from ray._private.accelerators import tpu
from ray._private.node import Node
from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

from hone_ray.executors.shipping.settings import variables
from hone_ray.executors.sweeper import Sweeper, environment, set_mark

_ATTEMPTS = 3  # start-up can fail on a starved CPU


@contextlib.contextmanager
def embedded(**options: Any) -> Iterator[None]:
    """Ray has no public switches for most of this, which is why its version is bounded."""
    settings = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Ray's name for "listen on 127.0.0.1"
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    with contextlib.ExitStack() as stack:
        stack.callback(_reread_environment)
        stack.enter_context(variables(settings))
        _reread_environment()
        stack.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        # Ray's agents outlive a killed driver by a minute. Its folder holds sockets, whose paths must be short.
        sweeper = stack.enter_context(contextlib.closing(Sweeper(os.environ.get("RAY_TMPDIR", "/tmp"))))
        stack.callback(_stop)
        _start(sweeper, options)
        yield


def connect(**options: Any) -> None:
    """`ray.init`, without its SIGTERM handler, which would take the place of the run's.

    Under `uv run`, Ray would also upload the current folder and start workers through uv. That raises in a project's
    subfolder, and for a script with inline metadata it waits for ever on workers that cannot import Ray.
    """
    with (
        mock.patch.object(utils, "set_sigterm_handler"),
        mock.patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
    ):
        logging.getLogger("ray._private.worker").addFilter(_not_about_sigterm)
        ray.init(logging_level=logging.WARNING, **options)


def _not_about_sigterm(record: logging.LogRecord) -> bool:
    """Outside the main thread, Ray warns that it has set no handler."""
    return not str(record.msg).startswith("SIGTERM handler is not set")


def _start(sweeper: Sweeper, options: dict[str, Any]) -> None:
    # The API server asks cloud metadata addresses who the provider is, even with usage statistics off. So does the
    # search for TPUs. A signal to the driver's group must not end Ray first, or Ray ends the driver with status 1.
    with (
        mock.patch.multiple(Node, start_api_server=mock.DEFAULT, start_monitor=mock.DEFAULT),
        mock.patch.object(services, "ConsolePopen", functools.partial(_popen, services.ConsolePopen, sweeper.mark)),
        mock.patch.object(tpu, "_get_tpu_metadata", return_value=None),
    ):
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                os.makedirs(sweeper.folder, 0o700)
                return connect(address="local", include_dashboard=False, _temp_dir=sweeper.folder, **options)
            except Exception as error:
                _stop()
                sweeper.sweep()
                if not attempts_left or isinstance(error, ValueError | TypeError):
                    raise


def _popen(popen: Any, mark: int, command: Any, *, env: Any, preexec_fn: Any, **options: Any) -> Any:
    """Only Ray's processes get its mark, and none that another thread starts meanwhile."""

    def prepare() -> None:
        set_mark(mark)
        preexec_fn()

    return popen(command, env={**env, **environment(mark)}, preexec_fn=prepare, start_new_session=True, **options)


def _stop() -> None:
    """Nothing in this Ray is worth the seconds of a graceful end."""
    kill = Node.kill_all_processes
    with mock.patch.object(Node, "kill_all_processes", lambda node, **_: kill(node, check_alive=False, wait=True)):
        ray.shutdown()


def _reread_environment() -> None:
    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()
