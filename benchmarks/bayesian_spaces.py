"""The Bayesian method with conditions, constraints, noise and many parameters."""

import numpy as np

from benchmarks import bbob, problems
from benchmarks.report import geometric_mean, publish, table
from examples import maintenance_schedule as maintenance
from hone_ray import SearchSpace, optimize

SEEDS = range(10)
WIDE, WIDE_FUNCTIONS = (50, 300), (1, 2, 8, 15)


def median_error(make, budget=None, conditions=True, seeds=SEEDS):
    errors = []
    for seed in seeds:
        case = make(seed)
        space = case.space if conditions else SearchSpace(case.space.parameters)
        result = optimize(
            case.objective,
            space,
            method="bayesian",
            max_evaluations=budget or 10 * len(space),
            seed=seed,
            progress=False,
        )
        errors.append(max(result.best_value - case.optimum, 1e-12))
    return float(np.median(errors))


def main():
    conditional = [
        [name, median_error(make), median_error(make, conditions=False, seeds=SEEDS[:3])]
        for name, make in problems.CONDITIONAL.items()
    ]
    conditional.append(["geometric mean", *(geometric_mean([row[i] for row in conditional]) for i in (1, 2))])
    constrained = [
        ["pressure vessel", 80, median_error(problems.pressure_vessel, 80), 95.5],
        ["tension spring", 60, median_error(problems.spring, 60), 3.65e-5],
    ]
    best, fixed = map(maintenance.expected_cost, (maintenance.exhaustive_search(), maintenance.FIXED))
    found = [maintenance.expected_cost(maintenance.search(seed)) for seed in SEEDS[:5]]
    wide = [bbob.errors(solver, WIDE, functions=WIDE_FUNCTIONS, instances=(1,)) for solver in ("bayesian", "uniform")]
    publish(
        "bayesian_spaces",
        "Bayesian optimization with conditions, constraints, noise and many parameters",
        "Errors are the best value minus the optimum, floored at 1e-12: medians of 10 seeds.",
        "## Conditions\n\n10 evaluations a parameter. Without conditions (3 seeds), every parameter is always "
        "searched. Target: a geometric mean of at most 1.6e-4.",
        table(["Problem", "Error", "Without conditions", "Ratio"], [[*row, row[1] / row[2]] for row in conditional]),
        "## Constraints",
        table(["Problem", "Evaluations", "Error", "Target"], constrained),
        "## Noise\n\n`examples/maintenance_schedule.py`, judged on fresh simulated years. Target: within 5% of the "
        "best schedule of an exhaustive search over a grid.",
        table(
            ["Seed", "Saving over the fixed schedule", "Above the exhaustive search"],
            [[seed, f"{1 - cost / fixed:.0%}", f"{cost / best - 1:.1%}"] for seed, cost in enumerate(found)],
        ),
        f"## 50 parameters\n\nBBOB instance 1, {WIDE[1]} evaluations, one seed, at {bbob.cpu_ms(wide[0]):.0f} ms of "
        "CPU each.",
        table(
            ["Function", "bayesian", "Random search"],
            [[f, *(bbob.score(r, [f]) for r in wide)] for f in WIDE_FUNCTIONS],
        ),
    )


if __name__ == "__main__":
    main()
