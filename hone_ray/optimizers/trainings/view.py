"""What a method that plans steps gets to see, and what it decides.

It keeps no state but its cursor, and is never told: each request shows all trainings as they stand. So a resume has
nothing to repeat, however often a row has been paused and continued.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hone_ray.codec import Array
from hone_ray.optimizers.base import Config, Method, Proposal, Request, Told
from hone_ray.optimizers.bayesian.archive import keys
from hone_ray.optimizers.costs import CostModel

RUNNING, PAUSED, FINISHED, STOPPED, FAILED = range(5)  # a STOPPED training was pruned, and cannot go on
NEW = -1  # in place of an id


class Move(NamedTuple):
    """Train up to a step. A target of 0 gives a paused training up."""

    id: int
    target: float
    unit: Array | None = None  # of a new training; or the new parameters of one that takes a donor's state
    donor: int = -1
    donor_step: float = 0


class Reports(NamedTuple):
    """Of one training."""

    steps: Array  # (m,)
    costs: Array  # (m, objectives)
    excess: Array  # (m,) over the limits on outputs, in sum; NaN if an output is missing. For PBT only.


@dataclass
class Purse:
    """One of the budgets: steps, cost or time."""

    left: float  # once all that is under way has reached its target
    prices: Array  # (n + 1,) of a step of each training, and last of a new one
    shared: bool = True  # False for time, which passes for all workers at once
    model: CostModel | None = None  # of the price of a step at any point

    def price(self, id: int, unit: Array | None) -> float:
        """A new point is never taken to be cheaper than all so far."""
        if id != NEW or unit is None or not self.model:
            return float(self.prices[id])
        return float(max(self.model.margin * self.model(unit[None])[0], self.prices.min()))


@dataclass
class Trainings:
    """All rows of the run, by id. A planner's own moves change this copy, so that its next ones allow for them."""

    unit: Array  # (n, dimension)
    state: Array  # (n,)
    step: Array  # (n,) that each has reached
    target: Array  # (n,) of those that run
    saves: Array  # (n,) whether it goes on from its step, and not from the start
    inherited: Array  # (n,) the step at which it last took a donor's state, or 0
    curves: list[Reports]
    ended: Told | None  # the rows that are not running
    imported: int  # rows from a history, which have the first ids
    last_step: int
    pauses: bool  # False under a pruner, or by hand
    can_save: bool  # whether any training has saved for a pause
    rows_left: int
    purses: list[Purse]
    overshoot: float  # the most steps by which a training has passed its target, for want of a report or a save there

    def _keeps_state(self, id: int) -> bool:
        """Of a training that has yet to pause, the others tell."""
        unpaused = id == NEW or (self.state[id] == RUNNING and not self.step[id])
        return self.can_save if unpaused else bool(self.saves[id])

    def start_of(self, id: int) -> float:
        """The step from which it would go on next."""
        if id == NEW:
            return 0.0
        reached = self.target[id] if self.state[id] == RUNNING else self.step[id]
        return float(reached if reached >= self.last_step or self._keeps_state(id) else 0)

    def _steps_of(self, move: Move) -> float:
        """At most."""
        return max(min(move.target + self.overshoot, self.last_step) - (move.donor_step or self.start_of(move.id)), 0)

    def allows(self, move: Move, leader: int | None) -> bool:
        """Whether after a move the budgets would pay for finishing that training, and likewise for the leader."""
        steps = self._steps_of(move)
        whole = self._steps_of(move._replace(target=self.last_step))
        to_the_end = move.target >= self.last_step
        needs = [{move.id: whole if to_the_end or self._keeps_state(move.id) else steps + self.last_step}]
        if leader is not None and leader != move.id:
            needs.append({move.id: steps, leader: self.last_step - self.start_of(leader)})
        if not to_the_end and not all(purse.prices[NEW] for purse in self.purses if purse.shared):
            return False  # only a finished training shows what steps cost
        # Time that is left over is worth a try at the first finished training.
        last_try = move.id != NEW and to_the_end and not np.isin(self.state, (RUNNING, FINISHED)).any()
        for purse, need in itertools.product((each for each in self.purses if each.shared or not last_try), needs):
            amounts = [count * purse.price(id, move.unit) for id, count in need.items()]
            side_by_side = not purse.shared and leader is not None and self.state[leader] == RUNNING
            if (amounts[0] if side_by_side else sum(amounts)) > purse.left * (1 + 1e-9):
                return False
        return move.id != NEW or self.rows_left > 0

    @property
    def tightest(self) -> Purse | None:
        """The budget that pays for the fewest steps."""
        priced = [purse for purse in self.purses if purse.prices[NEW]]
        return min(priced, key=lambda purse: purse.left / purse.prices[NEW], default=None)

    @property
    def steps_left(self) -> float:
        """At the usual price, and in time for each worker."""
        return purse.left / purse.prices[NEW] if (purse := self.tightest) else np.inf

    @property
    def steps_spent(self) -> float:
        return float(np.maximum(self.step, self.target)[self.imported :].sum())

    def take(self, move: Move) -> None:
        id, steps = move.id, self._steps_of(move) * bool(move.target)
        for purse in self.purses:
            purse.left -= purse.shared * steps * (price := purse.price(id, move.unit))
            purse.prices = np.insert(purse.prices, NEW, price) if id == NEW else purse.prices
        if id == NEW:
            assert move.unit is not None
            id, self.unit, self.rows_left = len(self.unit), np.vstack([self.unit, move.unit]), self.rows_left - 1
            for name in "state", "step", "target", "saves", "inherited":
                setattr(self, name, np.append(column := getattr(self, name), np.zeros(1, column.dtype)))
            self.curves.append(Reports(np.zeros(0), np.zeros((0, 1)), np.zeros(0)))
        self.state[id], self.target[id] = RUNNING if move.target else STOPPED, move.target
        self.inherited[id] = move.donor_step or self.inherited[id]


class Planner(Method[Config]):
    """A method that proposes moves. With none while nothing runs, the run is over."""

    adaptive, plans_steps = False, True

    def moves(self, trainings: Trainings, request: Request, rng: np.random.Generator) -> tuple[list[Move], Any]:
        """Up to `request.n` moves that start work, each taken by `trainings`; and the next cursor."""
        raise NotImplementedError

    def propose(self, request: Request, rng: np.random.Generator) -> Proposal:
        moves, cursor = self.moves(request.trainings, request, rng)
        return Proposal(self.problem.starts[:0], cursor=cursor, moves=moves)

    def next_start(self, trainings: Trainings) -> Array | None:
        """The first starting point that has no row yet, in the unit cube."""
        starts = self.space.to_unit(self.problem.starts)
        return next(iter(starts[~np.isin(keys(starts), keys(trainings.unit))]), None)
