"""Checksummed JSON Lines: the segments of a journal, and whole files that are replaced by rename."""

import json
import logging
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from hone_ray.errors import CheckpointError

FORMAT = 1
Record = dict[str, Any]

log = logging.getLogger("hone_ray")
_FRAME = b'{"crc":"%08x","record":%b}\n'
_CRC, _BODY = slice(8, 16), slice(27, -2)


def to_line(record: Record) -> bytes:
    body = json.dumps(record, separators=(",", ":"), allow_nan=False).encode()
    return _FRAME % (zlib.crc32(body), body)


def from_line(line: bytes) -> Record | None:
    """The record in a line, or None if the line is damaged."""
    body = line[_BODY]
    if not line.endswith(b"}\n") or b"%08x" % zlib.crc32(body) != line[_CRC]:
        return None
    return json.loads(body)


def segments(path: Path) -> list[Path]:
    """The files of the journal in a folder, in order; or the one file of a saved result."""
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.iterdir() if re.fullmatch(r"journal-\d{6}\.jsonl", file.name))


def read(path: Path) -> Iterator[Record]:
    """Every record. A segment's last line may be torn, since its driver may have died or may still be writing."""
    count = 0
    for segment in segments(path):
        with segment.open("rb", buffering=1 << 20) as file:
            for number, line in enumerate(file, 1):
                record = from_line(line)
                if record is None:
                    if line.endswith(b"\n") and (file.read(1) or not count):
                        raise _damaged(segment, number, "is damaged" if count else "is not a hone_ray record")
                    if line.endswith(b"\n"):
                        log.warning("The last line of %s is damaged and is left out.", segment)
                    break
                if record.get("format", FORMAT) > FORMAT:
                    raise CheckpointError(f"{segment} has format {record['format']}, from a newer hone_ray. Upgrade.")
                if record["line"] != count:
                    raise _damaged(segment, number, f"holds record {record['line']} where record {count} belongs")
                count += 1
                yield record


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
        rest = memoryview(to_line({"line": self.lines, **record}))
        while rest:
            rest = rest[os.write(self._file, rest) :]
        self.lines += 1

    def _create(self) -> int:
        number = max((int(file.name[8:14]) for file in segments(self._folder)), default=0) + 1
        file = os.open(self._folder / f"journal-{number:06}.jsonl", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        folder = os.open(self._folder, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
        return file

    def sync(self) -> None:
        if self._file is not None and self._synced < (lines := self.lines):
            os.fsync(self._file)
            self._synced = lines

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None
