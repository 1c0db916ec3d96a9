"""What each feature costs at its usual size and at ten times that, through each interface and beside Optuna."""

import gc
import io
import logging
import multiprocessing
import resource
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import matplotlib
import optuna.visualization.matplotlib as optuna_plots
from matplotlib import pyplot
from optuna.importance import get_param_importances
from threadpoolctl import threadpool_limits

from benchmarks.harness.pages import publish, table
from benchmarks.speed import scaling_cases as cases
from benchmarks.speed.scaling_cases import Missing, corner, objectives, plain
from hone_ray import Result
from hone_ray.executors.ray.embedded import embedded
from hone_ray.results import report

BUDGET, SHORT = 100, 10  # evaluations, where their number is not what grows: inline, and through each interface
AHEAD = 2  # the target, as Optuna's time over ours
START = {f"x{i}": 0.0 for i in range(6)}

# A feature's case for a size, and its usual size, which with None is the budget.
EVERYWHERE = {
    "Ranges": (cases.ranges, 200),
    "Choices of one parameter": (cases.choices, 1000),
    "Branches of 4 ranges": (cases.branches, 5),
    "Odds against an expression constraint": (corner, 1000),
    "Odds against a function constraint": (partial(corner, function=True), 1000),
    "Reports to a pruner": (cases.reports, 30),
    "Rows of history": (lambda n: plain(history=n), 1000),
    "Evaluations with noise": (lambda n: plain(noise=True, max_evaluations=n), None),
    "Evaluations of 2 objectives": (lambda n: objectives(2, max_evaluations=n), None),
    "Evaluations with a checkpoint": (lambda n: plain(checkpoint=True, max_evaluations=n), None),
    "Evaluations with a bucket in memory": (lambda n: plain(checkpoint="bucket", max_evaluations=n), None),
    "Evaluations with TensorBoard": (lambda n: plain(checkpoint=True, track="tensorboard", max_evaluations=n), None),
    "Files of each evaluation": (cases.files, 10),
    "Lines that each evaluation prints": (cases.lines, 1000),
    "Steps of trainings that pause": (cases.pauses, 30),
    "Rows of a related run": (lambda n: plain(related=n), 100),
    "Shares of a mixture": (cases.mixture, 5),
    "Residuals": (cases.residuals, 100),
}
TIMEOUT = {"Evaluations with a timeout": (lambda n: plain(timeout=60, max_evaluations=n), None)}
INLINE = {
    "Parameters, half of them choices": (cases.mixed, 200),
    "Odds against a constraint, from a starting point": (partial(corner, initial_points=START), 10**8),
    "Constraints, and as many ranges": (cases.chain, 20),
    "Objectives": (objectives, 2),
    "Evaluations of a long run": (lambda n: plain(max_evaluations=n), 10_000),
    "Evaluations of 3 objectives": (lambda n: objectives(3, max_evaluations=n), 10_000),
}
OTHER_METHODS = ("random", "cmaes", "acmes", "genetic", "tempering")
EXECUTORS = ("inline", "processes", "ray")
WAYS = {
    **{f"`optimize`, {each}": (cases.by_optimize, each) for each in EXECUTORS},
    "ask and tell": (cases.by_hand, None),
    **{f"`HoneSearchCV`, {each}": (cases.by_search_cv, each) for each in EXECUTORS},
    **{f"`hone-ray run`, {each}": (cases.by_command, each) for each in EXECUTORS},
}


def open_ended(rows):
    return plain(max_evaluations=None, max_time=3600, callback=lambda result: result.evaluations >= rows)


def measured(work):
    """CPU seconds, the rise of peak memory in MB, and what `work` returns, in a process of its own."""
    global _work
    _work = work
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(_measure).result()


def _measure():
    before, began = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    value = _work()
    seconds, peak = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, (peak - before) >> 10, value if isinstance(value, float) else 0.0


def at_both_sizes(make, size, budget, run, **settings):
    """What `run` gives for the case at its size and at ten times that, or None if it lacks the feature."""
    found = []
    for n in size or budget, 10 * (size or budget):
        with tempfile.TemporaryDirectory() as folder:
            try:
                found.append(run(make(n).prepare(budget, folder, **settings)))
            except Missing:
                return None
    return found


def row(name, size, ours, theirs=None):
    """`ours` and `theirs` hold what `measured` gave at both sizes."""
    (small, _, _), (large, memory, _) = ours
    cells = [name, f"{size:,} → {10 * size:,}", small, large, f"×{large / small:.1f}", memory]
    if not theirs:
        return cells
    totals = [seconds + rest for seconds, _, rest in theirs]
    ratios = [total / mine for total, mine in zip(totals, (small, large), strict=True)]
    shown = [f"{'≥ ' * bool(rest)}{_short(total)}" for total, (_, _, rest) in zip(totals, theirs, strict=True)]
    return [*cells, *shown, ", ".join(_short(r) if r >= AHEAD else f"**{r:.3g}**" for r in ratios)]


def _short(number):
    return f"{number:,.0f}" if number >= 10 else f"{number:.2g}"


def compared(rows):
    header = ["What grows", "Size", "Usual, s", "Tenfold, s", "Growth", "MB", "Optuna, s", "Tenfold, s", "Ratios"]
    rows = list(rows)
    width = max(map(len, rows))
    return table(header[:width], [row + [""] * (width - len(row)) for row in rows])


def searching(name, make, size, budget=BUDGET, peer=False, **settings):
    ours = at_both_sizes(make, size, budget, lambda case: measured(partial(cases.by_optimize, case)), **settings)
    theirs = peer and at_both_sizes(make, size, budget, lambda case: measured(partial(cases.by_optuna, case)))
    return row(name, size or budget, ours, theirs)


def default_method():
    for name, feature in (EVERYWHERE | INLINE).items():
        yield searching(name, *feature, peer=True)
    yield searching("Evaluations with only `max_time`", open_ended, 1000)


def other_methods():
    for method in OTHER_METHODS:
        for name in "Ranges", "Odds against a function constraint":
            yield searching(f"`{method}`: {name.lower()}", *EVERYWHERE[name], 3 * BUDGET, method=method)
    yield searching("`bayesian`: rows of history", *EVERYWHERE["Rows of history"], method="bayesian")


def drawn(plot, *arguments):
    plot(*arguments)
    pyplot.savefig(io.BytesIO())


def looks(case, rows, peer):
    """For each thing that a user does with a stored run: its measurement, and that of Optuna's like."""
    result = cases.sampled(case, rows, checkpoint=case.settings["checkpoint"])
    study, pair = peer and cases.optuna_study(case, Result.load(case.settings["checkpoint"])), ["x0", "x1"]
    works = {
        "Loading": (partial(Result.load, case.settings["checkpoint"]), lambda: cases.optuna_study(case).trials),
        "`df`": (lambda: result.df, lambda: study.trials_dataframe()),
        "`importance`": (result.importance, partial(get_param_importances, study)),
        "Report": (partial(report.page, result, "run"), None),
    }
    if len(result.objectives) > 1:
        works["`front`"] = lambda: result.front, None
        works["`hypervolume`"] = partial(result.hypervolume, [9] * len(result.objectives)), None
    if peer:
        for name, theirs, ours in (
            ("history", [optuna_plots.plot_optimization_history, study], []),
            ("slices", [optuna_plots.plot_slice, study], []),
            ("parallel", [optuna_plots.plot_parallel_coordinate, study], []),
            ("contour", [optuna_plots.plot_contour, study, pair], pair),
        ):
            works[f"`plot.{name}`"] = partial(drawn, getattr(result.plot, name), *ours), partial(drawn, *theirs)
    return {name: (measured(ours), peer and theirs and measured(theirs)) for name, (ours, theirs) in works.items()}


def results():
    for what, make, size, peer in (
        ("rows of 5 ranges", lambda n: plain(max_evaluations=n), 1000, True),
        ("ranges, of 1,000 rows", cases.ranges, 200, False),
        ("rows of 6 objectives", lambda n: objectives(6, max_evaluations=n), 10_000, False),
    ):
        look = lambda case: looks(case, case.settings["max_evaluations"], peer)  # noqa: B023, E731
        small, large = at_both_sizes(make, size, 1000, look, checkpoint=True)
        for name in small:
            ours, theirs = zip(small[name], large[name], strict=True)
            yield row(f"{name}: {what}", size, ours, all(theirs) and theirs)


def interfaces():
    def seconds(way, executor, case):
        began = time.perf_counter()
        assert way(case, executor).evaluations == case.settings["max_evaluations"]
        return time.perf_counter() - began

    for way in WAYS.values():  # the first call pays for imports, and starts Ray's workers
        with tempfile.TemporaryDirectory() as folder:
            seconds(*way, plain().prepare(4, folder))
    for name, (make, size) in (EVERYWHERE | TIMEOUT).items():
        times = [at_both_sizes(make, size, SHORT, partial(seconds, *way)) for way in WAYS.values()]
        yield [f"{name}, {size or SHORT:,}", *(" → ".join(map(_short, each or [])) for each in times)]


def warm_up():
    """Imports are not what we measure."""
    matplotlib.use("agg")
    warnings.simplefilter("ignore")
    logging.getLogger("hone_ray").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        cases.by_optimize(plain(checkpoint="bucket", track="tensorboard").prepare(2, folder))
        case = objectives(2).prepare(SHORT, folder)
        report.page(cases.by_optimize(case), "run")
        cases.by_optuna(case)
    gc.freeze()  # or each forked process would copy the libraries' objects as it collects


def main():
    warm_up()
    with threadpool_limits(1):
        inline = [compared(rows()) for rows in (default_method, other_methods, results)]
    with embedded(num_cpus=cases.WORKERS, log_to_driver=False):
        matrix = table(["What grows, from", *WAYS], interfaces())
    publish(
        "speed.scaling",
        "Each feature at its usual size and at ten times that",
        "The objectives cost next to nothing, so all the time is the framework's. Each figure is one run. The targets: "
        f"nothing grows faster than its job, which is about ×10, and Optuna takes at least {AHEAD} times as long. The "
        "ratios are its time over ours at the two sizes. **Bold ones miss the target; below 1 we lose.**",
        f"### The default method\n\nCPU seconds of an inline run, of {BUDGET} evaluations unless their number is what "
        "grows. MB is the rise of peak memory at the larger size. The default leaves more and more evaluations to "
        "cheap searches if its models stop paying, so a long run costs less for each.",
        "Optuna has its defaults, and a journal file for the checkpoint. It has no constraints that are never broken. "
        f"It gets {cases.PEER_SECONDS} s after its random trials; ≥ marks a run whose other trials are counted at the "
        "pace it had by then. We lose on small budgets, where a Gaussian process costs more than Optuna's default "
        "sampler, TPE, and [finds better points](tuning.md).",
        inline[0],
        f"### Other methods\n\nAs above, with {3 * BUDGET} evaluations; {BUDGET} for `bayesian`.",
        inline[1],
        "### Results\n\nCPU seconds on a random search. A plot includes saving it as PNG; Optuna's are its matplotlib "
        "ones. Optuna loads a journal file, and uses its default importance.",
        inline[2],
        f"### Interfaces and executors\n\nWall seconds at both sizes, of {SHORT} evaluations unless their number is "
        f"what grows, with {cases.WORKERS} workers unless inline. Ray is already up; local processes start with each "
        "run. The command runs in this process ([its start-up](#the-command-line-and-plots) is apart), and "
        "always keeps a checkpoint. A cell is empty where the combination does not exist.",
        matrix,
        packages=["optuna", "ray", "scikit-learn"],
    )


if __name__ == "__main__":
    main()
