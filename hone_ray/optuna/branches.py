"""Learns from the trials when an objective asks for a parameter."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hone_ray.codec import Array
from hone_ray.optuna.domain import Domain
from hone_ray.space.rules import Space, Test

FEW = 8  # parameters to split the trials by, and values of each. More would only memorize the trials.


class Among(NamedTuple):
    """Some numbers of a parameter: the listed ones, and those at or beyond two bounds."""

    name: str
    listed: tuple[float, ...] = ()
    below: float = -math.inf
    above: float = math.inf

    def holds(self, column: Array) -> Array:
        return (column[:, None] == self.listed).any(axis=1) | (column <= self.below) | (column >= self.above)


Case = tuple[Among, ...]  # all of which hold


@dataclass(frozen=True)
class Unless(Test):
    """Holds but in the cases where the objective did not ask, so a branch that no trial took has every parameter."""

    cases: tuple[Case, ...]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(among.name for case in self.cases for among in case))

    def holds(self, space: Space, points: Array) -> Array:
        on = np.ones(len(points), bool)
        for case in self.cases:
            on &= ~np.all([among.holds(points[:, space.columns[among.name].start]) for among in case], axis=0)
        return on


def explain(
    asked: Array, rows: Array, parents: dict[str, tuple[Domain, Array]], split: bool = True
) -> tuple[Case, ...] | None:
    """Cases that cover exactly those of the `rows` (a mask) that were not `asked`, or None if no simple ones do.

    `parents` has the domain and the column of each discrete parameter that may decide it, the likeliest first.
    """
    cases: list[Case] = []
    unasked = rows & ~asked
    options = [_never_asked(name, *parent, rows & asked, unasked) for name, parent in parents.items()]
    covered = [among.holds(parents[among.name][1]) for among in options]
    while unasked.any() and any(counts := [np.count_nonzero(unasked & each) for each in covered]):
        best = int(np.argmax(counts))
        cases.append((options[best],))
        unasked = unasked & ~covered[best]
    if not unasked.any():
        return tuple(cases)
    for name, (_, column) in list(parents.items())[: FEW * split]:  # as for `if a == "x" or b == "y"`
        numbers = np.unique(column[unasked]).tolist()
        if len(numbers) <= FEW and not np.isnan(numbers).any():
            left = unasked | (rows & asked)
            parts = {number: explain(asked, left & (column == number), parents, False) for number in numbers}
            if None not in parts.values():
                return (*cases, *((Among(name, (n,)), *case) for n, part in parts.items() for case in part or ()))
    return None


def _never_asked(name: str, domain: Domain, column: Array, asked: Array, unasked: Array) -> Among:
    on, off = (np.unique(column[rows & ~np.isnan(column)]) for rows in (asked, unasked))
    if domain.choices or not len(on):
        return Among(name, tuple(np.setdiff1d(off, on).tolist()))
    return Among(name, (), off[off < on[0]].max(initial=-math.inf), off[off > on[-1]].min(initial=math.inf))
