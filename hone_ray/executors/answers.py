"""What an objective returned or raised, as rows of the table."""

from __future__ import annotations

import contextlib
import math
import os
import socket
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from hone_ray import codec
from hone_ray.codec import Array, as_array
from hone_ray.core.kept import Kept
from hone_ray.core.residuals import COUNT, RESIDUALS, as_residuals, flaw, sum_of_squares
from hone_ray.core.table import FAILED, OK, OUTPUT, PRUNED, RAISED, Outcomes
from hone_ray.errors import EvaluationFailed, ProgramError

PLAIN = (float, int, str, bool, type(None))
OBJECTS = "objects"  # the key, among an answer's extras, of the outputs that only have labels in the table
_HOST = socket.gethostname()

# A row's answer is a finite float for a plain success, and otherwise (status, values, extras).
Answer = float | tuple[int, list[float] | None, dict[str, Any]]


class Pruned(BaseException):
    """Ends an evaluation from inside `report`. An objective's `except Exception` does not catch it."""


class PrunedElsewhere(Pruned, Exception):
    """From a copy of the trial in another process. A pool would lose its worker, and hang, on anything else."""


@dataclass(slots=True)
class ChunkResults:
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
                elif key == OBJECTS:
                    outcomes.objects[int(ids[row])] = item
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
    extras: dict[str, Any] = {}
    if len(objectives) > 1 and getattr(returned, "shape", None) == (len(objectives),):
        is_labelled = hasattr(returned, "to_dict") and set(returned.index) == set(objectives)  # a Series
        returned = returned.to_dict() if is_labelled else returned.tolist()
    if len(objectives) > 1 and isinstance(returned, tuple | list) and len(returned) == len(objectives):
        returned = dict(zip(objectives, returned, strict=True))
    if type(returned) is dict or isinstance(returned, Mapping):
        if RESIDUALS in returned and (summed := "value" if len(objectives) > 1 else objectives[0]) not in returned:
            return _from_residuals(returned, summed, objectives, outputs)
        for name in objectives + outputs:
            if name not in returned:
                raise TypeError(f"The objective returned a dict without {name!r}; it holds {list(returned)}.")
        values = [as_number(returned[name], name) for name in objectives]
        for name, item in returned.items():
            if name not in objectives:
                if name in outputs or type(item) in PLAIN:
                    extras[f"{OUTPUT}{name}"] = as_number(item, name) if name in outputs else item
                    continue
                stored = codec.encode(_numeric(item), labels=True)
                extras[f"{OUTPUT}{name}"] = codec.decode(stored)
                if codec.labels_in(stored):
                    extras.setdefault(OBJECTS, {})[name] = Kept(item)
    elif len({*objectives, *outputs}) > 1:
        raise TypeError(f"The objective returned {returned!r:.80}, and must return a dict with {objectives + outputs}.")
    else:
        values = [as_number(returned, objectives[0])]
    for name, value in zip(objectives, values, strict=True):
        if not math.isfinite(value):
            return FAILED, None, {**extras, "error": f"{name} is {value}"}
    return (OK, values, extras) if extras or len(values) > 1 else values[0]


def _from_residuals(returned: Mapping[str, Any], summed: str, objectives: list[str], outputs: list[str]) -> Answer:
    residuals = as_residuals(returned[RESIDUALS])
    others = {name: item for name, item in returned.items() if name != RESIDUALS}
    status, values, extras = in_full(interpret({**others, summed: sum_of_squares(residuals)}, objectives, outputs))
    extras |= {OUTPUT + RESIDUALS: residuals, COUNT: residuals.size}
    return status, values, extras | {"error": flaw(residuals) or extras["error"]} if status == FAILED else extras


def plain(output: Any) -> Any:
    """An output as it will be stored."""
    return codec.decode(codec.encode(_numeric(output), labels=True))


def _numeric(output: Any) -> Any:
    """A Decimal or a tensor of one number as that number, and a Series or a larger tensor as an array."""
    if isinstance(output, Decimal | Fraction):
        return float(output)
    if type(output) in (list, tuple):
        return type(output)(item if type(item) in PLAIN else _numeric(item) for item in output)
    if type(output) is dict:
        return {key: _numeric(item) for key, item in output.items()}
    if hasattr(type(output), "__array__") and not isinstance(output, np.generic):
        with contextlib.suppress(TypeError, RuntimeError):
            array = as_array(output)
            is_number = array.size == 1 and not isinstance(output, np.ndarray) and hasattr(output, "device")
            return output if array.dtype == object else array.item() if is_number else array[()]
    return output


def as_number(value: Any, name: str) -> float:
    if isinstance(value, float):
        return float(value)
    if hasattr(value, "__float__") and not isinstance(value, str | complex | np.complexfloating):
        if not hasattr(value, "shape"):
            return float(value)
        if math.prod(value.shape) == 1:
            return math.nan if np.ma.is_masked(value) else float(as_array(value).item())
    hint = " Is a return statement missing?" if value is None else ""
    if name == "value" and isinstance(value, np.ndarray):
        hint = f" Return its mean() or, to minimize its sum of squares, {{{RESIDUALS!r}: array}}."
    raise TypeError(
        f"The objective gave {value!r:.80} (a {type(value).__name__}) as {name!r}, which must be a number.{hint}"
    )


def failure(error: BaseException) -> Answer:
    if isinstance(error, Pruned) or type(error).__name__ == "TrialPruned":  # Optuna's
        return PRUNED, None, {}
    if isinstance(error, ProgramError):
        return RAISED, None, {"error": str(error), "traceback": str(error)}
    reason = "".join(traceback.format_exception_only(error)).strip()
    if isinstance(error, EvaluationFailed):
        return FAILED, None, {"error": reason.removeprefix("hone_ray.errors.")}
    inner = error.__traceback__ and error.__traceback__.tb_next
    return RAISED, None, {"error": reason, "traceback": "".join(traceback.format_exception(type(error), error, inner))}
