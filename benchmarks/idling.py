"""What waiting for the slowest evaluation costs, on the simulated clock."""

from benchmarks.virtual_clock import VirtualExecutor


class Barrier(VirtualExecutor):
    """Holds every result back until the slowest evaluation has ended, as a generational method would."""

    def wait(self, seconds):
        self._offset = max(due for due, *_ in self._due)
        return super().wait(seconds)


def busy_share(executor):
    """The share of the workers' time that was spent evaluating, after a run that `max_time` ended."""
    now = executor.clock()
    unspent = sum(max(due - now, 0) for due, *_ in executor._due)
    return float((executor.busy - unspent) / (executor.workers * now))
