"""Draws the README's plot from the tables of two benchmarks: python -m docs.images.regret"""

from pathlib import Path

from matplotlib import pyplot

from benchmarks.harness.pages import number, section, tables

FOLDER = Path(__file__).parent
LINES = {  # the tables' names, with a label and a colour for each
    "auto": ("hone_ray", "#D55E00"),
    "optuna-gp": ("Optuna's GP", "#0072B2"),
    "optuna-tpe": ("Optuna's TPE", "#56B4E9"),
    "optuna-tpe halving": ("TPE with successive halving", "#009E73"),
    "uniform": ("Random search", "#999999"),
}


def draw(ax, table, title, unit):
    table = table[table.index.str.isdigit()].rename(index=int)
    for name, (label, colour) in LINES.items():
        if name in table:
            ax.loglog(table[name].map(number), "o-", label=label, color=colour, linewidth=3 if name == "auto" else 1.5)
    ax.set_xticks(table.index, table.index)
    ax.set_yticks(ticks := [0.01, 0.03, 0.1, 0.3], ticks)
    ax.minorticks_off()
    ax.set(title=title, xlabel=unit, ylabel="regret (lower is better)")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False, loc="lower left")


figure, (left, right) = pyplot.subplots(1, 2, figsize=(10, 3.4), layout="constrained")
draw(left, tables(section("tuning.default"))[0], "Tuning tasks, by evaluations", "evaluations")
draw(
    right,
    tables(section("compute.curves"))[0].T,
    "Trainings that can stop early, by compute",
    "budget, in full trainings",
)
figure.savefig(FOLDER / "regret.png", dpi=100)
