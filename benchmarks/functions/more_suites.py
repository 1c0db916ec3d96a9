"""The default method beside the peers in other dimensions, with integers, with noise and in parallel."""

from benchmarks.functions.contests import Contest, standings
from benchmarks.functions.landscapes import MIXED, NOISY
from benchmarks.harness.pages import headline, number, publish, tables

_CHEAP = "pycma-bipop dual-annealing"
_LOCAL = f"cobyqa pycma-lq {_CHEAP}"
CONTESTS = [
    Contest("BBOB", 2, 40, f"{_LOCAL} optuna-tpe", "pybads optuna-gp"),
    Contest("BBOB", 20, 400, one=_LOCAL),
    Contest("BBOB", 40, 4000, one=_CHEAP),
    Contest("mixint", 5, 100, f"{_LOCAL} pycma-integer optuna-tpe", "optuna-gp", MIXED),
    Contest("mixint", 10, 1000, f"pycma-integer {_CHEAP}", "pycma-lq optuna-tpe", MIXED),
    Contest("noisy", 5, 100, f"{_LOCAL} optuna-tpe", "pybads optuna-gp", NOISY),
    Contest("noisy", 5, 1000, _CHEAP, "pycma-lq optuna-tpe", NOISY),
    Contest("8 in flight", 5, 100, "pycma-parallel pycma-lq-each cobyqa-each", "optuna-tpe optuna-gp", in_flight=8),
    Contest("32 in flight", 10, 1000, "pycma-parallel", "pycma-lq-each cobyqa-each optuna-cmaes", in_flight=32),
]


def write(found):
    publish(
        "functions.more_suites",
        "Other dimensions, integers, noise and parallel runs",
        "mixint and noisy are COCO's bbob-mixint and bbob-noisy. A peer that knows no integers has its points rounded. "
        "Under noise we set `noise=True`, and the error is that of the solver's answer, without noise. Parallel runs "
        "are of BBOB, with lognormal durations (σ = 0.5) on a simulated clock; the peers named -each run one search on "
        "every worker. The peers are of scipy, pycma, Optuna and PyBADS, and none of them starts in the middle.",
        found,
        headlines=[headline("Ratio: the worst suite", max(tables(found)[0].Ratio, key=number), 1)],
        packages=["scipy", "cma", "pybads", "optuna", "ioh", "coco-experiment"],
    )


if __name__ == "__main__":
    write(standings(CONTESTS))
