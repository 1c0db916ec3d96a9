"""The lightest steel tube that carries a load, where stress and sag are known only from the simulation."""

import math

from hone_ray import Output, RangeParameter, SearchSpace, optimize

LOAD, LENGTH, STIFFNESS, DENSITY = 2000, 1500, 210_000, 7.85e-6  # N, mm, MPa, kg/mm³


def simulate(diameter, wall):
    """A cantilever with the load at its tip."""
    bore = diameter - 2 * wall
    inertia = math.pi / 64 * (diameter**4 - bore**4)
    return {
        "value": DENSITY * LENGTH * math.pi / 4 * (diameter**2 - bore**2),  # kg
        "stress": LOAD * LENGTH * diameter / 2 / inertia,  # MPa
        "sag": LOAD * LENGTH**3 / (3 * STIFFNESS * inertia),  # mm
    }


diameter, wall = RangeParameter("diameter", 30, 150), RangeParameter("wall", 1, 12)
space = SearchSpace(
    [diameter, wall],
    constraints=[
        diameter <= 40 * wall,  # against buckling: known beforehand, so never broken
        Output("stress") <= 250,
        Output("sag") <= 15,
    ],
)
result = optimize(simulate, space, max_evaluations=50, seed=0)
print(result)
print(result.df.nsmallest(8, "value")[["diameter", "wall", "value", "stress", "sag", "feasible"]])
