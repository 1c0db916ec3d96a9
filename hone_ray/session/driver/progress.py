"""Shows how a run is going."""

from __future__ import annotations

import heapq
import logging
import shutil
import sys
import time

from hone_ray.results.pace import Pace
from hone_ray.results.result import Result
from hone_ray.results.summary import last_report, span, spending, status_counts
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
        self._result, self._always, self._terminal = result, always, terminal
        # The rate of an earlier start says little about this one.
        self._pace = Pace(budget, max_time, (result.elapsed, result.evaluations))
        self._has_bar = terminal.is_interactive or "ipykernel" in sys.modules
        if self._has_bar:
            log.addFilter(terminal.make_way)
        self._every = _BAR_SECONDS if self._has_bar else _LINE_SECONDS
        self._due = result.elapsed + (0 if self._has_bar else self._every)

    def update(self, elapsed: float, busy: int) -> None:
        """The driver calls this at every turn, so between two showings it is one comparison."""
        if elapsed >= self._due:
            began = time.thread_time()
            self._show(elapsed, f"{busy} busy", self._pace.time_left(self._result, elapsed), *self._reports())
            self._due, self._always = elapsed + max(self._every, (time.thread_time() - began) / _SHARE), True

    def _reports(self) -> list[str]:
        """Of the evaluations that have come furthest."""
        reporting = [(id, each) for id, each in self._result.busy.items() if each.curve]
        furthest = heapq.nlargest(_MOST_REPORTS, reporting, key=lambda pair: pair[1].curve[-1][0])
        return [f"[{id}] {last_report(each, self._result.table.objectives)}" for id, each in sorted(furthest)]

    def _show(self, elapsed: float, *more: str) -> None:
        result = self._result
        best = result.best_value if len(result.objectives) == 1 else None
        counts = status_counts(result)
        failed = counts.total() - counts["ok"] - counts["pruned"]
        budget, share = self._pace.budget, self._pace.share(result, elapsed)
        parts = [
            f"{result.evaluations:,}{f'/{budget:,}' if budget else ''} evals",
            *(words for words, _ in spending(result)),
            "" if best is None else f"best {best:.6g}",
            f"{failed:,} failed" if failed else "",
            f"{counts['pruned']:,} pruned" if counts["pruned"] else "",
        ]
        line = ", ".join(filter(None, [*parts, *more]))
        if not self._has_bar:
            return self._terminal.write(f"hone_ray: {line}\n")
        from tqdm import tqdm

        layout = "{desc}" if share is None else "{percentage:3.0f}%|{bar:8}| {desc}"
        width, plain = shutil.get_terminal_size((120, 24)).columns - 1, not self._terminal.has_unicode
        self._terminal.draw(tqdm.format_meter(share or 0, 1, 0, width, line, plain, bar_format=layout))

    def close(self) -> None:
        self._terminal.end_line()
        if self._always or self._has_bar:
            self._show(self._result.elapsed, span(self._result.elapsed))
        if self._has_bar:
            log.removeFilter(self._terminal.make_way)
            self._terminal.leave_bar()
