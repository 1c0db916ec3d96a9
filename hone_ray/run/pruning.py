"""Rules that stop a poor evaluation by the values it reports."""

from __future__ import annotations

import math
import threading

from hone_ray.journal.table import Table
from hone_ray.optimizers.config import Settings

Reports = dict[float, dict[int, float]]  # for each step that counts, each evaluation's cost there


class Pruner(Settings):
    def prunes(self, reports: Reports, id: int, step: float, cost: float) -> bool:
        """Add a report to `reports`, and decide. The same report may come again if its evaluation runs again."""
        raise NotImplementedError


class Referee:
    """A pruner with the reports of one run: a Judge. It lives in the driver or, on Ray, in an actor."""

    _lock = threading.Lock()

    def __init__(self, pruner: Pruner, sign: float, table: Table | None) -> None:
        self._pruner, self._sign = pruner, sign
        self._reports: Reports = {}
        if table is not None and "curve" in table.extras:
            for id in table.order[: table.finished].tolist():
                for step, value in table.extras["curve"][id] or ():
                    self(id, step, value)

    def __call__(self, id: int, step: float, value: float) -> bool:
        with self._lock:
            return not math.isfinite(value) or self._pruner.prunes(self._reports, id, step, self._sign * value)


class ASHA(Pruner):
    pass


class MedianPruner(Pruner):
    pass
