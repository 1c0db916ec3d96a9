"""How the objects among choices and fixed values are stored, compared and handed out."""

import hashlib
import json
from numbers import Real
from typing import Any

from hone_ray import codec

_LARGEST_STORED = 100_000  # characters of a choice or a fixed value
_LARGEST_COPIED = 1000  # items


def stored_form(value: Any) -> Any:
    """Large data is stored as a label with its digest."""
    stored = codec.encode(value, labels=True)
    if len(text := key_of(stored)) > _LARGEST_STORED:
        return codec.encode(codec.Label(f"<{type(value).__name__} {hashlib.sha256(text.encode()).hexdigest()[:12]}>"))
    return stored


def key_of(stored: Any) -> str:
    return json.dumps(stored, sort_keys=True)


def own_copy(value: Any) -> Any:
    """A copy of a small list, dict or set, so that an objective that edits it leaves the space alone."""
    if type(value) not in (list, dict, set) or len(value) > _LARGEST_COPIED:
        return value
    return (
        {key: own_copy(item) for key, item in value.items()}
        if type(value) is dict
        else type(value)(map(own_copy, value))
    )


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
