"""Finds numbers in a program's output, of any length, by regular expressions."""

import codecs
import io
import re
from collections import deque
from collections.abc import Container
from typing import Any

MAX_MATCH = 1 << 20  # characters; text is searched through a window, which a longer match may not fit
_CONTEXT = 1000  # characters kept before the window, for ^ and lookbehinds
# Fortran marks an exponent with D or Q too, writes its + as a blank, and drops the letter before three digits.
_NUMBER = re.compile(
    r"([-+]?(?:\d+\.?\d*|\.\d+))(?:[EDQ](?:([-+]?\d+)| (\d\d)\b)|(?<=[\d.])([-+][1-9]\d\d)(?![\d.]))?", re.IGNORECASE
)
_BRACKETS = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|(\((?!\?)|\(\?P<)|([()])", re.DOTALL)


def number(text: str) -> float | None:
    """A number as C, Python or Fortran prints it, or None."""
    if found := _NUMBER.fullmatch(text):
        if not found[4] or "." in found[1]:  # 5-100 is a range
            return float(f"{found[1]}e{found[2] or found[3] or found[4] or 0}")
        return None
    try:
        return float(re.sub(r"(?i)(?<=nan)\(\w*\)$", "", text))  # as in -nan(ind)
    except ValueError:
        return None


def compile_pattern(pattern: Any) -> re.Pattern[str]:
    """Raises ValueError or TypeError unless it is a regular expression whose first group can only be the number."""
    source, flags = (pattern.pattern, pattern.flags) if isinstance(pattern, re.Pattern) else (pattern, 0)
    if not isinstance(source, str):
        raise TypeError(rf"give a regular expression such as 'gain\s*=\s*(\S+)', not {pattern!r:.80}")
    if "\b" in source:
        raise ValueError(rf"{source!r:.80} holds a backspace. For \b, write r'...' in Python and '...' in a study file")
    try:
        compiled = re.compile(source, flags | re.MULTILINE)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"{quoted(source)} is not a regular expression: {error}") from None
    if not compiled.groups:
        raise ValueError(rf"{quoted(source)} has no group. Put brackets round the number, as in 'gain = (\S+)'")
    if compiled.groups > 1 and _outer_groups(source) > 1:
        raise ValueError(f"{quoted(source)} has several groups. Write all but the number's as (?:...)")
    return compiled


def _outer_groups(source: str) -> int:
    """How many capturing groups lie in no other."""
    count = 0
    captures: list[bool] = []  # for each open bracket
    for capturing, other in _BRACKETS.findall(source):
        count += bool(capturing) and not any(captures)
        if other == ")":
            del captures[-1:]
        elif capturing or other:
            captures.append(bool(capturing))
    return count


def quoted(source: str) -> str:
    """A pattern as it was typed, where repr would double each backslash."""
    return f"'{source:.200}'"


class Scanner:
    """Takes a text piece by piece, and keeps each pattern's last match, or all matches of those in `lists`."""

    def __init__(self, patterns: dict[str, re.Pattern[str]], lists: Container[str] = ()) -> None:
        self._patterns, self._lists = patterns, lists
        self._decode = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig")("replace"), True).decode
        self._pieces: list[str] = []
        self._length = 0
        self._next = dict.fromkeys(patterns, 0)  # where each search goes on
        # None stands for a match that ran out of the window.
        self._found: dict[str, list[str | None]] = {name: [] for name in patterns}

    def feed(self, data: bytes) -> None:
        self._pieces.append(self._decode(data))
        self._length += len(self._pieces[-1])
        if self._length > 3 * MAX_MATCH:
            self._search(self._length - MAX_MATCH)

    def _search(self, settled: int) -> None:
        """Take the matches that start before `settled`. A later one might change with the text to come."""
        text, dropped = "".join(self._pieces), max(settled - _CONTEXT, 0)
        for name, pattern in self._patterns.items():
            matches: deque[re.Match[str]] = deque(maxlen=None if name in self._lists else 1)
            for match in pattern.finditer(text, self._next[name]):
                if match.start() >= settled:
                    break
                matches.append(match)
            if matches and name not in self._lists:
                self._found[name].clear()
            self._found[name] += [None if each.end(1) == len(text) > settled else _captured(each) for each in matches]
            self._next[name] = max(settled, matches[-1].end() if matches else 0) - dropped
        self._pieces, self._length = [text[dropped:]], len(text) - dropped

    def finish(self, source: str) -> tuple[dict[str, Any], list[str]]:
        """The numbers, and a sentence on each that is missing. `source` names the text in them."""
        self._pieces.append(self._decode(b"", True))
        self._search(self._length + len(self._pieces[-1]))
        numbers, problems = {}, []
        for name, pattern in self._patterns.items():
            values = [None if text is None else number(text) for text in self._found[name]]
            if not values:
                reason = f"nothing in {source} matches {quoted(pattern.pattern)}"
            elif None not in values:
                numbers[name] = values if name in self._lists else values[0]
                continue
            elif (text := self._found[name][values.index(None)]) is None:
                reason = f"its match in {source} has more than {MAX_MATCH:,} characters"
            elif set(text) == {"*"}:
                reason = f"{source} has {text!r:.80}, which Fortran prints for a number that is too wide for its field"
            else:
                reason = f"{source} has {text!r:.80}, which is not a number"
            problems.append(f"gave no {name!r}: {reason}")
        return numbers, problems


def _captured(match: re.Match[str]) -> str:
    r"""The group's text. One such as ([\d.]+) stops short of an exponent, which would make 1.5D-03 read as 1.5."""
    text = (match[1] or "").strip()
    if text and match.end(1) == match.end():
        whole = _NUMBER.match(match.string, match.end() - len(text))
        if whole and whole[1] == text and (whole[2] or (whole[4] and re.search(r"\.\d{3}", text))):
            return whole[0]
    return text.rstrip(" ,;.") or text
