"""`fedward poc`: a standing FLARE POC, to try the admin console and `fedward submit` on one machine."""

from pathlib import Path
from typing import Annotated

import typer

from fedward.cli.options import parse_sites

app = typer.Typer()

Workspace = Annotated[
    Path, typer.Option(help="The POC runs in its folder 'run', from its project.yml if any.")
]
DEFAULT_WORKSPACE = Path("poc_workspace")


@app.command()
def up(
    workspace: Workspace = DEFAULT_WORKSPACE,
    site: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=DIR", help="A site or data folder. The default is hospitals of phantoms."),
    ] = None,
    study: Annotated[
        str, typer.Option(help="The study whose classes the data folders hold.")
    ] = "breast-ultrasound",
) -> None:
    """Start a server and its sites on this machine's loopback."""
    from fedward.cli.display import progress_bars, tell
    from fedward.experiments.standing_poc import start
    from fedward.storage.model_folder import open_study

    with progress_bars() as report:
        admin_kit = start(
            workspace.resolve(), parse_sites(site or []), open_study(study), report=report, tell=tell
        )
    typer.echo(
        f"The POC is up{'' if site else ', with phantoms as its data'}. Admin kit: {admin_kit}\n"
        f"  Console: {admin_kit / 'startup' / 'fl_admin.sh'}  (user {admin_kit.name})\n"
        f"  Or: fedward submit {study} --admin-kit {admin_kit} --out run"
    )


@app.command()
def down(workspace: Workspace = DEFAULT_WORKSPACE) -> None:
    """Stop the POC. Its studies are kept, and resume when they are submitted again."""
    from fedward.flare.poc import poc_down, poc_is_up

    was_up = poc_is_up(workspace.resolve() / "run")
    poc_down(workspace.resolve() / "run")
    typer.echo("The POC is down." if was_up else f"No POC was running in {workspace}.")
