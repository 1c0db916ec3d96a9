"""The outputs that a command measures, and the streams and files in which they stand."""

import contextlib
import operator
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hone_ray.command.checks import OWN
from hone_ray.command.measurements import Scanner, compile_pattern
from hone_ray.command.pattern import Pattern, parse
from hone_ray.core.residuals import RESIDUALS
from hone_ray.errors import suggest
from hone_ray.space.programs import is_finite

STDOUT, STDERR = "/dev/stdout", "/dev/stderr"
_STREAMS = {STDOUT: "its standard output", STDERR: "its standard error"}
_READ_BYTES = 1 << 16
_CLOCK_TICK = 2 * 10**9  # nanoseconds; the coarsest that a file system keeps


class Outputs:
    """`patterns` has the patterns of each file or stream by their outputs' names, and `paths` each file's path.

    `lists` are the outputs that take all matches, and `measured` has the numbers to subtract from some of those.
    """

    def __init__(self, outputs: Any) -> None:
        if not isinstance(outputs, Mapping) or not all(isinstance(name, str) and name for name in outputs):
            raise TypeError(rf"outputs maps names to patterns, such as 'gain\s*=\s*(\S+)', and is {outputs!r:.80}.")
        self.names = list(outputs)
        self.patterns: dict[str, dict[str, re.Pattern[str]]] = {}
        self.paths: dict[str, Pattern] = {}
        self.lists: set[str] = set()
        self.measured: dict[str, list[float]] = {}
        for name, given in outputs.items():
            try:
                self._add(name, given if isinstance(given, Mapping) else {"pattern": given})
            except (TypeError, ValueError) as error:
                raise type(error)(f"The output {name!r}: {error}.") from None

    def _add(self, name: str, fields: Mapping[str, Any]) -> None:
        if "pattern" not in fields or fields.keys() - {"file", "pattern", "all", "measured"}:
            raise ValueError(
                f"give the keys 'file' and 'pattern', and perhaps 'all' and 'measured', not {list(fields)}"
            )
        if not isinstance(fields.get("all", False), bool):
            raise TypeError(f"'all' is true or false, not {fields['all']!r:.80}")
        if fields.get("all"):
            self.lists.add(name)
        if "measured" in fields:
            given = fields["measured"]
            numbers = list(given) if isinstance(given, Sequence) or getattr(given, "ndim", 0) == 1 else []
            if not (numbers and all(map(is_finite, numbers))):
                raise TypeError(f"'measured' is a list of finite numbers, one for each match, not {given!r:.80}")
            if name not in self.lists:
                raise ValueError("'measured' needs 'all' (true)")
            self.measured[name] = list(map(float, numbers))
        file = fields.get("file", STDOUT)
        if not isinstance(file, str | os.PathLike) or not (file := os.fspath(file)) or "\0" in file:
            raise TypeError(f"its file is a path such as '{{scratch}}/out.txt', not {file!r:.80}")
        self.patterns.setdefault(file, {})[name] = compile_pattern(fields["pattern"])
        if file not in _STREAMS:
            path = self.paths[file] = parse([os.path.expanduser(file)])[0]
            if unknown := [field for field, _ in path.fields if field not in OWN]:
                raise ValueError(f"its file cannot hold {{{unknown[0]}}}. {suggest(unknown[0], OWN).rstrip('.')}")
            path.fill(OWN)  # a wrong format raises

    def check_names(self, needed: list[str]) -> None:
        """`needed` starts with the objectives. Residuals stand for one of them."""
        for name in needed if self.names else ():
            if name in self.lists:
                raise ValueError(
                    f"The run needs one number as {name!r}, so that output cannot take all matches. To minimize their "
                    f"sum of squares, name it {RESIDUALS!r}, and leave it out of objectives."
                )
            if name not in self.names and not (RESIDUALS in self.lists and name in ("value", needed[0])):
                hint = suggest(name, self.names)
                if name == "value":
                    hint = f"Add one, or say in objectives which of {self.names} to minimize or maximize."
                if name == "value" and self.lists:
                    hint = f"To minimize the sum of squares of {min(self.lists)!r}, name it {RESIDUALS!r}."
                if RESIDUALS in self.names and RESIDUALS not in self.lists:
                    hint += f" For a sum of squares, give {RESIDUALS!r} the keys 'pattern' and 'all' (true)."
                raise ValueError(f"The run needs the output {name!r}, and outputs has no pattern for it. {hint}")

    def identity(self) -> list[Any]:
        found = self.patterns.items()
        read = [[name, file, each.pattern, each.flags] for file, named in found for name, each in named.items()]
        return sorted(read) + sorted(self.lists) + sorted(self.measured.items())


class Reading:
    """The outputs of one evaluation. It is made before the program starts, and `scanners` get the two streams."""

    def __init__(self, outputs: Outputs, cwd: str, values: Mapping[str, Any]) -> None:
        self._names, self._measured = outputs.names, outputs.measured
        self.scanners = {file: Scanner(patterns, outputs.lists) for file, patterns in outputs.patterns.items()}
        self._files = {file: _File(Path(cwd, path.fill(values))) for file, path in outputs.paths.items()}

    def finish(self) -> tuple[dict[str, Any], str]:
        """The numbers, and what is wrong if any is missing."""
        numbers, problems = {}, []
        for file, scanner in self.scanners.items():
            # A file goes by its placeholders, so that the same failure reads the same in all rows.
            if file in self._files and (problem := self._files[file].read(scanner)):
                problems.append(problem.format(file))
                continue
            found, missing = scanner.finish(_STREAMS.get(file, file))
            numbers.update(found)
            problems += missing
        for name, measured in self._measured.items():
            if name in numbers and len(numbers[name]) != len(measured):
                problems.append(f"gave {name!r} a length of {len(numbers[name])}, and 'measured' has {len(measured)}")
            elif name in numbers:
                numbers[name] = list(map(operator.sub, numbers[name], measured))
        return {name: numbers[name] for name in self._names if name in numbers}, "; and ".join(problems)


class _File:
    """A file that the program is to write. What an earlier evaluation left in it is never read."""

    def __init__(self, path: Path) -> None:
        self._path, self._written, self._size, self._end = path, None, 0, b""
        if path.is_file():
            with contextlib.suppress(OSError):  # a write within the same tick would not change the time
                os.utime(path, ns=(path.stat().st_atime_ns, path.stat().st_mtime_ns - _CLOCK_TICK))
            self._written, self._size = path.stat().st_mtime_ns, path.stat().st_size
            self._end = self._before(self._size)

    def _before(self, offset: int) -> bytes:
        with self._path.open("rb") as file:
            return file.read(offset - file.seek(max(offset - _READ_BYTES, 0)))

    def read(self, scanner: Scanner) -> str:
        """Feed it what is new. Returns what is wrong, if anything, with {} for the file's name."""
        if not self._path.is_file():  # a device or a pipe may never end
            return "wrote no file {}"
        if (now := self._path.stat()).st_mtime_ns == self._written:
            return "did not write {}, which is left from before"
        appended = now.st_size > self._size and self._end.endswith(b"\n") and self._before(self._size) == self._end
        with self._path.open("rb") as file:
            file.seek(self._size * appended)
            while data := file.read(_READ_BYTES):
                scanner.feed(data)
        return ""
