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

import numpy as np

from hone_ray.codec import Array, state
from hone_ray.optimizers.base import Proposal, Request, Told, ranking
from hone_ray.optimizers.cma.gaussian import MAX_CONDITION, Gaussian, mirrored_normal
from hone_ray.optimizers.cma.region import Region
from hone_ray.space import SearchSpace

STAMP, SIZE, ROW = 0, 1, slice(2, None)  # a memo: the generation, its population, and the row before clipping
WIDEST_FULL = 100  # parameters, beyond which only the diagonal is learned
_MIRROR = True
_SHARE = 1.0
_TRAIL = 30.0
_LATE = 0.0
_STAG = 4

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
        size = max(descent.population, int(_SHARE * request.workers) * grow)
        missing = size
        for memo in descent.memo, request.pending_memo:
            if len(memo):
                missing -= int(np.count_nonzero(memo[:, STAMP] == descent.stamp))
        return self._proposal(descent, self.draw(descent, max(request.n, missing), rng), size)

    def _proposal(self, descent: Descent, rows: Array, size: int) -> Proposal:
        memo = np.empty((len(rows), self.memo_size))
        memo[:, STAMP], memo[:, SIZE], memo[:, ROW] = descent.stamp, size, rows
        return Proposal(self.space.from_unit(rows), memo)

    def draw(self, descent: Descent, count: int, rng: np.random.Generator) -> Array:
        """Feasible rows from the current distribution."""
        gaussian, n = descent.gaussian, self.space.dimension
        z = mirrored_normal(count, n, rng) if _MIRROR else rng.standard_normal((count, n))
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
        if len(memo):
            descent.evaluations += len(memo)
            self._learn(descent, memo, values, penalty, rng)

    def _learn(self, descent: Descent, memo: Array, values: Array, penalty: Array, rng: np.random.Generator) -> None:
        if len(descent.memo):
            memo = np.concatenate((descent.memo, memo))
            values, penalty = np.concatenate((descent.values, values)), np.concatenate((descent.penalty, penalty))
        late = memo[:, STAMP] != descent.stamp
        n_late = np.count_nonzero(late)
        if len(memo) - n_late * (1 - _LATE) < memo[-1, SIZE]:
            descent.memo, descent.values, descent.penalty = memo, values, penalty
            return
        order = ranking(values, penalty)
        if n_late:  # a late row takes part only if it beats half of the others
            order = order[~late[order] | (2 * np.cumsum(~late[order]) < len(memo) - n_late)] if not _LATE else order
        rows, top, middle = memo[:, ROW].take(order, axis=0), order[0], order[len(order) // 2]
        leader = float(penalty[top]), float(values[top])
        self._note(descent, leader, rows[0])
        self._advance(descent, rows, late[order] if n_late else None)
        self._judge(descent, leader, (float(penalty[middle]), float(values[middle])), len(order))

    def _note(self, descent: Descent, score: Score, row: Array) -> None:
        if score < descent.best:
            descent.best, descent.best_row = score, row.copy()

    def _advance(self, descent: Descent, rows: Array, late: Array | None) -> None:
        """End the generation with its rows, the best first."""
        gaussian = descent.gaussian
        gaussian.update(
            gaussian.whiten(rows - gaussian.mean), late, _MIRROR and late is None and not self.space.constraints
        )
        gaussian.mean, gaussian.scale = self.region.confine(gaussian.mean, gaussian.scale)
        descent.stamp += 1
        if len(descent.memo):
            descent.memo, descent.values, descent.penalty = descent.memo[:0], descent.values[:0], descent.penalty[:0]

    def _judge(self, descent: Descent, leader: Score, middle: Score, size: int) -> None:
        """Decide whether it has stalled, from a generation's best and median. No rule depends on the values' units."""
        leaders, gaussian = descent.leaders, descent.gaussian
        span = 5 + 10 * self.space.dimension // size
        leaders.append(leader)
        if len(leaders) < span or descent.stamp % 3:
            return
        del leaders[: -3 * _STAG * span]
        recent = leaders[-span:]
        low, high = min(recent), max(recent)
        spread = max(high, middle)[1] - low[1] if low[0] == high[0] == middle[0] else math.inf
        trails = descent.rival[0] == low[0] and descent.best[1] - descent.rival[1] > _TRAIL * spread
        part = _STAG * span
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
            or gaussian.scale.min() < 1e-30
        )
