"""TensorBoard: a folder of event files for each evaluation, with its curves and hparams.

A store cannot append, and TensorBoard does not read a file again. So each write adds a file, under the next number.
"""

from __future__ import annotations

import io
import zlib
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2, summary_v2
from tensorboard.summary.writer.record_writer import RecordWriter

from hone_ray.storage.store import Store
from hone_ray.trackers.mirror import RUNNING, STOPPED, Ledger, Row

FOLDER = "tensorboard"


class TensorBoard:
    """A memo holds the numbers of a row's first file and its next, its last step, and a checksum of its parameters."""

    def __init__(self, key: str, store: Store) -> None:
        self._key, self._store = key, store

    def open(self, ledger: Ledger) -> Ledger:
        return ledger

    def write(self, row: Row, memo: Any) -> Any:
        checksum = zlib.crc32(repr(row.params).encode())
        first, number, last, known = memo or (0, 0, -1, checksum)
        if known != checksum:  # under PBT, it has taken another's place
            for earlier in range(first, number):
                self._write_file(row, earlier, [])
            first, last = number, -1
        summaries = [(0, summary_v2.hparams_pb(row.params, str(row.id), row.start))] * (first == number)
        summaries += [(step, _scalars(numbers)) for step, numbers in row.reports if step > last]
        if row.status not in (RUNNING, STOPPED):
            summaries += [(row.step, _scalars(row.metrics)), (row.step, _end(row))]
        if not summaries:
            return memo
        self._write_file(row, number, summaries)
        return first, number + 1, max([last, *(step for step, _ in row.reports[-1:])]), checksum

    def _write_file(self, row: Row, number: int, summaries: list[tuple[int, Any]]) -> None:
        writer = RecordWriter(data := io.BytesIO())
        writer.write(Event(wall_time=row.time, file_version="brain.Event:2").SerializeToString())
        for step, summary in summaries:
            writer.write(Event(wall_time=row.time, step=step, summary=summary).SerializeToString())
        self._store.replace(f"{FOLDER}/{row.id}/events.out.tfevents.{self._key}.{number:06}", [data.getvalue()])

    def summarize(self, run: Row) -> None:
        pass


def _scalars(numbers: dict[str, float]) -> Any:
    return Summary(value=[Summary.Value(tag=name, simple_value=value) for name, value in numbers.items()])


def _end(row: Row) -> Any:
    status = api_pb2.STATUS_FAILURE if row.failed else api_pb2.STATUS_SUCCESS
    end = plugin_data_pb2.HParamsPluginData(session_end_info={"status": status, "end_time_secs": row.time})
    return Summary(value=[{"tag": metadata.SESSION_END_INFO_TAG, "metadata": metadata.create_summary_metadata(end)}])
