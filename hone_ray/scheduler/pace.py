"""How a run in arrival order keeps its workers busy, when evaluations are quick beside the method or the executor."""

from typing import Any, NamedTuple

from hone_ray.optimizers.base import Method

_STEP_SHARE = 0.04  # of an evaluation's time, which a step may take
_SLOW_STEP = 0.12  # seconds of a slow method's step, with its fits
_HAND_OVERS = 4  # a chunk should take as long as so many


class Pace(NamedTuple):
    row_seconds: float  # of an evaluation, lately
    hand_over: float  # seconds for which a worker idles between two chunks

    @property
    def step_seconds(self) -> float:
        return _STEP_SHARE * self.row_seconds

    def window(self, method: Method[Any], workers: int) -> int:
        """The fewest untold rows with which no worker waits, as far as they cost the method little."""
        if method.slow:  # some wait in the queue, for the workers that finish during a step
            return workers + int(workers * min(_SLOW_STEP / self.row_seconds, 1 / 9))
        return int(workers * min(2 * _HAND_OVERS * self.hand_over / self.row_seconds, method.backlog))
