"""How long a run of 1,000,000 evaluations takes to resume after kill -9. The time is the CPU's."""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness.pages import publish, table

ROWS = 1_000_000
SCRIPT = """
import os, sys, time
import hone_ray
method, folder, rows, each = sys.argv[1], sys.argv[2], *map(int, sys.argv[3:])

def objective(trial, **params):
    if trial.id >= rows:  # and so not the best point, which a resume evaluates again
        time.sleep(0.1)
        print(time.process_time(), flush=True)
        os.kill(os.getpid(), 9)
    return sum(value * value for value in params.values())

space = [hone_ray.RangeParameter(f"x{i}", -5, 5) for i in range(10)]
options = dict(checkpoint=folder, progress=False, callback=(lambda result: False) if each else None)
hone_ray.optimize(objective, space, method=method, max_evaluations=2 * rows, seed=0, **options)
"""


def resume(method, record_each_row=False, rows=ROWS):
    """Seconds from the start of Python to the first new evaluation, and the checkpoint's megabytes."""
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(2):
            command = [sys.executable, "-c", SCRIPT, method, folder, str(rows), str(int(record_each_row))]
            done = subprocess.run(command, capture_output=True, text=True)
            assert done.returncode == -9, done.stderr
        return [float(done.stdout), sum(file.stat().st_size for file in Path(folder).iterdir()) >> 20]


def main():
    rows = [[method, "many", *resume(method)] for method in ("random", "cmaes", "genetic", "tempering")]
    rows.append(["random", "one", *resume("random", record_each_row=True)])
    publish(
        "speed.resume",
        "Resuming 1,000,000 evaluations",
        "CPU seconds from the start of Python to the first new evaluation, after kill -9 of a run with 10 parameters. "
        "The target is 5 s. Quick evaluations share a journal record; slow ones have one each, as in the last line.",
        table(["Method", "Rows in a record", "Seconds", "Checkpoint, MB"], rows),
    )


if __name__ == "__main__":
    main()
