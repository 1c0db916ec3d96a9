"""Which answers to an objective's calls can lead only to a duplicate."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, MutableMapping

from hone_ray.optuna.domain import Domain

Path = list[tuple[int, float]]  # for each call: the key of the answers before it, and how many values it allows


def key_after(key: int, name: str, number: float) -> int:
    """The key of some answers and one more. No answers have the key 0."""
    return key + hash(f"{name} {number!r}")


def path_of(numbers: Mapping[str, float], domains: Mapping[str, Domain]) -> Path:
    """It ends with the key of all the answers. Optuna itself answers a call that allows one value."""
    path, key = [], 0
    for name, number in numbers.items():
        if name in domains and (count := domains[name].count) > 1:
            path.append((key, count))
            key = key_after(key, name, number)
    return [*path, (key, 0)]


class Visited:
    """The tree of the trials' answers. It needs no conditions, so it holds for any objective."""

    def __init__(self, base: Visited | None = None) -> None:
        """It starts with all that `base` has, and leaves that as it is."""
        self._free: MutableMapping[int, float] = ChainMap({}, base._free) if base else {}  # answers, by key

    def add(self, path: Path) -> None:
        """A trial that stopped where another went on adds nothing."""
        if len(path) == 1 or path[-1][0] in self._free:
            return
        for key, count in path:
            self._free.setdefault(key, count)
        for key, _ in reversed(path[:-1]):
            self._free[key] -= 1
            if self._free[key]:
                break

    def is_spent(self, key: int) -> bool:
        return self._free.get(key, 1) <= 0
