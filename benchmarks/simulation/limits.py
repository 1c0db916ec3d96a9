"""The gap to the optimum on classic problems whose limits are measured, beside scipy's COBYLA and COBYQA, and pymoo."""

import functools

import numpy as np
import scipy

from benchmarks.harness.cache import SOURCE, remember
from benchmarks.harness.counting import Counter
from benchmarks.harness.pages import headline, publish, table
from benchmarks.harness.statistics import geometric_mean
from benchmarks.simulation.limits_problems import PROBLEMS, limited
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


@remember()
def gaps(solver, name, seed, source):
    """The relative gap after each evaluation; 1 at most, and without a feasible point. It ends at the floor."""
    problem = PROBLEMS[name]
    (low, high), goal = np.transpose(problem.bounds), problem.optimum + FLOOR * abs(problem.optimum)

    @functools.cache
    def measure(unit):
        found = np.array(problem.function(*(low + np.clip(unit, 0, 1) * (high - low))))
        counter.count(found[0] if found[1:].max() <= TOLERANCE else np.inf)
        return found

    if solver == "auto":
        df = optimize(*limited(problem), max_evaluations=LONG, threshold=goal, seed=seed, progress=False).df
        values = df.value.where(df.feasible, np.inf)
    else:
        with Counter(SHORT, goal) as counter:
            PEERS[solver](measure, len(low), np.random.default_rng(seed))
        values = counter.values
    return np.clip((np.minimum.accumulate(np.array(values)) - problem.optimum) / abs(problem.optimum), FLOOR, 1)


def main():
    runs = {
        solver: [[gaps(solver, name, seed, solver == "auto" and SOURCE) for seed in range(SEEDS)] for name in PROBLEMS]
        for solver in ("auto", *PEERS)
    }
    short = np.array([[geometric_mean([run[:SHORT][-1] for run in each]) for each in row] for row in runs.values()])
    aside = np.array([problem.aside for problem in PROBLEMS.values()])
    rows = [
        [solver, geometric_mean(gap), geometric_mean(gap[aside]), int((gap <= 0.01).sum())]
        for solver, gap in zip(runs, short, strict=True)
    ]
    far = {name: sum(run[-1] > 0.01 for run in each) for name, each in zip(PROBLEMS, runs["auto"], strict=True)}
    write(rows, [f"{name} ({count} of {SEEDS} runs)" for name, count in far.items() if count])


def write(rows, missed):
    ours, *peers = rows
    aside = sum(problem.aside for problem in PROBLEMS.values())
    publish(
        "simulation.limits",
        "Measured limits",
        f"{len(PROBLEMS)} classic problems of 2 to 13 parameters, with every limit as an output, and {SEEDS} seeds. "
        f"Nothing was tuned on {aside} of them. The gap is the best feasible value's relative error after {SHORT} "
        f"evaluations, between {FLOOR:g} and 1, as a geometric mean. Ours meets each limit exactly, and the peers "
        f"within {TOLERANCE:g}. The peers search the unit cube, and scipy's start again from a random point whenever "
        "they end.",
        table(["Solver", "Gap", "On those kept aside", "Problems with a gap under 0.01"], rows),
        *[f"After {LONG:,} evaluations, a run of ours is over 1% away on: {', '.join(missed)}."] * bool(missed),
        headlines=[
            headline(f"Gap over the best peer's at {SHORT}", f"{ours[1] / min(row[1] for row in peers):.3f}", 0.5),
            headline("The same on those kept aside", f"{ours[2] / min(row[2] for row in peers):.3f}", 0.5),
            headline(f"Problems within 1% at {LONG:,} in every run", len(PROBLEMS) - len(missed), None, len(PROBLEMS)),
        ],
        packages=["scipy", "pymoo"],
    )


if __name__ == "__main__":
    main()
