"""Whether a command and its templates fit a search space."""

import logging
from collections import Counter
from typing import Any

from hone_ray.command.pattern import Group, parse, spell
from hone_ray.command.rounding import distortion, examples
from hone_ray.errors import suggest
from hone_ray.space import SearchSpace

log = logging.getLogger("hone_ray")
OWN: dict[str, Any] = {"scratch": "", "trial.id": 0, "trial.seed": 0}  # our placeholders, each with a sample value


def check_placeholders(space: SearchSpace, groups: list[Group]) -> None:
    """Raise unless each placeholder can be filled, and each parameter's value survives its format."""
    specs: dict[str, dict[str, str]] = {}  # for each name, where each of its formats first stands
    for group in groups:
        for name, spec in group.fields:
            specs.setdefault(name, {}).setdefault(spec, group.where)
    for name, places in specs.items():
        if name in OWN and (taken := [each for each in (name, name.partition(".")[0]) if each in space]):
            raise ValueError(f"{{{name}}} has a meaning of its own in a command: rename the parameter {taken[0]!r}.")
        if name not in OWN and name not in space:
            spec, where = next(iter(places.items()))
            raise ValueError(
                f"In {where}, the placeholder {{{name}}} is not a parameter. {suggest(name, [*space.names, *OWN])} "
                f"If the braces are meant for the program, write {{{_written(name, spec)}}}."
            )
        for spec, where in places.items():
            for value in [OWN[name]] if name in OWN else examples(space[name]):
                try:
                    spell(value, spec)
                except (TypeError, ValueError, OverflowError) as error:
                    raise ValueError(
                        f"In {where}, {_written(name, spec)} cannot show {value!r:.80}: {error!s:.200}."
                    ) from None
        # One exact placeholder is enough: a rounded one beside it is a label, as in a file's name.
        if name not in OWN and all(problems := [distortion(space[name], spec) for spec in places]):
            spec, where = next(iter(places.items()))
            way_out = f"Write {{{name}}}, or give the parameter only values that the format shows exactly."
            raise ValueError(
                f"In {where}, {_written(name, spec)} {problems[0]}, so the program would not get the value that is "
                f"recorded. {way_out if spec else 'Give choices that read differently.'}"
            )
    _check_names(space, groups)


def _written(name: str, spec: str) -> str:
    return f"{{{name}:{spec:.40}}}" if spec else f"{{{name}}}"


def _check_names(space: SearchSpace, groups: list[Group]) -> None:
    """Raise if what is meant as a placeholder would reach the program as it is."""
    if odd := [name for name in space.names if not parse([f"{{{name}}}"])[0].fields]:
        patterns = (pattern for group in groups for pattern in group.patterns)
        text = "".join(part for pattern in patterns for part in pattern.parts if isinstance(part, str))
        for name in odd:
            if f"{{{name}}}" in text or f"{{{name}:" in text:
                raise ValueError(f"A placeholder's name holds only letters, digits and _ . -: rename {name!r}.")


def warn_of_unused(space: SearchSpace, used: set[str]) -> None:
    """A switch needs no placeholder if the program can tell its value from what it switches on."""
    tests = Counter(name for test in set(space.tests.values()) for name in test.names)
    if unused := [each.name for each in space if each.name not in used and each.count > tests[each.name] + 1]:
        log.warning("The command has no placeholder for %s, so the program never sees it.", ", ".join(unused))
