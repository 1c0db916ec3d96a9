"""What the genetic optimizer and parallel tempering share: how many shards, and how many rows at a time."""

from hone_ray.core.study import Problem
from hone_ray.optimizers.base import Config, Method, Request

_USUAL_BUDGET = 10_000  # stands in when only the time is limited


def shard_count(problem: Problem) -> int:
    """Actors only breed and step, so one serves many workers."""
    return 1 if problem.workers == 1 else min(max(problem.workers // 128, 2), 4)


def budget_of(problem: Problem) -> int:
    return problem.budget or _USUAL_BUDGET


class Sharded(Method[Config]):
    """A method that can propose any number of rows at any time.

    Small blocks use fresher results and find better points; large ones cost less for each row. In arrival order the
    loop fills the window only when evaluations take milliseconds, and two blocks at a time then pay for the trip to an
    actor. A repeatable run has no clock, and always takes one.
    """

    block: int

    def window(self, workers: int) -> int:
        if self.config.ordered:
            return super().window(workers)
        return max(2 * workers, self.block * min(self.problem.workers, 2))

    def rows_for(self, request: Request) -> int:
        if self.config.ordered:
            return max(request.n, self.block)
        full = request.n + len(request.pending) >= 2 * max(self.block, request.workers + 1)
        return max(request.n, 2 * self.block) if full and self.problem.workers > 1 else request.n
