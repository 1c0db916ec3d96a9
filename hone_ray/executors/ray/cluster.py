"""Joining a Ray cluster, and what its nodes can fit."""

import contextlib
import functools
import logging
import math
import os
import shlex
import socket
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import urlsplit

import ray
from ray.experimental.internal_kv import _internal_kv_exists

from hone_ray.executors.processes.pool import usable_cpus
from hone_ray.executors.ray import bootstrap, sharing
from hone_ray.executors.ray.embedded import connect, embedded
from hone_ray.executors.ray.options import RayExecutor
from hone_ray.executors.shipping.settings import variables

log = logging.getLogger("hone_ray")
ray.cloudpickle.register_pickle_by_value(bootstrap)

Nodes = list[dict[str, Any]]  # as from `ray.nodes()`

_HEAD = "node:__internal_head__"  # a resource of that node alone
_HEAD_ANSWERS = 30  # seconds


@contextlib.contextmanager
def joined(options: RayExecutor, workers: int | None) -> Iterator[None]:
    """Connects for a while, unless the script has."""
    address = options.address or sharing.named_address() or "local"
    with contextlib.ExitStack() as stack:
        was_connected, uploaded = ray.is_initialized(), {}
        if sharing.connection.users or not was_connected:
            uploaded = stack.enter_context(sharing.connection.held(lambda: _connected(address, options, workers)))
        if options.uploads and options.uploads != uploaded:
            raise ValueError(
                f"runtime_env names local files in {' and '.join(options.uploads)}, which Ray uploads only as it "
                "connects, and this script is connected already. Move that to ray.init(runtime_env=...), or leave "
                "the connecting to RayExecutor(address=...)."
            )
        if was_connected and options.address and _is_host(address):
            current = ray.get_runtime_context().gcs_address
            if len(set(map(ray._private.services.canonicalize_bootstrap_address, (address, current)))) > 1:
                raise ValueError(
                    f"This script is connected to Ray at {current}, not {address}. Call ray.shutdown() first."
                )
        yield


def is_client() -> bool:
    """Whether this process is connected through Ray Client, and so is on no node."""
    return ray.util.client.ray.is_connected()


def _is_host(address: str) -> bool:
    return address not in ("auto", "local") and "://" not in address


@contextlib.contextmanager
def _connected(address: str, options: RayExecutor, workers: int | None) -> Iterator[dict[str, Any]]:
    """Gives what it has uploaded. Ray keeps that for as long as the connection, and all tasks inherit it."""
    uploads = options.uploads
    if address == "local":
        if not options.address and sharing.is_for_jobs(os.environ.get("RAY_ADDRESS", "")):
            log.warning(
                "RAY_ADDRESS is for `ray job submit`, and no script can join it. This run stays on this machine."
            )
        cpus, each = usable_cpus(), sum(part.get("CPU", 0) for part in options.needs)
        cpus = math.ceil(workers * each) if workers and 0 < each <= cpus else cpus
        with embedded(num_cpus=cpus, runtime_env=with_python(dict(uploads)) or None):
            yield uploads
        return
    if _is_host(address):
        _knock(address)
    try:
        with variables({"RAY_ADDRESS": sharing.named_address()}):  # which Ray prefers to "auto"
            try:
                connect(address=address, runtime_env=dict(uploads) or None)
            except ConnectionAbortedError:  # now and then, Ray Client's server dies as it starts
                ray.shutdown()
                connect(address=address, runtime_env=dict(uploads) or None)
        yield uploads
    finally:
        ray.shutdown()


def _knock(address: str) -> None:
    """Ray would try a wrong address for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        socket.create_connection((parts.hostname, parts.port or 0), timeout=10).close()
    except (OSError, ValueError) as error:
        raise ConnectionError(f"No Ray head answers at {address!r} ({error}). Give its host:port.") from None


def task_environment(options: RayExecutor, one_machine: bool) -> Any:
    """The runtime environment of the run's tasks and actors, beyond what they inherit."""
    own = {key: value for key, value in (options.runtime_env or {}).items() if key not in options.uploads}
    return (with_python(own) if one_machine and not is_client() else own) or None


def live_nodes() -> Nodes:
    return [node for node in ray.nodes() if node["Alive"]]


def with_python(runtime_env: Any) -> Any:
    """Under a runtime environment, Ray gives Python's path to a shell unquoted, and with a space no worker starts."""
    python = shlex.quote(sys.executable)
    if not runtime_env or python == sys.executable or {"pip", "uv", "conda", "image_uri"} & runtime_env.keys():
        return runtime_env
    return {"py_executable": python, **runtime_env}


def slots(nodes: Nodes, needs: list[dict[str, float]]) -> int:
    """How many evaluations fit on the nodes at once. Parts go to the first node with room, the largest first."""
    if len(needs) == 1:
        return sum(_fitting(needs[0] or {"CPU": 1}, node["Resources"]) for node in nodes)
    parts = sorted(needs, key=lambda part: (part.get("GPU", 0), len(part), sum(part.values())), reverse=True)
    free: list[Any] = [Counter(node["Resources"]) for node in nodes]
    first, count = [0] * len(parts), 0
    while True:
        for i, part in enumerate(parts):
            while first[i] < len(free) and any(free[first[i]][name] + 1e-9 < part[name] for name in part):
                first[i] += 1
            if first[i] == len(free):
                return count
            free[first[i]].subtract(part)
        count += 1


def _fitting(part: dict[str, float], resources: dict[str, float]) -> int:
    def times(name: str, amount: float) -> int:
        if name == "GPU" and amount < 1:  # a share cannot span two devices
            return int(resources.get(name, 0)) * int(1 / amount + 1e-9)
        return int(resources.get(name, 0) / amount + 1e-9)

    return min(times(*need) for need in part.items())


def has_autoscaler(nodes: Nodes, patience: float = 0) -> bool:
    """Ray has no call for this. A fixed cluster's head runs an autoscaler too, but one without a configuration.

    KubeRay's real one is in another container, and gets `patience` seconds to make itself known.
    """
    if getattr(ray._private.worker._global_node, "head", False):  # `ray.init` started this Ray
        return False
    for head in (node for node in nodes if _HEAD in node["Resources"]):
        if command := _autoscaler_command(PurePosixPath(head["RayletSocketName"]).parent.parent.name):
            return "--autoscaling-config" in command
    deadline = time.monotonic() + patience
    while not (found := _internal_kv_exists(b"AutoscalerMetricsAddress")) and time.monotonic() < deadline:
        time.sleep(0.1)
    return found


@functools.cache
def _autoscaler_command(session: str) -> str:
    if command := bootstrap.autoscaler_command(session):  # the driver is often on the head
        return command
    task = ray.remote(num_cpus=0, resources={_HEAD: 0.001})(bootstrap.autoscaler_command).remote(session)
    with contextlib.suppress(ray.exceptions.RayError):
        return ray.get(task, timeout=_HEAD_ANSWERS)
    return ""


def shortfall(nodes: Nodes, needs: list[dict[str, float]]) -> str:
    if len(needs) > 1:
        total: Any = sum(map(Counter, needs), Counter())
        has = {name: sum(node["Resources"].get(name, 0) for node in nodes) for name in total}
        return (
            f"The Ray nodes cannot fit one evaluation's bundles, which need {_listed(total)}. They have {_listed(has)}."
        )
    request = needs[0]
    most = {name: max((node["Resources"].get(name, 0) for node in nodes), default=0) for name in request}
    asked, found = _listed(request), _listed(most)
    return f"No Ray node can fit one evaluation, which needs {asked}. The most that any node has is {found}."


def _listed(resources: dict[str, float]) -> str:
    return ", ".join(f"{name}: {amount:g}" for name, amount in resources.items())
