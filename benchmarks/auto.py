"""The default method beside the peers on the three main suites of BBOB."""

import numpy as np
import scipy

from benchmarks.bbob import cpu_ms, score
from benchmarks.contests import MAIN
from benchmarks.landscapes import MULTIMODAL, ROTATED
from benchmarks.problems import rastrigin
from benchmarks.report import geometric_mean, publish, table
from hone_ray import RangeParameter, optimize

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


def peers(contests):
    rows = [
        [str(each), ", ".join(f"{p} {score(runs):.2g} ({each.peers[p]})" for p, runs in each.theirs.items())]
        for each in contests
        if not each.peers_in_flight
    ]
    return table(["Suite", "Each peer's error (runs of each function)"], rows)


def turned():
    def error(angle, seed):
        rng, space = np.random.default_rng(100 + seed), [RangeParameter(f"x{i}", -5, 5) for i in range(10)]
        spin, centre = np.triu(rng.normal(size=(10, 10)), 1), rng.uniform(-3, 3, 10)
        turn = scipy.linalg.expm(angle * (spin - spin.T) / np.linalg.norm(spin - spin.T, 2))

        def objective(**params):
            return rastrigin(turn @ (list(params.values()) - centre))

        return optimize(objective, space, max_evaluations=1000, seed=seed, progress=False).best_value

    angles = [0, 0.01, 0.05, 1]
    return table(["Radians", *angles], [["Error", *(np.median([error(a, s) for s in range(5)]) for a in angles)]])


def main():
    publish(
        "auto",
        "The default method on BBOB",
        "A suite is named with its dimension and its budget. Its error is the geometric mean, over functions and runs, "
        "of the best value less the optimum, floored at 1e-8. The ratio is our error over the best peer's, on the "
        "instances that it ran; another seed can move it by a factor of 2. Functions are won or lost against "
        "that peer, with ratios of 0.8 to 1.25 as ties. The last column is the ratio without the three functions on "
        "which we gain most.",
        "The 24 BBOB functions. The targets for CPU time are 20, 5 and 1 ms for each evaluation.",
        rank_points(MAIN),
        "The rotated functions alone, which are all but 1 to 5, 8 and 20:",
        part(MAIN, functions=ROTATED),
        "The multimodal functions, 15 to 24, alone:",
        part(MAIN, functions=MULTIMODAL),
        "## Nearly separable functions",
        "The search along each axis solves a sum of rugged terms, but only while the terms hardly interact. This is "
        "the median error of 5 seeds on a shifted 10-D Rastrigin function after 1,000 evaluations, by the angle "
        "through which it is turned.",
        turned(),
        "## The peers",
        "One run is instance 1, three are instances 1 to 3, and nine are those with three seeds. We run as many as the "
        "peer with the most. Slow peers get fewer runs, and sit out the longer suites. Our defaults were tuned on "
        "instances 4 and up. The peers keep their defaults, except that local ones restart, from a uniform point of "
        "[-4, 4] with a step of 2. We start at or near the middle of the box, which helps on some functions, such as "
        "9 and 19, so the peers named -middle make their first start there too. "
        "A peer that knows no integers has its points rounded.",
        peers(MAIN),
        packages=["scipy", "cma", "ioh"],
    )


if __name__ == "__main__":
    main()
