"""The settings that every method has."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from hone_ray.errors import suggest


class Settings(BaseModel):
    """Frozen, checked settings whose errors name the key, the value and the cause."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    if not TYPE_CHECKING:  # type checkers then see the fields as the keywords

        def __init__(self, **settings: Any) -> None:
            cls = type(self)
            for key, value in settings.items():
                if key not in cls.model_fields:
                    raise ValueError(f"{cls.__name__} has no setting {key!r}. {suggest(key, cls.model_fields)}")
                if isinstance(value, bool) and cls.model_fields[key].annotation in (
                    int,
                    float,
                    int | None,
                    float | None,
                ):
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
        max_evaluations: the budget, as a total over all resumes.
        max_time: the budget in seconds, as a total over all resumes; inf for no limit.
        threshold: stop at a value at least this good.
        maximize: look for the highest value.
        objectives: for several objectives, each one's name and "minimize" or "maximize".
        noise: the objective is random, so points may repeat and are judged by their mean.
        seed: makes the run repeatable.
        repeatable: False uses results as they arrive, even with a seed, so that no worker waits.
    """

    max_evaluations: int | None = Field(default=None, ge=1)
    max_time: float | None = Field(default=None, gt=0, allow_inf_nan=True)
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
        return self

    @property
    def signs(self) -> dict[str, float]:
        """Each objective's name, and the factor that turns its values into costs."""
        directions = self.objectives or {"value": "maximize" if self.maximize else "minimize"}
        return {name: -1.0 if direction == "maximize" else 1.0 for name, direction in directions.items()}

    @property
    def ordered(self) -> bool:
        """Whether the method is told results in the order of their ids."""
        return self.seed is not None if self.repeatable is None else self.repeatable
