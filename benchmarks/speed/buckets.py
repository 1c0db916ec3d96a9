"""How long a day's run in a bucket takes to open and to resume, and in how many requests. Needs `integrations`."""

import contextlib
import os
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import fsspec

from benchmarks.harness import s3
from benchmarks.harness.pages import headline, publish, table
from hone_ray import RangeParameter, Result, optimize
from hone_ray.storage.bucket.store import Bucket

SPACE = [RangeParameter(f"x{i}", -5, 5) for i in range(10)]
EPOCHS = 60


def simulate(**params):
    return sum(value * value for value in params.values())


def train(trial, **params):
    for epoch in range(1, EPOCHS + 1):
        trial.report(epoch, simulate(**params) + 1 / epoch)
    (trial.dir / "model").write_bytes(bytes(100))
    return simulate(**params)


def search(url, objective, budget, callback):
    options = {"method": "cmaes", "seed": 0, "keep_results": True, "progress": False}
    return optimize(objective, SPACE, max_evaluations=budget, checkpoint=url, callback=callback, **options)


def make(url, objective, rows, drivers):
    """In memory, with an upload after each record; and then copied to the server."""

    def append(store, data, append=Bucket.append):
        append(store, data)
        store.send(store.written)

    with patch.object(Bucket, "append", append):
        for driver in range(1, drivers + 1):
            search("memory://day", objective, rows * driver // drivers, lambda result: False)
    memory = fsspec.filesystem("memory")
    objects = {url + key.removeprefix("/day"): memory.cat_file(key) for key in memory.find("/day")}
    fsspec.filesystem("s3").pipe(objects, batch_size=4)
    memory.rm("/day", recursive=True)
    return len(objects), sum(map(len, objects.values())) / 1e6


def measure(server, url, objective, rows):
    def used():
        return time.process_time() - began, server.requests - before

    began, before = time.process_time(), server.requests
    assert len(Result.load(url).df) == rows
    opening, resuming = used(), []
    began, before = time.process_time(), server.requests
    search(url, objective, rows + 1, lambda result: result.evaluations > rows and resuming.append(used()))
    return [*opening, *resuming[0]]


def main():
    rows = []
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(s3.Server(Path(folder, "log"))) as server:
        os.environ.update(server.environment)
        for label, objective, count, drivers in [
            ("A result every 2 s", simulate, 43_200, 1),
            ("A training every 2 minutes", train, 720, 1),
            ("The same, with a new driver every hour", train, 720, 24),
        ]:
            url = f"s3://{s3.BUCKET}/{len(rows)}"
            rows.append([label, count, *make(url, objective, count, drivers), *measure(server, url, objective, count)])
    publish(
        "speed.buckets",
        "Opening a day's run in a bucket",
        "CPU seconds and requests on moto's S3 server: to open a run with `Result.load` and make its `df`, and to "
        "resume it until the first new result. The target is seconds, and few requests. A remote store adds its "
        "latency to each request, and the time to download the journal.",
        f"Each run is of CMA-ES on 10 parameters. A training has {EPOCHS} reports and a file. The runs are made in far "
        "less than a day, but with an upload after every record of the journal.",
        table(["Run", "Rows", "Objects", "MB", "Open, s", "Requests", "Resume, s", "Requests"], rows),
        headlines=[
            headline(
                "Seconds and requests to open it, at most", f"{max(r[4] for r in rows):.2g}, {max(r[5] for r in rows)}"
            )
        ],
        packages=["s3fs", "moto"],
    )


if __name__ == "__main__":
    main()
