"""Memory that a worker shares with its supervisor, so that a chunk's progress outlives the worker."""

from __future__ import annotations

import io
import mmap
import pickle
import struct
import time
from typing import IO, Any

from hone_ray.executors.answers import ChunkResults
from hone_ray.executors.interruption import Interrupted

_SIZE = 1 << 26  # a sparse file: only what is written takes room
_HEADER = struct.Struct("dq")  # when the current row began on the monotonic clock, and where the entries end
# The positions of flags: the worker has been asked to stop; it is cleaning up; it has connected to Ray; its
# evaluation can save; it exits after the chunk that it is sending back.
STOPPED, CLEANING, USES_RAY, CAN_SAVE, LEAVING = range(_HEADER.size, _HEADER.size + 5)
_ENTRIES = LEAVING + 1


class BufferFull(BaseException):
    """The last answer is among the results but did not fit in the buffer, so the chunk must go back now."""


class ProgressBuffer:
    def __init__(self, file: int) -> None:
        self._memory = mmap.mmap(file, _SIZE)

    @classmethod
    def create(cls, file: IO[bytes]) -> ProgressBuffer:
        file.truncate(_SIZE)
        return cls(file.fileno())

    def __getitem__(self, flag: int) -> bool:
        return bool(self._memory[flag])

    def __setitem__(self, flag: int, on: bool) -> None:
        self._memory[flag] = on

    def clear(self) -> None:
        _HEADER.pack_into(self._memory, 0, 0.0, _ENTRIES)

    def began(self) -> float:
        """When the current row began; 0 if none runs."""
        return _HEADER.unpack_from(self._memory)[0]

    def read(self) -> ChunkResults:
        """What was posted. Only for when the worker is dead."""
        end = _HEADER.unpack_from(self._memory)[1]
        entries, results = io.BytesIO(self._memory[_ENTRIES:end]), ChunkResults()
        while entries.tell() < end - _ENTRIES:
            answers, stamp = pickle.load(entries)
            results.answers += answers
            results.stamps[len(results.answers) :] = [stamp]
        return results

    def results(self) -> ChunkResults:
        """The worker's side: results that post each answer with its stamp."""
        self._memory.seek(_ENTRIES)
        answers: list[Any] = []
        return ChunkResults(answers, _Posting(self._memory, answers))


class _Posting(list[float]):
    def __init__(self, memory: mmap.mmap, answers: list[Any]) -> None:
        self._memory, self._answers = memory, answers

    def append(self, stamp: float) -> None:
        memory = self._memory
        if memory[STOPPED]:  # the objective has caught the interruption, and may have returned half-done work
            raise Interrupted
        list.append(self, stamp)
        try:
            memory.write(pickle.dumps((self._answers[-1:], stamp)))
        except ValueError:
            _HEADER.pack_into(memory, 0, 0.0, memory.tell())
            raise BufferFull from None
        earlier = 0 if self._answers else time.time() - stamp  # the segments of a training that goes on
        _HEADER.pack_into(memory, 0, time.monotonic() - earlier, memory.tell())
