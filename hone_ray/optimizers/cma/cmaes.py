"""The covariance matrix adaptation evolution strategy, with restarts. It searches ranges only."""

from statistics import median_low
from typing import Any, Literal

import numpy as np

from hone_ray.codec import Array, state
from hone_ray.core.study import Problem
from hone_ray.optimizers.base import Method, Proposal, Request, Told, require_ranges
from hone_ray.optimizers.cma.generation import WORST, EvolutionConfig, Score, new_best
from hone_ray.optimizers.cma.strategy import Descent, Strategy
from hone_ray.space import SearchSpace

_DOUBLINGS = 9  # of the population, at most


class CMAESConfig(EvolutionConfig):
    """The settings of OptimizerConfig, and:

    Attributes:
        initial_step: the first standard deviation, as a share of each range.
        population_size: evaluations for each update. By default it grows with the parameters and the workers.
        restarts: what follows a stall. "ipop" doubles the population; "bipop" takes turns between that and small,
            local populations; None starts again with the same one.
        diagonal: learn a scale for each parameter and no correlations, at linear cost. The default above 100 ranges.
    """

    restarts: Literal["bipop", "ipop"] | None = "bipop"
    diagonal: bool | None = None


@state
class Restarts:
    descent: Descent
    settled: list[tuple[Score, Array]]  # under noise, the last values and means of the best earlier descents
    count: int = 0
    doublings: int = 0
    small: bool = False  # whether this descent is one of BIPOP's small ones
    credit: int = 0  # how many evaluations the small ones may still use


class CMA(Method[CMAESConfig]):
    patience = 2000  # on integers a descent ends in repeats, which cost nothing, and then restarts by itself
    backlog = 24
    state: Restarts

    def __init__(self, problem: Problem, config: CMAESConfig) -> None:
        super().__init__(problem, config)
        self.strategy = self._strategy()
        self.memo_size = self.strategy.memo_size
        self._population = config.population_size or self.strategy.population
        mean = self.strategy.region.first_mean(problem.starts)
        self.state = Restarts(self.strategy.start(mean, config.initial_step, self._population), [])

    def _strategy(self) -> Strategy:
        return Strategy(self.space, self.config.noise, self.config.diagonal)

    @classmethod
    def check(cls, space: SearchSpace, config: CMAESConfig) -> None:
        require_ranges(space, "CMA-ES")

    def propose(self, request: Request, rng: np.random.Generator) -> Proposal:
        return self.strategy.propose(self.state.descent, request, rng, grow=self.config.population_size is None)

    def tell(self, told: Told, rng: np.random.Generator) -> None:
        if self.strategy.tell(self.state.descent, told, rng) < len(told.ids):
            self._centre_on_best(told)
        if self.state.descent.stalled:
            self._restart(rng)

    def _centre_on_best(self, told: Told) -> None:
        """Start again at a point from elsewhere, such as a starting point, if it beats all that is known."""
        old = self.state.descent
        best = new_best(self.space, told, min(old.best, old.rival))
        if best and best.external:
            if old.stamp > old.first or not np.array_equal(best.row, old.gaussian.mean):
                self.state.descent = self.strategy.start(best.row, self.config.initial_step, old.population, old)
            self.state.descent.best, self.state.descent.best_row = best.score, best.row

    def _restart(self, rng: np.random.Generator) -> None:
        """Hansen's BIPOP (2009) gives its two kinds of descent equally many evaluations."""
        now, old, step = self.state, self.state.descent, self.config.initial_step
        now.count += 1
        now.settled = self._final_means()[:3] if self.config.noise else []
        if now.small or now.doublings:  # the first descent earns the small ones nothing
            now.credit += -old.evaluations if now.small else old.evaluations
        now.small = self.config.restarts == "bipop" and now.credit > 0 and not self.config.noise
        if self.config.restarts and not now.small:
            now.doublings = min(now.doublings + 1, _DOUBLINGS)
        growth = 2**now.doublings
        if now.small:
            growth, step = (growth / 2) ** (rng.random() ** 2), step * 100 ** -rng.random()
        mean = self.space.sample_unit(1, rng)[0]
        if self.config.noise and now.count % 3:  # noise probably caused the stall, so go on with more rows
            mean, step = old.gaussian.mean, min(step, 3 * float(old.gaussian.scale.max()))
        now.descent = self.strategy.start(mean, step, 2 * round(self._population * growth / 2), old)

    def _final_means(self) -> list[tuple[Score, Array]]:
        """The means of this descent and of the best earlier ones, sorted by the median of their last values."""
        descent = self.state.descent
        level = median_low(descent.leaders[-5:] or [WORST])
        return sorted([*self.state.settled, (level, descent.gaussian.mean)], key=lambda end: end[0])

    def favourites(self) -> Array:
        means = np.array([mean for _, mean in self._final_means()])
        return self.space.from_unit(self.strategy.region.pull(means, self.state.descent.best_row))

    def summary(self) -> dict[str, Any]:
        gaussian = self.state.descent.gaussian
        distribution = {"mean": gaussian.mean, "deviations": gaussian.scale}
        if gaussian.root is not None:
            distribution["covariance"] = gaussian.covariance
        return {"restarts": self.state.count, "distribution": distribution}
