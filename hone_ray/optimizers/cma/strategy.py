"""One descent of CMA-ES, from its start until it stalls. Any method can hold one:

    strategy = Strategy(space)                      # a constant; set memo_size = strategy.memo_size
    descent = strategy.start(mean, step)            # state
    proposal = strategy.propose(descent, request, rng)
    strategy.tell(descent, told, rng)
    if descent.stalled:
        descent = strategy.start(other_mean, step, population, after=descent)

No worker waits for a generation to end: it is given another row of the current one.
"""

from __future__ import annotations

import dataclasses
import math
import statistics
from typing import Any

import numpy as np

from hone_ray.codec import Array, state
from hone_ray.optimizers.base import Proposal, Request, Told, ranking
from hone_ray.optimizers.cma.gaussian import MAX_CONDITION, Gaussian, mirrored_normal, shorten
from hone_ray.optimizers.cma.region import Region
from hone_ray.space import SearchSpace

STAMP, SIZE, ROW = 0, 1, slice(2, None)  # a memo: the generation, its population, and the row before clipping
WIDEST_FULL = 100  # parameters, beyond which only the diagonal is learned
_TRAIL = 10.0  # a descent trails once it is this many times its recent spread above its rival
_PART = 4  # spans in each third of the history that shows stagnation

Score = tuple[float, float]  # penalty, value


@state
class Descent:
    gaussian: Gaussian
    population: int  # at least; it grows with the workers
    first: int  # the stamp of its first generation
    stamp: int  # of the current generation
    memo: Array  # of the rows that have been told since the last update
    values: Array
    penalty: Array
    leaders: list[Score] = dataclasses.field(default_factory=list)  # the best of each recent generation
    best: Score = (math.inf, math.inf)
    best_row: Array | None = None
    rival: Score = (math.inf, math.inf)  # the best from elsewhere. A descent that settles above it stalls early.
    evaluations: int = 0
    stalled: bool = False
    surrogate: Any = None  # what a SurrogateStrategy keeps


class Strategy:
    """The constants of CMA-ES on one space. Means and steps are in the unit cube."""

    def __init__(self, space: SearchSpace, noise: bool = False, diagonal: bool | None = None) -> None:
        self.space, self.noise, self.region = space, noise, Region(space)
        self.full = space.dimension <= WIDEST_FULL if diagonal is None else not diagonal
        self.population = (4 + int(3 * math.log(space.dimension))) * (2 if noise else 1)
        self.population += self.population % 2
        self.memo_size = 2 + space.dimension

    def start(
        self, mean: Array, step: float | Array, population: int | None = None, after: Descent | None = None
    ) -> Descent:
        """A new descent. `after` is the one it replaces, whose rows may still be out and whose best is its rival."""
        gaussian = Gaussian.around(mean, step, self.full)
        gaussian.mean, gaussian.scale = self.region.confine(gaussian.mean, gaussian.scale)
        stamp, nothing = after.stamp + 1 if after else 0, np.zeros(0)
        memo = np.zeros((0, self.memo_size))
        descent = Descent(gaussian, population or self.population, stamp, stamp, memo, nothing, nothing)
        if after:
            descent.rival = min(after.rival, after.best)
        return descent

    def propose(self, descent: Descent, request: Request, rng: np.random.Generator, grow: bool = True) -> Proposal:
        """The rest of the generation, and more if more are needed. With `grow`, the population follows the workers."""
        size = max(descent.population, request.workers * grow)
        return self._proposal(descent, self.draw(descent, self._wanted(descent, request, size), rng), size)

    def _wanted(self, descent: Descent, request: Request, size: int) -> int:
        for memo in descent.memo, request.pending_memo:
            if len(memo):
                size -= int(np.count_nonzero(memo[:, STAMP] == descent.stamp))
        return max(request.n, size)

    def _proposal(self, descent: Descent, rows: Array, size: int) -> Proposal:
        memo = np.empty((len(rows), self.memo_size))
        memo[:, STAMP], memo[:, SIZE], memo[:, ROW] = descent.stamp, size, rows
        return Proposal(self.space.from_unit(rows), memo)

    def draw(self, descent: Descent, count: int, rng: np.random.Generator) -> Array:
        """Feasible rows from the current distribution."""
        gaussian, n = descent.gaussian, self.space.dimension
        z = mirrored_normal(count, n, rng)
        return self.region.make_feasible(
            gaussian.mean + gaussian.colour(z),
            gaussian.mean,
            lambda count: gaussian.colour(rng.standard_normal((count, n))),
            descent.best_row,
        )

    def tell(self, descent: Descent, told: Told, rng: np.random.Generator) -> None:
        """Learn from the rows that this descent proposed, and ignore the others."""
        memo, values, penalty = told.memo, told.values, told.penalty
        own = memo[:, STAMP] >= descent.first
        if np.count_nonzero(own) < len(own):
            memo, values, penalty = memo[own], values[own], penalty[own]
        if not len(memo):
            return
        descent.evaluations += len(memo)
        if len(descent.memo):
            memo = np.concatenate((descent.memo, memo))
            values, penalty = np.concatenate((descent.values, values)), np.concatenate((descent.penalty, penalty))
            descent.memo, descent.values, descent.penalty = memo[:0], values[:0], penalty[:0]
        if len(memo) < memo[-1, SIZE]:
            descent.memo, descent.values, descent.penalty = memo, values, penalty
            return
        order = ranking(values, penalty)
        memo, top, middle = memo.take(order, axis=0), order[0], order[len(order) // 2]
        leader = float(penalty[top]), float(values[top])
        if leader < descent.best:
            descent.best, descent.best_row = leader, memo[0, ROW].copy()
        self._end_generation(descent, memo, values[order], penalty[order], rng)
        descent.stamp += 1
        self._judge(
            descent, leader, (float(penalty[middle]), float(values[middle])), max(len(memo), descent.population)
        )

    def _end_generation(
        self, descent: Descent, memo: Array, values: Array, penalty: Array, rng: np.random.Generator
    ) -> None:
        """Its rows come ranked, the best first."""
        self._advance(descent.gaussian, memo[:, ROW], bool(np.count_nonzero(memo[:, STAMP] - descent.stamp)), rng)

    def _advance(self, gaussian: Gaussian, rows: Array, foreign: bool, rng: np.random.Generator) -> None:
        """Update from ranked rows. `foreign` says that not all were drawn from this very distribution."""
        rows = self.region.demote_outside(rows, gaussian)
        if self.space.constraints:  # with infeasible draws ranked last, it learns to lie along the boundary
            probes = gaussian.mean + gaussian.colour(rng.standard_normal(rows.shape))
            rows = np.vstack([rows, probes[~self.region.allows(probes)]])
        z = gaussian.whiten(rows - gaussian.mean)
        gaussian.update(shorten(z) if foreign else z, mirrored=not (foreign or self.space.constraints))
        gaussian.mean, gaussian.scale = self.region.confine(gaussian.mean, gaussian.scale)

    def _judge(self, descent: Descent, leader: Score, middle: Score, size: int) -> None:
        """Decide whether it has stalled, from a generation's best and median. No rule depends on the values' units."""
        leaders, gaussian = descent.leaders, descent.gaussian
        span = 5 + 10 * self.space.dimension // size
        leaders.append(leader)
        if len(leaders) < span or descent.stamp % 3:
            return
        del leaders[: -3 * _PART * span]
        recent = leaders[-span:]
        low, high = min(recent), max(recent)
        spread = max(high, middle)[1] - low[1] if low[0] == high[0] == middle[0] else math.inf
        trails = descent.rival[0] == low[0] and descent.best[1] - descent.rival[1] > _TRAIL * spread
        part = _PART * span
        stagnant = len(leaders) == 3 * part and statistics.median_low(leaders[-part:]) >= statistics.median_low(
            leaders[:part]
        )
        descent.stalled = bool(
            low == high
            or spread < 1e-12 * abs(low[1])
            or trails
            or stagnant
            or gaussian.condition > MAX_CONDITION
            or gaussian.scale.max() < 1e-13
        )
