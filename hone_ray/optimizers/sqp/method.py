"""Descents one after another: from the best row whenever another search finds one, and otherwise from new rows."""

import dataclasses

import numpy as np

from hone_ray.codec import Array, state
from hone_ray.core.settings import OptimizerConfig
from hone_ray.core.study import Problem
from hone_ray.optimizers.base import Method, Proposal, Request, Told
from hone_ray.optimizers.sqp.descent import Aim, Descent
from hone_ray.optimizers.sqp.rows import Rows
from hone_ray.space.unit import filled

_OPENING = 20  # rows beyond one for each range, that a lone value leaves to the wider searches
_FAVOUR = 0.4, 2  # against the other searches together: for a lone value, and with residuals, which only it sees
_PATIENCE = 3  # descents that find nothing better, after which it has a quarter of that
_SAME = 0.01  # rows this near in the unit cube are in one basin
_SLIGHT = 1e-6  # a gain of this share of the cost is only polish
_HOPELESS = 30  # times its pace, that a descent may be above the best row
_ENDS = 20  # that are kept
_WIDEST = 200  # ranges, beyond which a step takes seconds


@state
class SQPState:
    rows: Rows | None = None  # the nearest to the descent's centre
    best: Rows | None = None  # the best row
    is_new: bool = False  # the best row is in a basin that no descent has been in
    descent: Descent | None = None
    descents: int = 0  # that have started
    fruitless: int = 0  # descents that have ended since the best cost last fell by more than a slight share
    ends: list[Rows] = dataclasses.field(default_factory=list)  # of the latest descents
    told: int = 0  # rows


class SQP(Method[OptimizerConfig]):
    """The memo is the number of the descent, and an `Aim`. A row that is to start a descent has a length of 0."""

    slow = True
    memo_size = 1 + len(Aim._fields)
    state: SQPState

    def __init__(self, problem: Problem, config: OptimizerConfig) -> None:
        super().__init__(problem, config)
        self.state, self._ranges = SQPState(), int(np.count_nonzero(~self.space.categorical))
        self._fits = len(config.signs) == 1 and 0 < self._ranges <= _WIDEST
        self.capacity = 2 * self._ranges + 2  # the pending rows that it makes use of

    @property
    def favour(self) -> float:
        now = self.state
        if not (now.descents and now.rows):
            return 0
        return _FAVOUR[bool(now.rows.residuals.size)] / (1 + now.fruitless / _PATIENCE) ** 2

    def applies(self, told: Told) -> bool:
        """Whether the run has limits or residuals, so far."""
        has_residuals = told.residuals is not None and any(each is not None for each in told.residuals)
        return self._fits and bool(self.state.told or self.space.limits or has_residuals)

    def propose(self, request: Request, rng: np.random.Generator) -> Proposal:
        now, unit, memo = self.state, request.pending[:0], np.zeros((request.n, self.memo_size))
        memo[:, 0] = now.descents
        if now.descent:
            pending = self.space.to_unit(request.pending[request.pending_memo[:, 0] == now.descents])
            unit, aims = now.descent.propose(self.space, request.n, pending, rng)
            memo[: len(unit), 1:] = np.reshape(aims, (-1, len(Aim._fields)))
        if len(unit) < request.n:
            unit = np.vstack([unit, self._starts(request.n - len(unit), rng)])
        return Proposal(self.space.from_unit(filled(unit)), memo)

    def _starts(self, n: int, rng: np.random.Generator) -> Array:
        """Random rows. With stepped ranges or choices, most are the best row with a few of those changed."""
        space, best = self.space, self.state.best
        drawn = space.sample_unit(n, rng)
        if not (best and space.has_steps):
            return drawn
        near, stepped = np.where(np.isnan(best.unit), drawn, best.unit), np.isfinite(space.levels)
        odds = np.where(stepped, rng.random(near.shape), np.inf)
        changed = odds <= np.maximum(odds.min(axis=1, keepdims=True), 0.5 / stepped.sum())
        moved = near + rng.choice([-1, 1], near.shape) * space.cube.to_next_cell(near)
        near = np.where(changed, np.where(space.categorical, drawn, moved), near)
        return np.where((space.allows(near) & (rng.random(n) < 0.7))[:, None], near, drawn)

    def learn(self, told: Told, rng: np.random.Generator) -> Array:
        """In place of `tell`. Returns which rows made progress, as `Descent.learn` says."""
        now, new = self.state, self._store(told)
        progress, own = np.zeros(len(new), bool), told.memo[:, 0] == now.descents
        is_start, own = own & (told.memo[:, 2] == 0), own & (told.memo[:, 2] > 0) & bool(now.descent)
        if (moved := bool(own.any())) and (descent := now.descent):
            inside = descent.region(self.space).holds(new.unit)
            for row in np.flatnonzero(own).tolist():
                progress[row] = descent.learn(new[[row]], Aim(*told.memo[row, 1:].tolist()), inside[row])
        if (top := new.best()).score < (now.best.score if now.best else (np.inf, -np.inf)):
            moved |= self._take_best(top, top.ids[0] in new.ids[own])
        if now.descent and moved:
            self._plan(rng)
        start = now.best if now.is_new else new[is_start].best()
        is_open = new.residuals.size or now.told >= self._ranges + _OPENING
        if is_open and not now.descent and start and start.penalty[0] < np.inf:
            now.descent, now.descents, now.is_new = Descent.start(self.space, start), now.descents + 1, False
            self._plan(rng)
        self._forget()
        return progress

    def _store(self, told: Told) -> Rows:
        """The told rows. If they have more residuals than the earlier ones, those are of no use."""
        now, residuals = self.state, () if told.residuals is None else told.residuals
        count = max((len(each) for each in residuals if each is not None), default=0)
        kept = now.rows if now.rows is not None and count <= now.rows.residuals.shape[1] else None
        new = Rows.of(self.space, told, count if kept is None else kept.residuals.shape[1])
        if kept is None:
            kept, now.best, now.is_new, now.descent, now.ends = new[:0], None, False, None, []
        now.rows = kept[~np.isin(kept.ids, new.ids)] + new[np.sort(np.unique(new.ids, return_index=True)[1])]
        now.told += len(new)
        return new

    def _take_best(self, row: Rows, is_own: bool) -> bool:
        """Returns whether the descent has moved there. It ends if the row is far away, and beats its centre."""
        now, before = self.state, self.state.best
        now.best, descent = row, now.descent
        is_slight = bool(before and not before.penalty[0] and before.cost - row.cost <= _SLIGHT * abs(before.cost))
        now.fruitless *= is_slight or bool(row.penalty[0])
        if is_own or (is_slight and self._is_known(row)):
            now.is_new &= not is_own
            return False
        is_near = bool(descent and descent.region(self.space).is_near(row.unit))
        now.is_new = not (descent and descent.is_noisy and is_near)  # such a row was only lucky
        if descent and now.is_new and descent.gain(row) > 0:
            descent.centre, descent.idle, now.is_new, now.descent = row, 0, not is_near, descent if is_near else None
            return is_near
        return False

    def _plan(self, rng: np.random.Generator) -> None:
        now, descent = self.state, self.state.descent
        assert descent and now.rows
        with np.errstate(all="ignore"):  # a step whose gain overflows is not taken
            descent.plan(self.space, now.rows, self.config.noise, rng)
        if descent.is_over or self._is_hopeless(descent):
            now.ends, now.descent, now.fruitless = [*now.ends[-_ENDS:], descent.centre], None, now.fruitless + 1

    def _is_known(self, row: Rows) -> bool:
        """Whether a descent has ended in its basin."""
        stepped = np.isfinite(self.space.levels)
        apart = (filled(end.unit[0]) - filled(row.unit[0]) for end in self.state.ends)
        return any(np.linalg.norm(each) < _SAME and not each[stepped].any() for each in apart)

    def _is_hopeless(self, descent: Descent) -> bool:
        """Whether it has come to where another ended, or has slowed down far above the best row."""
        best = self.state.best
        if not best or best.penalty[0] or not self.state.ends or descent.is_noisy:
            return False
        behind = descent.centre.cost - best.cost
        return behind > 0 and (behind > _HOPELESS * descent.pace or self._is_known(descent.centre))

    def _forget(self) -> None:
        """Keep a few more rows than are modelled."""
        now = self.state
        if now.rows and len(now.rows) > 2 * (size := now.rows.modelled(self._ranges, self.config.noise)):
            near = now.descent.centre if now.descent else now.best or now.rows[-1:]
            apart = np.linalg.norm(filled(now.rows.unit) - filled(near.unit), axis=1)
            now.rows = now.rows[np.sort(np.argsort(apart, kind="stable")[: 3 * size // 2])]

    def favourites(self) -> Array:
        """Where the models lead."""
        if not (descent := self.state.descent):
            return super().favourites()
        return self.space.from_unit(filled(descent.step[0] if descent.step else descent.centre.unit))
