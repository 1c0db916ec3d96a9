"""Grid search."""

import math

import numpy as np

from hone_ray.optimizers.base import Method, Proposal, Request
from hone_ray.optimizers.config import OptimizerConfig
from hone_ray.space import SearchSpace
from hone_ray.space.grid import walk


class GridSearchConfig(OptimizerConfig):
    """Attributes:
    sample_continuous: give each continuous range a random value at every point of the grid.
    """

    sample_continuous: bool = False


class Grid(Method[GridSearchConfig]):
    adaptive = False
    needs_budget = False
    lists_space = True
    several_objectives = True

    @classmethod
    def check(cls, space: SearchSpace, config: GridSearchConfig) -> None:
        for parameter in space:
            if parameter.count == math.inf and not config.sample_continuous:
                raise ValueError(
                    f"A grid cannot list the continuous range {parameter.name!r}. "
                    "Give it a step, or pass sample_continuous=True."
                )

    def propose(self, request: Request, rng: np.random.Generator) -> Proposal:
        points, cell = walk(self.space, request.cursor, request.n, rng)
        if not len(points) and self.config.noise and (self.config.max_evaluations or self.config.max_time):
            points, cell = walk(self.space, None, request.n, rng)  # another round of measurements
        return Proposal(points, cursor=cell)
