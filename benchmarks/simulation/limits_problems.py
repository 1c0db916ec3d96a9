"""Classic constrained problems, written from their formulae. Each function returns its value and then its limits.

The G problems are those of the CEC 2006 suite (Liang et al.). A limit is met where it is at most 0. An equality is met
within 1e-4, as in that suite.
"""

from collections.abc import Callable
from math import exp, pi, sin, sqrt
from typing import NamedTuple

import numpy as np

from hone_ray import Output, RangeParameter, SearchSpace


class Problem(NamedTuple):
    function: Callable
    bounds: list[tuple[float, float]]
    optimum: float
    aside: bool = False  # nothing was tuned on it


PROBLEMS = {}


def problem(bounds, optimum, aside=False):
    def register(function):
        PROBLEMS[function.__name__] = Problem(function, bounds, optimum, aside)
        return function

    return register


def limited(problem):
    """The objective and the space, with each limit on an output."""
    count = len(problem.function(*np.mean(problem.bounds, axis=1) + 0.01)) - 1
    names = ["value", *(f"g{i}" for i in range(count))]
    ranges = [RangeParameter(f"x{i}", *ends) for i, ends in enumerate(problem.bounds)]
    space = SearchSpace(ranges, [Output(name) <= 0 for name in names[1:]])
    return lambda **params: dict(zip(names, problem.function(*params.values()), strict=True)), space


def _equalities(*differences):
    return [side * each - 1e-4 for each in differences for side in (1, -1)]


@problem([(0, 1)] * 9 + [(0, 100)] * 3 + [(0, 1)], -15)
def g01(*x):
    value = 5 * sum(each - each**2 for each in x[:4]) - sum(x[4:])
    pairs = [2 * x[i] + 2 * x[j] + x[9 + i] + x[9 + j] - 10 for i, j in ((0, 1), (0, 2), (1, 2))]
    singles = [x[9 + i] - 8 * x[i] for i in range(3)] + [x[9 + i] - 2 * x[3 + 2 * i] - x[4 + 2 * i] for i in range(3)]
    return value, *pairs, *singles


@problem([(78, 102), (33, 45)] + [(27, 45)] * 3, -30665.5386717833)
def g04(a, b, c, d, e):
    u = 85.334407 + 0.0056858 * b * e + 0.0006262 * a * d - 0.0022053 * c * e
    v = 80.51249 + 0.0071317 * b * e + 0.0029955 * a * b + 0.0021813 * c**2
    w = 9.300961 + 0.0047026 * c * e + 0.0012547 * a * c + 0.0019085 * c * d
    return 5.3578547 * c**2 + 0.8356891 * a * e + 37.293239 * a - 40792.141, u - 92, -u, v - 110, 90 - v, w - 25, 20 - w


@problem([(0, 1200)] * 2 + [(-0.55, 0.55)] * 2, 5126.4967140071, aside=True)
def g05(a, b, c, d):
    balances = _equalities(
        1000 * (sin(-c - 0.25) + sin(-d - 0.25)) + 894.8 - a,
        1000 * (sin(c - 0.25) + sin(c - d - 0.25)) + 894.8 - b,
        1000 * (sin(d - 0.25) + sin(d - c - 0.25)) + 1294.8,
    )
    return 3 * a + 1e-6 * a**3 + 2 * b + 2e-6 / 3 * b**3, c - d - 0.55, d - c - 0.55, *balances


@problem([(13, 100), (0, 100)], -6961.8138755802)
def g06(a, b):
    return (a - 10) ** 3 + (b - 20) ** 3, 100 - (a - 5) ** 2 - (b - 5) ** 2, (a - 6) ** 2 + (b - 5) ** 2 - 82.81


@problem([(-10, 10)] * 10, 24.3062090682)
def g07(a, b, c, d, e, f, g, h, i, j):
    value = a**2 + b**2 + a * b - 14 * a - 16 * b + (c - 10) ** 2 + 4 * (d - 5) ** 2 + (e - 3) ** 2 + 2 * (f - 1) ** 2
    return (
        value + 5 * g**2 + 7 * (h - 11) ** 2 + 2 * (i - 10) ** 2 + (j - 7) ** 2 + 45,
        4 * a + 5 * b - 3 * g + 9 * h - 105,
        10 * a - 8 * b - 17 * g + 2 * h,
        -8 * a + 2 * b + 5 * i - 2 * j - 12,
        3 * (a - 2) ** 2 + 4 * (b - 3) ** 2 + 2 * c**2 - 7 * d - 120,
        5 * a**2 + 8 * b + (c - 6) ** 2 - 2 * d - 40,
        a**2 + 2 * (b - 2) ** 2 - 2 * a * b + 14 * e - 6 * f,
        0.5 * (a - 8) ** 2 + 2 * (b - 4) ** 2 + 3 * e**2 - f - 30,
        -3 * a + 6 * b + 12 * (i - 8) ** 2 - 7 * j,
    )


@problem([(1e-3, 10)] * 2, -0.0958250414180, aside=True)
def g08(a, b):
    return -(sin(2 * pi * a) ** 3) * sin(2 * pi * b) / (a**3 * (a + b)), a**2 - b + 1, 1 - a + (b - 4) ** 2


@problem([(-10, 10)] * 7, 680.6300573744)
def g09(a, b, c, d, e, f, g):
    value = (a - 10) ** 2 + 5 * (b - 12) ** 2 + c**4 + 3 * (d - 11) ** 2 + 10 * e**6 + 7 * f**2 + g**4
    return (
        value - 4 * f * g - 10 * f - 8 * g,
        2 * a**2 + 3 * b**4 + c + 4 * d**2 + 5 * e - 127,
        7 * a + 3 * b + 10 * c**2 + d - e - 282,
        23 * a + b**2 + 6 * f**2 - 8 * g - 196,
        4 * a**2 + b**2 - 3 * a * b + 2 * c**2 + 5 * f - 11 * g,
    )


@problem([(100, 10_000)] + [(1000, 10_000)] * 2 + [(10, 1000)] * 5, 7049.2480205287)
def g10(a, b, c, d, e, f, g, h):
    return (
        a + b + c,
        0.0025 * (d + f) - 1,
        0.0025 * (e + g - d) - 1,
        0.01 * (h - e) - 1,
        -a * f + 833.33252 * d + 100 * a - 83333.333,
        -b * g + 1250 * e + b * d - 1250 * d,
        -c * h + 1_250_000 + c * e - 2500 * e,
    )


@problem([(-2.3, 2.3)] * 2 + [(-3.2, 3.2)] * 3, 0.053941514041898, aside=True)
def g13(a, b, c, d, e):
    squares = a**2 + b**2 + c**2 + d**2 + e**2
    return exp(a * b * c * d * e), *_equalities(squares - 10, b * c - 5 * d * e, a**3 + b**3 + 1)


@problem([(0, 10)] * 3, 961.7150222900)
def g15(a, b, c):
    value = 1000 - a**2 - 2 * b**2 - c**2 - a * b - a * c
    return value, *_equalities(a**2 + b**2 + c**2 - 25, 8 * a + 14 * b + 7 * c - 56)


@problem([(-10, 10)] * 8 + [(0, 20)], -0.8660254038)
def g18(a, b, c, d, e, f, g, h, i):
    sides = [(c, d), (i, 0), (e, f), (a, b - i), (a - e, b - f), (a - g, b - h), (c - e, d - f), (c - g, d - h)]
    areas = [a * d - b * c, c * i, -e * i, e * h - f * g]
    return -0.5 * sum(areas), *(u**2 + v**2 - 1 for u, v in [*sides, (g, h - i)]), *(-each for each in areas)


@problem([(0, 3), (0, 4)], -5.5080132716)
def g24(a, b):
    return -a - b, b - 2 * a**4 + 8 * a**3 - 8 * a**2 - 2, b - 4 * a**4 + 32 * a**3 - 88 * a**2 + 96 * a - 36


@problem([(0.125, 2), (0.1, 10), (0.1, 10), (0.1, 2)], 1.7248523086)
def welded_beam(weld, length, height, width):
    radius, direct = sqrt(length**2 + (weld + height) ** 2) / 2, 6000 / (sqrt(2) * weld * length)
    inertia = 2 * sqrt(2) * weld * length * (length**2 / 12 + (weld + height) ** 2 / 4)
    torsion = 6000 * (14 + length / 2) * radius / inertia
    buckling = 4.013 * 30e6 * height * width**3 / 6 / 14**2 * (1 - height / 28 * sqrt(30 / 48))
    return (
        1.10471 * weld**2 * length + 0.04811 * height * width * (14 + length),
        sqrt(direct**2 + direct * torsion * length / radius + torsion**2) - 13_600,
        6 * 6000 * 14 / (width * height**2) - 30_000,
        weld - width,
        0.10471 * weld**2 + 0.04811 * height * width * (14 + length) - 5,
        4 * 6000 * 14**3 / (30e6 * height**3 * width) - 0.25,
        6000 - buckling,
    )


@problem([(2.6, 3.6), (0.7, 0.8), (17, 28), (7.3, 8.3), (7.3, 8.3), (2.9, 3.9), (5, 5.5)], 2994.4710661)
def speed_reducer(face, module, teeth, first, second, one, two):
    gears = 0.7854 * face * module**2 * (3.3333 * teeth**2 + 14.9334 * teeth - 43.0934)
    shafts = -1.508 * face * (one**2 + two**2) + 7.4777 * (one**3 + two**3)
    return (
        gears + shafts + 0.7854 * (first * one**2 + second * two**2),
        27 / (face * module**2 * teeth) - 1,
        397.5 / (face * module**2 * teeth**2) - 1,
        1.93 * first**3 / (module * teeth * one**4) - 1,
        1.93 * second**3 / (module * teeth * two**4) - 1,
        sqrt((745 * first / (module * teeth)) ** 2 + 16.9e6) / (110 * one**3) - 1,
        sqrt((745 * second / (module * teeth)) ** 2 + 157.5e6) / (85 * two**3) - 1,
        module * teeth / 40 - 1,
        5 * module / face - 1,
        face / (12 * module) - 1,
        (1.5 * one + 1.9) / first - 1,
        (1.1 * two + 1.9) / second - 1,
    )


@problem([(0.05, 2), (0.25, 1.3), (2, 15)], 0.0126652328)
def spring(wire, coil, turns):
    shear = (4 * coil**2 - wire * coil) / (12566 * (coil - wire or 1e-12) * wire**3) + 1 / (5108 * wire**2)
    limits = 1 - coil**3 * turns / (71785 * wire**4), shear - 1, 1 - 140.45 * wire / (coil**2 * turns)
    return (turns + 2) * coil * wire**2, *limits, (wire + coil) / 1.5 - 1


@problem([(0.0625, 6.1875)] * 2 + [(10, 200)] * 2, 5885.3327736, aside=True)
def vessel(shell, head, radius, length):
    value = 0.6224 * shell * radius * length + 1.7781 * head * radius**2 + shell**2 * (3.1661 * length + 19.84 * radius)
    return (
        value,
        0.0193 * radius - shell,
        0.00954 * radius - head,
        1_296_000 - pi * radius**2 * (length + radius * 4 / 3),
    )


@problem([(1e-3, 1)] * 2, 263.8958433765, aside=True)
def three_bars(a, b):
    stiffness = sqrt(2) * a**2 + 2 * a * b
    stresses = (sqrt(2) * a + b) / stiffness, b / stiffness, 1 / (a + sqrt(2) * b)
    return 100 * (2 * sqrt(2) * a + b), *(2 * each - 2 for each in stresses)


@problem([(0.01, 100)] * 5, 1.3399563606)
def cantilever(*sides):
    return 0.0624 * sum(sides), sum(w / side**3 for w, side in zip((61, 37, 19, 7, 1), sides, strict=True)) - 1


@problem([(10, 50), (10, 80), (0.9, 5), (0.9, 5)], 0.0130741189, aside=True)
def i_beam(width, height, web, flange):
    inner = height - 2 * flange
    strong = web * inner**3 + 2 * width * flange * (4 * flange**2 + 3 * height * inner)
    stress = 180_000 * height / strong + 15_000 * width / (inner * web**3 + 2 * flange * width**3)
    return 60_000 / strong, 2 * width * flange + web * inner - 300, stress - 6


@problem([(2, 14), (0.2, 0.8)], 26.5313279, aside=True)
def column(diameter, wall):
    buckling = 8 * 2500 * 250**2 / (pi**3 * 0.85e6 * diameter * wall * (diameter**2 + wall**2))
    return 9.82 * diameter * wall + 2 * diameter, 2500 / (pi * diameter * wall * 500) - 1, buckling - 1


@problem([(0.1, 20)] * 6, 135.0759628, aside=True)
def transformer(a, b, c, d, e, f):
    """Problem 93 of Hock and Schittkowski."""
    first, second = a * d * (a + b + c), b * c * (a + 1.57 * b + d)
    value = first * (0.0204 + 0.0607 * e**2) + second * (0.0187 + 0.0437 * f**2)
    return value, 2.07 - 0.001 * a * b * c * d * e * f, 0.00062 * first * e**2 + 0.00058 * second * f**2 - 1


@problem([(0.1, 10)] * 8, 3.9511634396, aside=True)
def reactor(a, b, c, d, e, f, g, h):
    """Problem 104 of Hock and Schittkowski."""
    value = 0.4 * (a / g) ** 0.67 + 0.4 * (b / h) ** 0.67 + 10 - a - b
    stages = [(4 * x + 2 / x**0.71) / y + 0.0588 * z / x**1.3 - 1 for x, y, z in ((c, e, g), (d, f, h))]
    return value, 0.0588 * e * g + 0.1 * a - 1, 0.0588 * f * h + 0.1 * (a + b) - 1, *stages, 1 - value, value - 4.2


@problem([(0.1, 35)] * 10, 5060.85366, aside=True)
def ten_bars(*areas):
    """A plane truss of two bays, with limits on its stresses and displacements."""
    nodes = 360 * np.array([(2, 1), (2, 0), (1, 1), (1, 0), (0, 1), (0, 0)])
    ends = np.array([(4, 2), (2, 0), (5, 3), (3, 1), (3, 2), (1, 0), (4, 3), (5, 2), (2, 1), (3, 0)])
    spans = nodes[ends[:, 1]] - nodes[ends[:, 0]]
    lengths, strains = np.hypot(*spans.T), np.zeros((10, 6, 2))
    for sign, node in zip((-1, 1), ends.T, strict=True):
        strains[np.arange(10), node] = sign * spans / lengths[:, None] ** 2
    strains = strains[:, :4].reshape(10, 8)
    moves = np.linalg.solve(strains.T * (1e4 * lengths * areas) @ strains, [0, 0, 0, -100, 0, 0, 0, -100])
    stresses = 1e4 * strains @ moves
    return 0.1 * lengths @ areas, *(stresses - 25), *(-stresses - 25), *(-moves[1::2] - 2)
