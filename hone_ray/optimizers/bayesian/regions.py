"""Which trust regions are searched, and how they share the evaluations with the global model.

The leader holds the best row. Once it slows down it gets a rival. A rival with other choices is an explorer: the
leader's model says nothing about it, so it runs for as long as it catches up quickly.
"""

import dataclasses

import numpy as np

from hone_ray.codec import Array, state
from hone_ray.optimizers.base import Told
from hone_ray.optimizers.bayesian.archive import Archive
from hone_ray.optimizers.bayesian.candidates import Candidates
from hone_ray.optimizers.bayesian.local import LocalSearch, TrustRegion
from hone_ray.optimizers.credit import Credit

GLOBAL = 0  # the source of a row that no region proposed; a region's rows carry its number
_GLOBAL_ROWS = 2, 10, 40  # before the first region starts: for each parameter, at least, and at most
_RATES, _MEMORY = (0.3, 0.3, 0.0), 5  # see `Credit`: of the global model, the leader and its rival
_RIVAL, _FAVOUR, _EXPLORER_FAVOUR = 2, 2, 8  # its position there; the favour of a region, and of an explorer
# Shares of the leader's lead over the first rows. It gets a rival once its values move by less than the first, and
# one in a new branch once the best rows differ by less than the second.
_SETTLED, _MAPPED = 1e-3, 1e-2
_STEP, _PACE = 0.1, 1 / 3  # shares of its gap that an explorer must close: for a gain, and over its recent rows


@state
class RegionsState:
    running: dict[int, TrustRegion] = dataclasses.field(default_factory=dict)  # by number: the leader, then its rival
    scouts: list[int] = dataclasses.field(default_factory=list)  # rows that no region proposed, where a rival may start
    visited: list[int] = dataclasses.field(default_factory=list)  # rows where regions have started or ended
    credit: Credit = dataclasses.field(default_factory=lambda: Credit.start(_RATES, _MEMORY))
    started: int = 0  # regions so far


@dataclasses.dataclass
class Regions:
    local: LocalSearch
    state: RegionsState
    archive: Archive

    @property
    def settled(self) -> bool:
        """Whether the leader has stalled or converged."""
        return len(self.state.running) > 1 or any(region.converged for region in self.state.running.values())

    @property
    def _leader(self) -> TrustRegion:
        return next(iter(self.state.running.values()))

    @property
    def _explorer(self) -> TrustRegion | None:
        rivals = list(self.state.running.values())[1:]
        return next((rival for rival in rivals if not self._alike(rival.centre, self._leader)), None)

    @property
    def _favour(self) -> Array:
        favour = np.array([1.0, 0.0, 0.0])
        if not self.archive.variances.any():  # a region would settle on a lucky value
            for position, region in enumerate(self.state.running.values(), 1):
                favour[position] = 0 if region.converged else _EXPLORER_FAVOUR if region is self._explorer else _FAVOUR
        return favour

    def _alike(self, row: int, region: TrustRegion) -> bool:
        return bool(self.local.space.same_choices(self.archive.unit[[row]], self.archive.unit[region.centre])[0])

    def _positions(self, sources: Array) -> Array:
        """From sources to positions in the credit. NaN for regions that have ended, and for external rows."""
        found = np.full(len(sources), np.nan)
        for position, source in enumerate([GLOBAL, *self.state.running]):
            found[sources == source] = position
        return found

    def turn(self, pending: Array) -> int:
        """The source of the next row, given those of the pending ones."""
        return [GLOBAL, *self.state.running][self.state.credit.next(self._favour, self._positions(pending))]

    def propose(self, number: int, candidates: Candidates, pending: Array, rng: np.random.Generator) -> Array | None:
        region, space = self.state.running[number], self.local.space
        if region is self._explorer and not len(region.recent):
            # A scout is often in a corner, so it first tries the leader's ranges, and the middle of the others.
            scout, best = self.archive.unit[[region.centre, self._leader.centre]]
            tested = [space.columns[name].start for name in space.parents if space[name].width]
            unit, moved = scout.copy(), np.setdiff1d(region.columns, tested)
            unit[moved] = np.nan_to_num(best[moved], nan=0.5)
            if len(new := candidates.usable(unit[None], scout)):
                return new[0]
        return self.local.propose(region, self.archive, candidates, pending, rng)

    def tell(self, told: Told, rows: Array) -> None:
        """`rows` are the archive's positions of `told`, whose memo holds each row's source and the workers."""
        state, archive, memo = self.state, self.archive, np.nan_to_num(told.memo)
        positions = self._positions(told.memo[:, 0]) if state.running else np.full(len(rows), np.nan)
        progress = np.zeros(len(rows), bool)
        if rival := self._explorer:
            bar = (1 - _STEP) * archive.values[rival.centre] + _STEP * archive.values[self._leader.centre]
            progress = (positions == _RIVAL) & archive.beats(rows, rival.centre) & (archive.values[rows] < bar)
        state.credit.record(told, positions, self._favour, progress)
        state.scouts += rows[memo[:, 0] == GLOBAL].tolist()
        if len(archive) < np.clip(_GLOBAL_ROWS[0] * len(self.local.space), *_GLOBAL_ROWS[1:]):
            return
        for number, region in state.running.items():
            self.local.tell(region, archive, rows[memo[:, 0] == number], max(int(memo[:, 1].max()), 1))
        self._follow(int(archive.ranked(archive.scored)[0]))
        for number, rival in list(state.running.items())[1:]:
            if rival.converged or self._hopeless(rival):
                self._end(number)
        if len(state.running) == 1:
            self._start_rival()

    def _follow(self, best: int) -> None:
        """Keep the leader at the best row."""
        state, archive = self.state, self.archive
        numbers, explorer = list(state.running), self._explorer
        if holders := [n for n in numbers if not archive.beats(best, state.running[n].centre)]:
            if holders[0] != numbers[0]:
                self._end(numbers[0])
        elif numbers and not self._leader.converged and self._alike(best, self._leader):
            self.local.tell(self._leader, archive, np.array([best]))
        else:
            for number in numbers:
                if state.running[number] is not explorer or self._alike(best, explorer):
                    self._end(number)
            state.running = self._started(best) | state.running

    def _hopeless(self, rival: TrustRegion) -> bool:
        halves = self.archive.values / 2  # so that no difference overflows
        behind = halves[rival.centre] - halves[self._leader.centre]
        if rival is self._explorer and np.isfinite(rival.promise):
            return behind > (1 - _PACE) * (halves[rival.recent[0, 0]] - halves[self._leader.centre])
        return behind > 5 * rival.promise and rival.radius < 0.03

    def _start_rival(self) -> None:
        """If it is time, start one at the best scout in a new branch, or else far from every region so far."""
        state, archive, leader, space = self.state, self.archive, self._leader, self.local.space
        first, halves = np.intersect1d(state.scouts[:20], archive.scored).astype(int), archive.values / 2
        lead = np.median(halves[first]) - halves[leader.centre] if len(first) else 0
        stuck = leader.idle > 3 * len(leader.columns) + 6 and leader.radius < 0.01
        stalled = leader.converged or stuck or (leader.idle > 0 and leader.promise < _SETTLED * lead)
        best = halves[archive.ranked(archive.scored)[: len(leader.columns) + 3]]
        if not stalled and not (space.tests and best[-1] - best[0] < _MAPPED * lead):
            return
        scouts = archive.ranked(np.intersect1d(state.scouts, archive.scored).astype(int))
        unit, nearest = archive.unit[scouts], np.full(len(scouts), np.inf)
        new_branch = np.ones(len(scouts), bool)
        for centre in archive.unit[[*state.visited[-100:], leader.centre]]:
            new_branch &= (np.isnan(unit) != np.isnan(centre)).any(axis=1)
            distance = np.sqrt(np.nansum((unit - centre) ** 2, axis=1) / max(len(space.movable(centre)), 1))
            nearest = np.where(space.same_choices(unit, centre), np.minimum(nearest, distance), nearest)
        if starts := [*scouts[new_branch], *scouts[stalled & (nearest > 0.12)]]:
            state.running |= self._started(int(starts[0]))
            state.credit.renew(_RIVAL, _RATES[0 if self._explorer else _RIVAL])

    def _started(self, row: int) -> dict[int, TrustRegion]:
        self.state.started += 1
        self.state.visited.append(row)
        return {self.state.started: self.local.start(self.archive, row)}

    def _end(self, number: int) -> None:
        self.state.visited.append(self.state.running.pop(number).centre)
