"""Which points a run has already issued."""

import itertools
from collections import deque

import numpy as np

from hone_ray.codec import Array
from hone_ray.space import SearchSpace, grid


class Seen:
    """Keeps a 64-bit hash of each point, which is a third of the memory that the points would take as keys."""

    def __init__(self, space: SearchSpace) -> None:
        self._space = space
        self._row = np.dtype((np.void, 8 * space.dimension))
        self._first: dict[int, int] = {}

    def __len__(self) -> int:
        return len(self._first)

    def _keys(self, points: Array) -> list[int]:
        canonical = np.add(points, 0.0, order="C")  # -0.0 becomes 0.0
        if self._space.tests:
            canonical[np.isnan(canonical)] = np.nan
        return list(map(hash, canonical.view(self._row)[:, 0].tolist()))

    def add(self, points: Array, next_id: int, every_row: bool) -> Array | None:
        """The id of each point's first row, or None if all are new.

        New points take the ids from `next_id` on. With `every_row`, a repeat uses up an id too.
        """
        keys, first = self._keys(points), self._first
        before = len(first)
        deque(map(first.setdefault, keys, itertools.count(next_id)), maxlen=0)
        if len(first) == before + len(keys):
            return None
        while len(first) > before:  # some are repeats, so the new ones get other ids
            first.popitem()
        ids = []
        for key in keys:
            ids.append(first.setdefault(key, next_id))
            next_id += every_row or ids[-1] == next_id
        return np.array(ids)

    def holds(self, points: Array) -> Array:
        """(n,) whether each point has been added."""
        return np.array([key in self._first for key in self._keys(points)], bool)

    def first_id(self, point: Array) -> int | None:
        return self._first.get(self._keys(point[None])[0])

    def move(self, id: int, old: Array, new: Array) -> None:
        before, now = self._keys(np.array([old, new]))
        if self._first.get(before) == id:
            del self._first[before]
        self._first.setdefault(now, id)

    def _unseen(self, points: Array) -> Array:
        rows = {key: row for row, key in enumerate(self._keys(points)) if key not in self._first}
        return points[list(rows.values())]

    def fresh(self, n: int, rng: np.random.Generator) -> Array:
        """Up to n distinct feasible points that were never issued. None are left if it returns none."""
        space = self._space
        for draws in (4 * n, 4 * n + 256, 4 * n + 4096):
            found = self._unseen(space.from_unit(space.sample_unit(draws, rng)))
            if len(found):
                return found[:n]
        # So nearly all is seen, and walking the space costs about as much as the table has rows.
        cell = None
        while len(found) < n:
            points, cell = grid.walk(space, cell, 4096, rng)
            if not len(points):
                break
            found = np.vstack([found, self._unseen(points)])
        return found[:n]
