"""Test functions on the box [-5, 5], by number.

1 to 24 are BBOB, 101 to 130 COCO's bbob-noisy, 201 to 224 its bbob-mixint, and 301 to 312 textbook functions that no
default was tuned on.
"""

import contextlib
import statistics
import tempfile
from collections.abc import Callable
from dataclasses import dataclass

import cocoex
import ioh
import numpy as np

BBOB, MULTIMODAL = range(1, 25), range(15, 25)
ROTATED = [function for function in range(6, 25) if function not in (8, 20)]
NOISY, MIXED, ASIDE = range(101, 131), range(201, 225), range(301, 313)


@dataclass
class Landscape:
    value: Callable
    optimum: float = 0.0
    counts: tuple[int, ...] = ()  # the first axes are cut into so many equal cells, one for each integer
    noiseless: Callable | None = None  # the error of a point, if `value` has noise


def landscape(function, instance, dimension):
    if function in BBOB:
        problem = ioh.get_problem(function, instance, dimension)
        return Landscape(problem, problem.optimum.y)
    return (_noisy if function in NOISY else _mixed if function in MIXED else _aside)(function, instance, dimension)


def _coco(suite, function, instance, dimension):
    """A problem, and its best point, which COCO gives away only in a file."""
    problem = cocoex.Suite(suite, f"instances: {instance}", f"dimensions: {dimension} function_indices: {function}")[0]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        problem._best_parameter("print")
        return problem, np.loadtxt("._bbob_problem_best_parameter.txt")


def _mixed(function, instance, dimension):
    problem, best = _coco("bbob-mixint", function % 100, instance, dimension)
    counts = problem.upper_bounds[: problem.number_of_integer_variables] + 1

    def value(x):
        cells = np.minimum(np.floor((x[: len(counts)] + 5) / 10 * counts), counts - 1)
        return problem(np.concatenate([cells, x[len(counts) :]]))

    return Landscape(value, problem(best), tuple(counts.astype(int).tolist()))


def _noisy(function, instance, dimension):
    """Every third function is the two before it with rare outliers in place of noise, so its usual value is exact."""
    twin, best = _coco("bbob-noisy", -3 * (function % 100 // -3), instance, dimension)
    problem, _ = _coco("bbob-noisy", function % 100, instance, dimension)

    def exact(x):
        return statistics.mode(twin(x) for _ in range(9))

    lowest = exact(best)
    return Landscape(problem, -np.inf, noiseless=lambda x: exact(x) - lowest)


def _levy(x):
    w = 1 + x / 2
    inner = (w[:-1] - 1) ** 2 @ (1 + 10 * np.sin(np.pi * w[:-1] + 1) ** 2)
    return np.sin(np.pi * w[0]) ** 2 + inner + (w[-1] - 1) ** 2 * (1 + np.sin(2 * np.pi * w[-1]) ** 2)


def _dixon_price(x):
    i = _order(x)
    x = x + 2.0 ** (2.0 ** (1 - i) - 1)
    return (x[0] - 1) ** 2 + i[1:] @ (2 * x[1:] ** 2 - x[:-1]) ** 2


def _order(x):
    return np.arange(1, len(x) + 1)


# Each is 0 at the origin.
TEXTBOOK = {
    "Ackley": lambda x: 20 + np.e - 20 * np.exp(-np.sqrt(np.mean(x**2))) - np.exp(np.cos(10 * np.pi * x).mean()),
    "Levy": _levy,
    "Griewank": lambda x: 1 + x @ x * 2.5 - np.prod(np.cos(100 * x / np.sqrt(_order(x)))),
    "Zakharov": lambda x: x @ x + (_order(x) @ x / 2) ** 2 + (_order(x) @ x / 2) ** 4,
    "Dixon-Price": _dixon_price,
    "Alpine": lambda x: np.abs(2 * x * np.sin(2 * x) + 0.2 * x).sum(),
    "Salomon": lambda x: 1 - np.cos(20 * np.pi * np.linalg.norm(x)) + np.linalg.norm(x),
    "Schwefel 1.2": lambda x: np.cumsum(x) @ np.cumsum(x),
    "Schwefel 2.21": lambda x: np.abs(x).max(),
    "Schwefel 2.22": lambda x: np.abs(x).sum() + np.abs(x).prod(),
    "Happy Cat": lambda x: abs((x - 1) @ (x - 1) - len(x)) ** 0.25 + x @ x / (2 * len(x)),
    "Styblinski-Tang": lambda x: np.polyval([0.5, 0, -8, 2.5, 39.16616570377142], x - 2.903534027771).sum(),
}


def _aside(function, instance, dimension):
    """The optimum moves to a random place, and even instances are rotated about it."""
    rng, formula = np.random.default_rng([function, instance]), list(TEXTBOOK.values())[function - ASIDE[0]]
    centre, turn = rng.uniform(-4, 4, dimension), np.linalg.qr(rng.standard_normal((dimension, dimension)))[0]
    return Landscape(lambda x: float(formula(x - centre if instance % 2 else turn @ (x - centre))))
