"""A run as one HTML page that loads nothing else and runs no script. The dashboard is made of the same parts."""

import base64
import io
import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from html import escape
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hone_ray.codec import Array
from hone_ray.core.table import OK
from hone_ray.results import summary
from hone_ray.results.frame import column_names, to_frame
from hone_ray.results.front import front
from hone_ray.results.limits import Limit, closest
from hone_ray.results.result import Result
from hone_ray.space import Parameter

CURVES = "Learning curves"
_MOST_ROWS, _MOST_COLUMNS, _MOST_LIMITED = 20, 40, 8
STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #202124; background: white; margin: 2em auto; padding: 0 1em;
       max-width: 1200px }
h1 { margin-bottom: 0; overflow-wrap: anywhere }
h2 { margin-top: 1.6em; border-bottom: 1px solid #dadce0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15em 1.4em .15em 0; text-align: left; vertical-align: top }
pre { margin: 0; white-space: pre-wrap; overflow-wrap: anywhere; min-width: 20em }
.rows { overflow-x: auto }
.rows table { white-space: nowrap }
.rows tr { border-bottom: 1px solid #eee }
.plots { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(480px, 100%), 1fr)); gap: 1.5em 2em }
mark { color: #b3261e; background: #fce8e6 }
figure { margin: 0 }
figure.wide { grid-column: 1 / -1 }
figcaption { font-weight: 600 }
img { max-width: 100% }
"""


class Picture(NamedTuple):
    """A plot that is not drawn yet. `draw` takes `ax`, or else `figure`, and returns None if it has no subject."""

    caption: str
    draw: Callable[..., Any]
    size: tuple[float, float] = (6.2, 3.9)
    wide: bool = False
    takes: str = "ax"
    caveat: str = ""

    def html(self) -> str:
        import matplotlib  # the dashboard shows its tables before it has waited for this
        from matplotlib.figure import Figure

        # The browser sets the plots' text, so it has the glyphs that matplotlib's font lacks.
        # With a fixed salt, the same rows give the same bytes.
        settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "", "text.usetex": False}
        with matplotlib.rc_context(settings), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = Figure(self.size, layout="constrained")
            if self.draw(**{self.takes: figure.add_subplot() if self.takes == "ax" else figure}) is None:
                return ""
            figure.savefig(svg := io.BytesIO(), format="svg", dpi=130, metadata={"Date": None})
        source = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
        caption, kind = escape(self.caption), ' class="wide"' * self.wide
        image = f'<img alt="{caption}" src="{source}">' + f"<p><small>{self.caveat}</small></p>" * bool(self.caveat)
        return f"<figure{kind}><figcaption>{caption}</figcaption>{image}</figure>"


def page(result: Result, title: str) -> str:
    figures = "\n".join(picture.html() for picture in pictures(result))
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)}</title>
<style>{STYLE}</style>
</head>
<body>
<h1>{escape(title)}</h1>
{summary.html(result)}
<h2>Plots</h2>
<div class="plots">{figures}</div>
{best_rows(result)}
{failures(result)}
</body>
</html>
"""


def pictures(result: Result) -> Iterator[Picture]:
    """The plots that suit a run. Listing them costs nothing."""
    plots, objectives = result.plot, list(result.objectives)
    count = min(len(result.search_space.varied), plots.MOST_PARAMETERS)
    limited = [name for name in result.search_space.limited_outputs if name not in objectives]

    def importance(ax: Any) -> Any:
        return plots.importance(ax=ax) if plots._importance(None) else None

    def contour(ax: Any) -> Any:
        shares = plots._importance(None)
        return plots.contour(*list(shares)[:2], ax=ax) if any(shares.values()) else None

    for name in [*objectives[:4], *limited[:_MOST_LIMITED]]:
        yield Picture(f"History of {name}", partial(plots.history, name))
    if "curve" in result.table.extras or any(each.curve for each in result.trainings.values()):
        yield Picture(CURVES, plots.curves)
    if len(objectives) > 1:
        yield Picture("Front", plots.front)
    if count > 1:
        caveat = "The shares come from a model, which knows only where the search went."
        yield Picture("Importance", importance, (6.2, min(1.2 + 0.3 * count, 3.9)), caveat=caveat)
        if not limited or result.feasible:
            yield Picture("The two most important parameters", contour)
    yield Picture("Workers", plots.timeline, (6.2, min(1.6 + 0.3 * len(result.table.workers), 3.9)))
    if "temperatures" in result.info:
        yield Picture("Ladder", plots.ladder)
    size = (12.5 if count > 2 else 8), 0.6 + 2.6 * math.ceil(count / 4)
    yield Picture("Each parameter", plots.slices, size, wide=True, takes="figure")
    if count > 1:
        yield Picture("All parameters", plots.parallel, (12.5, 4.2), wide=True)


def best_rows(result: Result, link: Callable[[int], str] = str) -> str:
    """`link` gives the HTML for an id."""
    table, several, noisy = result.ranked, len(result.objectives) > 1, result.study.averages
    ids = np.sort(front(table, result.ids)[0] if several else result.ids[table.penalty[result.ids] == 0])
    ids = ids[np.argsort(table.values[ids, 0] * table.signs[0], kind="stable")]
    heading = f"Front: {len(ids):,} rows" if several else "Best single rows" if noisy else "Best rows"
    if not len(ids) and table.space.limits and len(tried := table.contenders(result.ids)):
        heading, ids = "No feasible row: the closest", closest(table, tried)
    elif several and len(ids) > _MOST_ROWS:
        heading += f", {_MOST_ROWS} of them from end to end"
        ids = ids[np.linspace(0, len(ids) - 1, _MOST_ROWS).astype(int)]
    return f"<h2>{heading}</h2>\n{_rows(result, ids[:_MOST_ROWS], link) if len(ids) else '<p>None.</p>'}"


def _rows(result: Result, ids: Array, link: Callable[[int], str]) -> str:
    frame = to_frame(result.ranked, ids, result.study.imported)
    bookkeeping = ("status", "error", "start", "worker", "feasible", "curve")
    shown = columns(result, frame[[name for name in frame if name in result.objectives or name not in bookkeeping]])
    headers, cells = zip(*list(shown.values())[:_MOST_COLUMNS], strict=True)
    return grid(["id", *map(escape, headers)], zip(map(link, ids.tolist()), *cells, strict=True))


def columns(result: Result, frame: pd.DataFrame) -> dict[str, tuple[str, list[str]]]:
    """Each column of some finished rows, the objectives first: its header as text, and its cells as HTML."""
    ids = frame.index.to_numpy()
    parameters = {column: result.search_space[name] for name, column in column_names(result.table).items()}
    limits = [Limit.of(limit) for limit in result.search_space.limits]
    succeeded = result.table.status[ids] == OK
    headers: dict[str, str] = {}  # of the outputs with limits, which follow the objectives
    broken: set[tuple[str, int]] = set()
    for limit, excess in zip(limits, result.ranked.excess(ids).T if limits else (), strict=True):
        for name in (item for kind, item in limit.measured if kind == "output"):
            column = f"output_{name}" if f"output_{name}" in frame else name
            rule = f" {limit.relation} {limit.formula or format(limit.sides(result.ranked, ids)[1], '.6g')}"
            header = headers.get(column, column)
            headers[column] = header + ("," * (header != column) + rule) * (limit.name == name)
            broken.update((column, id) for id in ids[succeeded & ~(excess <= 0)].tolist())

    def marked(name: str, id: int, value: Any) -> str:
        html = cell(value, parameters.get(name))
        return f"<mark>{html}</mark>" if (name, id) in broken else html

    return {
        name: (headers.get(name, name), list(map(partial(marked, name), ids.tolist(), frame[name].tolist())))
        for name in dict.fromkeys([*result.objectives, *filter(frame.__contains__, headers), *frame])
    }


def cell(value: Any, parameter: Parameter | None = None) -> str:
    """A DataFrame's value as HTML."""
    missing = value is pd.NA or (isinstance(value, float) and math.isnan(value))
    if parameter is None:
        return "" if missing or value is None else escape(summary.shown(value))
    if value is None:
        return "None"
    return "<i>off</i>" if missing else escape(summary.shown(summary.told_apart(parameter, value)))


def failures(result: Result, link: Callable[[int], str] = str) -> str:
    groups = summary.common_errors(result)
    rows = []
    for (status, _), ids in groups[:_MOST_ROWS]:
        error = result.table.extras["error"][ids[0]]
        params = result.search_space.decode(result.table.points[ids[:1]])[0]
        example = ", ".join(f"{name}={summary.shown(value)}" for name, value in params.items())
        text = error if len(error) <= 3000 else f"{error[:1000]} … {error[-2000:]}"
        first = f"id {link(ids[0])}: {escape(example[:400])}"
        rows.append([f"{len(ids):,}", status, f"<pre>{escape(text)}</pre>", f"<pre>{first}</pre>"])
    rest = sum(len(ids) for _, ids in groups[_MOST_ROWS:])
    listed = grid(["rows", "status", "error", "first at"], rows) if rows else "<p>None.</p>"
    return f"<h2>Failures</h2>\n{listed}" + f"<p>{rest:,} more rows have other errors.</p>" * bool(rest)


def grid(header: Iterable[str], rows: Iterable[Iterable[Any]]) -> str:
    """A table. The header and the cells are HTML."""
    head = "".join(f"<th>{name}</th>" for name in header)
    body = "\n".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f'<div class="rows"><table><tr>{head}</tr>\n{body}</table></div>'
