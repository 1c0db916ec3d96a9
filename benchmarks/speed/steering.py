"""How soon a live driver acts on `add` and `stop`. Needs `integrations`."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import s3
from benchmarks.harness.pages import headline, publish, table
from hone_ray import steer

ROUNDS = 8
# Only an added point takes long, so a worker is always about to be free.
DRIVER = """
import sys, time, hone_ray
def objective(x, trial):
    if round(x, 2) != x:
        return time.sleep(0.02) or 1 + x
    try:
        print(trial.id, flush=True)
        time.sleep(60)
    finally:
        print(flush=True)
space = [hone_ray.RangeParameter("x", 0, 1)]
hone_ray.optimize(objective, space, method="random", max_time=600, workers=2, checkpoint=sys.argv[1], progress=False)
"""


def delays(checkpoint):
    """From each call until the driver shows what the evaluation has printed at its start, or at its end."""
    adds, stops = [], []
    with subprocess.Popen([sys.executable, "-c", DRIVER, checkpoint], stdout=subprocess.PIPE, text=True) as driver:
        try:
            time.sleep(8)
            run = steer(checkpoint)
            for round in range(1, ROUNDS + 1):
                began = time.perf_counter()
                run.add({"x": round / 100})
                id = int(driver.stdout.readline())
                adds.append(time.perf_counter() - began)
                while run.view().table.issued <= id:
                    time.sleep(0.1)
                began = time.perf_counter()
                run.stop(id)
                driver.stdout.readline()
                stops.append(time.perf_counter() - began)
                time.sleep(1 + round / ROUNDS)
        finally:
            driver.terminate()
    return [statistics.median(adds), max(adds), statistics.median(stops), max(stops)]


def main():
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(s3.Server(Path(folder, "log"))) as server:
        os.environ.update(server.environment)
        rows = [["A disk", *delays(f"{folder}/run")], ["moto's S3 server", *delays(f"s3://{s3.BUCKET}/run")]]
    publish(
        "speed.steering",
        "Adding and stopping",
        f"Seconds from `add` until the point is being evaluated, and from `stop` until the evaluation has been broken "
        f"off, in {ROUNDS} rounds on two local processes. They include the way of a printed line to the driver.",
        table(["Checkpoint", "`add`, median", "Longest", "`stop`, median", "Longest"], rows),
        headlines=[headline("Seconds until a request takes effect, at most", max(max(row[1:]) for row in rows), 2)],
        packages=["s3fs", "moto"],
    )


if __name__ == "__main__":
    main()
