"""The 53 least-squares problems of Moré and Wild (2009), written from their formulae.

They are 22 functions in several sizes, some also from ten times their start. The measurements that five of them fit
are those of Bard, of Kowalik and Osborne, of Meyer and of Osborne, which are part of the problems' definitions.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Problem(NamedTuple):
    function: Callable
    start: np.ndarray
    optimum: float  # the least sum of squares that is known


PROBLEMS = {}


def problem(start, optimum, far=False):
    """With `far`, there is a second problem that starts ten times as far from the origin."""

    def register(function):
        for scale in (1, 10)[: 1 + far]:
            name = f"{function.__name__} {len(start)}" + " far" * (scale > 1)
            PROBLEMS[name] = Problem(function, scale * np.array(start, float), optimum)
        return function

    return register


def _count(n):
    return np.arange(1.0, n + 1)


def _thousandths(text):
    return np.array(text.split(), float) / 1000


@problem([1] * 9, 36, far=True)
def full_rank(x):
    return np.pad(x, (0, 36)) - 2 * x.sum() / 45 - 1


@problem([1] * 7, 35 * 34 / (2 * 71), far=True)
def rank_one(x):
    return _count(35) * (_count(7) @ x) - 1


@problem([1] * 7, (35**2 + 3 * 35 - 6) / (2 * 67), far=True)
def rank_one_with_zeros(x):
    return np.append(np.arange(34), 0) * (_count(7)[1:-1] @ x[1:-1]) - 1


@problem([-1.2, 1], 0, far=True)
def rosenbrock(x):
    return np.array([10 * (x[1] - x[0] ** 2), 1 - x[0]])


@problem([-1, 0, 0], 0, far=True)
def helical_valley(x):
    turns = (np.arctan2(x[1], x[0]) / (2 * np.pi) + 0.25) % 1 - 0.25
    return np.array([10 * (x[2] - 10 * turns), 10 * (np.hypot(x[0], x[1]) - 1), x[2]])


@problem([3, -1, 0, 1], 0, far=True)
def powell_singular(x):
    a, b, c, d = x
    return np.array([a + 10 * b, 5**0.5 * (c - d), (b - 2 * c) ** 2, 10**0.5 * (a - d) ** 2])


@problem([0.5, -2], 48.98425368, far=True)
def freudenstein_roth(x):
    """The optimum is the local one that descents find. The global one is 0."""
    a, b = x
    return np.array([a - 13 + ((5 - b) * b - 2) * b, a - 29 + ((1 + b) * b - 14) * b])


_BARD = _thousandths("140 180 220 250 290 320 350 390 370 580 730 960 1340 2100 4390")


@problem([1, 1, 1], 8.214877307e-3, far=True)
def bard(x):
    u = _count(15)
    return _BARD - x[0] - u / ((16 - u) * x[1] + np.minimum(u, 16 - u) * x[2])


_DOSES = _thousandths("4000 2000 1000 500 250 167 125 100 83.3 71.4 62.5")
_RATES = _thousandths("195.7 194.7 173.5 160 84.4 62.7 45.6 34.2 32.3 23.5 24.6")


@problem([0.25, 0.39, 0.415, 0.39], 3.075056038e-4)
def kowalik_osborne(x):
    return _RATES - x[0] * _DOSES * (_DOSES + x[1]) / (_DOSES * (_DOSES + x[2]) + x[3])


_OHMS = [34780, 28610, 23650, 19630, 16370, 13720, 11540, 9744, 8261, 7030, 6005, 5147, 4427, 3820, 3307, 2872]


@problem([0.02, 4000, 250], 87.94585517)
def meyer(x):
    return x[0] * np.exp(x[1] / (45 + 5 * _count(16) + x[2])) - _OHMS


@problem([0.5] * 12, 4.722381e-10, far=True)
@problem([0.5] * 9, 1.399760138e-6, far=True)
@problem([0.5] * 6, 2.287670054e-3, far=True)
def watson(x):
    curve, t = np.polynomial.Polynomial(x), _count(29) / 29
    return np.append(curve.deriv()(t) - curve(t) ** 2 - 1, [x[0], x[1] - x[0] ** 2 - 1])


@problem([0, 10, 20], 0)
def box(x):
    t = _count(10) / 10
    return np.exp(-t * x[0]) - np.exp(-t * x[1]) - x[2] * (np.exp(-t) - np.exp(-10 * t))


@problem([0.3, 0.4], 124.3621824)
def jennrich_sampson(x):
    i = _count(10)
    return 2 + 2 * i - np.exp(i * x[0]) - np.exp(i * x[1])


@problem([25, 5, -5, -1], 85822.20163, far=True)
def brown_dennis(x):
    t = _count(20) / 5
    return (x[0] + t * x[1] - np.exp(t)) ** 2 + (x[2] + x[3] * np.sin(t) - np.cos(t)) ** 2


def chebyquad(x):
    integrals = [0 if i % 2 else 1 / (1 - i * i) for i in range(1, len(x) + 1)]
    return np.polynomial.chebyshev.chebvander(2 * x - 1, len(x)).mean(axis=0)[1:] - integrals


for _n, _least in {6: 0, 7: 0, 8: 3.516873726e-3, 9: 0, 10: 4.772713696e-3, 11: 2.799761552e-3}.items():
    problem(_count(_n) / (_n + 1), _least)(chebyquad)


@problem([0.5] * 10, 0)
def brown_almost_linear(x):
    return np.append(x[:-1] + x.sum() - len(x) - 1, x.prod() - 1)


_DECAY = _thousandths(
    "844 908 932 936 925 908 881 850 818 784 751 718 685 658 628 603 580 558 538 522 506 490 478 467 457 448 438 431 "
    "424 420 414 411 406"
)


@problem([0.5, 1.5, 1, 0.01, 0.02], 5.464894697e-5)
def osborne_one(x):
    return _DECAY - x[0] - x[1:3] @ np.exp(-np.outer(x[3:], 10 * np.arange(33)))


_PEAKS = _thousandths(
    "1366 1191 1112 1013 991 885 831 847 786 725 746 679 608 655 616 606 602 626 651 724 649 649 694 644 624 661 612 "
    "558 533 495 500 423 395 375 372 391 396 405 428 429 523 562 607 653 672 708 633 668 645 632 591 559 597 625 739 "
    "710 729 720 636 581 428 292 162 98 54"
)


@problem([1.3, 0.65, 0.65, 0.7, 0.6, 3, 5, 7, 2, 4.5, 5.5], 4.013773629e-2, far=True)
def osborne_two(x):
    t = np.arange(65) / 10
    return _PEAKS - x[0] * np.exp(-t * x[4]) - np.exp(-x[5:8] * (t[:, None] - x[8:]) ** 2) @ x[1:4]


@problem([1] * 12, 26.27276640)
@problem([1] * 11, 22.26059173)
@problem([1] * 10, 18.28116175)
@problem([1] * 8, 10.23897342)
def bdqrtic(x):
    return np.append(3 - 4 * x[:-4], np.correlate(x[:-1] ** 2, _count(4)) + 5 * x[-1] ** 2)


@problem([0.5] * 8, 0)
@problem([0.5] * 6, 0)
@problem([0.5] * 5, 0)
def cube(x):
    return np.append(x[0] - 1, 10 * (x[1:] - x[:-1] ** 3))


def mancino(x):
    i = _count(len(x))
    v = np.sqrt(x[:, None] ** 2 + i[:, None] / i)
    return 1400 * x + (i - 50) ** 3 + (v * (np.sin(np.log(v)) ** 5 + np.cos(np.log(v)) ** 5)).sum(axis=1)


for _n in 5, 8, 10, 12:
    problem(-8.710996e-4 * mancino(np.zeros(_n)), 0, far=_n in (5, 12))(mancino)


@problem([-0.3, -0.39, 0.3, -0.344, -1.2, 2.69, 1.59, -1.5], 0, far=True)
def heart(x):
    """Two dipoles, whose moments and places are complex numbers."""
    sums = (x[:2] + 1j * x[2:4]) @ np.vander(x[4:6] + 1j * x[6:], 4, increasing=True)
    return (sums + np.array([0.69 + 0.044j, 1.57 + 1.31j, 2.65 - 2j, 12.6 - 9.48j])).view(float)
