"""Weights & Biases: a group, with a run for each evaluation. A run's id follows from its row's."""

from __future__ import annotations

import shutil
from collections import defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import wandb

from hone_ray.trackers.mirror import RUNNING, Ledger, Row

# All that W&B would find out by itself is about this process, and not about the evaluation.
_SETTINGS: dict[str, Any] = {
    "console": "off",
    "silent": True,
    "symlink": False,  # `latest-run` is the script's
    "save_code": False,
    "disable_git": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
}


class Wandb:
    """A memo says where the row was sent."""

    def __init__(self, key: str, name: str, settings: dict[str, Any]) -> None:
        self._key, self._name, self._settings = key, name, settings

    def open(self, ledger: Ledger) -> Ledger:
        wandb.teardown()
        settings = wandb.setup(wandb.Settings(**_SETTINGS, **self._settings)).settings
        host = urlsplit(settings.base_url).hostname
        self._place = f"{settings.mode} {host} {settings.entity} {settings.project}"
        self._group = settings.run_group or (self._name if self._key in self._name else f"{self._name}-{self._key}")
        self._running: dict[int, tuple[Any, dict[str, Any]]] = {}  # each with its parameters
        self._offline: dict[str, list[Path]] = defaultdict(list)  # by id, the folders of earlier writes
        for file in Path(settings.wandb_dir).glob(f"offline-run-*/run-{self._key}-*.wandb"):
            self._offline[file.stem.removeprefix("run-")].append(file.parent)
        if settings.mode == "offline":  # its folders may have stayed on another machine
            ledger = {id: entry for id, entry in ledger.items() if f"{self._key}-{id}" in self._offline}
        return {id: entry for id, entry in ledger.items() if entry[1] == self._place}

    def write(self, row: Row, memo: Any) -> Any:
        run, params = self._running.pop(row.id, None) or (self._begin(row), row.params)
        if params != row.params:  # under PBT, it has taken another's place
            run.finish()
            run = self._begin(row)
        first = run.step
        for step, numbers in row.reports:
            if step >= first:
                run.log(numbers, step=step, commit=True)
        run.summary.update(_unreserved(row.metrics | row.texts))
        if row.status == RUNNING:
            self._running[row.id] = run, row.params
        else:
            run.finish(exit_code=int(row.failed))
        return self._place

    def _begin(self, row: Row) -> Any:
        """Offline, a run cannot be resumed. So it is written anew, in the place of its earlier folder."""
        id, name = f"{self._key}-{row.id}", f"{self._name}-{row.id}"
        for folder in self._offline.pop(id, ()):
            shutil.rmtree(folder, ignore_errors=True)
        run = wandb.init(id=id, name=name, group=self._group, resume="allow", reinit="create_new")
        run.config.update(_unreserved(row.params), allow_val_change=True)
        if run.offline:
            self._offline[id].append(Path(run.dir).parent)
        return run

    def summarize(self, run: Row) -> None:
        pass


def _unreserved(values: dict[str, Any]) -> dict[str, Any]:
    """Names such as `_step` are W&B's own."""
    return {"." * (name[:1] in ("", "_")) + name: value for name, value in values.items()}
