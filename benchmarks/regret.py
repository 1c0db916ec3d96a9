"""Losses as regrets, and the ratio of two searches' regrets."""

import numpy as np
import scipy

FLOOR = 0.002  # added to a regret, so that the last digits do not rule a geometric mean


def regrets(losses, uniform):
    """FLOOR at the best of all these losses, and about 1 at the median of those of uniform points."""
    best = min(np.nanmin(losses), np.min(uniform))
    return (losses - best) / (np.median(uniform) - best) + FLOOR


def interval(gaps):
    """The ratio for each task's difference in log regret, with its 95% interval."""
    low, high = np.exp(scipy.stats.ttest_1samp(gaps, 0).confidence_interval()) if np.any(gaps) else (1, 1)
    return f"{np.exp(np.mean(gaps)):.2f} ({low:.2f} to {high:.2f})"


def gaps(ours, theirs):
    """(tasks,) from regrets (tasks, seeds), with NaN for seeds that were not run."""
    return np.nanmean(np.log(ours), axis=1) - np.nanmean(np.log(theirs), axis=1)


def ratio(ours, theirs):
    return interval(gaps(ours, theirs))
