"""Which column of a table holds what: in our own tables, Optuna's, Ray Tune's, or one that somebody typed."""

import re
from collections.abc import Iterable

import pandas as pd

from hone_ray.results.frame import RESERVED, column_names
from hone_ray.results.result import Result
from hone_ray.run.history import tuners
from hone_ray.space import SearchSpace

_PREFIXES = ("param_", "params_", "config/")  # ours and scikit-learn's, Optuna's, Ray Tune's
_ROW_NUMBERS = re.compile(r"id|index|level_\d+|Unnamed: \d+|")


def spellings(name: str) -> list[str]:
    """What a parameter's column may be called. Ray Tune joins the keys of a nested config with slashes."""
    return [*(prefix + name for prefix in _PREFIXES), f"config/{name.replace('.', '/')}", name]


def is_ours(names: list[str]) -> bool:
    return {"status", "duration", "worker"} <= set(names)


def front(names: list[str]) -> list[str]:
    """The columns that may be parameters or objectives. In our own tables they come before the notes and outputs."""
    return names[: names.index("run_status" if "run_status" in names else "status")] if is_ours(names) else names


def find_parameters(space: SearchSpace, names: list[str], taken: Iterable[str] = ()) -> dict[str, str]:
    """The column of each parameter that has one. Those in `taken` hold something else."""
    free, found = set(names).difference(taken, RESERVED if is_ours(names) else ()), {}
    for name in space.names:
        if columns := [c for c in spellings(name) if c in free and (c == name or c not in space.columns)]:
            found[name] = columns[0]
    return found


def find_scores(space: SearchSpace, objectives: list[str], names: list[str]) -> dict[str, str]:
    """The column of each number that a run needs: its objectives, and the outputs that limits use."""
    named = [name for name in names if name not in space.columns and not _ROW_NUMBERS.fullmatch(name)]
    theirs = {} if is_ours(names) else tuners.objective_columns(named, objectives)
    found, first = {}, front(names)
    for name in (*objectives, *(name for limit in space.limits for name in limit.outputs if objectives)):
        others = [prefix + name for prefix in ("output_", "", "value_", "values_", "user_attrs_")]
        columns = [name] if name in first and name not in space.columns else [c for c in others if c in names]
        found[name] = columns[0] if columns else theirs.get(name, name)
    return found


class Columns:
    """A table's columns by their roles.

    Attributes:
        earlier: the space that the rows were scored in, if they come as a Result.
        parameters: each by its name, also those that the new space lacks.
        notes: what a run records of a row, such as "status" and "curve".
        same_objective: whether the notes are about this run's first objective, and not about another column.
    """

    def __init__(self, history: Result | pd.DataFrame, space: SearchSpace, objectives: list[str]) -> None:
        frame = history.df if isinstance(history, Result) else history
        names = ["_".join(map(str, filter(None, n))) if type(n) is tuple else str(n) for n in frame.columns]
        names = [name if name in space.columns or isinstance(history, Result) else name.strip() for name in names]
        left = {name: frame.iloc[:, i] for i, name in enumerate(names)}
        if len(left) < len(names):
            raise ValueError(f"history has two columns called {max(names, key=names.count)!r}.")
        self.size, self.earlier = len(frame), history.search_space if isinstance(history, Result) else None
        ours, first = is_ours(names), front(names)
        found = column_names(history._table) if isinstance(history, Result) else _parameters(space, objectives, names)
        self.parameters = {name: left.pop(column) for name, column in found.items()}
        self.contexts: list[pd.Series] = []
        while (name := f"context_{len(self.contexts)}") in left:
            self.contexts.append(left.pop(name))
        scores = find_scores(space, objectives, names)
        noted = RESERVED if ours else [name for name in ("status", "curve", "variance") if name not in scores]
        notes = {name: f"run_{name}" if ours and name in first and f"run_{name}" in left else name for name in noted}
        self.notes = {name: left.pop(column) for name, column in notes.items() if column in left}
        if self.size and (missing := [name for name, column in scores.items() if column not in left]):
            raise ValueError(
                f"history has no scores called {missing[0]!r}; besides parameters it holds {list(left)[:30]}. If one "
                f"of those is the same thing, name it in objectives=, or rename its column to {missing[0]!r}."
            )
        self.scores = {name: left.pop(column) for name, column in scores.items() if column in left}
        self.same_objective = scores[objectives[0]] in first
        clashes = {f"output_{name}": name for name in {*RESERVED, *first} - {*left, *scores} if ours}
        self.outputs = {clashes.get(name, name): left[name] for name in left if not _ROW_NUMBERS.fullmatch(name)}
        if not ours:
            self.notes |= tuners.notes(left, self.notes.get("status"))


def _parameters(space: SearchSpace, objectives: list[str], names: list[str]) -> dict[str, str]:
    """With those that the space lacks: in our own table they stand before the objectives, and others have a prefix."""
    found, first = find_parameters(space, names, objectives), front(names)
    if is_ours(names):
        end = next((i for i, name in enumerate(first) if name in (*objectives, "value")), -1)
        every = [name for name in first[:end] if not _ROW_NUMBERS.fullmatch(name)]
    else:
        prefixed = any(name != column for name, column in found.items())
        every = [name for name in names if prefixed and name.startswith(_PREFIXES)]
    used = {*found, *found.values()}
    return found | {name: name for name in every if name not in used}
