"""The covariance matrix adaptation evolution strategy, with restarts. It searches ranges only."""

from hone_ray.optimizers.base import Method
from hone_ray.optimizers.config import OptimizerConfig


class CMAESConfig(OptimizerConfig):
    pass


class CMA(Method[CMAESConfig]):
    pass
