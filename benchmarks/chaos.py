"""Kills drivers, workers, actors and nodes in mid-evaluation, and compares each run with an unbroken one."""

import contextlib
import itertools
import os
import random
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil

from benchmarks import hosts, report
from hone_ray import RangeParameter, Result, optimize
from hone_ray.catalog import METHODS

KILLS, STRIDE = 200, 5  # a kill comes about every STRIDE evaluations
STEPS, SAVES = 11, 3  # of a training, and between its saves
SHARDED = {"genetic": {"islands": 2}, "tempering": {}}  # their populations are actors on Ray


def search(method, budget, executor, folder=None, start=0):
    def objective(x, y, trial, context=(0.0,)):
        _wait_at_gate(folder, start, trial.id)
        return float("nan") if x > 4 else (x - context[0]) ** 2 + abs(y) + trial.seed % 7 / 100

    space = [RangeParameter(name, -5, 5, step=0.1 if method == "grid" else None) for name in "xy"]
    options = {"contexts": [[-1.0], [1.0]]} if method in ("creps", "ccmaes") else SHARDED.get(method, {})
    options = {**options, "executor": executor, "workers": 2, "checkpoint": folder and f"{folder}/disk/run"}
    return optimize(objective, space, method=method, max_evaluations=budget, seed=1, **options)


def train(budget, executor, folder, start=0):
    """Trainings that save at every SAVES-th step. Their steps, counted through the run, meet the gate."""

    def objective(rate, trial):
        def save(state):
            np.save(state / "weights.npy", weights)
            _wait_at_gate(folder, start, position + 1)  # a kill here leaves half a state
            np.save(state / "speed.npy", speed)

        weights, speed = np.random.default_rng(trial.seed).normal(size=(2, 1000))
        if trial.restored:
            weights, speed = (np.load(trial.restored / f"{name}.npy") for name in ("weights", "speed"))
        for step in range(trial.step + 1, STEPS + 1):
            position = 2 * (trial.id * STEPS + step - 1)
            with open(f"{folder}/steps", "a") as steps:
                print(trial.id, step, trial.step, file=steps)
            speed = 0.9 * speed + weights
            weights = weights - rate * speed
            loss = float(weights @ weights)
            _wait_at_gate(folder, start, position)
            trial.report(step, loss, save if step % SAVES == 0 else None, speed=speed[0])
        np.save(trial.dir / "weights.npy", weights)
        return loss

    # Without keep_results, each resume would train the best point again, to see whether the objective has changed.
    options = {"executor": executor, "workers": 1 if executor == "inline" else 2, "checkpoint": f"{folder}/disk/run"}
    options |= {"save_every": 0, "keep_results": True, "progress": False}
    return optimize(
        objective, [RangeParameter("rate", 0, 1)], method="random", max_evaluations=budget, seed=1, **options
    )


def _wait_at_gate(folder, start, position):
    """Once `position` has reached the number in the file `gate`, report this process, and wait to be killed."""
    while folder and position >= (gate := int(os.readlink(f"{folder}/gate"))):
        with contextlib.suppress(FileExistsError):
            os.symlink(str(os.getpid()), f"{folder}/waiting-{start}-{gate}")
        time.sleep(0.02)


def _faults_of_trainings(folder, result, victims):
    (folder / "unbroken").mkdir()
    (folder / "unbroken/gate").symlink_to(str(sys.maxsize))
    unbroken = train(result.evaluations, "inline", folder / "unbroken")
    steps = np.loadtxt(folder / "steps", int)
    lost = [
        last - began
        for id in result.df.index
        for (_, last, _), (_, step, began) in itertools.pairwise(steps[steps[:, 0] == id])
        if step <= last
    ]
    models = [[(run.dir(id) / "weights.npy").read_bytes() for id in run.df.index] for run in (result, unbroken)]
    # A kill of the driver breaks into both workers' trainings. One that has ended may have lost its result.
    breaks = len(victims) + victims.count("driver")
    return unbroken.df, {
        "a curve is not whole": result.curves.equals(unbroken.curves),
        "a model differs": models[0] == models[1],
        "too many steps were trained twice": max(lost, default=0) <= SAVES and len(lost) <= breaks,
        "a state is left": not list(folder.glob("disk/run/trials/states/*")),
    }


class Chaos:
    def __init__(self, seed):
        self.rng, self.kills = random.Random(seed), Counter()
        self.network, self._nodes = hosts.Network(), []
        self._disk = self.network.folder / "disk"  # the driver's, which the nodes do not see

    def _add_node(self, wait=True):
        return self.network.add_node("--num-cpus=1", hidden=[self._disk], wait=wait)

    def run(self, method, executor, victims):
        """One run, with a kill for each of `victims`. Returns what went wrong. The method may be "trainings"."""
        self._disk.mkdir(exist_ok=True)
        if executor == "ray" and not self._nodes:
            self.network.start_head()
            self._nodes = [self._add_node() for _ in range(2)]
        folder, stride = self.network.folder / f"{method}-{executor}", 3 * STRIDE if method == "trainings" else STRIDE
        end = stride * (len(victims) + 2)
        budget = -(-end // (2 * STEPS)) if method == "trainings" else end
        folder.mkdir()
        (folder / "disk").symlink_to(self._disk / folder.name)
        (self._disk / folder.name).mkdir()
        driver, starts, seen = None, 0, []
        for number, victim in enumerate([*victims, None], 1):
            gate = stride * number + self.rng.randrange(stride) if victim else sys.maxsize
            (folder / "next").symlink_to(str(gate))
            (folder / "next").replace(folder / "gate")
            if driver is None:
                starts += 1
                with (folder / "log").open("a") as log:
                    command = "-m", "benchmarks.chaos", method, budget, executor, folder, starts
                    driver = self.network.head.start(
                        sys.executable, *command, cwd=Path(__file__).parents[1], stdout=log
                    )
            sign = folder / f"waiting-{starts}-{gate}"
            if not _until(lambda: sign.is_symlink() or driver.poll() is not None) or driver.returncode:  # noqa: B023
                driver.kill()
                return [f"it did not finish: {(folder / 'log').read_text()[-2000:]}"]
            seen.append(Result.load(folder / "disk/run").df)
            if victim:
                self._kill(victim, driver, int(os.readlink(sign)))
                driver = None if victim == "driver" else driver
        final, columns = seen[-1], ["duration", "start", "worker"]
        if method == "trainings":
            unbroken, checks = _faults_of_trainings(folder, Result.load(folder / "disk/run"), victims)
        else:
            unbroken, checks = search(method, budget, "inline").df, {}
        checks |= {
            "the table differs": final.drop(columns=columns).equals(unbroken.drop(columns=columns)),
            "a recorded result changed": all(list(df.start) == list(final.start[df.index]) for df in seen),
            "a process is left": _until(lambda: not self._running("Holder", "run_chunk", "executors", "chaos"), 30),
        }
        return [problem for problem, holds in checks.items() if not holds]

    def _kill(self, victim, driver, worker):
        if victim == "driver":
            driver.kill()
            driver.wait()
        elif victim == "worker":
            psutil.Process(worker).kill()
        elif victim == "actor":
            self.rng.choice(_until(lambda: self._running("ray::Holder"))).kill()
        else:
            node = next(node for node in self._nodes if worker in [process.pid for process in node.processes()])
            node.kill()
            self._nodes = [*(set(self._nodes) - {node}), self._add_node(wait=False)]
        self.kills[victim] += 1

    def _running(self, *words):
        def matches(process):
            with contextlib.suppress(psutil.Error):
                return any(word in str(process.cmdline()[:7]) for word in words)

        return [
            process for host in (self.network.head, *self._nodes) for process in host.processes() if matches(process)
        ]

    def close(self):
        self.network.close()


def _until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return value


def main():
    rows = []
    with contextlib.closing(Chaos(seed=0)) as chaos:
        plans = {}
        for method in METHODS:
            plans[method, "ray"] = ["driver", "node", "worker", "worker"] + ["actor"] * 8 * (method in SHARDED)
        each = -(-(KILLS - sum(map(len, plans.values()))) // len(METHODS))
        plans |= {(method, "processes"): chaos.rng.choices(["driver", "worker"], k=each) for method in METHODS}
        trainings = {"inline": ["driver"] * 30, "processes": ["driver", "worker"] * 65}
        trainings["ray"] = ["driver", "node", "worker", "worker"] * 10
        plans = {("trainings", executor): victims for executor, victims in trainings.items()} | plans
        for (method, executor), victims in plans.items():
            chaos.rng.shuffle(victims)
            problems = chaos.run(method, executor, victims)
            counts = [victims.count(victim) for victim in ("driver", "worker", "actor", "node")]
            rows.append([method, executor, *counts, "; ".join(problems) or "none"])
            print(*rows[-1], flush=True)
    report.publish(
        "chaos",
        "Kills in mid-run",
        f"{chaos.kills.total()} kills with SIGKILL, each while an evaluation was under way; the target is no fault in "
        f"{KILLS} kills of searches and as many of trainings. "
        f"{sum(row[-1] != 'none' for row in rows)} of {len(rows)} runs had a fault.",
        "Each run has a seed and two workers. A killed driver is started again. On Ray there are three hosts, made of "
        "network namespaces; a node kill ends every process on one, and a new node joins. A fault is a final table "
        "that differs from the unbroken inline run's in ids, parameters, values or statuses, a row that was in the "
        "checkpoint before a kill and was then lost or evaluated anew, or a process of the run that is left.",
        f"A training has {STEPS} steps and saves at every third. It is killed in a step or halfway through a save, and "
        "Ray's nodes do not see the checkpoint. There it is also a fault if a curve or a final model differs from the "
        "unbroken run's, if a training goes back beyond its last save, or if a saved state is left.",
        report.table(["Run", "Executor", "Drivers", "Workers", "Actors", "Nodes", "Faults"], rows),
        packages=["ray"],
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["trainings"]:
        train(int(sys.argv[2]), *sys.argv[3:])
    elif sys.argv[1:]:
        search(sys.argv[1], int(sys.argv[2]), *sys.argv[3:])
    else:
        main()
