"""A command with placeholders, called like a function."""

import contextlib
import hashlib
import inspect
import itertools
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
from hone_ray.command.launch import Tails, launch
from hone_ray.command.measurements import number
from hone_ray.command.outputs import STDERR, STDOUT, Outputs, Reading
from hone_ray.command.pattern import BRACES, Group, Pattern, parse
from hone_ray.errors import EvaluationFailed, ProgramError
from hone_ray.executors.sweeper import new_scratch
from hone_ray.space import SearchSpace
from hone_ray.storage.code_hash import file_code

Word = str | os.PathLike[str]
_SCRIPTS = (".py", ".sh", ".r", ".jl", ".m", ".js", ".rb", ".pl", ".lua")
_FOLDERS = ("scratch", "trial.dir")  # the placeholders for an evaluation's own folders


class CommandObjective:
    r"""Runs a program, with no shell, and reads its `outputs` or else its last line: a number or a JSON object.

        CommandObjective(["./solver", "--width", "{width}"], outputs={"value": r"mass\s*=\s*(\S+)"})

    Placeholders name parameters, `scratch` (a private folder that lasts for one evaluation), `trial.dir` (one that is
    kept), `trial.id` or `trial.seed`. A parameter that is off drops its group: an inner list, an option with the value
    after it, or else the one argument. In a template it drops its line. It must not take another parameter's only
    placeholder along.

    Args:
        command: the program and its arguments.
        templates: for each file to write into the evaluation's folder, the path of its text with placeholders.
        cwd: where the program runs and the templates are; by default the current folder at this call. With "{scratch}"
            or "{trial.dir}" the program runs there, and it, its scripts and the templates are found from here.
        outputs: for each output, a regular expression whose group holds the number in standard output, or
            {"file": path, "pattern": expression}. The last match counts; with "all": True, a list of all, less the
            numbers in "measured" if that is given.
        delimiters: what stands round a placeholder in the templates, such as ("<%", "%>").
    """

    _identity_covers = "the command, a template, a pattern in outputs or a script"

    def __init__(
        self,
        command: Sequence[Word | Sequence[Word]],
        templates: Mapping[str, Word] | None = None,
        cwd: Word = ".",
        *,
        outputs: Mapping[str, str | re.Pattern[str] | Mapping[str, Any]] | None = None,
        delimiters: Sequence[str] = BRACES,
    ) -> None:
        self._delimiters = _pair(delimiters)
        self._runs_in = next((name for name in _FOLDERS if Path(cwd) == Path(f"{{{name}}}")), None)
        if not self._runs_in and any(f"{{{name}}}" in str(cwd) for name in OWN):
            raise ValueError(f"cwd is a folder, '{{scratch}}' or '{{trial.dir}}', not {str(cwd)!r:.80}.")
        self._cwd = os.path.abspath("." if self._runs_in else cwd)
        self._words = _grouped(command)
        self._arguments = [
            Group([self._argument(word) for word in words], f"the command's {' '.join(words)!r:.80}")
            for words in self._words
        ]
        self._templates = {name: self._template(name, path) for name, path in (templates or {}).items()}
        if len(set(map(Path, self._templates))) < len(self._templates):
            raise ValueError(f"Two of the templates {list(self._templates)} make the same file.")
        self._outputs = Outputs({} if outputs is None else outputs)
        self._groups = [group for groups in (self._arguments, *self._templates.values()) for group in groups]
        self._groups += [Group(parse([f"{{{self._runs_in}}}"]), "cwd")] if self._runs_in else []
        self._with_names = [group for group in self._groups if group.names]
        self._names = {name for group in self._with_names for name in group.names}
        told = {self._runs_in, *(name for group in self._arguments for name in group.names)}
        self._folders = [name for name in _FOLDERS if name in told and self._templates]  # each gets the templates
        # What the program must get whenever it is on. Without the folder it would get nothing of the templates.
        self._needed = self._names.difference(OWN).union(self._folders[:1])
        if self._templates and not self._folders:
            raise ValueError(
                f"The command must tell the program where its files are: '{{scratch}}/{min(self._templates)}'."
            )
        for file, path in self._outputs.paths.items():
            if unknown := [name for name, _ in path.fields if name not in self._names]:
                raise ValueError(f"The program cannot write {file}: the command does not give it {{{unknown[0]}}}.")
        self._of_trial = [name for name in OWN if name in self._names and name.startswith("trial.")]
        trial = [inspect.Parameter("trial", inspect.Parameter.KEYWORD_ONLY)] * bool(self._of_trial)
        self.__signature__ = inspect.Signature([*trial, inspect.Parameter("params", inspect.Parameter.VAR_KEYWORD)])

    @property
    def program(self) -> str:
        return self._words[0][0]

    def _argument(self, word: str) -> Pattern:
        """The command keeps its braces, and takes the templates' delimiters too."""
        if self._delimiters != BRACES and (pattern := parse([word], self._delimiters)[0]).fields:
            parts = (parse([part])[0].parts if isinstance(part, str) else [part] for part in pattern.parts)
            return Pattern([part for some in parts for part in some])
        return parse([word])[0]

    def _template(self, name: str, path: Word) -> list[Group]:
        if not Path(name).name or Path(name).is_absolute() or ".." in Path(name).parts:
            raise ValueError(f"A template makes a file inside the scratch folder, and {name!r} is not one.")
        file, source = Path(self._cwd, path), os.fspath(path)
        if file.exists() and not file.is_file():  # a device or a pipe may never end
            raise ValueError(f"The template {source!r} is not a regular file.")
        left, right = (b"\0{1,3}".join(re.escape(each.encode()) for each in side) for side in self._delimiters)
        if re.search(left + rb"\0{1,3}(?:[\w.:+ -]\0{1,3})+" + right, content := file.read_bytes()):
            raise ValueError(f"The template {source!r} is in UTF-16 or UTF-32. Save it as UTF-8.")
        lines = parse([os.fsdecode(line) for line in content.splitlines(keepends=True)], self._delimiters)
        return [
            Group([line], f"line {at} of the template {source!r}", self._delimiters) for at, line in enumerate(lines, 1)
        ]

    def check_space(self, space: SearchSpace) -> None:
        """Raise unless the program gets the value of each placeholder. A run calls this before its first evaluation."""
        check_placeholders(space, self._groups)
        check_dropped(space, self._with_names, self._needed)
        warn_of_unused(space, self._names)

    def check_outputs(self, needed: list[str], parallel: bool) -> None:
        """Raise unless each evaluation can measure what the run needs. A run calls this too."""
        self._outputs.check_names(needed)
        for file, path in self._outputs.paths.items():
            if parallel and not path.fields and (not self._runs_in or os.path.isabs(path.fill({}))):
                raise ValueError(
                    f"Evaluations that run at once would all write {file}. Give each its own folder, with "
                    "cwd='{scratch}' or a file in {scratch}, or set workers=1."
                )

    def identity(self) -> str:
        """What a resumed run must find unchanged: the command, its templates, patterns and scripts, a local program."""
        templates = {name: [line.patterns[0].parts for line in lines] for name, lines in self._templates.items()}
        scripts = [_fingerprint(Path(self._cwd, file)) for file in self._code_files()]
        return json.dumps([self._words, templates, scripts, *self._outputs.identity()])

    def _code_files(self) -> list[str]:
        """The command's scripts, and its program if that has a relative path."""
        scripts = [word for group in self._words for word in group if word.lower().endswith(_SCRIPTS)]
        return scripts + [self.program] * ("/" in self.program and not os.path.isabs(self.program))

    def __call__(self, /, **params: Any) -> float | dict[str, Any]:
        params.update({name: getattr(params["trial"], name.removeprefix("trial.")) for name in self._of_trial})
        with _scratch() if "scratch" in self._names else contextlib.nullcontext("") as scratch:
            params["scratch"] = scratch
            if "trial.dir" in self._names:
                params["trial.dir"] = os.path.abspath(params["trial.dir"])
            self._check_point(params)
            for folder, (name, lines) in itertools.product(self._folders, self._templates.items()):
                file = Path(params[folder], name)
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(os.fsencode("".join(pattern.fill(params) for pattern in _kept(lines, params))))
            arguments = [word for pattern in _kept(self._arguments, params) for word in pattern.arguments(params)]
            cwd = params[self._runs_in] if self._runs_in else self._cwd
            if self._runs_in:  # the program and its scripts have stayed behind, unless they are templates
                left = {word for word in self._code_files() if not Path(cwd, word).exists()}
                found = {word: str(path) for word in left if (path := Path(self._cwd, word)).is_file()}
                arguments = [found.get(word, word) for word in arguments]
            reading = Reading(self._outputs, cwd, params)
            tails, problem = launch(arguments, cwd, [reading.scanners.get(stream) for stream in (STDOUT, STDERR)])
            answer: Any = None
            if not problem:
                answer, problem = reading.finish() if self._outputs.names else _last_line(tails)
        error: type[Exception] = ProgramError
        if isinstance(answer, float) and not math.isfinite(answer):
            problem, error = f"printed {answer}", EvaluationFailed  # on purpose, so it is not taken for a bug
        if problem:
            raise error(f"{os.path.basename(arguments[0])} {problem}" + (tails.ends() or "."))
        return answer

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


def _pair(delimiters: Any) -> tuple[str, str]:
    match delimiters:
        case [str(left), str(right)] if all(re.fullmatch(r"\S+", each) for each in (left, right)):
            return left, right
    raise ValueError(f"delimiters are two strings without spaces, such as ['<%', '%>'], not {delimiters!r:.80}.")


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


def _last_line(tails: Tails) -> tuple[float | dict[str, Any] | None, str]:
    """The answer in it, or else what is wrong."""
    try:
        line = tails.last_line()
    except ValueError as error:
        return None, str(error)
    with contextlib.suppress(ValueError, RecursionError):
        if (answer := json.loads(line) if line.startswith("{") else number(line)) is not None:
            return answer, ""
    return None, f"printed {repr(line[-200:]) if line else 'nothing'} last, not a number or a JSON object"
