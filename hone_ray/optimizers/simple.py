"""The methods that learn nothing from results: a baseline, random search and grid search."""

import math
import warnings
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np
import scipy
from pydantic import Field

from hone_ray.codec import Array
from hone_ray.core.settings import OptimizerConfig
from hone_ray.core.study import Problem
from hone_ray.optimizers.base import Method, Proposal, Request
from hone_ray.space import SearchSpace
from hone_ray.space.grid import walk
from hone_ray.space.sampling import latin_cells

_ROUNDS = 20  # of drawing again, before uniform feasible points make up the number
_MOST_CELLS = 10**7  # of one Latin hypercube: its rows times the columns


def first_point(problem: Problem) -> Array:
    """(1, dimension) the first starting point, else the middle of the space, else some feasible point."""
    space = problem.space
    if len(problem.starts):
        return problem.starts[:1]
    middle = space.from_unit(space.middle)
    return middle if space.feasible(middle)[0] else space.from_unit(space.anchors[:1])


class Baseline(Method[OptimizerConfig]):
    adaptive = False
    repeats = True
    several_objectives = True

    def propose(self, request: Request, rng: np.random.Generator) -> Proposal:
        return Proposal(np.repeat(first_point(self.problem), request.n, axis=0))


class RandomSearchConfig(OptimizerConfig):
    """The settings of OptimizerConfig, and:

    Attributes:
        sampling: "uniform"; "sobol", which spreads points more evenly; "latin", a Latin hypercube of the budget's size;
            or "gaussian", round the first starting point.
        initial_step: the Gaussian's standard deviation, as a share of each range.
    """

    sampling: Literal["uniform", "sobol", "latin", "gaussian"] = "uniform"
    initial_step: float = Field(default=0.1, gt=0, le=1)


class Random(Method[RandomSearchConfig]):
    """The cursor is how far the Sobol sequence, or that of the hypercubes, has been used."""

    adaptive = False
    several_objectives = True

    def propose(self, request: Request, rng: np.random.Generator) -> Proposal:
        space, n, drawn = self.space, request.n, request.cursor or 0
        found = np.zeros((0, space.dimension))
        if request.asked and self.config.sampling == "latin" and not self.problem.budget:
            n = request.asked
        for _ in range(0 if self.config.sampling == "uniform" else _ROUNDS):
            missing = n - len(found)
            if not missing:
                break
            if self.config.sampling == "gaussian":
                unit = self._gaussian(missing, rng)
            elif self.config.sampling == "sobol":
                unit = space.linear.spread(self._sobol(drawn, missing), rng)
            else:
                unit = space.linear.spread(self._latin(drawn, missing, request.asked > 1, rng), rng)
            points = space.from_unit(unit)
            found, drawn = np.vstack([found, points[space.feasible(points)]]), drawn + missing
        rest = space.from_unit(space.sample_unit(n - len(found), rng))
        return Proposal(np.vstack([found, rest]) if len(found) else rest, cursor=drawn)

    @cached_property
    def _sequence(self) -> Any:
        return scipy.stats.qmc.Sobol(self.space.dimension, seed=self.problem.seed)

    def _sobol(self, skipped: int, n: int) -> Array:
        if self._sequence.num_generated != skipped:  # only after a resume: skipping takes as long as drawing
            self._sequence.reset()
        if skipped > self._sequence.num_generated:
            self._sequence.fast_forward(skipped)
        with warnings.catch_warnings(action="ignore"):  # that n is no power of 2
            return self._sequence.random(n)

    def _latin(self, skipped: int, n: int, batch: bool, rng: np.random.Generator) -> Array:
        """Rows of one hypercube after another, each as large as the first budget or, without one, as the `batch`."""
        problem, d = self.problem, self.space.dimension
        if not problem.budget and not batch:  # the first 2, 4, 8, ... rows of this sequence are a Latin hypercube too
            return self._sobol(skipped, n)
        if not problem.budget:
            return (latin_cells(n, d, rng) + rng.random((n, d))) / n
        size = max(min(problem.budget - len(problem.starts), _MOST_CELLS // d), 1)
        cubes, rows = np.divmod(np.arange(skipped, skipped + n), size)
        cells = [_hypercube(size, d, problem.seed, cube)[rows[cubes == cube]] for cube in np.unique(cubes).tolist()]
        return (np.vstack(cells) + rng.random((n, d))) / size

    def _gaussian(self, n: int, rng: np.random.Generator) -> Array:
        """Truncated at the bounds. Each choice is drawn anew with probability 2 × initial_step."""
        centre = self.space.to_unit(first_point(self.problem))
        least = 0.3 / self.space.levels  # or a short integer range never moves
        step = np.maximum(self.config.initial_step * self.space.linear.widths, least)
        uniform = rng.random((n, self.space.dimension))
        low, high = scipy.special.ndtr(-centre / step), scipy.special.ndtr((1 - centre) / step)
        near = centre + step * scipy.special.ndtri(low + uniform * (high - low))
        kept = rng.random(uniform.shape) >= 2 * self.config.initial_step
        unit = np.where(self.space.categorical, np.where(kept, centre, uniform), near)
        return np.where(np.isnan(unit), uniform, unit)


@lru_cache(1)
def _hypercube(n: int, d: int, seed: int, number: int) -> Array:
    return latin_cells(n, d, np.random.default_rng([seed, number]))


class GridSearchConfig(OptimizerConfig):
    """The settings of OptimizerConfig, and:

    Attributes:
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
        for rule in space.linear.equalities:
            raise ValueError(
                f"A grid's points would not meet the equality {rule!r}. Use method='random' with sampling='sobol', or "
                "give the ranges a step and write it as a pair of <= and >=."
            )
        for parameter in space:
            if parameter.count == math.inf and not config.sample_continuous:
                raise ValueError(
                    f"A grid cannot list the continuous range {parameter.name!r}. "
                    "Give it a step, or pass sample_continuous=True."
                )

    def propose(self, request: Request, rng: np.random.Generator) -> Proposal:
        points, cell = walk(self.space, request.cursor, request.n, rng)
        if not len(points) and self.config.noise and any(self.config.budgets.values()):
            points, cell = walk(self.space, None, request.n, rng)  # another round of measurements
        return Proposal(points, cursor=cell)
