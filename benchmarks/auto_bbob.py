"""The default method on the three BBOB suites, beside the best peers on each."""

import numpy as np

from benchmarks.bbob import FUNCTIONS, MULTIMODAL, SUITES, cpu_ms, errors, score
from benchmarks.problems import pressure_vessel
from benchmarks.report import publish, table
from hone_ray import optimize

SEEDS = (0, 1, 2)
PEERS = {
    "small": ["cobyqa", "pycma-lq"],
    "medium": ["pycma-lq", "pycma-bipop"],
    "large": ["pycma-lq", "pycma-bipop"],
}
TARGETS = {"small": (0.15, 20), "medium": (0.25, 5), "large": (0.5, 1)}  # share of the error, ms of CPU


def peer_runs(suite, peer):
    """A seed of lq-CMA-ES on the large suite takes longer than all of ours together, so it gets one."""
    return errors(peer, suite, SEEDS[:1] if (suite, peer) == ("large", "pycma-lq") else SEEDS)


def compare(ours, peers, functions):
    best = min(peers, key=lambda peer: score(peers[peer], functions))
    return (
        score(ours, functions),
        best,
        score(peers[best], functions),
        score(ours, functions) / score(peers[best], functions),
    )


def vessel_runs():
    case = pressure_vessel()
    settings = {"max_evaluations": 4000, "threshold": 1.0001 * case.optimum, "progress": False}
    return [optimize(case.objective, case.space, seed=seed, **settings).stop_reason for seed in range(50)]


def main():
    whole, multimodal, by_function, tallies = [], [], [[function] for function in FUNCTIONS], []
    for suite in SUITES:
        ours, peers = errors("auto", suite, SEEDS), {peer: peer_runs(suite, peer) for peer in PEERS[suite]}
        whole.append([suite, *compare(ours, peers, FUNCTIONS), TARGETS[suite][0], cpu_ms(ours), TARGETS[suite][1]])
        multimodal.append([suite, *compare(ours, peers, MULTIMODAL)])
        ratios = np.array([compare(ours, peers, [function])[3] for function in FUNCTIONS])
        tallies.append(f"{suite} {(ratios < 0.8).sum()} won, {(ratios > 1.25).sum()} lost")
        for row, ratio in zip(by_function, ratios.tolist(), strict=True):
            row.append(ratio)
    parallel = score(errors("auto", "small", SEEDS, in_flight=8))
    publish(
        "auto_bbob",
        "The default method on BBOB",
        "The geometric mean of the errors, floored at 1e-8, over the 24 functions, instances 1 to 3 and three seeds "
        "(one for lq-CMA-ES on the large suite). Small is 5 dimensions and 100 evaluations; medium 10 and 1,000; "
        "large 10 and 10,000. Tuning used instances 4 and up. The peers are COBYQA, and pycma's lq-CMA-ES and BIPOP. "
        "They start uniformly in [-4, 4]; we start at or near the middle of the box, which helps on some functions.",
        table(["Suite", "auto", "Best peer", "Its error", "Ratio", "Target", "CPU ms each", "Target"], whole),
        "The multimodal functions, 15 to 24, alone:",
        table(["Suite", "auto", "Best peer", "Its error", "Ratio"], multimodal),
        f"With 8 evaluations in flight on the small suite the error is {parallel:.3g}, which is "
        f"{parallel / whole[0][3]:.2g} of the best peer's one at a time; the target is 0.5.",
        f"The pressure vessel is solved to 0.01% in {vessel_runs().count('threshold')} of 50 runs of 4,000 "
        "evaluations; the target is 95%.",
        "## By function",
        f"Our error over that of the best peer on each function. Counting 0.8 to 1.25 as a tie: {'; '.join(tallies)}.",
        table(["Function", *SUITES], by_function),
        packages=["scipy", "cma", "ioh"],
    )


if __name__ == "__main__":
    main()
