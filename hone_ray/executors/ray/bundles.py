"""Makes an evaluation's own tasks and actors use its placement group."""

import contextlib
import sys
import traceback
from collections.abc import Iterator
from typing import Any
from unittest import mock

import ray
from ray.util.placement_group import PlacementGroup

_OWN_GROUPS = ("ray.train.v2.api.", "ray.train.base_trainer")  # the modules of `fit`, in both versions of Ray Train


@contextlib.contextmanager
def inside(group: PlacementGroup) -> Iterator[None]:
    """The evaluation only acts as a member of the group. So it may run in a child process, and outlives the group.

    Ray Train makes a group of its own whatever its caller is in, and would wait for ever for what this one holds. So
    this one gives way to it.
    """
    current = [group.id]

    def is_member(worker: object) -> bool:
        callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
        if current and any(name.startswith(_OWN_GROUPS) for name in callers):
            current.clear()
            ray.util.remove_placement_group(group)
        return bool(current)

    def validate(*arguments: Any, **keywords: Any) -> Any:
        is_member(None)
        return validated(*arguments, **keywords)

    module: Any = sys.modules[PlacementGroup.__module__]
    validated = module.validate_placement_group  # which making a group calls first
    with (
        mock.patch.object(module, "validate_placement_group", validate),
        mock.patch.multiple(
            ray._private.worker.Worker,
            placement_group_id=property(lambda worker: group.id if is_member(worker) else PlacementGroup.empty().id),
            should_capture_child_tasks_in_placement_group=property(is_member),
        ),
    ):
        yield
