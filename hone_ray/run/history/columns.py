"""Which column of a table holds what: in our own tables, Optuna's, Ray Tune's, or one that somebody typed."""

from __future__ import annotations

import re
from collections.abc import Iterable

import pandas as pd

from hone_ray.results.frame import RESERVED, column_names
from hone_ray.results.result import Result
from hone_ray.space import SearchSpace

PARAMETER_PREFIXES = ("param_", "params_", "config/")  # ours and scikit-learn's, Optuna's, Ray Tune's
_ROW_NUMBERS = re.compile(r"id|index|level_\d+|Unnamed: \d+")
_OPTUNA_STATES = {"COMPLETE", "PRUNED", "FAIL", "RUNNING", "WAITING"}


def find_parameters(space: SearchSpace, columns: Iterable[str], taken: Iterable[str]) -> dict[str, str]:
    """The column of each parameter that has one. Those in `taken` hold something else."""
    free, found = set(columns).difference(taken), {}
    for name in space.names:
        prefixed = [prefix + name for prefix in PARAMETER_PREFIXES if prefix + name not in space.columns]
        if column := next((each for each in (*prefixed, name) if each in free), None):
            found[name] = column
    return found


def score_names(space: SearchSpace, objectives: Iterable[str]) -> list[str]:
    """The columns that a run needs as numbers: its objectives, and the outputs that limits use."""
    return list(dict.fromkeys([*objectives, *(name for limit in space.limits for name in limit.outputs)]))


class Columns:
    """A table's columns by their roles.

    Attributes:
        earlier: the space that the rows were scored in, if they come as a Result.
        parameters: each by its name, also those that the new space lacks.
        notes: what a run records of a row, such as "status" and "curve".
        contexts: in their order.
        measured: objectives and outputs, by their names.
        objectives: those of `measured` that the rows' statuses and curves may be about.
    """

    def __init__(self, history: Result | pd.DataFrame, space: SearchSpace, signs: dict[str, float]) -> None:
        frame = history.df if isinstance(history, Result) else history
        self.size, self.names = len(frame), [str(name).strip() for name in frame.columns]
        self._left = {name: frame.iloc[:, i] for i, name in enumerate(self.names)}
        if len(self._left) < len(self.names):
            raise ValueError(f"history has two columns called {max(self.names, key=self.names.count)!r}.")
        # In our own tables the parameters and objectives come first, then the notes, then the outputs.
        status = next((name for name in ("run_status", "status") if name in self._left), None)
        ours = status is not None and {"duration", "worker"} <= {name.removeprefix("run_") for name in self.names}
        front = self.names[: self.names.index(status)] if status and ours else self.names
        self.earlier: SearchSpace | None = None
        if isinstance(history, Result):
            _check_directions(history, signs)
            self.earlier = history.search_space
            self.parameters = {name: self._left.pop(column) for name, column in column_names(history._table).items()}
        else:
            self.parameters = self._parameters(space, [*signs, *(RESERVED if ours else ())], front)
            if ours:
                end = next((i for i, name in enumerate(front) if name in signs or name == "value"), 0)
                gone = [name for name in front[:end] if name in self._left and not _ROW_NUMBERS.fullmatch(name)]
                self.parameters.update({name: self._left.pop(name) for name in gone})
        self.contexts: list[pd.Series] = []
        while (name := f"context_{len(self.contexts)}") in self._left:
            self.contexts.append(self._left.pop(name))
        needed = score_names(space, signs)
        noted = RESERVED if ours else [name for name in ("status", "curve", "variance") if name not in needed]
        notes = {name: self._take([f"run_{name}", name] if ours else [name]) for name in noted}
        self.notes = {name: column for name, column in notes.items() if column is not None}
        if "status" not in self.notes and "state" in self._left and self._left["state"].isin(_OPTUNA_STATES).all():
            self.notes["status"] = self._left.pop("state")
        self.measured: dict[str, pd.Series] = {}
        for name, column in self._left.items():
            bare = name.removeprefix("output_")
            if name in needed or not _ROW_NUMBERS.fullmatch(name):
                clashed = ours and bare in (*RESERVED, *front) and bare not in self._left
                self.measured[bare if clashed else name] = column
        self.objectives = [name for name in front if name in self.measured]

    def _take(self, names: Iterable[str]) -> pd.Series | None:
        return next((self._left.pop(name) for name in names if name in self._left), None)

    def _parameters(self, space: SearchSpace, taken: list[str], front: list[str]) -> dict[str, pd.Series]:
        found = {name: self._left.pop(column) for name, column in find_parameters(space, self.names, taken).items()}
        if not any(name in front for name in space.names):  # a prefix marks every parameter, so also those now gone
            found.update({name: self._left.pop(name) for name in [*self._left] if name.startswith(PARAMETER_PREFIXES)})
        return found

    def needed(self, name: str) -> pd.Series:
        """An objective, or an output that a limit uses."""
        if name not in self.measured:
            raise ValueError(
                f"history has no scores called {name!r}; besides parameters it holds {list(self.measured)[:30]}. "
                f"If one of those is the same thing, pass a table with that column renamed to {name!r}."
            )
        return self.measured[name]


def _check_directions(result: Result, signs: dict[str, float]) -> None:
    for name, direction in result.objectives.items():
        if name in signs and (direction == "maximize") != (signs[name] < 0):
            raise ValueError(
                f"history was run to {direction} {name!r}, and this run does the opposite. If that is meant, pass "
                f"history=result.df, with the sign of {name!r} turned if the objective has turned it."
            )
