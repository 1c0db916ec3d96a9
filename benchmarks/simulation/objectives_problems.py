"""ZDT1 to ZDT3 (Zitzler, Deb and Thiele 2000) and DTLZ2 (Deb et al. 2002), and the hypervolume gap.

problem = PROBLEMS["zdt1"](dimension=6)
result = optimize(problem.objective, problem.space, objectives=problem.objectives, max_evaluations=100)
problem.gap(result.front[list(problem.objectives)])
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from hone_ray import RangeParameter
from hone_ray.optimizers.pareto import hypervolume

REFERENCE = 1.1  # in every objective


@dataclass
class Problem:
    costs: Callable  # from a point of the unit cube to a value for each objective
    dimension: int
    size: int  # the number of objectives
    volume: float  # of the true front

    @property
    def space(self):
        return [RangeParameter(f"x{i}", 0, 1) for i in range(self.dimension)]

    @property
    def objectives(self):
        return {f"f{i}": "minimize" for i in range(self.size)}

    def objective(self, **params):
        return dict(zip(self.objectives, self.costs(list(params.values())), strict=True))

    def gap(self, costs):
        """The true front's hypervolume minus that of the rows (n, objectives)."""
        return self.volume - hypervolume(np.asarray(costs, float), np.full(self.size, REFERENCE))


def _centres(n, usual, shift):
    return np.full(n, usual) if shift is None else np.random.default_rng(shift).uniform(0.2, 0.8, n)


def zdt(shape, dimension=30, shift=None):
    """The front lies on a bound of the cube. With `shift`, a seed, it lies at a random place inside."""
    centres = _centres(dimension - 1, 0.0, shift)

    def costs(x):
        g = 1 + 9 * float(np.abs(x[1:] - centres).sum()) / (dimension - 1)
        return [float(x[0]), float(g * shape(x[0], g))]

    first = np.linspace(0, 1, 500_001)
    return Problem(costs, dimension, 2, hypervolume(np.c_[first, shape(first, 1)], np.full(2, REFERENCE)))


def dtlz2(dimension=12, shift=None):
    """Three objectives, whose front is an eighth of the unit sphere."""
    centres = _centres(dimension - 2, 0.5, shift)

    def costs(x):
        radius, up, around = 1 + float(np.square(x[2:] - centres).sum()), x[0] * math.pi / 2, x[1] * math.pi / 2
        flat = radius * math.cos(up)
        return [flat * math.cos(around), flat * math.sin(around), radius * math.sin(up)]

    return Problem(costs, dimension, 3, REFERENCE**3 - math.pi / 6)


PROBLEMS = {
    "zdt1": partial(zdt, lambda f, g: 1 - np.sqrt(f / g)),
    "zdt2": partial(zdt, lambda f, g: 1 - (f / g) ** 2),
    "zdt3": partial(zdt, lambda f, g: 1 - np.sqrt(f / g) - f / g * np.sin(10 * np.pi * f)),
    "dtlz2": dtlz2,
}
