"""How close `Result.sensitivity` comes to known Sobol indices, and how often it ranks pure noise."""

import logging
import math

import numpy as np

from benchmarks.harness.pages import headline, publish, table, tables
from hone_ray import RangeParameter, optimize

WEIGHTS = np.array([0, 1, 4.5, 9, 99, 99])
MENDED = "half by the default search, then latin"


def box(n, low, high):
    return [RangeParameter(f"x{i}", low, high) for i in range(n)]


def ishigami(x0, x1, x2, **_):
    return np.sin(x0) * (1 + 0.1 * x2**4) + 7 * np.sin(x1) ** 2


def ishigami_indices(dimension):
    first, second = (1 + 0.1 * math.pi**4 / 5) ** 2 / 2, 7**2 / 8
    joint = 0.1**2 * math.pi**8 * (1 / 18 - 1 / 50)
    parts = [[first, first + joint], [second, second], [0, joint], *[[0, 0]] * (dimension - 3)]
    return np.array(parts) / (first + second + joint)


def sobol_g(**params):
    return np.prod((np.abs(4 * np.array(list(params.values())) - 2) + WEIGHTS) / (1 + WEIGHTS))


def sobol_g_indices():
    own = 1 / 3 / (1 + WEIGHTS) ** 2
    return np.column_stack([own, own * np.prod(1 + own) / (1 + own)]) / (np.prod(1 + own) - 1)


class Warnings(logging.Handler):
    count = 0

    def emit(self, record):
        self.count += 1


def run(objective, space, n, seed, sampling="uniform", **options):
    if sampling == MENDED:
        return run(objective, space, n // 2, seed, "latin", history=run(objective, space, n // 2, seed, None))
    method = {"method": "random", "sampling": sampling} if sampling else {}
    return optimize(objective, space, max_evaluations=n, seed=seed, progress=False, **method, **options)


def accuracy(seeds):
    three = "Ishigami", ishigami, box(3, -math.pi, math.pi), ishigami_indices(3)
    ten = "Ishigami with 7 idle parameters", ishigami, box(10, -math.pi, math.pi), ishigami_indices(10)
    kinked = "Sobol's g, 6 parameters", sobol_g, box(6, 0, 1), sobol_g_indices()
    cases = [(three, "latin"), (three, "sobol"), (three, "uniform"), (three, None), (three, MENDED)]
    cases += [(ten, "latin"), (kinked, "latin")]
    logging.getLogger("hone_ray").addHandler(warnings := Warnings())
    for (name, objective, space, truth), sampling in cases:
        results = [
            run(objective, space, 200, seed, sampling) for seed in (seeds[:8] if sampling in (None, MENDED) else seeds)
        ]
        before, found = warnings.count, [result.sensitivity() for result in results]
        errors = np.array([np.abs(np.nan_to_num(each.to_numpy()) - truth).max() for each in found])
        r2, of = float(np.median([each.attrs["r2"] for each in found])), f" of {len(found)}"
        counts = f"{np.count_nonzero(errors <= 0.05)}{of}", f"{warnings.count - before}{of}"
        yield name, sampling or "the default search", *np.quantile(errors, [0.5, 1]).round(3).tolist(), r2, *counts


def noise(seeds):
    for dimension, n in (3, 20), (10, 40), (5, 150):
        rng = np.random.default_rng(n)
        results = [run(lambda rng=rng, **_: rng.normal(), box(dimension, 0, 1), n, seed) for seed in seeds]
        ranked = sum(result.sensitivity().notna().any(axis=None) for result in results)
        shared = sum(result.importance().any() for result in results)
        yield dimension, n, f"{ranked} of {len(seeds)}", f"{shared} of {len(seeds)}"


def write(errors, rankings):
    worst = tables(errors)[0].set_index("Rows", append=True).Worst["Ishigami"]
    publish(
        "simulation.sensitivity",
        "Sobol indices",
        "From 200 evaluations. A run's error is the largest over all first-order and total indices, against their "
        "exact values, and R² is the runs' median. The default search spends most rows near the optimum and on the "
        "bounds, so it is no design for this job.",
        errors,
        "Runs of pure noise in which the parameters got a ranking:",
        rankings,
        headlines=[
            headline("Worst error on Ishigami's function, from a Latin hypercube", worst["latin"], 0.05),
            headline("The same from the default search's rows", worst["the default search"], 0.05),
        ],
        packages=["scipy"],
    )


if __name__ == "__main__":
    write(
        table(["Function", "Rows", "Median error", "Worst", "R²", "Within 0.05", "Warned"], accuracy(range(100, 120))),
        table(["Parameters", "Rows", "`sensitivity`", "`importance`"], noise(range(100, 120))),
    )
