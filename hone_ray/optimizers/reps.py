"""Relative entropy policy search: a Gaussian whose updates are bounded in KL divergence."""

from hone_ray.optimizers.base import Method
from hone_ray.optimizers.config import OptimizerConfig


class REPSConfig(OptimizerConfig):
    pass


class RelativeEntropy(Method[REPSConfig]):
    pass
