"""The rows that the local models learn from."""

from __future__ import annotations

import dataclasses

import numpy as np

from hone_ray.codec import Array, state
from hone_ray.optimizers.base import Told, ranking
from hone_ray.space import SearchSpace

_CELLS = 500_000  # residuals in one fit
_LARGEST = 1e100  # of the values that can be modelled


@state
class Rows:
    ids: Array  # (n,)
    unit: Array  # (n, dimension) NaN where a parameter is off
    penalty: Array  # (n,) inf for a row that cannot be modelled
    values: Array  # (n, k) the cost, the limits' margins, and each constraint's excess; -inf where it is off
    residuals: Array  # (n, residuals)

    @classmethod
    def of(cls, space: SearchSpace, told: Told, length: int) -> Rows:
        """If `length` is not 0, only rows with that many residuals can be modelled."""
        n = len(told.ids)
        margins = np.zeros((n, 0)) if told.excess is None else told.excess
        values = np.column_stack([told.values, margins, space.excess(told.points)])
        residuals = np.full((n, length), np.nan)
        for row, each in enumerate(told.residuals if length and told.residuals is not None else ()):
            if each is not None and len(each) == length:
                residuals[row] = each
        usable = ((abs(values) < _LARGEST) | (values == -np.inf)).all(axis=1) & ~np.isnan(residuals[:, :1]).any(axis=1)
        usable &= True if told.pruned is None else ~told.pruned
        return cls(told.ids, space.to_unit(told.points), np.where(usable, told.penalty, np.inf), values, residuals)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Array | list[int] | slice) -> Rows:
        return Rows(*(getattr(self, field.name)[rows] for field in dataclasses.fields(self)))

    def __add__(self, other: Rows) -> Rows:
        names = (field.name for field in dataclasses.fields(self))
        return Rows(*(np.concatenate([getattr(self, name), getattr(other, name)]) for name in names))

    def modelled(self, d: int, noisy: bool) -> int:
        """How many rows a fit in d ranges uses: half as many again as a quadratic has terms, if that stays quick."""
        affordable = max(_CELLS // (self.residuals.shape[1] + 1), 2 * d + 2)
        return min(max(3 * (d + 1) * (d + 2) // 4, 100 * noisy), 100 + 2 * d, affordable)

    def best(self) -> Rows:
        """The best row, or none."""
        return self[ranking(self.values[:, 0], self.penalty)[:1]]

    @property
    def cost(self) -> float:
        """Of the first row."""
        return self.values.item(0)

    @property
    def score(self) -> tuple[float, float]:
        return self.penalty.item(0), self.cost
