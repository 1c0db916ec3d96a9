"""A command with placeholders, called like a function."""

import contextlib
import hashlib
import inspect
import json
import math
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hone_ray.command.checks import OWN, check_placeholders, warn_of_unused
from hone_ray.command.dropped import check_dropped, refusal
from hone_ray.command.launch import launch
from hone_ray.command.pattern import Group, Pattern, parse
from hone_ray.errors import EvaluationFailed
from hone_ray.executors.sweeper import new_scratch
from hone_ray.space import SearchSpace
from hone_ray.storage.code_hash import file_code

Word = str | os.PathLike[str]
_SCRIPTS = (".py", ".sh", ".r", ".jl", ".m", ".js", ".rb", ".pl", ".lua")
_WIDE_PLACEHOLDER = re.compile(rb"\{\0{1,3}(?:[\w.:+-]\0{1,3})+\}")


class CommandObjective:
    """Runs a program, with no shell, and takes the last line of its output: a number or a JSON object.

        CommandObjective(["./solver", "--width", "{width}", "--out", "{scratch}/mesh"])

    Placeholders name parameters, `scratch` (a private folder that lasts for one evaluation), `trial.id` or
    `trial.seed`. A parameter that is off drops its group: an inner list, an option with the value after it, or else
    the one argument. In a template it drops its line. It must not take another parameter's only placeholder along.

    Args:
        command: the program and its arguments.
        templates: for each file to write into `scratch`, the path of its text with placeholders.
        cwd: where the program runs and the templates are; by default the current folder at this call.
    """

    def __init__(
        self, command: Sequence[Word | Sequence[Word]], templates: Mapping[str, Word] | None = None, cwd: Word = "."
    ) -> None:
        self._cwd = os.path.abspath(cwd)
        self._words = _grouped(command)
        self._arguments = [
            Group([parse([word])[0] for word in words], f"the command's {' '.join(words)!r:.80}")
            for words in self._words
        ]
        self._templates = {name: self._template(name, path) for name, path in (templates or {}).items()}
        if len(set(map(Path, self._templates))) < len(self._templates):
            raise ValueError(f"Two of the templates {list(self._templates)} make the same file.")
        self._groups = [group for groups in (self._arguments, *self._templates.values()) for group in groups]
        self._with_names = [group for group in self._groups if group.names]
        self._names = {name for group in self._with_names for name in group.names}
        # What the program must get whenever it is on. Without the folder it would get nothing of the templates.
        self._needed = self._names.difference(OWN).union(["scratch"] if self._templates else [])
        if self._templates and not any("{scratch}" in word for group in self._words for word in group):
            raise ValueError(
                f"The command must tell the program where its files are: '{{scratch}}/{min(self._templates)}'."
            )
        self._takes_trial = bool(self._names & {"trial.id", "trial.seed"})
        trial = [inspect.Parameter("trial", inspect.Parameter.KEYWORD_ONLY)] * self._takes_trial
        self.__signature__ = inspect.Signature([*trial, inspect.Parameter("params", inspect.Parameter.VAR_KEYWORD)])

    @property
    def program(self) -> str:
        return self._words[0][0]

    def _template(self, name: str, path: Word) -> list[Group]:
        if not Path(name).name or Path(name).is_absolute() or ".." in Path(name).parts:
            raise ValueError(f"A template makes a file inside the scratch folder, and {name!r} is not one.")
        file, source = Path(self._cwd, path), os.fspath(path)
        if file.exists() and not file.is_file():  # a device or a pipe may never end
            raise ValueError(f"The template {source!r} is not a regular file.")
        if _WIDE_PLACEHOLDER.search(content := file.read_bytes()):
            raise ValueError(f"The template {source!r} is in UTF-16 or UTF-32. Save it as UTF-8.")
        lines = parse([os.fsdecode(line) for line in content.splitlines(keepends=True)])
        return [Group([line], f"line {at} of the template {source!r}") for at, line in enumerate(lines, 1)]

    def check_space(self, space: SearchSpace) -> None:
        """Raise unless the program gets the value of each placeholder. A run calls this before its first evaluation."""
        check_placeholders(space, self._groups)
        check_dropped(space, self._with_names, self._needed)
        warn_of_unused(space, self._names)

    def identity(self) -> str:
        """What a resumed run must find unchanged: the command, its templates, its scripts and a local program."""
        words = [word for group in self._words for word in group]
        files = [word for word in words if word.lower().endswith(_SCRIPTS)]
        files += [words[0]] if "/" in words[0] and not os.path.isabs(words[0]) else []
        templates = {name: [line.patterns[0].parts for line in lines] for name, lines in self._templates.items()}
        return json.dumps([self._words, templates, [_fingerprint(Path(self._cwd, file)) for file in files]])

    def __call__(self, /, **params: Any) -> float | dict[str, Any]:
        if self._takes_trial:
            params.update({"trial.id": params["trial"].id, "trial.seed": params["trial"].seed})
        with _scratch() if "scratch" in self._names else contextlib.nullcontext("") as scratch:
            params["scratch"] = scratch
            self._check_point(params)
            for name, lines in self._templates.items():
                file = Path(scratch, name)
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(os.fsencode("".join(pattern.fill(params) for pattern in _kept(lines, params))))
            arguments = [word for pattern in _kept(self._arguments, params) for word in pattern.arguments(params)]
            line, ends, problem = launch(arguments, self._cwd)
        error: type[Exception] = ChildProcessError
        if not problem:
            if (answer := _answer(line)) is None:
                problem = f"printed {repr(line[-200:]) if line else 'nothing'} last, not a number or a JSON object"
            elif isinstance(answer, float) and not math.isfinite(answer):
                problem, error = f"printed {answer}", EvaluationFailed  # on purpose, so it is not taken for a bug
            else:
                return answer
        raise error(f"{os.path.basename(arguments[0])} {problem}" + (ends or "."))

    def _check_point(self, params: Mapping[str, Any]) -> None:
        """`check_space` only probes the space, and a direct call has had no check at all."""
        if off := self._names.difference(params):
            passed = {name for group in self._with_names if group.applies(params) for name in group.names}
            if lost := self._needed - off - passed:
                raise refusal(min(lost), next(group for group in self._with_names if min(lost) in group.names), off)

    def __repr__(self) -> str:
        return f"CommandObjective({[word for group in self._words for word in group]})"


def _grouped(command: Any) -> list[list[str]]:
    first = command[0] if isinstance(command, list | tuple) and command else None
    if not first or (isinstance(first, str) and " {" in first):
        raise TypeError(f"No shell splits a command. Give a list, as in ['./sim', '-w', '{{w}}'], not {command!r:.80}.")
    groups: list[list[str]] = []
    after_option = False
    for item in command:
        inner = isinstance(item, list | tuple)
        words = [_word(word) for word in (item if inner else [item])]
        if after_option and not inner and not words[0].startswith("-"):
            groups[-1] += words
        else:
            groups.append(words)
        after_option = not inner and bool(re.fullmatch(r"--?\w[\w.-]*", words[0]))
    groups[0][0] = os.path.expanduser(groups[0][0])
    return groups


def _word(word: Any) -> str:
    if isinstance(word, bool) or not isinstance(word, str | os.PathLike | int | float) or "\0" in str(word):
        raise TypeError(f"A command's arguments are strings, or lists of strings, not {word!r:.80}.")
    return os.fspath(word) if isinstance(word, os.PathLike) else str(word)


def _kept(groups: list[Group], params: Mapping[str, Any]) -> list[Pattern]:
    return [pattern for group in groups if not group.names or group.applies(params) for pattern in group.patterns]


def _fingerprint(file: Path) -> str:
    if not os.path.isfile(file):
        return ""
    content = file.read_bytes()
    if file.suffix == ".py":  # without comments, docstrings and layout
        content = file_code(content)
    return hashlib.sha256(content).hexdigest()


@contextlib.contextmanager
def _scratch() -> Iterator[str]:
    folder = new_scratch()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _answer(line: str) -> float | dict[str, Any] | None:
    try:
        # Fortran writes 1.5D+03.
        return json.loads(line) if line.startswith("{") else float(re.sub(r"(?<=[\d.])[dD](?=[-+]?\d)", "e", line))
    except (ValueError, RecursionError):
        return None
