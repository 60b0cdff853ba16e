"""Commands that set methods side by side."""

from pathlib import Path
from typing import Annotated

import typer

from fedward.cli.options import Changes, Study, Transport, Via, parse_sites
from fedward.errors import InputError


def compare(
    study: Study,
    out: Annotated[Path, typer.Option(help="The folder for the runs, the tables and the report.")],
    site: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=DIR", help="Repeatable. With --admin-kit, only the NAME."),
    ] = None,
    arms: Annotated[
        list[str] | None, typer.Option(help="Such as alone,fedavg. The default is the paper's arms.")
    ] = None,
    folds: Annotated[int, typer.Option(min=1, max=3)] = 3,
    seeds: Annotated[int, typer.Option(min=1, max=100)] = 1,
    label_fractions: Annotated[str, typer.Option(help="Such as 0.05,0.2,0.8: run every arm at each.")] = "",
    via: Via = Transport.local,
    admin_kit: Annotated[Path | None, typer.Option(help="Run on a deployed federation instead.")] = None,
    wait: Annotated[float, typer.Option(min=1, help="Seconds to wait for a lost server or quorum.")] = 3600,
    changes: Changes = None,
) -> None:
    """Compare ways to train on identical splits. The same command resumes it."""
    from fedward.cli.display import print_comparison, progress_bars, tell
    from fedward.storage.model_folder import open_study

    config = open_study(study, changes or ())
    try:
        fractions = [
            float(w[:-1]) / 100 if w[-1] == "%" else float(w)
            for w in label_fractions.replace(",", " ").split()
        ]
    except ValueError:
        raise InputError(
            f"Cannot read --label-fractions {label_fractions}. Write it as in 0.05,0.2,0.8."
        ) from None
    if not (site or admin_kit):
        raise InputError("Give each site with --site NAME=DIR, or a federation with --admin-kit.")
    from fedward.experiments.compare import Grid, compare_here, compare_remotely

    grid = Grid(arms or (), folds, seeds, fractions)
    with progress_bars() as report:
        if admin_kit:
            compare_remotely(config, site or (), grid, out, admin_kit=admin_kit, wait=wait, report=report)
        else:
            compare_here(config, parse_sites(site or []), grid, out, via=via, report=report, tell=tell)
    print_comparison(out)


def divide(
    data_dir: Annotated[
        Path, typer.Argument(exists=True, file_okay=False, help="A data folder or a site folder.")
    ],
    classes: Annotated[str, typer.Option(help="Such as normal,pneumonia.")],
    sites: Annotated[int, typer.Option(min=2, max=8, help="How many.")],
    out: Annotated[Path, typer.Option(help="Gets an export for each site.")],
    images: Annotated[
        int | None, typer.Option(min=1, help="Use only about this many, over all sites.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Divide one data set by patient into simulated sites, each with a simulated scanner's style."""
    from fedward.cli.display import progress_bars, tell
    from fedward.experiments.divide import divide as divide_data

    names = [name.strip() for name in classes.split(",")]
    with progress_bars() as report:
        folders = divide_data(
            data_dir, names, out, site_count=sites, image_count=images, seed=seed, report=report, tell=tell
        )
    typer.echo("These sites are simulated, and every report on them will say so. To use them:")
    typer.echo("  " + " ".join(f"--site {name}={folder}" for name, folder in folders.items()))
