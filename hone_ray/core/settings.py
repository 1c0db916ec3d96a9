"""The settings that every method has."""

import math
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from hone_ray.errors import suggest

BUDGETS = ("max_evaluations", "max_time", "max_total_steps", "max_total_cost")  # which a resume may change
_NUMBERS = int, float, int | None, float | None  # for which pydantic would take True as 1


class Settings(BaseModel):
    """Frozen, checked settings whose errors name the key, the value and the cause."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    if not TYPE_CHECKING:  # type checkers then see the fields as the keywords

        def __init__(self, **settings: Any) -> None:
            cls = type(self)
            for key, value in settings.items():
                if key not in cls.model_fields:
                    raise ValueError(f"{cls.__name__} has no setting {key!r}. {suggest(key, cls.model_fields)}")
                if isinstance(value, bool) and cls.model_fields[key].annotation in _NUMBERS:
                    raise ValueError(f"{cls.__name__}: {key}={value} must be a number.")
            try:
                super().__init__(**{key: v.item() if isinstance(v, np.generic) else v for key, v in settings.items()})
            except ValidationError as error:
                problem = error.errors()[0]
                where = f"{problem['loc'][0]}={problem['input']!r}: " if problem["loc"] else ""
                raise ValueError(f"{cls.__name__}: {where}{problem['msg'].removeprefix('Value error, ')}.") from None


class OptimizerConfig(Settings):
    """What to optimize and when to stop. Every method takes these settings.

    Attributes:
        max_evaluations: the budget in evaluations, as a total over all resumes.
        max_time: the budget in seconds, as a total over all resumes; inf for no limit.
        max_total_steps: the budget in trained steps, such as epochs, summed over all trainings.
        max_total_cost: the budget for the sum of the output "cost", which the objective must return.
        steps_per_trial: a full training's last step. With it, the default method pauses and continues trainings.
        threshold: stop as soon as a value is at least this good.
        maximize: look for the highest value, and not the lowest.
        objectives: for several objectives, a dict from each name to "minimize" or "maximize".
        noise: set this if the objective is random. Points may then repeat, and are judged by their mean.
        seed: makes the run repeatable, also in parallel.
        repeatable: False uses results as they arrive, even with a seed, so that no worker waits.
    """

    max_evaluations: int | None = Field(default=None, ge=1)
    max_time: float | None = Field(default=None, gt=0, allow_inf_nan=True)
    max_total_steps: int | None = Field(default=None, ge=1)
    max_total_cost: float | None = Field(default=None, gt=0)
    steps_per_trial: int | None = Field(default=None, ge=1, le=10**12)
    threshold: float | None = None
    maximize: bool = False
    objectives: Annotated[dict[str, Literal["minimize", "maximize"]], Field(min_length=1)] | None = None
    noise: bool = False
    seed: int | None = Field(default=None, ge=0)
    repeatable: bool | None = None

    @model_validator(mode="after")
    def _one_direction(self) -> Self:
        if self.objectives and self.maximize:
            raise ValueError("with objectives, give each one's direction there and leave out maximize")
        if len(self.signs) > 1 and self.threshold is not None:
            raise ValueError("a threshold needs a single objective")
        if (self.max_total_steps or math.inf) < (self.steps_per_trial or 1):
            raise ValueError(f"max_total_steps={self.max_total_steps} is less than one training's steps_per_trial")
        return self

    @property
    def budgets(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in BUDGETS}

    @property
    def signs(self) -> dict[str, float]:
        """Each objective's name, and the factor that turns its values into costs."""
        directions = self.objectives or {"value": "maximize" if self.maximize else "minimize"}
        return {name: -1.0 if direction == "maximize" else 1.0 for name, direction in directions.items()}

    @property
    def ordered(self) -> bool:
        """Whether the method is told results in the order of their ids."""
        return self.seed is not None if self.repeatable is None else self.repeatable
