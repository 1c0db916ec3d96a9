"""How a population makes children. Genes are coordinates of the unit cube."""

import functools

import numpy as np

from hone_ray.codec import Array
from hone_ray.optimizers.populations.repair import repaired
from hone_ray.space import SearchSpace

# From CROSSOVER on, a child is its parent with a few genes changed.
MODEL, DIFFERENCE, CROSSOVER, LEAP, NUDGE = range(5)
OPERATORS = 5

_NUMBERS_CHANGED = np.array([1, 1, 0.2, 0, 0])  # by operator, the share of genes that do not come from the parent
_CHOICES_CHANGED = np.array([0.5, 0.5, 0.2, 0, 0])
_PRESSURE = np.array([[4], [1.8], [1], [1]])  # a uniform draw to this power is the rank of a parent, a mate, two others


class Breeder:
    """Makes a child for each entry of a list of operators.

    MODEL draws from a Gaussian that has the population's shape, and lies ahead of it. DIFFERENCE steps from a mate
    toward the parent and along the difference of two others (differential evolution's current-to-pbest). CROSSOVER
    gives the parent a few genes of a mate. LEAP and NUDGE mutate a gene or two, by a large step and by a small one.
    """

    def __init__(self, space: SearchSpace) -> None:
        self._space = space
        self._choices = np.flatnonzero(space.categorical)
        self._cell = 1 / space.levels

    def __call__(
        self, genes: Array, members: int, operators: Array, known: Array | None, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Feasible children (n, dimension) of `genes`, which are in one branch and best first, and each one's parent.

        Only the first `members` rows can be parents. With conditions, `known` has a good value or NaN for each gene.
        """
        n, size, kind = len(operators), len(genes), operators[:, None]
        ranks = (rng.random((4, n)) ** _PRESSURE * np.array([[members], [size], [size], [size]])).astype(np.intp)
        parents, mates, one, other = genes.take(ranks, 0)
        reach, displaced, clipped, informed = rng.random((4, n, 1))
        factor = (0.38 + 0.5 * reach) * ((kind != CROSSOVER) | (displaced < 0.2))
        donors = mates + factor * ((kind == DIFFERENCE) * (parents - mates) + one - other)
        modelled = np.flatnonzero(operators == MODEL)
        donors[modelled] = _from_model(genes, len(modelled), rng)

        on, coins = np.flatnonzero(~np.isnan(genes[0])), rng.random(parents.shape)
        coins[np.arange(n), on[(rng.random(n) * len(on)).astype(np.intp)]] = 0  # one gene changes for certain
        children = np.where(coins < _NUMBERS_CHANGED[kind], donors, parents)
        if len(self._choices):
            children[:, self._choices] = np.where(coins < _CHOICES_CHANGED[kind], mates, parents)[:, self._choices]
        mutated = rows, columns = np.nonzero((coins < 0.3 / len(on)) & (kind >= LEAP))
        children[mutated] = self._mutated(children[mutated], columns, operators[rows] == LEAP, rng)

        # An optimum may lie on a bound, but a population that all sits there cannot leave it: half stop halfway.
        inside = np.minimum(np.maximum(children, 0), 1)
        children = np.where((inside != children) & (clipped < 0.5), (inside + parents) / 2, inside)
        if self._space.subsets:  # the highest genes are chosen: first the mutated, then those that both sides have
            keys = (children + parents) / 2 + 0.6 * rng.random(children.shape)
            keys[mutated] = 2 - 3 * parents[mutated]
            for subset, _ in self._space.subsets:
                children[:, subset] = keys[:, subset]
        if known is not None:  # for the genes that a child switches on
            spare = np.where((informed < 0.5) & ~np.isnan(known), known, rng.random(children.shape))
            children, parents = (np.where(np.isnan(each), spare, each) for each in (children, parents))
        return repaired(self._space, children, parents, rng), ranks[0]

    def _mutated(self, genes: Array, columns: Array, leap: Array, rng: np.random.Generator) -> Array:
        """A choice changes. A number moves on a scale of 0.05 to 0.5, or down to 5e-5, and by at least one value."""
        (scale, anew), cell = rng.random((2, len(genes))), self._cell[columns]
        steps = rng.standard_normal(len(genes)) * np.where(leap, 0.5 * 0.1**scale, 0.05 * 0.001**scale)
        moved = genes + np.copysign(np.maximum(np.abs(steps), cell), steps)
        return np.where(self._space.categorical[columns], (genes + cell / 2 + anew * (1 - cell)) % 1, moved)


def _from_model(genes: Array, n: int, rng: np.random.Generator) -> Array:
    """A random mix of the members' offsets from the best has their covariance, and needs no factorization.

    einsum, unlike BLAS, rounds the same whatever the threads, so an actor breeds what the driver would.
    """
    size, weights = len(genes), _weights(max(1, int(0.22 * len(genes))))
    centre = np.einsum("i,ij->j", weights, genes[: len(weights)])
    ahead = rng.random((n, 1)) * (1.3 / size)  # away from the mean, which trails the best
    mix = (rng.random((n, size)) - 0.5) * (11.3 / size) ** 0.5 - ahead
    return centre + np.einsum("ik,kj->ij", mix, genes - centre)


@functools.cache
def _weights(n: int) -> Array:
    weights = np.log((n + 0.5) / np.arange(1, n + 1))
    return weights / weights.sum()
