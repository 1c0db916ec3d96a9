"""Kills drivers, workers, actors and nodes in mid-evaluation, and compares each run with an unbroken one.

As a script, it is the driver that gets killed.
"""

import contextlib
import itertools
import os
import random
import sys
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import fsspec
import numpy as np
import pandas as pd
import psutil

from benchmarks.harness import hosts, s3
from hone_ray import RangeParameter, Result, optimize

STRIDE = 5  # a kill comes about every STRIDE evaluations
STEPS, SAVES = 11, 3  # of a training, and between its saves
LOSS = 10  # seconds of work that the death of a driver may cost, in a bucket
SHARDED = {"genetic": {"islands": 2}, "tempering": {}}  # their populations are actors on Ray


def search(method, budget, executor, folder=None, start=0, checkpoint=None):
    def objective(x, y, trial, context=(0.0,)):
        _wait_at_gate(folder, start, trial.id)
        return float("nan") if x > 4 else (x - context[0]) ** 2 + abs(y) + trial.seed % 7 / 100

    space = [RangeParameter(name, -5, 5, step=0.1 if method == "grid" else None) for name in "xy"]
    options = {"contexts": [[-1.0], [1.0]]} if method in ("creps", "ccmaes") else SHARDED.get(method, {})
    options = {**options, "executor": executor, "workers": 2, **_storage(folder, start, checkpoint)}
    return optimize(objective, space, method=method, max_evaluations=budget, seed=1, **options)


def train(budget, executor, folder, start, checkpoint):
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
                print(trial.id, step, trial.step, time.time(), file=steps)
            speed = 0.9 * speed + weights
            weights = weights - rate * speed
            loss = float(weights @ weights)
            _wait_at_gate(folder, start, position)
            trial.report(step, loss, save if step % SAVES == 0 else None, speed=speed[0])
        np.save(trial.dir / "weights.npy", weights)
        return loss

    # Without keep_results, each resume would train the best point again, to see whether the objective has changed.
    options = {"executor": executor, "workers": 1 if executor == "inline" else 2}
    options |= _storage(folder, start, checkpoint)
    options |= {"save_every": 0, "keep_results": True, "progress": False}
    return optimize(
        objective, [RangeParameter("rate", 0, 1)], method="random", max_evaluations=budget, seed=1, **options
    )


def _storage(folder, start, checkpoint):
    """A bucket lags behind its driver, which therefore notes when it had how many results."""

    def note(result):
        with open(f"{folder}/results-{start}", "a") as results:
            print(len(result.df), time.time(), file=results)

    return {"checkpoint": checkpoint, "callback": note if "://" in str(checkpoint) else None}


def _wait_at_gate(folder, start, position):
    """Once `position` has reached the number in the file `gate`, report this process, and wait to be killed."""
    while folder and position >= (gate := int(os.readlink(f"{folder}/gate"))):
        with contextlib.suppress(FileExistsError):
            os.symlink(str(os.getpid()), f"{folder}/waiting-{start}-{gate}")
        time.sleep(0.02)


class Stored(NamedTuple):
    df: pd.DataFrame
    curves: pd.DataFrame
    models: dict[int, bytes | None]  # of the finished rows
    states: list[str]


def _stored(checkpoint):
    result, (system, root) = Result.load(checkpoint), fsspec.url_to_fs(checkpoint, skip_instance_cache=True)
    files = {id: result.dir(id) / "weights.npy" for id in result.df.index} if len(result.curves) else {}
    models = {id: file.read_bytes() if file.exists() else None for id, file in files.items()}
    return Stored(result.df, result.curves, models, system.glob(f"{root}/trials/states/*"))


def _setbacks(folder):
    """For each time that a training went back: by how many steps, when it had made its next save, and the two times
    between which it was broken."""
    steps = np.loadtxt(folder / "steps")
    for id in np.unique(steps[:, 0]):
        own = steps[steps[:, 0] == id, 1:]
        for at, ((last, _, before), (step, began, after)) in enumerate(itertools.pairwise(own), 1):
            if step <= last:
                past_save = own[:at][own[:at, 0] == began + SAVES + 1, 2]
                yield last - began, past_save[-1] if len(past_save) else before, before, after


class Chaos:
    def __init__(self, seed):
        self.rng, self.kills = random.Random(seed), Counter()
        self.network, self._nodes = hosts.Network(), []
        self._disk = self.network.folder / "disk"  # the driver's, which the nodes do not see

    def _checkpoint(self, folder):
        return f"{folder}/disk/run"

    def _look(self, folder):
        return _stored(self._checkpoint(folder))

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
                    command = "-m", "benchmarks.safety.chaos", method, budget, executor, folder, starts
                    options = {"cwd": Path(__file__).parents[2], "env": {"TMPDIR": str(self._disk)}, "stdout": log}
                    driver = self.network.head.start(sys.executable, *command, self._checkpoint(folder), **options)
            sign = folder / f"waiting-{starts}-{gate}"
            if not _until(lambda: sign.is_symlink() or driver.poll() is not None) or driver.returncode:  # noqa: B023
                driver.kill()
                return [f"it did not finish: {(folder / 'log').read_text()[-2000:]}"]
            seen.append(self._look(folder))
            if victim == "driver":
                self._kill_driver(driver, folder, starts, seen)
                driver = None
            elif victim:
                self._kill(victim, int(os.readlink(sign)))
        self.kills.update(victims)
        final, columns = seen[-1], ["duration", "start", "worker"]
        if method == "trainings":
            unbroken, checks = self._check_trainings(folder, seen, victims)
        else:
            unbroken, checks = search(method, budget, "inline").df, {}
        checks |= {
            "the table differs": final.df.drop(columns=columns).equals(unbroken.drop(columns=columns)),
            "a recorded result changed": all(list(df.start) == list(final.df.start[df.index]) for df, *_ in seen),
            "a process is left": _until(lambda: not self._running("Holder", "run_chunk", "executors", "chaos"), 30),
        }
        return [problem for problem, holds in checks.items() if not holds]

    def _check_trainings(self, folder, seen, victims):
        (own := folder / "unbroken").mkdir()
        (own / "gate").symlink_to(str(sys.maxsize))
        train(len(seen[-1].df), "inline", own, 0, f"{own}/run")
        unbroken, lost = _stored(f"{own}/run"), self._steps_lost(folder)
        # A kill of the driver breaks into both workers' trainings. One that has ended may have lost its result.
        breaks = len(victims) + victims.count("driver")
        return unbroken.df, {
            "a curve is not whole": seen[-1].curves.equals(unbroken.curves),
            "a model differs": all(each.models.items() <= unbroken.models.items() for each in seen),
            "too many steps were trained twice": max(lost, default=0) <= SAVES and len(lost) <= breaks,
            "a state is left": not seen[-1].states,
        }

    def _steps_lost(self, folder):
        return [steps for steps, *_ in _setbacks(folder)]

    def _kill_driver(self, driver, folder, start, seen):
        driver.kill()
        driver.wait()

    def _kill(self, victim, worker):
        if victim == "worker":
            psutil.Process(worker).kill()
        elif victim == "actor":
            self.rng.choice(_until(lambda: self._running("ray::Holder"))).kill()
        else:
            node = next(node for node in self._nodes if worker in [process.pid for process in node.processes()])
            node.kill()
            self._nodes = [*(set(self._nodes) - {node}), self._add_node(wait=False)]

    def _running(self, *words):
        def matches(process):
            with contextlib.suppress(psutil.Error):
                return any(word in str(process.cmdline()[:7]) for word in words)

        return [
            process for host in (self.network.head, *self._nodes) for process in host.processes() if matches(process)
        ]

    def close(self):
        self.network.close()


class BucketChaos(Chaos):
    """The checkpoints are on an S3 server that only the head can reach."""

    def __init__(self, seed):
        super().__init__(seed)
        self._server = s3.Server(self.network.folder / "s3.log", start=self.network.head.start)
        self.network.environment |= self._server.environment
        self._reader = self.network.head.pool()

    def _checkpoint(self, folder):
        return f"s3://{s3.BUCKET}/{folder.name}"

    def _look(self, folder):
        return self._reader.submit(_stored, self._checkpoint(folder)).result()

    def run(self, method, executor, victims):
        """Afterwards, `oldest_loss` is the age in seconds of the oldest result or save that a kill has lost."""
        self.oldest_loss, self._deaths = 0.0, []
        problems = super().run(method, executor, victims)
        return problems + [f"work of over {LOSS} s ago was lost"] * (self.oldest_loss > LOSS)

    def _kill_driver(self, driver, folder, start, seen):
        """In the middle of an upload; or, the second of every six times, so late that nothing may be lost."""
        if len(self._deaths) % 6 == 1:
            time.sleep(LOSS + 0.5)
        else:
            count = self._server.requests + self.rng.randint(1, 16 if "trainings" in folder.name else 4)
            _until(lambda: self._server.requests >= count, 3, pause=0.003)
        super()._kill_driver(driver, folder, start, seen)
        self._deaths.append(now := time.time())
        seen.append(self._look(folder))
        (results := folder / f"results-{start}").touch()
        for line in results.read_text().splitlines():
            if int(line.split()[0]) > len(seen[-1].df):
                self.oldest_loss = max(self.oldest_loss, now - float(line.split()[1]))

    def _steps_lost(self, folder):
        """What went with a driver is judged by its age instead."""
        lost = []
        for steps, saved, before, after in _setbacks(folder):
            if not (deaths := [death for death in self._deaths if before < death < after]):
                lost.append(steps)
            elif steps > SAVES:
                self.oldest_loss = max(self.oldest_loss, deaths[0] - float(saved))
        return lost

    def close(self):
        self._reader.shutdown()
        super().close()


def _until(condition, seconds=300, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(pause)
    return value


def outcome(chaos, method, executor, victims):
    """One run, with the kills in a random order: its counts of each kind of victim, and its faults."""
    chaos.rng.shuffle(victims)
    problems = chaos.run(method, executor, victims)
    counts = [victims.count(victim) for victim in ("driver", "worker", "actor", "node")]
    print(*(row := [method, executor, *counts, "; ".join(problems) or "none"]), flush=True)
    return row


if __name__ == "__main__":
    if sys.argv[1] == "trainings":
        train(int(sys.argv[2]), *sys.argv[3:])
    else:
        search(sys.argv[1], int(sys.argv[2]), *sys.argv[3:])
