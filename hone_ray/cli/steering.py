"""The subcommands that steer a run."""

from typing import Any

import click

from hone_ray.cli.common import RUN, Run, one_line
from hone_ray.core.table import PENDING
from hone_ray.results import summary
from hone_ray.space import RangeParameter, SearchSpace
from hone_ray.steering import Steering, steer


@click.command()
@RUN
@click.argument("values", nargs=-1, required=True, metavar="NAME=VALUE...")
def add(run: Run, values: tuple[str, ...]) -> None:
    """Have a point evaluated next. Parameters that are left out take the best point's values."""
    with one_line():
        steering = steer(run)
        view = steering.view()
        space, table = view.search_space, view.table
        params = steering.add(_point(values, space))
    shown = " ".join(f"{summary.plain(name)}={summary.shown(value)}" for name, value in params.items())
    known = [id for id in table.rows_at(space.encode(params)).tolist() if table.status[id] != PENDING]
    if known and not view.study.averages:
        click.echo(f"{shown} has been evaluated already, as row {known[0]}.")
    else:
        click.echo(f"Added {shown}. {_when(steering)} It counts toward the budget, and waits if that has no room.")


@click.command()
@RUN
@click.argument("id", type=int, required=False)
def stop(run: Run, id: int | None) -> None:
    """Stop one evaluation, which leaves a pruned row. With no ID, end the present driver; the run can resume."""
    with one_line():
        steering = steer(run)
        steering.stop(id)
        if id is not None:
            click.echo(f"Evaluation {id} is to stop. {_when(steering)}")
        else:
            click.echo("The driver is asked to stop." if steering.is_running else "No driver is running.")


def _when(steering: Steering) -> str:
    if steering.view().is_by_hand:
        return "The next ask or tell takes that."
    return "The driver takes that now." if steering.is_running else "No driver is running, so the next one takes that."


def _point(values: tuple[str, ...], space: SearchSpace) -> dict[str, Any]:
    point: dict[str, Any] = {}
    for pair in values:
        name, equals, text = (part.strip() for part in pair.partition("="))
        if not (equals and name and text):
            raise ValueError(f"Write each value as NAME=VALUE, with no spaces round the sign, not as {pair!r:.80}.")
        if name in point:
            raise ValueError(f"{name!r} is given twice.")
        space.check_names({name: text})
        point[name] = _value(text, space, name)
    return point


def _value(text: str, space: SearchSpace, name: str) -> Any:
    """As a table's cell is read. What is no value of the parameter is left for the space to refuse."""
    from hone_ray.tables.spelling import literal

    if isinstance(space[name], RangeParameter):
        return literal(text)
    import pandas as pd

    from hone_ray.tables.values import to_columns

    columns = to_columns(space[name], pd.Series([text], dtype=object), None)
    return literal(text) if pd.isna(columns).any() else space[name].to_values(columns)[0]
