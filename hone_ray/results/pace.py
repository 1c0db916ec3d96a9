"""How far a run has come, and how long it has left."""

import math
from typing import NamedTuple

from hone_ray.results.summary import span, spending
from hone_ray.results.view import RunView


class Pace(NamedTuple):
    """`budget` and `max_time` are totals over all resumes. The rate is taken from `since`: seconds and evaluations."""

    budget: int | None
    max_time: float | None
    since: tuple[float, int] = (0.0, 0)

    def share(self, result: RunView, elapsed: float) -> float | None:
        """Of the budget that is nearest its end; None if the run has no budget."""
        pairs = (result.evaluations, self.budget), (elapsed, self.max_time)
        shares = [used / total for used, total in pairs if total] + [share for _, share in spending(result)]
        return min(max(shares), 1) if shares else None

    def time_left(self, result: RunView, elapsed: float) -> str:
        """Such as "3 min 20 s left"; empty if it cannot be told."""
        seconds, done = elapsed - self.since[0], result.evaluations - self.since[1]
        left = (self.max_time or math.inf) - elapsed
        if self.budget and done > 0:
            left = min(left, (self.budget - result.evaluations) * seconds / done)
        for _, share in spending(result):
            left = min(left, elapsed * (1 - share) / share if share else math.inf)
        return f"{span(max(math.ceil(left), 0))} left" if left < math.inf else ""
