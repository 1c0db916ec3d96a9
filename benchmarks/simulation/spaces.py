"""The default method with conditions, and with constraints on the parameters."""

import numpy as np

from benchmarks.harness.cache import SOURCE, remember
from benchmarks.harness.pages import headline, publish, table
from benchmarks.harness.statistics import geometric_mean
from benchmarks.simulation.spaces_problems import CONDITIONAL, pressure_vessel, spring
from hone_ray import optimize

SEEDS, FLOOR = range(5), 1e-8
CONSTRAINED = {"pressure vessel": (pressure_vessel, 80), "tension spring": (spring, 60)}


@remember("make")
def error(name, make, budget, method, seed, source):
    case = make(seed)
    options = {"max_evaluations": budget, "threshold": case.optimum + FLOOR, "seed": seed, "progress": False}
    return max(optimize(case.objective, case.space, method=method, **options).best_value - case.optimum, FLOOR)


def main():
    cases, rows = {name: (make, 10 * len(make(0).space)) for name, make in CONDITIONAL.items()} | CONSTRAINED, []
    for name, (make, budget) in cases.items():
        ours, random = ([error(name, make, budget, way, seed, SOURCE) for seed in SEEDS] for way in ("auto", "random"))
        rows.append([name, budget, np.median(ours), max(ours), np.median(random)])
    conditional = geometric_mean([row[2] for row in rows if row[0] in CONDITIONAL])
    publish(
        "simulation.spaces",
        "Conditions and constraints",
        f"An error is the best value less the optimum, and at least {FLOOR:g}, over {len(SEEDS)} seeds. The first "
        f"{len(CONDITIONAL)} problems have conditions, and the others have constraints on their parameters.",
        table(["Problem", "Evaluations", "Median error", "Worst", "Random search's median"], rows),
        headlines=[headline("Median error with conditions, as a geometric mean", conditional, 1.6e-4)],
    )


if __name__ == "__main__":
    main()
