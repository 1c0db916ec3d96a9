"""CMA-ES that learns a policy from contexts to parameters."""

from hone_ray.optimizers.base import Method
from hone_ray.optimizers.config import OptimizerConfig


class CCMAESConfig(OptimizerConfig):
    pass


class ContextualCMA(Method[CCMAESConfig]):
    pass
