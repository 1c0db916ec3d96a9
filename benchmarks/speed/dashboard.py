"""How soon the dashboard shows a large run and a new result in Chromium, and what it costs the run."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.harness.browser import chromium, resize, text
from benchmarks.harness.pages import headline, publish, table
from benchmarks.speed.command_line import SPACE, objective, run
from hone_ray import optimize

ROWS, OPENINGS, RESULTS, TURNS, TURN = 100_000, 3, 8, 3, 15  # the last in seconds


def seconds_until(condition):
    began = time.monotonic()
    while not condition():
        assert time.monotonic() < began + 120
        time.sleep(0.05)
    return time.monotonic() - began


def cpu(process):
    """With that of its descendants."""
    return sum(sum(each.cpu_times()[:4]) for each in [process, *process.children(recursive=True)])


@contextlib.contextmanager
def opened(browser, folder):
    """The server's process, and the seconds from its start until the page shows the table."""
    began, command = time.monotonic(), [sys.executable, "-m", "hone_ray.cli", "dashboard", folder]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            browser.get(server.stdout.readline())
            seconds_until(lambda: "latest first" in text(browser, ".pager"))
            yield server, time.monotonic() - began
        finally:
            browser.get("about:blank")
            server.terminate()


def all_drawn(browser):
    return browser.execute_script("return !document.querySelector('[data-caption]:empty:not(.blank)')")


def opening(browser, folder):
    with opened(browser, folder) as (server, seconds):
        return seconds, cpu(server), seconds + seconds_until(lambda: all_drawn(browser))


@contextlib.contextmanager
def resumed(folder, function, **options):
    """The run goes on in a thread. Gives a list with the time of each new result."""
    times, over = [], threading.Event()
    options |= {"method": "random", "max_evaluations": 10 * ROWS, "seed": 0, "progress": False, "keep_results": True}
    options["callback"] = lambda _: times.append(time.monotonic()) or over.is_set()
    driver = threading.Thread(target=optimize, args=(function, SPACE), kwargs={"checkpoint": folder, **options})
    driver.start()
    try:
        seconds_until(lambda: len(times) > 2)
        yield times
    finally:
        over.set()
        driver.join()


def slow(**params):
    time.sleep(1.3)
    return objective(**params)


def delays(browser, folder, choice):
    """Seconds from the objective's return until the table has the row, from the page's opening on."""
    returned = {}

    def function(trial, **params):
        try:
            return slow(**params)
        finally:
            returned[trial.id] = time.monotonic()

    def newest():
        return int(text(browser, "#listing a") or 0)

    with resumed(folder, function), opened(browser, folder):
        browser.execute_script("location.hash = arguments[0]", choice)
        shown, first = {}, max(returned) + 1
        while len(shown) < RESULTS:
            time.sleep(0.05)
            shown |= {id: time.monotonic() for id in range(first + len(shown), newest() + 1)}
    return [shown[id] - returned[id] for id in shown]


def busy(**params):
    end = time.thread_time() + 0.1
    while time.thread_time() < end:
        pass
    return objective(**params)


def costs(browser, folder):
    """Evaluations a second without and with the page, and the shares of a core that server and browser take."""

    def rate():
        before = len(times)
        time.sleep(TURN)
        return (len(times) - before) / TURN

    psutil.Process().cpu_affinity([0])  # the run and the server inherit it, and the browser is older
    with resumed(folder, busy) as times:
        for _ in range(TURNS):
            alone = rate()
            with opened(browser, folder) as (server, _):
                seconds_until(lambda: all_drawn(browser))
                used = {each: cpu(each) for each in (server, psutil.Process(browser.service.process.pid))}
                yield alone, rate(), *((cpu(each) - before) / TURN for each, before in used.items())


def main():
    with tempfile.TemporaryDirectory() as temporary, chromium() as browser:
        resize(browser, 1280, 900)
        blocks, single = Path(temporary, "blocks"), Path(temporary, "single")
        run(ROWS, checkpoint=blocks)
        run(ROWS, checkpoint=single, callback=lambda _: False)
        opens = [
            [name, *map(float, np.median([opening(browser, folder) for _ in range(OPENINGS)], axis=0))]
            for name, folder in {"Rows in blocks": blocks, "A record a row": single}.items()
        ]
        views = {"Latest first": "", "Sorted and filtered": "sort=id&descending=true&filter=status!=pruned"}
        found = {name: delays(browser, single, choice) for name, choice in views.items()}
        alone, watched, *shares = map(float, np.mean(list(costs(browser, single)), axis=0))
    publish(
        "speed.dashboard",
        "The dashboard",
        f"A run of {ROWS:,} evaluations of 10 parameters on a local disk, in headless Chromium on the same machine. "
        f"The machine's load average at the end was {os.getloadavg()[1]:.1f}, of which this benchmark makes about 2.",
        f"Seconds from the start of `hone-ray dashboard`, as the median of {OPENINGS}. The target is 3 s until the "
        "page shows the summary and the table.",
        table(["Journal", "Summary and table", "The server's CPU time until then", "All plots"], opens),
        f"Seconds from the objective's return until its row is in the table, over {RESULTS} results while the first "
        "plots are drawn. The target is 3 s.",
        table(["Table", "Median", "Longest"], [[k, statistics.median(v), max(v)] for k, v in found.items()]),
        f"The worst case for the run: a busy objective and the server share one core. "
        f"In {TURNS} turns of {TURN} s each way:",
        table(
            ["Evaluations a second, alone", "With the page open", "The server's share of a core", "The browser's"],
            [[alone, watched, *(f"{share:.1%}" for share in shares)]],
        ),
        headlines=[
            headline(f"Seconds to open {ROWS:,} rows", max(row[1] for row in opens), at_most=3),
            headline("Seconds until a new result shows, at most", max(map(max, found.values())), at_most=3),
        ],
    )


if __name__ == "__main__":
    main()
