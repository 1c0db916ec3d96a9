"""Which column of a table holds what: in our own tables, Optuna's, Ray Tune's, or one that somebody typed."""

import re

import numpy as np
import pandas as pd

from hone_ray.codec import Array
from hone_ray.results.frame import RESERVED
from hone_ray.space import SearchSpace
from hone_ray.tables.tuners import objective_columns, statuses

_PREFIXES = ("param_", "params_", "config/")  # ours and scikit-learn's, Optuna's, Ray Tune's
_SCORE_PREFIXES = ("output_", "", "value_", "values_", "user_attrs_")
_ROW_NUMBERS = re.compile(r"id|index|level_\d+|Unnamed: \d+|")


def spellings(name: str) -> list[str]:
    """What a parameter's column may be called. Ray Tune joins the keys of a nested config with slashes."""
    return [*(prefix + name for prefix in _PREFIXES), f"config/{name.replace('.', '/')}", name]


def is_ours(names: list[str]) -> bool:
    return {"status", "duration", "worker"} <= set(names)


def score_names(space: SearchSpace, objectives: list[str]) -> list[str]:
    """The numbers that a run needs of each row: its objectives, and the outputs that limits use."""
    return list(dict.fromkeys([*objectives, *space.limited_outputs])) if objectives else []


class Columns:
    """Each role takes the first column left that has one of its names. The columns that remain are outputs.

    Attributes:
        parameters: also those that the space lacks. A Result says in `known` which columns they have.
        scores: the objectives and, with `limits`, the outputs that the space's limits use.
        notes: what a run records of a row, such as "status" and "curve".
        same_objective: whether the notes are about this run's first objective, and not about another column.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        space: SearchSpace,
        objectives: list[str],
        known: dict[str, str] | None = None,
        limits: bool = True,
    ) -> None:
        names = ["_".join(map(str, filter(None, n))) if type(n) is tuple else str(n) for n in frame.columns]
        names = [name if known or name in space.columns else name.strip() for name in names]
        self._left = left = dict(frame.set_axis(names, axis=1).items())
        if len(left) < len(names):
            raise ValueError(f"The table has two columns called {max(names, key=names.count)!r}.")
        self.ours, self._rows = is_ours(names), len(frame)
        scores = score_names(space, objectives) if limits else objectives

        # Our own tables lead with the parameters and the objectives, and go on with the notes and the outputs.
        leading = names
        if self.ours:
            status = names.index("run_status" if "run_status" in left else "status")
            leading = names[:status]
            if re.fullmatch(r"(run_)*front", after := [*names, ""][status + 1]):
                del left[after]  # an export's mark of the front, which the new run works out for itself

        if known:
            self.parameters = self._take({name: [column] for name, column in known.items()})
        else:
            self.parameters = self._take_parameters(space, objectives, leading)
        self.contexts: list[pd.Series] = []
        while (name := f"context_{len(self.contexts)}") in left:
            self.contexts.append(left.pop(name))
        if self.ours:
            self.notes = self._take({name: [f"run_{name}", name] if name in leading else [name] for name in RESERVED})
        else:
            self.notes = self._take({name: [name] for name in ("status", "curve", "variance") if name not in scores})

        others = [name for name in names if name not in space.columns and not _ROW_NUMBERS.fullmatch(name)]
        theirs = {} if self.ours else objective_columns(others, objectives)
        called = {name: [*(prefix + name for prefix in _SCORE_PREFIXES), theirs.get(name, name)] for name in scores}
        self.scores = self._take({name: [name, *called[name]] if name in leading else called[name] for name in scores})
        if len(frame) and (missing := [name for name in scores if name not in self.scores]):
            raise ValueError(
                f"The table has no column {missing[0]!r} of scores; besides parameters it holds {list(left)[:30]}. If "
                f"one of those is the same thing, name it in objectives=, or rename its column to {missing[0]!r}."
            )
        self.same_objective = all(column.name in leading for column in list(self.scores.values())[:1])

        # An output whose name was taken got "output_" in front, and now gets its name back.
        clashes = {f"output_{name}": name for name in {*RESERVED, *leading} - {*left, *scores} if self.ours}
        self.outputs = {clashes.get(name, name): left[name] for name in left if not _ROW_NUMBERS.fullmatch(name)}

    def _take(self, roles: dict[str, list[str]]) -> dict[str, pd.Series]:
        """The column of each role that finds one, given the names that it may have."""
        taken = {}
        for role, names in roles.items():
            if free := [name for name in names if name in self._left]:
                taken[role] = self._left.pop(free[0])
        return taken

    def _take_parameters(self, space: SearchSpace, objectives: list[str], leading: list[str]) -> dict[str, pd.Series]:
        claimed = {*objectives, *(RESERVED if self.ours else ())}
        own = {name: [c for c in spellings(name) if c == name or c not in space.columns] for name in space.names}
        found = self._take({name: [c for c in columns if c not in claimed] for name, columns in own.items()})
        # Parameters that the space lacks show by their place in our tables, and by their prefix in others.
        if self.ours:
            marked = leading[: next((i for i, name in enumerate(leading) if name in (*objectives, "value")), -1)]
        else:
            prefixed = any(name != column.name for name, column in found.items())
            marked = [name for name in leading if prefixed and name.startswith(_PREFIXES)]
        lacking = [name for name in marked if name not in own and not _ROW_NUMBERS.fullmatch(name)]
        return found | self._take({name: [name] for name in lacking})

    def with_statuses(self) -> tuple[dict[str, pd.Series], Array]:
        """The notes with each row's status, and (n,) the trials of another tuner whose scores must not count."""
        return (self.notes, np.zeros(self._rows, bool)) if self.ours else statuses(self.outputs, self.notes, self._rows)
