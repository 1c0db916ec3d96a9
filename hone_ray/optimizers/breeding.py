"""How a population makes children. Genes are coordinates of the unit cube."""

import numpy as np

from hone_ray.codec import Array
from hone_ray.optimizers.repair import repaired
from hone_ray.space import SearchSpace

P = dict(
    pp=3.0,
    pm=1.5,
    top=0.25,
    ms=1.0,
    shift=1.5,
    f0=0.4,
    f1=0.5,
    cr=0.2,
    size=8.0,
    win=0.25,
    mem=400.0,
    idle=30.0,
    hope=100.0,
    grow=2.0,
    per=150,
    mlo=0.05,
    clip=0.5,
    w0=1.0,
    w1=5.0,
    w2=1.0,
    w3=1.0,
    w4=1.0,
    l0=0.05,
    l1=0.05,
    l2=0.05,
    l3=0.05,
    l4=0.02,
    cap=0.6,
    polish=40.0,
    tol=1e-12,
    bud=25.0,
    mig=0.25,
    period=1.0,
    extra=0.3,
    nudge=1e-3,
    age=0.4,
    mo=100,
    base=4,
    first=1.0,
    pk=2.0,
    f2=1.0,
    gcap=1.0,
)

MODEL, DIFFERENCE, CROSSOVER, LEAP, NUDGE = range(5)
OPERATORS = 5


class Breeder:
    """Makes a child for each entry of a list of operators.

    MODEL draws from a Gaussian that has the population's shape, and lies ahead of it. DIFFERENCE steps from a mate
    toward the parent and along the difference of two others (current-to-pbest, Zhang and Sanderson 2009). CROSSOVER gives
    the parent a few genes of a displaced mate. LEAP and NUDGE mutate a gene, by a large step and by a small one.
    """

    def __init__(self, space: SearchSpace) -> None:
        self._space = space
        self._choices = np.flatnonzero(space.categorical)
        self._cell = np.where(space.categorical, 0, 1 / space.levels)
        self._in_subset = np.zeros(space.dimension, bool)
        for columns, _ in space.subsets:
            self._in_subset[columns] = True

    def __call__(
        self, genes: Array, real: int, operators: Array, known: Array | None, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """(n, dimension) feasible children of `genes`, which are in one branch and sorted best first.

        Only the first `real` rows can be parents. `known` has a good value for each gene that a child may switch on.
        """
        n, size, kind = len(operators), len(genes), operators[:, None]
        draws = rng.random((4, n)) ** np.array([[P["pp"]], [P["pm"]], [1], [1]]) * np.array(
            [[real], [size], [size], [size]]
        )
        draws[0] = np.where(operators >= CROSSOVER, real * (draws[0] / real) ** (P["pk"] / P["pp"]), draws[0])
        draws = draws.astype(np.intp)
        parents, mates, one, other = genes.take(draws, 0)
        pull = np.where(kind == DIFFERENCE, parents - mates, 0)
        donors = mates + rng.uniform(P["f0"], P["f0"] + P["f1"], (n, 1)) * (pull + one - other) * np.where(
            kind == CROSSOVER, P["f2"], 1
        )
        modelled = np.flatnonzero(operators == MODEL)
        donors[modelled] = _from_model(genes, len(modelled), rng)
        on = np.flatnonzero(~np.isnan(genes[0]))
        coins, picked = rng.random(parents.shape), on[(rng.random(n) * len(on)).astype(np.intp)]
        coins[np.arange(n), picked] = 0
        children = np.where(coins < np.array([1, 1, P["cr"], 0, 0])[kind], donors, parents)
        if len(self._choices):
            crossed = coins < np.array([0.5, 0.5, P["cr"], 0, 0])[kind]
            children[:, self._choices] = np.where(crossed, mates, parents)[:, self._choices]
        rows, columns = np.nonzero((coins < P["extra"] / len(on)) & (kind >= LEAP))
        children[rows, columns] = self._mutated(children[rows, columns], columns, operators[rows] == LEAP, rng)
        inside = np.minimum(np.maximum(children, 0), 1)
        # An optimum may lie on a bound, but a population that all sits there cannot leave it.
        halfway = (inside != children) & (rng.random((n, 1)) > P["clip"])
        children = np.where(halfway, (inside + parents) / 2, inside)
        if self._space.subsets:  # the highest genes are chosen: first the mutated, then those of both parents
            keys = (children + parents) / 2 + rng.random(children.shape) * 0.6
            keys[rows, columns] = 2 - 3 * parents[rows, columns]
            children[:, self._in_subset] = keys[:, self._in_subset]
        if known is not None:
            spare = np.where((rng.random((n, 1)) < 0.5) & ~np.isnan(known), known, rng.random(children.shape))
            children, parents = (np.where(np.isnan(each), spare, each) for each in (children, parents))
        return repaired(self._space, children, parents, rng), draws[0]

    def _mutated(self, genes: Array, columns: Array, leap: Array, rng: np.random.Generator) -> Array:
        scale, anew = rng.random((2, len(genes)))
        steps = rng.standard_normal(len(genes)) * np.where(
            leap, 0.5 * P["mlo"] ** scale, 0.5 * P["mlo"] * P["nudge"] ** scale
        )
        steps = np.copysign(np.maximum(np.abs(steps), self._cell[columns]), steps)
        if not len(self._choices):
            return genes + steps
        cell = 1 / np.minimum(self._space.levels[columns], 1e9)
        return np.where(self._space.categorical[columns], (genes + cell / 2 + anew * (1 - cell)) % 1, genes + steps)


def _from_model(genes: Array, n: int, rng: np.random.Generator) -> Array:
    """A random mix of the members' offsets has their covariance, and needs no factorization.

    einsum, unlike BLAS, rounds the same whatever the threads, so an actor breeds what the driver would.
    """
    size = len(genes)
    top = max(1, int(P["top"] * size))
    weights = np.log((top + 0.5) / np.arange(1, top + 1))
    centre = np.einsum("i,ij->j", weights / weights.sum(), genes[:top])
    mix = (rng.random((n, size)) - 0.5) * (P["ms"] * (12 / size) ** 0.5) - rng.random((n, 1)) * (P["shift"] / size)
    return centre + np.einsum("ik,kj->ij", mix, genes - centre)
