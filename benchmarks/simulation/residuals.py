"""Evaluations to solve Moré and Wild's least-squares problems, beside DFO-LS and scipy's `least_squares`."""

import contextlib
import functools
import zlib

import numpy as np
import scipy

from benchmarks.harness.cache import SOURCE, remember
from benchmarks.harness.counting import Counter
from benchmarks.harness.pages import headline, number, publish, table, tables
from benchmarks.harness.statistics import geometric_mean
from benchmarks.harness.virtual_clock import VirtualExecutor
from benchmarks.simulation.residuals_problems import PROBLEMS
from hone_ray import RangeParameter, optimize

TOLERANCE, BUDGETS, WORKERS = 1e-5, (10, 50), 4
NOISE, NOISY_BUDGET, NOISY_TOLERANCE = 0.01, 25, 1e-3


@functools.cache
def bounds(name, wide):
    """(2, d) a box round the start and the optimum, in which neither lies at the middle."""
    problem, rng = PROBLEMS[name], np.random.default_rng(zlib.crc32(name.encode()))
    near = PROBLEMS[name.removesuffix(" far")].start
    ends = np.array([problem.start, scipy.optimize.least_squares(problem.function, near).x])
    sizes = np.where(abs(ends).max(axis=0) > 1e-3, abs(ends).max(axis=0), 1)
    room = rng.uniform(0.5, 1.5, ends.shape) * (10 * max(abs(problem.start).max(), 1) if wide else sizes)
    return np.array([ends.min(axis=0) - room[0], ends.max(axis=0) + room[1]])


class Fit(Counter):
    """One run's function, which keeps each sum of squares without noise."""

    def __init__(self, name, wide, noise, seed):
        self.problem, self.bounds, self.noise, self.seed = PROBLEMS[name], bounds(name, wide), noise, seed
        self.start, self.rng, optimum = self.problem.start, np.random.default_rng(seed), self.problem.optimum
        goal = optimum + (NOISY_TOLERANCE if noise else TOLERANCE) * (self.value(self.start) - optimum)
        super().__init__(len(self.start) * (NOISY_BUDGET if noise else BUDGETS[-1]), goal)

    def value(self, x):
        return np.square(self.problem.function(np.asarray(x))).sum()

    def __call__(self, x):
        self.count(self.value(x))
        residuals = self.problem.function(np.asarray(x))
        return residuals * self.rng.normal(1, self.noise, len(residuals))


def ours(fit, workers=1):
    space = [RangeParameter(f"x{i}", *ends) for i, ends in enumerate(fit.bounds.T)]
    optimize(
        lambda **params: {"residuals": fit(list(params.values()))},
        space,
        initial_points={each.name: x for each, x in zip(space, fit.start, strict=True)},
        max_evaluations=2 * fit.budget,  # so that the repeats at the end of a noisy run never come
        noise=bool(fit.noise),
        seed=fit.seed,
        progress=False,
        **({"executor": VirtualExecutor(workers)} if workers > 1 else {}),
    )


def by_dfols(fit, scaled):
    import dfols

    np.random.seed(fit.seed)  # noqa: NPY002, as it draws from there
    first = 0.1 if scaled else min(0.1 * max(abs(fit.start).max(), 1), np.ptp(fit.bounds, axis=0).min() / 2.01)
    options = {"scaling_within_bounds": scaled, "rhobeg": first, "rhoend": 1e-12, "objfun_has_noise": bool(fit.noise)}
    dfols.solve(fit, fit.start, bounds=tuple(fit.bounds), maxfun=fit.budget, do_logging=False, **options)


def by_scipy(fit):
    scipy.optimize.least_squares(fit, fit.start, bounds=fit.bounds, ftol=1e-15, xtol=1e-15, gtol=1e-15)


OURS = {"auto": ours, f"auto, {WORKERS} workers": functools.partial(ours, workers=WORKERS)}
PEERS = {
    "DFO-LS": functools.partial(by_dfols, scaled=False),
    "DFO-LS, scaled": functools.partial(by_dfols, scaled=True),
    "least_squares": by_scipy,
}


@remember()
def evaluations(solver, name, wide=False, noise=0, seed=0, source=None):
    """Until the first that solves the problem; inf if none does."""
    with Fit(name, wide, noise, seed) as fit, contextlib.suppress(np.linalg.LinAlgError):
        (OURS | PEERS)[solver](fit)
    return len(fit.values) if fit.values[-1] <= fit.goal else np.inf


def compare(solvers, budgets, **case):
    sizes = np.array([len(problem.start) for problem in PROBLEMS.values()])
    counts = {
        solver: np.array([evaluations(solver, name, **case, source=solver in OURS and SOURCE) for name in PROBLEMS])
        for solver in solvers
    }
    rows = []
    for solver, theirs in counts.items():
        both = np.isfinite(counts["auto"] + theirs)
        solved = [int((theirs <= budget * sizes).sum()) for budget in budgets]
        rows.append([solver, *solved, geometric_mean(counts["auto"][both] / theirs[both])])
    return table(["Solver", *(f"Solved in {each} a parameter" for each in budgets), "Ours over its"], rows)


def write(usual, wide, noisy):
    found = tables(usual)[0].map(number)
    solved = [
        headline(f"Solved in {budget} evaluations a parameter, beside DFO-LS", column["auto"], None, max(column[2:4]))
        for budget, (_, column) in zip(BUDGETS, found.items(), strict=False)
    ]
    publish(
        "simulation.residuals",
        "Least squares",
        f"Moré and Wild's {len(PROBLEMS)} problems, of 2 to 12 parameters, once each. The search was developed on "
        "them. Every solver has the same start and bounds, which lie beyond the start and the optimum by 0.5 to 1.5 "
        f"times the larger of the two. A problem is solved by the first point that leaves at most {TOLERANCE:g} of the "
        "start's distance to the least sum of squares. The last column is the ratio of the evaluations, as a geometric "
        "mean over the problems that both solve. Those of scipy's `least_squares` include its finite differences.",
        usual,
        "With wide bounds, 5 to 15 times the start's largest parameter away, where some residuals overflow:",
        wide,
        f"With a relative error of {NOISE:.0%} in each residual, of which the solvers are told. Points are judged "
        f"without it, to {NOISY_TOLERANCE:g}. Noise swamps the finite differences of `least_squares`.",
        noisy,
        headlines=[*solved, headline("Evaluations over those of `least_squares`", found.iloc[-1, -1], 0.75)],
        packages=["scipy", "dfo-ls"],
    )


if __name__ == "__main__":
    write(
        compare([*OURS, *PEERS], BUDGETS),
        compare(["auto", *PEERS], BUDGETS, wide=True),
        compare(["auto", "DFO-LS", "DFO-LS, scaled"], (BUDGETS[0], NOISY_BUDGET), noise=NOISE),
    )
