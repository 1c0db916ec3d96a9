"""What a report costs under ASHA, beside Optuna's `report` and `should_prune`, and what a large state costs."""

import os
import tempfile
import threading
import time

import numpy as np
import psutil

from benchmarks.harness.pages import headline, publish, table
from benchmarks.harness.studies import optuna_study
from hone_ray import ASHA, RangeParameter, optimize

X = [RangeParameter("x", 0, 1)]
SHAPES = [(2000, 27), (1000, 243), (5000, 243), (200, 6561)]  # evaluations, and the steps of a full one
EXECUTORS = {"inline": 1, "processes": 2, "ray": 2}


def ours(evaluations, steps, executor):
    """The number of reports, and the seconds without and with the workers' start."""

    def train(trial, x):
        for step in range(1, steps + 1):
            trial.report(step, x + 1 / step)
        return x

    options = {"executor": executor, "workers": EXECUTORS[executor], "pruner": ASHA(max_step=steps), "progress": False}
    began = time.time()
    result = optimize(train, X, method="random", max_evaluations=evaluations, **options)
    ended = time.time()
    return result.df.curve.map(len).sum(), ended - result.df.start.min().timestamp(), ended - began


def theirs(evaluations, steps):
    import optuna

    def train(trial):
        x = trial.suggest_float("x", 0, 1)
        for step in range(1, steps + 1):
            trial.report(x + 1 / step, step)
            reports.append(step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return x

    reports, pruner = [], optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=3)
    study, began = optuna_study("RandomSampler", None, pruner=pruner), time.time()
    study.optimize(train, evaluations)
    return len(reports) / (time.time() - began)


def rates():
    for shape in SHAPES:
        peer = float(np.median([theirs(*shape) for _ in range(3)]))
        for executor in EXECUTORS:
            runs = np.array([ours(*shape, executor) for _ in range(3)])
            running, whole = np.median(runs[:, :1] / runs[:, 1:], axis=0).tolist()
            yield [*shape, executor, running, peer, running / peer, whole / peer]


def large_state(executor, size=1 << 30):
    """The seconds of the save, the driver's growth in MB, and the longest time without a result from another worker."""

    def train(trial, x):
        def save(folder):
            with (folder / "weights").open("wb") as file:
                file.writelines([os.urandom(1 << 20)] * (size >> 20))

        time.sleep(0.02)
        began = time.time()
        trial.report(1, x, save if trial.id == 100 else None)
        return {"value": x, "seconds": time.time() - began}

    def watch():
        while not over.wait(0.01):
            sizes.append(psutil.Process().memory_info().rss)

    def until_saved(result):
        heard.append(time.time())
        if result.evaluations >= 80 and not watcher.is_alive():
            watcher.start()
            heard[:-1] = []
        return 100 in result.ids

    sizes, heard, over, watcher = [], [], threading.Event(), threading.Thread(target=watch)
    with tempfile.TemporaryDirectory() as folder:
        options = {"executor": executor, "workers": 2, "checkpoint": folder, "callback": until_saved, "save_every": 0}
        result = optimize(train, X, method="random", max_time=300, progress=False, **options)
    over.set()
    return [executor, result.df.seconds[100], (max(sizes) - sizes[0]) / 1e6, float(np.diff(heard).max())]


def main():
    from hone_ray.executors.ray.embedded import embedded

    with embedded(num_cpus=2):
        rows, states = list(rates()), [large_state(executor) for executor in ("processes", "ray")]
    publish(
        "speed.reports",
        "Reports and saved states",
        "Reports a second under ASHA, of trainings that do nothing else, as the median of three runs. Parallel runs "
        "have two workers, and Ray is already started. Our time runs from the first evaluation until `optimize` "
        "returns; the last column also counts the workers' start. Optuna keeps its trials in memory, and calls "
        "`report` and `should_prune` with the same rungs. The target is a ratio of 2.",
        table(["Evaluations", "Steps", "Executor", "hone_ray", "Optuna", "Ratio", "With the start"], rows),
        "One training saves a gigabyte while another worker finishes an evaluation every 20 ms.",
        table(["Executor", "Seconds to save", "Driver's growth, MB", "Longest wait for a result, s"], states),
        headlines=[
            headline(f"Reports over Optuna's, {each}, at worst", min(r[5] for r in rows if r[2] == each), at_least=2)
            for each in EXECUTORS
        ],
        packages=["optuna", "ray"],
    )


if __name__ == "__main__":
    main()
