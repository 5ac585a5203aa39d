"""`miniclaw packages`."""

import click

from gateway.cli.running import run
from gateway.config.loading import load_settings
from gateway.operate.packages import build
from gateway.runtime import make_home


@click.command()
@click.argument("names", nargs=-1)
@click.option(
    "--fresh", is_flag=True, help="Start again from the usual libraries' newest releases."
)
def packages(names: tuple[str, ...], fresh: bool) -> None:
    """Install Python and the usual libraries for everyone's commands, and NAMES besides."""
    make_home(settings := load_settings())
    click.echo(run(build(settings, names, fresh=fresh)))
    if settings.sandbox == "docker":
        click.echo("The Docker sandbox does not use them. Put them in MINICLAW_DOCKER_IMAGE.")
