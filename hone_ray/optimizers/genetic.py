"""Islands of populations that breed and trade migrants. With several objectives it is NSGA-II."""

from __future__ import annotations

import dataclasses
import itertools
import math
import sys
from typing import Any

import numpy as np
from pydantic import Field

from hone_ray import codec
from hone_ray.codec import Array
from hone_ray.optimizers.base import Exchange, Method, Problem, Proposal, Request, Told
from hone_ray.optimizers.breeding import CROSSOVER, LEAP, OPERATORS, Breeder, P
from hone_ray.optimizers.config import OptimizerConfig
from hone_ray.optimizers.survival import Members, beats, fittest

_NICHES = 32  # the most branches that an island keeps
_LARGEST = 2048  # restarts do not grow a population beyond this


class GeneticOptimizerConfig(OptimizerConfig):
    """Attributes:
    population_size: the individuals on each island. By default it follows the parameters, the budget and the workers,
        and doubles at each restart.
    islands: how many populations there are; by default 1 with one worker, and 2 to 8 with more.
    niche_share: the share of children that is spread evenly over the branches of a conditional space. The others are
        bred in the best branch.
    """

    population_size: int | None = Field(default=None, ge=4)
    islands: int | None = Field(default=None, ge=1, le=256)
    niche_share: float = Field(default=0.5, ge=0, le=1)


@codec.state
class Niche:
    """The population of one branch."""

    members: Members  # best first
    width: int  # how many genes are on
    idle: int = 0  # rows told since its best improved


@codec.state
class Island:
    niches: dict[int, Niche]  # by branch, the best first
    tried: Array  # (operators,) fading counts of children
    won: Array  # (operators,) and of those that did well
    era: int = 0  # restarts so far
    told: int = 0  # rows in this era
    record: float = math.inf  # the lowest feasible cost of any era


class Ring(Exchange):
    """Each island's migrants go to the next."""

    def __init__(self, shards: int, period: int) -> None:
        self.shards, self.period = shards, period

    def __call__(self, exports: list[Any], rng: np.random.Generator) -> list[Any]:
        return exports[-1:] + exports[:-1]


class Genetic(Method[GeneticOptimizerConfig]):
    """Steady breeding: each result competes for a place as it comes. The memo is a child's era and operator."""

    several_objectives = True
    memo_size = 3
    state: Island

    def __init__(self, problem: Problem, config: GeneticOptimizerConfig) -> None:
        super().__init__(problem, config)
        self._several = len(config.signs) > 1
        self._breed = Breeder(self.space)
        self._marks = np.random.default_rng(0).integers(1 << 40, size=self.space.dimension)
        self.state = Island({}, np.ones(OPERATORS), np.full(OPERATORS, 0.2))

    @classmethod
    def exchange(cls, problem: Problem, config: GeneticOptimizerConfig) -> Exchange:
        islands = config.islands or (1 if problem.workers == 1 else min(max(problem.workers // 64, 2), 8))
        size = _size(dataclasses.replace(problem, shards=islands), config, problem.space.dimension, 0)
        return Ring(islands, sys.maxsize if islands == 1 else int(P["period"] * size))

    def window(self, workers: int) -> int:
        return super().window(workers) if self.config.ordered else max(2 * workers, self._block(0))

    def _size(self, genes: int) -> int:
        return _size(self.problem, self.config, genes, self.state.era)

    def _block(self, proposed: int) -> int:
        """Rows to breed at once. Few keep a short run's parents fresh, and many make a long run cheap."""
        rows = max(self.problem.budget or 0, proposed * self.problem.shards) // (
            P["per"] if self.problem.workers == 1 else 80
        )
        return max(1, min(rows, int(P["cap"] * self._size(self.space.dimension))))

    def propose(self, request: Request, rng: np.random.Generator) -> Proposal:
        state, space = self.state, self.space
        n = (
            max(request.n, self._block(request.proposed))
            if self.config.ordered or not self.problem.budget
            else request.n
        )
        memo = np.full((n, 3), (state.era, OPERATORS, -1), float)
        if state.told < P["first"] * self._size(space.dimension) or not state.niches:
            return Proposal(space.from_unit(space.sample_unit(n, rng)), memo)
        rates = state.won / state.tried * np.array([P[f"w{i}"] for i in range(5)]) + 1e-9
        floor = np.array([P[f"l{i}"] for i in range(5)])
        shares = floor + (1 - floor.sum()) * rates / rates.sum()
        operators = shares.cumsum()[:-1].searchsorted(rng.random(n))
        niches, known, counts = list(state.niches.values()), None, [n]
        if space.tests:
            leaders = np.array([niche.members.genes[0] for niche in niches])
            known = leaders[np.isnan(leaders).argmin(axis=0), np.arange(space.dimension)]
            counts = rng.multinomial(n, self._shares(niches)).tolist()
        children = []
        for niche, count, end in zip(niches, counts, itertools.accumulate(counts), strict=True):
            if count:
                own = operators[end - count : end]
                if self._converged(niche):
                    own[:] = LEAP
                bred, parents = self._breed(self._stock(niche, rng), len(niche.members), own, known, rng)
                children.append(bred)
                memo[end - count : end, 2] = np.where(own >= CROSSOVER, niche.members.ids[parents], -1)
        memo[:, 1] = operators
        return Proposal(space.from_unit(np.concatenate(children)), memo)

    def _shares(self, niches: list[Niche]) -> Array:
        """Each niche's part of the children."""
        lives = np.array([self._lives(niche) for niche in niches])
        owners = _owners([niche for niche in niches if self._lives(niche)])[: self._size(1)]
        merit = np.bincount(np.flatnonzero(lives)[owners], minlength=len(niches))
        return self.config.niche_share * lives / lives.sum() + (1 - self.config.niche_share) * merit / merit.sum()

    def _stock(self, niche: Niche, rng: np.random.Generator) -> Array:
        """The genes to breed from. A young niche borrows variety from the largest, and makes up the rest at random."""
        genes = niche.members.genes
        missing = min(self._size(niche.width), 2 * niche.width + 2) - len(genes)
        if missing <= 0:
            return genes
        lender = max((each.members.genes for each in self.state.niches.values()), key=len)
        extra = rng.random((missing, self.space.dimension))
        if len(lender) >= len(genes) + missing:
            extra = np.where(np.isnan(lender[0]), extra, lender[:missing])
        return np.concatenate([genes, extra + 0 * genes[0]])  # NaN where the niche's genes are off

    def tell(self, told: Told, rng: np.random.Generator) -> None:
        state = self.state
        current = ~(told.memo[:, 0] < state.era)
        operators = np.fmin(told.memo[:, 1], OPERATORS).astype(np.intp)
        rows = np.flatnonzero(current & (told.penalty < np.inf))
        won = self._admit(
            Members(told.ids, self.space.to_unit(told.points), told.costs, told.penalty)[rows], told.memo[rows, 2], rng
        )
        state.told += int(np.count_nonzero(current))
        fade = math.exp(-min(len(operators) / P["mem"], 5))
        state.tried = fade * state.tried + np.bincount(operators, current, OPERATORS + 1)[:-1] + 1e-9
        state.won = fade * state.won + np.bincount(operators[rows], won, OPERATORS + 1)[:-1]

    def _admit(self, rows: Members, kin: Array | None = None, rng: np.random.Generator | None = None) -> Array:
        """Let rows compete in their niches, restart if none is left alive, and return which rows did well.

        Migrants come without `rng`: they neither age a niche nor count toward its idleness.
        """
        state, won = self.state, np.zeros(len(rows))
        branches = np.isnan(rows.genes) @ self._marks if self.space.tests else np.zeros(len(rows), int)
        for branch in dict.fromkeys(branches.tolist()):
            at = np.flatnonzero(branches == branch)
            if branch not in state.niches:
                state.niches[branch] = Niche(rows[at[:1]], int(np.isfinite(rows.genes[at[0]]).sum()))
            niche = state.niches[branch]
            niche.idle += len(at) if rng else 0
            old = niche.members
            places = dict(zip(old.ids.tolist(), itertools.count()))
            at = at[[i for id, i in dict(zip(rows.ids[at].tolist(), itertools.count())).items() if id not in places]]
            new = rows[at]
            if kin is not None:
                parents = np.array([places.get(id, -1) for id in kin[at].tolist()], np.intp)
                with np.errstate(all="ignore"):
                    spread = np.ptp(old.costs[: len(old) if self._several else len(old) // 2 + 1], axis=0)
                    bar = int(P["win"] * len(old))
                    if self._several:
                        bar = (
                            np.abs((new.costs / spread).T[:, :, None] - (old.costs / spread).T[:, None])
                            .sum(axis=0)
                            .argmin(axis=1)
                        )
                    rivals = old[np.where(parents < 0, bar, parents)]
                    wins = beats(new, rivals)
                    won[at] = wins * np.where(
                        new.penalty < rivals.penalty,
                        1,
                        np.fmin(((rivals.costs - new.costs) / (spread + 1e-300)).sum(axis=1), P["gcap"]),
                    )
                stays = np.ones(len(old), bool)
                stays[parents[wins & (parents >= 0)]] = False
                new, old = new[np.flatnonzero((parents < 0) | wins | ~beats(rivals, new))], old[np.flatnonzero(stays)]
            if rng and self.config.noise and len(old) >= self._size(niche.width):  # or lucky values would stay for ever
                old = old[np.argsort(old.ids)[rng.binomial(len(new), P["age"]) :]]
            both = Members.joined([new, old])
            before = float(niche.members.penalty[0]), float(niche.members.costs[0, 0])
            niche.members = both[fittest(both.costs, both.penalty, self._size(niche.width))]
            penalty, best = float(niche.members.penalty[0]), float(niche.members.costs[0, 0])
            state.record = state.record if penalty else min(state.record, best)
            if (penalty, best + self._tolerance(best)) < before:
                niche.idle = 0
        if len(state.niches) > 1:
            branches, niches = list(state.niches), list(state.niches.values())
            state.niches = {branches[i]: niches[i] for i in list(dict.fromkeys(_owners(niches).tolist()))[:_NICHES]}
        if state.niches and not any(map(self._lives, state.niches.values())):
            state.niches, state.era, state.told = {}, state.era + 1, 0
        return won

    def _tolerance(self, cost: float) -> float:
        """The gain that is not worth chasing: rounding, or a small part of the way to the record."""
        return max(P["tol"] * abs(cost), (cost - self.state.record) / P["hope"])

    def _converged(self, niche: Niche) -> bool:
        members = niche.members
        if self._several or len(members) < self._size(niche.width):
            return False
        best, middle = members.costs[[0, len(members) // 2], 0].tolist()
        return members.penalty[0] == members.penalty[len(members) // 2] and middle - best <= self._tolerance(best)

    def _lives(self, niche: Niche) -> bool:
        """Whether a niche is worth more children. Once it has converged, it gets a last round of leaps."""
        size = self._size(niche.width)
        if self._several or niche.idle <= max(P["polish"] * niche.width, size):
            return True
        return niche.idle <= P["idle"] * size and not self._converged(niche)

    def export(self) -> tuple[int, Members] | None:
        """The era, and the best of each niche."""
        groups = [niche.members for niche in self.state.niches.values()]
        if self.problem.shards == 1 or not groups:
            return None
        return self.state.era, Members.joined([group[np.arange(math.ceil(P["mig"] * len(group)))] for group in groups])

    def absorb(self, message: tuple[int, Members]) -> None:
        era, migrants = message
        if era == self.state.era:  # those of an earlier era would undo the restart
            self._admit(migrants)


def _owners(niches: list[Niche]) -> Array:
    """For all members of the niches, best first, the position of each one's niche."""
    pool = Members.joined([niche.members for niche in niches])
    owners = np.repeat(np.arange(len(niches)), [len(niche.members) for niche in niches])
    return owners[fittest(pool.costs, pool.penalty, len(pool))]


def _size(problem: Problem, config: GeneticOptimizerConfig, genes: int, era: int) -> int:
    """The population of a niche with this many genes switched on."""
    if config.population_size:
        return config.population_size
    wanted = P["mo"] if len(config.signs) > 1 else P["size"] * genes + P["base"]
    affordable = (problem.budget or math.inf) / (P["bud"] * problem.shards**0.5)
    first = max(8, min(wanted * (1 + config.noise), affordable, 400), 2 * problem.workers / problem.shards)
    return int(max(first, min(first * P["grow"] ** min(era, 12), _LARGEST)))
