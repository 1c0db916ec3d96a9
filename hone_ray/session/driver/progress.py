"""Shows how a run is going."""

from __future__ import annotations

import heapq
import logging
import math
import shutil
import sys
import time
from typing import Any

from hone_ray.executors.outbox import console
from hone_ray.results.result import Result
from hone_ray.results.summary import last_report, span, status_counts
from hone_ray.session.driver.terminal import Terminal

log = logging.getLogger("hone_ray")

_BAR_SECONDS, _LINE_SECONDS = 0.2, 30.0
_MOST_REPORTS = 3
_SHARE = 0.01  # the most of the driver's time that showing may take


class Progress:
    """A bar in a terminal or a notebook, and elsewhere a plain line now and then.

    `budget` and `max_time` are totals over all resumes. With `always`, even a short run leaves a line in a log.
    """

    def __init__(
        self, result: Result, terminal: Terminal, budget: int | None, always: bool, max_time: float | None = None
    ) -> None:
        self._result, self._budget, self._always, self._max_time = result, budget, always, max_time
        self._terminal = terminal
        self._first = result.elapsed, result.evaluations  # the rate of an earlier start says little about this one
        self._bar: Any = None
        if terminal.is_interactive or "ipykernel" in sys.modules:
            from tqdm import tqdm

            layout = "{percentage:3.0f}%|{bar:8}| {desc}" if budget or max_time else "{desc}"
            # Left to itself, tqdm shows nothing in a terminal that reports no size, as a container's may.
            columns, lines = shutil.get_terminal_size((120, 24))
            self._bar = tqdm(total=1, bar_format=layout, ncols=columns - 1, nrows=lines, file=terminal)
            terminal.make_way = self._make_way
            log.addFilter(self._make_way)
        self._every = _LINE_SECONDS if self._bar is None else _BAR_SECONDS
        self._due = result.elapsed + (self._every if self._bar is None else 0)

    def _make_way(self, _notice: logging.LogRecord | None = None) -> bool:
        """A notice, or what an evaluation prints, gets a line of its own."""
        with console.lock:
            if self._bar.desc:
                self._bar.clear(nolock=True)
                self._bar.desc = ""
        return True

    def update(self, elapsed: float, busy: int) -> None:
        """The driver calls this at every turn, so between two showings it is one comparison."""
        if elapsed >= self._due:
            began = time.thread_time()
            self._show(elapsed, f"{busy} busy", self._time_left(elapsed), *self._reports())
            self._due, self._always = elapsed + max(self._every, (time.thread_time() - began) / _SHARE), True

    def _reports(self) -> list[str]:
        """Of the evaluations that have come furthest."""
        reporting = [(id, each) for id, each in self._result.busy.items() if each.curve]
        furthest = heapq.nlargest(_MOST_REPORTS, reporting, key=lambda pair: pair[1].curve[-1][0])
        return [f"[{id}] {last_report(each, self._result.table.objectives)}" for id, each in sorted(furthest)]

    def _time_left(self, elapsed: float) -> str:
        seconds, done = elapsed - self._first[0], self._result.evaluations - self._first[1]
        left = (self._max_time or math.inf) - elapsed
        if self._budget and done > 0:
            left = min(left, (self._budget - self._result.evaluations) * seconds / done)
        return f"{span(max(math.ceil(left), 0))} left" if left < math.inf else ""

    def _show(self, elapsed: float, *more: str) -> None:
        result = self._result
        best = result.best_value if len(result.objectives) == 1 else None
        counts = status_counts(result)
        failed = counts.total() - counts["ok"] - counts["pruned"]
        parts = [
            f"{result.evaluations:,}{f'/{self._budget:,}' if self._budget else ''} evals",
            "" if best is None else f"best {best:.6g}",
            f"{failed:,} failed" if failed else "",
            f"{counts['pruned']:,} pruned" if counts["pruned"] else "",
        ]
        share = max(result.evaluations / (self._budget or math.inf), elapsed / (self._max_time or math.inf))
        line = ", ".join(filter(None, [*parts, *more]))
        with console.lock:
            if self._bar is None:
                self._terminal.write(f"hone_ray: {line}\n")
            elif line != self._bar.desc and self._terminal.unfinished is None:  # a notebook stores all that is written
                self._bar.n, self._bar.desc = min(share, 1), line
                self._bar.refresh(nolock=True)

    def close(self) -> None:
        self._terminal.end_line()
        if self._always or self._bar is not None:
            self._show(self._result.elapsed, span(self._result.elapsed))
        if self._bar is not None:
            self._terminal.make_way = lambda: None
            log.removeFilter(self._make_way)
            self._bar.close()
