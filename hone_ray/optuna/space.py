"""The search space that a study's finished trials imply."""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
from optuna.trial import TrialState

from hone_ray.codec import Array
from hone_ray.optuna.branches import FEW, Unless, explain
from hone_ray.optuna.domain import Domain
from hone_ray.optuna.records import Record
from hone_ray.space import Output, RangeParameter, SearchSpace
from hone_ray.space.rules import Condition

_QUICK = 3  # bounds that change twice within so many trials are computed by the objective, and not edited by hand
_SHARED = 0.4  # of a parameter's computed domains, which all must share for it to be searched by value
_GONE = 8  # complete trials without a parameter that all earlier ones had, after which it has left the objective
_OPENING = 20  # trials, among which an enqueued one is a hint


class InferredSpace:
    """Each parameter has its latest domain. Trials that lie outside it are left out.

    Domains may also be computed, as in `suggest_int("high", low, 9)`. If they mostly overlap, their hull is searched
    and a value is clipped; otherwise the column holds a quantile. A parameter whose absence no rule explains is always
    on, and the search finds that it makes no difference where it is absent.

    Attributes:
        latest: the latest domain or the hull of every parameter so far, also of those that are not searched.
        domains: those of the space's parameters, in the order of its columns.
        computed: the parameters with computed domains.
        settled: the domains of the others.
        relative: the parameters whose column holds a quantile.
        hinted: the enqueued trials that the search takes as hints.
        space: None if no parameter varies. Its names are the `repr` of Optuna's, which need not be strings.
    """

    def __init__(self, records: list[Record]) -> None:
        """`records` are in the order of their numbers."""
        having = _by_parameter(records)
        self.latest = {name: own[-1].domains[name] for name, own in having.items()}
        self._first = {name: own[0].number for name, own in having.items()}
        self.computed = {name for name, own in having.items() if _is_computed(name, own)}
        self.settled = {name: domain for name, domain in self.latest.items() if name not in self.computed}
        hulls = {name: _hull([record.domains[name] for record in having[name]]) for name in self.computed}
        self.latest |= {name: hull for name, hull in hulls.items() if hull}
        self.relative = {name for name, hull in hulls.items() if not hull}
        self.pinned = {
            name: own[-1].pinned[name]
            for name, own in having.items()
            if len(own) > 1 and name in own[-1].pinned and own[-1].pinned[name] == own[-2].pinned.get(name)
        }
        records = self.inside(records)
        self.domains = {
            name: self.latest[name]
            for name in _by_parameter(records)
            if name not in self.pinned and (name in self.relative or self.latest[name].count > 1)
        }
        parameters = {name: self.domains[name].parameter(repr(name)) for name in self.domains.keys() - self.relative}
        self.relative |= {name for name, parameter in parameters.items() if parameter is None}
        self.tests = self._learn_tests(records)
        self.limits = sorted({key for record in records for key in record.constraints})
        self.hinted = list(filter(_is_hint, records))
        self.space = None
        if self.domains:
            self.space = SearchSpace(
                [parameters.get(name) or RangeParameter(repr(name), 0, 1) for name in self.domains],
                [Output(key) <= 0 for key in self.limits],
                [Condition(test, (repr(name),)) for name, test in self.tests.items()],
            )

    def _learn_tests(self, records: list[Record]) -> dict[str, Unless]:
        """It also takes the parameters that have left the objective out of `domains`."""
        # A failure may come before any call, and pruning before some. But pruning is also a way to end a branch.
        complete, pruned = (
            np.array([record.state == state for record in records])
            for state in (TrialState.COMPLETE, TrialState.PRUNED)
        )
        parents: dict[str, tuple[Domain, Array]] = {}
        tests, by_pattern = {}, {}
        for name, domain in list(self.domains.items()):
            column = np.array([record.numbers.get(name, np.nan) for record in records])
            asked = ~np.isnan(column)
            if (pattern := asked.tobytes()) not in by_pattern:
                # An `if` most often tests a choice, and the one just before it.
                likeliest = dict(sorted(parents.items(), key=lambda item: bool(item[1][0].choices))[::-1])
                tries = (explain(asked, rows | asked, likeliest) for rows in (complete | pruned, complete))
                by_pattern[pattern] = () if asked.all() else next((each for each in tries if each is not None), None)
            if cases := by_pattern[pattern]:
                tests[name] = Unless(cases)
            elif cases is None and (own := asked[complete])[: own.sum()].all() and (~own).sum() >= _GONE:
                del self.domains[name]
            if cases is not None and domain.step and name not in self.computed | self.relative:
                parents[repr(name)] = domain, column
        return tests

    def same_as(self, other: InferredSpace) -> bool:
        def summary(each: InferredSpace) -> object:
            latest = {name: name in each.relative or domain for name, domain in each.latest.items()}
            return list(each.domains), latest, each.computed, each.pinned, each.tests, each.limits, each.hinted

        return summary(self) == summary(other)

    def inside(self, records: list[Record]) -> list[Record]:
        """Those within the domains. Choices are numbered anew, since an added trial may have had others."""
        return [record for record in map(self._renumbered, records) if all(map(self._holds, record.numbers.items()))]

    def _renumbered(self, record: Record) -> Record:
        for name, own in record.domains.items():
            if (latest := self.latest[name]) != own and (own.choices or latest.choices):
                try:
                    number = latest.number(own.value(record.numbers[name]))
                except (TypeError, ValueError):
                    number = np.nan
                record = replace(
                    record, numbers=record.numbers | {name: number}, domains=record.domains | {name: latest}
                )
        return record

    def _holds(self, item: tuple[str, float]) -> bool:
        name, number = item
        if name in self.pinned:
            return number == self.pinned[name]
        return not np.isnan(number) if name in self.relative else self.latest[name].holds(number)

    def is_outdated_by(self, record: Record) -> bool:
        return (
            any(
                domain != self.latest.get(name) and name not in self.computed for name, domain in record.domains.items()
            )
            or not record.constraints.keys() <= set(self.limits)
            or _is_hint(record)
        )

    def foresaw(self, record: Record) -> bool:
        pinned = {name: number for name, number in self.pinned.items() if name in record.numbers}
        return record.pinned == pinned and self.expected(record) == self.domains.keys() & record.numbers.keys()

    def is_whole(self, record: Record) -> bool:
        """Whether the objective would ask for no more: the trial was not cut short, nor predates a new parameter."""
        lacking = self.expected(record) - record.numbers.keys()
        return all(record.state != TrialState.FAIL and self._first[name] < record.number for name in lacking)

    def expected(self, record: Record) -> set[str]:
        """The parameters that the conditions give a trial."""
        return set(itertools.compress(self.domains, ~np.isnan(self.point(record))) if self.tests else self.domains)

    def point(self, record: Record, proposed: Array | None = None) -> Array:
        """(dimension,) A parameter that is on but absent keeps what was proposed or claimed, or takes its middle."""
        assert self.space
        point = np.full(len(self.domains), np.nan) if proposed is None else proposed.copy()
        for column, (name, domain) in enumerate(self.domains.items()):
            varies = name in self.computed or name in self.relative
            if varies and not np.isnan(point[column]) and name not in record.enqueued:
                continue  # many proposals stand for one value, and the method must learn of the one that it made
            if name in self.relative:
                own = record.domains.get(name)
                point[column] = own.quantile(record.numbers[name]) if own else 0.5
            elif name in record.numbers:
                if np.isnan(point[column]) or domain.nearest(point[column]) != record.numbers[name]:
                    point[column] = min(max(record.numbers[name], domain.low), domain.high)
            elif np.isnan(point[column]):
                point[column] = domain.nearest(record.claimed[name]) if name in record.claimed else domain.at(0.5)
        return self.space.switch_off(point[None])[0]


def _by_parameter(records: list[Record]) -> dict[str, list[Record]]:
    """The trials that have each parameter. A parameter comes right after the one that it first followed."""
    having, order = defaultdict(list), list[Any]([None])
    for record in records:
        for before, name in itertools.pairwise([None, *record.numbers]):
            if name not in having:
                order.insert(order.index(before) + 1, name)
            having[name].append(record)
    return {name: having[name] for name in order[1:]}


def _is_computed(name: str, records: list[Record]) -> bool:
    """Whether the objective computes a range's bounds: they change in quick succession, or go with a branch."""
    domains = [record.domains[name] for record in records]
    changes = np.flatnonzero([one != other for one, other in itertools.pairwise(domains)])
    if not len(changes) or any(domain.choices or domain.log != domains[-1].log for domain in domains):
        return False

    def decides(parent: str) -> bool:
        seen: dict[float | None, Domain] = {}
        pairs = zip((record.numbers.get(parent) for record in records), domains, strict=True)
        return all(seen.setdefault(number, domain) == domain for number, domain in pairs)

    earlier = itertools.takewhile(lambda item: item[0] != name, records[-1].domains.items())
    branches = (parent for parent, domain in earlier if domain.choices or 1 < domain.count <= FEW)
    return bool((np.diff(changes) <= _QUICK).any()) or any(map(decides, branches))


def _hull(domains: list[Domain]) -> Domain | None:
    """None unless they mostly overlap."""
    lows, highs = sorted(each.low for each in domains), sorted(each.high for each in domains)
    hull = replace(domains[-1], low=lows[0], high=highs[-1])
    return hull if hull.quantile(highs[0]) - hull.quantile(lows[-1]) >= _SHARED else None


def _is_hint(record: Record) -> bool:
    return record.number < _OPENING and not record.enqueued.isdisjoint(record.numbers)
