"""Which executor a run gets."""

import os
from typing import Any

from hone_ray.errors import suggest
from hone_ray.executors.base import Executor
from hone_ray.executors.inline import InlineExecutor
from hone_ray.executors.ray import sharing
from hone_ray.executors.ray.options import RayExecutor
from hone_ray.executors.sweeper import SCRATCH

_NAMES = ("inline", "processes", "ray")


def means_ray(wanted: Any) -> bool:
    """Whether `executor=wanted` runs on Ray. Left out, it does if the script has connected to a Ray, or named one."""
    if wanted is not None:
        return wanted == "ray" or isinstance(wanted, RayExecutor)
    connected = sharing.is_connected() and not sharing.connection.users
    nested = SCRATCH in os.environ  # a run inside an evaluation keeps to that evaluation's machine
    return bool(connected or sharing.named_address()) and not nested


def workers_for(wanted: Any, n_jobs: int | None) -> int | None:
    """scikit-learn's `n_jobs` as `workers`. A negative one counts back from all, which on Ray are the cluster's."""
    from joblib import effective_n_jobs

    if n_jobs is None or (n_jobs == -1 and means_ray(wanted)):
        return None
    options = wanted if isinstance(wanted, RayExecutor) else RayExecutor()
    has_cluster = sharing.is_connected() or (options.address or sharing.named_address() or "local") != "local"
    if n_jobs < 0 and means_ray(wanted) and has_cluster:
        from hone_ray.executors.ray import cluster

        with cluster.joined(options, None):
            return max(cluster.slots(cluster.live_nodes(), options.needs) + 1 + n_jobs, 1)
    return effective_n_jobs(n_jobs)


def choose_executor(wanted: Any, workers: int | None, supervised: bool) -> Executor:
    """An executor that has not started yet. `supervised` says that it must be able to end a worker."""
    if means_ray(wanted):
        from hone_ray.executors.ray.pool import RayPool

        return RayPool(wanted if isinstance(wanted, RayExecutor) else RayExecutor(), workers)
    if wanted is None:
        wanted, workers = "processes" if (workers or 1) > 1 or supervised else "inline", workers or 1
    if isinstance(wanted, Executor):
        return wanted
    if wanted == "inline":
        if supervised:
            raise ValueError(
                "executor='inline' has no worker to end, so it takes no timeout and no renew_after. Use 'processes'."
            )
        return InlineExecutor(workers or 1)
    if wanted == "processes":
        from hone_ray.executors.processes.pool import ProcessExecutor

        return ProcessExecutor(workers)
    raise ValueError(f"There is no executor {wanted!r}. {suggest(wanted, _NAMES)}")
