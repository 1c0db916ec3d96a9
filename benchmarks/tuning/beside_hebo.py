"""The default method beside HEBO, which pins old versions and so needs an environment of its own."""

from benchmarks.harness.pages import headline, publish, tables
from benchmarks.tuning import yahpo
from benchmarks.tuning.default import ONE, RATIO, comparison, measure

HEBO = {"hebo": (1, 50)}


def write(regrets):
    publish(
        "tuning.beside_hebo",
        "Beside HEBO",
        "HEBO takes about a second for a proposal, so it has one seed, 50 evaluations and only the 16 tasks of YAHPO "
        "Gym. It has no conditions, and searches every parameter. A seed opens all tasks of a family with the same "
        "points, so the intervals understate the luck of a solver with one seed.",
        regrets,
        headlines=[headline("Regret over the best peer's, HEBO included", tables(regrets)[0][RATIO].iloc[-1], 0.7)],
        packages=["optuna", "onnxruntime"],
    )


if __name__ == "__main__":
    try:
        write(comparison(measure(yahpo.tasks(), (1, ONE | HEBO))))
    except ImportError as error:
        print(f"The section on HEBO stays as it is: {error}. See benchmarks/README.md.")
