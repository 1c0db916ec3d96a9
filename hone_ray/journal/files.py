"""Checksummed JSON Lines: the segments of a journal, and whole files that are replaced by rename."""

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
from typing import Any

from hone_ray.errors import CheckpointError

FORMAT = 1
DIGEST_EVERY = 1000  # a digest sums up at most so many records
WAY_OUT = (
    "Restore it from a copy. Or, to keep the rows before it, copy the checkpoint and remove that line, all after it "
    "and all later segments from the copy."
)
Record = dict[str, Any]
Line = tuple[int, Path, int, bytes]  # its position in the journal from 0, its file, its number there, and its record

log = logging.getLogger("hone_ray")
_FRAME = b'{"crc":"%08x","record":%b}\n'
_CRC, _BODY = slice(8, 16), slice(27, -2)
_DIGEST = b'{"digest":'  # how the record begins that sums up those before it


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


def segments(path: Path) -> list[Path]:
    """The files of the journal in a folder, in order; or the one file of a saved result."""
    return sorted(filter(_number, path.iterdir()), key=_number) if path.is_dir() else [path]


def _number(segment: Path) -> int:
    return int(found[1]) if (found := re.fullmatch(r"journal-([0-9]{6,})\.jsonl", segment.name)) else 0


def read(path: Path, in_full_from: int = sys.maxsize) -> Iterator[Record]:
    """The records in order. Before record `in_full_from`, a digest stands in for the records that it sums up.

    Those are checked and not parsed, which is what lets a journal of a million small records open in seconds.
    """
    held: deque[Line] = deque()  # what a digest may yet replace
    for line in _lines(path):
        position, _, _, body = line
        if not (position and body.startswith(_DIGEST)):
            held.append(line)
            if not position or len(held) > DIGEST_EVERY:
                yield _parsed(*held.popleft())
            continue
        digest = (position <= in_full_from and _record(body)) or {}
        count = digest.get("digest")
        if digest.get("line") == position and type(count) is int and 0 < count <= len(held) and "format" not in digest:
            yield from itertools.starmap(_parsed, list(held)[:-count])
            yield digest | {"line": position}
        else:
            yield from itertools.starmap(_parsed, held)
            yield {"line": _parsed(*line)["line"]}
        held.clear()
    yield from itertools.starmap(_parsed, held)


def _lines(path: Path) -> Iterator[Line]:
    """A segment's last line may be torn, since its driver may have died or may still be writing."""
    position = 0
    for segment in segments(path):
        with io.BufferedReader(io.FileIO(segment), 1 << 20) as file:
            if segment == path and not file.peek().startswith(_FRAME[: _CRC.start]):
                raise CheckpointError(
                    f"{path} is not a stored run. Name a checkpoint folder, or a file from Result.save."
                )
            for number, line in enumerate(file, 1):
                if not (body := _checked(line)):
                    if line.endswith(b"\n"):
                        if not position or file.read(1):
                            raise _damaged(segment, number, "is damaged")
                        log.warning("The last line of %s is damaged and is left out.", segment)
                    break
                yield position, segment, number, body
                position += 1


def _parsed(position: int, segment: Path, number: int, body: bytes) -> Record:
    if (record := _record(body)) is None:
        raise _damaged(segment, number, "is not a hone_ray record")
    if (found := record.get("format", FORMAT)) != FORMAT:
        if type(found) is not int or found < FORMAT:
            raise _damaged(segment, number, f"has the unknown format {found!r:.40}")
        raise CheckpointError(
            f"{segment} has format {found}, from a newer hone_ray; this one reads format {FORMAT}. Upgrade hone_ray."
        )
    if type(found := record.get("line")) is not int or found != position:
        raise _damaged(segment, number, f"holds record {found!r:.40} where record {position} belongs")
    return record


def _damaged(segment: Path, number: int, what: str) -> CheckpointError:
    return CheckpointError(f"Line {number} of {segment} {what}. {WAY_OUT}")


def replace(path: Path, lines: Iterable[bytes]) -> None:
    """Write a whole file, so that a reader or a crash finds the old one or the new one."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        with draft.open("wb") as file:
            file.writelines(lines)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


class Segment:
    """The part of a journal that one driver appends to. Its file is made with the first record."""

    def __init__(self, folder: Path, lines: int) -> None:
        self.lines = lines  # in the whole journal
        self._folder = folder
        self._file: int | None = None
        self._synced = lines

    def append(self, record: Record) -> None:
        if self._file is None:
            self._file = self._create()
        rest = memoryview(to_line({**record, "line": self.lines}))
        while rest:
            rest = rest[os.write(self._file, rest) :]
        self.lines += 1

    def _create(self) -> int:
        earlier = segments(self._folder)
        number = _number(earlier[-1]) + 1 if earlier else 1
        file = os.open(self._folder / f"journal-{number:06}.jsonl", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        for path in (*earlier[-1:], self._folder):  # a killed driver's last records must not be lost under ours
            other = os.open(path, os.O_RDONLY)
            try:
                os.fsync(other)
            finally:
                os.close(other)
        return file

    def sync(self) -> None:
        if self._file is not None and self._synced < (lines := self.lines):
            os.fsync(self._file)
            self._synced = lines

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None
