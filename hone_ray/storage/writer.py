"""One driver's end of a journal. It needs no lock: only a listing, and files that are created exclusively."""

import os
import socket
import time
from typing import NamedTuple

from hone_ray.errors import CheckpointError
from hone_ray.storage import files
from hone_ray.storage.files import HEAD, Record
from hone_ray.storage.store import GONE, Store, ignoring


class Stamp(NamedTuple):
    head: bytes
    size: int


def process_table() -> str:
    """What tells apart containers that share a host's name, and not its process ids."""
    return os.path.basename(os.path.realpath("/proc/self/ns/pid"))


def _agree(one: bytes, other: bytes) -> bool:
    """Either may be the shorter: a segment can be cut, and a first line can be shorter than a head."""
    return one.startswith(other) or (one.endswith(b"\n") and other.startswith(one))


class Writer:
    """Make it before reading the journal, and then set `lines`. Its first record takes over from earlier drivers."""

    def __init__(self, store: Store) -> None:
        self.lines = 0  # in the whole journal
        self.segment = ""  # the name of this driver's own, once it has written a record
        self._store = store
        self._known = self._stamps()  # every segment that this driver has found or written, by number
        chain = [files.number_of(part.name) for part in files.parts(store) if part.opening]
        self._needed = [number for number in chain if number in self._known]  # a newer one bars this driver anyway
        self._size = 0  # of its own segment, in bytes

    def start_over(self) -> None:
        """The first record will hold the whole run, and follow no segment."""
        self._needed = []

    def append(self, record: Record) -> None:
        if self.segment:
            line = files.to_line({**record, "line": self.lines})
            self._store.append(line)
            self._size += len(line)
            self.lines += 1
            return
        found = self._stamps()
        if self._any_foreign(found) or any(stamp.size > self._known[n].size for n, stamp in found.items()):
            raise self._overtaken()
        self.begin_segment(record, self._needed)

    def begin_segment(self, record: Record, after: list[int], subfolder: str = "") -> None:
        """Continue the segments with the numbers `after`. With none of them, the record must hold the whole run."""
        number, follows = max(self._known, default=0) + 1, max(after, default=0)
        driver = {"host": socket.gethostname(), "pid": os.getpid(), "pids": process_table(), "time": time.time()}
        opening = {"format": files.FORMAT, "segment": number, "follows": follows, "driver": driver}
        name, line = subfolder + files.segment_name(number), files.to_line({**opening, **record, "line": self.lines})
        if follows:  # or a power loss could keep our records and lose a killed driver's last ones
            self._store.sync(files.segment_name(follows))
        try:
            self._store.create(name, line)
        except FileExistsError as error:
            if not self._store.stat(name):  # a file is in the way of the folder itself
                raise
            raise self._overtaken() from error
        self._known[number], self._needed = Stamp(line[:HEAD], 0), [*after, number]
        self.segment, self._size = name, len(line)
        self.lines += 1

    def _overtaken(self) -> CheckpointError:
        return CheckpointError(
            f"Another driver has written to {self._store.path} since this one read it. Run again once that driver has "
            "ended, or use another folder."
        )

    def is_whole(self, size: int = 0) -> bool:
        """Whether the store still holds all that this driver has read and written. Raises if another took over.

        A store that is behind need only hold `size` bytes of this driver's own segment.
        """
        found = self._stamps()
        for number in self._needed:
            now, known = found.get(number, Stamp(b"", 0)), self._known[number]
            is_own = self.segment and number == self._needed[-1]
            has_all_bytes = (now.size >= size if size else now.size == self._size) if is_own else now.size >= known.size
            if not (has_all_bytes and now.head.startswith(known.head)):
                return False
        if self.segment and any(number > self._needed[-1] and stamp.size for number, stamp in found.items()):
            raise CheckpointError(
                f"Another driver has taken over {self._store.path}, so this one stops. The stored run is whole up to "
                "that moment, and goes on there. Results that this driver got later are not part of it."
            )
        return True

    def is_displaced(self) -> bool:
        """Whether the store holds segments that this driver has never seen."""
        return self._any_foreign(self._stamps())

    def _any_foreign(self, found: dict[int, Stamp]) -> bool:
        """A segment that is cut short or damaged is not foreign; one that another driver began under its name is."""
        return any(
            number not in self._known
            or (files.begins_with(stamp.head, "format") and not _agree(self._known[number].head, stamp.head))
            for number, stamp in found.items()
        )

    def _stamps(self) -> dict[int, Stamp]:
        """Sizes come from the open files, since NFS answers a mere stat from its cache."""
        found = {}
        for name in files.segments(self._store):
            with ignoring(GONE), self._store.read(name) as file:
                found[files.number_of(name)] = Stamp(file.read(HEAD), file.seek(0, os.SEEK_END))
        return found
