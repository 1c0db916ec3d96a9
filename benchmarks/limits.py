"""The gap to the optimum on classic problems whose limits are measured, beside scipy's COBYLA and COBYQA, and pymoo."""

import contextlib
import functools
import warnings

import numpy as np
import scipy
from threadpoolctl import threadpool_limits

from benchmarks.bbob import SOURCE, Over, remember
from benchmarks.limits_problems import PROBLEMS, limited
from benchmarks.report import geometric_mean, publish, table
from hone_ray import optimize

FLOOR, SEEDS, SHORT, LONG = 1e-5, 3, 300, 1000
TOLERANCE = 1e-6  # by which a peer may break a limit, since scipy's methods come to one from outside


def by_scipy(method, measure, d, rng):
    """From near the middle, as ours, and again from a random point whenever it ends."""
    start, options = rng.uniform(0.45, 0.55, d), {"maxiter": SHORT, "rhobeg": 0.2, "tol": 1e-7}
    if method == "COBYQA":
        options = {"maxfev": SHORT, "initial_tr_radius": 0.2, "final_tr_radius": 1e-7}
    limits = scipy.optimize.NonlinearConstraint(lambda x: measure(tuple(x))[1:], -np.inf, 0)
    settings = {"method": method, "bounds": [(0, 1)] * d, "constraints": limits, "options": options}
    while True:
        scipy.optimize.minimize(lambda x: measure(tuple(x))[0], start, **settings)
        start = rng.random(d)


def by_pymoo(measure, d, rng):
    from pymoo.algorithms.soo.nonconvex.de import DE
    from pymoo.core.problem import ElementwiseProblem
    from pymoo.optimize import minimize

    class Limited(ElementwiseProblem):
        def _evaluate(self, x, out):
            out["F"], *out["G"] = measure(tuple(x))

    problem = Limited(n_var=d, n_ieq_constr=len(measure((0.49,) * d)) - 1, xl=0, xu=1)
    minimize(problem, DE(pop_size=20), ("n_eval", SHORT), seed=int(rng.integers(2**31)))


PEERS = {name: functools.partial(by_scipy, name) for name in ("COBYLA", "COBYQA")} | {"pymoo DE": by_pymoo}


@remember
def gaps(solver, name, seed, source=None):
    """The relative gap after each evaluation; 1 at most, and without a feasible point. It ends at the floor."""
    problem, values = PROBLEMS[name], []
    (low, high), goal = np.transpose(problem.bounds), problem.optimum + FLOOR * abs(problem.optimum)

    @functools.cache
    def measure(unit):
        found = np.array(problem.function(*(low + np.clip(unit, 0, 1) * (high - low))))
        values.append(found[0] if found[1:].max() <= TOLERANCE else np.inf)
        if len(values) == SHORT or values[-1] <= goal:
            raise Over
        return found

    with threadpool_limits(1), warnings.catch_warnings(action="ignore"), contextlib.suppress(Over):
        if solver == "auto":
            df = optimize(*limited(problem), max_evaluations=LONG, threshold=goal, seed=seed, progress=False).df
            values = df.value.where(df.feasible, np.inf)
        else:
            PEERS[solver](measure, len(low), np.random.default_rng(seed))
    return np.clip((np.minimum.accumulate(np.array(values)) - problem.optimum) / abs(problem.optimum), FLOOR, 1)


def main():
    solvers, names = ["auto", *PEERS], list(PROBLEMS)
    runs = [
        [[gaps(solver, name, seed, SOURCE if solver == "auto" else None) for seed in range(SEEDS)] for name in names]
        for solver in solvers
    ]
    short = np.array([[geometric_mean([run[:SHORT][-1] for run in each]) for each in row] for row in runs]).T
    ours = [[max(float(run[-1]) for run in each), int(np.median([len(run) for run in each]))] for each in runs[0]]
    aside = np.array([problem.aside for problem in PROBLEMS.values()])
    rows = [
        [name + "*" * PROBLEMS[name].aside, len(PROBLEMS[name].bounds), *gap.tolist(), *more]
        for name, gap, more in zip(names, short, ours, strict=True)
    ]
    for title, kept in ("Geometric mean", slice(None)), ("Of those kept aside", aside):
        rows.append([f"**{title}**", "", *map(geometric_mean, short[kept].T), "", ""])
    publish(
        "limits",
        "Measured limits",
        f"{len(names)} classic problems with every limit as an output, and {SEEDS} seeds. Nothing was tuned on those "
        f"with a star. The gap is the best feasible value's relative error after {SHORT} evaluations, between "
        f"{FLOOR:g} and 1, as a geometric mean. Ours meets each limit exactly, and the peers within {TOLERANCE:g}. "
        "The peers search the unit cube, and scipy's start again from a random point whenever they end.",
        f"The targets are half the best peer's gap, and a gap of at most 0.01 after {LONG:,} evaluations.",
        table(["Problem", "Parameters", *solvers, f"Ours after {LONG:,}, worst", "Our evaluations, median"], rows),
        packages=["scipy", "pymoo"],
    )


if __name__ == "__main__":
    main()
