"""A Gaussian whose mean follows the context, learned a generation at a time."""

import math
from typing import Any, TypeVar

import numpy as np

from hone_ray.codec import Array, state
from hone_ray.core.study import Problem
from hone_ray.optimizers.base import Method, Proposal, Request, Told, require_ranges
from hone_ray.optimizers.cma.gaussian import Gaussian, clip_lengths
from hone_ray.optimizers.cma.generation import ROW, SIZE, STAMP, WORST, EvolutionConfig, Score, scaled_costs, stamped
from hone_ray.optimizers.cma.region import Region
from hone_ray.optimizers.policies.features import Features, basis, features
from hone_ray.space import SearchSpace

Config = TypeVar("Config", bound=EvolutionConfig)

_WIDEST = 500  # ranges; a generation takes memory that grows with their square
_RIDGE = 0.05  # the weight of the old policy in the regression, against 1 for a generation


class ContextualConfig(EvolutionConfig):
    """Adds context_features, which each method's own config describes."""

    context_features: Features = "affine"


@state
class Policy:
    """The mean for a context is `gaussian.mean + features @ slopes`, in the unit cube."""

    gaussian: Gaussian
    waiting: Array  # (m, memo_size + 2 + context_size) memo, value, penalty and context of rows not yet used
    stamp: int = 0  # of the generation
    slopes: Array | None = None  # (features, n)
    centre: Array | float = 0.0  # of the first generation's contexts
    spread: Array | float = 1.0
    moments: Array | float = 0.0  # (features, features) the mean products of the features so far
    refuge: Array | None = None  # a good feasible row, toward which infeasible draws are pulled
    best: Score = WORST  # only without contexts
    first: int = -1  # the stamp at the last restart


class PolicySearch(Method[Config]):
    """Subclasses say how large a generation is, how its rows are weighted and how the spread follows them."""

    contextual = True
    state: Policy

    def __init__(self, problem: Problem, config: Config) -> None:
        super().__init__(problem, config)
        self.region, self.memo_size = Region(self.space, diagonal=False), 2 + self.space.dimension
        self._kind: Features = getattr(config, "context_features", "constant")
        gaussian = self.region.gaussian(self.region.first_mean(problem.starts), config.initial_step)
        self.state = Policy(gaussian, np.zeros((0, self.memo_size + 2 + problem.context_size)))

    @classmethod
    def check(cls, space: SearchSpace, config: Config) -> None:
        require_ranges(space, "A policy search")
        if space.dimension > _WIDEST:
            raise ValueError(
                f"A policy search takes at most {_WIDEST} ranges, not {space.dimension}. Use method='cmaes'."
            )

    def population(self, features: int) -> int:
        raise NotImplementedError

    def weights(self, advantages: Array, baseline: Array) -> Array:
        """(m,) weights that sum to 1, for rewards less their least-squares fit to the columns of `baseline`."""
        raise NotImplementedError

    def adapt(self, z: Array, weights: Array, moves: Array) -> float:
        """Update the spread, and return the share of the mean's move to take.

        `z` holds the rows' whitened offsets from their means, the best first, and `moves` those of their new means.
        """
        raise NotImplementedError

    def _features(self, contexts: Array) -> Array:
        return features(self._kind, contexts, self.state.centre, self.state.spread)

    def _means(self, phi: Array) -> Array:
        policy = self.state
        return np.tile(policy.gaussian.mean, (len(phi), 1)) + (0 if policy.slopes is None else phi @ policy.slopes)

    def _size(self, phi: Array, workers: int) -> int:
        baseline = math.comb(self.problem.context_size + 2, 2)
        return self.config.population_size or max(self.population(phi.shape[1]), 3 * baseline, workers)

    def propose(self, request: Request, rng: np.random.Generator) -> Proposal:
        policy = self.state
        phi = self._features(np.zeros((request.n, 0)) if request.contexts is None else request.contexts)
        size = self._size(phi, request.workers)
        if not self.contextual and not len(policy.waiting) + len(request.pending):  # a block costs less for each row
            phi = np.ones((max(size, request.n), 1))
        means = self._means(phi)
        rows = means + policy.gaussian.unwhiten(rng.standard_normal(means.shape))
        rows = self.region.make_feasible(rows, means, policy.gaussian, policy.refuge, rng)
        return stamped(self.space, rows, policy.stamp, size)

    def tell(self, told: Told, rng: np.random.Generator) -> None:
        policy, contexts = self.state, np.zeros((len(told.ids), 0)) if told.contexts is None else told.contexts
        new, external = np.column_stack([told.memo, told.values, told.penalty, contexts]), np.isnan(told.memo[:, STAMP])
        if self.contextual and external.any():  # starting points and history count as late rows
            size = self._size(self._features(contexts[:1]), 1)
            rows = self.space.locate(told.points[external])
            new[external, : self.memo_size] = stamped(self.space, rows, -1, size).memo
        policy.waiting = np.vstack([policy.waiting, new[new[:, STAMP] >= policy.first]])
        while len(policy.waiting) and len(policy.waiting) >= (size := int(policy.waiting[0, SIZE])):
            generation, policy.waiting = policy.waiting[:size], policy.waiting[size:]
            memo, scores, contexts = np.split(generation, [self.memo_size, self.memo_size + 2], axis=1)
            self._update(memo, scores[:, 0], scores[:, 1], contexts)
            policy.stamp += 1
            self._after_generation(scores[:, 0], scores[:, 1], rng)

    def _after_generation(self, values: Array, penalty: Array, rng: np.random.Generator) -> None:
        """A chance to restart."""

    def _update(self, memo: Array, values: Array, penalty: Array, contexts: Array) -> None:
        policy, gaussian = self.state, self.state.gaussian
        if policy.slopes is None:
            varies = np.ptp(contexts, axis=0) > 0
            policy.centre, policy.spread = contexts.mean(axis=0), np.where(varies, contexts.std(axis=0), 1)
        phi = self._features(contexts)
        # With a linear policy near its optimum, the reward is quadratic in the context.
        baseline = basis(np.hstack([features("quadratic", contexts, policy.centre, policy.spread), phi]))
        rewards = -scaled_costs(values, penalty)
        advantages = rewards - rewards.mean() - baseline @ (rewards @ baseline) / len(rewards)
        if np.abs(advantages).max() < 1e-12:  # the parameters made no difference
            return
        order = np.argsort(-advantages, kind="stable")
        weights, means = self.weights(advantages[order], baseline[order]), self._means(phi)
        order = order[self.region.demote_outside(memo[order, ROW], means[order], gaussian)]
        phi, rows = phi[order], memo[order, ROW]
        z = gaussian.whiten(rows - means[order])
        z = clip_lengths(z) if (memo[:, STAMP] != policy.stamp).any() else z
        change = self._regress(phi, z, weights)
        slopes = gaussian.unwhiten(change)
        slopes *= self.adapt(z, weights, phi @ change)
        policy.slopes, policy.refuge = slopes if policy.slopes is None else policy.slopes + slopes, rows[0]
        # A mean may lie far outside the cube for some contexts, but not for all.
        means = self._means(phi)
        nearest = np.clip(0.5, means.min(axis=0), means.max(axis=0))
        confined, gaussian.scale = self.region.confine(nearest, gaussian.scale)
        gaussian.mean = gaussian.mean + (confined - nearest)

    def _regress(self, phi: Array, z: Array, weights: Array) -> Array:
        """(features, n) the whitened change of the slopes.

        Weighted ridge regression toward the old policy. A ridge toward zero would put a floor under the error.
        """
        policy = self.state
        policy.moments = policy.moments + (phi.T @ phi / len(phi) - policy.moments) / (policy.stamp + 1)
        gram = (phi.T * weights) @ phi + _RIDGE * policy.moments
        sizes = np.sqrt(gram.diagonal())[:, None] + 1e-100
        return np.linalg.lstsq(gram / sizes / sizes.T, (phi.T * weights) @ z / sizes, rcond=1e-12)[0] / sizes

    def summary(self) -> dict[str, Any]:
        policy = self.state
        parts = {name: getattr(policy, name) for name in ("slopes", "centre", "spread", "refuge")}
        return {"policy": {"mean": policy.gaussian.mean, **parts}} if self.contextual else {}
