"""CMA-ES with a surrogate model, for fewer evaluations at more computing."""

from hone_ray.optimizers.base import Method
from hone_ray.optimizers.config import OptimizerConfig


class ACMESConfig(OptimizerConfig):
    pass


class SurrogateCMA(Method[ACMESConfig]):
    pass
