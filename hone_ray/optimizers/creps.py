"""REPS that learns a policy from contexts to parameters."""

from hone_ray.optimizers.base import Method
from hone_ray.optimizers.config import OptimizerConfig


class CREPSConfig(OptimizerConfig):
    pass


class ContextualRelativeEntropy(Method[CREPSConfig]):
    pass
