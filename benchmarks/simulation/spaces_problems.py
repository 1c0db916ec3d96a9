"""Conditional and constrained test problems. Each is a function of a seed that returns a Case."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from hone_ray import ChoiceParameter, RangeParameter, SearchSpace


@dataclass
class Case:
    objective: Callable
    space: SearchSpace
    optimum: float = 0.0
    runner_up: float = math.nan  # the best value outside the best branch


def _numbers(prefix, n):
    return [RangeParameter(f"{prefix}{i}", -5, 5) for i in range(n)]


def _centred(parameters, seed):
    """A function from parameter values and a group of parameters to their offsets from random centres."""
    names = [parameter.name for parameter in parameters]
    centres = dict(zip(names, np.random.default_rng(seed).uniform(-3, 3, len(names)).tolist(), strict=True))
    return lambda params, group: [params[each.name] - centres[each.name] for each in group]


def sphere(x):
    return sum(value * value for value in x)


def rastrigin(x):
    return sum(value * value + 10 - 10 * math.cos(2 * math.pi * value) for value in x)


def branches(n, seed):
    branch = ChoiceParameter("branch", ["narrow", "wide", "rugged"])
    groups = {name: _numbers(name, n) for name in branch.choices}
    numbers = [parameter for group in groups.values() for parameter in group]
    offsets = _centred(numbers, seed)

    def objective(branch, **params):
        x = offsets(params, groups[branch])
        return {"narrow": 4 * sphere(x), "wide": 1 + 0.05 * sphere(x), "rugged": 0.5 + 0.1 * rastrigin(x)}[branch]

    conditions = [branch[name] >> group for name, group in groups.items()]
    return Case(objective, SearchSpace([branch, *numbers], conditions=conditions), runner_up=0.5)


def nested(seed):
    model, kernel = ChoiceParameter("model", ["forest", "machine"]), ChoiceParameter("kernel", ["linear", "rbf"])
    forest, s, g = _numbers("f", 3), _numbers("s", 2), _numbers("g", 2)
    offsets = _centred(forest + s + g, seed)

    def objective(model, kernel=None, **params):
        if model == "forest":
            return 0.25 + 0.05 * sphere(offsets(params, forest))
        return sphere(offsets(params, s)) + (0.5 if kernel == "linear" else 4 * sphere(offsets(params, g)))

    conditions = [model["forest"] >> forest, model["machine"] >> [kernel, *s], kernel["rbf"] >> g]
    return Case(objective, SearchSpace([model, kernel, *forest, *s, *g], conditions=conditions), runner_up=0.25)


def layers(seed):
    depth, units, rate = RangeParameter("depth", 1, 5, integer=True), _numbers("u", 5), RangeParameter("rate", -5, 5)
    offsets = _centred([*units, rate], seed)

    def objective(depth, **params):
        return 0.5 * abs(depth - 3) + sphere(offsets(params, [*units[:depth], rate]))

    conditions = [(depth >= i + 1) >> unit for i, unit in enumerate(units) if i]
    return Case(objective, SearchSpace([depth, *units, rate], conditions=conditions), runner_up=0.5)


def pressure_vessel(seed=None):
    shell, head = RangeParameter("shell", 1, 99, integer=True), RangeParameter("head", 1, 99, integer=True)
    radius, length = RangeParameter("radius", 10, 200), RangeParameter("length", 10, 200)

    def cost(shell, head, radius, length):
        ts, th = shell / 16, head / 16
        return 0.6224 * ts * radius * length + 1.7781 * th * radius**2 + ts**2 * (3.1661 * length + 19.84 * radius)

    constraints = [
        shell / 16 >= 0.0193 * radius,
        head / 16 >= 0.00954 * radius,
        math.pi * radius**2 * length + 4 / 3 * math.pi * radius**3 >= 1_296_000,
    ]
    return Case(cost, SearchSpace([shell, head, radius, length], constraints), 6059.714335)


def spring(seed=None):
    d, D, N = RangeParameter("d", 0.05, 2), RangeParameter("D", 0.25, 1.3), RangeParameter("N", 2, 15)
    constraints = [
        71785 * d**4 <= D**3 * N,
        (4 * D**2 - d * D) / (12566 * (D * d**3 - d**4)) + 1 / (5108 * d**2) <= 1,
        140.45 * d >= D**2 * N,
        d + D <= 1.5,
    ]
    return Case(lambda d, D, N: (N + 2) * D * d**2, SearchSpace([d, D, N], constraints), 0.012665233)


CONDITIONAL = {
    "branches-3x2d": partial(branches, 2),
    "branches-3x5d": partial(branches, 5),
    "nested-9": nested,
    "layers-7": layers,
}
