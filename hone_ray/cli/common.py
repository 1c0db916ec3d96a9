"""What the subcommands share: their arguments, and how they fail."""

import ast
import contextlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

import click

from hone_ray.errors import CheckpointError, ObjectiveError
from hone_ray.results import summary
from hone_ray.storage.bucket.urls import is_url
from hone_ray.tables.error_context import about

Run = Path | str  # a URL is a string
FILE = click.Path(dir_okay=False, path_type=Path)


@contextlib.contextmanager
def one_line(start: str = "") -> Iterator[None]:
    """Bad input ends the command with status 1 and no traceback."""
    try:
        yield
    except RuntimeError as error:  # such as ObjectiveError, which holds the objective's traceback
        raise click.ClickException("\n".join(_harmless(line) for line in str(error).splitlines())) from None
    except BrokenPipeError:
        raise
    except OSError as error:
        raise click.ClickException(f"{error.filename}: {error.strerror}" if error.filename else str(error)) from None
    except (ValueError, TypeError) as error:
        raise click.ClickException(start + summary.plain(str(error), 2000)) from None


@contextlib.contextmanager
def in_folder_of(study: Path) -> Iterator[None]:
    """Within it, paths start at the study's folder, and a refused resume gives its advice in a study's terms."""
    with contextlib.chdir(study.parent):
        try:
            yield
        except (CheckpointError, ObjectiveError) as error:
            advice = str(error).replace("pass keep_results=True", "pass --keep-results")
            raise type(error)(re.sub(r"(history|related)=(?:Result\.load\(|\[)(.+)[])]", _as_key, advice)) from None


def _as_key(call: re.Match[str]) -> str:
    path = ast.literal_eval(call[2]).removeprefix(os.getcwd() + os.sep)
    return f"{call[1]} = {json.dumps([path] if call[1] == 'related' else path, ensure_ascii=False)} in the study"


def _harmless(line: str) -> str:
    return " " * (len(line) - len(line.lstrip())) + summary.plain(line, 2000)


def _stored(context: click.Context, argument: click.Parameter, given: str) -> Run:
    """A study file stands for its checkpoint."""
    if is_url(given):
        return given
    path = click.Path(exists=True, path_type=Path).convert(given, argument, context)
    assert isinstance(path, Path)
    if path.is_dir() and not _holds_run(path) and (inside := sorted(filter(_holds_run, path.glob("*/")))):
        runs = ", ".join(summary.plain(str(each), 200) for each in inside[:10]) + ", ..." * (len(inside) > 10)
        raise click.ClickException(f"{given} holds no run itself. Name one of those inside it: {runs}")
    if path.suffix.lower() != ".toml":
        return path.resolve()
    from hone_ray.cli.study import checkpoint_of

    with one_line(), about(path):
        return stored if isinstance(stored := checkpoint_of(path), str) else stored.resolve()


def _holds_run(folder: Path) -> bool:
    return any(folder.glob("journal*"))


RUN = click.argument("run", callback=_stored)
