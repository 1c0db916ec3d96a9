"""How long the command line, the plots and CommandObjective take."""

import io
import math
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness.pages import publish, table
from hone_ray import ChoiceParameter, CommandObjective, EvaluationFailed, RangeParameter, SearchSpace, optimize

KIND, RATE = ChoiceParameter("kind", ["a", "b", "c"]), RangeParameter("rate", 1e-6, 1, log=True)
SPACE = SearchSpace([KIND, RATE, *(RangeParameter(f"x{i}", -5, 5) for i in range(8))], conditions=[KIND["a"] >> RATE])


def objective(kind, x0, x1, x2, rate=1e-3, **_):
    if x2 > 4.9:
        raise EvaluationFailed("it diverged")
    return {"value": 3 * x0**2 + x1**2 + 10 * (kind == "b") + (math.log10(rate) + 2) ** 2, "size": x0 * x1}


def run(rows, **options):
    return optimize(objective, SPACE, method="random", max_evaluations=rows, seed=0, progress=False, **options)


def seconds(function):
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def commands(folder, rows, repeats):
    # A block of slow evaluations holds one row, which is the most work for a reader. The callback forces that.
    run(rows, checkpoint=folder / "blocks")
    run(rows, checkpoint=folder / "single", callback=lambda _: False)

    def timed(*arguments):
        command = [sys.executable, "-m", "hone_ray.cli", *arguments]
        options = {"cwd": folder, "check": True, "stdout": subprocess.DEVNULL}
        return statistics.median(seconds(lambda: subprocess.run(command, **options)) for _ in range(repeats))

    for name, arguments, target in ("status", [], "under 1"), ("report", [], "under 10"), ("export", ["-oa.csv"], ""):
        yield f"`{name}`", timed(name, "blocks", *arguments), timed(name, "single", *arguments), target


def overheads(folder, calls):
    (folder / "deck").write_text("{x}\n")
    cases = {
        "arguments only": CommandObjective(["echo", "{x}"]),
        "a template in `{scratch}`": CommandObjective(["cat", "{scratch}/in"], {"in": folder / "deck"}),
    }

    def bare():
        subprocess.run(["echo", "0.5"], capture_output=True, check=True)

    for name, command in cases.items():
        pairs = [(seconds(bare), seconds(lambda: command(x=0.5))) for _ in range(calls)]  # noqa: B023
        plain, ours = (1e3 * statistics.median(column) for column in zip(*pairs, strict=True))
        yield name, plain, ours, ours - plain, "under 2"


def plots(rows):
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    run(50).importance()  # imports are not what we measure
    plot = run(rows).plot
    for name, arguments in {
        **dict.fromkeys(["history", "importance", "slices", "parallel", "timeline"], ()),
        "contour": ("x0", "rate"),
    }.items():
        began = time.perf_counter()
        getattr(plot, name)(*arguments)
        pyplot.savefig(io.BytesIO())
        yield f"`{name}`", time.perf_counter() - began
        pyplot.close()


def measure(rows=100_000, plotted=1_000_000, repeats=3, calls=500):
    with tempfile.TemporaryDirectory() as name:
        return [
            f"Seconds for the whole command on {rows:,} evaluations of 10 parameters, as the median of {repeats}. "
            "Fast evaluations reach the journal in blocks; slow ones get a record each, which takes longer to read.",
            table(["Command", "Rows in blocks", "A record a row", "Target"], commands(Path(name), rows, repeats)),
            f"Milliseconds to start a program that ends at once and read its output, as the median of {calls} calls.",
            table(["Case", "`subprocess.run`", "`CommandObjective`", "Added", "Target"], overheads(Path(name), calls)),
            f"Seconds to draw a plot of {plotted:,} evaluations and save it as PNG.",
            table(["Plot", "Seconds"], plots(plotted)),
        ]


def main():
    publish("speed.command_line", "The command line and plots", *measure(), packages=["matplotlib"])


if __name__ == "__main__":
    main()
