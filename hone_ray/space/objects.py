"""How the objects among choices and fixed values are stored, compared and handed out."""

import functools
import hashlib
import json
from collections import Counter
from numbers import Real
from typing import Any

import numpy as np

from hone_ray import codec

_LARGEST_STORED = 100_000  # characters of a choice or a fixed value
_LARGEST_COPIED = 1000  # items


def revealing_form(value: Any) -> Any:
    """The JSON form by which values are compared in memory. See `codec.revealing_label`."""
    form = codec.encode(value, codec.revealing_label)
    return _stand_in(value, digest) if (digest := _digest_if_large(form)) else form


def stored_form(value: Any, revealing: Any) -> Any:
    """The JSON form that may be written, given the `revealing_form`. Large data is a label with a digest."""
    if not codec.labels_in(revealing) or (type(value) is np.ndarray and value.dtype.kind in "biuf"):
        return revealing
    form = codec.encode(value, stored_label)
    return _stand_in(value, slow_digest(digest)) if (digest := _digest_if_large(form)) else form


def stored_label(value: Any) -> codec.Label:
    """A large table's label gets a digest, so that a resume notices other data."""
    label = codec.label(value)
    if codec.is_large_table(value):
        return codec.Label(f"{label[:-1]} {slow_digest(codec.revealing_label(value))}>")
    return label


def _digest_if_large(form: Any) -> str | None:
    text = key_of(form)
    return hashlib.sha256(text.encode()).hexdigest()[:12] if len(text) > _LARGEST_STORED else None


def _stand_in(value: Any, digest: str) -> Any:
    return codec.encode(codec.Label(f"<{type(value).__name__} {digest}>"))


@functools.lru_cache(1024)
def slow_digest(text: str, salt: str = "hone_ray label") -> str:
    """Data may be public but for one password, which a quick digest would let anyone find by trying."""
    return hashlib.scrypt(text.encode(errors="replace"), salt=salt.encode(), n=2**13, r=8, p=1, dklen=6).hex()


def numbered(forms: list[Any]) -> list[Any]:
    """The forms of some choices. Where labels make several equal, each label ends in its place, such as "(2 of 3)"."""
    keys = [key_of(form) if codec.labels_in(form) else None for form in forms]
    totals, found = Counter(keys), []
    places: Counter[str | None] = Counter()
    for form, key in zip(forms, keys, strict=True):
        places[key] += 1
        found.append(_suffixed(form, f" ({places[key]} of {totals[key]})") if key and totals[key] > 1 else form)
    return found


def _suffixed(form: Any, suffix: str) -> Any:
    if type(form) is not dict:
        return [_suffixed(item, suffix) for item in form] if type(form) is list else form
    if form.get("$") == "label":
        return form | {"text": form["text"] + suffix}
    return {key: _suffixed(item, suffix) for key, item in form.items()}


def shared_labels(data: Any) -> set[str]:
    """The labels that occur more than once in an encoded value, and do not say which object each stands for."""
    counts = Counter(codec.labels_in(data))
    return {text for text, count in counts.items() if count > 1 and text.endswith((" object>", "<lambda>"))}


def key_of(stored: Any) -> str:
    return json.dumps(stored, sort_keys=True)


def own_copy(value: Any) -> Any:
    """A copy of a small list, dict or set, so that an objective that edits it leaves the space alone."""
    if type(value) not in (list, dict, set) or len(value) > _LARGEST_COPIED:
        return value
    if type(value) is dict:
        return {key: own_copy(item) for key, item in value.items()}
    return type(value)(map(own_copy, value))


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def is_same(one: Any, other: Any) -> bool:
    """Whether they are one object, or equal numbers such as 64 and 64.0."""
    return one is other or (is_number(one) and is_number(other) and one == other)
