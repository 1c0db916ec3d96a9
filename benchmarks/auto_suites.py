"""The default method beside the peers in other dimensions, with integers, with noise and in parallel."""

from benchmarks import charts, problems
from benchmarks.auto import part, peers, rank_points
from benchmarks.bbob import SOURCE, remember
from benchmarks.contests import KEPT_ASIDE, OTHERS, PARALLEL
from benchmarks.landscapes import NOISY, TEXTBOOK
from benchmarks.report import geometric_mean, publish, table
from hone_ray import optimize

CONTESTS = [*OTHERS, *KEPT_ASIDE, *PARALLEL]


def losses():
    rows = []
    for each in CONTESTS:
        worst = each.by_function[each.by_function > 3].sort_values(ascending=False)
        rows += [[str(each), ", ".join(f"f{f} ({ratio:.2g})" for f, ratio in worst.items())]] * bool(len(worst))
    return table(["Suite", "Functions on which some peer has under a third of our error (ratio)"], rows)


@remember
def best_error(method, make, budget, seed, precision, source):
    case = make(seed)
    settings = {"max_evaluations": budget or 10 * len(case.space), "threshold": case.optimum + precision, "seed": seed}
    result = optimize(case.objective, case.space, method=method, progress=False, **settings)
    return max(result.best_value - case.optimum, precision)


def conditional():
    def error(method, budget):
        makers = problems.CONDITIONAL.values()
        return geometric_mean([best_error(method, each, budget, s, 1e-8, SOURCE) for each in makers for s in range(5)])

    rows = [[b or "10 a parameter", error("auto", b), error("bayesian", b)] for b in (None, 1000, 5000)]
    return table(["Evaluations", "auto", "bayesian"], rows)


def vessel():
    precision = 1e-4 * problems.pressure_vessel().optimum
    return sum(best_error("auto", problems.pressure_vessel, 4000, s, precision, SOURCE) <= precision for s in range(50))


def main():
    publish(
        "auto_suites",
        "The default method on more suites",
        "The columns and the peers' settings are those of [the main suites](auto.md).",
        charts.ratios(CONTESTS),
        "## Other dimensions, integers and noise",
        "mixint and noisy are COCO's bbob-mixint and bbob-noisy. Under noise we set `noise=True`, and the error is "
        "that of the answer, without noise. A peer's answer is the point with its lowest value; PyBADS names its own, "
        "and pycma is given the better of that point and its last mean.",
        rank_points(OTHERS),
        "By COCO's own measure, which is the best point that was evaluated, whether the solver knew it or not:",
        part([each for each in OTHERS if each.functions == NOISY], measure="best_seen"),
        "## Functions kept aside",
        f"No default was tuned on these: {', '.join(TEXTBOOK)}. Each is shifted at random, and instance 2 is rotated.",
        rank_points(KEPT_ASIDE),
        "## In parallel",
        "BBOB with lognormal durations (σ = 0.5) on a simulated clock, with `repeatable=False`. All get the wall time "
        "in which busy workers spend the budget, and nobody is charged for CPU time. Optuna uses results as they "
        "arrive, pycma-parallel waits for each generation, and the peers named each run one search on every worker. "
        "In the first row the peers evaluate one point at a time, and so get eight times the wall time.",
        rank_points(PARALLEL),
        "## Conditions and constraints",
        "The error on four conditional problems, five seeds each. Target: no worse than our Bayesian method.",
        conditional(),
        f"The pressure vessel is solved to 0.01% in {vessel()} of 50 runs of 4,000 evaluations; the target is 95%.",
        "## Where we lose",
        "Here each function is held against whichever peer is best on it, which no single peer would be.",
        charts.by_function(CONTESTS),
        losses(),
        "## The peers",
        peers(CONTESTS),
        packages=["scipy", "cma", "pybads", "optuna", "ioh", "coco-experiment"],
    )


if __name__ == "__main__":
    main()
