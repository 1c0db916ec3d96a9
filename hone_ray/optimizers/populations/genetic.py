"""Islands of populations that breed and trade migrants. With several objectives it is NSGA-II."""

import dataclasses
import itertools
import math
import sys
from typing import Any

import numpy as np
from pydantic import Field

from hone_ray import codec
from hone_ray.codec import Array
from hone_ray.core.settings import OptimizerConfig
from hone_ray.core.study import Problem
from hone_ray.optimizers.base import Exchange, Proposal, Request, Told
from hone_ray.optimizers.populations.breeding import CROSSOVER, LEAP, OPERATORS, Breeder
from hone_ray.optimizers.populations.sharded import Sharded, budget_of, shard_count
from hone_ray.optimizers.populations.survival import Members, compete, fittest

_NICHES = 32  # the most branches that an island keeps
_LARGEST = 2048  # restarts do not grow a population beyond this
_MIGRANTS = 0.25  # of a population, once a generation
_MEMORY = 400  # children over which an operator's gains fade
_LEAST_SHARES = np.array([0.05, 0.05, 0.1, 0.12, 0.02])  # of the children, by operator
_BIAS = {False: np.array([1, 2.5, 1, 1, 1]), True: np.array([1, 1, 4, 1, 1])}  # on the gains; True: several objectives


class GeneticOptimizerConfig(OptimizerConfig):
    """The settings of OptimizerConfig, and:

    Attributes:
        population_size: the individuals on each island, for each branch. By default it follows the parameters, the
            budget and the workers, and doubles at each restart.
        islands: how many populations there are; by default 1 with one worker, and 2 to 4 with more.
        niche_share: the share of children that is spread evenly over the branches of a conditional space. The others
            are bred where the best individuals are.
    """

    population_size: int | None = Field(default=None, ge=2)
    islands: int | None = Field(default=None, ge=1, le=256)
    niche_share: float = Field(default=0.5, ge=0, le=1)


@codec.state
class Niche:
    """The population of one branch: the points that have the same parameters switched on."""

    members: Members  # best first
    width: int  # how many genes are on
    idle: int = 0  # rows told since its best improved


@codec.state
class Island:
    niches: dict[int, Niche]  # by branch, the best first
    tried: Array  # (operators,) fading counts of children
    gained: Array  # (operators,) and of their gains
    era: int = 0  # restarts so far
    told: int = 0  # rows in this era
    record: float = math.inf  # the lowest feasible cost of any era


class Ring(Exchange):
    """Each island's migrants go to the next."""

    def __init__(self, shards: int, period: int) -> None:
        self.shards, self.period = shards, period

    def __call__(self, exports: list[Any], rng: np.random.Generator) -> list[Any]:
        return exports[-1:] + exports[:-1]


class Genetic(Sharded[GeneticOptimizerConfig]):
    """A steady-state GA: each result competes for a place as it arrives, and operators that gain more are used more.

    The memo is a child's era, its operator (OPERATORS for a random point), and its parent's id as in `compete`.
    """

    several_objectives = True
    memo_size = 3
    state: Island

    def __init__(self, problem: Problem, config: GeneticOptimizerConfig) -> None:
        super().__init__(problem, config)
        self._several = len(config.signs) > 1
        self._breed = Breeder(self.space)
        self._branch_hash = np.random.default_rng(0).integers(1 << 40, size=self.space.dimension)
        self.state = Island({}, np.ones(OPERATORS), np.full(OPERATORS, 0.2))
        self.block = _block(problem, self._size(self.space.dimension))

    @classmethod
    def exchange(cls, problem: Problem, config: GeneticOptimizerConfig) -> Exchange:
        problem = dataclasses.replace(problem, shards=config.islands or shard_count(problem))
        size = _size(problem, config, problem.space.dimension, 0)
        return Ring(problem.shards, max(size, 2 * _block(problem, size)) if problem.shards > 1 else sys.maxsize)

    def _size(self, width: int) -> int:
        return _size(self.problem, self.config, width, self.state.era)

    def propose(self, request: Request, rng: np.random.Generator) -> Proposal:
        state, space, n = self.state, self.space, self.rows_for(request)
        memo, initial_size = np.full((n, 3), (state.era, OPERATORS, -1), float), self._size(space.dimension)
        pending = int(np.count_nonzero(request.pending_memo[:, 0] == state.era))
        if not state.niches or state.told + min(pending, 2 * state.told) < initial_size:
            return Proposal(space.from_unit(space.sample_unit(n, rng)), memo)
        rates = state.gained / state.tried * _BIAS[self._several] + 1e-9
        shares = _LEAST_SHARES + rates * ((1 - _LEAST_SHARES.sum()) / rates.sum())
        operators = shares.cumsum()[:-1].searchsorted(rng.random(n))
        niches, known, counts = list(state.niches.values()), None, [n]
        if space.tests:
            leaders = np.array([niche.members.genes[0] for niche in niches])
            known = leaders[np.isnan(leaders).argmin(axis=0), np.arange(space.dimension)]
            niches = list(filter(self._is_active, niches))
            best = _niches_of_best(niches, self._size(1))
            merit, share = np.bincount(best, minlength=len(niches)) / len(best), self.config.niche_share
            counts = rng.multinomial(n, share / len(niches) + (1 - share) * merit).tolist()
        children = np.empty((n, space.dimension))
        for niche, count, end in zip(niches, counts, itertools.accumulate(counts), strict=True):
            if count:
                rows, members = slice(end - count, end), niche.members
                own = np.full(count, LEAP) if self._converged(niche) else operators[rows]
                children[rows], parents = self._breed(self._gene_pool(niche, rng), len(members), own, known, rng)
                memo[rows, 1], memo[rows, 2] = own, np.where(own >= CROSSOVER, members.ids[parents], -1)
        return Proposal(space.from_unit(children), memo)

    def _gene_pool(self, niche: Niche, rng: np.random.Generator) -> Array:
        """The genes to breed from. A young niche borrows variety from the largest, and makes up the rest at random."""
        genes = niche.members.genes
        missing = min(self._size(niche.width), 2 * niche.width + 2) - len(genes)
        if missing <= 0:
            return genes
        lender = max((each.members.genes for each in self.state.niches.values()), key=len)
        extra = rng.random((missing, self.space.dimension))
        if len(lender) >= len(genes) + missing:
            extra = np.where(np.isnan(lender[0]), extra, lender[:missing])
        return np.concatenate([genes, np.where(np.isnan(genes[0]), np.nan, extra)])

    def tell(self, told: Told, rng: np.random.Generator) -> None:
        state = self.state
        current = ~(told.memo[:, 0] < state.era)  # true also for external rows, whose memo is NaN
        state.told += int(np.count_nonzero(current))
        rows = np.flatnonzero(current & (told.penalty < np.inf))
        new = Members(told.ids, self.space.to_unit(told.points), told.costs, told.penalty)[rows]
        gains = self._admit(new, told.memo[rows, 2], rng)
        operators = np.fmin(told.memo[:, 1], OPERATORS).astype(np.intp)
        fade = math.exp(-min(len(operators) / _MEMORY, 5))
        state.tried = fade * state.tried + np.bincount(operators, current, OPERATORS + 1)[:-1] + 1e-9
        state.gained = fade * state.gained + np.bincount(operators[rows], gains, OPERATORS + 1)[:-1]

    def _admit(self, rows: Members, parent_ids: Array, rng: np.random.Generator | None) -> Array:
        """Let rows compete in their niches, restart if none is left alive, and return the rows' gains."""
        state, gains = self.state, np.zeros(len(rows))
        branches = np.isnan(rows.genes) @ self._branch_hash if self.space.tests else np.zeros(len(rows), int)
        for branch in dict.fromkeys(branches.tolist()):
            at = np.flatnonzero(branches == branch)
            if branch not in state.niches:
                state.niches[branch] = Niche(rows[at[:1]], int(np.isfinite(rows.genes[at[0]]).sum()))
            gains[at] = self._select(state.niches[branch], rows[at], parent_ids[at], rng)
        if len(state.niches) > 1:
            items = list(state.niches.items())
            best_first = dict.fromkeys(_niches_of_best(list(state.niches.values()), sys.maxsize).tolist())
            state.niches = dict(items[i] for i in list(best_first)[:_NICHES])
        if state.niches and not any(map(self._is_active, state.niches.values())):
            state.niches, state.era, state.told = {}, state.era + 1, 0
        return gains

    def _select(self, niche: Niche, rows: Members, parent_ids: Array, rng: np.random.Generator | None) -> Array:
        """Migrants come without `rng`: they neither age a niche nor count toward its idleness."""
        size, before = self._size(niche.width), niche.members.best
        old, new, gains = compete(niche.members, rows, parent_ids)
        if rng and self.config.noise and len(niche.members) >= size:  # the oldest die, or lucky values would rule
            old = old[np.argsort(old.ids)[rng.binomial(len(new), 0.25) :]]
        both = Members.joined([new, old])  # the new win ties, so a population drifts across a plateau
        niche.members = both[fittest(both.costs, both.penalty, size)]
        penalty, cost = niche.members.best
        self.state.record = self.state.record if penalty else min(self.state.record, cost)
        niche.idle = 0 if (penalty, cost + self._tolerance(cost)) < before else niche.idle + (len(rows) if rng else 0)
        return gains

    def _tolerance(self, cost: float) -> float:
        """The largest improvement that counts as none: rounding, or 2% of the gap to the best cost of any era."""
        return max(1e-12 * abs(cost), (cost - self.state.record) / 50)

    def _converged(self, niche: Niche) -> bool:
        members, (penalty, cost) = niche.members, niche.members.best
        if self._several or len(members) < self._size(niche.width):
            return False
        middle = len(members) // 2
        return members.penalty[middle] == penalty and members.costs.item(middle) - cost <= self._tolerance(cost)

    def _is_active(self, niche: Niche) -> bool:
        """Whether a niche is worth more children. Once it has converged, it gets a last round of leaps."""
        size = self._size(niche.width)
        if self._several or niche.idle <= max(50 * niche.width, size):
            return True
        return niche.idle <= 30 * size and not self._converged(niche)

    def export(self) -> tuple[int, Members] | None:
        """The era, and the best of each niche."""
        groups = [niche.members for niche in self.state.niches.values()]
        if self.problem.shards == 1 or not groups:
            return None
        return self.state.era, Members.joined([each[np.arange(math.ceil(_MIGRANTS * len(each)))] for each in groups])

    def absorb(self, message: tuple[int, Members]) -> None:
        era, migrants = message
        if era == self.state.era:  # those of an earlier era would undo the restart
            self._admit(migrants, np.full(len(migrants), -1), None)

    def summary(self) -> dict[str, Any]:
        return {"islands": self.problem.shards, "restarts": self.state.era}


def _niches_of_best(niches: list[Niche], n: int) -> Array:
    """For the best n members of all the niches, best first, the position of each one's niche."""
    pool = Members.joined([niche.members for niche in niches])
    owners = np.repeat(np.arange(len(niches)), [len(niche.members) for niche in niches])
    return owners[fittest(pool.costs, pool.penalty, n)]


def _size(problem: Problem, config: GeneticOptimizerConfig, width: int, era: int) -> int:
    """The population of a niche with `width` genes switched on."""
    if config.population_size:
        return config.population_size
    objectives, budget = len(config.signs), budget_of(problem)
    wanted = (20 * objectives if objectives > 1 else 7 * width + 4) * (1 + config.noise)
    for_workers = min(problem.workers / 2, budget / 8) / problem.shards
    affordable = budget / problem.shards / (15 + 2 * width)  # more genes need more generations
    first = max(8, for_workers, min(wanted, affordable, 400))
    return int(max(first, min(first * 2 ** min(era, 12), _LARGEST)))


def _block(problem: Problem, size: int) -> int:
    """On Ray a block costs about 10 ms, so parallel runs take larger ones."""
    return max(1, min(budget_of(problem) // 80, max(int(0.6 * size), 24 if problem.workers == 1 else 50)))
