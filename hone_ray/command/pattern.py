"""Text with placeholders such as {width} or {width:.2f}."""

import re
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

BRACES = ("{", "}")
_NAME = r"[^\W\d][\w.-]*"
_TOKEN = re.compile(rf"\{{({_NAME})(?::([^{{}}\s]*))?\}}|\{{\{{|\{{|\}}")
_OVER_999 = re.compile(r"(?!0)\d{4}")


def placeholder(delimiters: tuple[str, str]) -> re.Pattern[str]:
    """Matches a name and its format. Between different delimiters all text is a name, so that a typo is refused."""
    left, right = map(re.escape, delimiters)
    name = _NAME if left == right else rf"(?:(?!{left}).){{1,200}}?"
    return re.compile(rf"{left} *({name})(?::(\S{{0,200}}?))? *{right}")


def parse(lines: list[str], delimiters: tuple[str, str] = BRACES) -> list["Pattern"]:
    """A pattern for each line of one text.

    Braces that hold no name stay as they are, so JSON needs no escapes. `{{` and the `}}` that closes it stand for
    single braces. With other delimiters, all braces are text.
    """
    tokens = _TOKEN if delimiters == BRACES else placeholder(delimiters)
    doubled: list[bool] = []  # for each open brace
    patterns = []
    for line in lines:
        parts: list[str | tuple[str, str]] = []
        at = 0
        while token := tokens.search(line, at):
            parts += [line[at : token.start()], (token[1], token[2] or "") if token[1] else token[0][0]]
            at = token.end()
            if token[0] in ("{", "{{"):
                doubled.append(token[0] == "{{")
            elif token[0] == "}" and doubled and doubled.pop() and line.startswith("}", at):
                at += 1
        patterns.append(Pattern([part for part in (*parts, line[at:]) if part]))
    return patterns


class Pattern:
    """`parts` are literal text, and placeholders as (name, format)."""

    def __init__(self, parts: list[str | tuple[str, str]]) -> None:
        self.parts = parts
        self.fields = [part for part in parts if isinstance(part, tuple)]

    def fill(self, values: Mapping[str, Any]) -> str:
        return "".join(part if isinstance(part, str) else spell(values[part[0]], part[1]) for part in self.parts)

    def arguments(self, values: Mapping[str, Any]) -> list[str]:
        """One argument, or one for each item of a list that stands alone."""
        match self.parts:
            case [(name, spec)] if isinstance(values[name], list | tuple):
                return [spell(item, spec) for item in values[name]]
        return [self.fill(values)]


class Group:
    """A template's line or a group of arguments: what is left out as a whole while a parameter in it is off."""

    def __init__(self, patterns: list[Pattern], where: str, delimiters: tuple[str, str] = BRACES) -> None:
        """`where` names it in an error."""
        self.patterns, self.where, self.delimiters = patterns, where, delimiters
        self.fields = [field for pattern in patterns for field in pattern.fields]
        self.names = [name for name, _ in self.fields]

    def written(self, name: str, spec: str = "") -> str:
        """A placeholder as the user would write it here."""
        return (f"{name}:{spec:.40}" if spec else name).join(self.delimiters)

    def applies(self, values: Mapping[str, Any]) -> bool:
        """Whether all its parameters are on."""
        return all(name in values for name in self.names)


def spell(value: Any, spec: str) -> str:
    """A value as text. Floats keep all their digits."""
    if isinstance(value, list | tuple):
        return ",".join(spell(item, spec) for item in value)
    if _OVER_999.search(spec):
        raise ValueError("a format's width and precision are at most 999")
    if isinstance(value, np.ndarray) and value.ndim and not spec:  # str() rounds, and leaves out the middle
        return np.array2string(value, max_line_width=sys.maxsize, threshold=sys.maxsize, floatmode="unique")
    if isinstance(value, float) and value < 0 and not spec:  # argparse takes -1e-05 for an option
        return np.format_float_positional(value, trim="0")
    return format(value, spec)
