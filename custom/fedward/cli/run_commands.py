"""Commands for one machine that holds all the data."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedward.cli.options import Changes, SiteFolders, Study, Transport, Via, parse_sites

if TYPE_CHECKING:
    from fedward.config.study import StudyConfig


Out = Annotated[Path, typer.Option(help="The folder for results, model, checkpoints and logs.")]


def run(
    study: Study, site: SiteFolders, out: Out, via: Via = Transport.simulator, changes: Changes = None
) -> None:
    """Run a study on this machine. The same command resumes it, or finds it done."""
    from fedward.storage.model_folder import open_study

    _run(open_study(study, changes or ()), parse_sites(site), out, via)


def demo(out: Out = Path("demo"), via: Via = Transport.simulator, changes: Changes = None) -> None:
    """Run the main job on three generated hospitals of ultrasound phantoms. It needs no data."""
    from fedward.experiments.demo import demo_study, phantom_hospitals

    typer.echo(
        "These three hospitals hold phantoms: drawn images of no patient. Their scores mean nothing clinically."
    )
    _run(demo_study(changes or ()), phantom_hospitals(out / "phantoms"), out, via)


def generate(
    study: Study,
    site: SiteFolders,
    out: Annotated[Path, typer.Option(help="The samples go in its folder 'pool'.")],
    changes: Changes = None,
) -> None:
    """Train the study's generator on one or more folders together, and sample a pool."""
    from fedward.cli.display import progress_bars, tell
    from fedward.storage.model_folder import open_study

    config, sites = open_study(study, changes or ()), parse_sites(site)
    from fedward.experiments.generate import generate_pool

    with progress_bars() as report:
        kept, generated = generate_pool(config, sites, out, report=report, tell=tell)
    typer.echo(f"{kept} of {generated} images passed screening. To train with them:")
    typer.echo(f"  --set synthetic.source=folder --set synthetic.folder={out / 'pool'}")


def _run(study: StudyConfig, sites: dict[str, Path], out: Path, via: Transport) -> None:
    from fedward.cli.display import print_results, progress_bars, tell
    from fedward.experiments.run import run as run_study

    with progress_bars() as report:
        run_study(study, sites, out, via=via, report=report, tell=tell)
    print_results(out)
