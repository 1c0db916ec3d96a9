"""Kills drivers, workers, actors and nodes in mid-evaluation, and compares each run with an unbroken one."""

import contextlib
import os
import random
import sys
import time
from collections import Counter
from pathlib import Path

import psutil

from benchmarks import hosts, report
from hone_ray import RangeParameter, Result, optimize
from hone_ray.catalog import METHODS

KILLS, STRIDE = 200, 5  # a kill comes about every STRIDE evaluations
SHARDED = {"genetic": {"islands": 2}, "tempering": {}}  # their populations are actors on Ray


def search(method, budget, executor, folder=None, start=0):
    """An evaluation whose id has reached the number in the file `gate` reports its process, and waits to be killed."""

    def objective(x, y, trial, context=(0.0,)):
        while folder and trial.id >= (gate := int(os.readlink(f"{folder}/gate"))):
            with contextlib.suppress(FileExistsError):
                os.symlink(str(os.getpid()), f"{folder}/waiting-{start}-{gate}")
            time.sleep(0.02)
        return float("nan") if x > 4 else (x - context[0]) ** 2 + abs(y) + trial.seed % 7 / 100

    space = [RangeParameter(name, -5, 5, step=0.1 if method == "grid" else None) for name in "xy"]
    options = {"contexts": [[-1.0], [1.0]]} if method in ("creps", "ccmaes") else SHARDED.get(method, {})
    options = {**options, "executor": executor, "workers": 2, "checkpoint": folder and f"{folder}/run"}
    return optimize(objective, space, method=method, max_evaluations=budget, seed=1, **options)


class Chaos:
    def __init__(self, seed):
        self.rng, self.kills = random.Random(seed), Counter()
        self.network, self._nodes = hosts.Network(), []

    def run(self, method, executor, victims):
        """One run, with a kill for each of `victims`. Returns what went wrong."""
        if executor == "ray" and not self._nodes:
            self.network.start_head()
            self._nodes = [self.network.add_node("--num-cpus=1") for _ in range(2)]
        folder, budget = self.network.folder / f"{method}-{executor}", STRIDE * (len(victims) + 2)
        folder.mkdir()
        driver, starts, seen = None, 0, []
        for number, victim in enumerate([*victims, None], 1):
            gate = STRIDE * number + self.rng.randrange(STRIDE) if victim else budget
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
            seen.append(Result.load(folder / "run").df)
            if victim:
                self._kill(victim, driver, int(os.readlink(sign)))
                driver = None if victim == "driver" else driver
        final, columns = seen[-1], ["duration", "start", "worker"]
        unbroken = search(method, budget, "inline").df
        checks = {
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
            self._nodes = [*(set(self._nodes) - {node}), self.network.add_node("--num-cpus=1", wait=False)]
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
        for (method, executor), victims in plans.items():
            chaos.rng.shuffle(victims)
            problems = chaos.run(method, executor, victims)
            counts = [victims.count(victim) for victim in ("driver", "worker", "actor", "node")]
            rows.append([method, executor, *counts, "; ".join(problems) or "none"])
            print(*rows[-1], flush=True)
    report.publish(
        "chaos",
        "Kills in mid-run",
        f"{chaos.kills.total()} kills with SIGKILL, each while an evaluation was under way; the target is {KILLS} "
        f"kills and no fault. {sum(row[-1] != 'none' for row in rows)} of {len(rows)} runs had a fault.",
        "Each run has a seed and two workers. A killed driver is started again. On Ray there are three hosts, made of "
        "network namespaces; a node kill ends every process on one, and a new node joins. A fault is a final table "
        "that differs from the unbroken inline run's in ids, parameters, values or statuses, a row that was in the "
        "checkpoint before a kill and was then lost or evaluated anew, or a process of the run that is left.",
        report.table(["Method", "Executor", "Drivers", "Workers", "Actors", "Nodes", "Faults"], rows),
        packages=["ray"],
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        search(sys.argv[1], int(sys.argv[2]), *sys.argv[3:])
    else:
        main()
