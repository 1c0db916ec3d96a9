"""Python values to JSON values and back, with their types and without pickle.

What JSON has no form for becomes an object with a "$" key that names its kind.
"""

import binascii
import dataclasses
import enum
import math
import re
import sys
from collections.abc import Callable
from typing import Any, TypeGuard, TypeVar, dataclass_transform

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
T = TypeVar("T")

MAX_DEPTH = 100  # of containers within containers
_STATES: dict[str, type] = {}
_DTYPE = re.compile(r"[<>|][biufU]\d+")
_SET = re.compile(r"(?<=\{)[^{}:]+(?=\})")  # the items of a set, whose order differs between processes
_MAX_BITS = 14_000  # Python writes and reads no integer of over 4,300 digits
_MAX_CELLS = 1000  # of a DataFrame whose label shows its content
_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}


class Label(str):
    """Stands for an object that could not be stored."""


@dataclass_transform()
def state(cls: type[T]) -> type[T]:
    """Declare a dataclass that the codec stores. Fields hold numbers, arrays, containers and other states.

    It is stored by its name and its fields' names. A class that is renamed sets `stored_as = "OldName"` in its body.
    """
    name = _stored_name(cls)
    known = _STATES.setdefault(name, cls)
    if known.__module__ != cls.__module__:
        raise TypeError(f"A state named {name} is already declared in {known.__module__}.")
    _STATES[name] = dataclasses.dataclass(eq=False, slots=True)(cls)
    return _STATES[name]


def _stored_name(cls: type) -> str:
    return str(vars(cls).get("stored_as", cls.__name__))


def label(value: object) -> Label:
    """A name for any object that is the same in every process. It shows no more than the object's name or repr."""
    if _is_table(value):  # its repr would follow the terminal's width
        kind = type(value).__name__
        return Label(f"<{kind} {value.shape}>" if is_large_table(value) else f"{kind}({label(value.to_dict())})")
    if isinstance(value, enum.Enum):
        return _portable(f"{type(value).__name__}.{value.name}")
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
    return _portable(name if callable(value) and isinstance(name, str) and name else repr(value))


def revealing_label(value: object) -> Label:
    """Tells apart objects that have one label. It may hold a secret, so it is compared and never stored or shown.

    Format 1 stored it, so its text must not change.
    """
    if is_large_table(value):
        pandas = sys.modules["pandas"]
        frame = pandas.DataFrame(value)
        rows = pandas.util.hash_pandas_object(
            frame.astype({name: str for name, each in frame.items() if each.dtype == object})
        )
        return Label(f"{label(value)[:-1]} {binascii.crc32(rows.to_numpy()):08x}>")
    if type(value).__repr__ is object.__repr__ and (arguments := _arguments(value)):
        return _portable(f"{type(value).__name__}({arguments})")
    return label(value)


def _portable(text: str) -> Label:
    """The text without what differs between processes: addresses, module names and the order of sets."""
    text = re.sub(r"\s+", " ", re.sub(r"(?: at)? 0x[0-9a-fA-F]{6,}|(?<=<)(?:\w+\.)+", "", text))
    return Label(_SET.sub(lambda items: ", ".join(sorted(items[0].split(", "))), text))


def _is_table(value: object) -> TypeGuard[Any]:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series)


def is_large_table(value: object) -> bool:
    """Whether it is a DataFrame or a Series whose label shows just its shape."""
    return _is_table(value) and value.size > _MAX_CELLS


def _arguments(value: object) -> str:
    """The plain arguments of its constructor that an object has kept under their names."""
    code, kept = getattr(type(value).__init__, "__code__", None), getattr(value, "__dict__", {})
    names = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount] if code else ()
    return ", ".join(f"{name}={kept[name]!r}" for name in names if isinstance(kept.get(name), int | float | str))


def as_array(values: Any) -> Array:
    if hasattr(values, "detach"):  # a torch tensor may have a gradient, be on a GPU, or have a type that numpy lacks
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() and values.element_size() < 4 else values
    array = np.asarray(values)
    return array.astype(np.float32) if array.dtype.name.startswith(("bfloat", "float8")) else array


def encode(value: Any, labels: bool | Callable[[Any], Label] = False, depth: int = 0) -> Any:
    """The JSON form of `value`. An object that has none is an error or, with `labels`, leaves its label.

    `labels` may be a function to use in place of `label`.
    """
    kind = type(value)
    if value is None or kind in (bool, str):
        return value
    if kind is int:
        return value if value.bit_length() <= _MAX_BITS else encode(Label(f"<int of {value.bit_length()} bits>"))
    if kind is float:
        return value if math.isfinite(value) else {"$": "float", "text": repr(value)}
    if kind is np.ndarray and value.dtype.kind in "biufU":
        # BLAS rounds differently for the two memory orders, so an exact resume keeps the order.
        order: Any = "F" if value.flags.fnc else "C"
        data = binascii.b2a_base64(value.tobytes(order), newline=False).decode()
        return {"$": "array", "dtype": value.dtype.str, "shape": list(value.shape), "order": order, "data": data}
    if isinstance(value, np.number | np.bool_ | np.str_) and not isinstance(value.item(), np.generic):
        return encode(value.item(), labels)
    if (depth := depth + 1) > MAX_DEPTH:
        raise ValueError(f"A value is nested more than {MAX_DEPTH} deep, or holds itself.")
    if kind is list:
        return [encode(item, labels, depth) for item in value]
    if kind in (tuple, set, frozenset):
        items = [encode(item, labels, depth) for item in value]
        return {"$": kind.__name__, "items": items if kind is tuple else sorted(items, key=repr)}
    if kind is dict:
        if all(type(key) is str and key != "$" for key in value):
            return {key: encode(item, labels, depth) for key, item in value.items()}
        return {"$": "dict", "items": [[encode(each, labels, depth) for each in pair] for pair in value.items()]}
    if _STATES.get(name := _stored_name(kind)) is kind:
        fields = {field.name: encode(getattr(value, field.name), labels, depth) for field in dataclasses.fields(value)}
        return {"$": "state", "name": name, "fields": fields}
    if kind is Label:
        return {"$": "label", "text": str(value)}
    if labels:
        return {"$": "label", "text": str((labels if callable(labels) else label)(value))}
    raise TypeError(f"{label(value)} (a {kind.__name__}) cannot be stored. Use JSON values and numpy arrays.")


def decode(data: Any, objects: dict[str, Any] | None = None) -> Any:
    """The value that `encode` was given. `objects` puts the real objects in place of their labels."""
    if type(data) is list:
        return [decode(item, objects) for item in data]
    if type(data) is not dict:
        return data
    match data.get("$"):
        case None:
            return {key: decode(item, objects) for key, item in data.items()}
        case "array":
            if not _DTYPE.fullmatch(data["dtype"]):
                raise ValueError(f"An array cannot have the dtype {data['dtype']!r:.80}.")
            flat = np.frombuffer(bytearray(binascii.a2b_base64(data["data"])), data["dtype"])
            return flat.reshape(data["shape"], order=data["order"])
        case "float":
            return float(data["text"])
        case "dict":
            return dict(decode(data["items"], objects))
        case "state":
            cls = _STATES[data["name"]]
            if data["fields"].keys() != {field.name for field in dataclasses.fields(cls)}:  # a default may not fit
                raise ValueError(f"The state {cls.__name__} was stored with other fields.")
            return cls(**decode(data["fields"], objects))
        case "label":
            return (objects or {}).get(data["text"], Label(data["text"]))
        case kind:
            return _COLLECTIONS[kind](decode(data["items"], objects))


def labels_in(data: Any) -> list[str]:
    """The labels anywhere in an encoded value."""
    if type(data) is dict:
        return [data["text"]] if data.get("$") == "label" else labels_in(list(data.values()))
    return [text for item in data for text in labels_in(item)] if type(data) is list else []
