"""A script's `related=`. It is read only when a run begins, so a resume does not need the sources any more."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from hone_ray.blas import one_thread
from hone_ray.core.related import RelatedRun
from hone_ray.core.settings import OptimizerConfig
from hone_ray.core.study import Study
from hone_ray.core.table import Table
from hone_ray.optimizers.guidance.guesses import best_guess
from hone_ray.optimizers.guidance.guide import Guide, modelled_rows
from hone_ray.space import SearchSpace

log = logging.getLogger("hone_ray")


class RelatedSources:
    def __init__(self, given: Any, space: SearchSpace, config: OptimizerConfig) -> None:
        self._given = list(given) if isinstance(given, Iterator) else given
        self._space, self._config = space, config
        self._runs: tuple[RelatedRun, ...] | None = () if given is None else None

    def read(self) -> tuple[RelatedRun, ...]:
        if self._runs is None:
            from hone_ray.tables.related import read_related  # pandas is slow to import

            self._runs = read_related(self._given, self._space, self._config)
        return self._runs

    def added_to(self, study: Study) -> Study:
        """A new study with the runs, and with the point that they rate best as one more starting point."""
        if not (runs := self.read()):
            return study
        problem = replace(study.problem, related=runs)
        with one_thread:
            starts = np.vstack([problem.starts, best_guess(problem)])
        return replace(study, problem=replace(problem, starts=starts))

    def compare(self, stored: Study) -> None:
        """Say so if the script has gained or lost related runs since it began."""
        if self._given is None:
            return
        from hone_ray.tables.related import as_sources

        if (now := len(as_sources(self._given))) != (before := len(stored.problem.related)):
            log.warning(
                "The run keeps the %d related runs that it began with, though related now holds %d.", before, now
            )


def trust_info(study: Study, table: Table) -> dict[str, Any]:
    """What `Result.info` says of the related runs."""
    problem, ids = study.problem, np.sort(table.evaluated(table.finished_ids))
    if not problem.related or not len(ids):
        return {}
    costs, penalty = table.values[ids] * table.signs, table.penalty[ids]
    rows = modelled_rows(costs, penalty)
    with one_thread:
        unit = problem.space.to_unit(table.points[ids[rows]])
        trusts = Guide(problem, study.config.noise).trust(unit, costs[rows], penalty[rows])
    found = []
    for run, trust in zip(problem.related, trusts, strict=True):
        shared = [name for name, at in problem.space.columns.items() if at.stop > at.start and at.start in run.columns]
        found.append({"name": run.name, "rows": run.rows, "parameters": shared, "trust": round(trust, 3)})
    return {"related": found}
