"""The `fedward` command. Commands import what they need when they run, so that --help is quick."""

import sys

import typer

from fedward.cli import site
from fedward.core.errors import FedwardError

app = typer.Typer(
    help="Train one image classifier across hospitals while their images stay home.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(site.app, name="site", help="Prepare and check one hospital's data.", no_args_is_help=True)


def main() -> None:
    try:
        app()
    except FedwardError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
