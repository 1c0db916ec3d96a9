"""The search quality of CMA-ES and ACM-ES, beside pycma."""

import argparse
import warnings

import numpy as np

from benchmarks import bbob, report
from benchmarks.policy_search import rosenbrock, search

SEEDS, TARGET, BOLERO = range(5), 1e-8, 1300


def ellipsoid(x):
    return float(1e6 ** np.linspace(0, 1, len(x)) @ x**2)


def pycma_count(function, start, step, seed):
    import cma

    with warnings.catch_warnings(action="ignore"):
        strategy = cma.CMAEvolutionStrategy(start, step, {"seed": seed + 1, "ftarget": TARGET, "verbose": -9})
        result = strategy.optimize(function).result
    return result.evaluations if result.fbest <= TARGET else np.inf


def our_count(function, start, step, seed, method, **settings):
    result = search(function, start, method, 20_000, seed, initial_step=step / 10, threshold=TARGET, **settings)
    return result.evaluations if result.stop_reason == "threshold" else np.inf


def counts():
    problems = (ellipsoid, np.ones(8), 1.0), (rosenbrock, np.zeros(8), 0.5)
    solvers = {
        "pycma": pycma_count,
        "CMA-ES": lambda *case: our_count(*case, "cmaes"),
        "ACM-ES": lambda *case: our_count(*case, "acmes"),
        'ACM-ES, `surrogate="svm"`': lambda *case: our_count(*case, "acmes", surrogate="svm"),
    }
    rows = [
        [name, *(int(np.median([count(*problem, seed) for seed in SEEDS])) for problem in problems)]
        for name, count in solvers.items()
    ]
    target = ["Target for ACM-ES: under", *(min(BOLERO, count // 2) for count in rows[0][1:])]
    return report.table(["Method", "Ellipsoid", "Rosenbrock"], [*rows, target])


def suites(seeds):
    rows = []
    for name, ours, peer, suite in [
        *(("CMA-ES", "cmaes", "pycma-bipop", suite) for suite in bbob.SUITES),
        *(("ACM-ES", "acmes", "pycma-lq", suite) for suite in ("small", "medium")),
        ("ACM-ES", "acmes", "pycma-bipop", "large"),
    ]:
        mine, theirs = bbob.errors(ours, suite, seeds), bbob.errors(peer, suite, seeds)
        scores = bbob.score(mine), bbob.score(theirs)
        rows.append([name, suite, scores[0], peer, scores[1], scores[0] / scores[1], *map(bbob.cpu_ms, (mine, theirs))])
    return report.table(["Method", "Suite", "Error", "Peer", "Its error", "Ratio", "Our CPU ms", "Its CPU ms"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    seeds = parser.parse_known_args()[0].seeds
    sizes = "; ".join(f"{name}, {n} parameters and {budget:,} evaluations" for name, (n, budget) in bbob.SUITES.items())
    report.publish(
        "evolution_strategies",
        "CMA-ES and ACM-ES",
        "## BBOB",
        suites(seeds),
        "The targets: CMA-ES's error is no worse than that of pycma's BIPOP, and on the medium suite ACM-ES's is no "
        "worse than that of pycma's lq-CMA-ES, at half its CPU time.",
        f"The suites are: {sizes}. The error is the geometric mean, over the 24 functions, instances 1 to 3 and seeds "
        f"{seeds}, of the best value less the optimum, floored at 1e-8. Another seed can move it by a factor of 2. "
        "CPU time is for each evaluation. Our methods start in the middle of the box, pycma at a random point of "
        "[-4, 4], both with a step of 2. We clip to the box, which solves the linear function 5 early.",
        "## Evaluations to reach 1e-8",
        counts(),
        f"Medians of {len(SEEDS)} seeds, with 8 parameters. The ellipsoid has condition 1e6, and starts at all ones "
        "with a step of 1; Rosenbrock's function starts at zeros with a step of 0.5. The target is the lower of half "
        f"of pycma's count and {BOLERO:,}, about what BOLeRo's ACM-ES needs; this benchmark does not run BOLeRo.",
        packages=["cma"],
    )


if __name__ == "__main__":
    main()
