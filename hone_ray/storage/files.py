"""Checksummed JSON Lines: the segments of a journal, and whole files that are replaced by rename."""

import io
import itertools
import json
import logging
import os
import re
import secrets
import sys
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from hone_ray.errors import CheckpointError

FORMAT = 2  # the one that is written; the earlier ones are read too
DIGEST_EVERY = 1000  # a digest sums up at most so many records
WAY_OUT = (
    "Restore it from a copy. Or, to keep the rows before it, copy the checkpoint and remove that line, all after it "
    "and all later segments from the copy."
)
Record = dict[str, Any]
Line = tuple[int, Path, int, bytes]  # its position in the journal, its file, its number there, and its record

log = logging.getLogger("hone_ray")
_FRAME = b'{"crc":"%08x","record":%b}\n'
_CRC, _BODY = slice(8, 16), slice(27, -2)
_DIGEST = b'{"digest":'  # how the record begins that sums up those before it


class Part(NamedTuple):
    """What the journal takes from one segment."""

    path: Path
    end: int = sys.maxsize  # the position at which a later driver took over
    first: Record | None = None  # None if it is damaged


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


def segments(path: Path) -> list[Path]:
    """The files of the journal in a folder, in order; or the one file of a saved result."""
    return sorted(filter(number_of, path.iterdir()), key=number_of) if path.is_dir() else [path]


def number_of(segment: Path) -> int:
    return int(found[1]) if (found := re.fullmatch(r"journal-([0-9]{6,})\.jsonl", segment.name)) else 0


def segment_at(folder: Path, number: int) -> Path:
    return folder / f"journal-{number:06}.jsonl"


def parts(folder: Path) -> list[Part]:
    """The segments that make up the journal, in order.

    They are found from the last one back, since a first record names the segment and the line at which it took over.
    """
    found: list[Part] = []
    end, follows = sys.maxsize, None
    for segment in reversed(segments(folder)):
        if follows is not None and number_of(segment) != follows:
            continue
        with segment.open("rb") as file:
            line = file.readline()
        if not line.endswith(b"\n"):  # its driver died at once, or is writing this line now
            continue
        if first := from_line(line):
            _check_format(first, segment, 1)
        elif follows:
            raise _damaged(segment, 1, "is damaged")
        found.append(Part(segment, end, first))
        follows, end = _takeover(found[-1]) or (None, end)
    if follows:
        raise CheckpointError(
            f"{found[-1].path} continues {segment_at(folder, follows).name}, which is missing or empty. "
            "Restore it from a copy."
        )
    return found[::-1]


def _takeover(part: Part) -> tuple[int, int] | None:
    """The segment that a part follows, or 0, and its own first position. Format 1 does not state them."""
    match part.first:
        case {"segment": number, "follows": int(follows), "line": int(start)} if number == number_of(part.path):
            return (follows, start) if 0 <= start < sys.maxsize else None
    return None


def read(path: Path, in_full_from: int = sys.maxsize) -> Iterator[Record]:
    """The records in order. Before record `in_full_from`, a digest stands in for the records that it sums up.

    Those are checked and not parsed, which is what lets a journal of a million small records open in seconds.
    """
    held: deque[Line] = deque()  # what a digest may yet replace
    for earlier, line in enumerate(_lines(path)):
        position, _, _, body = line
        if not (earlier and body.startswith(_DIGEST)):
            held.append(line)
            if not earlier or len(held) > DIGEST_EVERY:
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
    chain = parts(path) if path.is_dir() else [Part(path)]
    position = takeover[1] if chain and (takeover := _takeover(chain[0])) else 0
    for segment, end, _ in chain:
        with io.BufferedReader(io.FileIO(segment), 1 << 20) as file:
            if segment == path and not file.peek().startswith(_FRAME[: _CRC.start]):
                raise CheckpointError(
                    f"{path} is not a stored run. Name a checkpoint folder, or a file from Result.save."
                )
            for number, line in zip(range(1, end - position + 1), file, strict=False):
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
    _check_format(record, segment, number)
    if type(found := record.get("line")) is not int or found != position:
        raise _damaged(segment, number, f"holds record {found!r:.40} where record {position} belongs")
    return record


def _check_format(record: Record, segment: Path, number: int) -> None:
    if type(found := record.get("format", FORMAT)) is not int or found < 1:
        raise _damaged(segment, number, f"has the unknown format {found!r:.40}")
    if found > FORMAT:
        raise CheckpointError(
            f"{segment} has format {found}, from a newer hone_ray; this one reads up to format {FORMAT}. "
            "Upgrade hone_ray."
        )


def _damaged(segment: Path, number: int, what: str) -> CheckpointError:
    return CheckpointError(f"Line {number} of {segment} {what}. {WAY_OUT}")


def replace(path: Path, lines: Iterable[bytes]) -> None:
    """Write a whole file, so that a reader or a crash finds the old one or the new one."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(8)}.draft")  # no other file or driver has this name
    try:
        with draft.open("wb") as file:
            file.writelines(lines)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
