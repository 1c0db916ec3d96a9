"""The hypervolume that a candidate is expected to add to a front (rows, objectives) of costs."""

from collections.abc import Callable

import numpy as np
import scipy

from hone_ray.codec import Array

_MARGIN = 0.1  # of the reference beyond the front
_EXTENSION = 0.3  # how much counts of the volume beyond the best value of an objective


def open_boxes(front: Array, reference: Array) -> tuple[Array, Array]:
    """The lower and upper corners (boxes, objectives) of disjoint boxes that fill what no row dominates."""
    low, high = np.full((1, len(reference)), -np.inf), reference[None]
    for row in front[np.argsort(front[:, 0], kind="stable")]:
        cut = (high > row).all(axis=1)
        lows, highs, rest, top = [low[~cut]], [high[~cut]], low[cut], high[cut]
        for column, value in enumerate(row):
            kept = rest[:, column] < value
            lows.append(rest[kept])
            highs.append(top[kept])
            highs[-1][:, column] = value
            rest[:, column] = np.maximum(rest[:, column], value)
        low, high = np.vstack(lows), np.vstack(highs)
    return low, high


def expected_volume(front: Array, extension: float = _EXTENSION) -> Callable[[Array, Array], Array]:
    """From the means and spreads (objectives, m) of normal costs to the hypervolume that they are expected to add.

    Each objective of `front` starts at 0 and is of order 1. Volume below 0 is discounted, since a model's error at the
    ends of the front would look like a way to extend it.
    """
    low, high = open_boxes(front, np.maximum(front.max(axis=0), 1) + _MARGIN)
    # Many boxes share an edge, so each level is integrated once. The first is -inf, and the second is 0.
    edges = [np.unique(column, return_inverse=True) for column in np.vstack([low, high]).T]

    def volume(means: Array, spreads: Array) -> Array:
        volumes = np.ones((len(low), means.shape[1]))
        for (levels, at), mean, spread in zip(edges, means, spreads, strict=True):
            z = (levels[1:, None] - mean) / spread
            below = spread * (z * scipy.special.ndtr(z) + np.exp(-0.5 * z * z) / np.sqrt(2 * np.pi))
            below = np.vstack([(1 - extension) * below[0], below])
            volumes *= np.maximum(below[at[len(low) :]] - below[at[: len(low)]], 0)
        return volumes.sum(axis=0)

    return volume
