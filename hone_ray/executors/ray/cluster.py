"""Joining a Ray cluster, and what its nodes can fit."""

import contextlib
import json
import math
import os
import shlex
import socket
import sys
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import ray
from ray._private.services import canonicalize_bootstrap_address
from ray.experimental.internal_kv import _internal_kv_exists, _internal_kv_get

from hone_ray.executors.processes.pool import usable_cpus
from hone_ray.executors.ray import sharing
from hone_ray.executors.ray.embedded import connect, embedded
from hone_ray.executors.ray.options import RayExecutor

Nodes = list[dict[str, Any]]  # as from `ray.nodes()`


@contextlib.contextmanager
def joined(options: RayExecutor, workers: int | None) -> Iterator[None]:
    """Connects for a while, unless the script has."""
    address = options.address or os.environ.get("RAY_ADDRESS") or "local"
    plain = address not in ("auto", "local") and "://" not in address
    with contextlib.ExitStack() as stack:
        was_connected = ray.is_initialized()
        if sharing.connection.users or not was_connected:
            stack.enter_context(sharing.connection.held(lambda: _connected(address, plain, options, workers)))
        if was_connected and options.address and plain:
            current = ray.get_runtime_context().gcs_address
            if len(set(map(canonicalize_bootstrap_address, (address, current)))) > 1:
                raise ValueError(
                    f"This script is connected to Ray at {current}, not {address}. Call ray.shutdown() first."
                )
        yield


@contextlib.contextmanager
def _connected(address: str, plain: bool, options: RayExecutor, workers: int | None) -> Iterator[None]:
    if address == "local":
        cpus, each = usable_cpus(), sum(part.get("CPU", 0) for part in options.needs)
        with embedded(num_cpus=math.ceil(workers * each) if workers and 0 < each <= cpus else cpus):
            yield
        return
    if plain:
        _knock(address)
    try:
        connect(address=address)
        yield
    finally:
        ray.shutdown()


def _knock(address: str) -> None:
    """Ray would try a wrong address for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        socket.create_connection((parts.hostname, parts.port or 0), timeout=10).close()
    except (OSError, ValueError) as error:
        raise ConnectionError(f"No Ray head answers at {address!r} ({error}). Give its host:port.") from None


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
    """Ray has no call for this, and a fixed cluster runs an autoscaler too, which only watches.

    One that has just started gets `patience` seconds to make its first report.
    """
    if getattr(ray._private.worker._global_node, "head", False):  # `ray.init` started this Ray
        return False
    if any("ray.io/node-group" in node.get("Labels", ()) for node in nodes):  # KubeRay or the launcher made the nodes
        return _internal_kv_exists(b"AutoscalerMetricsAddress")
    deadline = time.monotonic() + patience
    while not (status := _internal_kv_get(b"__autoscaling_status")) and time.monotonic() < deadline:
        time.sleep(0.1)
    kinds = (json.loads(status or "{}").get("autoscaler_report") or {}).get("active_nodes", ())
    return any(not kind.startswith("node_") for kind in kinds)  # the name that it gives to a node made by hand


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
