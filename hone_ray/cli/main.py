"""The subcommands. Each imports what it alone needs, so that `status` starts fast."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

import click

from hone_ray import __version__, optimize
from hone_ray.cli.by_hand import ask, tell
from hone_ray.cli.common import FILE, RUN, Run, in_folder_of, one_line
from hone_ray.cli.steering import add, stop
from hone_ray.core.table import PENDING
from hone_ray.dashboard.follower import Follower
from hone_ray.dashboard.launch import Listener
from hone_ray.results import summary
from hone_ray.results.result import Result
from hone_ray.storage.bucket.urls import shown
from hone_ray.storage.checkpoint import snapshot_name
from hone_ray.storage.places import locate
from hone_ray.tables.error_context import about


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Tune any program, and look at runs. RUN is a checkpoint's folder or URL, its study, or a saved result."""


for command in add, stop, ask, tell:
    main.add_command(command)


@main.command("run")
@click.argument("study", type=FILE)
@click.option("--workers", type=int, help="How many evaluations run at once.")
@click.option("--executor", help="inline, processes or ray.")
@click.option("--max-evaluations", type=int, help="The budget, as a total over all resumes.")
@click.option("--keep-results", is_flag=True, help="Resume although the program has changed.")
def run_study(study: Path, **overrides: Any) -> None:
    """Start or resume the study in a TOML file. Options replace the file's keys."""
    from hone_ray.cli.study import read_study

    given = {key: value for key, value in overrides.items() if value is not None and value is not False}
    with one_line(), in_folder_of(study), about(study):
        arguments = read_study(Path(study.name), **given)
    with one_line(f"{study}: "), in_folder_of(study):
        result = optimize(**arguments)
    click.echo(summary.text(result))
    if result.stop_reason == "interrupted":
        sys.exit(130)
    if not summary.has_best(result):
        sys.exit(3)


@main.command()
@RUN
@click.option("--watch", is_flag=True, help="Show it again as it changes, until the run ends.")
@click.option("--interval", type=click.FloatRange(0.1, 86400), default=2.0, help="Seconds between looks.  [default: 2]")
def status(run: Run, watch: bool, interval: float) -> None:
    """Print the summary of a run."""
    follower, last, redraw = Follower(run), None, watch and sys.stdout.isatty()
    with one_line(), contextlib.suppress(KeyboardInterrupt):
        while True:
            follower.read()
            result, now = follower.result, (follower.changes, follower.is_live)
            if redraw:
                click.clear()
            if redraw or now != last:
                click.echo(summary.text(result, running=follower.is_live))
                if result.stop_reason in (None, "interrupted"):
                    click.echo(_under_way(follower))
            if not watch or result.stop_reason:
                return
            last = now
            time.sleep(interval)


def _under_way(run: Follower) -> str:
    result, driver, pace, shares = run.result, run.driver, run.pace, []
    if pace.budget:
        shares.append(f"{result.evaluations:,} of {summary.counted(pace.budget, 'evaluation')}")
    if pace.max_time:
        shares.append(f"{summary.span(result.elapsed)} of {summary.span(pace.max_time)}")
    if run.is_live and not result.is_by_hand and (left := pace.time_left(result, result.elapsed)):
        shares.append(left)
    done = f": {', '.join(shares)}" if shares else ""
    if driver is None:
        return f"Saved in mid-run{done}."
    if result.stop_reason:
        return f"Interrupted{done}. Run it again to resume."
    who = f" {summary.plain(driver.name)}" if driver.name else ""
    if driver.alive:
        return f"Running{done}. Its driver{who} is alive."
    if result.is_by_hand:
        out = int((result.table.having(PENDING) < result.notes["asked"]).sum())
        return f"By hand{done}. Asked for and not told: {out:,}."
    ago = summary.span(round(driver.silence))
    return f"Not running{done}. Its driver{who} is dead, and was last seen {ago} ago. Run it again to resume."


@main.command()
@RUN
@click.option("--port", type=int, default=0, help="The port on this host's loopback.  [default: any that is free]")
def dashboard(run: Run, port: int) -> None:
    """Serve a live page about a run, and print its URL. Ctrl+C ends it."""
    with one_line():
        listener, follower = Listener.open(port), Follower(run)
    with listener.socket:
        with one_line():
            follower.read()
        click.echo(listener.url)
        from hone_ray.dashboard.server import answer  # while the browser starts

        answer(follower, listener)


@main.command()
@RUN
@click.argument("id")
def logs(run: Run, id: str) -> None:
    """Print what one evaluation has printed and logged. ID is a number, or "best"."""
    if id != "best" and not id.isdecimal():
        raise click.BadParameter(f"give a number or 'best', not {id!r:.80}.", param_hint="ID")
    with one_line():
        result = Result.load(run)
        if (row := result.best_id if id == "best" else int(id)) is None:
            raise ValueError("The run has no best row.")
        click.echo(result.log(row), nl=False)


@main.command("export")
@RUN
@click.option("-o", "--output", type=FILE, required=True, help="A name that ends in .csv, .json or .parquet.")
def export_run(run: Run, output: Path) -> None:
    """Write a run's rows as a table."""
    from hone_ray.tables.export import WRITERS, export

    with one_line():
        export(_load_for(run, output, WRITERS), output)


@main.command()
@RUN
@click.option("-o", "--output", type=FILE, default="report.html", show_default=True, help="The page to write.")
def report(run: Run, output: Path) -> None:
    """Write one self-contained page about a run."""
    from hone_ray.results.report import page

    with one_line():
        result = _load_for(run, output, [".html", ".htm"])
        output.write_text(page(result, Path(shown(run)).resolve().name), encoding="utf-8", errors="replace")


def _load_for(run: Run, output: Path, suffixes: Collection[str]) -> Result:
    """The run, once it is clear that `output` can be written without harm to it or to a study."""
    if output.suffix.lower() not in suffixes:
        raise ValueError(f"The name {output.name!r} must end in {' or '.join(suffixes)}.")
    result = Result.load(run)
    store, file = locate(run)
    if output.resolve() == store.path / (file or snapshot_name(store)):
        raise ValueError(f"{output} is part of the run itself. Choose another name.")
    output.parent.mkdir(parents=True, exist_ok=True)
    return result
