"""Draw the search distribution of CMA-ES, generation by generation, as it follows a curved valley."""

import matplotlib.pyplot as plt
import numpy as np

from hone_ray import CMAES, RangeParameter

POPULATION, HALF_WIDTH = 16, 3.0


def valley(x, y):
    return (1 - x) ** 2 + 10 * (y - x**2) ** 2


def outline(optimizer):
    """The ellipse two standard deviations out. The distribution is given in shares of each range."""
    distribution, turn = optimizer.result().info["distribution"], np.linspace(0, 2 * np.pi, 100)
    circle = 2 * np.column_stack([np.cos(turn), np.sin(turn)])
    shares = distribution["mean"] + circle @ np.linalg.cholesky(distribution["covariance"]).T
    return (HALF_WIDTH * (2 * shares - 1)).T


space = [RangeParameter(name, -HALF_WIDTH, HALF_WIDTH) for name in "xy"]
optimizer = CMAES(space, population_size=POPULATION, initial_step=0.07, initial_points={"x": -2, "y": -2}, seed=0)
(start,) = optimizer.ask()
optimizer.tell(start, valley(**start.params))

grid = np.meshgrid(*[np.linspace(-HALF_WIDTH, HALF_WIDTH, 100)] * 2)
figure, panels = plt.subplots(3, 4, figsize=(12, 9), sharex=True, sharey=True, layout="constrained")
for generation, axes in enumerate(panels.flat, 1):
    axes.contourf(*grid, np.log1p(valley(*grid)), 15, cmap="Greys", alpha=0.5)
    axes.plot(*outline(optimizer), color="tab:orange", label="drew the points")
    for trial in optimizer.ask(POPULATION):
        optimizer.tell(trial, valley(**trial.params))
        axes.plot(trial.params["x"], trial.params["y"], "k.")
    axes.plot(*outline(optimizer), color="tab:green", label="learned from them")
    axes.set(title=f"generation {generation}", xlim=(-HALF_WIDTH, HALF_WIDTH), ylim=(-HALF_WIDTH, HALF_WIDTH))
panels[0, 0].legend()
figure.savefig("cmaes_generations.png")
print(optimizer.result())
print("Wrote cmaes_generations.png")
