"""The default method on an inferred space, behind the scheduler of a run by hand.

`Optimizer.ask` and `tell` would not do: they take neither pruned trials nor those that are running elsewhere.
"""

import math
from functools import partial

import numpy as np

from hone_ray import codec
from hone_ray.codec import Array
from hone_ray.core.settings import OptimizerConfig
from hone_ray.core.study import Problem, Study
from hone_ray.core.table import OK, OUTPUT, PENDING, PRUNED, Table
from hone_ray.executors.answers import Answer, ChunkResults
from hone_ray.optimizers.auto.method import Auto
from hone_ray.optuna.records import Record
from hone_ray.optuna.space import InferredSpace
from hone_ray.scheduler.ledger import empty_memo
from hone_ray.scheduler.scheduler import Scheduler


class Search:
    def __init__(
        self, inferred: InferredSpace, config: OptimizerConfig, seed: int, budget: int | None, workers: int
    ) -> None:
        assert inferred.space
        self._inferred, space = inferred, inferred.space
        starts = np.array([inferred.point(each) for each in inferred.hinted]).reshape(-1, space.dimension)
        given = [[name in each.enqueued for name in inferred.domains] for each in inferred.hinted]
        hints = np.where(np.reshape(given, starts.shape), starts, np.nan)
        study = Study(
            "auto", codec.encode(dict(config)), [], Problem(space, starts, seed, budget, workers, hints=hints)
        )
        self._table, method = Table(study), Auto.variant(config)
        self._scheduler = Scheduler(study, self._table, config, method, partial(method, config=config))
        self._scheduler.counters[0].proposed = len(starts)  # they have run
        self._rows: dict[int, int] = {}  # the id of each running trial that it proposed, by number
        self._slack = dict.fromkeys(inferred.limits, -1.0)  # the latest value at which each constraint was met

    def propose(self, number: int, running: list[Record]) -> dict[str, float]:
        """The columns that are on, by name; none if the space is used up."""
        scheduler, ready = self._scheduler, self._scheduler.budget.ready
        others = [self._inferred.point(each) for each in running if each.number not in self._rows]
        stream = number << 32  # so that processes with one seed draw different numbers
        while not len(ids := ready.take(1)) or self._table.status[ids[0]] != PENDING:
            if len(ids):
                continue
            if not (step := scheduler.plan_by_hand(1, 1 + len(self._rows))):
                return {}
            step.number = stream = stream + 1
            if others and (request := step.request):
                request.pending = np.vstack([*others, request.pending])
                request.pending_memo = np.vstack([self._no_memo(len(others)), request.pending_memo])
            scheduler.apply(scheduler.shards[0].step(step))
        self._rows[number] = int(ids[0])
        columns = zip(self._inferred.domains, self._table.points[ids[0]].tolist(), strict=True)
        return {name: column for name, column in columns if not math.isnan(column)}

    def tell(self, records: list[Record]) -> None:
        scheduler, table, told, foreign = self._scheduler, self._table, {}, []
        for record in records:
            if (id := self._rows.pop(record.number, None)) is not None and table.status[id] == PENDING:
                point, told[id] = self._inferred.point(record, table.points[id]), record
                if not np.array_equal(point, table.points[id], equal_nan=True):
                    scheduler.budget.move(id, point)
            else:
                foreign.append(record)
        if foreign := self._inferred.inside(foreign):
            first, ids = table.issued, scheduler.budget.issue(np.array(list(map(self._inferred.point, foreign))))
            scheduler.untold[0].update(slice(0, 0), np.arange(first, table.issued), self._no_memo(table.issued - first))
            for id, record in zip(ids.tolist(), foreign, strict=True):
                if record.status == OK and table.status[id] not in (PENDING, OK):  # a retry has succeeded
                    scheduler.reopen(np.array([id]))
                if id not in told or record.status == OK:
                    told[id] = record
        results = ChunkResults(list(map(self._answer, told.values())), [0.0] * (len(told) + 1))
        if outcomes := results.outcomes(np.array(list(told), np.int64), len(table.objectives)):
            scheduler.budget.record(outcomes)

    def _no_memo(self, n: int) -> Array:
        return empty_memo(n, self._scheduler.method.memo_size)

    def _answer(self, record: Record) -> Answer:
        if record.status == PRUNED and record.values:
            return PRUNED, record.values, {"curve": [(record.last_step, record.values[0])]}
        self._slack |= {key: value for key, value in record.constraints.items() if -math.inf < value <= 0}
        # For Optuna, a constraint that a trial has not set is met.
        measured = self._slack | {key: value for key, value in record.constraints.items() if value > 0}
        return record.status, record.values, {OUTPUT + key: float(value) for key, value in measured.items()}
