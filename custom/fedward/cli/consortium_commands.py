"""Commands for whoever runs the consortium: kits, jobs and submissions."""

from pathlib import Path
from typing import Annotated

import typer

from fedward.cli.options import Changes, ShipCode, SiteNames, Study
from fedward.cli.site_commands import check as check_site

job_app = typer.Typer()

AdminKit = Annotated[Path, typer.Option(help="The admin's kit folder.")]


def provision(
    project: Annotated[Path, typer.Argument(help="A FLARE project file, such as app_configs/project.yml.")],
    out: Annotated[Path, typer.Option(help="The folder for the kits. Keep it, and keep it secret.")],
) -> None:
    """Make a kit for the server, each admin and each hospital, with fedward's policy in place."""
    from fedward.flare.provision import AUTHORITY
    from fedward.flare.provision import provision as make_kits

    roles = {"server": "server", "admin": "admin", "client": "hospital"}
    for kit in make_kits(project, out):
        typer.echo(f"{roles[kit.role]:8}  {kit.folder}  (certificates expire on {kit.expires:%Y-%m-%d})")
    typer.echo(
        "Each kit holds a private key: hand it to its owner alone.\n"
        f"{out / AUTHORITY} holds the root key: keep it, and give it to nobody.\n"
        f"To add a hospital later, list it in {project} and run this command again. Then hand out the new kit,\n"
        "and copy local/fedward.yaml from the server's and the admins' kits to where those are in use."
    )


def upgrade(
    kit: Annotated[Path, typer.Argument(help="The kit of a server, a hospital or an admin.")],
) -> None:
    """Bring a kit from an earlier release up to date, and check a hospital's export again."""
    from fedward.config.site_settings import SITE_FILE
    from fedward.flare.provision import upgrade_kit

    folders = upgrade_kit(kit)
    typer.echo(f"{kit} is up to date. If it is running, stop it and start it again.")
    for folder in folders:
        if (folder / SITE_FILE).exists():
            check_site(folder)


@job_app.command()
def build(
    study: Study,
    out: Annotated[Path, typer.Option(help="The job folder to write.")],
    site: SiteNames = None,
    ship_code: ShipCode = False,
    changes: Changes = None,
) -> None:
    """Write a study as a FLARE job, for `submit_job` in the admin console or `nvflare job submit`."""
    from fedward.flare.job import build_job
    from fedward.storage.model_folder import open_study

    build_job(open_study(study, changes or ()), out, sites=site or (), ship_code=ship_code)
    typer.echo(f"In the admin console: submit_job {out.absolute()}")


def submit(
    study: Study,
    admin_kit: AdminKit,
    out: Annotated[Path, typer.Option(help="The folder for the results and the model.")],
    site: SiteNames = None,
    wait: Annotated[float, typer.Option(min=1, help="Seconds to wait for a lost server or quorum.")] = 3600,
    ship_code: ShipCode = False,
    changes: Changes = None,
) -> None:
    """Submit a study, follow it through any faults, and download it. The same command resumes it."""
    from fedward.cli.display import print_results, progress_bars
    from fedward.flare.job import check_site_names
    from fedward.flare.submit import Submission
    from fedward.storage.model_folder import open_study

    config = open_study(study, changes or ())
    check_site_names(site or ())
    try:
        with progress_bars() as report:
            Submission(config, admin_kit, out, report, site or (), wait, ship_code).run()
    except KeyboardInterrupt:
        typer.echo("The job goes on at the server. Run the same command to follow it again.", err=True)
        raise
    print_results(out)


def status(admin_kit: AdminKit) -> None:
    """Say who is connected and ready, who has yet to approve, how far a study is, and which certificates end soon."""
    from tabulate import tabulate

    from fedward.flare import overview

    found = overview.survey(admin_kit)
    header = ("Site", "Connected", "Release", "Ready")
    typer.echo(tabulate(overview.site_rows(found), header, tablefmt="plain", disable_numparse=True))
    studies = [line for view in found.studies for line in overview.study_lines(view, found)]
    for lines in (overview.advice(found), studies or ["No study has been submitted."]):
        if lines:
            typer.echo("\n" + "\n".join(lines))
