"""Checksummed JSON Lines: a journal's lines, the chain of its segments, and its records in order."""

import io
import itertools
import json
import logging
import os
import re
import sys
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from hone_ray.errors import CheckpointError
from hone_ray.storage.bucket.urls import Url
from hone_ray.storage.store import Store

FORMAT = 2  # the one that is written; the earlier ones are read too
DIGEST_EVERY = 1000  # a digest sums up at most so many records
HEAD = 200  # the first bytes of a line: enough to tell it from any other, since they hold its checksum
WAY_OUT = (
    "Restore it from a copy. Or, to keep the rows before it, copy the checkpoint and remove that line, all after it "
    "and all later segments from the copy."
)
Record = dict[str, Any]
Line = tuple[int, Path | Url, int, bytes]  # its position in the journal, its file, its number there, and its record

log = logging.getLogger("hone_ray")
_FRAME = b'{"crc":"%08x","record":%b}\n'
_CRC, _BODY = slice(8, 16), slice(27, -2)
_DIGEST = b'{"digest":'  # how the record begins that sums up those before it


class Part(NamedTuple):
    """What the journal takes from one segment."""

    name: str
    head: bytes = b""
    opening: Record | None = None  # the keys of its first record that say where it takes over; None if that is damaged
    end: int = sys.maxsize  # the position in the journal at which a later driver took over


class Bookmark(NamedTuple):
    """The last line that was read."""

    part: Part
    position: int  # in the journal
    number: int  # in its file, from 1
    head: bytes
    offsets: range  # of its bytes in its file


def to_line(record: Record) -> bytes:
    body = json.dumps(record, separators=(",", ":"), allow_nan=False).encode()
    return _FRAME % (zlib.crc32(body), body)


def from_line(line: bytes) -> Record | None:
    """The record in a line, or None if the line is damaged."""
    return _record(_checked(line))


def checksum(line: bytes) -> str:
    return line[_CRC].decode("latin-1")


def _checked(line: bytes) -> bytes:
    """The record's bytes; none if the line is damaged."""
    body = line[_BODY]
    return body if line[-2:] == b"}\n" and b"%08x" % zlib.crc32(body) == line[_CRC] else b""


def _record(body: bytes) -> Record | None:
    try:
        record = json.loads(body)
    except (ValueError, RecursionError):
        return None
    return record if type(record) is dict else None


def begins_with(line: bytes, key: str) -> bool:
    """Whether a line's record begins with a key. The rest of the line may be missing."""
    return line.startswith(_FRAME[: _CRC.start]) and line.startswith(b'{"%b":' % key.encode(), _BODY.start)


def segments(store: Store) -> list[str]:
    """The names of all segments, in order."""
    return sorted(filter(number_of, store.names()), key=number_of)


def number_of(name: str) -> int:
    return int(found[1]) if (found := re.fullmatch(r"journal-([0-9]{6,})\.jsonl", name)) else 0


def segment_name(number: int) -> str:
    return f"journal-{number:06}.jsonl"


def parts(store: Store, known: Iterable[Part] = ()) -> list[Part]:
    """The segments that make up the journal, in order. The first records of `known` parts are not read again.

    They are found from the last one back, since a first record names the segment and the line at which it took over.
    """
    openings = {part.head: part.opening for part in known}
    found: list[Part] = []
    end, follows = sys.maxsize, None
    for name in reversed(segments(store)):
        if follows is not None and number_of(name) != follows:
            continue
        with io.BufferedReader(store.read(name)) as file:
            head = file.readline(HEAD)
            if not (opening := openings.get(head)):
                line = head if head.endswith(b"\n") else head + file.readline()
                if not line.endswith(b"\n"):  # its driver died at once, or is writing this line now
                    continue
                if first := from_line(line):
                    _check_format(first, store.path / name, 1)
                    opening = {key: first.get(key) for key in ("format", "segment", "follows", "line", "driver")}
                elif follows:
                    raise _damaged(store.path / name, 1, "is damaged")
        found.append(Part(name, head, opening, end))
        follows, end = _takeover(found[-1]) or (None, end)
    if follows:
        raise CheckpointError(
            f"{store.path / found[-1].name} continues {segment_name(follows)}, which is missing or empty. "
            "Restore it from a copy."
        )
    return found[::-1]


def _takeover(part: Part) -> tuple[int, int] | None:
    """The segment that a part follows, or 0, and its own first position. Format 1 does not state them."""
    match part.opening:
        case {"segment": number, "follows": int(follows), "line": int(start)} if number == number_of(part.name):
            return (follows, start) if 0 <= start < sys.maxsize else None
    return None


class Journal:
    """Reads each record of a store's segments once; or of one `file` in it, which is a saved result."""

    def __init__(self, store: Store, file: str | None = None) -> None:
        self._store, self._file = store, file
        self._parts = [Part(file)] if file else parts(store)
        self._last: Bookmark | None = None
        self._warned: set[tuple[str, int]] = set()

    def look_again(self) -> bool:
        """Find new segments. False if what was read is no longer part of the journal, so that one must start over."""
        if not (last := self._last):
            return False
        if not self._file:
            self._parts = parts(self._store, self._parts)
        same = [part for part in self._parts if (part.name, part.head) == (last.part.name, last.part.head)]
        if not same or same[0].end <= last.position:
            return False
        with self._store.read(last.part.name, last.offsets.start) as file:
            return file.read(len(last.head)) == last.head and file.seek(0, os.SEEK_END) >= last.offsets.stop

    def read(self, in_full_from: int = sys.maxsize) -> Iterator[Record]:
        """The new records in order. Before record `in_full_from`, a digest stands in for the records that it sums up.

        Those are checked and not parsed, which is what lets a journal of a million small records open in seconds.
        """
        lines = self._new_lines()
        if not self._last:  # no digest may replace the record with the study
            yield from itertools.starmap(_parsed, itertools.islice(lines, 1))
        held: deque[Line] = deque()  # what a digest may yet replace
        for line in lines:
            position, _, _, body = line
            if not body.startswith(_DIGEST):
                held.append(line)
                if len(held) > DIGEST_EVERY:
                    yield _parsed(*held.popleft())
                continue
            digest = (_record(body) or {}) if position <= in_full_from else {}
            count = digest.get("digest")
            sums_up_held = type(count) is int and 0 < count <= len(held)
            if sums_up_held and digest.get("line") == position and "format" not in digest:
                yield from itertools.starmap(_parsed, list(held)[: -digest["digest"]])
                yield digest | {"line": position}
            else:
                yield from itertools.starmap(_parsed, held)
                yield {"line": _parsed(*line)["line"]}
            held.clear()
        yield from itertools.starmap(_parsed, held)

    def _new_lines(self) -> Iterator[Line]:
        """A segment's last line may be torn, since its driver may have died or may still be writing."""
        chain, position, number, offset = self._parts, 0, 0, 0
        if last := self._last:
            chain = [part for part in chain if number_of(part.name) >= number_of(last.part.name)]
            position, number, offset = last.position + 1, last.number, last.offsets.stop
        elif chain and (takeover := _takeover(chain[0])):
            position = takeover[1]
        for part in chain:
            path, good = self._store.path / part.name, b""
            with io.BufferedReader(self._store.read(part.name, offset), 1 << 20) as file:
                if self._file and not offset and not file.peek().startswith(_FRAME[: _CRC.start]):
                    raise CheckpointError(
                        f"{path} is not a stored run. Name a checkpoint folder, or a file from Result.save."
                    )
                for line in itertools.islice(file, max(part.end - position, 0)):
                    if not (body := _checked(line)):
                        if line.endswith(b"\n") and (not position or file.read(1)):
                            raise _damaged(path, number + 1, "is damaged")
                        if line.endswith(b"\n") and (part.name, offset) not in self._warned:
                            log.warning("The last line of %s is damaged and is left out.", path)
                            self._warned.add((part.name, offset))
                        break
                    good, number, offset = line, number + 1, offset + len(line)
                    yield position, path, number, body
                    position += 1
            if good:
                self._last = Bookmark(part, position - 1, number, good[:HEAD], range(offset - len(good), offset))
            number = offset = 0


def _parsed(position: int, path: Path | Url, number: int, body: bytes) -> Record:
    if (record := _record(body)) is None:
        raise _damaged(path, number, "is not a hone_ray record")
    _check_format(record, path, number)
    if type(found := record.get("line")) is not int or found != position:
        raise _damaged(path, number, f"holds record {found!r:.40} where record {position} belongs")
    return record


def _check_format(record: Record, segment: Path | Url, number: int) -> None:
    if type(found := record.get("format", FORMAT)) is not int or found < 1:
        raise _damaged(segment, number, f"has the unknown format {found!r:.40}")
    if found > FORMAT:
        raise CheckpointError(
            f"{segment} has format {found}, from a newer hone_ray; this one reads up to format {FORMAT}. "
            "Upgrade hone_ray."
        )


def _damaged(segment: Path | Url, number: int, what: str) -> CheckpointError:
    return CheckpointError(f"Line {number} of {segment} {what}. {WAY_OUT}")
