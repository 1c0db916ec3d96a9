"""Sobol indices of a model over a search space."""

from collections.abc import Callable

import numpy as np
import scipy

from hone_ray.codec import Array
from hone_ray.space import SearchSpace
from hone_ray.space.rules import FunctionConstraint, innermost

_QUASI_RANDOM = 100  # the most columns for which a Sobol sequence is worth its start
_PROJECTIONS = 4  # each takes back a part of the move, which the next one makes again
_FEW = 0.05  # the share of the changed points below which those that keep the constraints are too few to go by


class Probes:
    """Two samples of n feasible points. `known` are some others, from which a small feasible region is reached.

    Constraint functions are left out, since a stored run does not have them.
    """

    def __init__(self, space: SearchSpace, known: Array, n: int, rng: np.random.Generator) -> None:
        if space.functions:
            rules = [rule for rule in space.constraints if not isinstance(innermost(rule), FunctionConstraint)]
            space = SearchSpace(space.parameters, rules, space.conditions)
        self._space = space = space.anchored(known) if space.constraints else space
        if space.constraints or space.dimension > _QUASI_RANDOM:
            self._unit, self._other = np.split(rng.permutation(space.sample_unit(2 * n, rng)), 2)
        else:
            self._unit, self._other = np.hsplit(scipy.stats.qmc.Sobol(2 * space.dimension, seed=rng).random(n), 2)
        self.points = space.from_unit(self._unit)

    def indices(self, model: Callable[[Array], Array], columns: Array) -> dict[str, tuple[float, float]]:
        """Each parameter's first-order and total index, for a model of points that reads only `columns`.

        One parameter at a time takes its value from the other sample. The estimators are Saltelli's and Jansen's.
        """
        space = self._space
        base, other = model(self.points), model(space.from_unit(self._other))
        centred, variance = other - np.mean([base, other]), np.var([base, other]) or 1
        found = dict.fromkeys(space.varied, (0.0, 0.0))
        for name in found:
            own = space.columns[name]
            if name in space.parents or ((columns >= own.start) & (columns < own.stop)).any():
                moved = self._unit.copy()
                for _ in range(_PROJECTIONS if space.linear else 1):  # in a mixture, the other shares give way
                    moved[:, own] = self._other[:, own]
                    moved = space.linear.project(moved) if space.linear else moved
                points = space.from_unit(moved)
                allowed = space.feasible(points)
                allowed |= allowed.mean() < _FEW
                change = (model(points) - base)[allowed]
                total = min(np.mean(change**2) / 2 / variance, 1)
                found[name] = np.clip(np.mean(centred[allowed] * change) / variance, 0, total), total
        return found
