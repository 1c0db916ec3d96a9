"""A study file as the arguments of `optimize`."""

import importlib
import os
import shutil
import sys
from pathlib import Path
from typing import Any

import cloudpickle

from hone_ray.catalog import BY_NAME
from hone_ray.cli.rules import Parser
from hone_ray.cli.toml import read_toml
from hone_ray.command import CommandObjective
from hone_ray.core.settings import OptimizerConfig
from hone_ray.errors import suggest
from hone_ray.executors.choose import means_ray
from hone_ray.executors.ray.options import RayExecutor
from hone_ray.scheduler.pruning import ASHA, MedianPruner
from hone_ray.session.options import RunOptions
from hone_ray.space import ChoiceParameter, FixedParameter, Parameter, RangeParameter, SearchSpace
from hone_ray.storage.bucket.urls import is_url
from hone_ray.tables.error_context import about

_OF_COMMAND = ["templates", "outputs", "delimiters", "cwd"]
_OWN = ["command", "objective", "parameters", "constraints", "conditions", "initial_points", "history"]
_SETTINGS = {key for cls in BY_NAME.values() for key in cls.config_class.model_fields}
_KEYS = [*_OWN, *_OF_COMMAND, "related", "method", *sorted(_SETTINGS.union(RunOptions.model_fields) - {"callback"})]
# Each kind's class, the keys that it needs, and those that it may have.
_KINDS: list[tuple[Any, list[str], list[str]]] = [
    (RangeParameter, ["minimum", "maximum"], ["integer", "log", "step"]),
    (ChoiceParameter, ["choices"], ["choose_n", "ordered"]),
    (FixedParameter, ["value"], []),
]
_SYNONYMS = {"low": "minimum", "lower": "minimum", "high": "maximum", "upper": "maximum", "values": "choices"}
_ONLY_WITH = {"command": _OF_COMMAND, "objective": ["pruner", "vectorized", "contexts"]}
_PRUNERS: dict[str, Any] = {"asha": ASHA, "median": MedianPruner}


def read_study(path: Path, by_hand: bool = False, **overrides: Any) -> dict[str, Any]:
    """Raises ValueError, naming the key. Paths are relative to the current folder, so change to the file's."""
    study = _read_keys(path) | overrides
    for key in study:
        if key not in _KEYS:
            raise ValueError(f"{key}: there is no such key. {suggest(key, _KEYS)}")
    config = OptimizerConfig(**{key: study[key] for key in OptimizerConfig.model_fields if key in study})
    study.update({key: getattr(config, key) for key in config.model_fields_set})  # "200" is now 200
    space = study["search_space"] = _space(*(study.pop(key, []) for key in ("parameters", "constraints", "conditions")))
    if isinstance(study.get("executor"), dict):
        with about("executor"):
            study["executor"] = RayExecutor(**study["executor"])
    if "pruner" in study:
        with about("pruner"):
            study["pruner"] = _pruner(study["pruner"])
    if "initial_points" in study:
        with about("initial_points"):
            study["initial_points"] = _starts(study["initial_points"], space)
    if "history" in study:
        from hone_ray.tables.sources import open_history  # pandas is slow to import

        with about("history"):
            study["history"] = open_history(study["history"], space, list(config.signs))
    if by_hand:
        return {key: value for key, value in study.items() if key not in ("command", "objective", *_OF_COMMAND)}
    study["objective"] = _objective(study)
    return study


def checkpoint_of(path: Path) -> Path | str:
    """The folder or the URL where a study has been run."""
    if is_url(named := _read_keys(path)["checkpoint"]):
        return named
    folder = path.parent / Path(named).expanduser()
    if not folder.exists():
        raise ValueError(f"it has not been run: there is no {folder}")
    return folder


def _read_keys(path: Path) -> dict[str, Any]:
    return {"checkpoint": f"{path.stem}.run", **read_toml(path)}


def _space(tables: Any, constraints: Any, conditions: Any) -> SearchSpace:
    if not isinstance(tables, dict) or not tables:
        raise ValueError("parameters: add a [parameters] table with lines such as x = { minimum = 0, maximum = 1 }")
    parameters = {}
    for name, fields in tables.items():
        with about(f"parameters.{name}"):
            parameters[name] = _parameter(name, fields)
    parser, rules, switches = Parser(parameters.values()), [], []
    for name, fields in tables.items():
        if "when" in fields:
            with about(f"parameters.{name}.when"):
                switches.append(parser.test(fields["when"]) >> parameters[name])
    for number, text in enumerate(constraints if isinstance(constraints, list) else [constraints], 1):
        with about(f"constraints, item {number}"):
            rules += parser.constraints(text)
    for number, text in enumerate(conditions if isinstance(conditions, list) else [conditions], 1):
        with about(f"conditions, item {number}"):
            switches.append(parser.condition(text))
    with about("parameters, constraints and conditions"):
        return SearchSpace(parameters.values(), rules, switches)


def _parameter(name: str, fields: Any) -> Parameter:
    known = [key for _, needed, optional in _KINDS for key in needed + optional] + ["when"]
    for key in fields if isinstance(fields, dict) else ():
        if key not in known:
            hint = suggest(_SYNONYMS.get(key, key), known)
            if isinstance(fields[key], dict):
                hint = f'Put a name with a dot in quotes: "{name}.{key}"'
            raise ValueError(f"it has no key {key!r}. {'Move it above the first [table]' if key in _KEYS else hint}")
    for cls, needed, optional in _KINDS:
        if isinstance(fields, dict) and fields.keys() & needed:
            if missing := [key for key in needed if key not in fields]:
                raise ValueError(f"{missing[0]} is missing")
            if extra := [key for key in fields if key not in (*needed, *optional, "when")]:
                raise ValueError(f"{extra[0]} does not go with {' and '.join(needed)}")
            try:
                return cls(name, **{key: value for key, value in fields.items() if key != "when"})
            except ValueError as error:
                reason = str(error).removeprefix(f"Parameter {name!r}: ")
                raise ValueError(reason.replace("FixedParameter", "{ value = ... }")) from None
    if name in _KEYS and not isinstance(fields, dict):
        raise ValueError("this setting stands below [parameters]: move it above the first [table]")
    raise ValueError("write { minimum = ..., maximum = ... }, { choices = [...] } or { value = ... }")


def _pruner(fields: Any) -> Any:
    if not isinstance(fields, dict) or fields.get("kind") not in list(_PRUNERS):
        raise ValueError('write { kind = "asha", max_step = ... } or { kind = "median" }')
    return _PRUNERS[fields.pop("kind")](**fields)


def _starts(given: Any, space: SearchSpace) -> Any:
    if isinstance(given, list | dict):
        return given
    if not isinstance(given, str):
        raise ValueError("give the path of a CSV file, or a list such as [{ x = 1 }]")
    from hone_ray.tables.rows import read_points  # pandas is slow to import

    return read_points(Path(given).expanduser(), space)


def _objective(study: dict[str, Any]) -> Any:
    if ("command" in study) == ("objective" in study):
        raise ValueError('give either command = ["program", ...] or objective = "file.py:function"')
    kind, other = ("command", "objective") if "command" in study else ("objective", "command")
    for key in _ONLY_WITH[other]:
        if study.get(key):
            raise ValueError(f"{key}: it goes with {other}, not with {kind}")
    options = {key: study.pop(key) for key in _OF_COMMAND if key in study}
    executor, templates, cwd = study.get("executor"), options.get("templates", {}), options.get("cwd", ".")
    if "objective" in study:
        with about("objective"):
            return _function(study["objective"])
    if not isinstance(templates, dict) or not all(isinstance(each, str) for each in templates.values()):
        raise ValueError('templates: write { "file to make" = "path of its template" }')
    if not isinstance(cwd, str) or not ("{" in cwd or os.path.isdir(cwd) or means_ray(executor)):
        raise ValueError(f'cwd: give a folder that exists, "{{scratch}}" or "{{trial.dir}}", not {cwd!r:.80}')
    for key, pattern in options["outputs"].items() if isinstance(options.get("outputs"), dict) else ():
        if key in _KEYS and not (isinstance(pattern, str) and "(" in pattern) and "pattern" not in str(pattern):
            raise ValueError(f"outputs.{key}: this setting stands below [outputs]: move it above the first [table]")
    with about("command and templates" if templates else "command"):
        objective = CommandObjective(study.pop("command"), **options)
        program = objective.program  # on a cluster, only the workers need to have it
        file = os.path.join("." if "{" in cwd else cwd, program)
        if not means_ray(executor) and "{" not in program and not shutil.which(file if "/" in program else program):
            local = f". For the file in this folder, write './{program}'" * os.path.isfile(file)
            problem = "is not executable" if "/" in program and os.path.exists(file) else f"was not found{local}"
            raise ValueError(f"the program {program!r} {problem}")
    return objective


def _function(reference: Any) -> Any:
    where, _, name = reference.rpartition(":") if isinstance(reference, str) else ("", "", "")
    if not where or not name:
        raise ValueError(f'write "file.py:function" or "package.module:function", not {reference!r:.80}')
    file = Path(where).expanduser().resolve(strict=True) if where.endswith(".py") else None
    sys.path.insert(0, str(file.parent if file else Path.cwd()))
    try:
        module = importlib.import_module(file.stem if file else where)
    except (Exception, SystemExit) as error:
        raise ValueError(f"importing {where} raised {type(error).__name__}: {error}") from None
    if file and Path(getattr(module, "__file__", None) or "").resolve() != file:
        raise ValueError(f"Python already has a module called {file.stem!r}: rename {where}")
    functions = {key: value for key, value in vars(module).items() if callable(value)}
    if name not in functions:
        raise ValueError(f"{where} has no function {name!r}. {suggest(name, functions)}")
    if file and not file.stem.isidentifier():  # such as my-model.py, which Ray's workers are not sent as a module
        cloudpickle.register_pickle_by_value(module)
    return functions[name]
