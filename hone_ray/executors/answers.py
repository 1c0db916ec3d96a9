"""What an objective returned or raised, as rows of the table."""

from __future__ import annotations

import contextlib
import math
import os
import socket
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hone_ray import codec
from hone_ray.codec import Array
from hone_ray.errors import EvaluationFailed
from hone_ray.executors.trial import Pruned
from hone_ray.journal.table import FAILED, OK, OUTPUT, PRUNED, RAISED, Outcomes

PLAIN = (float, int, str, bool, type(None))
_HOST = socket.gethostname()

# A row's answer is a finite float for a plain success, and otherwise (status, values, extras).
Answer = float | tuple[int, list[float] | None, dict[str, Any]]


@dataclass(slots=True)
class Tally:
    """The answers of a chunk so far. `stamps` holds the time of its start and of each answer."""

    answers: list[Answer] = field(default_factory=list)
    stamps: list[float] = field(default_factory=list)

    def outcomes(self, ids: Array, objectives: int, worker: str | None = None) -> Outcomes | None:
        n = min(len(self.answers), len(self.stamps) - 1)
        if n <= 0:
            return None
        answers, stamps = self.answers[:n], np.array(self.stamps[: n + 1])
        status = np.frombuffer(bytearray([OK]) * n, np.int8)
        timing = stamps[:-1], stamps[1:] - stamps[:-1], worker or worker_name()
        if tuple not in map(type, answers):
            return Outcomes(ids[:n], np.array(answers)[:, None], status, *timing)
        outcomes = Outcomes(ids[:n], np.full((n, objectives), np.nan), status, *timing)
        for row, answer in enumerate(answers):
            status[row], values, extras = in_full(answer)
            if values:
                outcomes.values[row] = values
            for key, item in extras.items():
                if key == "traceback":
                    outcomes.traceback = item
                else:
                    (outcomes.extras.get(key) or outcomes.extras.setdefault(key, [None] * n))[row] = item
        return outcomes


def in_full(answer: Answer) -> tuple[int, list[float] | None, dict[str, Any]]:
    """Any answer as (status, values, extras)."""
    return answer if isinstance(answer, tuple) else (OK, [answer], {})


def worker_name(pid: int | None = None) -> str:
    return f"{_HOST}:{pid or os.getpid()}"


def interpret(returned: Any, objectives: list[str], outputs: list[str]) -> Answer:
    """The answer for what an objective returned. Raises TypeError if that is not what the run needs."""
    extras = {}
    if len(objectives) > 1 and isinstance(returned, tuple | list) and len(returned) == len(objectives):
        returned = dict(zip(objectives, returned, strict=True))
    if type(returned) is dict or isinstance(returned, Mapping):
        for name in objectives + outputs:
            if name not in returned:
                raise TypeError(f"The objective returned a dict without {name!r}; it holds {list(returned)}.")
        values = [_number(returned[name], name) for name in objectives]
        for name, item in returned.items():
            if name not in objectives:
                plain = item if type(item) in PLAIN else _plain(item)
                extras[f"{OUTPUT}{name}"] = _number(item, name) if name in outputs else plain
    elif len({*objectives, *outputs}) > 1:
        raise TypeError(f"The objective returned {returned!r:.80}, and must return a dict with {objectives + outputs}.")
    else:
        values = [_number(returned, objectives[0])]
    for name, value in zip(objectives, values, strict=True):
        if not math.isfinite(value):
            return FAILED, None, {**extras, "error": f"{name} is {value}"}
    return (OK, values, extras) if extras or len(values) > 1 else values[0]


def _plain(output: Any) -> Any:
    """An output as it will be stored. A Series or a tensor of numbers becomes an array."""
    if hasattr(output, "__array__") and not isinstance(output, np.generic):
        with contextlib.suppress(TypeError, RuntimeError):  # a tensor that is on a GPU, or has a gradient
            array = np.asarray(output)
            output = array[()] if array.dtype != object else output
    return codec.decode(codec.encode(output, labels=True))


def _number(value: Any, name: str) -> float:
    if isinstance(value, float):
        return float(value)
    if (
        hasattr(value, "__float__")
        and not isinstance(value, str | complex | np.complexfloating)
        and np.size(value) == 1
    ):
        return math.nan if np.ma.is_masked(value) else float(value.item() if isinstance(value, np.ndarray) else value)
    hint = " Is a return statement missing?" if value is None else ""
    raise TypeError(
        f"The objective gave {value!r:.80} (a {type(value).__name__}) as {name!r}, which must be a number.{hint}"
    )


def failure(error: BaseException) -> Answer:
    if isinstance(error, Pruned):
        return PRUNED, None, {}
    reason = "".join(traceback.format_exception_only(error)).strip()
    if isinstance(error, EvaluationFailed):
        return FAILED, None, {"error": reason.removeprefix("hone_ray.errors.")}
    inner = error.__traceback__ and error.__traceback__.tb_next
    return RAISED, None, {"error": reason, "traceback": "".join(traceback.format_exception(type(error), error, inner))}
