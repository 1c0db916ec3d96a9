"""The subcommand that serves the dashboard."""

import click

from hone_ray.cli.common import RUN, Run, one_line
from hone_ray.dashboard.launch import Listener


@click.command()
@RUN
@click.option("--port", type=int, default=0, help="The port on this host's loopback.  [default: any that is free]")
def dashboard(run: Run, port: int) -> None:
    """Serve a live page about a run, and print its URL. Ctrl+C ends it."""
    from hone_ray.dashboard.follower import Follower

    with one_line():
        listener, follower = Listener.open(port), Follower(run)
    with listener.socket:
        with one_line():
            follower.read()
        click.echo(listener.url)
        from hone_ray.dashboard.server import answer  # while the browser starts

        answer(follower, listener)
