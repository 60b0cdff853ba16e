"""The `fedward` command. Commands import what they need when they run, so that --help is quick."""

import sys

import typer

from fedward.cli import consortium, poc, run, site
from fedward.core.errors import FedwardError

app = typer.Typer(
    help="Train one image classifier across hospitals while their images stay home.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(site.app, name="site", help="Prepare and check one hospital's data.", no_args_is_help=True)
app.add_typer(consortium.job_app, name="job", help="Build FLARE jobs.", no_args_is_help=True)
app.add_typer(poc.app, name="poc", help="Start and stop a FLARE POC on this machine.", no_args_is_help=True)
for command in (run.demo, run.run, run.generate, consortium.provision, consortium.submit):
    app.command()(command)


def main() -> None:
    try:
        app()
    except FedwardError as error:
        print(f"Error: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        sys.exit(error.exit_status)
    except OSError as error:
        print(f"Error: {error}. Check the path, its permissions and the free space.", file=sys.stderr)
        sys.exit(1)
