"""The plots of the default method's page."""

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from benchmarks.report import PAGES


def _saved(figure, name, caption):
    figure.savefig(PAGES / f"{name}.png", dpi=90, metadata={"Software": None})
    return f"![{caption}]({name}.png)"


def ratios(contests):
    figure = Figure((8.5, 1.2 + 0.27 * len(contests)), layout="constrained")
    axes, places = figure.subplots(), range(len(contests))
    for place, contest in enumerate(contests):
        others = contest.ratios().to_numpy()[1:]
        axes.plot(others, [place] * len(others), "o", color="0.8", label=None if place else "other peers")
    axes.plot([each.ratios().iloc[0] for each in contests], places, "o", color="tab:blue", label="the best peer")
    axes.plot([each.target for each in contests], places, "|", color="tab:red", markersize=12, label="target")
    axes.axvspan(1, 10, color="tab:red", alpha=0.08)
    axes.set(xscale="log", xlim=(None, 10), xlabel="our error over a peer's; in the shade we lose")
    axes.set_yticks(places, map(str, contests))
    axes.invert_yaxis()
    axes.grid(axis="y", alpha=0.3)
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    return _saved(figure, "auto-ratios", "Our error over each peer's, by suite")


def by_function(contests):
    cells = np.full((len(contests), max(len(each.functions) for each in contests)), np.nan)
    for row, contest in zip(cells, contests, strict=True):
        row[: len(contest.functions)] = contest.by_function
    figure = Figure((10, 1.2 + 0.27 * len(contests)), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(cells, norm=LogNorm(0.01, 100), cmap="RdBu_r", aspect="auto")
    axes.set_xticks(range(cells.shape[1]), range(1, cells.shape[1] + 1))
    axes.set_yticks(range(len(contests)), map(str, contests))
    axes.set(xlabel="function", facecolor="0.8")
    figure.colorbar(image, extend="both", label="our error over the best peer's on that function")
    return _saved(figure, "auto-functions", "Wins in blue and losses in red, by function")
