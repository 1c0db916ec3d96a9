"""What users can ask of Ray. This module does not import it."""

from typing import Any, Self

from pydantic import Field, NonNegativeFloat, model_validator

from hone_ray.core.settings import Settings


class RayExecutor(Settings):
    """Run on Ray, with resources for each evaluation.

    Attributes:
        address: the cluster to join. Left out: the connected one, else RAY_ADDRESS, else a private embedded Ray.
        cpus: CPUs, which also bound BLAS threads.
        gpus: whole or fractional GPUs.
        memory: bytes.
        resources: custom resources by name.
        runtime_env: a Ray runtime environment.
    """

    address: str | None = None
    cpus: float = Field(default=1, ge=0)
    gpus: float = Field(default=0, ge=0)
    memory: float = Field(default=0, ge=0)
    resources: dict[str, NonNegativeFloat] | None = None
    runtime_env: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _ray_accepts_it(self) -> Self:
        if self.gpus > 1 and self.gpus % 1:
            raise ValueError(f"gpus={self.gpus:g} must be a whole number, or a share of one GPU")
        if {"CPU", "GPU", "memory"} & set(self.resources or ()):
            raise ValueError("resources takes custom resources only; use cpus=, gpus= and memory= for the others")
        return self

    @property
    def request(self) -> dict[str, float]:
        """What one evaluation takes, under Ray's names."""
        request = {"CPU": self.cpus, "GPU": self.gpus, "memory": self.memory, **(self.resources or {})}
        return {name: amount for name, amount in request.items() if amount}
