"""What the genetic optimizer and parallel tempering share: how many shards, and how many rows at a time."""

from hone_ray.optimizers.base import Config, Method, Problem, Request

_USUAL_BUDGET = 10_000  # stands in when only the time is limited


def shard_count(problem: Problem) -> int:
    """Actors only breed and step, so one serves many workers."""
    return 1 if problem.workers == 1 else min(max(problem.workers // 128, 2), 4)


def budget_of(problem: Problem) -> int:
    return problem.budget or _USUAL_BUDGET


class Sharded(Method[Config]):
    """A method that can propose any number of rows at any time.

    Small blocks use fresher results, and large ones cost less for each row. In arrival order the loop asks for few rows
    when evaluations are slow, so `block` only caps them. A repeatable run has no clock, and always takes it.
    """

    block: int

    def window(self, workers: int) -> int:
        ahead = self.block if self.problem.workers > 1 else 1  # a second block hides the trip to the actor
        return max(super().window(workers), ahead) if self.config.ordered else max(2 * workers, self.block)

    def rows_for(self, request: Request) -> int:
        cheap = request.n + len(request.pending) >= max(self.block, 2 * request.workers + 1)
        return max(request.n, self.block) if self.config.ordered or (cheap and self.problem.workers > 1) else request.n
