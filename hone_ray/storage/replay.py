"""The scheduler's steps as journal records, and a scheduler restored from them."""

import dataclasses
from typing import Any

import numpy as np

from hone_ray import codec
from hone_ray.core.notes import Count
from hone_ray.scheduler.ledger import Counters, Event, Save, Untold
from hone_ray.scheduler.scheduler import Scheduler
from hone_ray.scheduler.shard import Step
from hone_ray.storage import checks
from hone_ray.storage.files import Record

_COUNTERS = [field.name for field in dataclasses.fields(Counters)]


class _Counters(checks.Shape):
    steps: Count
    proposed: Count
    since_exchange: Count
    stale: Count
    waiting: bool


class _Steps(checks.Shape):
    known: Count
    turn: Count
    exchanges: Count
    counters: list[_Counters]


def steps_record(scheduler: Scheduler, events: list[Event]) -> Record:
    """The steps since the last record, in columns, and where the scheduler stands after them."""
    told = [np.arange(each.told.stop) if isinstance(each.told, slice) else each.told for each in events]
    sizes = [(each.shard, len(positions), len(each.ids)) for each, positions in zip(events, told, strict=True)]
    return codec.encode(
        {
            "epoch": scheduler.epoch,
            "known": scheduler.known,
            "revision": scheduler.method.revision,
            "sizes": np.array(sizes, np.int32).reshape(-1, 3),
            "told": np.concatenate([np.zeros(0, int), *told]).astype(np.int32),
            "ids": np.concatenate([np.zeros(0, int), *(each.ids for each in events)]),
            "memo": np.concatenate([np.zeros((0, scheduler.method.memo_size)), *(each.memo for each in events)]),
            "messages": [[i, each.message] for i, each in enumerate(events) if each.message is not None],
            "counters": [{name: getattr(counters, name) for name in _COUNTERS} for counters in scheduler.counters],
            "turn": scheduler.turn,
            "exchanges": scheduler.exchanges,
            "exchange": scheduler.exchange and scheduler.exchange.state,
        }
    )


def snapshot_record(scheduler: Scheduler, saves: dict[int, Save], since: int) -> Record:
    """The shards' states, all of which were saved after the journal had `since` records."""
    shards = [
        {"steps": save.steps, "state": save.state, **codec.encode({"ids": save.untold.ids, "memo": save.untold.memo})}
        for _, save in sorted(saves.items())
    ]
    return {"since": since, "epoch": scheduler.epoch, "shards": shards}


class Trail:
    """The last snapshot and the steps since, kept so that a journal that is lost can be written again exactly."""

    def __init__(self, stored: list[Record], snapshot: Record | None) -> None:
        self._snapshot = snapshot
        self._steps = [(-1, steps) for steps in stored]  # by position in the journal; -1 is before this driver began

    def add(self, position: int, steps: Record) -> None:
        self._steps.append((position, steps))

    def cut(self, snapshot: Record) -> None:
        self._snapshot = snapshot
        self._steps = [(position, steps) for position, steps in self._steps if position >= snapshot["since"]]

    def dump(self, epoch: int) -> Record:
        steps = [each for _, each in self._steps if each["epoch"] == epoch]
        steps, snapshot = _with_earlier(steps, self._snapshot, epoch)
        return {"steps": steps, "snapshot": snapshot}


def _with_earlier(records: list[Record], snapshot: Record | None, epoch: int) -> tuple[list[Record], Record | None]:
    """The records with the `earlier` ones of a run that was stored again unpacked; and the latest usable snapshot."""
    snapshots = [snapshot]
    if records and (earlier := records[0].get("earlier")):
        records = [*earlier["steps"], {**records[0], "earlier": None}, *records[1:]]
        snapshots.append(earlier["snapshot"])
    usable = [each for each in snapshots if each and each["epoch"] == epoch]
    return records, max(usable, key=lambda each: each["since"], default=None)


def restore(scheduler: Scheduler, records: list[Record], snapshot: Record | None) -> None:
    """Put a new scheduler where `records` leave it. Proposals are in the records, so only learning is repeated.

    Raises if the records are from another revision of the method. The scheduler must then be restarted.
    """
    checks.require(records[-1]["revision"] == scheduler.method.revision, "it has a new revision")
    last = codec.decode(records[-1])
    _Steps.model_validate(last)
    checks.require(last["known"] <= scheduler.table.issued, "known is out of range")
    scheduler.begin(last["epoch"], last["known"])
    done = [0] * len(scheduler.shards)  # how many steps each shard's state includes
    records, snapshot = _with_earlier(records, snapshot, scheduler.epoch)
    if snapshot:
        for s, saved in zip(range(len(done)), codec.decode(snapshot["shards"]), strict=True):
            done[s], scheduler.untold[s] = saved["steps"], _entries(scheduler, saved)
            scheduler.shards[s].load(saved["state"])
    for record in records:
        if any(counters["steps"] > steps for counters, steps in zip(record["counters"], done, strict=True)):
            _replay(scheduler, record, done)
    scheduler.counters = [Counters(*map(counters.__getitem__, _COUNTERS)) for counters in last["counters"]]
    checks.require([counters.steps for counters in scheduler.counters] == done, "steps are missing")
    scheduler.turn, scheduler.exchanges = last["turn"], last["exchanges"]
    if scheduler.exchange:
        scheduler.exchange.state = last["exchange"]
    scheduler.exports = [shard.method.export() for shard in scheduler.shards]


def _entries(scheduler: Scheduler, columns: dict[str, Any]) -> Untold:
    ids = checks.indices(columns, "ids", scheduler.table.issued)
    return Untold(ids, checks.column(columns, "memo", "f", len(ids), scheduler.method.memo_size))


def _replay(scheduler: Scheduler, record: Record, done: list[int]) -> None:
    """Take the record's steps that come after `done`, and count them there."""
    columns = {key: codec.decode(record[key]) for key in ("sizes", "told", "ids", "memo", "messages")}
    sizes = checks.column(columns, "sizes", "i", -1, 3)
    entries, messages = _entries(scheduler, columns), dict(columns["messages"])
    checks.require(sizes[:, 1:].sum(axis=0).tolist() == [len(columns["told"]), len(entries.ids)], "sizes do not add up")
    # The counters are from after the record's steps, so count back to the number of each shard's first one.
    numbers = [each["steps"] - int((sizes[:, 0] == s).sum()) for s, each in enumerate(record["counters"])]
    told_at = new_at = 0
    for i, (s, told_count, new_count) in enumerate(sizes.tolist()):
        told, new = columns["told"][told_at : told_at + told_count], slice(new_at, new_at + new_count)
        if numbers[s] == done[s]:
            results = scheduler.untold[s].told(scheduler.table, told)
            scheduler.shards[s].step(Step(s, done[s], results, None, messages.get(i)))
            scheduler.untold[s].update(told, entries.ids[new], entries.memo[new])
            done[s] += 1
        numbers[s] += 1
        told_at, new_at = told_at + told_count, new.stop
