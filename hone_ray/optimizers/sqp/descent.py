"""One run of the trust-region method, from a row to a local optimum."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

from hone_ray.codec import Array, state
from hone_ray.optimizers.outliers import penalties
from hone_ray.optimizers.sqp.models import Models, compressed
from hone_ray.optimizers.sqp.region import Region, fence
from hone_ray.optimizers.sqp.rows import Rows
from hone_ray.optimizers.sqp.subproblem import Subproblem
from hone_ray.space import SearchSpace
from hone_ray.space.unit import filled

_FIRST_RADIUS, _LAST_RADIUS = 0.1, 1e-12
_PROBE, _FIRST_PROBE = 0.5, 0.2  # a probe's length, as a share of the radius; and in a direction that no row has taken
_POOR, _GOOD = 0.1, 0.7  # shares of the expected gain
_POISED = 3  # the doubt below which a poor step is put down to the radius, and not to the rows
_PRECISION = 1e-12  # the least gain that is worth a step, as a share of the cost
_WILD = 300  # a row that differs from the centre this many times more steeply than most is taken as failed
_FENCED = 10  # radii within which failures are fenced off
_LEARNING, _KEPT, _STRETCH = 0.025, 0.99, 30  # the metric's rate, what a step keeps of it, and its longest axis
_WIDEST_LEARNED = 40  # ranges


class Aim(NamedTuple):
    """What a row was proposed for. A probe, which only serves the models, has no gains."""

    centre: float  # the id of the row that it started from
    length: float  # in the units of the radius
    gain: float = 0  # that the models expected in the merit
    smooth_gain: float = 0  # in the Lagrangian
    fall: float = 0  # and in the cost


@state
class Descent:
    """The merit of a row is its cost, plus a price on its distance from the furthest limit that it breaks."""

    stored_as = "SQPDescent"

    centre: Rows  # one row
    metric: Array  # (d, d) the region's shape at a radius of 1
    slopes: Array  # of each of the centre's values, in the units of the radius
    scales: Array  # by which each is `compressed`
    depths: Array  # the furthest that a row was within each limit; inf if none was
    multipliers: Array  # their weights in the Lagrangian
    doubt: Array  # see `Models.doubt`
    radius: float = _FIRST_RADIUS
    price: float = 1.0  # in units of the objective's slope
    step: tuple[Array, float, float, float] | None = None  # the next row and its gains; None if a probe comes first
    is_blind: bool = True  # see `Models.is_blind`
    is_poised: bool = False
    is_fenced: bool = False  # failures lie beyond a plane nearby
    is_noisy: bool = False  # noise hides the gain of a step
    is_smooth: bool = False  # the last step changed the cost as expected, whatever became of the limits
    has_failed: bool = False  # the last step was poor
    is_over: bool = False
    idle: int = 0  # rows since the centre last moved
    trail: list[float] = dataclasses.field(default_factory=list)  # the centre's cost after each of the latest rows

    @classmethod
    def start(cls, space: SearchSpace, centre: Rows) -> Descent:
        """The first region reaches the next value of each stepped range."""
        unit, ones = centre.unit[0], np.ones(centre.values.shape[1])
        widths = np.maximum(space.linear.widths, space.cube.to_next_cell(filled(centre.unit))[0] / _FIRST_RADIUS)
        metric, unbounded = np.diag(widths[space.movable(unit)]), np.inf * ones
        return cls(centre, metric, ones, unbounded, unbounded.copy(), multipliers=0 * ones, doubt=np.zeros((0, 0)))

    def region(self, space: SearchSpace) -> Region:
        return Region(space, self.centre.unit[0], self.radius * self.metric)

    @property
    def pace(self) -> float:
        """By how much the centre's cost has lately changed; inf at first."""
        return max(self.trail) - min(self.trail) if len(self.trail) > len(self.metric) + 3 else np.inf

    def propose(self, space: SearchSpace, n: int, pending: Array, rng: np.random.Generator) -> tuple[Array, list[Aim]]:
        """Up to n rows. If there is a step, those beside it measure the gradients where it leads."""
        region, unit, gains = self.region(space), pending[:0], []
        pending, around = pending[region.holds(pending)], np.zeros(region.axes.shape[1])
        doubt, length = self.doubt, _FIRST_PROBE if self.is_blind else _PROBE
        if self.step:
            around, doubt = region.steps_to(self.step[0])[0], 1e3 * np.eye(len(around))
            length = _FIRST_PROBE * float(np.linalg.norm(around))
            apart = np.linalg.norm(region.steps_to(pending) - around, axis=1)
            pending = pending[apart < 3 * length]
            if (apart > length / 2).all():
                unit, gains = self.step[0], [self.step[1:]]
        if len(unit) < n:
            probes = region.probes(doubt, around, length, n - len(unit), np.vstack([pending, unit]), rng)
            unit = np.vstack([unit, probes])
        lengths = self.radius * np.linalg.norm(region.steps_to(unit), axis=1) + 1e-300
        return unit, [Aim(self.centre.ids[0], *each) for each in map(np.append, lengths, gains + [()] * n)]

    def _values(self, row: Rows) -> Array:
        return compressed(row.values[0], self.scales)

    def _distance(self, row: Rows) -> float:
        with np.errstate(over="ignore"):
            return float((self._values(row) / self.slopes)[1:].max(initial=0))

    def _is_far(self, row: Rows) -> bool:
        return bool((row.values[0, 1:] > self.depths[1:]).any())

    def gain(self, row: Rows) -> float:
        """In merit, from the centre to a row.

        Near a pole the slopes grow faster than the margins, so the merit alone would lead ever deeper into it. So a
        descent that has come near the limits stays near them.
        """
        if row.penalty[0] == np.inf or (self._is_far(row) and not self._is_far(self.centre)):
            return -np.inf
        nearer = self._distance(self.centre) - self._distance(row)
        return self.centre.cost - row.cost + self.price * self.slopes.item(0) * nearer

    def learn(self, row: Rows, aim: Aim, is_inside: bool) -> bool:
        """Move and resize by one of its own rows. Returns whether that went as the models said, or was a first probe.

        Under noise, one value says less than the models do. So every step is taken, with a probe after each.
        """
        gained, share, is_step = self.gain(row) if is_inside else -np.inf, 0.0, aim.gain > 0
        if is_step and aim.centre == self.centre.ids[0]:
            self.is_smooth = abs(self.centre.cost - row.cost - aim.fall) < (1 - _GOOD) * abs(aim.fall)
        if gained == -np.inf:
            self.has_failed = False
            self.radius = min(0.85 * self.radius, 0.7 * aim.length if is_step and not self.is_fenced else np.inf)
        elif is_step and aim.centre == self.centre.ids[0]:
            gained = max(gained, self._smooth_gain(row, aim))
            share = gained / aim.gain
            self.has_failed = share < _POOR or self.is_noisy
            self._resize(aim.length, share)
        elif not is_step:
            self.has_failed = False
        self.idle += 1
        if gained > -np.inf and (is_step if self.is_noisy else gained > 0):
            self.centre, self.idle = row, 0
        self.trail = [*self.trail[-len(self.metric) - 3 :], self.centre.cost]
        return _GOOD < share < 1 / _GOOD or ((self.is_blind or self.is_smooth) and row.penalty[0] < np.inf)

    def _smooth_gain(self, row: Rows, aim: Aim) -> float:
        """A step along a curved limit often ends just beyond it, and the merit overrates that (the Maratos effect).

        So such a step may show its gain in the Lagrangian instead.
        """
        if aim.smooth_gain <= 0 or self._distance(row) > 0.1 * aim.length:
            return -np.inf
        used = self.multipliers > 0
        gained = (self._values(self.centre)[used] - self._values(row)[used]) @ self.multipliers[used]
        return float(gained) * aim.gain / aim.smooth_gain if gained < np.inf else -np.inf

    def _resize(self, length: float, share: float) -> None:
        """After a step that gained a share of what was expected. A fence cuts steps short, whatever the radius."""
        if self.is_noisy:
            self.radius *= 0.8
        elif share >= _POOR:
            self.radius = max(self.radius / (1 if self.is_fenced else 2), length * (2 if share > _GOOD else 1))
        elif self.is_poised:
            self.radius = min(self.radius, max(length / 2, self.radius / 10))

    def plan(self, space: SearchSpace, rows: Rows, noisy: bool, rng: np.random.Generator) -> None:
        """Fit the models, and choose the next step. If they expect nothing of any, the region shrinks."""
        d, self.step = len(self.metric), None
        self.radius = min(self.radius, d**0.5)
        self.is_over = not d or self.radius < _LAST_RADIUS or self.idle > 3 * d + 20
        if self.is_over or not (region := self.region(space)).basis.size:
            self.is_over = True
            return
        used, lowest = np.isfinite(self.centre.values[0]), rows.values[rows.penalty < np.inf].min(axis=0, initial=0)
        self.depths = np.where(lowest < 0, -lowest, np.inf)
        used[len(used) - len(space.constraints) + np.array(region.linear, int)] = False
        known = used[len(used) - len(space.constraints) :]
        soft = int(used.sum() - 1 - known.sum())
        models, walls = self._fit(region, rows, used, soft, noisy, rng)
        self.doubt, self.is_blind, self.is_fenced = models.doubt(), models.is_blind(region.basis), bool(len(walls))
        self.is_poised = bool(np.linalg.norm(region.basis.T @ self.doubt, 2) < _POISED)
        self.is_over, least = models.is_flat and not self.is_blind, 2 * models.noise_radius * noisy
        self.is_noisy = least > 0.5
        if self.is_blind or self.is_over or (self.has_failed and (self.is_noisy or not self.is_poised)):
            self.radius *= min(max(least, 1), 1.5)
            return
        problem = Subproblem(models, *region.walls(walls), soft, noisy)
        self._weigh(problem, region, region.rows_at(_best_step(problem, region, known, rng)[None]), used)
        if self.step is None:
            self.is_over = self.is_poised and self.radius < 1e-3
            self.radius, self.doubt = self.radius / 10, self.doubt * 10
        if d <= _WIDEST_LEARNED:
            self._reshape(region, models.bends())

    def _fit(
        self, region: Region, rows: Rows, used: Array, soft: int, noisy: bool, rng: np.random.Generator
    ) -> tuple[Models, Array]:
        """The models of the values that are `used`, from the nearest rows; and a fence against failures."""
        rows = self.centre + rows[region.holds(rows.unit) & (rows.ids != self.centre.ids[0])]
        v, values = region.steps_to(rows.unit), rows.values[:, used]
        lengths, squares = np.linalg.norm(v, axis=1), bool(rows.residuals.size)
        terms, failed = rows.residuals if squares else values[:, :1], np.isinf(rows.penalty)
        for column in values.T:
            at_top = column == (top := column[~failed].max())
            if at_top.sum() > 1 and top > max(column[0], 0):
                failed |= at_top & penalties(column)
        near = np.flatnonzero(~failed & np.isfinite(values).all(axis=1))
        near = near[np.argsort(lengths[near], kind="stable")[: rows.modelled(v.shape[1], noisy)]]
        if len(near) > 3 and not noisy:
            rates = np.linalg.norm(terms[near] - terms[0], axis=1) / (lengths[near] + 1e-50)
            failed[near] = rates > _WILD * (np.quantile(rates[1:], 0.7) or np.inf)
            near = near[~failed[near]]
        failed &= lengths < _FENCED  # and one alone may be bad luck
        walls = fence(v[near][lengths[near] < _FENCED], v[failed], rng) if failed.sum() > 1 else v[:0]
        return Models(v[near], region.axes, terms[near], values[near, 1:], squares, noisy, soft), walls

    def _weigh(self, problem: Subproblem, region: Region, row: Array, used: Array) -> None:
        """Make a row the next step if it gains. The price rises until a step toward the limits does."""
        step = region.steps_to(row)[0]
        values, slope = problem.models.values(step), problem.slopes[0]
        nearer = problem.distance(0 * step, soft=True) - problem.distance(step, soft=True)
        self.slopes[used], self.scales[used] = problem.slopes / self.radius, np.append(np.inf, problem.models.scales)
        if nearer > 0:
            self.price = float(min(max(1, 0.7 * self.price, 2 * values[0] / (nearer * slope)), 1e12))
        gain = float(self.price * slope * nearer - values[0])
        if step.any() and _PRECISION * abs(self.centre.cost) * (not self.centre.penalty[0]) < gain < np.inf:
            self.multipliers[:] = 0
            self.multipliers[used] = np.append(1, problem.multipliers(step))
            smooth_gain = float(np.nan_to_num(self.multipliers[used] @ (problem.start - values)))
            self.step = row, gain, smooth_gain, -values.item(0)

    def _reshape(self, region: Region, bends: Array) -> None:
        """Shorten the region a little along the directions in which the outputs bend most."""
        if not bends.trace() > 0.01:
            return
        sizes, turn = np.linalg.eigh(bends)
        logs, turn = -_LEARNING * np.log(sizes / sizes[-1] + 0.01), region.turn @ turn
        change = (turn * np.expm1(logs - logs.mean())) @ turn.T
        left, lengths, right = np.linalg.svd(self.metric + self.metric @ change)
        middle = np.log(lengths).mean()
        logs = _KEPT * np.clip(np.log(lengths) - middle, -np.log(_STRETCH), np.log(_STRETCH))
        self.metric = (left * np.exp(middle + logs - logs.mean())) @ right


def _best_step(problem: Subproblem, region: Region, known: Array, rng: np.random.Generator) -> Array:
    """With stepped ranges, the best of a few roundings. `known` marks the space's constraints that have models."""
    models, origin, basis = problem.models, np.zeros(problem.models.dimension), region.basis
    step = problem.solve(origin, basis)
    if region.stepping.any():
        origins, basis = region.roundings(step, rng)
        options = [(problem.solve(each, basis), each) for each in origins]
        step, origin = min(options, key=lambda each: (problem.distance(each[0]), models.values(each[0])[0]))
    for _ in range(3 * known.any()):  # a constraint that the step breaks has its model mended by its true value
        excess = region.excess(step)[known]
        if excess.max() <= 0 or not np.isfinite(excess).all():
            break
        models.correct(np.maximum(excess - models.values(step)[-len(excess) :], 0) + excess.clip(0) / 4)
        step = problem.solve(origin, basis)
    return step
