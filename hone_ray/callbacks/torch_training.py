"""What the callbacks for trainings in PyTorch share."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch.distributed as distributed

Save = Callable[[Path], Any]
Settings = list[dict[str, Any]]  # for each group of parameters


def rank() -> int:
    return distributed.get_rank() if distributed.is_available() and distributed.is_initialized() else 0


def report_together(report: Callable[[Save | None], None], save: Save | None, processes: int) -> None:
    """Only the first process reports, but all must take part if it is asked to save."""
    if processes == 1:
        return report(save)

    def announced(folder: Path | None = None) -> Path | None:
        distributed.broadcast_object_list(message := [folder])
        if message[0] and save:
            save(message[0])
            distributed.barrier()
        return message[0]

    if rank() == 0:
        report(save and announced)
        announced(None)
    while rank() and announced():
        pass


def settings_of(optimizers: Iterable[Any]) -> Settings:
    """The learning rates and the like of optimizers that are as the script has made them."""
    groups = [group for optimizer in optimizers for group in optimizer.param_groups]
    return [
        {key: value for key, value in group.items() if isinstance(value, int | float | tuple)}
        | {"lr": float(group.get("initial_lr", group["lr"]) or 0)}  # a schedule may have begun with a warm-up
        for group in groups
    ]


def apply_changes(then: Settings, now: Settings, optimizers: Iterable[Any], schedulers: Iterable[Any]) -> None:
    """A restored optimizer has the settings of the training that saved it. Under PBT, this one has been given others.

    The learning rate keeps its place in the schedule.
    """
    places = [(optimizer, i) for optimizer in optimizers for i in range(len(optimizer.param_groups))]
    schedulers = [part for each in schedulers for part in (each, *getattr(each, "_schedulers", ()))]
    for (optimizer, i), old, new in zip(places, then, now, strict=False):
        group = optimizer.param_groups[i]
        rate = group["lr"] * new["lr"] / old["lr"] if old["lr"] else new["lr"]
        group.update({key: value for key, value in new.items() if value != old.get(key)})
        if new["lr"] != old["lr"]:
            group["lr"] = rate
            for scheduler in schedulers:
                if hasattr(scheduler, "base_lrs") and any(each is group for each in scheduler.optimizer.param_groups):
                    scheduler.base_lrs[i] = new["lr"]
