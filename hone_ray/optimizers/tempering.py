"""Markov chains at a ladder of temperatures, which they swap."""

from hone_ray.optimizers.base import Method
from hone_ray.optimizers.config import OptimizerConfig


class ParallelTemperingConfig(OptimizerConfig):
    pass


class Tempering(Method[ParallelTemperingConfig]):
    pass
