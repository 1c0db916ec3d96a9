"""Rules that stop a poor evaluation by the values it reports."""

from __future__ import annotations

import heapq
import math
import threading
from collections import defaultdict
from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from hone_ray.core.history import History
from hone_ray.core.settings import Settings
from hone_ray.core.table import Table


class Pruner(Settings):
    """Says which reports are compared, and how many of them go on. It holds no state, so runs can share one."""

    forgives: ClassVar[bool] = False  # an evaluation is judged by its best report so far, not by its latest

    def goes_beyond(self, step: float) -> bool:
        """Whether a full evaluation is known to have later steps."""
        return False

    def stage(self, step: float) -> float | None:
        """An evaluation's first report in a stage is compared with the others' first. None is no stage."""
        raise NotImplementedError

    def places(self, n: int) -> int:
        """How many of the n evaluations that have reached a stage are good enough to go on: 1 to n."""
        raise NotImplementedError


class ASHA(Pruner):
    """Asynchronous successive halving: at the steps min_step, min_step * factor, ... the best 1 / factor go on.

        optimize(train, space, max_evaluations=100, pruner=ASHA(max_step=27))

    Nothing is pruned from `max_step` on, which is the last step of a full evaluation.
    """

    max_step: float = Field(gt=0)
    min_step: float = Field(default=1, gt=0)
    factor: float = Field(default=3, gt=1)

    @model_validator(mode="after")
    def _has_a_rung(self) -> Self:
        if self.min_step >= self.max_step:
            raise ValueError(f"min_step={self.min_step:g} must be below max_step={self.max_step:g}")
        return self

    def goes_beyond(self, step: float) -> bool:
        return step < self.max_step - 1  # steps may count from 0

    def stage(self, step: float) -> float | None:
        if not self.min_step <= step < self.max_step:
            return None
        return math.floor(math.log(step / self.min_step, self.factor) + 1e-12)  # log(243, 3) is just under 5

    def places(self, n: int) -> int:
        return max(1, int(n / self.factor))


class MedianPruner(Pruner):
    """Stops an evaluation whose best value so far is worse than the median of those reported at the same step.

    Attributes:
        startup: so many evaluations pass each step before any is stopped there.
        min_step: nothing is stopped before this step.
    """

    forgives = True

    startup: int = Field(default=5, ge=0)
    min_step: float = Field(default=0, ge=0)

    def stage(self, step: float) -> float | None:
        return step if step >= self.min_step else None

    def places(self, n: int) -> int:
        return n if n <= self.startup else (n + 1) // 2


class Stage:
    """The costs reported at one stage, in two heaps that meet at the worst cost that goes on."""

    def __init__(self) -> None:
        self._passing: list[float] = []  # negated
        self._others: list[float] = []

    def add(self, cost: float, pruner: Pruner) -> None:
        passing, others = self._passing, self._others
        heapq.heappush(others, -heapq.heappushpop(passing, -cost))
        places = pruner.places(len(passing) + len(others))
        while len(passing) < places:
            heapq.heappush(passing, -heapq.heappop(others))
        while len(passing) > places:
            heapq.heappush(others, -heapq.heappop(passing))

    @property
    def cutoff(self) -> float:
        return -self._passing[0] if self._passing else math.inf


class PrunerState:
    """A pruner with the reports of one run: a Judge. It lives in the driver or, on Ray, in an actor.

    All that it knows follows from the rows' curves, so a resumed run needs no other record of it. Before the run has a
    table, the curves are those of its history.
    """

    _lock = threading.Lock()

    def __init__(self, pruner: Pruner, sign: float, table: Table | None, history: History | None = None) -> None:
        self._pruner, self._sign = pruner, sign
        self._stages: defaultdict[float, Stage] = defaultdict(Stage)
        # For each evaluation: its latest step, its lowest cost, and its furthest step, also of an attempt that died.
        self._progress: dict[int, tuple[float, float, float]] = {}
        self._furthest = -1.0
        self._postponed: dict[int, tuple[float, float]] = {}  # a stage and a cost that have yet to be judged
        extras: dict[str, Any] = table.extras if table else history.outcomes.extras if history else {}
        final: Any = table.final if table else history.final if history else ()
        for id, curve in enumerate(extras.get("curve", ())):
            if curve and not final[id]:  # the finals of a noisy run are not judged
                for step, value in curve:
                    self(id, step, value)

    def __call__(self, id: int, step: float, value: float) -> bool:
        """Take a report, and say whether its evaluation is to stop."""
        if not math.isfinite(value):
            return True
        pruner, cost = self._pruner, self._sign * value
        with self._lock:
            before, lowest, counted = self._progress.get(id, (-1.0, math.inf, -1.0))
            if step <= before:  # it runs again
                before, lowest = -1.0, math.inf
                self._postponed.pop(id, None)
            lowest = min(lowest, cost)
            self._progress[id] = step, lowest, max(step, counted)
            self._furthest = max(self._furthest, step)
            key, postponed = pruner.stage(step), self._postponed.pop(id, None)
            behind = postponed is not None and self._is_behind(*postponed, step)
            if key is None or key == pruner.stage(before):
                return behind
            if step > counted and key != pruner.stage(counted):
                self._stages[key].add(cost, pruner)
            # A step that none has gone beyond may be the last, where stopping saves nothing and loses a result.
            # Evaluations that start together all reach such steps, so they are judged at their next report.
            judged = lowest if pruner.forgives else cost
            if step < self._furthest:
                return behind or judged > self._stages[key].cutoff
            self._postponed[id] = key, judged
            return behind

    def _is_behind(self, stage: float, cost: float, step: float) -> bool:
        """A postponed judgement. `step` may be the last one too, but hardly if it follows the very first stage."""
        more_steps = step < self._furthest or self._pruner.goes_beyond(step) or stage == min(self._stages)
        return more_steps and cost > self._stages[stage].cutoff
