"""The search that the files in this folder run. Put your own in its place: python search.py CHECKPOINT [BUDGET]"""

import math
import sys

from hone_ray import RangeParameter, optimize


def ripples(x, y):
    return x**2 + y**2 + 2 - math.cos(6 * x) - math.cos(6 * y)


space = [RangeParameter("x", -3, 3), RangeParameter("y", -3, 3)]
budget = int(sys.argv[2]) if sys.argv[2:] else 2000
print(optimize(ripples, space, method="cmaes", max_evaluations=budget, executor="ray", checkpoint=sys.argv[1]))
