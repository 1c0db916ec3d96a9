"""Shows how a run is going."""

from __future__ import annotations

import sys

from hone_ray.results.result import Result

_BAR_SECONDS, _LINE_SECONDS = 0.2, 30.0


class Progress:
    """A bar in a terminal or a notebook, and elsewhere a plain line now and then."""

    def __init__(self, result: Result, budget: int | None, always: bool) -> None:
        self._result, self._budget, self._always = result, budget, always
        self._bar = None
        if sys.stderr.isatty() or "ipykernel" in sys.modules:
            from tqdm import tqdm

            self._bar = tqdm(total=budget, initial=result.evaluations, unit="eval", dynamic_ncols=True)
        self._every = _LINE_SECONDS if self._bar is None else _BAR_SECONDS
        self._due = result.elapsed + self._every

    def update(self, elapsed: float, busy: int) -> None:
        if elapsed >= self._due:
            self._due, self._always = elapsed + self._every, True
            self._show(busy)

    def _show(self, busy: int) -> None:
        result = self._result
        best = result.best_value if len(result.objectives) == 1 else None
        text = ("" if best is None else f"best {best:.6g}, ") + f"{busy} busy"
        if self._bar is None:
            print(f"{result.evaluations}/{self._budget or '?'} evaluations, {text}", file=sys.stderr, flush=True)
        else:
            self._bar.n = result.evaluations
            self._bar.set_postfix_str(text)

    def close(self) -> None:
        if self._always or self._bar is not None:
            self._show(0)
        if self._bar is not None:
            self._bar.close()
