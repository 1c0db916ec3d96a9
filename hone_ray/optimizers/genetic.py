"""Islands of populations that breed and trade migrants. With several objectives it is NSGA-II."""

from hone_ray.optimizers.base import Method
from hone_ray.optimizers.config import OptimizerConfig


class GeneticOptimizerConfig(OptimizerConfig):
    pass


class Genetic(Method[GeneticOptimizerConfig]):
    pass
