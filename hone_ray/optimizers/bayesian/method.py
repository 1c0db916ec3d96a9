"""Bayesian optimization: local searches and a global model share the evaluations."""

from functools import cached_property
from typing import Any

import numpy as np
from pydantic import field_validator

from hone_ray.codec import Array, state
from hone_ray.core.settings import OptimizerConfig
from hone_ray.core.study import Problem
from hone_ray.optimizers.base import Method, Proposal, Request, Told
from hone_ray.optimizers.bayesian.archive import Archive, keys
from hone_ray.optimizers.bayesian.candidates import Candidates
from hone_ray.optimizers.bayesian.custom import check_model
from hone_ray.optimizers.bayesian.global_model import GlobalSearch
from hone_ray.optimizers.bayesian.gp import Fit
from hone_ray.optimizers.bayesian.local import FIRST_RADIUS, LocalSearch, TrustRegion
from hone_ray.space.unit import filled

_GLOBAL = 0  # in the memo; a region's points carry its number


class BayesianConfig(OptimizerConfig):
    """The settings of OptimizerConfig, and:

    Attributes:
        model: replaces the built-in Gaussian processes: a scikit-learn kernel, a forest, or a regressor that predicts
            a mean and a spread. It is copied, never changed.
    """

    model: Any = None

    @field_validator("model")
    @classmethod
    def _usable(cls, model: Any) -> Any:
        check_model(model)
        return model


@state
class BayesianState:
    archive: Archive
    fits: list[Fit]  # of the global model
    regions: dict[int, TrustRegion]  # by number: the leader, which holds the best row, and then at most one rival
    scouts: list[int]  # rows that no region proposed, where a rival may start
    visited: list[int]  # rows where regions have started or ended
    started: int = 0  # regions so far
    fitted: int = 0  # the size of the archive at the last global fit


class Bayesian(Method[BayesianConfig]):
    """The memo says which search proposed a point, and how many workers there were."""

    several_objectives = True
    slow = True
    patience = 8
    ask_options = ("model",)
    memo_size = 2
    state: BayesianState

    def __init__(self, problem: Problem, config: BayesianConfig) -> None:
        super().__init__(problem, config)
        space, objectives = self.space, len(config.signs)
        self.local, self.global_search = LocalSearch(space), GlobalSearch(space, config.noise)
        self._mixed = bool(space.categorical.any() or space.tests)
        self._global_only = config.noise or objectives > 1 or config.model is not None
        archive = Archive.empty(space, objectives)
        self.state = BayesianState(archive, self.global_search.start(archive), {}, [], [])

    def window(self, workers: int) -> int:
        return workers

    @cached_property
    def design(self) -> Array:
        """The first rows: a point near the middle, then a cross round it or, with choices, a Latin hypercube."""
        space, rng, d = self.space, np.random.default_rng(self.problem.seed), self.space.dimension
        most = max((self.problem.budget or 1000) // 4, 4)
        middle = np.where(space.categorical, rng.random(d), rng.uniform(0.4, 0.6, d))
        if len(self.problem.starts):
            middle = space.locate(self.problem.starts[:1])[0]
        if self._mixed or self._global_only:
            n = min(max(len(space) + 2, 8), most)
            cells = rng.permuted(np.tile(np.arange(n), (d, 1)), axis=1).T
            return np.vstack([middle, (cells + rng.random((n, d))) / n])
        directions = np.linalg.qr(rng.standard_normal((d, min(d, most))))[0]
        arms = FIRST_RADIUS * max(1, np.sqrt(d / 10)) * (directions if d <= most else directions.T)
        return np.vstack([middle, middle + arms, middle - arms])[: most + 1]

    def propose(self, request: Request, rng: np.random.Generator) -> Proposal:
        archive, pending = self.state.archive, self.space.to_unit(request.pending)
        asked = (request.options or {}).get("model")
        check_model(asked)
        model = self.config.model if asked is None else asked
        ready = len(archive.scored) >= (min(len(self.design) // 2 + 1, 12) if asked is None else 2)
        custom = self.global_search.custom(model, archive, rng) if ready and model is not None else None
        design = self.design[:0] if custom and asked is not None else self.design  # a model given to `ask` skips it
        taken = keys(pending) if self.config.noise else np.append(archive.keys, keys(pending))  # noise allows repeats
        candidates = Candidates(self.space, taken)
        weights = self._weights() if ready and not custom else {_GLOBAL: 1.0}
        sources = rng.choice(list(weights), request.n, p=np.array(list(weights.values())) / sum(weights.values()))
        for i, source in enumerate(sources.tolist()):
            unit, count = None, len(archive) + len(pending)
            if count < len(design):
                unit, sources[i] = next(iter(candidates.usable(design[count][None])), None), _GLOBAL
            elif ready:
                if source != _GLOBAL:
                    unit = self.local.propose(self.state.regions[source], archive, candidates, pending, rng)
                if unit is None:
                    unit = self.global_search.propose(self.state.fits, archive, candidates, pending, rng, custom)
            unit = candidates.random(rng) if unit is None else unit
            candidates.take(unit)
            pending = np.vstack([pending, unit])
        memo = np.column_stack([sources, np.full(request.n, float(request.workers))])
        return Proposal(self.space.from_unit(filled(pending[-request.n :])), memo)

    def _weights(self) -> dict[int, float]:
        """How the next evaluations are shared among the global model and the regions."""
        archive, regions = self.state.archive, self.state.regions
        if not regions:
            return {_GLOBAL: 1.0}
        (number, leader), *rivals = regions.items()
        busy = not leader.converged and not _stalled(leader)
        if archive.plateaus or archive.pruned.any() or archive.variances.any():
            global_share = 3.0
        else:  # on a smooth function of ranges, a leader that is gaining gets everything
            global_share = 1.0 if leader.rugged or not busy else 0.7 if self._mixed else 0.0
        weights = {_GLOBAL: global_share, number: 1.0 if busy else 0.0 if leader.converged else 0.5}
        return weights | {number: 0.0 if busy or rival.converged else 2.0 for number, rival in rivals}

    def tell(self, told: Told, rng: np.random.Generator) -> None:
        state, archive = self.state, self.state.archive
        rows = archive.add(self.space, told)
        if not len(archive.scored):
            return
        if not self._global_only:
            self._update_regions(rows, np.nan_to_num(told.memo))
        due = len(archive) - state.fitted >= (min(len(archive), self.global_search.size) / 50) ** 2
        if due and len(archive) >= len(self.design) // 2 and self._weights()[_GLOBAL]:
            self.global_search.refit(state.fits, archive, first=len(archive) > 1.5 * state.fitted)
            state.fitted = len(archive)

    def favourites(self) -> Array:
        archive = self.state.archive
        if not self.state.fitted or self.config.model is not None:
            return super().favourites()
        unit = self.global_search.favourites(self.state.fits, archive, Candidates(self.space, archive.keys[:0]))
        return self.space.from_unit(filled(unit))

    def _update_regions(self, rows: Array, memo: Array) -> None:
        """Move the regions on, keep the leader at the best row, and give it a rival once it slows down."""
        state, archive = self.state, self.state.archive
        state.scouts += rows[memo[:, 0] == _GLOBAL].tolist()
        if len(archive) <= len(self.design) // 2 or (len(archive) < len(self.design) and memo[:, 1].max() <= 1):
            return
        for number, region in state.regions.items():
            self.local.tell(region, archive, rows[memo[:, 0] == number], max(int(memo[:, 1].max()), 1))
        best = int(archive.ranked(archive.scored)[0])
        number = next((n for n, region in state.regions.items() if not archive.beats(best, region.centre)), 0)
        if not number:
            number = self._move_leader(best)
        elif number != next(iter(state.regions)):
            self._end(next(iter(state.regions)))
        leader = state.regions[number]
        for rival in [n for n in state.regions if n != number]:
            region = state.regions[rival]
            behind = archive.values[region.centre] / 2 - archive.values[best] / 2
            if region.converged or (behind > 5 * region.promise and region.radius < 0.03):
                self._end(rival)
        if len(state.regions) == 1 and (leader.converged or _stalled(leader)):
            self._start_rival(leader)

    def _move_leader(self, best: int) -> int:
        """Bring the leader to a best row that no region found, and return its number."""
        state, archive = self.state, self.state.archive
        for number, leader in list(state.regions.items())[:1]:
            if not leader.converged and self.local.same_choices(archive.unit[[best]], archive.unit[leader.centre])[0]:
                self.local.tell(leader, archive, np.array([best]))
                return number
        for number in list(state.regions):
            self._end(number)
        return self._start(best)

    def _start_rival(self, leader: TrustRegion) -> None:
        """Start a rival at the best scout that is far from every region so far, in a new branch if there is one."""
        state, archive = self.state, self.state.archive
        scouts = archive.ranked(np.intersect1d(state.scouts, archive.scored).astype(int))
        unit, nearest = archive.unit[scouts], np.full(len(scouts), np.inf)
        new_branch = np.ones(len(scouts), bool)
        for centre in archive.unit[[*state.visited[-100:], leader.centre]]:
            new_branch &= (np.isnan(unit) != np.isnan(centre)).any(axis=1)
            distance = np.sqrt(np.nansum((unit - centre) ** 2, axis=1) / max(len(self.local.movable(centre)), 1))
            nearest = np.where(self.local.same_choices(unit, centre), np.minimum(nearest, distance), nearest)
        if starts := [*scouts[new_branch], *scouts[nearest > 0.12]]:
            self._start(int(starts[0]))

    def _start(self, row: int) -> int:
        state = self.state
        state.started += 1
        state.regions[state.started] = self.local.start(state.archive, row)
        state.visited.append(row)
        return state.started

    def _end(self, number: int) -> None:
        self.state.visited.append(self.state.regions.pop(number).centre)


def _stalled(region: TrustRegion) -> bool:
    return region.idle > 3 * len(region.columns) + 6 and region.radius < 0.01
