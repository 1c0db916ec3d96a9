"""Losses as regrets, and comparisons of two searches with 95% intervals that are paired by task."""

import numpy as np
import scipy

FLOOR = 0.002  # added to a regret, so that the last digits do not rule a geometric mean


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(np.asarray(values, float)))))


def regrets(losses, uniform):
    """FLOOR at the best of all these losses, and about 1 at the median of those of uniform points."""
    best = min(np.nanmin(losses), np.min(uniform))
    return (losses - best) / (np.median(uniform) - best) + FLOOR


def _mean_and_ends(gaps):
    return np.mean(gaps), *(scipy.stats.ttest_1samp(gaps, 0).confidence_interval() if np.any(gaps) else (0, 0))


def difference(gaps):
    """The mean of each task's difference, with its interval."""
    return "{:+.3f} ({:+.3f} to {:+.3f})".format(*_mean_and_ends(gaps))


def interval(gaps):
    """The ratio for each task's difference in log regret, with its interval."""
    return "{:.2f} ({:.2f} to {:.2f})".format(*np.exp(_mean_and_ends(gaps)))


def gaps(ours, theirs):
    """(tasks,) from regrets (tasks, seeds), with NaN for seeds that were not run."""
    return np.nanmean(np.log(ours), axis=1) - np.nanmean(np.log(theirs), axis=1)


def ratio(ours, theirs):
    return interval(gaps(ours, theirs))
