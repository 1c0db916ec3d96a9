"""Finds a parameter that is dropped together with another that is off."""

from collections import defaultdict
from collections.abc import Collection, Iterable

import numpy as np

from hone_ray.command.pattern import Group
from hone_ray.space import SearchSpace

_PROBES, _MOST_CELLS = 8192, 1 << 21  # points, and points × columns


def refusal(name: str, group: Group, off: Collection[str]) -> ValueError:
    switched_off = next(each for each in group.names if each in off)
    return ValueError(
        f"While {switched_off!r} is off, {group.where} is left out, and the program then never gets {name!r}. "
        f"Give {group.written(switched_off)} a line or a group of arguments of its own."
    )


def check_dropped(space: SearchSpace, groups: list[Group], needed: Collection[str]) -> None:
    """Raise if one of `needed` can be on while each group that holds it is dropped."""
    representative = _representatives(space)
    first_group: dict[str, Group] = {}
    requires: defaultdict[str, set[frozenset[str]]] = defaultdict(set)  # for each of a name's groups, what must be on
    for group in groups:
        representatives = frozenset(representative[name] for name in group.names if name in representative)
        for name in filter(needed.__contains__, group.names):
            first_group.setdefault(name, group)
            requires[name].add(representatives)
    safe = set()
    for name, options in requires.items():
        own = representative.get(name)
        if any(option <= {own} for option in options) or (case := (own, frozenset(options))) in safe:
            continue
        if off := _off_together(space, own, options):
            raise refusal(name, first_group[name], [each for each in representative if representative[each] in off])
        safe.add(case)


def _representatives(space: SearchSpace) -> dict[str, str]:
    """For each conditional parameter, the first with an equal test. The two are always on together."""
    firsts: dict[tuple[object, ...], str] = {}
    representatives = {}
    for name, test in space.tests.items():
        # A test of a choice prints labels, which different choices may share.
        meaning = (*test.names, frozenset(space.positions[test].tolist())) if test in space.positions else (repr(test),)
        representatives[name] = firsts.setdefault(meaning, name)
    return representatives


def _off_together(space: SearchSpace, on: str | None, options: set[frozenset[str]]) -> set[str]:
    """What is off at a point where `on` is on, and each option has a parameter that is off. Empty if none is found."""
    names = frozenset().union(*options)
    involved = _with_switches(space, names)
    order = [name for name in space.order if name in involved]
    conditions = [space.tests[name] >> space[name] for name in order if name in space.tests]
    if not any(space[name].width for name in order):  # only fixed values, but a space needs something to vary
        order.append(next(name for name in space.varied if name not in space.tests))
    part = SearchSpace([space[name] for name in order], conditions=conditions)
    # Each column runs through all its values, and beyond its ends, so that many points lie in corners.
    rng, rows = np.random.default_rng(0), min(_PROBES, _MOST_CELLS // part.dimension + 1)
    unit = rng.permuted(np.tile(np.linspace(-0.25, 1.25, rows), (part.dimension, 1)), axis=1).T
    # Few points reach a deeply nested parameter by chance, so at each level all copy the switches of those that do.
    for name in filter(_with_switches(space, [on] if on else []).__contains__, order):
        reached = part.is_on(name, part.from_unit(unit))
        if 0 < reached.mean() < 0.1:
            switches = _with_switches(space, [name]) - {name}
            columns = np.r_[tuple(part.columns[each] for each in order if each in switches)]
            unit[:, columns] = unit[rng.choice(np.flatnonzero(reached), rows)][:, columns]
    points = part.from_unit(unit)
    lost = part.all_on([on] if on else [], points)
    for option in options:
        lost &= ~part.all_on(option, points)
    return {name for name in names if not part.is_on(name, points[lost][:1]).all()}


def _with_switches(space: SearchSpace, names: Iterable[str]) -> set[str]:
    """The names, and all that decide whether they are on."""
    found = set(names)
    for name in reversed(space.order):
        if name in found and name in space.tests:
            found.update(space.tests[name].names)
    return found
