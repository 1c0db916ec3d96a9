"""Runs a function on one Ray node."""

from collections.abc import Callable
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


def call_on(node: str, function: Callable[..., Any], *arguments: Any) -> Any:
    here: Any = NodeAffinitySchedulingStrategy(node, soft=True)
    return ray.get(ray.remote(num_cpus=0, scheduling_strategy=here)(function).remote(*arguments))
