"""What a pruner knows of a run, and its verdicts. Each worker has a copy, so that few reports wait for anyone."""

from __future__ import annotations

import heapq
import math
import operator
import pickle
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from hone_ray.core.curves import reports
from hone_ray.scheduler.pruning import Pruner

Key = tuple[int, float]  # a fold, and a stage or a step in it
Cost = Any  # a float or, with several objectives, a tuple of them
# Adds any news to a list that all workers share. Given a position, it returns the entries from there on.
Swap = Callable[[bytes | None, int | None], list[bytes]]
_TRUST, _MOST_TRUST = 20, 0.05  # a copy serves for this many times as long as a swap takes, up to these seconds


class Stage:
    """The costs reported at one stage, in two heaps that meet at the worst cost that goes on."""

    def __init__(self) -> None:
        self._passing: list[float] = []  # negated
        self._others: list[float] = []

    def add(self, cost: float, pruner: Pruner) -> None:
        passing, others = self._passing, self._others
        heapq.heappush(others, -heapq.heappushpop(passing, -cost))
        places = pruner.places(len(passing) + len(others))
        while len(passing) < places:
            heapq.heappush(passing, -heapq.heappop(others))
        while len(passing) > places:
            heapq.heappush(others, -heapq.heappop(passing))

    def is_behind(self, cost: float) -> bool:
        return cost > -self._passing[0]


class ParetoStage:
    """With several objectives, reports rank by how many others dominate them (Fonseca and Fleming 1993).

    So the front always goes on, and with equal objectives the verdicts are those of a `Stage`.
    """

    def __init__(self) -> None:
        self._costs = np.zeros((0, 0))  # (objectives, n)
        self._dominated = np.zeros(0, int)
        self._places = 1

    def add(self, cost: tuple[float, ...], pruner: Pruner) -> None:
        self._costs = self._costs.reshape(len(cost), -1)
        new = np.array(cost)[:, None]
        self._dominated = np.append(self._dominated + _dominates(new, self._costs), _dominates(self._costs, new).sum())
        self._costs = np.hstack([self._costs, new])
        self._places = pruner.places(len(self._dominated))

    def is_behind(self, cost: tuple[float, ...]) -> bool:
        dominated = _dominates(self._costs, np.array(cost)[:, None]).sum()
        return bool(np.count_nonzero(self._dominated < dominated) >= self._places)


def _dominates(one: Any, other: Any) -> Any:
    return (one <= other).all(axis=0) & (one < other).any(axis=0)


class Standings:
    """Each evaluation's cost at each stage that it has reached. An evaluation that runs again counts once.

    All of it follows from the rows' curves, so a resumed run needs no other record. Workers keep their copies alike
    through `swap`: before a verdict, unless they have only just done so, and at the end of a chunk.
    """

    def __init__(self, pruner: Pruner, signs: dict[str, float]) -> None:
        self.pruner, self.objectives, self.signs = pruner, list(signs), list(signs.values())
        self.stages: dict[Key, Any] = {}
        self.furthest: Key = (0, -1.0)  # the latest fold and step that any evaluation has reported
        self._known: set[tuple[int, Key]] = set()  # ids and stages
        self._swap: Swap | None = None
        self.unsent: list[tuple[int, Key, Cost]] = []
        self._read, self._told, self._due = 0, self.furthest, 0.0

    def learn(self, extras: dict[str, Any], unjudged: Iterable[Any]) -> None:
        """Take the curves of finished rows, but for those that were not judged: the finals of a noisy run."""
        curves = extras.get("curve", ())
        for id, (curve, spared) in enumerate(zip(curves, unjudged, strict=False)):
            if curve and not spared:
                TrialPruner(self, id).catch_up(curve, extras["metrics"][id] if "metrics" in extras else None)

    def add(self, id: int, key: Key, cost: Cost, own: bool = True) -> None:
        if (id, key) not in self._known:
            self._known.add((id, key))
            if key not in self.stages:
                self.stages[key] = Stage() if len(self.signs) == 1 else ParetoStage()
            self.stages[key].add(cost, self.pruner)
            if own and self._swap:
                self.unsent.append((id, key, cost))

    def connect(self, swap: Swap | None) -> None:
        """Call it before each chunk."""
        self._swap, self._due = swap, 0.0

    def refresh(self) -> None:
        if self._swap and (began := time.monotonic()) >= self._due:
            self._trade()
            now = time.monotonic()
            self._due = now + min(_TRUST * (now - began), _MOST_TRUST)

    def pass_on(self) -> None:
        """Send what is new, if that is due, without waiting for an answer."""
        if self._swap and time.monotonic() >= self._due:
            self._swap(self._news(), None)

    def finish_chunk(self) -> None:
        if self._swap and (self.unsent or self.furthest != self._told):
            self._trade()

    def _news(self) -> bytes | None:
        if not self.unsent and self.furthest == self._told:
            return None
        news, self.unsent, self._told = pickle.dumps((self.furthest, self.unsent)), [], self.furthest
        return news

    def _trade(self) -> None:
        assert self._swap
        for news in self._swap(own := self._news(), self._read):
            self._read += 1
            if news != own:
                furthest, entries = pickle.loads(news)
                self._told = self.furthest = max(self.furthest, furthest)
                for id, key, cost in entries:
                    self.add(id, key, cost, own=False)


class TrialPruner:
    """Adds one evaluation's reports to the standings, and says when to prune that evaluation."""

    def __init__(self, standings: Standings, id: int) -> None:
        self._standings, self._id = standings, id
        self._stage: dict[int, float | None] = {}  # by fold, the latest
        self._lowest: dict[int, Cost] = {}
        self._postponed: tuple[Key, Cost] | None = None  # a stage and a cost that have yet to be judged

    def catch_up(self, curve: Any, metrics: Any) -> None:
        for report in reports(curve, metrics, self._standings.objectives):
            self.should_prune(*report)

    def should_prune(self, fold: int, step: float, value: Any) -> bool:
        standings = self._standings
        pruner, signs, several = standings.pruner, standings.signs, type(value) is tuple
        if not (all(map(math.isfinite, value)) if several else math.isfinite(value)):
            return True
        judged = cost = tuple(map(operator.mul, signs, value)) if several else signs[0] * value
        if pruner.forgives:
            lowest = self._lowest.get(fold, cost)
            judged = self._lowest[fold] = tuple(map(min, lowest, cost)) if several else min(lowest, cost)
        place, stage, postponed = (fold, step), pruner.stage(step), self._postponed
        standings.furthest = max(standings.furthest, place)
        if stage is not None and stage != self._stage.get(fold):
            self._stage[fold], key = stage, (fold, stage)
            standings.add(self._id, key, cost)
        elif postponed:
            key = None
        else:
            if standings.unsent:
                standings.pass_on()
            return False
        standings.refresh()
        self._postponed = None
        behind = postponed is not None and self._is_behind(*postponed, place)
        # A step that none has gone beyond may be the last, where stopping saves nothing and loses a result.
        # Evaluations that start together all reach such steps, so they are judged at their next report.
        if key and place < standings.furthest:
            return behind or standings.stages[key].is_behind(judged)
        self._postponed = key and (key, judged)
        return behind

    def _is_behind(self, key: Key, cost: Cost, place: Key) -> bool:
        """A postponed judgement. `place` may be the last one too, but hardly if it follows the very first stage."""
        standings = self._standings
        more = place < standings.furthest or standings.pruner.goes_beyond(place[1]) or key == min(standings.stages)
        return more and standings.stages[key].is_behind(cost)
