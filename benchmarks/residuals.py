"""Evaluations to solve Moré and Wild's least-squares problems, beside DFO-LS and scipy's `least_squares`."""

import contextlib
import functools
import warnings
import zlib

import numpy as np
import scipy
from threadpoolctl import threadpool_limits

from benchmarks.bbob import SOURCE, Over, remember
from benchmarks.report import geometric_mean, publish, table
from benchmarks.residuals_problems import PROBLEMS
from benchmarks.virtual_clock import VirtualExecutor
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


class Fit:
    """One run's function, which keeps each sum of squares without noise."""

    def __init__(self, name, wide, noise, seed):
        self.problem, self.bounds, self.noise, self.seed = PROBLEMS[name], bounds(name, wide), noise, seed
        self.start, self.rng, self.values = self.problem.start, np.random.default_rng(seed), []
        self.budget = len(self.start) * (NOISY_BUDGET if noise else BUDGETS[-1])
        self.goal = self.problem.optimum + (NOISY_TOLERANCE if noise else TOLERANCE) * (
            self.value(self.start) - self.problem.optimum
        )

    def value(self, x):
        return np.square(self.problem.function(np.asarray(x))).sum()

    def __call__(self, x):
        if len(self.values) == self.budget or (self.values and self.values[-1] <= self.goal):
            raise Over
        self.values.append(self.value(x))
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


@remember
def evaluations(solver, name, wide=False, noise=0, seed=0, source=None):
    """Until the first that solves the problem; inf if none does."""
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        fit = Fit(name, wide, noise, seed)
        with contextlib.suppress(Over, np.linalg.LinAlgError):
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


def main():
    publish(
        "residuals",
        "Least squares",
        f"Moré and Wild's {len(PROBLEMS)} problems, of 2 to 12 parameters, once each. Every solver has the same start "
        f"and bounds. A problem is solved by the first point that leaves at most {TOLERANCE:g} of the start's distance "
        "to the least sum of squares. The last column is the ratio of the evaluations, as a geometric mean "
        "over the problems that both solve. The evaluations of `least_squares` include its finite differences. "
        "DFO-LS runs in the problem's own units, and scaled to the bounds. The search was developed on these problems.",
        "The targets are to solve as many as DFO-LS, with at most 0.75 of the evaluations of `least_squares`.",
        "## Bounds of each parameter's own size",
        "They lie beyond the start and the optimum by 0.5 to 1.5 times the larger of the two.",
        compare([*OURS, *PEERS], BUDGETS),
        "## Wide bounds",
        "They lie beyond them by 5 to 15 times the start's largest parameter, or 1. Some residuals overflow there.",
        compare(["auto", *PEERS], BUDGETS, wide=True),
        "## Noise",
        f"Each residual has a relative error of {NOISE:.0%}, and the bounds are the first ones. The solvers are told "
        f"that there is noise. Points are judged without it, to {NOISY_TOLERANCE:g}. `least_squares` is left out, as "
        "noise swamps its finite differences.",
        compare(["auto", "DFO-LS", "DFO-LS, scaled"], (BUDGETS[0], NOISY_BUDGET), noise=NOISE),
        packages=["scipy", "dfo-ls"],
    )


if __name__ == "__main__":
    main()
