"""Writes reference.md from the docstrings of the public names: python docs/make_reference.py"""

import inspect
import re
import textwrap
from pathlib import Path

import hone_ray
from hone_ray import Optimizer, OptimizerConfig, callbacks, dashboard, optimize
from hone_ray.core.settings import Settings
from hone_ray.errors import Elsewhere
from hone_ray.optuna import HoneSampler
from hone_ray.results.plots import Plots
from hone_ray.session.options import RunOptions
from hone_ray.sklearn import HoneSearchCV

PAGE = Path(__file__).with_name("reference.md")
INTRO = """# Reference

Every public name. Import them from `hone_ray`, unless the heading names a module. An *evaluation* is what Optuna calls
a trial, and its *row* is its line in `result.df`. `python docs/make_reference.py` makes this page from the docstrings.
"""
# Names that are not listed here are sorted into sections by `section_of`.
SECTIONS = {
    "Running a search": ["optimize", "RayExecutor", "CommandObjective"],
    "Search spaces": ["SearchSpace", "RangeParameter", "ChoiceParameter", "FixedParameter", "Constraint", "Output"],
    "Trainings": ["RunningTrial", "nested", "ASHA", "MedianPruner"],
    "Steering": ["steer", "Steering"],
    "Results": ["Result", "Result.plot", "hone_ray.dashboard.serve", "hone_ray.dashboard.Dashboard"],
    "Ask and tell": ["Optimizer", "OptimizerConfig", "Trial", "choose_optimizer"],
    "Methods": [],
    "Other libraries": [],
    "Exceptions": [],
}
# The classes whose members are for users, each with those that are only for hone_ray's own modules.
INTERNAL = {
    "Optimizer": [],
    "RunningTrial": [],
    "Result": ["ids", "ranked", "settings", "is_by_hand", "best", "trainings", "busy", "frame_of"],
    "Result.plot": [],
    "Steering": ["view"],
    "Constraint": ["names", "outputs", "excess"],
}
ONLY = {"SearchSpace": ["sample"]}
SHARED = [*OptimizerConfig.model_fields, *RunOptions.model_fields]  # described once, under `optimize`


def public_names():
    names = {name: getattr(hone_ray, name) for name in hone_ray.__all__}
    for module in callbacks, dashboard:
        names |= {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    others = {"hone_ray.optuna.HoneSampler": HoneSampler, "hone_ray.sklearn.HoneSearchCV": HoneSearchCV}
    return names | others | {"Result.plot": Plots}


def is_a(thing, *bases):
    return inspect.isclass(thing) and issubclass(thing, bases)


def section_of(name, thing):
    if listed := [title for title, names in SECTIONS.items() if name in names]:
        return listed[0]
    if is_a(thing, Optimizer, OptimizerConfig):
        return "Methods"
    return "Exceptions" if is_a(thing, Exception) else "Other libraries" if "." in name else "Running a search"


def parameters(thing):
    """Without annotations, which differ between versions of Python."""
    if is_a(thing, Settings):
        kind, required = inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.empty
        defaults = {name: required if each.is_required() else each.default for name, each in thing.model_fields.items()}
        return {name: inspect.Parameter(name, kind, default=default) for name, default in defaults.items()}
    found = inspect.signature(thing).parameters
    return {name: each.replace(annotation=each.empty) for name, each in found.items() if name != "self"}


def call(name, thing):
    shared = thing in (optimize, Optimizer.optimize) or is_a(thing, OptimizerConfig)
    shown = [each for key, each in parameters(thing).items() if not (shared and key in SHARED)]
    if is_a(thing, OptimizerConfig):
        shown.append(inspect.Parameter("settings", inspect.Parameter.VAR_KEYWORD))
    return f"{name.split('.')[-1]}{inspect.Signature(shown)}"


def escaped(text):
    """Text outside code must not be read as HTML or as emphasis."""
    return re.sub(r"(`.*?`)|([<*])", lambda match: match[1] or "\\" + match[2], text)


def table(header, rows):
    lines = [header, ["---"] * len(header), *([" ".join(cell.split()).replace("|", "\\|") for cell in r] for r in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def described(thing):
    """A docstring's paragraphs as Markdown, with a table for its arguments or attributes."""
    for paragraph in inspect.cleandoc(thing.__doc__).split("\n\n"):
        kind, _, body = paragraph.partition(":\n")
        if kind not in ("Args", "Attributes"):
            yield paragraph if paragraph.startswith("    ") else escaped(paragraph)
            continue
        rows = re.findall(r"^(\S.*?): (.*(?:\n .*)*)", textwrap.dedent(body), re.MULTILINE)
        if thing in (Optimizer.optimize, OptimizerConfig):
            yield f"It takes {', '.join(f'`{name}`' for name, _ in rows)}, as [`optimize`](#optimize) does."
            continue
        defaults = {name: each.default for name, each in parameters(thing).items() if thing is optimize}
        for at, (name, text) in enumerate(rows):
            has_default = defaults.get(name) not in (None, (), inspect.Parameter.empty)
            default = f"={defaults[name]!r}" if has_default else ""
            rows[at] = f"`{name}{default}`", escaped(re.sub(r"^[a-z]", lambda first: first[0].upper(), text))
        yield table(["Argument" if kind == "Args" or is_a(thing, Settings) else "Attribute", "Meaning"], rows)


def members(name, cls):
    found = {key: each for base in cls.__mro__[::-1] for key, each in vars(base).items() if not key.startswith("_")}
    found = {key: each for key, each in found.items() if not isinstance(each, Elsewhere)}
    shown = [key for key in found if key not in INTERNAL[name]] if name in INTERNAL else ONLY.get(name, [])
    for key in sorted(shown):
        member = getattr(cls, key, None)
        if isinstance(member, property) or inspect.isroutine(member):
            if not member.__doc__:
                raise ValueError(f"{name}.{key} needs a docstring, or a place in INTERNAL.")
            first, *rest = described(member)
            yield f"**`{key if isinstance(member, property) else call(key, member)}`**: {first}"
            yield from rest


def entry(name, thing):
    yield f"### {name}"
    if is_a(thing, Exception):
        yield from described(thing)
        yield f"A subclass of `{thing.__base__.__name__}`."
    elif is_a(thing, Optimizer) and thing.name:
        yield from described(thing)
        config = thing.config_class.__name__
        yield f'`method="{thing.name}"`. An [`Optimizer`](#optimizer) that takes [`{config}`](#{config.lower()}).'
    else:
        if name not in ("Result", "Result.plot", "RunningTrial", "Trial", "Constraint"):  # which users are given
            yield f"`{call(name, thing)}`"
        yield from described(thing)
        yield from members(name, thing) if inspect.isclass(thing) else ()


def page():
    names, parts, contents = public_names(), [], []
    for title, listed in SECTIONS.items():
        inside = listed + sorted(n for n, thing in names.items() if section_of(n, thing) == title and n not in listed)
        contents.append([title, ", ".join(f"[{name}](#{name.lower().replace('.', '')})" for name in inside)])
        parts += [f"## {title}", *(part for name in inside for part in entry(name, names[name]))]
    return "\n\n".join([INTRO.strip(), table(["Section", "Names"], contents), *parts]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
