"""A run as one HTML page that loads nothing else and runs no script."""

import base64
import io
import math
import warnings
from collections.abc import Iterable, Iterator
from html import escape
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hone_ray.codec import Array
from hone_ray.results import summary
from hone_ray.results.frame import column_names, to_frame
from hone_ray.results.front import front
from hone_ray.results.limits import Limit, closest
from hone_ray.results.result import Result

_MOST_ROWS, _MOST_COLUMNS, _MOST_LIMITED = 20, 40, 8
_STYLE = """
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


def page(result: Result, title: str) -> str:
    # The browser sets the plots' text, so it has the glyphs that matplotlib's font lacks.
    with matplotlib.rc_context({"svg.fonttype": "none", "text.usetex": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figures = "\n".join(_figures(result))
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)}</title>
<style>{_STYLE}</style>
</head>
<body>
<h1>{escape(title)}</h1>
{summary.html(result)}
<h2>Plots</h2>
<div class="plots">{figures}</div>
{_best_rows(result)}
{_failures(result)}
</body>
</html>
"""


def _figures(result: Result) -> Iterator[str]:
    plots, objectives = result.plot, list(result.objectives)
    names = plots._names(None, None)

    def axes(width: float = 6.2, height: float = 3.9) -> Any:
        return Figure((width, height), layout="constrained").add_subplot()

    for objective in objectives[:4]:
        yield _image(f"History of {objective}", plots.history(objective, ax=axes()))
    limited = [name for limit in result.search_space.limits for name in limit.outputs if name not in objectives]
    for name in list(dict.fromkeys(limited))[:_MOST_LIMITED]:
        yield _image(f"History of {name}", plots.history(name, ax=axes()))
    if "curve" in result.table.extras or any(each.curve for each in result.trainings.values()):
        yield _image("Learning curves", plots.curves(ax=axes()))
    if len(objectives) > 1:
        yield _image("Front", plots.front(ax=axes()))
    if len(names) > 1 and (ranked := list(plots._importance(None))):
        yield _image("Importance", plots.importance(ax=axes(height=min(1.2 + 0.3 * len(ranked), 3.9))))
        if any(plots._importance(None).values()) and (result.feasible or not limited):
            yield _image("The two most important parameters", plots.contour(ranked[0], ranked[1], ax=axes()))
    yield _image("Workers", plots.timeline(ax=axes(height=min(1.6 + 0.3 * len(result.table.workers), 3.9))))
    if "temperatures" in result.info:
        yield _image("Ladder", plots.ladder(ax=axes()))
    size = (12.5 if len(names) > 2 else 8), 0.6 + 2.6 * math.ceil(len(names) / 4)
    yield _image("Each parameter", plots.slices(figure=Figure(size, layout="constrained"))[0], wide=True)
    if len(names) > 1:
        yield _image("All parameters", plots.parallel(ax=axes(12.5, 4.2)), wide=True)


def _image(caption: str, ax: Any, wide: bool = False) -> str:
    picture = io.BytesIO()
    ax.figure.savefig(picture, format="svg", dpi=130, metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(picture.getvalue()).decode()}"
    caption, kind = escape(caption), ' class="wide"' * wide
    return f'<figure{kind}><figcaption>{caption}</figcaption><img alt="{caption}" src="{source}"></figure>'


def _best_rows(result: Result) -> str:
    table, several, noisy = result.ranked, len(result.objectives) > 1, result.study.averages
    ids = np.sort(front(table, result.ids)[0] if several else result.ids[table.penalty[result.ids] == 0])
    ids = ids[np.argsort(table.values[ids, 0] * table.signs[0], kind="stable")]
    heading = f"Front: {len(ids):,} rows" if several else "Best single rows" if noisy else "Best rows"
    if not len(ids) and table.space.limits and len(tried := table.contenders(result.ids)):
        heading, ids = "No feasible row: the closest", closest(table, tried)
    elif several and len(ids) > _MOST_ROWS:
        heading += f", {_MOST_ROWS} of them from end to end"
        ids = ids[np.linspace(0, len(ids) - 1, _MOST_ROWS).astype(int)]
    return f"<h2>{heading}</h2>\n{_rows(result, ids[:_MOST_ROWS]) if len(ids) else '<p>None.</p>'}"


def _rows(result: Result, ids: Array) -> str:
    frame = to_frame(result.ranked, ids, result.study.imported)
    parameters = {column: result.search_space[name] for name, column in column_names(result.table).items()}
    bookkeeping = ("status", "error", "start", "worker", "feasible", "curve")
    others = [name for name in frame if name not in result.objectives and name not in bookkeeping]
    limits = [Limit.of(limit) for limit in result.search_space.limits]
    headers: dict[str, str] = {}  # of the outputs with limits, which follow the objectives
    broken: set[tuple[str, int]] = set()
    for limit, excess in zip(limits, result.ranked.excess(ids).T if limits else (), strict=True):
        for name in (item for kind, item in limit.measured if kind == "output"):
            column = f"output_{name}" if f"output_{name}" in frame else name
            rule = f" {limit.relation} {limit.formula or format(limit.sides(result.ranked, ids)[1], '.6g')}"
            header = headers.get(column, column)
            headers[column] = header + ("," * (header != column) + rule) * (limit.name == name)
            broken.update((column, id) for id in ids[~(excess <= 0)].tolist())
    names = list(dict.fromkeys([*result.objectives, *filter(frame.__contains__, headers), *others]))[:_MOST_COLUMNS]

    def cell(name: str, value: Any) -> str:
        missing = value is pd.NA or (isinstance(value, float) and math.isnan(value))
        if name not in parameters:
            return "" if missing or value is None else escape(summary.shown(value))
        if value is None:
            return "None"
        return "<i>off</i>" if missing else escape(summary.shown(summary.told_apart(parameters[name], value)))

    def marked(name: str, id: int, value: Any) -> str:
        return f"<mark>{cell(name, value)}</mark>" if (name, id) in broken else cell(name, value)

    columns = [[marked(name, *pair) for pair in zip(ids.tolist(), frame[name].tolist(), strict=True)] for name in names]
    return _table(["id", *(headers.get(name, name) for name in names)], zip(ids.tolist(), *columns, strict=True))


def _failures(result: Result) -> str:
    groups = summary.common_errors(result)
    rows = []
    for (status, _), ids in groups[:_MOST_ROWS]:
        error = result.table.extras["error"][ids[0]]
        params = result.search_space.decode(result.table.points[ids[:1]])[0]
        example = ", ".join(f"{name}={summary.shown(value)}" for name, value in params.items())
        text = error if len(error) <= 3000 else f"{error[:1000]} … {error[-2000:]}"
        blocks = (f"<pre>{escape(each)}</pre>" for each in (text, f"id {ids[0]}: {example:.400}"))
        rows.append([f"{len(ids):,}", status, *blocks])
    rest = sum(len(ids) for _, ids in groups[_MOST_ROWS:])
    listed = _table(["rows", "status", "error", "first at"], rows) if rows else "<p>None.</p>"
    return f"<h2>Failures</h2>\n{listed}" + f"<p>{rest:,} more rows have other errors.</p>" * bool(rest)


def _table(header: list[str], rows: Iterable[Iterable[Any]]) -> str:
    """`header` is text, and the cells are HTML."""
    head = "".join(f"<th>{escape(name)}</th>" for name in header)
    body = "\n".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f'<div class="rows"><table><tr>{head}</tr>\n{body}</table></div>'
