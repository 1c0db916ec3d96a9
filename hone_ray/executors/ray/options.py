"""What users can ask of Ray. This module does not import it."""

from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeFloat, model_validator

from hone_ray.core.settings import Settings
from hone_ray.executors.ray.sharing import is_for_jobs


class RayExecutor(Settings):
    """Run on Ray, with resources for each evaluation.

    Attributes:
        address: the cluster to join. Left out: the connected one, else RAY_ADDRESS, else a private embedded Ray.
        cpus: CPUs for each evaluation, which also limit its BLAS threads.
        gpus: whole GPUs for each evaluation, or a share of one.
        memory: bytes that Ray sets aside for each evaluation, and does not enforce.
        resources: custom resources by name.
        bundles: resources for the evaluation's own tasks and actors, as in a placement group. With them, the
            evaluation itself takes no CPU unless `cpus` is given.
        runtime_env: a Ray runtime environment.
    """

    address: str | None = None
    cpus: float = Field(default=1, ge=0)
    gpus: float = Field(default=0, ge=0)
    memory: float = Field(default=0, ge=0)
    resources: dict[str, NonNegativeFloat] | None = None
    bundles: Annotated[list[dict[str, NonNegativeFloat]], Field(min_length=1, max_length=10_000)] | None = None
    runtime_env: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _ray_accepts_it(self) -> Self:
        if is_for_jobs(self.address or ""):
            raise ValueError(
                "address is a dashboard's, which no script can join. Send the script there with `ray job submit`, or "
                "give the head's host:6379, or ray://host:10001"
            )
        if self.gpus > 1 and self.gpus % 1:
            raise ValueError(f"gpus={self.gpus:g} must be a whole number, or a share of one GPU")
        if {"CPU", "GPU", "memory"} & set(self.resources or ()):
            raise ValueError("resources takes custom resources only; use cpus=, gpus= and memory= for the others")
        for bundle in self.bundles or ():
            if not any(bundle.values()):
                raise ValueError(f"the bundle {bundle} asks for nothing")
            if lower := [name for name in bundle if name.lower() in ("cpu", "cpus", "gpu", "gpus") and name.islower()]:
                raise ValueError(f"a bundle takes Ray's names: write {lower[0][:3].upper()!r}, not {lower[0]!r}")
        return self

    @property
    def uploads(self) -> dict[str, Any]:
        """The part of `runtime_env` that names files of this machine, which Ray takes only as it connects."""
        given = {key: value for key, value in (self.runtime_env or {}).items() if value}
        paths = {"working_dir": [given.get("working_dir")], "py_modules": given.get("py_modules", ())}
        local = [key for key in paths if any(path and "://" not in str(path) for path in paths[key])]
        return {key: given[key] for key in [*local, "excludes"] if local and key in given}

    @property
    def request(self) -> dict[str, float]:
        """What one evaluation takes itself, under Ray's names."""
        cpus = 0 if self.bundles and "cpus" not in self.model_fields_set else self.cpus
        request = {"CPU": cpus, "GPU": self.gpus, "memory": self.memory, **(self.resources or {})}
        return {name: amount for name, amount in request.items() if amount}

    @property
    def needs(self) -> list[dict[str, float]]:
        """All that one evaluation takes, in parts that must each fit on one node."""
        parts = [{name: amount for name, amount in part.items() if amount} for part in self.bundles or ()]
        return [*parts, self.request] if self.request or not parts else parts
