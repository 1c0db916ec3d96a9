"""What a run's driver and workers tell each other while tasks run, through the key-value store of Ray's head.

Unlike an actor it takes no time to start, and unlike a streaming task it works under Ray Client.
"""

import itertools
import os
import pickle
import time
from typing import Any, NamedTuple

from ray.experimental import internal_kv as store

from hone_ray.executors.pieces import Piece

_NAMESPACE = b"hone_ray"
_MOST_NEWS, _BACK_OFF = 1000, 0.001  # entries in one request; seconds for each time that another worker was quicker
QUESTION = -1  # the kind of a piece that the pool answers itself: the number of its chunk, and the question


class Note(NamedTuple):
    """What one worker is doing. It has a note for as long as it holds anything of the run's."""

    node: str
    chunk: int  # the number of its latest one that was worth a note
    leaving: bool = False  # it knows that the run has ended
    cleaning: bool = False


class Mailbox:
    def __init__(self, run: str) -> None:
        self._prefix = f"{run} ".encode()
        self._news_end = 0  # as far as this worker knows

    def _put(self, key: str, value: Any) -> None:
        store._internal_kv_put(self._prefix + key.encode(), pickle.dumps(value), namespace=_NAMESPACE)

    def _has(self, key: str) -> bool:
        return store._internal_kv_exists(self._prefix + key.encode(), namespace=_NAMESPACE)

    def _delete(self, start: str) -> None:
        store._internal_kv_del(self._prefix + start.encode(), del_by_prefix=True, namespace=_NAMESPACE)

    def _read(self, start: str, remove: bool = False) -> list[Any]:
        values = []
        for key in sorted(store._internal_kv_list(self._prefix + start.encode(), namespace=_NAMESPACE)):
            if data := store._internal_kv_get(key, namespace=_NAMESPACE):
                values.append(pickle.loads(data))
            if remove:
                store._internal_kv_del(key, namespace=_NAMESPACE)
        return values

    # The driver's side

    def open(self) -> None:
        self.cancel([])

    def cancel(self, chunks: list[int]) -> None:
        self._put("open", chunks)

    def end(self) -> None:
        self._delete("open")

    def clear(self) -> None:
        self._delete("")

    def collect(self) -> list[Piece]:
        return [piece for output in self._read("output ", remove=True) for piece in output]

    def notes(self) -> list[Note]:
        return self._read("note ")

    def answer(self, question: str, answer: Any) -> None:
        self._put(f"answer {question}", answer)

    def was_declined(self, chunk: int) -> bool:
        return self._has(f"declined {chunk}")

    # A worker's side

    def cancelled(self) -> list[int] | None:
        """The numbers of the chunks that are to end now; None once the run is over."""
        data = store._internal_kv_get(self._prefix + b"open", namespace=_NAMESPACE)
        return pickle.loads(data) if data else None

    def post(self, worker: str, number: int, output: list[Piece]) -> None:
        self._put(f"output {worker} {number:012}", output)

    def answers(self, question: str) -> list[Any]:
        """The one answer, or none yet."""
        return self._read(f"answer {question}", remove=True)

    def note(self, worker: str, note: Note | None) -> None:
        self._put(f"note {worker}", note) if note else self._delete(f"note {worker}")

    def swap(self, news: bytes | None, read: int | None) -> list[bytes]:
        """The list's entries have numbered keys, and only one worker can take the next free one."""
        found, tries = self._news(self._news_end if read is None else read), 0
        while news and store._internal_kv_put(self._news_key(self._news_end), news, False, namespace=_NAMESPACE):
            time.sleep(_BACK_OFF * tries * (os.urandom(1)[0] / 255))
            found, tries = found + self._news(self._news_end), tries + 1
        self._news_end += bool(news)
        return [*found, news] if news else found

    def _news_key(self, number: int) -> bytes:
        return self._prefix + b"news %d" % number

    def _news(self, first: int) -> list[bytes]:
        found: list[bytes] = []
        while True:
            keys = [self._news_key(first + len(found) + i) for i in range(min(4 + 3 * len(found), _MOST_NEWS))]
            values = store.internal_kv_get_gcs_client().internal_kv_multi_get(keys, _NAMESPACE)
            found += (new := list(itertools.takewhile(bool, map(values.get, keys))))
            if len(new) < len(keys):
                self._news_end = first + len(found)
                return found

    def decline(self, chunk: int) -> None:
        """Say that this worker exits on purpose, and not because of the chunk."""
        self._put(f"declined {chunk}", True)
