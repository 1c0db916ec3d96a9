"""How busy 32 real Ray workers are kept, beside Ray Tune. Wall-clock time: run it on a quiet machine."""

import functools
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness.pages import publish, table
from benchmarks.speed.scale import optimizer, options
from hone_ray.catalog import METHODS
from hone_ray.executors.ray.embedded import embedded

WORKERS, MEDIAN, SECONDS = 32, 0.5, 10.0
WARM_UP = 60.0  # the most seconds to wait for all workers


def sleeper(log):
    def objective(context=None, **params):
        seconds = np.random.default_rng().lognormal(np.log(MEDIAN), 1)
        with open(log, "a") as file:
            print(time.time(), seconds, os.getpid(), file=file)
        time.sleep(seconds)
        return {"value": sum((value - 1) ** 2 for value in params.values())}

    return objective


def lines(log):
    return np.loadtxt(log, ndmin=2) if log.exists() and log.stat().st_size else np.zeros((0, 3))


def opening(log):
    """When the measurement starts: once every worker has begun, or else after the warm-up."""
    starts, _, pids = lines(log).T
    firsts = np.sort(starts[np.unique(pids, return_index=True)[1]])
    return min(firsts[WORKERS - 1 :].min(initial=np.inf), firsts.min(initial=np.inf) + WARM_UP)


@functools.lru_cache
def opened(log, second):
    """So that the log is read once a second."""
    return opening(log)


def busy(run):
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        run(sleeper(str(log)), lambda _: time.time() > opened(log, int(time.time())) + SECONDS, folder)
        (starts, seconds, _), window = lines(log).T, (opening(log), opening(log) + SECONDS)
        return (np.clip(starts + seconds, *window) - np.clip(starts, *window)).sum() / (WORKERS * SECONDS)


def ours(method):
    def run(objective, over, folder):
        settings = {"workers": WORKERS, "callback": over, "checkpoint": f"{folder}/run", **options(method)}
        optimizer(method, max_time=600).optimize(objective, progress=False, **settings)

    return run


def ray_tune(objective, over, folder):
    from ray import tune

    class Over(tune.Stopper):
        def __call__(self, trial_id, result):
            return False

        def stop_all(self):
            return over(None)

    tune.Tuner(
        lambda config: objective(**config),
        param_space={f"x{i}": tune.uniform(-5, 5) for i in range(6)},
        tune_config=tune.TuneConfig(num_samples=10_000, max_concurrent_trials=WORKERS, reuse_actors=True),
        run_config=tune.RunConfig(storage_path=folder, verbose=0, stop=Over()),
    ).fit()


def main():
    runs = {method: ours(method) for method in sys.argv[1:] or METHODS} | {"Ray Tune, random search": ray_tune}
    with embedded(num_cpus=WORKERS):
        rows = [[name, f"{busy(run):.1%}"] for name, run in runs.items()]
    publish(
        "speed.scale_ray",
        "32 Ray workers",
        f"The share of {WORKERS} real Ray workers' time that goes to evaluations, in arrival order, with a checkpoint. "
        f"The target is 90%. Evaluations sleep for lognormal times with a median of {MEDIAN:g} s and σ = 1. It is "
        f"measured for {SECONDS:g} s, once all workers have started, or else {WARM_UP:g} s after the first. "
        "Ray Tune runs with `reuse_actors=True`. On a small machine it has started few workers by then, so its figure "
        "shows how it ramps up, and not its steady state.",
        table(["Method", "Busy"], rows),
        packages=["ray"],
    )


if __name__ == "__main__":
    main()
