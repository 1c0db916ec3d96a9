"""The table of evaluations: filtered, sorted, and one page at a time."""

import operator
import re
from collections.abc import Callable
from html import escape

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field

from hone_ray.codec import Array
from hone_ray.dashboard.follower import Follower
from hone_ray.dashboard.overview import link
from hone_ray.errors import suggest
from hone_ray.results import report, summary
from hone_ray.results.frame import column_names, to_frame, unique
from hone_ray.results.result import Result
from hone_ray.space.programs import is_finite

PAGE, _MOST_COLUMNS = 20, 200
_ORDERS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}


class View(BaseModel):
    """What the reader has chosen."""

    filter: str = Field("", max_length=1000)
    sort: str | None = None  # a column; without one, the row that finished last comes first
    descending: bool = False
    first: int | None = None  # the id at the top of a later page, which so stays in place as rows come in
    id: int | None = None  # whose details are open


def listing(run: Follower, view: View) -> str:
    result = run.result
    try:
        ids = run.once("order", lambda: _order(result, view), view.filter, view.sort, view.descending)
    except ValueError as error:
        return f'<p class="problem">{escape(str(error))}</p>'
    start = 0 if view.first is None or not len(ids) else int(np.argmax(ids == view.first))
    return run.once("page", lambda: _page(result, view, ids, start), view.filter, view.sort, view.descending, start)


def _frame(result: Result, ids: Array) -> pd.DataFrame:
    frame = to_frame(result.ranked, ids, result.study.imported, every_output=True)
    return frame.drop(columns=_own(result, "curve"), errors="ignore")


def _own(result: Result, name: str) -> str:
    """The column of the status, the error and so on. An objective of that name has taken the plain one."""
    return unique("run_", name, result.objectives)


def _order(result: Result, view: View) -> Array:
    ids = result.ids[::-1]
    if not (view.filter.strip() or view.sort):
        return ids
    frame = _frame(result, ids)
    frame = frame.assign(**{"id" if "id" not in frame else "row id": ids})
    frame = frame[matching(frame, view.filter)]
    if view.sort in frame:
        column = frame[view.sort]
        if column.dtype == object:
            numbers = _numbers(column)
            column = numbers if numbers.count() == column.count() else _texts(column)
        frame = column.sort_values(ascending=not view.descending, kind="stable")
    return frame.index.to_numpy()


def matching(frame: pd.DataFrame, terms: str) -> Array:
    """(n,) which rows meet all the terms. Each is a comparison such as `lr<0.1`, or a word to find in their text."""
    names = "|".join(map(re.escape, sorted(frame, key=len, reverse=True)))
    term = rf'(?:({names}|[^\s"<>=!]+)\s*([<>!=]=|[<>=])\s*)?(?:"([^"]*)"|(\S+))'
    kept = np.ones(len(frame), bool)
    for name, relation, quoted, bare in re.findall(term, terms):
        word = quoted or bare
        if not name:
            texts = (column for _, column in frame.items() if pd.api.types.is_string_dtype(column.dtype))
            contains = operator.methodcaller("__contains__", word.casefold())
            kept &= np.any([_with_text(column, contains) for column in texts], axis=0)
        elif name in frame:
            kept &= _comparing(frame[name], relation, word)
        else:
            raise ValueError(f"There is no column {name!r}. {suggest(name, frame)}")
    return kept


def _with_text(column: pd.Series, test: Callable[[str], bool]) -> Array:
    """(n,) which rows pass a test of their text in lower case."""
    codes, texts = pd.factorize(_texts(column))
    return np.array([*(test(text.casefold()) for text in texts), False])[codes]


def _comparing(column: pd.Series, relation: str, word: str) -> Array:
    """A row without a value meets no comparison."""
    try:
        number = float(word)
    except ValueError:
        if relation in _ORDERS:
            raise ValueError(f"{column.name} {relation} needs a number, not {word!r}.") from None
        number = np.nan
    if relation in _ORDERS:
        return _ORDERS[relation](_numbers(column), number).to_numpy()
    equal = (_numbers(column) == number).to_numpy()
    if column.dtype.kind not in "fi":
        equal = equal | _with_text(column, word.casefold().__eq__)
    return ~equal & column.notna().to_numpy() if relation == "!=" else equal


def _numbers(column: pd.Series) -> pd.Series:
    """NaN for all else."""
    if column.dtype.kind in "fib":
        return column.astype(float)
    if pd.api.types.infer_dtype(column) == "string":
        return pd.Series(np.nan, column.index)
    return pd.Series([each if is_finite(each) else np.nan for each in column], column.index, float)


def _texts(column: pd.Series) -> pd.Series:
    if pd.api.types.infer_dtype(column) == "string":
        return column.astype(object)
    texts = column.astype(object).map(lambda each: each if type(each) is str else summary.shown(each), "ignore")
    return texts.astype(object)


def cells(result: Result, ids: Array) -> dict[str, tuple[str, list[str]]]:
    """As `report.columns`, with the status first and the error last."""
    frame = _frame(result, ids)
    status, start, duration, worker, error = (
        _own(result, n) for n in ("status", "start", "duration", "worker", "error")
    )
    own = {
        status: [f'<span class="status {each}">{each}</span>' for each in frame[status]],
        duration: ["" if np.isnan(each) else summary.span(each) for each in frame[duration]],
        start: ["" if pd.isna(each) else f'<time datetime="{each.isoformat()}"></time>' for each in frame[start]],
        worker: [escape(summary.plain(each)) for each in frame[worker]],
        error: [escape(summary.plain(each, 80)) if isinstance(each, str) else "" for each in frame[error]],
    }
    others = report.columns(result, frame.drop(columns=list(own)))
    return {status: (status, own[status]), **others, **{name: (name, each) for name, each in own.items()}}


def _page(result: Result, view: View, ids: Array, start: int) -> str:
    shown = ids[start : start + PAGE]
    if not len(shown):
        return f"<p>{'No evaluation matches the filter.' if len(result.ids) else 'No evaluation has finished.'}</p>"
    columns = cells(result, shown)
    for name in list(column_names(result.table).values())[_MOST_COLUMNS:]:
        del columns[name]

    def header(name: str, words: str) -> str:
        order = (" ▼" if view.descending else " ▲") * (name == view.sort)
        return f'<button data-sort="{escape(name)}">{escape(words)}{order}</button>'

    def button(words: str, to: int, on: bool) -> str:
        return f'<button data-first="{ids[to] if on and to > 0 else ""}"{" disabled" * (not on)}>{words}</button>'

    headers = [header("id" if "id" not in columns else "row id", "id"), *(header(k, v[0]) for k, v in columns.items())]
    rows = zip(map(link, shown.tolist()), *(column for _, column in columns.values()), strict=True)
    buttons = [
        button("First", 0, start > 0),
        button("Previous", start - PAGE, start > 0),
        button("Next", start + PAGE, start + PAGE < len(ids)),
    ]
    place = f"{start + 1:,}–{start + len(shown):,} of {len(ids):,}{', latest first' * (view.sort is None)}"
    return f'{report.grid(headers, rows)}<p class="pager">{"".join(buttons)}<span>{place}</span></p>'
