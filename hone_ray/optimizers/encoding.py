"""The features by which models compare points, choices and conditions included."""

import numpy as np

from hone_ray.codec import Array
from hone_ray.space import SearchSpace

_CODE = 16  # the most features of one choice


class Encoding:
    """Features of rows of the unit cube. A parameter that is off is 0 in all of its own, whatever it held."""

    def __init__(self, space: SearchSpace) -> None:
        self._ranges = np.flatnonzero(~space.categorical)
        self._choices = np.flatnonzero(space.categorical)
        self._counts = space.levels[self._choices].astype(int)
        codes = [_code(count).T for count in self._counts.tolist()]
        # One lookup encodes all choices: feature i is table[offsets[i] + the position of choice sources[i]].
        self._sources = np.repeat(np.arange(len(codes)), [len(code) for code in codes])
        self._table = np.concatenate([np.zeros(0), *(code.ravel() for code in codes)])
        self._offsets = np.cumsum(self._counts[self._sources] + 1) - self._counts[self._sources] - 1
        switches = {test: space.columns[name].start for name, test in space.tests.items() if space[name].width}
        self._switches = np.array(list(switches.values()), int)
        self.width = len(self._ranges) + len(self._switches) + len(self._sources)

    def __call__(self, unit: Array) -> Array:
        if not len(self._choices) and not len(self._switches):
            return unit - 0.5
        off = np.isnan(unit)
        levels = np.where(off[:, self._choices], self._counts, unit[:, self._choices] * self._counts).astype(int)
        choices = self._table[np.minimum(levels, self._counts)[:, self._sources] + self._offsets]
        return np.hstack([np.where(off, 0, unit - 0.5)[:, self._ranges], 0.5 * ~off[:, self._switches], choices])


def _code(count: int) -> Array:
    """The features of each choice, all about equally far apart, and a last row for none."""
    if count > _CODE:
        code = np.random.default_rng(0).standard_normal((count, _CODE)) / np.sqrt(_CODE)
    else:
        code = np.array([[-0.7], [0.7]]) if count == 2 else np.eye(count)
    return 0.4 * np.vstack([code, np.zeros(code.shape[1])])
