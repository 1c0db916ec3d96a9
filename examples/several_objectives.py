"""Trade a cantilever beam's mass against its sag, keeping its stress within what the metal bears."""

from hone_ray import ChoiceParameter, Output, RangeParameter, SearchSpace, optimize

LENGTH, LOAD = 1000, 2000  # mm, N
METALS = {"steel": (7.85e-6, 210e3, 250), "aluminium": (2.7e-6, 70e3, 140)}  # kg/mm³, stiffness and strength in MPa


def tube(metal, width, height, wall):
    density, stiffness, strength = METALS[metal]
    inner_width, inner_height = width - 2 * wall, height - 2 * wall
    inertia = (width * height**3 - inner_width * inner_height**3) / 12
    return {
        "mass": density * LENGTH * (width * height - inner_width * inner_height),
        "sag": LOAD * LENGTH**3 / (3 * stiffness * inertia),
        "usage": LOAD * LENGTH * height / (2 * inertia) / strength,
    }


width, height = RangeParameter("width", 20, 80), RangeParameter("height", 20, 120)
wall = RangeParameter("wall", 2, 10, step=0.5)
space = SearchSpace(
    [ChoiceParameter("metal", list(METALS)), width, height, wall],
    constraints=[height <= 3 * width, Output("usage") <= 1],
)

objectives = {"mass": "minimize", "sag": "minimize"}
result = optimize(tube, space, method="genetic", objectives=objectives, max_evaluations=3000, seed=0)

front = result.front
print(f"{len(front)} designs are on the front. Some of them:")
print(front[["metal", "width", "height", "wall", "mass", "sag"]].iloc[:: len(front) // 8].round(2))
print(f"Hypervolume up to 30 kg and 20 mm: {result.hypervolume({'mass': 30, 'sag': 20}):.1f}")
