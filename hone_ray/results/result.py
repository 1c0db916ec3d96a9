"""The result of a run."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from hone_ray.codec import Array
from hone_ray.errors import CheckpointError
from hone_ray.journal import outdated, records
from hone_ray.journal.standings import standings
from hone_ray.journal.study import Study
from hone_ray.journal.table import Table
from hone_ray.results import summary
from hone_ray.space import SearchSpace

if TYPE_CHECKING:
    import pandas as pd

    from hone_ray.optimizer import Optimizer
    from hone_ray.results.plots import Plots

MaybeNone: TypeAlias = Any  # None is so rare that a type checker should not make every script test for it


class Result:
    """The rows of a run, and the best of them.

        result.best_params, result.best_value, result.df

    The one that a callback gets follows the run. Any other keeps the rows it was made with.
    """

    def __init__(
        self,
        study: Study,
        table: Table,
        notes: dict[str, Any],
        live: bool = False,
        functions: dict[str, Any] | None = None,
    ) -> None:
        self._study, self._table = study, table
        self._stamp: tuple[Any, ...] = ()  # what the live table was when `_leader` and `_frame` were made
        self._notes = notes if live else dict(notes)
        self._rows = None if live else table.evaluated(table.order[: table.finished])
        if not live and notes.get("cutoff") is not None:
            self._rows = self._ids[self._ids < notes["cutoff"]]
        self._leader: tuple[float, int] | None = None  # the lowest cost, and its row, among the first `_scanned`
        self._scanned = 0
        self._functions = functions or {}  # the objects behind stored labels
        self._frame: pd.DataFrame | None = None

    @property
    def _ids(self) -> Array:
        return self._table.evaluated(self._table.order[: self._table.finished]) if self._rows is None else self._rows

    @property
    def _ranked(self) -> Table:
        """The table by which the best is chosen."""
        return outdated.as_measured_now(self._table, self._notes.get("outdated"))

    def _forget_if_rewritten(self) -> None:
        """A live table can lose rows, which run again after an outage."""
        stamp = self._table.reopenings, id(self._notes.get("outdated"))
        if stamp != self._stamp:
            self._stamp, self._leader, self._scanned, self._frame = stamp, None, 0, None

    @property
    def search_space(self) -> SearchSpace:
        return self._table.space

    @property
    def method(self) -> str:
        return self._study.method

    @property
    def objectives(self) -> dict[str, str]:
        """Each objective's column, and "minimize" or "maximize"."""
        return {name: "maximize" if sign < 0 else "minimize" for name, sign in self._study.config.signs.items()}

    @property
    def evaluations(self) -> int:
        """How many evaluations have finished, in any way. Rows from `history` do not count."""
        return len(self._ids) - self._study.imported

    @property
    def stop_reason(self) -> str | None:
        """Why the run ended; None while it goes on, or if its driver was killed."""
        return self._notes.get("stop_reason")

    @property
    def elapsed(self) -> float:
        """Seconds of running, over all resumes."""
        return self._notes.get("elapsed", 0.0)

    @property
    def info(self) -> dict[str, Any]:
        """What the method reports of itself."""
        return self._notes.get("info", {})

    @property
    def feasible(self) -> bool:
        """Whether any row succeeded within the limits on outputs."""
        return bool((self._ranked.penalty[self._ids] == 0).any())

    @property
    def best_params(self) -> dict[str, Any] | MaybeNone:
        """The best feasible point, or None if there is none."""
        best = self._best()
        return None if best is None else self.search_space.decode(self._table.points[[best[1]]])[0]

    @property
    def best_value(self) -> float | MaybeNone:
        """The value at `best_params`; with noise, its mean."""
        best = self._best()
        return None if best is None else float(best[0] * self._table.signs[0])

    def _best(self) -> tuple[float, int] | None:
        table, ids = self._table, self._ids
        if len(table.signs) > 1:
            raise ValueError(f"With several objectives ({', '.join(table.objectives)}) no row is best: see front.")
        self._forget_if_rewritten()
        if self._scanned < len(ids):
            self._leader = self._best_mean(ids) if self._study.averages else self._best_row(ids[self._scanned :])
            self._scanned = len(ids)
        return self._leader

    def _best_row(self, ids: Array) -> tuple[float, int] | None:
        table = self._ranked
        ids = ids[table.penalty[ids] == 0]
        if not len(ids):
            return self._leader
        costs = table.values[ids, 0] * table.signs[0]
        best = float(costs.min()), int(ids[costs == costs.min()].min())
        return min(best, self._leader or best)

    def _best_mean(self, ids: Array) -> tuple[float, int] | None:
        twins, costs, _ = standings(self._study, self._ranked, ids)
        return (float(costs[0]), int(twins[0])) if len(twins) else None

    @property
    def df(self) -> pd.DataFrame:
        """A row for each finished evaluation, indexed by its id."""
        from hone_ray.results.frame import to_frame  # pandas is slow to import

        self._forget_if_rewritten()
        if self._frame is None or (self._rows is None and len(self._frame) != len(self._ids)):
            self._frame = to_frame(self._table, np.sort(self._ids), self._study.imported)
            if earlier := self._notes.get("outdated"):
                self._frame["outdated"] = outdated.among(self._frame.index.to_numpy(), earlier)
        return self._frame

    @property
    def front(self) -> pd.DataFrame:
        """The feasible rows that no other beats in every objective; with noise, each point once, with its means."""
        from hone_ray.results.frame import to_frame
        from hone_ray.results.front import front

        ids, values = front(self._ranked, self._ids)
        frame = to_frame(self._ranked, ids, self._study.imported)
        frame[self._table.objectives] = values
        return frame

    def hypervolume(self, reference: Any) -> float:
        """The volume that `front` dominates up to `reference`: a value for each objective, as a list or a dict."""
        from hone_ray.results.front import hypervolume

        return hypervolume(self._ranked, self._ids, reference)

    def policy(self, context: Any) -> dict[str, Any]:
        """The parameters that a contextual run has learned for a context."""
        from hone_ray.results.policy import apply_policy

        return apply_policy(self._study, self.info, self._functions, context)

    def importance(self, objective: str | None = None) -> pd.Series:
        """Each parameter's share in the variation of the value, the largest first."""
        from hone_ray.results.importance import importance

        return importance(self, objective)

    @property
    def plot(self) -> Plots:
        """Plots of the run, such as `result.plot.history()`."""
        from hone_ray.results.plots import Plots

        return Plots(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result to one file, which holds no pickle."""
        path = Path(path).expanduser()
        if path.is_dir() or path.suffix.lower() in (".csv", ".parquet", ".xlsx"):
            raise ValueError(f"save writes one file of JSON Lines, not {path}. For a table, use result.df.to_csv.")
        path.parent.mkdir(parents=True, exist_ok=True)
        records.save(path, self._study, self._table, self._ids, self._notes)

    @classmethod
    def load(cls, path: str | os.PathLike[str], functions: dict[str, Any] | None = None) -> Result:
        """Open a saved result or a checkpoint, also one that is being written.

        `functions` gives back what was stored by name only, as for `rebuild_optimizer`.
        """
        path = Path(path).expanduser()
        stored = records.load(path, functions)
        if stored is None:
            raise CheckpointError(f"{path} holds no run.")
        if path.is_file() and not stored.notes.get("saved"):
            raise CheckpointError(f"{path} is not a whole saved result. To open a checkpoint, name its folder.")
        return cls(stored.study, stored.table, stored.notes, functions=functions)

    def rebuild_optimizer(self, functions: dict[str, Any] | None = None) -> Optimizer:
        """A new optimizer with this run's method, space, settings and starting points.

        `functions` gives back what was stored by name only: a constraint function under its name, another object under
        its label, a fixed value or all the choices of a parameter under the parameter's name, or a setting under
        "config." and its name.
        """
        from hone_ray.catalog import rebuild

        return rebuild(self._study, self._notes.get("settings", {}), self._functions | (functions or {}))

    def __repr__(self) -> str:
        return summary.text(self)

    def _repr_html_(self) -> str:
        return summary.html(self)
