"""Times a call."""

import statistics
import time


def timed(call, clock=time.perf_counter):
    """What the call returns, and its seconds. With `time.process_time` as the clock, they are CPU seconds."""
    began = clock()
    return call(), clock() - began


def seconds(call, repeats=1, clock=time.perf_counter):
    """The median of some calls."""
    return statistics.median(timed(call, clock)[1] for _ in range(repeats))


def rate(run, n, repeats=3):
    """Evaluations a second: the median of some runs, with everything that `run(n)` does."""
    return n / seconds(lambda: run(n), repeats)
