"""Keeps the plots, and decides when one is worth drawing again."""

import math
import time
from collections.abc import Callable
from functools import partial
from html import escape
from typing import NamedTuple

from hone_ray.blas import one_thread
from hone_ray.dashboard.details import reports_of
from hone_ray.dashboard.follower import Follower
from hone_ray.results import report

OWN_CURVE = "Curve"  # of the evaluation whose details are open
_SHARE = 0.025  # of a core, that one plot may take while the run goes on


class Drawing(NamedTuple):
    html: str = ""
    subject: tuple[int | None, int] = (None, -1)  # the evaluation, if it is about one, and the run's count of changes
    rows: int = 0
    due: float = -math.inf


class Painter:
    def __init__(self, run: Follower) -> None:
        self._run = run
        self._drawings: dict[str, Drawing] = {}

    def captions(self, id: int | None) -> list[str]:
        has_curve = id is not None and bool(reports_of(self._run.result, id)[0])
        return [picture.caption for picture in report.pictures(self._run.result)] + [OWN_CURVE] * has_curve

    def job(self, caption: str, id: int | None) -> Callable[[], str]:
        """A function that gives the plot's HTML. It may take seconds, and can run in another thread than the reader."""
        run, old = self._run, self._drawings.get(caption, Drawing())
        if not run.has_run or caption not in self.captions(id):
            return str
        id = id if caption == OWN_CURVE else None
        subject = id, run.changes if caption in (OWN_CURVE, report.CURVES) else run.row_changes
        # While a run is young, each few rows change the picture.
        rests = run.is_live and time.monotonic() < old.due and len(run.result.ids) <= 2 * old.rows
        if old.subject == subject or (rests and old.subject[0] == id):
            return lambda: old.html
        result = run.once("snapshot", run.snapshot, subject[1] if caption in (OWN_CURVE, report.CURVES) else None)

        def draw() -> str:
            from hone_ray.results.plots.curves import curves

            own = report.Picture(OWN_CURVE, partial(curves, result, None, only=id), (5.6, 3))
            picture = next((each for each in report.pictures(result) if each.caption == caption), own)
            began = time.thread_time()
            try:
                with one_thread:
                    html = picture.html()
            except Exception as error:  # the other plots and the tables are still of use
                html = f'<figure><p class="problem">{escape(f"{caption} cannot be drawn: {error!r}")}</p></figure>'
            # A first drawing pays for imports, which says nothing of the next.
            rest = min(time.thread_time() - began, math.inf if old.html else 0.1) / _SHARE
            self._drawings[caption] = Drawing(html, subject, len(result.ids), time.monotonic() + rest)
            return html

        return draw
