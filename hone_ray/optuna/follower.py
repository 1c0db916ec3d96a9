"""One process's view of a study, which it keeps up to date trial by trial."""

from __future__ import annotations

import bisect
from typing import NamedTuple

from optuna.trial import FrozenTrial, TrialState

from hone_ray.core.settings import OptimizerConfig
from hone_ray.optuna.records import CLAIM, Record
from hone_ray.optuna.search import Search
from hone_ray.optuna.space import InferredSpace
from hone_ray.optuna.visited import Path, Visited, path_of

_OVERTAKEN = 10  # later trials for each running one, after which it was probably killed and keeps no proposal away


class _Running(NamedTuple):
    version: object
    record: Record
    path: Path  # of the parameters that it has, and then of those that it claims
    answered: int


class Follower:
    """It reads each finished trial once. When the space turns out to differ, a new search learns from them all.

    Attributes:
        visited: the answers of the finished trials, and of those running beside the reader of the latest `read`.
    """

    def __init__(self, config: OptimizerConfig, seed: int, budget: int | None) -> None:
        self._config, self.seed, self._budget = config, seed, budget
        self._finished: set[int] = set()
        self._records: list[Record] = []  # of the finished trials that have parameters, by number
        self._running: dict[int, _Running] = {}
        self._live: list[Record] = []  # of the running trials that proposals keep away from
        self._search: Search | None = None
        self._surprises = 0  # trials that the space did not foresee
        self.inferred = InferredSpace([])
        self.visited = self._visited = Visited()

    def has_finished(self, number: int) -> bool:
        return number in self._finished

    def read(self, trials: list[FrozenTrial], reader: int) -> None:
        """Take in a study's trials, for the one with the number `reader`."""
        unread, new, running = len(trials) - len(self._finished), [], {}
        for trial in reversed(trials):
            if not unread:
                break
            if trial.number in self._finished:
                continue
            unread -= 1
            if trial.state.is_finished():
                new.append(trial)
            elif trial.state == TrialState.RUNNING and trial.number != reader:
                running[trial.number] = self._read_running(trial)
        self._running = running
        self._finished.update(trial.number for trial in new)
        if records := [Record.of(trial) for trial in reversed(new) if trial.params]:
            self._learn(records)
        self.visited = Visited(self._visited) if running else self._visited
        self._live = []
        for number, each in reversed(running.items()):
            if number > reader - _OVERTAKEN * len(running):
                self.visited.add_running(each.path, each.answered)
                self._live += [each.record] if each.record.numbers or each.record.claimed else []
            elif not self.inferred.expected(each.record) <= each.record.claimed.keys() | each.record.numbers.keys():
                continue  # it was killed between two calls, and must not close a branch
            self.visited.add(each.path)

    def _read_running(self, trial: FrozenTrial) -> _Running:
        version = len(trial.params), trial.system_attrs.get(CLAIM)
        if (known := self._running.get(trial.number)) and known.version == version:
            return known
        record = Record.of(trial)
        rest = {name: number for name, number in record.claimed.items() if name not in record.numbers}
        domains = self.inferred.settled | record.domains
        answered = sum(domain.count > 1 for domain in record.domains.values())
        return _Running(version, record, path_of(record.numbers | rest, domains), answered)

    def _learn(self, records: list[Record]) -> None:
        before = self._surprises.bit_length(), len(self._records).bit_length()
        for record in records:
            bisect.insort(self._records, record, key=lambda each: each.number)
        if not (outdated := any(map(self.inferred.is_outdated_by, records))):
            self._surprises += sum(not self.inferred.foresaw(record) for record in records)
        # Surprises that no rule explains may go on for ever, so it looks again only as they, or the trials, double.
        if outdated or (self._surprises.bit_length(), len(self._records).bit_length()) != before:
            inferred = InferredSpace(self._records)
            if not inferred.same_as(self.inferred):
                self.inferred, self._surprises, self._visited, records = inferred, 0, Visited(), self._records
                settings = self._config, self.seed, self._budget, 1 + len(self._running)
                self._search = Search(inferred, *settings) if inferred.space else None
        for record in filter(self.inferred.is_whole, self.inferred.inside(records)):
            self._visited.add(path_of(record.numbers, record.domains | self.inferred.settled))
        if self._search:
            self._search.tell(records)

    def propose(self, number: int) -> dict[str, float]:
        """By name, the numbers for a trial, or the quantiles of the relative parameters."""
        return self._search.propose(number, self._live) if self._search else {}
