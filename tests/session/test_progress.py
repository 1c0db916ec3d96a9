import logging
import os
import sys

import pytest

from hone_ray import RandomSearch, optimize
from hone_ray.executors.outbox import console
from hone_ray.session.driver.progress import Progress
from hone_ray.session.driver.terminal import Terminal
from tests.support import box


@pytest.mark.parametrize(
    ("budget", "max_time", "ending"),
    [
        (12, None, "/12 evals, best 2, 1 failed, 4 busy, 2 min 00 s left"),
        (12, 50, "10 s left"),
        (None, None, "busy"),
    ],
)
def test_a_log_gets_a_plain_line_now_and_then(capsys, budget, max_time, ending):
    optimizer = RandomSearch(box(1))
    trials = optimizer.ask(3)
    live = optimizer._session.result(live=True)
    progress = Progress(live, Terminal(), budget, False, max_time)
    for trial, value in zip(trials, [5, float("nan"), 2], strict=True):
        optimizer.tell(trial, value)
    for elapsed in 1, 29, 40, 41:
        progress.update(elapsed, 4)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith(ending) and live._frame is None


@pytest.mark.parametrize(("terminal", "progress", "shown"), [(0, None, 0), (0, True, 1), (1, None, 1), (1, False, 0)])
def test_a_short_run_shows_only_in_a_terminal_or_on_request(capsys, monkeypatch, terminal, progress, shown):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    optimize(lambda x0: 1, box(1), method="random", max_evaluations=5, progress=progress)
    printed = capsys.readouterr().err
    assert ("5/5 evals, best 1" in printed) == shown and ("100%|" in printed) == (shown and terminal)


def test_the_bar_is_drawn_only_when_it_changes_and_makes_way_for_a_notice(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    log = logging.getLogger("hone_ray")
    monkeypatch.setattr(log, "handlers", [logging.StreamHandler(sys.stderr)])
    progress = Progress(RandomSearch(box(1)).result(), Terminal(), 5, False)
    for elapsed in range(0, 500, 100):
        progress.update(elapsed, 4)
    log.warning("Notice")
    progress.update(600, 4)
    progress.close()
    before, after = capsys.readouterr().err.split("\rNotice\n")
    assert before.count("4 busy") == after.count("4 busy") == 1 and not log.filters


def test_a_character_may_reach_a_terminal_byte_by_byte(capsys, monkeypatch):
    def objective(x0):
        for byte in "é\n".encode():
            os.write(2, bytes([byte]))
            console.drain()
        return x0

    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    optimize(objective, box(1), method="random", max_evaluations=1, progress=False)
    assert capsys.readouterr().err == "[0] é\n"
