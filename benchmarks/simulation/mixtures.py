"""The default on mixtures of 12 parts, beside scipy's COBYLA and COBYQA."""

import warnings

import numpy as np
import scipy

from benchmarks.harness.cache import SOURCE, remember
from benchmarks.harness.pages import headline, publish, table, tables
from benchmarks.harness.statistics import geometric_mean
from hone_ray import RangeParameter, SearchSpace, optimize

PARTS, BUDGET, SOLVED, SEEDS = 12, 150, 1e-4, (0, 1, 2)


def bowl(rng, absent=0, condition=10):
    """A turned quadratic whose best blend lacks some parts."""
    best, slope = rng.dirichlet(np.full(PARTS, 2.0)), np.zeros(PARTS)
    best[:absent], slope[:absent] = 0, rng.uniform(0.1, 1, absent)
    best /= best.sum()
    turn = np.linalg.qr(rng.normal(size=(PARTS, PARTS)))[0] * np.geomspace(1, condition, PARTS) ** 0.5
    return lambda w: np.sum(((w - best) @ turn) ** 2) + slope @ w


def portfolio(rng):
    """Markowitz's variance less the return, with three common factors."""
    factors, own = rng.normal(0.05, 0.1, (PARTS, 3)), rng.uniform(0.01, 0.06, PARTS)
    returns = rng.uniform(0.02, 0.12, PARTS)
    return lambda w: np.sum((w @ factors) ** 2) + own @ w**2 - 0.3 * returns @ w


def growth(rng):
    """Kelly's expected logarithm of wealth, over 200 scenarios."""
    payoffs = rng.lognormal(0, 0.7, (200, PARTS))
    return lambda w: -np.log(payoffs @ w + 0.01).mean()


def colour(rng):
    """Matching a reflectance spectrum with pigments that mix by the Kubelka-Munk law."""
    bands = np.linspace(0, 1, 31)[:, None]
    absorption = 0.05 + 8 * np.exp(-(((bands - np.linspace(0, 1, PARTS)) / rng.uniform(0.05, 0.1, PARTS)) ** 2))
    scattering = rng.uniform(0.5, 2, PARTS)

    def reflectance(w):
        ratio = (absorption @ w + 0.01) / (scattering @ w + 0.01)
        return 1 + ratio - np.sqrt(ratio**2 + 2 * ratio)

    wanted = reflectance(rng.dirichlet(np.full(PARTS, 2.0)))
    return lambda w: np.sum((reflectance(w) - wanted) ** 2)


def free_energy(rng):
    """Of an ideal solution. Its slope is steep near the bounds."""
    potentials = rng.normal(0, 0.7, PARTS)
    return lambda w: potentials @ w + scipy.special.xlogy(w, w).sum()


def design(rng):
    """The weights of 12 runs in a D-optimal design for four coefficients."""
    runs = rng.normal(size=(PARTS, 4))
    return lambda w: -np.linalg.slogdet(runs.T * w @ runs + 0.01 * np.eye(4))[1]


PROBLEMS = {  # each makes the objective, and has the largest share of a part
    "Quadratic": (bowl, 1),
    "Quadratic, four parts absent": (lambda rng: bowl(rng, 4), 1),
    "Quadratic, condition 1,000": (lambda rng: bowl(rng, 0, 1000), 1),
    "Portfolio": (portfolio, 1),
    "Portfolio, at most 15% each": (portfolio, 0.15),
    "Growth of wealth": (growth, 1),
    "Colour matching": (colour, 1),
    "Free energy": (free_energy, 1),
    "D-optimal design": (design, 1),
}
EQUAL = np.full(PARTS, 1 / PARTS)


def problem(name, seed):
    make, most = PROBLEMS[name]
    shares = [RangeParameter(f"w{i}", 0, most) for i in range(PARTS)]
    return make(np.random.default_rng(seed)), SearchSpace(shares, [sum(shares) == 1])


def minimize(objective, space, method, **options):
    rules = {"bounds": [(0, each.maximum) for each in space]}
    rules["constraints"] = scipy.optimize.LinearConstraint(np.ones((1, PARTS)), 1, 1)
    with warnings.catch_warnings(action="ignore"):
        return scipy.optimize.minimize(objective, EQUAL, method=method, options=options, **rules)


@remember()
def ours(name, seed, source):
    objective, space = problem(name, seed)
    options = {"max_evaluations": BUDGET, "seed": seed, "progress": False}
    return optimize(lambda **w: objective(np.array(list(w.values()))), space, **options).df.value.tolist()


@remember()
def peer(name, seed, method):
    (objective, space), tried = problem(name, seed), []
    cobyla, cobyqa = {"rhobeg": 0.1, "tol": 1e-10, "maxiter": BUDGET}, {"initial_tr_radius": 0.05, "maxfev": BUDGET}
    options = cobyla if method == "COBYLA" else cobyqa | {"final_tr_radius": 1e-10}
    minimize(lambda w: tried.append(w.copy()) or objective(np.maximum(w, 0)), space, method, **options)
    return [float(objective(w)) for w in space.from_unit(space.to_unit(np.array(tried[:BUDGET])))]


def measure(name, seed):
    """For each solver, its last gap and the evaluations that solved it."""
    objective, space = problem(name, seed)
    best = minimize(lambda w: objective(np.maximum(w, 0)), space, "SLSQP", ftol=1e-15, maxiter=1000)
    found = []
    for values in ours(name, seed, SOURCE), peer(name, seed, "COBYLA"), peer(name, seed, "COBYQA"):
        gaps = (np.minimum.accumulate(values) - best.fun) / (objective(EQUAL) - best.fun)
        found += [max(gaps[-1], 1e-10), np.append(np.flatnonzero(gaps <= SOLVED), np.inf)[0] + 1]
    return found


def summary(name, runs):
    cells = []
    for gaps, needed in zip(runs[:, ::2].T, np.median(runs[:, 1::2], axis=0), strict=True):
        count = f"{needed:.0f}" if needed < np.inf else "more"
        cells.append(f"{geometric_mean(gaps):.0e}; {np.count_nonzero(gaps <= SOLVED)} of {len(gaps)}; {count}")
    return [name, *cells]


def write(found):
    solved = tables(found)[0].loc["All", "auto"].split("; ")[1]
    publish(
        "simulation.mixtures",
        "Mixtures",
        f"{PARTS} shares sum to 1, and a run has {BUDGET} evaluations. The gap is the distance to the optimum's value, "
        "as a share of that of equal shares, and at least 1e-10. Each cell has the geometric mean of the gaps on "
        f"{len(SEEDS)} instances, how many were solved to {SOLVED:.0e}, and the median of the evaluations that this "
        "took. The peers start at equal shares. They also evaluate points that are no mixture, each of which is "
        "credited with the value of the nearest mixture. We evaluate only mixtures.",
        found,
        headlines=[headline(f"Solved to {SOLVED:.0e} in {BUDGET}", solved, at_least=len(PROBLEMS) * len(SEEDS))],
        packages=["scipy"],
    )


if __name__ == "__main__":
    runs = np.array([[measure(name, seed) for seed in SEEDS] for name in PROBLEMS])
    rows = [*map(summary, PROBLEMS, runs), summary("All", np.vstack(runs))]
    write(table(["Mixture", "auto", "COBYLA", "COBYQA"], rows))
