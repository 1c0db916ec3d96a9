"""No search at all."""

import numpy as np

from hone_ray.codec import Array
from hone_ray.optimizers.base import Method, Problem, Proposal, Request
from hone_ray.optimizers.config import OptimizerConfig


def first_point(problem: Problem) -> Array:
    """(1, dimension) the first starting point, else the middle of the space, else some feasible point."""
    space = problem.space
    if len(problem.starts):
        return problem.starts[:1]
    middle = space.from_unit(np.full((1, space.dimension), 0.5))
    return middle if space.feasible(middle)[0] else space.from_unit(space.anchors[:1])


class Baseline(Method[OptimizerConfig]):
    adaptive = False
    repeats = True
    several_objectives = True

    def propose(self, request: Request, rng: np.random.Generator) -> Proposal:
        return Proposal(np.repeat(first_point(self.problem), request.n, axis=0))
