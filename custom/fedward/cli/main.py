"""The `fedward` command. Commands import what they need when they run, so that --help is quick."""

import sys
from typing import Annotated

import typer

from fedward import __version__
from fedward.cli import (
    comparison_commands,
    consortium_commands,
    model_commands,
    phantom_commands,
    poc_commands,
    run_commands,
    site_commands,
)
from fedward.errors import FedwardError
from fedward.runtime import keep_freed_memory

app = typer.Typer(
    help="Train one image classifier across hospitals while their images stay home.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(
    site_commands.app,
    name="site",
    help="Prepare one hospital's data, and control what leaves.",
    no_args_is_help=True,
)
app.add_typer(consortium_commands.job_app, name="job", help="Build FLARE jobs.", no_args_is_help=True)
app.add_typer(
    poc_commands.app, name="poc", help="Start and stop a FLARE POC on this machine.", no_args_is_help=True
)
_COMMANDS = (
    run_commands.demo,
    run_commands.run,
    comparison_commands.compare,
    model_commands.report,
    model_commands.predict,
    model_commands.export,
    run_commands.generate,
    phantom_commands.phantoms,
)
for command in (
    *_COMMANDS,
    comparison_commands.divide,
    consortium_commands.provision,
    consortium_commands.upgrade,
    consortium_commands.submit,
    consortium_commands.status,
):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"fedward {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the release.")
    ] = False,
) -> None:
    pass


def main() -> None:
    keep_freed_memory()
    try:
        app()
    except FedwardError as error:
        print(f"Error: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        sys.exit(error.exit_status)
    except OSError as error:
        print(f"Error: {error}. Check the path, its permissions and the free space.", file=sys.stderr)
        sys.exit(1)
