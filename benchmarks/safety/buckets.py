"""Random kills of runs whose checkpoint is in a bucket."""

import contextlib

from benchmarks.harness.pages import headline, number, publish, table
from benchmarks.safety.chaos import LOSS, BucketChaos, outcome
from benchmarks.safety.folders import HEADER, faults

PLANS = {
    ("trainings", "inline"): ["driver"] * 12,
    ("trainings", "processes"): ["driver", "worker"] * 8,
    ("trainings", "ray"): ["driver", "driver", "node", "worker"] * 2,
    ("genetic", "ray"): ["driver", "driver", "node", "worker", "actor", "actor"],
    ("auto", "processes"): ["driver", "driver", "worker"] * 2,
    ("cmaes", "processes"): ["driver", "driver", "worker"] * 2,
}


def measure():
    with contextlib.closing(BucketChaos(seed=0)) as chaos:
        return [[*outcome(chaos, *run, victims), f"{chaos.oldest_loss:.1f}"] for run, victims in PLANS.items()]


def write(rows):
    publish(
        "safety.buckets",
        "Kills with a bucket",
        "The checkpoint is on moto's S3 server, which only the driver's host can reach. The faults are those above, "
        f"but a killed driver may lose the results and saves of its last {LOSS} seconds. It is killed after a random "
        "request of its next upload, so that the upload is left half done. One kill in six comes "
        f"{LOSS + 0.5} seconds after the last work instead, when nothing may be lost. After each, the run must open, "
        "with the model of every finished training.",
        table([*HEADER, "Oldest lost work, s"], rows),
        headlines=[faults(rows), headline("Oldest lost work, s", max(number(row[-1]) for row in rows), LOSS)],
        packages=["ray", "s3fs", "moto"],
    )


if __name__ == "__main__":
    write(measure())
