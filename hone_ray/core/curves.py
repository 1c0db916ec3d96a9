"""What evaluations report as they go."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Curve = list[tuple[float, float]]  # rising steps, each with the value of the first objective
# For each report, None or what else it held: its metrics, the other objectives, and in a fold its FOLD and STEP.
Metrics = list[dict[str, Any] | None]
FOLD, STEP = "fold", "step"  # where steps restart in each fold, those of the curve count on through the folds


@dataclass(slots=True, eq=False)
class Training:
    """The reports so far of a row that has not finished. They are only added to, the metrics first."""

    start: float  # seconds since the epoch
    worker: str | None = None  # None while it waits to go on from a saved state
    curve: Curve = field(default_factory=list)
    metrics: Metrics = field(default_factory=list)

    def copy(self) -> Training:
        return Training(self.start, self.worker, curve := self.curve[:], self.metrics[: len(curve)])


@dataclass(slots=True)
class SavedState:
    """A folder that a training has saved, and how far it had come."""

    id: int
    name: str  # a later one sorts after an earlier one
    point: str  # the bytes of its row's point, in hex
    start: float  # when the training first began
    seconds: float  # that it has run, over all its segments
    curve: Curve
    metrics: Metrics

    @property
    def step(self) -> float:
        return self.curve[-1][0]


class Continuation(NamedTuple):
    """A paused training goes on, or is given up if the target is 0. A pending one has lost its state."""

    id: int
    target: float  # the step at which it pauses next
    step: float  # that it goes on from; 0 if it has no state
    donor: int = -1  # whose state it takes
    point: Any = None  # with a donor, its new parameters


def reports(curve: Curve, metrics: Metrics | None, objectives: list[str]) -> Iterator[tuple[Any, float, Any]]:
    """Each report's fold, its step within the fold, and its value or, with several objectives, a tuple of them."""
    for (step, value), more in zip(curve, metrics or [None] * len(curve), strict=False):
        if len(objectives) == 1:
            yield (more[FOLD], more[STEP], value) if more and FOLD in more else (0, step, value)
        elif more:
            yield more.get(FOLD, 0), more.get(STEP, step), (value, *(more[name] for name in objectives[1:]))
