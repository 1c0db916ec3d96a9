"""Markov chains at a ladder of temperatures, which they swap."""

import dataclasses
import math
from typing import Any

import numpy as np

from hone_ray import codec
from hone_ray.codec import Array
from hone_ray.core.study import Problem
from hone_ray.optimizers.base import Exchange, Proposal, Request, Told, ranking
from hone_ray.optimizers.populations.ladder import FIRST_STEP, Ladder, ParallelTemperingConfig, Report, Tuning
from hone_ray.optimizers.populations.repair import repaired
from hone_ray.optimizers.populations.sharded import Sharded, budget_of, shard_count
from hone_ray.space import SearchSpace

# A move is a random jump, a change of one gene, a step along the difference of two chains, a second measurement, or a
# Gaussian step of all ranges. BLOCKED stands in for a move that broke a constraint.
JUMP, GENE, DIFFERENCE, REMEASURE, WALK, BLOCKED = range(6)
_ACCEPTED = 0.17  # the share of Gaussian steps that their size aims at
_SHAPED = 64  # beyond this many ranges, the shape of a step takes too long to learn


@codec.state
class Chains:
    genes: Array  # (chains, dimension) in the unit cube, with values for parameters that are off too
    energies: Array  # (chains, 2) penalty and cost; inf before the first success
    moves: Array  # as in `Report`
    tuning: Tuning
    told: int = 0


class Tempering(Sharded[ParallelTemperingConfig]):
    """Each row is a step of one chain, judged by Metropolis's rule against where that chain is when the row is told.

    A chain may have many rows out, so it can use any number of workers. With fixed temperatures they are drawn round a
    centre that is itself one move from the chain. The chain's point and these rows are then exchangeable, and so each
    step keeps the distribution exp(-cost / T). Otherwise the search comes first: rows start at the chain, cold chains
    get more of them, and moves learn from the other chains.

    The memo is a row's chain, its kind of move, its step size, and its genes.
    """

    state: Chains

    def __init__(self, problem: Problem, config: ParallelTemperingConfig) -> None:
        super().__init__(problem, config)
        space, rungs = self.space, np.arange(problem.shard, config.population, problem.shards)
        count, self._ranges = len(rungs), np.flatnonzero(~space.categorical)
        self._exact = isinstance(config.temperatures, tuple)
        self._tied = space.linear.tied & self._exact  # these step along their equalities, and are not mirrored
        self.memo_size = 3 + space.dimension
        rows = budget_of(problem) // (500 if problem.workers == 1 else 100)  # on Ray a block costs about 10 ms
        self.block = max(count, min(rows, min(config.n_iter_swap, 10) * count, 50))
        gene = max(0.15, 0.6 * np.isfinite(space.levels).mean()) if len(self._ranges) else 1
        difference, remeasure = (0.2 * (count > 1), 0.15 * config.noise) if not self._exact else (0, 0)
        others = np.array([gene, difference, remeasure, 0.65 * bool(len(self._ranges))])
        self._kinds = config.rand_rest_p + (1 - config.rand_rest_p) * np.append(0, others.cumsum()[:-1] / others.sum())
        shape = np.eye(len(self._ranges)) if 1 < len(self._ranges) <= _SHAPED and not self._exact else None
        tuning = Tuning(rungs, np.zeros(count), np.full(count, FIRST_STEP), shape)
        genes, energies = np.zeros((count, space.dimension)), np.full((count, 2), np.inf)
        self.state = Chains(genes, energies, np.zeros((count, 3)), tuning)

    @classmethod
    def check(cls, space: SearchSpace, config: ParallelTemperingConfig) -> None:
        if isinstance(config.temperatures, tuple) and not space.linear.flat:
            raise ValueError(
                "With fixed temperatures the chains are samples, which they cannot be under an equality that has a "
                "condition or a log range. Leave out temperatures, or compute one variable in the objective."
            )

    @classmethod
    def exchange(cls, problem: Problem, config: ParallelTemperingConfig) -> Exchange:
        shards = min(shard_count(problem), max(config.population // 4, 2), config.population)
        return Ladder(shards, config, np.random.default_rng(problem.seed))

    def window(self, workers: int) -> int:
        """Exact steps need each block told before the next is drawn. A block then has rows for all the workers."""
        return 1 if self._exact and self.config.ordered else super().window(workers)

    def propose(self, request: Request, rng: np.random.Generator) -> Proposal:
        state, space, n = self.state, self.space, self.rows_for(request)
        n = max(n, 2 * request.workers) if self._exact and self.config.ordered else n
        weights = np.exp(state.tuning.rungs * (0 if self._exact else -3.5 / self.config.population)).cumsum()
        chains = weights[:-1].searchsorted((np.arange(n) + rng.random()) * (weights[-1] / n))
        origins = centres = state.genes[chains]
        if self._exact and n > len(weights):
            centres = self._moved(state.genes, np.arange(len(weights)), rng)[0][chains]
        genes, kinds = self._moved(centres, chains, rng)
        unstarted = np.flatnonzero(np.isinf(state.energies[chains, 0]))
        if len(unstarted):
            origins[unstarted] = genes[unstarted] = space.sample_unit(len(unstarted), rng)
            kinds[unstarted] = JUMP
        if not self._exact:
            genes = repaired(space, genes, origins, rng)
        elif space.constraints:  # the chain's own point is answered from the record, so the step is free
            broken = ~space.allows(genes) | (np.abs(space.linear.project(genes) - genes) > 1e-11).any(axis=1)
            genes[broken], kinds[broken] = origins[broken], BLOCKED
        return Proposal(space.from_unit(genes), np.column_stack([chains, kinds, state.tuning.steps[chains], genes]))

    def _moved(self, origins: Array, chains: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """A move from each origin, and its kind. With fixed temperatures, each is as likely as its reverse."""
        state, tuning, n, ranges = self.state, self.state.tuning, len(chains), self._ranges
        u, genes = rng.random((5, n)), origins.copy()
        kinds = self._kinds.searchsorted(u[0], side="right")
        steps = rng.standard_normal((n, len(ranges)))
        steps = steps if tuning.shape is None else np.einsum("ij,kj->ik", steps, tuning.shape)
        steps *= ((kinds == WALK) * np.exp(tuning.steps[chains]) / max(len(ranges), 1) ** 0.5)[:, None]
        one, other = state.genes[tuning.rungs.argsort()[(u[1:3] ** 1.5 * len(state.genes)).astype(np.intp)]]
        genes[:, ranges] += steps + (one - other)[:, ranges] * ((kinds == DIFFERENCE) * 0.05 ** u[3])[:, None]
        self._change_one(genes, np.flatnonzero(kinds == GENE), rng)
        level = self.space.linear.level(genes) if self._tied.any() else genes
        if self.config.rand_rest_p:
            anew = rng.random(genes.shape) if self._exact else self.space.draw(n, rng)
            genes = np.where((kinds == JUMP)[:, None], anew, genes)
        inside = np.minimum(np.maximum(genes, 0), 1)
        mirrored = (inside != genes) & (self._exact | (u[4, :, None] < 0.5))  # the rest are clipped, to reach a bound
        return np.where(self._tied, level, np.where(mirrored, 1 - np.abs(genes % 2 - 1), inside)), kinds

    def _change_one(self, genes: Array, rows: Array, rng: np.random.Generator) -> None:
        space, u = self.space, rng.random((3, len(rows)))
        columns = (u[0] * space.dimension).astype(np.intp)
        old, scales = genes[rows, columns], np.maximum(0.5 * 0.02 ** u[1], 1 / space.levels[columns])
        genes[rows, columns] = np.where(space.categorical[columns], u[1], old + scales * rng.standard_normal(len(rows)))
        for subset, n in space.subsets:  # instead, a chosen gene trades places with one that is not
            at = np.flatnonzero((columns >= subset.start) & (columns < subset.stop))
            genes[rows[at], columns[at]] = old[at]
            order = subset.start + np.argsort(-genes[rows[at], subset], axis=1, kind="stable")
            places = np.array([u[1, at] * n, n + u[2, at] * (order.shape[1] - n)]).astype(np.intp) % order.shape[1]
            pairs = order[np.arange(len(at)), places]
            genes[rows[at], pairs] = genes[rows[at], pairs[::-1]]

    def tell(self, told: Told, rng: np.random.Generator) -> None:
        state, count = self.state, len(self.state.genes)
        memo, energies, external = told.memo, np.column_stack([told.penalty, told.values]), np.isnan(told.memo[:, 0])
        if external.any():
            self._adopt(told.points[external], energies[external], rng)
            memo, energies = memo[~external], energies[~external]
        chains, kinds, sizes, genes = memo[:, 0].astype(np.intp), memo[:, 1], memo[:, 2], memo[:, 3:]
        steps = genes - state.genes[chains]
        slack = state.tuning.temperatures[chains] * rng.standard_exponential(len(chains))
        if self.config.noise:  # a second value replaces the first, or a chain would stay on a lucky one
            slack[(kinds == REMEASURE) & ~steps.any(axis=1)] = np.inf
        accepted, climbs = self._accept(chains, genes, energies, slack, kinds != BLOCKED)
        climbs[kinds == REMEASURE] = 0
        counts = [np.bincount(chains, each, count) for each in (None, climbs < 0, climbs > 0)]
        state.moves, state.told = state.moves + np.transpose(counts), state.told + len(chains)
        walked = np.flatnonzero(kinds >= WALK)
        self._adapt(chains[walked], sizes[walked], steps[walked][:, self._ranges], accepted[walked])

    def _accept(self, chains: Array, genes: Array, energies: Array, slack: Array, valid: Array) -> tuple[Array, Array]:
        """Metropolis's rule, a step at a time. Returns which were accepted, and 1 for uphill or -1 for downhill."""
        state, accepted, climbs = self.state, np.zeros(len(chains), bool), np.zeros(len(chains))
        now, state.genes = state.energies.tolist(), state.genes.copy()
        rows = zip(chains.tolist(), energies.tolist(), slack.tolist(), valid.tolist(), strict=True)
        for row, (chain, energy, allowed, is_valid) in enumerate(rows):
            if is_valid and energy[0] < math.inf and [energy[0], energy[1] - allowed] <= now[chain]:
                accepted[row], climbs[row] = True, (energy > now[chain]) - (energy < now[chain])
                now[chain], state.genes[chain] = energy, genes[row]
        state.energies = np.array(now)
        return accepted, climbs

    def _adapt(self, chains: Array, sizes: Array, steps: Array, accepted: Array) -> None:
        """Tune the step sizes toward a rate of acceptance, and their shape toward the directions that are accepted."""
        tuning, count, d = self.state.tuning, len(self.state.genes), len(self._ranges)
        # Each row votes for a size near the one it was drawn with, so late rows cannot push a size too far.
        votes = np.bincount(chains, sizes + 2 * (accepted - _ACCEPTED) - tuning.steps[chains], count)
        inertia = 10 + self._exact * (self.state.told / count) ** 0.7  # a sampler's tuning must die away
        tuning.steps = np.minimum(tuning.steps + votes / (np.bincount(chains, None, count) + inertia), 0.5)
        if tuning.shape is None or not len(chains):
            return
        z = np.linalg.solve(tuning.shape, steps.T)
        lengths = np.einsum("ij,ij->j", z, z)
        usable = (lengths > 0) & (lengths < 6 * np.exp(2 * sizes))  # a longer step means that its chain has moved on
        weights = np.where(accepted, 1, -0.22) * usable
        change = np.einsum("ik,jk->ij", z * (weights / (lengths + 1e-300)), z) - weights.sum() / d * np.eye(d)
        # The ladder averages the shards' shapes, so each learns faster; with many rows out, feedback is late.
        change *= self.problem.shards / (0.7 * d + 5) / max(1, len(chains) / 50, self.problem.workers / 25)
        tuning.shape = tuning.shape + tuning.shape @ (change / max(1, 2 * float(np.linalg.norm(change))))

    def _adopt(self, points: Array, energies: Array, rng: np.random.Generator) -> None:
        """A point from elsewhere starts a chain that has none, or replaces the worst if it beats them all."""
        state, now = self.state, self.state.energies.tolist()
        state.genes = state.genes.copy()
        for row in ranking(energies[:, 1], energies[:, 0])[: len(now)]:
            energy, worst = energies[row].tolist(), now.index(max(now))
            if energy[0] < math.inf and (now[worst][0] == math.inf or energy < min(now)):
                genes = self.space.to_unit(points[row])
                now[worst], state.genes[worst] = energy, np.where(np.isnan(genes), rng.random(len(genes)), genes)
        state.energies = np.array(now)

    def export(self) -> Any:
        """The state's arrays are replaced, never written to, so the report may hold them."""
        return Report(dataclasses.replace(self.state.tuning), self.state.energies, self.state.moves)

    def absorb(self, message: Tuning) -> None:
        self.state.tuning, self.state.moves = dataclasses.replace(message), np.zeros_like(self.state.moves)
