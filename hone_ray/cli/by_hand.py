"""The subcommands for experiments by hand."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np

from hone_ray.catalog import make_optimizer
from hone_ray.cli.common import FILE, in_folder_of, one_line
from hone_ray.optimizer import Optimizer
from hone_ray.results import summary
from hone_ray.session.options import required_outputs
from hone_ray.tables.error_context import about


@contextlib.contextmanager
def _opened(study: Path) -> Iterator[Optimizer]:
    from hone_ray.cli.study import read_study

    with one_line(), in_folder_of(study):
        with about(study):
            optimizer, options = make_optimizer(**read_study(Path(study.name), by_hand=True))
            if optimizer.method_class and optimizer.method_class.contextual:
                raise ValueError("a contextual method needs contexts, which only ask() in Python takes")
        with optimizer.checkpoint(options["checkpoint"], options.get("track")):
            yield optimizer


@click.command()
@click.argument("study", type=FILE)
@click.option("-n", type=click.IntRange(1, 10**6), default=1, help="How many experiments.  [default: 1]")
@click.option("-o", "--output", type=FILE, required=True, help="The spreadsheet to write, a name that ends in .csv.")
@click.option("--pending", is_flag=True, help="Write the experiments that are still out, in place of new ones.")
def ask(study: Path, n: int, output: Path, pending: bool) -> None:
    """Write the next experiments to a spreadsheet, with empty cells for their results."""
    from hone_ray.tables.worksheet import write_worksheet

    if output.suffix.lower() != ".csv":
        raise click.ClickException(f"The name {output.name!r} must end in .csv.")
    sheet = output.absolute()
    with _opened(study) as optimizer:
        if sheet.exists():
            _check_told(sheet, optimizer)
        sheet.parent.mkdir(parents=True, exist_ok=True)
        if optimizer._session:
            optimizer._ask_tell().take_requests()
        trials = optimizer.pending if pending else optimizer.ask(n)
        if not trials:
            raise ValueError("No experiment is out." if pending else f"There is nothing to ask: {_why_not(optimizer)}")
        table = optimizer.result().table
        outputs = [*table.space.limited_outputs, *required_outputs(table.space, optimizer.config)]
        write_worksheet(table, np.array([trial.id for trial in trials]), outputs, sheet)
    click.echo(f"Wrote {len(trials):,} to {output}. Fill in the results, and run: hone-ray tell {study} {output}")


def _why_not(optimizer: Optimizer) -> str:
    if optimizer.result().stop_reason == "threshold":
        return "the threshold is reached."
    if optimizer.pending:
        return f"tell the {len(optimizer.pending)} that are out, or raise the budget."
    return "raise the budget."


def _check_told(sheet: Path, optimizer: Optimizer) -> None:
    from hone_ray.session.by_sheet import changes

    try:
        found = changes(sheet, optimizer._ask_tell()) if optimizer._session else None
    except ValueError:
        found = None
    if found is None or found.rows or found.half_filled:
        raise ValueError(
            f"{sheet} exists, and holds something that the run lacks. Tell it first, or name another file."
        )


@click.command()
@click.argument("study", type=FILE)
@click.argument("sheet", type=FILE)
def tell(study: Path, sheet: Path) -> None:
    """Record the results in a spreadsheet from `ask`. Rows that are still blank stay pending."""
    from hone_ray.session.by_sheet import changes

    sheet = sheet.absolute()
    with _opened(study) as optimizer:
        by_hand = optimizer._ask_tell()
        told = changes(sheet, by_hand)
        by_hand.tell_all(told.rows)
        by_hand.take_requests()  # after the results, so that none is lost to a stop
        counts = {
            "result" if told.results == 1 else "results": told.results,
            "of them at a changed point" if told.moved == 1 else "of them at changed points": told.moved,
            "added": told.added,
            "corrected": told.corrected,
        }
        recorded = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count) or "nothing new"
        click.echo(f"Recorded {recorded}. Still pending: {len(optimizer.pending):,}.")
        waiting = [f"line {line}: it lacks some of its results, and stays pending" for line in told.half_filled]
        for note in [*told.notes, *waiting]:
            click.echo(f"  {note}")
        click.echo(summary.text(optimizer.result()))
