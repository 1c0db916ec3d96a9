"""The rows that wait for a worker."""

from collections import deque

import numpy as np

from hone_ray.codec import Array


class Ready:
    """A queue of ids that moves them in arrays."""

    def __init__(self) -> None:
        self._parts: deque[Array] = deque()
        self.count = 0

    def push(self, ids: Array, first: bool = False) -> None:
        if len(ids):
            (self._parts.appendleft if first else self._parts.append)(ids)
            self.count += len(ids)

    @property
    def ids(self) -> Array:
        return np.concatenate([np.zeros(0, np.int64), *self._parts])

    def remove(self, id: int) -> None:
        ids = self.ids
        self._parts, self.count = deque(), 0
        self.push(ids[ids != id])

    def move_to_front(self, id: int) -> None:
        self.remove(id)
        self.push(np.array([id]), first=True)

    def take(self, n: int) -> Array:
        """The first n ids, or all if there are fewer."""
        taken, missing = [], n
        while missing > 0 and self._parts:
            part = self._parts.popleft()
            if len(part) > missing:
                self._parts.appendleft(part[missing:])
                part = part[:missing]
            taken.append(part)
            missing -= len(part)
        self.count -= n - missing
        return taken[0] if len(taken) == 1 else np.concatenate([np.zeros(0, np.int64), *taken])
