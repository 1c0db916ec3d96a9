"""MLflow: a parent run, with a child for each evaluation. The server itself says what it has."""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Iterator
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag, ViewType
from mlflow.utils import validation
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID

from hone_ray.trackers.mirror import CURVE, RUNNING, STOPPED, Ledger, Row

_KEY, _ID, _STAMP = "hone_ray.run", "hone_ray.id", "hone_ray.stamp"  # tags
_STATUSES = {"ok": "FINISHED", RUNNING: "RUNNING", "pruned": "KILLED", STOPPED: "KILLED"}
_DELETED = "deleted"  # the memo of a child that the user has deleted; any other's is its id
_BATCH = validation.MAX_ENTITIES_PER_BATCH - 2 * (_TEXTS := validation.MAX_PARAMS_TAGS_PER_BATCH)


class MLflow:
    def __init__(self, key: str, name: str) -> None:
        self._key, self._name, self._client = key, name, MlflowClient()

    def open(self, ledger: Ledger) -> Ledger:
        client = self._client
        self._experiment = os.environ.get("MLFLOW_EXPERIMENT_ID", "")
        if name := not self._experiment and os.environ.get("MLFLOW_EXPERIMENT_NAME"):
            found = client.get_experiment_by_name(name)
            self._experiment = found.experiment_id if found else client.create_experiment(name)
        self._experiment = self._experiment or "0"
        parent = next(self._search(_KEY, self._key, ViewType.ACTIVE_ONLY), None)
        self._parent = _Run(client, parent or client.create_run(self._experiment, None, {_KEY: self._key}, self._name))
        self._running: dict[int, _Run] = {}
        ledger = {}
        for run in self._search(MLFLOW_PARENT_RUN_ID, self._parent.id, ViewType.ALL):
            id, is_active = int(run.data.tags.get(_ID, -1)), run.info.lifecycle_stage == "active"
            if id < 0:  # one of the user's
                continue
            if id not in ledger or ledger[id][1] == _DELETED:
                ledger[id] = run.data.tags.get(_STAMP, RUNNING), run.info.run_id if is_active else _DELETED
            elif is_active:  # a request that had timed out was carried out after all
                client.delete_run(run.info.run_id)
        return ledger

    def _search(self, tag: str, value: str, view: int) -> Iterator[Any]:
        token = None
        while token != "":
            page = self._client.search_runs([self._experiment], f"tags.`{tag}` = '{value}'", view, page_token=token)
            yield from page
            token = page.token or ""

    def write(self, row: Row, memo: Any) -> Any:
        if memo == _DELETED:
            return memo
        client = self._client
        run = self._running.pop(row.id, None) or (memo and _Run(client, client.get_run(memo)))
        if not (run and run.params.items() <= _texts(row.params).items()):  # MLflow lets no parameter change
            tags, name = {MLFLOW_PARENT_RUN_ID: self._parent.id, _ID: str(row.id)}, f"{self._name}-{row.id}"
            run = _Run(client, client.create_run(self._experiment, _milliseconds(row.start), tags, name))
            if memo:  # only now, or after a crash it would pass for one that the user has deleted
                client.delete_run(memo)
        run.update(row, {_STAMP: row.stamp})
        if row.status == RUNNING:
            self._running[row.id] = run
        return run.id

    def summarize(self, run: Row) -> None:
        self._parent.update(run, {})


class _Run:
    """Knows what one run holds, and sends only the rest."""

    def __init__(self, client: MlflowClient, run: Any) -> None:
        self._client, self.id, self._status = client, run.info.run_id, run.info.status
        self.params, self._tags, self._latest = dict(run.data.params), dict(run.data.tags), dict(run.data.metrics)
        self._steps = {key: max(each.step for each in client.get_metric_history(self.id, key)) for key in self._latest}

    def update(self, row: Row, last_tags: dict[str, str]) -> None:
        """`last_tags` are set once all else has arrived."""
        time, steps = _milliseconds(row.time), self._steps
        points = [(_key(name), value, step) for step, numbers in row.reports for name, value in numbers.items()]
        metrics = [Metric(key, value, time, step) for key, value, step in points if step > steps.get(key, -1)]
        for name, value in row.metrics.items():
            if repr(self._latest.get(key := _key(name))) != repr(value):  # as text, where NaN equals NaN
                metrics.append(Metric(key, value, time, max(row.step, steps.get(key, 0))))
        params = [Param(key, text) for key, text in _texts(row.params).items() if key not in self.params]
        earlier = {key: "" for key in self._tags if key == "error" or key.startswith("best.")}
        texts = earlier | _texts(row.texts) | last_tags
        tags = [RunTag(key, text) for key, text in texts.items() if self._tags.get(key) != text]
        status = _STATUSES.get(row.status, "FAILED")
        if status != self._status or (status != "RUNNING" and last_tags):
            self._set_status(status, time)
        # With the last tags in the last request.
        for i in reversed(range(max(-(-len(metrics) // _BATCH), -(-max(len(params), len(tags)) // _TEXTS)))):
            batch = _from_end(metrics, i, _BATCH), _from_end(params, i, _TEXTS), _from_end(tags, i, _TEXTS)
            self._client.log_batch(self.id, *batch, synchronous=True)
        self._steps |= {each.key: each.step for each in metrics}
        self._latest |= {each.key: each.value for each in metrics}
        self._tags |= texts
        self.params |= {each.key: each.value for each in params}

    def _set_status(self, status: str, time: int) -> None:
        if status == "RUNNING":
            self._client.update_run(self.id, status)
        else:
            self._client.set_terminated(self.id, status, time)
        self._status = status


def _from_end(items: list[Any], number: int, size: int) -> list[Any]:
    return items[max(len(items) - (number + 1) * size, 0) : max(len(items) - number * size, 0)]


def _key(name: str) -> str:
    """A name that MLflow would refuse, or take for one of its own, is mended and gets a checksum."""
    is_valid = validation.validate_param_and_metric_name(name) and not validation.path_not_unique(name)
    if is_valid and len(name) <= validation.MAX_ENTITY_KEY_LENGTH and not name.startswith(("mlflow.", "hone_ray.")):
        return name
    mended = CURVE * name.startswith(CURVE) + re.sub(r"[^\w -]", "_", name.removeprefix(CURVE))
    return f"{mended[:200]}_{zlib.crc32(name.encode()):08x}"


def _texts(values: dict[str, Any]) -> dict[str, str]:
    return {_key(name): str(value) for name, value in values.items()}


def _milliseconds(seconds: float) -> int:
    return int(1000 * seconds)
