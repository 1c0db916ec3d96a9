"""Bayesian optimization: local searches and a global model share the evaluations."""

import time
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import field_validator

from hone_ray.codec import Array, state
from hone_ray.core.settings import OptimizerConfig
from hone_ray.core.study import Problem
from hone_ray.optimizers.base import Method, Proposal, Request, Told
from hone_ray.optimizers.bayesian.affordable import Affordable
from hone_ray.optimizers.bayesian.archive import Archive, keys
from hone_ray.optimizers.bayesian.candidates import Candidates
from hone_ray.optimizers.bayesian.custom import check_model
from hone_ray.optimizers.bayesian.global_model import GlobalModel, GlobalSearch
from hone_ray.optimizers.bayesian.local import LocalSearch
from hone_ray.optimizers.bayesian.regions import GLOBAL, Regions, RegionsState
from hone_ray.optimizers.guidance.guide import Guide
from hone_ray.space.sampling import latin_cells
from hone_ray.space.unit import filled

_SPREAD, _MORE_SPREAD = 2, 8  # opening rows after the first; see `design`
_LEAST_PENDING = 16  # rows that it keeps out, however long they take to propose
_JITTERED = 20  # ranges up to which seeds differ in the first row; with more, the offsets would add up to a real loss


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
    regions: RegionsState


class Bayesian(Method[BayesianConfig]):
    """The memo says which search proposed a point, and how many workers there were."""

    revision = 5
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
        self.state = BayesianState(archive, self.global_search.start(archive), RegionsState())

    @property
    def _regions(self) -> Regions:
        return Regions(self.local, self.state.regions, self.state.archive)

    def window(self, workers: int) -> int:
        return workers

    @cached_property
    def design(self) -> Array:
        """The opening rows: a point near the middle, and then a Latin hypercube.

        A few are enough, since the model's first proposals are far apart too. But so few would mislead it under noise,
        on a front or with a user's model.
        """
        space, rng, d = self.space, np.random.default_rng(self.problem.seed), self.space.dimension
        middle = np.where(space.categorical, rng.random(d), 0.5 + rng.uniform(-0.05, 0.05, d) * (d <= _JITTERED))
        n = _MORE_SPREAD if self._global_only else _SPREAD
        cells = latin_cells(n, d, rng)
        other_choices = (middle + (1 + cells) / np.minimum(space.levels, n + 1)) % 1
        others = np.where(space.categorical, other_choices, (cells + rng.random((n, d))) / n)
        return space.linear.spread(np.vstack([middle, others]), rng)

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
        sources, given, deadline = request.pending_memo[:, 0], len(pending), time.monotonic() + request.seconds
        for made in range(request.n):
            if made and time.monotonic() > deadline and np.count_nonzero(~np.isnan(sources)) >= _LEAST_PENDING:
                break
            unit, source, count = None, GLOBAL, max(len(archive) + len(pending) - self.guide.lead, 0)
            if ready and not custom and count >= len(design):
                source = self._regions.turn(sources)
            if source != GLOBAL:
                unit = self._regions.propose(source, candidates, pending, rng)
            elif model is None and count:  # the middle is the test of whether the starting points were good
                unit = self.guide.propose(archive, candidates, pending, rng)
            if unit is None and count < len(design):
                unit = next(iter(candidates.usable(design[count][None])), None)
            elif unit is None and ready:
                unit = self.global_search.propose(state.model, archive, candidates, pending, rng, custom)
            unit = candidates.random(rng) if unit is None else unit
            candidates.take(unit)
            pending, sources = np.vstack([pending, unit]), np.append(sources, source)
        memo = np.column_stack([sources[given:], np.full(len(pending) - given, float(request.workers))])
        return Proposal(self.space.from_unit(filled(pending[given:])), memo)

    def tell(self, told: Told, rng: np.random.Generator) -> None:
        state, archive = self.state, self.state.archive
        rows = archive.add(self.space, told)
        if not len(archive.scored):
            return
        if not self._global_only:
            self._regions.tell(told, rows)
        needed = told.memo[:, 1].max() != 1 or self._regions.turn(np.zeros(0)) == GLOBAL  # one worker takes turns
        if needed and len(archive) >= len(self.design) // 2:
            self.global_search.refit(state.model, archive, self._regions.settled)

    def favourites(self) -> Array:
        archive = self.state.archive
        if not self.state.model.fitted or self.config.model is not None:
            return super().favourites()
        unit = self.global_search.favourites(self.state.model, archive, Candidates(self.space))
        return self.space.from_unit(filled(unit))
