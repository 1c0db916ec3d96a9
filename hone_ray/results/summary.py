"""A result in a few lines, for a terminal and for a notebook. It needs no pandas."""

import time
from collections import Counter
from html import escape
from typing import Any

import numpy as np

from hone_ray import codec
from hone_ray.codec import Array
from hone_ray.core.curves import FOLD, STEP, Training
from hone_ray.core.ranking import evidence
from hone_ray.core.table import OK, PENDING, STATUS_NAMES, STOPPED, Table
from hone_ray.results.column import outputs_of
from hone_ray.results.limits import Limit, closest
from hone_ray.results.view import RunView
from hone_ray.space import ChoiceParameter, Parameter, RangeParameter
from hone_ray.space.equalities import equalities
from hone_ray.space.rules import innermost

_MOST_LINES, _MOST_OUTPUTS, _MOST_RUNNING, _MOST_RELATED = 20, 10, 10, 5
_EDGE = 0.01  # of a range
_ENDINGS = {
    None: "not finished",
    "budget": "budget spent",
    "time": "time spent",
    "threshold": "threshold reached",
    "exhausted": "every point tried",
    "callback": "stopped by the callback",
}


def text(result: RunView, running: bool = True) -> str:
    """Without `running`, the driver is known to be dead."""
    facts = findings(result) + _trainings(result, running)
    width = max((len(label) for label, _ in facts), default=0)
    return "\n".join([_headline(result), *(f"{label:{width}}  {fact}" for label, fact in facts)])


def html(result: RunView) -> str:
    facts = findings(result) + _trainings(result, running=True)
    return f"<div><p><strong>{escape(_headline(result))}</strong></p>{html_table(facts)}</div>"


def html_table(facts: list[tuple[str, str]]) -> str:
    cell = 'style="text-align: left; white-space: pre-wrap"'
    rows = "".join(f"<tr><th {cell}>{escape(a)}</th><td {cell}>{escape(b)}</td></tr>" for a, b in facts)
    return f"<table>{rows}</table>"


def _headline(result: RunView) -> str:
    spent = f" in {span(result.elapsed)}" if result.elapsed else ""
    return f"Result of {result.method}: {counted(result.evaluations, 'evaluation')}{spent}, {ending(result)}"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def ending(result: RunView) -> str:
    return _ENDINGS.get(result.stop_reason, str(result.stop_reason))


def findings(result: RunView) -> list[tuple[str, str]]:
    """What the finished rows show."""
    table, ids = result.table, result.ids
    if not len(ids):
        return []
    counts = [f"{count:,} {name}" for name, count in status_counts(result).items()]
    if imported := len(ids) - result.evaluations:
        counts.append(f"{imported:,} from history")
    infeasible = np.count_nonzero((table.status[ids] == OK) & (table.penalty[ids] > 0))
    facts = [("rows", ", ".join(counts) + f"; {infeasible:,} infeasible" * bool(infeasible)), *_best(result)]
    if failures := common_errors(result):
        (_, error), rows = failures[0]
        facts.append(("top error", f"{plain(error, 160)} ({len(rows):,}×)"))
    if related := result.info.get("related"):
        ranked = sorted(related, key=lambda run: -run["trust"])
        trusts = ", ".join(f"{plain(run['name'], 40)} {run['trust']:.0%}" for run in ranked[:_MOST_RELATED])
        facts.append(("trust", trusts + ", ... (see info['related'])" * (len(related) > _MOST_RELATED)))
    if table.contexts.shape[1]:
        facts.append(("policy", "the best parameters depend on the context: see policy(context)"))
    return facts


def _trainings(result: RunView, running: bool) -> list[tuple[str, str]]:
    """What is spent, which evaluations are under way, and how many wait to go on from a saved state."""
    busy, objectives, facts = result.busy, result.table.objectives, []
    if spent := spending(result):
        facts.append(("spent", ", ".join(text for text, _ in spent)))
    if busy:
        facts.append(("running" if running else "cut off", counted(len(busy), "evaluation")))
    for id in sorted(busy)[:_MOST_RUNNING]:
        each = busy[id]
        report = f"{last_report(each, objectives)}; " if each.curve else ""
        since = f"started {span(max(time.time() - each.start, 0))} ago, " * running
        facts.append((f"  [{id}]", f"{report}{since}on {plain(each.worker or '')}"))
    if len(busy) > _MOST_RUNNING:
        facts.append(("  ...", f"{len(busy) - _MOST_RUNNING:,} more in running"))
    if waiting := [f"id {id}" for id, each in sorted(result.trainings.items()) if not each.worker]:
        facts.append(("saved", f"{counted(len(waiting), 'training')} to go on with: {_first_few(waiting)}"))
    return facts


def spending(result: RunView) -> list[tuple[str, float]]:
    """For the budgets in steps and in cost: how much is used, in words and as a share."""
    budgets, spent = result.settings, []
    if total := budgets.get("max_total_steps"):
        table, steps = result.table, result.total_steps
        for id, each in result.trainings.items() if result.stop_reason in (None, "interrupted") else ():
            if each.curve and table.status[id] == PENDING:
                steps += each.curve[-1][0] + table.repeated[id]
        spent.append((f"{steps:,.0f}/{total:,} steps", steps / total))
    if total := budgets.get("max_total_cost"):
        spent.append((f"cost {result.total_cost:.4g}/{total:.4g}", result.total_cost / total))
    return spent


def saved_note(result: RunView) -> str:
    """A sentence on the trainings that have come some way, if there are any."""
    steps = [each.curve[-1][0] for each in result.trainings.values() if each.curve and not each.worker]
    who = "One training was cut short, and has saved"
    if len(steps) > 1:
        who = f"{len(steps):,} trainings were cut short, and the furthest has saved"
    return f" {who} at step {max(steps):g}." if steps else ""


def last_report(training: Training, objectives: list[str]) -> str:
    n = len(training.curve)
    (step, value), more = training.curve[n - 1], training.metrics[n - 1] or {}
    place = f"fold {more[FOLD]}, step {more[STEP]:g}" if FOLD in more else f"step {step:g}"
    return f"{place}: {', '.join(map(shown, [value, *map(more.get, objectives[1:])]))}"


def _best(result: RunView) -> list[tuple[str, str]]:
    table, ids = result.ranked, result.ids
    if not (table.status[ids] == OK).any():
        return [("best", "none: no evaluation has succeeded")]
    if not has_best(result):
        return _closest(result)
    if len(table.signs) > 1:
        ends = (table.values[ids[table.penalty[ids] == 0]] * table.signs).min(axis=0) * table.signs
        named = zip(result.objectives.items(), ends, strict=True)
        facts = [(f"best {plain(name)}", f"{end:.6g} ({way})") for (name, way), end in named]
        return [*facts, ("trade-offs", "see front")]
    ((name, way),) = result.objectives.items()
    best = f"{result.best_value:.6g} ({way}{', a mean' * result.study.config.noise}), id {result.best_id}"
    return [(f"best {plain(name)}", best), *_design(result, result.best_id), *_edges(result, result.best_id)]


def _edges(result: RunView, id: int) -> list[tuple[str, str]]:
    """The ranges at whose ends a point lies. A range of two values has nothing else."""
    space, point, ends = result.table.space, result.table.points[id], {}
    unit = space.to_unit(point[None])[0]
    for each in space:
        if isinstance(each, RangeParameter) and each.count > 2:
            at = space.columns[each.name].start
            if point[at] == each.minimum or unit[at] < _EDGE:
                ends[each.name] = f"minimum {each.minimum:g}"
            elif point[at] == each.highest or unit[at] > 1 - _EDGE:
                ends[each.name] = f"maximum {each.maximum:g}"
    closed = set()  # a share of a mixture can be no less than nothing, and no more than all
    for rule in equalities(space) if ends else ():
        shares = innermost(rule).names
        absent = [name for name in shares if ends.get(name) == "minimum 0"]
        closed.update(shares if len(absent) == len(shares) - 1 else absent)
    found = [f"{plain(name, 40)} ({end})" for name, end in ends.items() if name not in closed]
    budget = ", raise the budget" * (result.stop_reason in ("budget", "time"))
    return [("at the edge", f"{_first_few(found)}; to look beyond, widen the range{budget} and resume")] * bool(found)


def _first_few(items: list[str]) -> str:
    return ", ".join(items if len(items) <= _MOST_OUTPUTS else [*items[:_MOST_OUTPUTS], "..."])


def has_best(result: RunView) -> bool:
    """With noise, feasible rows are not enough: a point must meet the limits on average."""
    return result.feasible and (len(result.objectives) > 1 or result.best() is not None)


def _closest(result: RunView) -> list[tuple[str, str]]:
    table, ids = result.ranked, result.ranked.contenders(result.ids)
    rules = [*table.space.constraints, *table.space.conditions] if len(table.barred) else []
    why = f"no row is feasible under {plain(', '.join(map(repr, rules + table.space.limits)), 200)}"
    if result.notes.get("outdated"):
        why = "no row is feasible since the objective changed"
    elif result.feasible:
        why = "no point clears every limit by more than the noise"
    elif len(table.space.limits) > 1 and not rules:
        why = "no row is feasible under all the limits"
    if not len(ids) or not table.space.limits:
        return [("best", f"none: {why}")]
    id = int(closest(table, ids)[0])
    values = ", ".join(
        f"{plain(name)} {table.measured(name, _repeats(result, id)).mean():.6g}" for name in table.objectives
    )
    return [("best", f"none: {why}"), ("closest", f"row {id}, with {values}"), *_design(result, id, table.excess(ids))]


def _repeats(result: RunView, id: int) -> Array:
    """The rows whose mean stands for a row: with noise, those at its point."""
    if not result.study.averages:
        return np.array([id])
    ids = result.ids[result.table.first_id[result.ids] == result.table.first_id[id]]
    return evidence(result.ranked, ids)


def _design(result: RunView, id: int, excess: Array | None = None) -> list[tuple[str, str]]:
    """A row's parameters, limits and other outputs. With all rows' `excess`, also how often each limit was met."""
    table, rows = result.ranked, _repeats(result, id)
    params = table.space.decode(table.points[[id]])[0]
    facts = [
        (f"  {plain(key)}", shown(told_apart(table.space[key], value)))
        for key, value in list(params.items())[:_MOST_LINES]
    ]
    facts += _more(len(params), "best_params" if excess is None else "df")
    limits = list(map(Limit.of, table.space.limits))
    if limits:
        with np.errstate(all="ignore"):
            beyond = table.excess(rows).mean(axis=0)
        broken = ~(beyond <= 0)
        facts.append(("limits", f"{len(limits) - broken.sum()} of {len(limits)} met"))
        for at in np.sort(np.argsort(~broken, kind="stable")[:_MOST_LINES]).tolist():  # the broken ones are never cut
            fact = "does not apply" if beyond[at] == -np.inf else _standing(limits[at], table, rows, broken[at])
            if excess is not None:
                applies = excess[excess[:, at] != -np.inf, at]
                met = np.count_nonzero(applies <= 0)
                fact += f"; met in {met:,} of {len(applies):,} rows ({met / max(len(applies), 1):.0%})"
            facts.append((f"  {plain(limits[at].name, 40)}", fact))
        facts += _more(len(limits), "search_space.limits")
    listed = {limit.name for limit in limits}
    with np.errstate(over="ignore"):
        means = {name: table.measured(name, rows).mean() for name in sorted(outputs_of(table)) if name not in listed}
    if others := [f"{plain(name, 40)} {mean:.6g}" for name, mean in means.items() if np.isfinite(mean)]:
        facts.append(("outputs", _first_few(others)))
    return facts


def _standing(limit: Limit, table: Table, rows: Array, broken: bool) -> str:
    """Such as "61.3 >= 60", with enough digits to tell the two apart where the limit is broken."""
    value, bound = limit.sides(table, rows)
    digits = next((n for n in range(6, 18) if not broken or f"{value:.{n}g}" != f"{bound:.{n}g}"), 6)
    rule = f"{limit.relation} {bound:.{digits}g}" + f" ({plain(limit.formula)})" * bool(limit.formula)
    return f"{'not measured' if np.isnan(value) else f'{value:.{digits}g}'}{', needs' * bool(broken)} {rule}"


def _more(count: int, where: str) -> list[tuple[str, str]]:
    return [("  ...", f"{count - _MOST_LINES} more in {where}")] * (count > _MOST_LINES)


def status_counts(result: RunView) -> Counter[str]:
    """How many of the run's own evaluations have each status."""
    ids = result.ids
    counts: Counter[str] = Counter()
    for status, count in enumerate(np.bincount(result.table.status[ids[ids >= result.study.imported]]).tolist()):
        counts[STATUS_NAMES[status]] += count
    return +counts


def common_errors(result: RunView) -> list[tuple[tuple[str, str], list[int]]]:
    """The ids of the rows with each status and error, the most frequent first. A stop by request is no error.

    A program's error goes on with its output, so errors that occur once are grouped by their first lines.
    """
    table, ids = result.table, result.ids
    groups: dict[tuple[str, str], list[int]] = {}
    if "error" in table.extras:
        ids = np.sort(ids[(table.status[ids] != OK) & ~(table.numbers(STOPPED, ids) > 0)])
        for id, status, error in zip(ids.tolist(), table.status[ids].tolist(), table.extras["error"][ids], strict=True):
            if error:
                groups.setdefault((STATUS_NAMES[status], error), []).append(id)
    alike: dict[tuple[str, str], list[int]] = {}
    for (status, error), rows in groups.items():
        alike.setdefault((status, error if len(rows) > 1 else error.partition("\n")[0].rstrip(":")), []).extend(rows)
    whole = (((key[0], table.extras["error"][rows[0]]) if len(rows) == 1 else key, rows) for key, rows in alike.items())
    return sorted(whole, key=lambda group: -len(group[1]))


def plain(words: str, width: int = 60) -> str:
    """Users' text on one line, without its middle if it is long, and with no codes for a terminal to obey."""
    words = " ".join(words.split())
    if len(words) > width:
        words = f"{words[: width // 2]}…{words[len(words) - (width - 1) // 2 :]}"
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in words)


def told_apart(parameter: Parameter, value: Any) -> Any:
    """A parameter's value, in which objects that have one label show their places among the choices."""
    if not isinstance(parameter, ChoiceParameter):
        return value
    return list(map(parameter.told_apart, value)) if parameter.choose_n else parameter.told_apart(value)


def shown(value: Any, width: int = 60) -> str:
    """A parameter's value. Strings keep their quotes, since 1 and "1" can both be choices."""
    if isinstance(value, float):
        return f"{value:.6g}"
    return plain(value if isinstance(value, codec.Label) else codec.label(value), width)


def span(seconds: float) -> str:
    """Such as "0.25 s", "3 min 20 s" or "2 h 05 min"."""
    if seconds == np.inf:
        return "unlimited time"
    if seconds < 59.5:
        return f"{round(seconds, 3):.2g} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest:02} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60:02} min"
