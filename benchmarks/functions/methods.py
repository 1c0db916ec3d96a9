"""The methods that a user picks by name, each beside a peer of its kind."""

from benchmarks.functions.runs import errors, score
from benchmarks.harness.pages import headline, number, publish, table, tables

PAIRS = [
    *(("cmaes", suite, "pycma-bipop") for suite in ("small", "medium", "large")),
    *(("acmes", suite, "pycma-lq") for suite in ("small", "medium")),
    ("acmes", "large", "pycma-bipop"),
    *((method, "large", "pymoo-ga") for method in ("genetic", "tempering")),
]
HEADER = ["Method", "Suite", "Error", "Peer", "Its error", "Ratio"]


def measure():
    for method, suite, peer in PAIRS:
        ours, theirs = score(errors(method, suite)), score(errors(peer, suite))
        yield method, suite, ours, peer, theirs, ours / theirs


def write(found):
    publish(
        "functions.methods",
        "Methods by name",
        "Each is beside a peer of its kind, on the three suites of BBOB. Our CMA-ES and ACM-ES start in the middle of "
        "the box, and pycma at a random point. They clip to the box, which solves the linear function 5 early.",
        found,
        headlines=[headline("Ratio: the worst method and suite", max(tables(found)[0].Ratio, key=number), 1)],
        packages=["cma", "pymoo", "ioh"],
    )


if __name__ == "__main__":
    write(table(HEADER, measure()))
