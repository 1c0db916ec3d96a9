"""Shards as Ray actors. They hold no CPU, so any number leave room for evaluations."""

from __future__ import annotations

import functools
import hashlib
import os
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import cloudpickle
import ray
from ray.exceptions import ObjectLostError, OutOfMemoryError, RayActorError, RayTaskError, RuntimeEnvSetupError

from hone_ray.executors.base import ActorLost, LoadError
from hone_ray.executors.ray import bootstrap
from hone_ray.executors.shipping.packing import pack
from hone_ray.introspection import read_sources


def cause_of(error: BaseException) -> BaseException:
    """What a task raised, without Ray's wrapping where that only hides the message."""
    cause = error.cause if isinstance(error, RayTaskError) else error
    if isinstance(cause, ImportError):
        return LoadError(f"A Ray node lacks a library: {cause}. Install it there, or name it in runtime_env.")
    if isinstance(cause, RuntimeEnvSetupError) and "install virtualenv" in str(cause):
        return LoadError("For pip or uv in runtime_env, Ray needs virtualenv on every node: pip install virtualenv.")
    return cause if isinstance(cause, LoadError) else error


@functools.cache
def own_code() -> bootstrap.Code:
    """hone_ray itself, which a node may lack."""
    package = Path(__file__).parents[2]
    found = dict(read_sources("hone_ray", str(package))).values()
    files = {os.path.relpath(path, package.parent): text for path, text in found if text is not None}
    return hashlib.sha256(repr(files).encode()).hexdigest()[:16], str(package.parent), files


class RayActor:
    def __init__(self, instance: Any, what: str, **options: Any) -> None:
        packed = pack(instance, what.capitalize())
        holder: Any = ray.remote(num_cpus=0, **options)(bootstrap.Holder)
        self._given = [ray.put((own_code(), packed, what))]
        self._handle = holder.remote()

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        answer: Future[Any] = Future()

        def forward(future: Future[Any]) -> None:
            try:
                answer.set_result(future.result())
            except (RayTaskError, RuntimeEnvSetupError) as error:
                answer.set_exception(cause_of(error))
            except (RayActorError, ObjectLostError, OutOfMemoryError) as error:
                answer.set_exception(ActorLost(str(error)))
            except Exception as error:
                answer.set_exception(error)

        self._handle.call.remote(self._given, method, cloudpickle.dumps(arguments)).future().add_done_callback(forward)
        return answer

    def close(self) -> None:
        if ray.is_initialized():  # or the call would start a Ray
            ray.kill(self._handle)
