"""The default method beside the peers."""

import numpy as np

from benchmarks import charts, problems
from benchmarks.bbob import SOURCE, cpu_ms, remember, score
from benchmarks.contests import KEPT_ASIDE, MAIN, OTHERS, PARALLEL
from benchmarks.landscapes import MULTIMODAL, NOISY, TEXTBOOK
from benchmarks.report import geometric_mean, publish, table
from hone_ray import optimize

CONTESTS = [*MAIN, *OTHERS, *KEPT_ASIDE, *PARALLEL]
TIE = 1.25


def rank_points(contests):
    rows = []
    for each in contests:
        ratios = each.ratios()
        peer = ratios.index[0]
        functions = np.sort([each.ratios([function])[peer] for function in each.functions])
        results = f"{(functions < 1 / TIE).sum()} : {(functions > TIE).sum()}"
        errors = [score(each.ours), cpu_ms(each.ours), peer, score(each.theirs[peer])]
        rows.append([str(each), *errors, ratios[peer], each.target, results, geometric_mean(functions[3:])])
    header = ["Suite", "auto", "CPU ms", "Best peer", "Its error", "Ratio", "Target", "Won : lost", "Less our best 3"]
    return table(header, rows)


def part(contests, **which):
    found = [(str(each), each.ratios(**which)) for each in contests]
    return table(["Suite", "Best peer", "Ratio"], [[name, ratios.index[0], ratios.iloc[0]] for name, ratios in found])


def losses():
    rows = []
    for each in CONTESTS:
        worst = each.by_function[each.by_function > 3].sort_values(ascending=False)
        rows += [[str(each), ", ".join(f"f{f} ({ratio:.2g})" for f, ratio in worst.items())]] * bool(len(worst))
    return table(["Suite", "Functions on which some peer has under a third of our error (ratio)"], rows)


def peers():
    rows = [
        [str(each), ", ".join(f"{p} {score(runs):.2g} ({each.peers[p]})" for p, runs in each.theirs.items())]
        for each in CONTESTS
        if not each.peers_in_flight
    ]
    return table(["Suite", "Each peer's error (runs of each function)"], rows)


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
        "auto",
        "The default method beside the peers",
        "A suite is named with its dimension and its budget. Its error is the geometric mean, over functions and runs, "
        "of the best value less the optimum, floored at 1e-8. The ratio is our error over the best peer's, on the "
        "instances that it ran; another seed can move it by a factor of 2. Functions are won or lost against "
        "that peer, with ratios of 0.8 to 1.25 as ties. The last column is the ratio without the three functions on "
        "which we gain most.",
        charts.ratios(CONTESTS),
        "## The three main suites",
        "The 24 BBOB functions, instances 1 to 3, three seeds. The targets for CPU time are 20, 5 and 1 ms for each "
        f"evaluation; Optuna's GP sampler takes {cpu_ms(MAIN[0].theirs['optuna-gp']):.0f} on the small suite.",
        rank_points(MAIN),
        "The multimodal functions, 15 to 24, alone:",
        part(MAIN, functions=MULTIMODAL),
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
        "One run is instance 1, three are instances 1 to 3, and nine are those with three seeds. We run as many as the "
        "peer with the most. Slow peers get fewer runs, and sit out the longer suites. Our defaults were tuned on "
        "instances 4 and up. The peers keep their defaults, except that local ones restart, from a uniform point of "
        "[-4, 4] with a step of 2. We start at or near the middle of the box, which helps on some functions, such as "
        "9 and 19. A peer that knows no integers has its points rounded.",
        peers(),
        packages=["scipy", "cma", "pybads", "optuna", "ioh", "coco-experiment"],
    )


if __name__ == "__main__":
    main()
