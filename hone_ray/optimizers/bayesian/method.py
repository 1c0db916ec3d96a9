"""Models the objective with Gaussian processes, for small budgets."""

from hone_ray.optimizers.base import Method
from hone_ray.optimizers.config import OptimizerConfig


class BayesianConfig(OptimizerConfig):
    pass


class Bayesian(Method[BayesianConfig]):
    pass
