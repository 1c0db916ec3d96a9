"""Checksummed JSON Lines: the segments of a journal, and whole files that are replaced by rename."""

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
Record = dict[str, Any]

log = logging.getLogger("hone_ray")
_FRAME = b'{"crc":"%08x","record":%b}\n'
_CRC, _BODY = slice(8, 16), slice(27, -2)
_DIGEST = b'{"digest":'  # how the record begins that sums up those before it


def to_line(record: Record) -> bytes:
    body = json.dumps(record, separators=(",", ":"), allow_nan=False).encode()
    return _FRAME % (zlib.crc32(body), body)


def from_line(line: bytes) -> Record | None:
    """The record in a line, or None if the line is damaged."""
    body = _checked(line)
    return json.loads(body) if body else None


def _checked(line: bytes) -> bytes | None:
    body = line[_BODY]
    return body if line[-2:] == b"}\n" and b"%08x" % zlib.crc32(body) == line[_CRC] else None


def segments(path: Path) -> list[Path]:
    """The files of the journal in a folder, in order; or the one file of a saved result."""
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.iterdir() if re.fullmatch(r"journal-\d{6}\.jsonl", file.name))


def read(path: Path, in_full_from: int = sys.maxsize) -> Iterator[Record]:
    """The records in order. Before record `in_full_from`, a digest stands in for the records that it sums up.

    Those are checked and not parsed, which is what lets a journal of a million small records open in seconds.
    """
    held: deque[tuple[int, Path, int, bytes]] = deque()  # what a digest may yet replace
    for count, (segment, number, body) in enumerate(_bodies(path)):
        if not (count and body.startswith(_DIGEST)):
            held.append((count, segment, number, body))
            if not count or len(held) > DIGEST_EVERY:
                yield _parsed(*held.popleft())
        elif count <= in_full_from and (digest := json.loads(body))["line"] == count:
            yield from (_parsed(*each) for each in list(held)[: -digest["digest"]])
            yield digest
            held.clear()
        else:
            yield from (_parsed(*each) for each in held)
            yield {"line": _parsed(count, segment, number, body)["line"]}
            held.clear()
    yield from (_parsed(*each) for each in held)


def _bodies(path: Path) -> Iterator[tuple[Path, int, bytes]]:
    """A segment's last line may be torn, since its driver may have died or may still be writing."""
    first = True
    for segment in segments(path):
        with segment.open("rb", buffering=1 << 20) as file:
            for number, line in enumerate(file, 1):
                if not (body := _checked(line)):
                    if line.endswith(b"\n"):
                        if first or file.read(1):
                            raise _damaged(segment, number, "is not a hone_ray record" if first else "is damaged")
                        log.warning("The last line of %s is damaged and is left out.", segment)
                    break
                first = False
                yield segment, number, body


def _parsed(count: int, segment: Path, number: int, body: bytes) -> Record:
    record = json.loads(body)
    if record.get("format", FORMAT) > FORMAT:
        raise CheckpointError(f"{segment} has format {record['format']}, from a newer hone_ray. Upgrade.")
    if record["line"] != count:
        raise _damaged(segment, number, f"holds record {record['line']} where record {count} belongs")
    return record


def _damaged(segment: Path, number: int, what: str) -> CheckpointError:
    return CheckpointError(
        f"Line {number} of {segment} {what}. Restore it from a copy. Or, to keep the rows before it, copy the "
        "checkpoint and remove that line, all after it and all later segments from the copy."
    )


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
        number = int(earlier[-1].name[8:14]) + 1 if earlier else 1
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
