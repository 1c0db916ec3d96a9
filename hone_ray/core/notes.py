"""What a run keeps beside its rows. docs/checkpoint-format.md says what each note means."""

from typing import Annotated, Any, NotRequired, Required

import numpy as np
from pydantic import ConfigDict, Field, InstanceOf, with_config
from typing_extensions import TypedDict  # pydantic takes no other before Python 3.12

Count = Annotated[int, Field(ge=0, lt=1 << 62)]
LATEST = 9e12  # seconds since the epoch that a DataFrame can hold


class Budgets(TypedDict, total=False):
    max_evaluations: Annotated[int, Field(ge=0)] | None
    max_time: Annotated[float, Field(gt=0)] | None
    max_total_steps: Annotated[int, Field(gt=0)] | None
    max_total_cost: Annotated[float, Field(gt=0)] | None


class Digests(TypedDict, total=False):
    """Of an objective. Format 1 has only the first two."""

    name: Required[str]
    source: str | None
    salt: str
    functions: dict[str, str]
    values: list[str]
    files: dict[str, str]


class Measurement(TypedDict):
    id: Count
    values: InstanceOf[np.ndarray]
    outputs: dict[str, Any]


class EarlierRows(TypedDict):
    """The rows with ids below `end`, but for those that were `pending`."""

    end: Count
    pending: InstanceOf[np.ndarray]
    measured: NotRequired[list[Measurement]]


@with_config(ConfigDict(strict=True))
class Notes(TypedDict, total=False):
    elapsed: Annotated[float, Field(ge=0, le=LATEST)]
    stop_reason: str | None
    cutoff: Count | None
    asked: Count
    settings: Budgets
    objective: Digests | None
    doubted: EarlierRows | None
    outdated: EarlierRows | None
    running: Annotated[list[int], Field(min_length=2, max_length=3)] | None
    folder: Annotated[str, Field(pattern=r"^trials(\.\d+)?$")]
    tracked: Annotated[str, Field(pattern=r"^[0-9a-f]{1,64}$")]
    requests: list[Annotated[str, Field(pattern=r"^[\w-]+\.json$")]]
    widened: bool
    restated: dict[str, Any]
    info: dict[str, Any]
    snapshots: list[str]
    saved: bool
