"""The page's sections about the run as a whole, as HTML."""

import time
from html import escape

import numpy as np

from hone_ray.dashboard.follower import Follower
from hone_ray.results import report, summary
from hone_ray.results.frame import column_names
from hone_ray.results.result import Result

_MOST_RUNNING, _MOST_PARAMETERS = 100, 12


def link(id: int) -> str:
    """To an evaluation's details."""
    return f'<a href="#id={id}" data-id="{id}">{id}</a>'


def overview(run: Follower) -> dict[str, str]:
    result = run.result
    return {
        "tiles": _driver(run) + _progress(run) + run.once("best", lambda: _best(result)),
        "summary": run.once("summary", lambda: summary.html_table(summary.findings(result))),
        "running": _running(result, run.is_live),
        "leaders": run.once("leaders", lambda: report.best_rows(result, link)),
        "failures": run.once("failures", lambda: report.failures(result, link)),
    }


def _tile(label: str, headline: str, detail: str, kind: str = "") -> str:
    """`detail` is HTML."""
    return f'<div class="tile {kind}"><small>{escape(label)}</small><b>{escape(headline)}</b><p>{detail}</p></div>'


def _driver(run: Follower) -> str:
    result, driver = run.result, run.driver
    if result.stop_reason:
        return _tile("Driver", "Ended", escape(summary.ending(result)))
    if driver is None:
        return _tile("Driver", "None", "this is a saved result")
    name = escape(summary.plain(driver.name))
    if driver.alive:
        return _tile("Driver", "Alive", name, "alive")
    if result.is_by_hand:
        return _tile("Driver", "None", "the run goes on by ask and tell")
    return _tile("Driver", "Dead", f"{name} was last heard {summary.span(round(driver.silence))} ago", "dead")


def _progress(run: Follower) -> str:
    result, pace, elapsed = run.result, run.pace, run.elapsed
    count = f"{result.evaluations:,}" + (f" of {pace.budget:,}" if pace.budget else "")
    share = pace.share(result, elapsed)
    bar = "" if share is None else f'<progress value="{share:.3f}"></progress>'
    spent = ", ".join(words for words, _ in summary.spending(result)) or f"method {summary.plain(result.method)}"
    taken = summary.span(round(elapsed) or elapsed) + (f" of {summary.span(pace.max_time)}" if pace.max_time else "")
    left = pace.time_left(result, elapsed) if run.is_live else ""
    return _tile("Evaluations", count, bar + escape(spent)) + _tile(
        "Time", left or taken, f"after {taken}" * bool(left)
    )


def _best(result: Result) -> str:
    if len(result.objectives) > 1:
        return _tile("Best trade-offs so far", f"{len(result.front):,}", "on the front")
    label = f"Best {summary.plain(next(iter(result.objectives)), 30)} so far"
    if (id := result.best_id) is None:
        return _tile(label, "None", "")
    return _tile(label, summary.shown(result.best_value), f"evaluation {link(id)}")


def _running(result: Result, is_live: bool) -> str:
    """Those that a worker has come first, and then those that wait to go on."""
    trainings, space, objectives = result.trainings, result.search_space, result.table.objectives
    if result.stop_reason and not trainings:
        return ""
    ids = sorted(trainings, key=lambda id: (not trainings[id].worker, id))[:_MOST_RUNNING]
    names = list(column_names(result.table))[:_MOST_PARAMETERS]
    rows = []
    for id, params in zip(ids, space.decode(result.table.points[np.array(ids, int)]), strict=True):
        each = trainings[id]
        state = "paused" if not each.worker else "cut off"
        if each.worker and is_live:
            state = f"for {summary.span(round(max(time.time() - each.start, 0)))}"
        last = escape(summary.last_report(each, objectives)) if each.curve else ""
        values = (report.cell(params.get(name, np.nan), space[name]) for name in names)
        rows.append([link(id), last, state, *values, escape(summary.plain(each.worker or ""))])
    busy = sum(bool(each.worker) for each in trainings.values())
    counts = (busy, "running" if is_live else "cut off"), (len(trainings) - busy, "paused")
    heading = ", ".join(f"{count:,} {words}" for count, words in counts if count)
    header = ["id", "last report", "state", *map(escape, names), "worker"]
    listed = report.grid(header, rows) if rows else "<p>No evaluation is under way.</p>"
    return f"<h2>Under way <small>{heading}</small></h2>{listed}"
