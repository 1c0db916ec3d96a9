"""Points that people have typed, such as the shares of a mixture, against a space's equalities."""

import numpy as np

from hone_ray.codec import Array
from hone_ray.space.rules import Comparison, Constraint, innermost
from hone_ray.space.search_space import SearchSpace

_MOST_DIGITS = 6  # a number with more has been copied, not read off a scale
_MOST_MOVED = 0.02  # of the largest value; 0.3, 0.3, 0.3 is more likely a mistake than three thirds


def equalities(space: SearchSpace) -> list[Constraint]:
    """With the pairs of <= and >= that make one of stepped ranges."""
    compared = {rule: inner for rule in space.constraints if isinstance(inner := innermost(rule), Comparison)}
    flipped = {(each.larger, each.smaller) for each in compared.values()}
    paired = [rule for rule, each in compared.items() if (each.smaller, each.larger) in flipped]
    return list(dict.fromkeys([*space.linear.equalities, *paired]))


def balanced(space: SearchSpace, points: Array) -> Array:
    """Points as they are or, where the rounding of their digits explains a missed equality, moved onto it.

    Each value moves in proportion to its rounding, and one at an end of its range stays. The ranges' widths play no
    part, so that a row is read as the same point after they have been widened.
    """
    points = points.copy()
    for at, block in space.linear.blocks(space.to_unit(points)) if space.linear.equalities else ():
        if not (rows := block.equalities):
            continue
        ranges = [each for each in space if any(each.name in row.terms for row in rows)]
        matrix = np.array([[row.terms.get(each.name, 0.0) for each in ranges] for row in rows])
        constants, tolerances = np.array([(row.constant, row.tolerance) for row in rows]).T
        low, high = np.array([(space[each.name].minimum, space[each.name].maximum) for each in ranges]).T
        cells = at[:, None], [space.columns[each.name].start for each in ranges]
        old = points[cells]
        room, misses = _rounding(old) * (old > low) * (old < high), np.einsum("nd,id->ni", old, matrix) + constants
        inverse = np.linalg.pinv(np.einsum("id,nd,jd->nij", matrix, room, matrix))
        new = np.clip(old - room * np.einsum("nij,nj,id->nd", inverse, misses, matrix), low, high)
        room = np.minimum(room * (1 + 1e-6), _MOST_MOVED * abs(old).max(axis=1, keepdims=True))
        meets = (abs(np.einsum("nd,id->ni", new, matrix) + constants) <= tolerances).all(axis=1)
        moves = meets & (abs(new - old) <= room).all(axis=1) & (abs(misses) > tolerances).any(axis=1)
        points[cells] = np.where(moves[:, None], new, old)
    return points


def _rounding(values: Array) -> Array:
    """(n, d) half a unit of each value's last digit; 0 for one that was not rounded.

    A spreadsheet drops zeros at the end, so a row counts as typed with its most decimals, or its most digits.
    """
    first = np.floor(np.log10(np.where(values == 0, 1, abs(values))))
    digits = np.zeros(values.shape)
    with np.errstate(all="ignore"):
        for count in range(_MOST_DIGITS, 0, -1):
            scaled = values / 10 ** (first + 1 - count)
            digits[(abs(scaled - np.rint(scaled)) < 1e-8) & (values != 0)] = count
    last = np.where(digits > 0, first + 1 - digits, 0).min(axis=1, keepdims=True, initial=0)
    return (digits > 0) * 0.5 * 10 ** np.maximum(last, first + 1 - digits.max(axis=1, keepdims=True))
