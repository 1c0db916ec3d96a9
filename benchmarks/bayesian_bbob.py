"""The Bayesian method on the small BBOB suite, with 1, 8 and 32 evaluations in flight."""

from benchmarks import bbob
from benchmarks.landscapes import BBOB, MULTIMODAL
from benchmarks.report import publish, table

OPTUNA = ["optuna-gp", "optuna-tpe"]


def main():
    ours = {k: bbob.errors("bayesian", "small", seeds=(0, 1) if k == 1 else (0,), in_flight=k) for k in (1, 8, 32)}
    alone = {"bayesian": ours[1]} | {peer: bbob.errors(peer, "small") for peer in ["cobyqa", "pycma-lq", *OPTUNA]}
    parallel = []
    for k, runs in ours.items():
        peers = [bbob.score(bbob.errors(peer, "small", instances=(1,), in_flight=k)) for peer in OPTUNA]
        first = bbob.score(runs[runs.instance == 1])
        parallel.append([k, bbob.score(runs), first, *peers, first / min(peers)])
    publish(
        "bayesian_bbob",
        "Bayesian optimization on BBOB",
        "The 24 functions in 5 dimensions, instances 1 to 3, 100 evaluations. The error is the geometric mean of the "
        "best value minus the optimum, floored at 1e-8. One at a time, we run two seeds; all else runs one. Seeds "
        "alone move an error by a factor of up to 2.",
        "## One at a time\n\nTarget: at most half the best peer's error, at under half the CPU time of Optuna's GP "
        "sampler.",
        table(
            ["Solver", "Error", "Multimodal (15 to 24)", "CPU ms an evaluation"],
            [[name, bbob.score(r), bbob.score(r, MULTIMODAL), bbob.cpu_ms(r)] for name, r in alone.items()],
        ),
        "## In parallel\n\nDurations are lognormal, and results are used as they arrive. Optuna runs instance 1 only, "
        "so the ratio is for that instance. Target, with 8 in flight: a ratio of at most 0.25.",
        table(["In flight", "bayesian", "bayesian, instance 1", *OPTUNA, "Ratio to the better"], parallel),
        "## By function, one at a time",
        table(["Function", *alone], [[f, *(bbob.score(r, [f]) for r in alone.values())] for f in BBOB]),
        packages=("optuna", "cma", "scipy"),
    )


if __name__ == "__main__":
    main()
