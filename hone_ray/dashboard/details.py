"""All that is known of one evaluation, as HTML."""

from html import escape

import click
import numpy as np

from hone_ray.core.curves import Curve, Metrics, Training
from hone_ray.core.table import PENDING
from hone_ray.dashboard.follower import Follower
from hone_ray.dashboard.listing import cells
from hone_ray.results import report, summary
from hone_ray.results.curves import curves_frame
from hone_ray.results.frame import column_names
from hone_ray.results.result import Result

_MOST_REPORTS, _MOST_LOG = 200, 100_000  # the latter in characters


def reports_of(result: Result, id: int) -> tuple[Curve, Metrics]:
    if training := result.trainings.get(id):
        return training.curve, training.metrics
    return result.table.reports(id) if 0 <= id < result.table.issued else ([], [])


def details(run: Follower, id: int) -> dict[str, str]:
    result = run.result
    if not 0 <= id < result.table.issued:
        return {"facts": f"<p>This run has no evaluation {id}.</p>", "log": "", "reports": ""}
    return {"facts": _facts(run, id), "log": _log(result, id), "reports": _reports(result, id)}


def _facts(run: Follower, id: int) -> str:
    result, error = run.result, None
    table, space = result.table, result.search_space
    if training := result.trainings.get(id):
        state = "paused" if not training.worker else "running" if run.is_live else "cut off"
        facts = {"status": state, "worker": escape(summary.plain(training.worker or ""))}
    elif table.status[id] == PENDING:
        facts = {"status": "waiting"}
    else:
        error = table.extras["error"][id] if "error" in table.extras else None
        *columns, _ = cells(result, np.array([id])).items()  # the last is the error, cut short
        parameters = set(column_names(table).values())
        facts = {header: "".join(column) for name, (header, column) in columns if name not in parameters}
    params = space.decode(table.points[[id]])[0]
    # In full, to be copied.
    values = {
        name: repr(value) if type(value) is float else report.cell(value, space[name]) for name, value in params.items()
    }
    failure = f'<h3>Error</h3><pre class="problem">{escape(_printable(error))}</pre>' if error else ""
    return f"{_pairs(facts)}{failure}<h3>Parameters</h3>{_pairs(values)}"


def _pairs(facts: dict[str, str]) -> str:
    rows = "".join(f"<tr><th>{escape(name)}</th><td>{html}</td></tr>" for name, html in facts.items() if html)
    return f"<table>{rows}</table>"


def _log(result: Result, id: int) -> str:
    if result.belongings.folders is None:
        return "<h3>Log</h3><p>A saved result holds no logs.</p>"
    if not (text := result.log(id)):
        return "<h3>Log</h3><p>Nothing was printed.</p>"
    # Cut in large steps, so that a growing log seldom moves under the reader's eyes.
    cut = max(len(text) // _MOST_LOG - 1, 0) * _MOST_LOG
    note = f"<p>This is the end. <code>hone-ray logs RUN {id}</code> prints all of it.</p>" * bool(cut)
    return f'<h3>Log</h3><pre class="log">{escape(_printable(text[cut:]))}</pre>{note}'


def _printable(text: str) -> str:
    """Without colour codes, and of a progress bar only its last state."""
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in click.unstyle(text).split("\n"))


def _reports(result: Result, id: int) -> str:
    curve, metrics = reports_of(result, id)
    if not curve:
        return ""
    last = Training(0, None, curve[-_MOST_REPORTS:], metrics[-_MOST_REPORTS:])
    frame = curves_frame(result.table, result.ids[:0], {id: last}).drop(columns="id")
    rows = zip(*(map(report.cell, column.tolist()) for _, column in frame.items()), strict=True)
    heading = "Reports" if len(curve) <= _MOST_REPORTS else f"The last {_MOST_REPORTS} of {len(curve):,} reports"
    return f"<h3>{heading}</h3>{report.grid(map(escape, frame), rows)}"
