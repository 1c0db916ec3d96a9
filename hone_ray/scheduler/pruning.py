"""Rules that stop a poor evaluation by the values it reports."""

from __future__ import annotations

import math
from typing import ClassVar, Self

from pydantic import Field, model_validator

from hone_ray.core.settings import Settings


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
    """Asynchronous successive halving: only the best `1 / factor` of the evaluations pass each rung.

        optimize(train, space, max_evaluations=100, pruner=ASHA(max_step=27))

    The rungs are the steps `min_step`, `min_step * factor` and so on, below `max_step`, a full evaluation's last step.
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
        startup: how many evaluations pass each step before any is stopped there.
        min_step: nothing is stopped before this step.
    """

    forgives = True

    startup: int = Field(default=5, ge=0)
    min_step: float = Field(default=0, ge=0)

    def stage(self, step: float) -> float | None:
        return step if step >= self.min_step else None

    def places(self, n: int) -> int:
        return n if n <= self.startup else (n + 1) // 2
