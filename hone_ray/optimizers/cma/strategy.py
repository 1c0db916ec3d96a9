"""A descent: one run of CMA-ES, from its start until it stalls. The method that uses it keeps it as state.

A generation ends once enough rows have come back, whichever generation drew them, and until then a free worker gets
one more row of the current one. So no worker waits.
"""

import dataclasses
import math
from statistics import median_low

import numpy as np

from hone_ray.codec import Array, state
from hone_ray.optimizers.base import Proposal, Request, Told, ranking
from hone_ray.optimizers.cma.gaussian import Gaussian, clip_lengths
from hone_ray.optimizers.cma.generation import ROW, SIZE, STAMP, WORST, Score, stamped
from hone_ray.optimizers.cma.models import Surrogate
from hone_ray.optimizers.cma.region import Region
from hone_ray.space import SearchSpace

_TRAIL = 10.0  # a descent trails once it is this many times its recent spread above its rival
_PART = 4  # stagnation compares the first and the last third of the history, each this many spans long


@state
class Descent:
    gaussian: Gaussian
    population: int  # at least; it grows with the workers
    first: int  # the stamp of its first generation
    stamp: int  # of the current generation
    memo: Array  # of the rows that have been told since the last update
    values: Array
    penalty: Array
    # Each recent generation's best or, under noise, its median.
    leaders: list[Score] = dataclasses.field(default_factory=list)
    best: Score = WORST
    best_row: Array | None = None
    rival: Score = WORST  # the best of other searches. A descent that settles above it stalls early.
    evaluations: int = 0
    stalled: bool = False
    surrogate: Surrogate | None = None


class Strategy:
    """The constants of CMA-ES on one space. Means and steps are in the unit cube."""

    _noise_factor = 2  # by which noise multiplies the population

    def __init__(self, space: SearchSpace, noise: bool = False, diagonal: bool | None = None) -> None:
        self.space, self.noise, self.region = space, noise, Region(space, diagonal)
        usual = 4 + int(3 * math.log(space.dimension))  # eq. 48 of Hansen's tutorial
        self.population = usual * (self._noise_factor if noise else 1)
        self.population += self.population % 2  # rows come in mirrored pairs
        self.memo_size = 2 + space.dimension

    def start(
        self, mean: Array, step: float | Array, population: int | None = None, after: Descent | None = None
    ) -> Descent:
        """A new descent. `after` is the one it replaces, whose rows may still be out and whose best is its rival."""
        stamp, nothing = after.stamp + 1 if after else 0, np.zeros(0)
        gaussian, memo = self.region.gaussian(mean, step), np.zeros((0, self.memo_size))
        rival = min(after.rival, after.best) if after else WORST
        return Descent(gaussian, population or self.population, stamp, stamp, memo, nothing, nothing, rival=rival)

    def propose(self, descent: Descent, request: Request, rng: np.random.Generator, grow: bool = True) -> Proposal:
        """The rest of the generation, and more if more are needed. With `grow`, the population follows the workers."""
        size = max(descent.population, request.workers * grow)
        rows = self._draw(descent, max(request.n, size - self._issued(descent, request)), rng)
        return stamped(self.space, rows, descent.stamp, size)

    def _issued(self, descent: Descent, request: Request) -> int:
        """How many rows the current generation has drawn."""
        count = 0
        for memo in descent.memo, request.pending_memo:
            if len(memo):
                count += int(np.count_nonzero(memo[:, STAMP] == descent.stamp))
        return count

    def _draw(self, descent: Descent, count: int, rng: np.random.Generator) -> Array:
        gaussian = descent.gaussian
        rows = gaussian.mean + gaussian.offsets(count, rng)
        return self.region.make_feasible(rows, gaussian.mean, gaussian, descent.best_row, rng)

    def tell(self, descent: Descent, told: Told, rng: np.random.Generator) -> int:
        """Learn from the rows that this descent proposed, and return their number. It ignores all others."""
        memo, values, penalty = told.memo, told.values, told.penalty
        own = memo[:, STAMP] >= descent.first
        count = int(np.count_nonzero(own))
        if not count:
            return 0
        if count < len(own):
            memo, values, penalty = memo[own], values[own], penalty[own]
        descent.evaluations += count
        if len(descent.memo):
            memo = np.concatenate((descent.memo, memo))
            values, penalty = np.concatenate((descent.values, values)), np.concatenate((descent.penalty, penalty))
            descent.memo, descent.values, descent.penalty = memo[:0], values[:0], penalty[:0]
        if len(memo) < memo.item(-1, SIZE):
            descent.memo, descent.values, descent.penalty = memo, values, penalty
            return count
        order = ranking(values, penalty)
        top, middle = order.item(0), order.item(len(order) // 2)
        leader = penalty.item(top), values.item(top)
        if leader < descent.best:
            descent.best, descent.best_row = leader, memo[top, ROW].copy()
        self._end_generation(descent, memo, values, penalty, order, rng)
        descent.stamp += 1
        median = penalty.item(middle), values.item(middle)
        self._check_stalled(descent, leader, median, max(len(memo), descent.population))
        return count

    def _end_generation(
        self, descent: Descent, memo: Array, values: Array, penalty: Array, order: Array, rng: np.random.Generator
    ) -> None:
        late = min(memo[:, STAMP].tolist()) < descent.stamp
        self._update_gaussian(descent.gaussian, memo[:, ROW].take(order, axis=0), late, rng)

    def _update_gaussian(self, gaussian: Gaussian, rows: Array, injected: bool, rng: np.random.Generator) -> None:
        """Update from ranked rows. `injected` says that not all were drawn from this very distribution."""
        rows = rows[self.region.demote_outside(rows, gaussian.mean, gaussian)]
        if self.space.constraints:  # with infeasible draws ranked last, it learns to lie along the boundary
            probes = gaussian.mean + gaussian.unwhiten(rng.standard_normal(rows.shape))
            rows = np.vstack([rows, probes[~self.space.allows(probes)]])
        z = gaussian.whiten(rows - gaussian.mean)
        gaussian.update(clip_lengths(z) if injected else z, mirrored=not (injected or self.space.constraints))
        gaussian.mean, gaussian.scale = self.region.confine(gaussian.mean, gaussian.scale)

    def _check_stalled(self, descent: Descent, leader: Score, middle: Score, size: int) -> None:
        """Decide whether it has stalled, from a generation's best and median. No rule depends on the values' units."""
        leaders = descent.leaders
        leaders.append(middle if self.noise else leader)
        span = 5 + 10 * self.space.dimension // size
        if len(leaders) < span or descent.stamp % 3:
            return
        part = _PART * span
        del leaders[: -3 * part]
        low, high = min(leaders[-span:]), max(*leaders[-span:], middle)
        spread = high[1] - low[1] if low[0] == high[0] else math.inf
        trails = descent.rival[0] == low[0] and descent.best[1] - descent.rival[1] > _TRAIL * spread
        flat = leaders[-span:].count(low) == span or spread < 1e-12 * abs(low[1])
        stagnant = len(leaders) == 3 * part and median_low(leaders[-part:]) >= median_low(leaders[:part])
        descent.stalled = (trails and not self.noise) or flat or stagnant or descent.gaussian.degenerate
