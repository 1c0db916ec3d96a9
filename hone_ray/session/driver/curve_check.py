"""Notices an objective that reports one measure, such as a loss, and returns its opposite, such as an accuracy."""

import logging

import numpy as np

from hone_ray.core.table import OK, Outcomes

log = logging.getLogger("hone_ray")

_ROWS = 5  # finished trainings by which it judges, once
_OPPOSED = -0.8  # the correlation of ranks


class CurveCheck:
    def __init__(self) -> None:
        self._pairs: list[tuple[float, float]] = []  # of the last report and the value

    def watch(self, outcomes: Outcomes) -> None:
        if len(self._pairs) >= _ROWS:
            return
        rows = zip(outcomes.extras["curve"], outcomes.values[:, 0].tolist(), outcomes.status, strict=True)
        self._pairs += [(curve[-1][1], value) for curve, value, status in rows if curve and status == OK]
        pairs = np.array(self._pairs[:_ROWS])
        if len(pairs) == _ROWS and np.ptp(pairs, axis=0).all():
            ranks = (pairs[:, None] > pairs[None]).sum(axis=1)
            if np.corrcoef(ranks.T)[0, 1] <= _OPPOSED:
                log.warning(
                    "The evaluations with the higher reports return the lower values. Pruning and pausing take both "
                    "in the run's direction, so report the measure that the objective returns."
                )
