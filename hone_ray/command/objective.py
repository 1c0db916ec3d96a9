"""A command with placeholders, called like a function."""

from __future__ import annotations

import contextlib
import hashlib
import inspect
import json
import logging
import math
import os
import re
import shutil
import signal
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hone_ray.command.launch import MAX_LINE, launch
from hone_ray.command.pattern import Pattern, parse, spell
from hone_ray.errors import EvaluationFailed, suggest
from hone_ray.executors.child import SCRATCH
from hone_ray.executors.sweeper import FOLDER
from hone_ray.run.source import script
from hone_ray.space import ChoiceParameter, RangeParameter, SearchSpace

log = logging.getLogger("hone_ray")
Word = str | os.PathLike[str]
_OWN = ("scratch", "trial.id", "trial.seed")
_SCRIPTS = (".py", ".sh", ".r", ".jl", ".m", ".js", ".rb", ".pl", ".lua")


class CommandObjective:
    """Runs a program, with no shell, and takes the last line of its output: a number or a JSON object.

        CommandObjective(["./solver", "--width", "{width}", "--out", "{scratch}/mesh"])

    Placeholders name parameters, `scratch` (a private folder that lasts for one evaluation), `trial.id` or
    `trial.seed`. A parameter that is off drops its group: an inner list, an option with the value after it, or else
    the one argument. In a template it drops its line.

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
        self._groups = [[parse([word])[0] for word in group] for group in self._words]
        self._templates = {name: self._template(name, path) for name, path in (templates or {}).items()}
        patterns = [pattern for group in (*self._groups, *self._templates.values()) for pattern in group]
        self._fields = list(dict.fromkeys(field for pattern in patterns for field in pattern.fields))
        self._texts = ["".join(part for part in each.parts if isinstance(part, str)) for each in patterns]
        self._names = {name for name, _ in self._fields}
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

    def _template(self, name: str, path: Word) -> list[Pattern]:
        if not Path(name).name or Path(name).is_absolute() or ".." in Path(name).parts:
            raise ValueError(f"A template makes a file inside the scratch folder, and {name!r} is not one.")
        return parse([os.fsdecode(line) for line in Path(self._cwd, path).read_bytes().splitlines(keepends=True)])

    def check_space(self, space: SearchSpace) -> None:
        """Raise unless every placeholder can be filled. A run calls this before its first evaluation."""
        for name in self._names.intersection(_OWN):
            if (taken := name.partition(".")[0]) in space.names:
                raise ValueError(f"{{{name}}} has a meaning of its own in a command: rename the parameter {taken!r}.")
        for name, spec in self._fields:
            if name not in space.columns and name not in _OWN:
                raise ValueError(
                    f"The command's placeholder {{{name}}} is not a parameter. {suggest(name, [*space.names, *_OWN])} "
                    f"For plain braces, write {{{{{name}}}}}."
                )
            for value in _examples(space[name]) if name in space.columns else ["" if name == "scratch" else 0]:
                try:
                    spell(value, spec)
                except (TypeError, ValueError) as error:
                    raise ValueError(f"The placeholder {{{name}:{spec}}} cannot show {value!r}: {error}.") from None
        for name in space.names:
            if not parse([f"{{{name}}}"])[0].fields and any(f"{{{name}}}" in text for text in self._texts):
                raise ValueError(f"A placeholder's name holds only letters, digits and _ . -: rename {name!r}.")
        used = self._names.union(*(test.names for test in space.tests.values()))
        if unused := [each.name for each in space if each.width and each.name not in used]:
            log.warning("The command has no placeholder for %s, so the program never sees it.", ", ".join(unused))

    def identity(self) -> str:
        """What a resumed run must find unchanged: the command, its templates, its scripts and a local program."""
        words = [word for group in self._words for word in group]
        files = [word for word in words if word.lower().endswith(_SCRIPTS)]
        files += [words[0]] if "/" in words[0] and not os.path.isabs(words[0]) else []
        templates = {name: [line.parts for line in lines] for name, lines in self._templates.items()}
        return json.dumps([self._words, templates, [_fingerprint(Path(self._cwd, file)) for file in files]])

    def __call__(self, /, **params: Any) -> float | dict[str, Any]:
        if self._takes_trial:
            params.update({"trial.id": params["trial"].id, "trial.seed": params["trial"].seed})
        with _scratch() if "scratch" in self._names else contextlib.nullcontext("") as scratch:
            params["scratch"] = scratch
            for name, lines in self._templates.items():
                file = Path(scratch, name)
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(os.fsencode("".join(line.fill(params) for line in lines if line.applies(params))))
            groups = (group for group in self._groups if all(pattern.applies(params) for pattern in group))
            arguments = [word for group in groups for pattern in group for word in pattern.arguments(params)]
            status, out, err = launch(arguments, self._cwd)
        last = out.rstrip().replace(b"\r", b"\n").rpartition(b"\n")[2]
        error: type[Exception] = ChildProcessError
        if status:
            problem = f"exited with status {status}" if status > 0 else f"was killed ({signal.strsignal(-status)})"
        elif len(out) == MAX_LINE and out.startswith(last):
            problem = f"printed a last line of more than {MAX_LINE:,} bytes"
        elif (answer := _answer(line := last.decode(errors="replace").strip())) is None:
            problem = f"printed {repr(line[-200:]) if line else 'nothing'} last, not a number or a JSON object"
        elif isinstance(answer, float) and not math.isfinite(answer):
            problem, error = f"printed {answer}", EvaluationFailed  # on purpose, so it is not taken for a bug
        else:
            return answer
        said = err.decode(errors="replace").strip()
        raise error(f"{os.path.basename(arguments[0])} {problem}" + (f":\n{said}" if said else "."))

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


def _examples(parameter: Any) -> list[Any]:
    if isinstance(parameter, RangeParameter):
        return [parameter.minimum]
    return parameter.choices if isinstance(parameter, ChoiceParameter) else [parameter.value]


def _fingerprint(file: Path) -> str:
    if not os.path.isfile(file):
        return ""
    content = file.read_bytes()
    if file.suffix == ".py":  # without comments, docstrings and layout
        with contextlib.suppress(SyntaxError, ValueError):
            content = script(content).encode()
    return hashlib.sha256(content).hexdigest()


@contextlib.contextmanager
def _scratch() -> Iterator[str]:
    # A killed worker cannot clean up, so its executor names a folder and removes that.
    if parent := FOLDER.get() or os.environ.get(SCRATCH):
        os.makedirs(parent, 0o700, exist_ok=True)
    folder = tempfile.mkdtemp(prefix="hone-ray-", dir=parent)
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
