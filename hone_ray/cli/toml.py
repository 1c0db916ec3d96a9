"""A TOML file within limits of size and depth, with errors that show the line."""

import re
import tomllib
from pathlib import Path
from typing import Any

from hone_ray.storage.bucket.urls import shown

MAX_CHARACTERS, MAX_NESTING = 1_000_000, 32
# tomllib takes time and memory by the square of a dotted key's length.
_LONG_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_NESTING}}}""")
_HINTS = {
    r"\\": r"Put a pattern or a path in single quotes, or write \ as \\",
    r"\b(True|False)\b": "Write true and false in lower case",
    r"[=\[,]\s*-?\.\d": "Write .5 as 0.5",
    r"=\s*\{[^}]*$": "Keep { ... } on one line",
    r"[“”„‘’−–\xa0]": "Use plain quotes, spaces and minus signs, not those of a word processor",
}


def read_toml(path: Path) -> dict[str, Any]:
    with path.open(encoding="utf-8-sig") as file:
        text = file.read(MAX_CHARACTERS + 1)
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"it has more than {MAX_CHARACTERS:,} characters. Put long tables in CSV files")
    too_deep = ValueError(f"its tables or lists are nested more than {MAX_NESTING} deep")
    if _LONG_KEY.search(text):
        raise too_deep
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+), column (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
        line = re.sub(r"\b[a-z][a-z\d]{0,20}://\S+", lambda url: shown(url[0]), line)  # it may hold credentials
        start = max(int(place[2]) - 80, 0) if place else 0
        hint = next((f". {words}" for pattern, words in _HINTS.items() if re.search(pattern, line[:1000])), "")
        raise ValueError(f"it is not valid TOML: {error}: {line[start:].strip()[:120]!a}{hint}") from None
    level: list[Any] = [table]
    for _ in range(MAX_NESTING + 1):
        nested = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        level = [item for items in nested for item in items]
    if level:
        raise too_deep
    return table
