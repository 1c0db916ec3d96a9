"""Whether a gain in validation loss holds on rows that the search never saw."""

import numpy as np
import pandas as pd

from benchmarks.harness.pages import headline, publish, table
from benchmarks.harness.statistics import difference
from benchmarks.tuning import fits
from benchmarks.tuning.tuners import run, test_loss, uniform

PEERS, MOMENTS = ["optuna-gp", "optuna-tpe"], [10, 25, 50]


def measure():
    """A row for each solver, split of a task's data and moment, with both losses in the task's unit of regret."""
    rows = []
    for name, task in fits.KEPT_ASIDE.items():
        unit = uniform(name, task).median() - uniform(name, task).min()
        for split, each in fits.redrawn(name, task).items():
            for solver in "auto", *PEERS:
                found = run(solver, split, each, each.draw, MOMENTS[-1])
                for n in MOMENTS:
                    best = found.loc[found.loss[:n].idxmin()]
                    rows.append((solver, split, n, *np.array([best.loss, test_loss(split, each, best.params)]) / unit))
    return pd.DataFrame(rows, columns=["solver", "split", "n", "validation", "test"])


def main():
    runs = measure()
    losses, rows, headlines = runs.pivot(index=["n", "split"], columns="solver"), [], []
    for peer in PEERS:
        gaps = losses.xs("auto", axis=1, level=1) - losses.xs(peer, axis=1, level=1)
        groups = [*gaps.groupby("n"), ("mean", gaps.groupby("split").mean())]
        rows += [[peer, n, difference(each.validation), difference(each.test)] for n, each in groups]
        headlines.append(headline(f"Test loss, ours less {peer}'s", rows[-1][-1], 0))
    publish(
        "tuning.holdout",
        "On a test split",
        "The real fits, one evaluation at a time. The point with the best validation loss so far is scored on rows "
        f"that the search never saw. Each task's rows are split in five ways, which gives {runs.split.nunique()} runs "
        "of each solver. A loss is in units of the gap between the median and the best of 100 uniform points, and "
        "intervals are paired by split. Below zero, we are better; an interval that spans zero shows no gain.",
        table(["Peer", "Evaluations", "Validation loss, ours less theirs", "Test loss, ours less theirs"], rows),
        headlines=headlines,
        packages=["optuna", "scikit-learn", "lightgbm"],
    )


if __name__ == "__main__":
    main()
