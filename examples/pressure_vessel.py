"""Design the cheapest cylindrical pressure vessel with hemispherical heads. The best published design costs 6059.71.

Lengths are in inches, and plates come in sixteenths of an inch.
"""

import math

from hone_ray import GeneticOptimizer, RangeParameter, SearchSpace

shell = RangeParameter("shell", 0.0625, 6.1875, step=0.0625)
head = RangeParameter("head", 0.0625, 6.1875, step=0.0625)
radius = RangeParameter("radius", 10, 200)
length = RangeParameter("length", 10, 200)

space = SearchSpace(
    [shell, head, radius, length],
    constraints=[
        shell >= 0.0193 * radius,  # the plates must bear the pressure
        head >= 0.00954 * radius,
        math.pi * radius**2 * length + 4 / 3 * math.pi * radius**3 >= 1_296_000,  # 750 cubic feet
    ],
)


def cost(shell, head, radius, length):
    material = 0.6224 * shell * radius * length + 1.7781 * head * radius**2
    welding = 3.1661 * shell**2 * length + 19.84 * shell**2 * radius
    return material + welding


result = GeneticOptimizer(space, max_evaluations=4000, seed=0).optimize(cost)
print(f"Cost: {result.best_value:.2f}")
for name, value in result.best_params.items():
    print(f"{name}: {value:.4f}")
