"""REPS, C-REPS and C-CMA-ES on the problems that BOLeRo's figures are for."""

import itertools

import numpy as np

from benchmarks.harness.pages import headline, publish, table
from hone_ray import RangeParameter, optimize

SEEDS, TARGET = range(5), 1e-8
SHIFT = np.cos(1 + np.arange(5)[:, None] + 3 * np.arange(2))  # how a context moves the optimum


def sphere(x):
    return float(x @ x)


def rosenbrock(x):
    return float((100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum())


def search(function, start, method, budget, seed, **settings):
    """A run in [-5, 5] with a first standard deviation of 1. `function` takes an array, which a context shifts."""
    names = [f"x{i}" for i in range(len(start))]

    def objective(context=None, **params):
        x = np.array([params[name] for name in names])
        return function(x if context is None else x + SHIFT @ context)

    settings = {"initial_step": 0.1, "initial_points": dict(zip(names, start, strict=True)), **settings}
    space = [RangeParameter(name, -5, 5) for name in names]
    return optimize(objective, space, method=method, max_evaluations=budget, seed=seed, progress=False, **settings)


def policy_cost(function, start, method, budget, seed, **settings):
    """The learned policy's mean cost on an 11 × 11 grid of contexts."""
    result = search(function, start, method, budget, seed, contexts=lambda rng: rng.uniform(-1, 1, 2), **settings)
    grid = np.array(list(itertools.product(np.linspace(-1, 1, 11), repeat=2)))
    return float(np.mean([function(np.array(list(result.policy(s).values())) + SHIFT @ s) for s in grid]))


def main():
    def row(name, problem, budget, costs, target):
        return [name, problem, budget, float(np.median(costs)), max(costs), target]

    costs = [search(sphere, np.ones(10), "reps", 10_000, seed).best_value for seed in SEEDS]
    rows = [row("REPS", "sphere, 10 parameters", 10_000, costs, TARGET)]
    for function, start, budget in (sphere, np.ones(5), 4000), (rosenbrock, np.zeros(5), 10_000):
        for method, name in ("creps", "C-REPS"), ("ccmaes", "C-CMA-ES"):
            costs = [policy_cost(function, start, method, budget, seed) for seed in SEEDS]
            target = "none" if (method, function) == ("creps", rosenbrock) else TARGET
            rows.append(row(name, f"contextual {function.__name__}", budget, costs, target))
    worst = max(median for *_, median, _, target in rows if target == TARGET)
    publish(
        "functions.policy_search",
        "REPS and the contextual methods",
        f"Each row has {len(SEEDS)} seeds. The box is [-5, 5], and the first standard deviation is 1. Spheres start at "
        "all ones, Rosenbrock's function at zeros, and the optimum is 0. A contextual cost is f(x + G s), for 5 "
        "parameters x, a context s uniform in [-1, 1]² and G[i, j] = cos(1 + i + 3j). The figure is the mean cost of "
        "`result.policy` on an 11 × 11 grid of contexts.",
        table(["Method", "Problem", "Evaluations", "Median cost", "Worst cost", "Target"], rows),
        headlines=[headline("Median cost, of the worst row with a target", worst, TARGET)],
    )


if __name__ == "__main__":
    main()
