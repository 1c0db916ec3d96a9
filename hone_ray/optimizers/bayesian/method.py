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
from hone_ray.optimizers.bayesian.global_model import GlobalModel, GlobalSearch
from hone_ray.optimizers.bayesian.local import LocalSearch, TrustRegion
from hone_ray.optimizers.costs import Affordable
from hone_ray.optimizers.credit import Credit
from hone_ray.optimizers.guidance.guide import Guide
from hone_ray.space.unit import filled

_GLOBAL = 0  # in the memo; a region's points carry its number
_SPREAD, _MORE_SPREAD = 2, 8  # opening rows after the first; see `design`
_GLOBAL_ROWS = 2, 10, 40  # before the first region starts: for each parameter, at least, and at most
_RATES, _FAVOUR, _MEMORY = (0.3, 0.3, 0.0), (1, 2, 2), 5  # see `Credit`: the global model, the leader and its rival
_SETTLED = 1e-3  # of the leader's lead over the first rows: it gets a rival once its values move by less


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
    model: GlobalModel
    regions: dict[int, TrustRegion]  # by number: the leader, which holds the best row, and then at most one rival
    scouts: list[int]  # rows that no region proposed, where a rival may start
    visited: list[int]  # rows where regions have started or ended
    credit: Credit  # of the global model, the leader and the rival
    started: int = 0  # regions so far


class Bayesian(Method[BayesianConfig]):
    """The memo says which search proposed a point, and how many workers there were."""

    revision = 4
    several_objectives = weighs_cost = True
    slow = True
    patience = 8
    ask_options = ("model",)
    memo_size = 2
    state: BayesianState

    def __init__(self, problem: Problem, config: BayesianConfig) -> None:
        super().__init__(problem, config)
        space, objectives = self.space, len(config.signs)
        self.local, self.global_search = LocalSearch(space), GlobalSearch(space, config.noise)
        self._global_only = config.noise or objectives > 1 or config.model is not None
        self.guide = Guide(problem, config.noise)
        archive = Archive.empty(space, objectives)
        self.state = BayesianState(
            archive, self.global_search.start(archive), {}, [], [], Credit.start(_RATES, _MEMORY)
        )

    def window(self, workers: int) -> int:
        return workers

    @cached_property
    def design(self) -> Array:
        """The opening rows: a point near the middle, and then a Latin hypercube.

        A few are enough, since the model's first proposals are far apart too. But so few would mislead it under noise,
        on a front or with a user's model.
        """
        space, rng, d = self.space, np.random.default_rng(self.problem.seed), self.space.dimension
        middle = np.where(space.categorical, rng.random(d), rng.uniform(0.45, 0.55, d))
        n = _MORE_SPREAD if self._global_only else _SPREAD
        cells = rng.permuted(np.tile(np.arange(n), (d, 1)), axis=1).T
        other_choices = (middle + (1 + cells) / np.minimum(space.levels, n + 1)) % 1
        return np.vstack([middle, np.where(space.categorical, other_choices, (cells + rng.random((n, d))) / n)])

    def propose(self, request: Request, rng: np.random.Generator) -> Proposal:
        state, archive, pending = self.state, self.state.archive, self.space.to_unit(request.pending)
        asked = (request.options or {}).get("model")
        check_model(asked)
        model = self.config.model if asked is None else asked
        ready = len(archive.scored) >= (len(self.design) // 2 + 1 if asked is None else 2)
        custom = self.global_search.custom(model, archive, rng) if ready and model is not None else None
        design = self.design[:0] if custom and asked is not None else self.design  # a model given to `ask` skips it
        taken = keys(pending) if self.config.noise else np.append(archive.keys, keys(pending))  # noise allows repeats
        candidates = Affordable(self.space, taken, request.prices) if request.prices else Candidates(self.space, taken)
        sources = request.pending_memo[:, 0]
        for _ in range(request.n):
            unit, source, count = None, _GLOBAL, max(len(archive) + len(pending) - self.guide.lead, 0)
            if ready and not custom and count >= len(design):
                source = [_GLOBAL, *state.regions][state.credit.next(self._favour(), self._searches(sources))]
            if source != _GLOBAL:
                unit = self.local.propose(state.regions[source], archive, candidates, pending, rng)
            elif model is None and count:  # the middle is the test of whether the starting points were good
                unit = self.guide.propose(archive, candidates, pending, rng)
            if unit is None and count < len(design):
                unit = next(iter(candidates.usable(design[count][None])), None)
            elif unit is None and ready:
                unit = self.global_search.propose(state.model, archive, candidates, pending, rng, custom)
            unit = candidates.random(rng) if unit is None else unit
            candidates.take(unit)
            pending, sources = np.vstack([pending, unit]), np.append(sources, source)
        memo = np.column_stack([sources[-request.n :], np.full(request.n, float(request.workers))])
        return Proposal(self.space.from_unit(filled(pending[-request.n :])), memo)

    @property
    def _settled(self) -> bool:
        """Whether the leader has stalled or converged."""
        regions = self.state.regions.values()
        return len(regions) > 1 or any(region.converged for region in regions)

    def _searches(self, sources: Array) -> Array:
        """From the memo's sources to positions in the credit. NaN for regions that have ended, and for foreign rows."""
        found = np.full(len(sources), np.nan)
        for position, source in enumerate([_GLOBAL, *self.state.regions]):
            found[sources == source] = position
        return found

    def _favour(self) -> Array:
        """A rival is behind, so its steps earn no credit until it leads."""
        exact = not self.state.archive.variances.any()  # a region would settle on a lucky value
        alive = [exact and not region.converged for region in self.state.regions.values()]
        return np.array([True, *alive, False, False][:3]) * _FAVOUR

    def tell(self, told: Told, rng: np.random.Generator) -> None:
        state, archive = self.state, self.state.archive
        rows = archive.add(self.space, told)
        if not len(archive.scored):
            return
        if not self._global_only:
            searches = self._searches(told.memo[:, 0]) if state.regions else np.full(len(rows), np.nan)
            state.credit.record(told, searches, self._favour())
            self._update_regions(rows, np.nan_to_num(told.memo))
        needed = told.memo[:, 1].max() != 1 or state.credit.next(self._favour()) == _GLOBAL  # one worker takes turns
        if needed and len(archive) >= len(self.design) // 2:
            self.global_search.refit(state.model, archive, self._settled)

    def favourites(self) -> Array:
        archive = self.state.archive
        if not self.state.model.fitted or self.config.model is not None:
            return super().favourites()
        unit = self.global_search.favourites(self.state.model, archive, Candidates(self.space, archive.keys[:0]))
        return self.space.from_unit(filled(unit))

    def _update_regions(self, rows: Array, memo: Array) -> None:
        """Move the regions on, keep the leader at the best row, and give it a rival once it slows down."""
        state, archive = self.state, self.state.archive
        state.scouts += rows[memo[:, 0] == _GLOBAL].tolist()
        if len(archive) < np.clip(_GLOBAL_ROWS[0] * len(self.space), *_GLOBAL_ROWS[1:]):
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
        if len(state.regions) == 1 and (leader.converged or self._stalled(leader)):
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

    def _stalled(self, leader: TrustRegion) -> bool:
        """Whether it has long had no gain, or its values hardly move against those of the first scouts."""
        archive = self.state.archive
        scouts = np.intersect1d(self.state.scouts[:20], archive.scored).astype(int)
        gap = np.median(archive.values[scouts] / 2) - archive.values[leader.centre] / 2 if len(scouts) else 0
        settled = leader.idle > 0 and leader.promise < _SETTLED * gap
        return settled or (leader.idle > 3 * len(leader.columns) + 6 and leader.radius < 0.01)
