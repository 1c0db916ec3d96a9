"""The result of a run."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from hone_ray.core.study import Study
from hone_ray.core.table import PENDING
from hone_ray.errors import Elsewhere
from hone_ray.results import summary
from hone_ray.results.column import Column, outputs_of
from hone_ray.results.view import Belongings, MaybeNone, RunView
from hone_ray.storage import records
from hone_ray.storage.folders import Folders
from hone_ray.storage.logs import read_log
from hone_ray.storage.places import file_at, folders_of, local_path, locate

if TYPE_CHECKING:
    import pandas as pd

    from hone_ray.results.plots import Plots
    from hone_ray.results.surrogate import Surrogate

log = logging.getLogger("hone_ray")


class Result(RunView):
    """The evaluations of a run, and the best of them.

        result.best_params, result.best_value, result.df

    The Result that a `callback` gets grows with the run. Any other Result keeps the rows that it was made with.
    """

    rebuild: ClassVar[Callable[[Study, Any, dict[str, Any]], Any]]  # the catalog of methods sets it
    best_trial = Elsewhere("Use best_id, best_params, best_value and best_outputs.")
    best_trials = Elsewhere("Use front.")
    trials = trials_dataframe = Elsewhere("Use df.")

    @property
    def best_outputs(self) -> dict[str, Any] | MaybeNone:
        """What the best row returned beside its value. In the run that made it, a model is the object itself."""
        if (id := self.best_id) is None:
            return None
        outputs = {name: column[id] for name, column in outputs_of(self.ranked).items() if column[id] is not None}
        for name, kept in self.belongings.objects.get(id, {}).items():
            try:
                outputs[name] = kept.get()
            except Exception as error:
                log.warning("The output %r could not leave its worker (%s). Save it in trial.dir.", name, error)
        return outputs

    @property
    def best_dir(self) -> Path | MaybeNone:
        """The best row's `trial.dir`."""
        if (id := self.best_id) is None:
            return None
        if not (folder := self.dir(id)).exists():
            cause = "it never used trial.dir, or keep_files has removed the folder"
            if id < self.study.imported:
                cause = "it came from history, and its files are with the run that made it"
            log.warning("The best row, %d, has no files here: %s.", id, cause)
        return folder

    def dir(self, id: int) -> Path:
        """An evaluation's `trial.dir`. It exists if the evaluation has used it, and `keep_files` has kept it."""
        return self._folders(id).kept_dir(int(id), self.table.status[id] == PENDING)

    def log(self, id: int) -> str:
        """What an evaluation has printed and logged, so far."""
        return read_log(self._folders(id), int(id))

    def _folders(self, id: int) -> Folders:
        if isinstance(id, bool) or not isinstance(id, Integral) or not 0 <= int(id) < self.table.issued:
            raise ValueError(f"This run has no evaluation {id!r:.80}. Its ids are below {self.table.issued}.")
        if self.belongings.folders is None:
            raise ValueError("A saved result holds no folders and no logs. Open the run's checkpoint.")
        return self.belongings.folders

    def policy(self, context: Any) -> dict[str, Any]:
        """The parameters that a contextual run has learned for a context."""
        from hone_ray.results.policy import apply_policy

        return apply_policy(self.study, self.info, self._functions, context)

    def importance(self, objective: str | None = None, *, output: str | None = None) -> pd.Series:
        """Each parameter's share in the variation of the value, or of any output, the largest first."""
        from hone_ray.results.importance import importance

        return importance(self, output or objective)

    def predict(self, points: Any, output: str = "value") -> pd.DataFrame:
        """A model's `mean` and `sd` for the value or any output, at a dict, a list of dicts or a DataFrame of points.

        `attrs["r2"]` is the model's cross-validated fit. A poor one is logged.
        """
        from hone_ray.results.surrogate import read_points

        where = read_points(self.table, points)
        return self._surrogate(output).predict(*where)

    def sensitivity(self, output: str = "value") -> pd.DataFrame:
        """Sobol's `first` and `total` index of each parameter, on the model of `predict`; NaN for pure noise."""
        return self._surrogate(output).sensitivity()

    def _surrogate(self, output: str) -> Surrogate:
        from hone_ray.results.surrogate import Surrogate

        self._forget_if_rewritten()
        if self._models.get(output, (None,))[0] != (rows := len(ids := self.ids)):
            self._models[output] = rows, Surrogate(Column(self.ranked, output), ids)
        return self._models[output][1]

    @property
    def plot(self) -> Plots:
        """Plots of the run, such as `result.plot.history()`."""
        from hone_ray.results.plots import Plots

        return Plots(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the rows and curves to one JSON Lines file, for `load`. Folders and logs are left out."""
        (store, name), local = file_at(path), local_path(path)
        if (local and local.is_dir()) or name.lower().endswith((".csv", ".parquet", ".xlsx")):
            raise ValueError(
                f"save writes one file of JSON Lines, not {store.path / name}. For a table, use result.df.to_csv."
            )
        if local:
            local.parent.mkdir(parents=True, exist_ok=True)
        records.save(store, name, self.study, self.table, self.ids, self.notes)

    @classmethod
    def load(cls, path: str | os.PathLike[str], functions: dict[str, Any] | None = None) -> Result:
        """`Result.load(path)` opens a saved result or a checkpoint, also while its run goes on.

        `functions` gives back what was stored by name only, as for `rebuild_optimizer`.
        """
        reader = records.Reader(*locate(path), functions)
        stored = reader.read_or_refuse()
        folders = None if reader.file else folders_of(reader.store, stored.notes)
        return cls(stored.study, stored.table, stored.notes, False, functions, Belongings(folders))

    def rebuild_optimizer(self, functions: dict[str, Any] | None = None) -> Any:
        """A new optimizer with this run's method, space, settings and starting points.

        `functions` gives back what was stored by name only: a constraint function under its name, another object under
        its label, a fixed value or all the choices of a parameter under the parameter's name, or a setting under
        "config." and its name.
        """
        return Result.rebuild(self.study, self.notes.get("settings", {}), self._functions | (functions or {}))

    def __repr__(self) -> str:
        return summary.text(self)

    def _repr_html_(self) -> str:
        return summary.html(self)
