"""CMA-ES with a surrogate model, for fewer evaluations at more computing."""

from typing import Literal

from hone_ray.optimizers.cma.strategy import Strategy
from hone_ray.optimizers.cma.surrogate import SurrogateStrategy
from hone_ray.optimizers.cmaes import CMA, CMAESConfig


class ACMESConfig(CMAESConfig):
    """The settings of CMA-ES, and:

    Attributes:
        surrogate: "quadratic", a linear-quadratic model with a local correction; or "svm", a ranking SVM, which sees
            only the order of the values.
    """

    surrogate: Literal["quadratic", "svm"] = "quadratic"


class SurrogateCMA(CMA):
    slow = True
    config: ACMESConfig

    def _strategy(self) -> Strategy:
        return SurrogateStrategy(self.space, self.config.noise, self.config.diagonal, self.config.surrogate)
