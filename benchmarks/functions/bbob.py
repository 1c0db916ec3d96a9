"""The default method beside the peers on the three main suites of BBOB."""

import numpy as np
import scipy

from benchmarks.functions.contests import Contest, standings
from benchmarks.functions.landscapes import MULTIMODAL, ROTATED
from benchmarks.harness.pages import headline, publish, table, tables
from benchmarks.simulation.spaces_problems import rastrigin
from hone_ray import RangeParameter, optimize

CONTESTS = [
    Contest("BBOB small", 5, 100, three="cobyqa cobyqa-middle pycma-lq-middle"),
    Contest("BBOB medium", 10, 1000, three="pycma-lq-middle"),
    Contest("BBOB large", 10, 10_000, three="pycma-bipop-middle", one="pycma-lq-middle"),
]
PARTS = {"Rotated": ROTATED, "Multimodal": MULTIMODAL}


def turned():
    def error(angle, seed):
        rng, space = np.random.default_rng(100 + seed), [RangeParameter(f"x{i}", -5, 5) for i in range(10)]
        spin, centre = np.triu(rng.normal(size=(10, 10)), 1), rng.uniform(-3, 3, 10)
        turn = scipy.linalg.expm(angle * (spin - spin.T) / np.linalg.norm(spin - spin.T, 2))

        def objective(**params):
            return rastrigin(turn @ (list(params.values()) - centre))

        return optimize(objective, space, max_evaluations=1000, seed=seed, progress=False).best_value

    angles = [0, 0.01, 0.05, 1]
    return table(["Radians", *angles], [["Error", *(np.median([error(a, s) for s in range(5)]) for a in angles)]])


def write(whole, parts, angles):
    publish(
        "functions.bbob",
        "BBOB",
        "The 24 functions, on instances 1 to 3; the default was tuned on instances 4 and up. The peers are COBYQA and "
        "lq-CMA-ES on the small suite, lq-CMA-ES on the medium one, and lq-CMA-ES (instance 1) and BIPOP-CMA-ES on "
        "the large one.",
        whole,
        "The ratio on the rotated functions alone (all but 1 to 5, 8 and 20), and on the multimodal ones (15 to 24):",
        parts,
        "The search along each axis solves a sum of rugged terms, but only while the terms hardly interact. This is "
        "the median error of 5 seeds on a shifted 10-D Rastrigin function after 1,000 evaluations, by the angle "
        "through which it is turned:",
        angles,
        headlines=[headline(f"Ratio: {name}", ratio, 0.1) for name, ratio in tables(whole)[0].Ratio.items()],
        packages=["scipy", "cma", "ioh"],
    )


if __name__ == "__main__":
    rows = [[each, *(each.ratios(functions).iloc[0] for functions in PARTS.values())] for each in CONTESTS]
    write(standings(CONTESTS), table(["Suite", *PARTS], rows), turned())
