"""Random kills of runs whose checkpoint is a folder."""

import contextlib

from benchmarks.harness.pages import headline, publish, table
from benchmarks.safety.chaos import SAVES, SHARDED, STEPS, Chaos, outcome
from hone_ray.catalog import METHODS

KILLS = 200  # of searches, and as many of trainings
HEADER = ["Run", "Executor", "Drivers", "Workers", "Actors", "Nodes", "Faults"]


def measure():
    with contextlib.closing(Chaos(seed=0)) as chaos:
        plans = {}
        for method in METHODS:
            plans[method, "ray"] = ["driver", "node", "worker", "worker"] + ["actor"] * 8 * (method in SHARDED)
        each = -(-(KILLS - sum(map(len, plans.values()))) // len(METHODS))
        plans |= {(method, "processes"): chaos.rng.choices(["driver", "worker"], k=each) for method in METHODS}
        trainings = {"inline": ["driver"] * 30, "processes": ["driver", "worker"] * 65}
        trainings["ray"] = ["driver", "node", "worker", "worker"] * 10
        plans = {("trainings", executor): victims for executor, victims in trainings.items()} | plans
        return [outcome(chaos, *run, victims) for run, victims in plans.items()]


def faults(rows):
    kills = sum(sum(row[2:6]) for row in rows)
    return headline(f"Runs with a fault, of {len(rows)} with {kills} kills", sum(row[6] != "none" for row in rows), 0)


def by_executor(rows):
    """The searches' runs on each executor, summed."""
    for executor in "ray", "processes":
        own = [row for row in rows if row[0] != "trainings" and row[1] == executor]
        problems = "; ".join(f"{row[0]}: {row[6]}" for row in own if row[6] != "none")
        yield [f"{len(own)} methods", executor, *(sum(row[i] for row in own) for i in range(2, 6)), problems or "none"]


def write(rows):
    publish(
        "safety.folders",
        "Kills in mid-run",
        "Each kill is by SIGKILL, while an evaluation is under way. Each run has a seed and two workers, and a killed "
        "driver is started again. On Ray there are three hosts, made of network namespaces; a node kill ends every "
        "process on one, and a new node joins. A fault is a final table that differs from the unbroken inline run's in "
        "ids, parameters, values or statuses, a row that was in the checkpoint before a kill and was then lost or "
        "evaluated anew, or a process of the run that is left.",
        f"A training has {STEPS} steps and saves after every {SAVES}. It is killed in a step or halfway through a "
        "save, and Ray's nodes do not see the checkpoint. There it is also a fault if a curve or a final model differs "
        "from the unbroken run's, if a training goes back beyond its last save, or if a saved state is left.",
        table(HEADER, [*(row for row in rows if row[0] == "trainings"), *by_executor(rows)]),
        headlines=[faults(rows)],
        packages=["ray"],
    )


if __name__ == "__main__":
    write(measure())
