"""Which answers to an objective's calls can lead only to a duplicate."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, MutableMapping

from hone_ray.optuna.domain import Domain

Call = tuple[str, Domain]  # of a `suggest` method
Path = list[tuple[int, Call | None]]  # the key of the answers before each call, and at last that of them all

_UNKNOWN = Domain(0, 1, 0)  # it allows any number of answers


def key_after(key: int, name: str, number: float) -> int:
    """The key of some answers and one more. No answers have the key 0."""
    return key + hash(f"{name} {number!r}")


def path_of(numbers: Mapping[str, float], domains: Mapping[str, Domain]) -> Path:
    """It leaves out the calls that allow one value, which Optuna answers itself."""
    path: Path = []
    key = 0
    for name, number in numbers.items():
        if (domain := domains.get(name, _UNKNOWN)).count > 1:
            path.append((key, (name, domain)))
            key = key_after(key, name, number)
    return [*path, (key, None)]


class Visited:
    """The tree of the trials' answers. It needs no conditions, so it holds for any objective.

    Attributes:
        calls: by key, the call that came next.
    """

    def __init__(self, base: Visited | None = None) -> None:
        """It starts with all that `base` has, and leaves that as it is. Such a layer adds no calls."""
        self._is_layer = base is not None
        self.calls: dict[int, Call] = base.calls if base else {}
        self._free: MutableMapping[int, float] = ChainMap({}, base._free) if base else {}  # how many answers, by key

    def add(self, path: Path) -> None:
        """A trial that stopped where another went on adds nothing."""
        if len(path) == 1 or path[-1][0] in self._free:
            return
        for key, call in path:
            self._free.setdefault(key, call[1].count if call else 0)
            if call and not self._is_layer:
                self.calls.setdefault(key, call)
        for key, _ in reversed(path[:-1]):
            self._free[key] -= 1
            if self._free[key]:
                break

    def add_running(self, path: Path, answered: int) -> None:
        """Add a trial that has had so many of its answers. It may end wherever no trial has gone on."""
        end = next((place for place in range(answered, len(path)) if path[place][0] not in self.calls), len(path) - 1)
        self.add([*path[:end], (path[end][0], None)])

    def is_spent(self, key: int) -> bool:
        return self._free.get(key, 1) <= 0
