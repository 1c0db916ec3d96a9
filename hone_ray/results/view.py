"""A run's finished rows and the best of them: what summaries, plots and analyses read."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from hone_ray.codec import Array
from hone_ray.core import outdated
from hone_ray.core.curves import Training
from hone_ray.core.kept import Kept
from hone_ray.core.notes import Notes
from hone_ray.core.ranking import rank_points
from hone_ray.core.spending import Spending
from hone_ray.core.study import Study
from hone_ray.core.table import Table
from hone_ray.results.front import front, hypervolume
from hone_ray.space import SearchSpace
from hone_ray.storage.folders import Folders

if TYPE_CHECKING:
    import pandas as pd

MaybeNone: TypeAlias = Any  # None is so rare that a type checker should not make every script test for it


@dataclass
class Belongings:
    """What a run has beside its table."""

    folders: Folders | None = None  # None for a saved result
    objects: dict[int, dict[str, Kept]] = field(default_factory=dict)  # by id, outputs that have only labels in it


class RunView:
    """With `live` it follows the run. Names that the manual leaves out are for hone_ray's own modules."""

    def __init__(
        self,
        study: Study,
        table: Table,
        notes: Notes,
        live: bool = False,
        functions: dict[str, Any] | None = None,
        belongings: Belongings | None = None,
    ) -> None:
        self.belongings = belongings or Belongings()
        self.study, self.table = study, table
        self._stamp: tuple[Any, ...] = ()  # what the live table was when `_leader` and `_frame` were made
        self.notes = notes if live else notes.copy()
        self._rows: Array | None = None
        self._rows = None if live else self.ids
        if not live and notes.get("cutoff") is not None:
            self._rows = self.ids[self.ids < notes["cutoff"]]
        self._trainings = None if live else {id: each.copy() for id, each in self._unfinished().items()}
        self._leader: tuple[float, int] | None = None  # the lowest cost, and its row, among the first `_scanned`
        self._scanned, self._spending = 0, Spending(study, table)
        self._functions = functions or {}  # the objects behind stored labels
        self._frame: pd.DataFrame | None = None
        self._models: dict[str, Any] = {}  # by output: how many rows its model was fitted to, and the model

    @property
    def ids(self) -> Array:
        """The ids of the finished rows, in the order in which they finished."""
        if self._rows is not None:
            return self._rows
        ids = self.table.evaluated(self.table.order[: self.table.finished])
        # Once the run is over, paused trainings are pruned rows.
        hides = self.study.config.steps_per_trial and self.stop_reason in (None, "interrupted")
        return ids[~self.table.paused(ids)] if hides else ids

    @property
    def ranked(self) -> Table:
        """The table by which the best is chosen. Rows from before a change of the objective are barred in it."""
        return outdated.as_measured_now(self.table, self.notes.get("outdated"))

    def _forget_if_rewritten(self) -> None:
        """A live table can lose rows, which run again after an outage."""
        stamp = self.table.version, id(self.notes.get("outdated"))
        if stamp != self._stamp:
            self._stamp, self._leader, self._scanned, self._frame, self._models = stamp, None, 0, None, {}

    @property
    def search_space(self) -> SearchSpace:
        """The space that was searched."""
        return self.table.space

    @property
    def method(self) -> str:
        """The name of the method, such as "auto"."""
        return self.study.method

    @property
    def objectives(self) -> dict[str, str]:
        """Each objective's column, and "minimize" or "maximize"."""
        return {name: "maximize" if sign < 0 else "minimize" for name, sign in self.study.config.signs.items()}

    @property
    def settings(self) -> dict[str, Any]:
        return {**self.study.settings, **self.notes.get("settings", {})}  # a resume may change the budgets

    @property
    def is_by_hand(self) -> bool:
        return "asked" in self.notes and not self.notes.get("objective")

    @property
    def evaluations(self) -> int:
        """How many evaluations have finished, in any way. Rows from `history` do not count."""
        return len(self.ids) - self.study.imported

    @property
    def stop_reason(self) -> str | None:
        """Why the run ended; None while it goes on, or if its driver was killed."""
        return self.notes.get("stop_reason")

    @property
    def elapsed(self) -> float:
        """Seconds of running, over all resumes."""
        return self.notes.get("elapsed", 0.0)

    @property
    def info(self) -> dict[str, Any]:
        """The method's own diagnostics, such as the number of restarts."""
        return self.notes.get("info", {})

    @property
    def feasible(self) -> bool:
        """Whether any row succeeded within the limits on outputs."""
        return bool((self.ranked.penalty[self.ids] == 0).any())

    @property
    def best_params(self) -> dict[str, Any] | MaybeNone:
        """The best feasible point, or None if there is none."""
        best = self.best()
        return None if best is None else self.search_space.decode(self.table.points[[best[1]]])[0]

    @property
    def best_value(self) -> float | MaybeNone:
        """The value at `best_params`; with noise, its mean."""
        best = self.best()
        return None if best is None else float(best[0] * self.table.signs[0])

    @property
    def best_id(self) -> int | MaybeNone:
        """The id of the row with `best_params`; with noise, of the latest one that succeeded."""
        if (best := self.best()) is None or not self.study.averages:
            return best and best[1]
        rows = self.ranked.contenders(self.ids)
        return int(rows[self.table.first_id[rows] == best[1]].max())

    def best(self) -> tuple[float, int] | None:
        """The lowest feasible cost, and its row's id."""
        if len(self.table.signs) > 1:
            raise ValueError(f"With several objectives ({', '.join(self.objectives)}) no row is best: see front.")
        self._forget_if_rewritten()
        if self._scanned < len(ids := self.ids):
            table, new = self.ranked, ids[self._scanned :]
            if self.study.averages:
                first_ids, costs, _ = rank_points(self.study, table, ids)
                self._leader = (float(costs[0]), int(first_ids[0])) if len(first_ids) else None
            elif len(feasible := new[table.penalty[new] == 0]):
                costs = table.values[feasible, 0] * table.signs[0]
                best = float(costs.min()), int(feasible[costs == costs.min()].min())
                self._leader = min(best, self._leader or best)
            self._scanned = len(ids)
        return self._leader

    @property
    def df(self) -> pd.DataFrame:
        """A DataFrame with a row for each finished evaluation, indexed by its id."""
        self._forget_if_rewritten()
        if self._frame is None or (self._rows is None and len(self._frame) != len(self.ids)):
            self._frame = self.frame_of(self.table)
        return self._frame

    @property
    def trainings(self) -> dict[int, Training]:
        return self._unfinished() if self._trainings is None else self._trainings

    def _unfinished(self) -> dict[int, Training]:
        table, found = self.table, self.table.under_way()
        if self.study.config.steps_per_trial:
            hidden = np.setdiff1d(table.order[: table.finished], self.ids)
            for id in hidden[table.paused(hidden)].tolist():
                found[id] = Training(table.start[id], None, *table.reports(id))
        return found

    @property
    def total_steps(self) -> float:
        """The steps that the finished and paused evaluations have trained, as `max_total_steps` counts them."""
        return self._spending.update().steps

    @property
    def total_cost(self) -> float:
        """The sum of the evaluations' output "cost", as `max_total_cost` counts it."""
        return self._spending.update().cost

    @property
    def schedule(self) -> pd.DataFrame | MaybeNone:
        """Under PBT, the best training's parameters, indexed by the step from which each setting applied."""
        from hone_ray.results.curves import schedule_frame

        return None if (id := self.best_id) is None else schedule_frame(self.table, id)

    @property
    def busy(self) -> dict[int, Training]:
        """The trainings that a worker has."""
        return {} if self.stop_reason else {id: each for id, each in self.trainings.items() if each.worker}

    @property
    def running(self) -> pd.DataFrame:
        """A row for each evaluation under way, indexed by its id: its parameters, worker, start and last report."""
        from hone_ray.results.curves import running_frame

        return running_frame(self.table, self.busy)

    @property
    def curves(self) -> pd.DataFrame:
        """A row for each report, also of unfinished evaluations: its `id`, `step`, value and metrics."""
        from hone_ray.results.curves import curves_frame

        trainings = self.trainings  # first, so that one which finishes meanwhile is not missed
        return curves_frame(self.table, self.ids, trainings)

    def frame_of(self, table: Table) -> pd.DataFrame:
        from hone_ray.results.frame import to_frame, unique  # pandas is slow to import

        frame = to_frame(table, np.sort(self.ids), self.study.imported)
        if earlier := self.notes.get("outdated"):
            frame[unique("run_", "outdated", frame)] = outdated.among(frame.index.to_numpy(), earlier)
        return frame

    @property
    def front(self) -> pd.DataFrame:
        """The Pareto front of the feasible rows, as a DataFrame. With noise, it has each point once, with its means."""
        from hone_ray.results.frame import to_frame

        ids, values = front(self.ranked, self.ids)
        frame = to_frame(self.ranked, ids, self.study.imported)
        frame[self.table.objectives] = values
        return frame

    def hypervolume(self, reference: Any) -> float:
        """The volume that `front` dominates up to `reference`: a value for each objective, as a list or a dict."""
        return hypervolume(self.ranked, self.ids, reference)
