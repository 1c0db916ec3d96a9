"""A private Ray for one run: loopback only, with a token, and with no request to any outside address.

Ray has no public switches for most of this, and any release may move the private ones. So none is needed before a Ray
is to start, and what they should bring about is checked.
"""

import contextlib
import functools
import ipaddress
import logging
import os
import re
import secrets
from collections.abc import Iterator
from typing import Any
from unittest import mock

import psutil
import ray

from hone_ray.errors import NotPrivateError
from hone_ray.executors.shipping.settings import variables
from hone_ray.executors.sweeper import Sweeper, environment, set_mark

HAS_TOKENS = tuple(map(int, re.findall(r"\d+", ray.__version__))) >= (2, 52)
_ATTEMPTS = 3  # start-up can fail on a starved CPU
_PROGRAMS = {"gcs_server", "raylet", "log_monitor.py"}  # which are known to ask no outside address


def _refusal(cause: str) -> NotPrivateError:
    return NotPrivateError(
        f"hone_ray cannot start a private Ray {ray.__version__}: {cause}. Use executor='processes', join a cluster, "
        "call ray.init() first for a Ray of your own, or install a Ray from 2.52 to 2.61."
    )


@contextlib.contextmanager
def embedded(**options: Any) -> Iterator[None]:
    """`options` are for `ray.init`."""
    if not HAS_TOKENS:
        raise _refusal("it has no tokens, so any user of this machine could run code in it")
    with contextlib.ExitStack() as stack:
        with _moved_names_refused():
            stack.enter_context(_private_settings())
            kill = ray._private.node.Node.kill_all_processes
        # Ray's agents outlive a killed driver by a minute. Its folder holds sockets, whose paths must be short.
        sweeper = stack.enter_context(contextlib.closing(Sweeper(os.environ.get("RAY_TMPDIR", "/tmp"))))
        stack.callback(_stop, kill)
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                _start(sweeper, options)
                break
            except Exception as error:
                _stop(kill)
                sweeper.sweep()
                if not attempts_left or isinstance(error, NotPrivateError | ValueError | TypeError):
                    raise
        yield


def connect(**options: Any) -> None:
    """`ray.init`, without its SIGTERM handler, which would take the place of the run's.

    Under `uv run`, newer Rays would also upload the current folder and start workers through uv. That raises in a
    project's subfolder, and for a script with inline metadata it waits for ever on workers that cannot import Ray.
    """
    with (
        mock.patch("ray._private.utils.set_sigterm_handler", create=True),
        mock.patch("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False, create=True),
    ):
        for name in "ray._private.worker", "ray.util.client.logsclient":
            logging.getLogger(name).addFilter(_not_about_sigterm)
        ray.init(logging_level=logging.WARNING, **options)


def _not_about_sigterm(record: logging.LogRecord) -> bool:
    """Outside the main thread, as in Ray Client's server, Ray warns that it has set no handler."""
    return not str(record.msg).startswith("SIGTERM handler is not set")


@contextlib.contextmanager
def _moved_names_refused() -> Iterator[None]:
    try:
        yield
    except (ImportError, AttributeError, TypeError) as error:
        raise _refusal(f"a switch that this needs has changed ({error})") from error


@contextlib.contextmanager
def _private_settings() -> Iterator[None]:
    core: Any = ray._raylet
    settings = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Ray's name for "listen on 127.0.0.1"
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # or older Rays hide the GPUs from a task that asks for none
    }

    def reread_environment() -> None:
        core.Config.initialize("")
        core.AuthenticationTokenLoader.instance().reset_cache()

    try:
        with variables(settings), mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False):
            reread_environment()
            if core.get_authentication_mode() != core.AuthenticationMode.TOKEN:
                raise _refusal("it would not ask for a token")
            yield
    finally:
        reread_environment()


def _start(sweeper: Sweeper, options: dict[str, Any]) -> None:
    started: list[psutil.Process] = []
    with contextlib.ExitStack() as stack:
        with _moved_names_refused():
            # The API server asks cloud metadata addresses who the provider is, even with usage statistics off. So does
            # the search for TPUs. On macOS the reaper takes the driver out of its process group, which Ctrl+C goes to.
            for name in "start_api_server", "start_monitor", "start_reaper_process":
                stack.enter_context(mock.patch(f"ray._private.node.Node.{name}"))
            stack.enter_context(mock.patch("ray._private.accelerators.tpu._get_tpu_metadata", return_value=None))
            popen = functools.partial(_popen, ray._private.services.ConsolePopen, sweeper.mark, started)
            stack.enter_context(mock.patch("ray._private.services.ConsolePopen", popen))
        os.makedirs(sweeper.folder, 0o700)
        connect(address="local", include_dashboard=False, _temp_dir=sweeper.folder, **options)
    hosts = {each.laddr.ip for process in started for each in process.net_connections() if each.status == "LISTEN"}
    if not hosts:
        raise _refusal("its processes cannot be checked")
    _refuse_outward(hosts)


def _popen(popen: Any, mark: int, started: list[psutil.Process], command: list[str], **options: Any) -> Any:
    """Only Ray's processes get its mark, and none that another thread starts meanwhile.

    They get sessions of their own: if a signal to the driver's group ends Ray first, Ray ends the driver with status 1.
    """
    if _PROGRAMS.isdisjoint(map(os.path.basename, command)):
        raise _refusal(f"it would start a program that may ask outside addresses ({' '.join(command[:3])})")
    _refuse_outward(set(re.findall(r"--node.ip.address=(\S+)", " ".join(command))))

    def prepare() -> None:
        set_mark(mark)
        options["preexec_fn"]()

    ours = {"env": options["env"] | environment(mark), "preexec_fn": prepare, "start_new_session": True}
    process = popen(command, **options | ours)
    started.append(psutil.Process(process.pid))
    return process


def _refuse_outward(hosts: set[str]) -> None:
    for host in hosts:
        if not ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback:
            raise _refusal(f"it would listen on {host}")


def _stop(kill: Any) -> None:
    """Nothing in this Ray is worth the seconds of a graceful end."""
    at_once = functools.partial(kill, check_alive=False, wait=True)
    with mock.patch("ray._private.node.Node.kill_all_processes", lambda node, **_: at_once(node)):
        ray.shutdown()
