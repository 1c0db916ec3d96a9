"""Whether a command and its templates fit a search space."""

import logging
from collections import Counter
from typing import Any

from hone_ray.command.pattern import BRACES, Group, parse, spell
from hone_ray.command.rounding import distortion, examples
from hone_ray.errors import suggest
from hone_ray.space import SearchSpace

log = logging.getLogger("hone_ray")
# Our placeholders, each with a sample value.
OWN: dict[str, Any] = {"scratch": "", "trial.dir": "", "trial.id": 0, "trial.seed": 0}


def check_placeholders(space: SearchSpace, groups: list[Group]) -> None:
    """Raise unless each placeholder can be filled, and each parameter's value survives its format."""
    specs: dict[str, dict[str, Group]] = {}  # for each name, where each of its formats first stands
    for group in groups:
        for name, spec in group.fields:
            specs.setdefault(name, {}).setdefault(spec, group)
    for name, places in specs.items():
        if name in OWN and (taken := [each for each in (name, name.partition(".")[0]) if each in space]):
            raise ValueError(f"{{{name}}} has a meaning of its own in a command: rename the parameter {taken[0]!r}.")
        if name not in OWN and name not in space:
            spec, group = next(iter(places.items()))
            way_out = f"write {{{group.written(name, spec)}}}, or give templates other delimiters"
            raise ValueError(
                f"In {group.where}, the placeholder {group.written(name)} is not a parameter. "
                f"{suggest(name, [*space.names, *OWN])} If it is meant for the program, "
                f"{way_out if group.delimiters == BRACES else 'choose other delimiters'}."
            )
        for spec, group in places.items():
            for value in [OWN[name]] if name in OWN else examples(space[name]):
                try:
                    spell(value, spec)
                except (TypeError, ValueError, OverflowError) as error:
                    raise ValueError(
                        f"In {group.where}, {group.written(name, spec)} cannot show {value!r:.80}: {error!s:.200}."
                    ) from None
        # One exact placeholder is enough: a rounded one beside it is a label, as in a file's name.
        if name not in OWN and all(problems := [distortion(space[name], spec) for spec in places]):
            spec, group = next(iter(places.items()))
            way_out = f"Write {group.written(name)}, or give the parameter only values that the format shows exactly."
            raise ValueError(
                f"In {group.where}, {group.written(name, spec)} {problems[0]}, so the program would not get the value "
                f"that is recorded. {way_out if spec else 'Give choices that read differently.'}"
            )
    _check_names(space, groups)


def _check_names(space: SearchSpace, groups: list[Group]) -> None:
    """Raise if what is meant as a placeholder would reach the program as it is."""
    if odd := [name for name in space.names if not parse([f"{{{name}}}"])[0].fields]:
        patterns = (pattern for group in groups if group.delimiters == BRACES for pattern in group.patterns)
        text = "".join(part for pattern in patterns for part in pattern.parts if isinstance(part, str))
        for name in odd:
            if f"{{{name}}}" in text or f"{{{name}:" in text:
                raise ValueError(f"A placeholder's name holds only letters, digits and _ . -: rename {name!r}.")


def warn_of_unused(space: SearchSpace, used: set[str]) -> None:
    """A switch needs no placeholder if the program can tell its value from what it switches on."""
    tests = Counter(name for test in set(space.tests.values()) for name in test.names)
    if unused := [each.name for each in space if each.name not in used and each.count > tests[each.name] + 1]:
        log.warning("The command has no placeholder for %s, so the program never sees it.", ", ".join(unused))
