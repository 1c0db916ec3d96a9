"""The loop's steps as journal records, and a loop brought back from them."""

from typing import Any

import numpy as np

from hone_ray import codec
from hone_ray.journal.files import Record
from hone_ray.run.loop import Event, Loop
from hone_ray.run.shard import Step


def steps_record(loop: Loop, events: list[Event]) -> Record:
    """The steps since the last record, in columns, and where the loop stands after them."""
    positions = [np.arange(told.stop) if isinstance(told, slice) else told for _, told, *_ in events]
    columns = {
        "sizes": np.array([(e[0], len(told), len(e[2])) for e, told in zip(events, positions, strict=True)], np.int32),
        "told": np.concatenate([np.zeros(0, int), *positions]).astype(np.int32),
        "ids": np.concatenate([np.zeros(0, int), *(event[2] for event in events)]),
        "memo": np.concatenate([np.zeros((0, loop.method.memo_size)), *(event[3] for event in events)]),
        "messages": [[i, event[4]] for i, event in enumerate(events) if event[4] is not None],
    }
    return {
        "epoch": loop.epoch,
        "known": loop.known,
        "revision": loop.method.revision,
        "steps": [counters.steps for counters in loop.counters],
        "columns": codec.encode(columns),
        "after": codec.encode([loop.counters, loop.turn, loop.exchanges, loop.exchange and loop.exchange.state]),
    }


def snapshot_record(loop: Loop, saves: dict[int, tuple[Any, ...]], since: int, lines: int) -> Record:
    """The shards saved themselves while the journal grew from `since` to `lines` records."""
    shards = [{"steps": saves[s][0], "untold": codec.encode(saves[s][1]), "state": saves[s][2]} for s in sorted(saves)]
    return {"since": since, "lines": lines, "epoch": loop.epoch, "shards": shards}


def restore(loop: Loop, records: list[Record], snapshot: Record | None) -> None:
    """Put a new loop where `records` leave it. Proposals are in the records, so only learning is repeated."""
    last = records[-1]
    loop.begin(last["epoch"], last["known"])
    done = [0] * len(loop.shards)
    if snapshot and snapshot["epoch"] == loop.epoch:
        for s, saved in enumerate(snapshot["shards"]):
            done[s], loop.untold[s] = saved["steps"], codec.decode(saved["untold"])
            loop.shards[s].method.state = codec.decode(saved["state"])
    for record in records:
        if any(steps > saved for steps, saved in zip(record["steps"], done, strict=True)):
            _replay(loop, codec.decode(record["columns"]), record["steps"], done)
    loop.counters, loop.turn, loop.exchanges, exchange_state = codec.decode(last["after"])
    if loop.exchange:
        loop.exchange.state = exchange_state
    loop.exports = [shard.method.export() for shard in loop.shards]


def _replay(loop: Loop, columns: dict[str, Any], ends: list[int], done: list[int]) -> None:
    """`ends` are the shards' numbers of steps after this record, and `done` those that their states already hold."""
    sizes = columns["sizes"].reshape(-1, 3)
    numbers = (ends - np.bincount(sizes[:, 0], minlength=len(ends))).tolist()
    messages = dict(columns["messages"])
    told_at = new_at = 0
    for i, (s, told_count, new_count) in enumerate(sizes.tolist()):
        told, new = columns["told"][told_at : told_at + told_count], slice(new_at, new_at + new_count)
        if numbers[s] >= done[s]:
            loop.shards[s].step(Step(s, numbers[s], loop.told(loop.untold[s], told), None, messages.get(i)))
            loop.untold[s].update(told, columns["ids"][new], columns["memo"][new])
        numbers[s] += 1
        told_at, new_at = told_at + told_count, new.stop
