"""What an evaluation costs beyond the objective, beside the peers."""

import contextlib
import io
import logging
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

from benchmarks.harness.pages import headline, publish, table
from benchmarks.harness.studies import optuna_study
from benchmarks.harness.timing import rate
from hone_ray import RandomSearch, RangeParameter, optimize

NAMES = [f"x{i}" for i in range(10)]
SPACE = [RangeParameter(name, -5, 5) for name in NAMES]


def trivial(**params):
    return sum([value * value for value in params.values()])


def ours(n, objective=trivial, method="random", stored=False, **options):
    with tempfile.TemporaryDirectory() as folder:
        options |= {"checkpoint": folder if stored else None, "progress": False}
        return optimize(objective, SPACE, method=method, max_evaluations=n, **options)


def ours_by_hand(n):
    optimizer = RandomSearch(SPACE)
    for _ in range(n):
        (trial,) = optimizer.ask()
        optimizer.tell(trial, trivial(**trial.params))


def suggested(trial):
    return trivial(**{name: trial.suggest_float(name, -5, 5) for name in NAMES})


def rustuna(n):
    import rustuna

    rustuna.create_study(sampler=rustuna.samplers.RandomSampler()).optimize(suggested, n)


def optuna(n):
    optuna_study("RandomSampler", 0).optimize(suggested, n)


def of_row(row):
    return trivial(**dict(zip(NAMES, row.tolist())))  # noqa: B905 (as cheap as it can be)


def pycma(n):
    import cma

    while n > 0:
        strategy = cma.CMAEvolutionStrategy(np.ones(10), 2, {"bounds": [-5, 5], "verbose": -9})
        while n > 0 and not strategy.stop():
            rows = strategy.ask()
            strategy.tell(rows, list(map(of_row, rows)))
            n -= len(rows)


def cmaes(n):
    from cmaes import CMA

    while n > 0:
        strategy = CMA(np.ones(10), 2.0, bounds=np.tile([-5.0, 5.0], (10, 1)))
        while n > 0 and not strategy.should_stop():
            rows = [strategy.ask() for _ in range(strategy.population_size)]
            strategy.tell([(row, of_row(row)) for row in rows])
            n -= len(rows)


def process_pool(n):
    with ProcessPoolExecutor(2) as pool:
        list(pool.map(of_row, np.random.default_rng(0).uniform(-5, 5, (n, 10))))


def ray_tasks(n):
    import ray

    task = ray.remote(of_row)
    ray.get([task.remote(row) for row in np.random.default_rng(0).uniform(-5, 5, (n, 10))])


def ray_tune(n):
    from ray import tune

    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        tune.Tuner(
            lambda params: {"value": trivial(**params)},
            param_space={name: tune.uniform(-5, 5) for name in NAMES},
            tune_config=tune.TuneConfig(num_samples=n, max_concurrent_trials=2, reuse_actors=True),
            run_config=tune.RunConfig(storage_path=folder, verbose=0),
        ).fit()


def busy_share(seconds, executor, method):
    """From when both workers have begun to the last result."""
    df = ours(
        int(8 / seconds), lambda **p: time.sleep(seconds) or trivial(**p), method, True, executor=executor, workers=2
    ).df
    start = (df.start - df.start.min()).dt.total_seconds()
    began = start.groupby(df.worker).min().nsmallest(2).max()
    end = start + df.duration
    return float((end - start.clip(lower=began)).clip(lower=0).sum() / (2 * (end.max() - began)))


MILLION = """
import sys, time, pandas
from benchmarks.speed.overhead import SPACE, trivial
from hone_ray import Result, optimize
peak = lambda: 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
before = peak()
result = optimize(trivial, SPACE, method=sys.argv[1], max_evaluations=10**6, checkpoint=sys.argv[2], progress=False)
memory = (peak() - before) / 10**6
marks = result.df.start.iloc[[100_000, 200_000, 899_999, 999_999]].diff().dt.total_seconds()
began = time.perf_counter()
Result.load(sys.argv[2]).df
print(10 * marks.iloc[1], 10 * marks.iloc[3], memory, time.perf_counter() - began)
"""


def python(source, *arguments):
    return subprocess.run([sys.executable, "-c", source, *arguments], capture_output=True, check=True).stdout


def million(method):
    with tempfile.TemporaryDirectory() as folder:
        return [method, *map(float, python(MILLION, method, folder).split())]


def main():
    from hone_ray.executors.ray.embedded import embedded

    def beside(case, our_rate, peer, peer_rate, target=""):
        return [case, our_rate, peer, peer_rate, our_rate / peer_rate, target]

    inline, cma = rate(ours, 300_000), rate(partial(ours, method="cmaes"), 50_000)
    in_rustuna, in_optuna, in_cmaes = rate(rustuna, 100_000), rate(optuna, 3000), rate(cmaes, 50_000)
    parallel = partial(ours, stored=True, workers=2)
    rates = [
        beside("Random, inline", inline, "Rustuna", in_rustuna, 3),
        beside("Random, inline, checkpoint", rate(partial(ours, stored=True), 300_000), "Rustuna", in_rustuna),
        beside("Random, ask and tell singly", rate(ours_by_hand, 20_000), "Optuna", in_optuna),
        beside("CMA-ES, inline", cma, "pycma", rate(pycma, 20_000), 2),
        beside("CMA-ES, inline", cma, "cmaes", in_cmaes, 2),
        beside(
            "CMA-ES, inline, restarts=None",
            rate(partial(ours, method="cmaes", restarts=None), 50_000),
            "cmaes",
            in_cmaes,
        ),
        beside(
            "Random, 2 processes, checkpoint",
            rate(parallel, 500_000),
            "ProcessPoolExecutor",
            rate(process_pool, 20_000),
        ),
    ]
    cases = [
        (seconds, target, method)
        for seconds, target in ((0.1, 0.97), (0.01, 0.93), (0.001, 0.8))
        for method in ("random", "cmaes")
    ]
    in_processes = [busy_share(seconds, "processes", method) for seconds, _, method in cases]
    with embedded(num_cpus=2, log_to_driver=False):
        logging.getLogger("ray").setLevel(logging.ERROR)
        on_ray = rate(parallel, 500_000)
        rates.append(beside("Random, 2 Ray workers, checkpoint", on_ray, "a Ray task each", rate(ray_tasks, 4000), 200))
        in_ray = [busy_share(seconds, "ray", method) for seconds, _, method in cases]
        rates.append(beside("Random, 2 Ray workers, checkpoint", on_ray, "Ray Tune", rate(ray_tune, 300, 1), 1000))
    busy = [
        [
            f"{1000 * seconds:g} ms",
            method,
            *(f"{share:.1%}" for share in shares),
            f"{target:.0%}",
        ]
        for (seconds, target, method), *shares in zip(cases, in_processes, in_ray, strict=True)
    ]
    source = "import time; began = time.perf_counter(); import hone_ray; print(time.perf_counter() - began)"
    importing = np.median([float(python(source)) for _ in range(5)])
    publish(
        "speed.overhead",
        "Overhead",
        "Evaluations a second of a sum of 10 squares, as the median of three whole runs. Ray is already started; local "
        "processes are not. The peers keep their trials in memory, but for Ray Tune (300 trials, `reuse_actors=True`). "
        "Our checkpoint is synced once a second. Our CMA-ES enlarges its population at restarts, which makes a row "
        "cheaper; the peers keep 10, as we do with `restarts=None`.",
        table(["Case", "hone_ray", "Peer", "Its rate", "Ratio", "Target"], rates),
        "The share of time in which two workers are inside a sleeping objective, with the checkpoint on and no seed.",
        table(["Evaluation", "Method", "Processes", "Ray", "Target"], busy),
        "A million evaluations inline, with the checkpoint on. The targets are a flat cost, under 500 bytes of peak "
        "driver memory for each, and under 3 s to open.",
        table(
            ["Method", "µs each, second 100,000", "µs each, last 100,000", "Bytes each", "Seconds to a DataFrame"],
            [million("random"), million("cmaes")],
        ),
        f"`import hone_ray` takes {importing:.2f} s; the target is 0.5 s.",
        headlines=[
            *(headline(f"{case}, over {peer}", ratio, at_least=aim) for case, _, peer, _, ratio, aim in rates if aim),
            headline("CMA-ES with evaluations of 1 ms: Ray workers busy", busy[-1][3], at_least=busy[-1][4]),
            headline("Seconds to import", float(importing), at_most=0.5),
        ],
        packages=["ray", "rustuna", "optuna", "cma", "cmaes"],
    )


if __name__ == "__main__":
    main()
