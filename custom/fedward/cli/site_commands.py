"""`fedward site`: what a hospital runs on its own data."""

import io
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedward.cli import officer_commands
from fedward.cli.options import SiteDir
from fedward.errors import InputError

if TYPE_CHECKING:
    from fedward.intake.check_summary import CheckSummary

app = typer.Typer()
PREVIEW_MARK = "fedward site preview"


@app.command()
def init(
    site_dir: SiteDir,
    data_dir: Annotated[Path, typer.Option("--from", help="The image export. It is only ever read.")],
    classes: Annotated[str, typer.Option(help="The study's classes, such as benign,malignant.")],
    labels: Annotated[
        str | None, typer.Option(metavar="TABLE", help="A CSV, TSV or XLSX table, or 'folders' to use none.")
    ] = None,
    image_column: Annotated[str | None, typer.Option(help="The column that names the image files.")] = None,
    label_column: Annotated[str | None, typer.Option(help="The column that holds the labels.")] = None,
    patient_column: Annotated[str | None, typer.Option(help="The column that holds the patient ids.")] = None,
    patient_pattern: Annotated[
        str | None,
        typer.Option(
            metavar="REGEX", help="Finds the patient id, as its first group, in a file's name or path."
        ),
    ] = None,
) -> None:
    """Write site.yaml for an export, then check it. What is left out is worked out from the export."""
    from fedward.intake.check import init_site

    init_site(
        site_dir,
        data_dir,
        classes=[name.strip() for name in classes.split(",")],
        labels=labels,
        image_column=image_column,
        label_column=label_column,
        patient_column=patient_column,
        patient_pattern=patient_pattern,
    )
    typer.echo(f"Settings: {site_dir / 'site.yaml'}")
    check(site_dir)


@app.command()
def check(site_dir: SiteDir) -> None:
    """Read new and changed files, find duplicates, split by patient, and write check.html and cohort.csv."""
    from fedward.cli.display import errors, progress_bars
    from fedward.intake.check import check_site
    from fedward.protocol.progress import Progress

    with progress_bars() as report:

        def show(done: int, total: int) -> None:
            reading = Progress(stage="Reading images", done=done, total=total)
            report(reading if done < total else Progress(stage="Looking for duplicates"))

        summary = check_site(site_dir, on_progress=show if errors.is_terminal else None)
    _print_summary(summary)
    typer.echo(f"Look through {site_dir / 'check.html'}. Every image has a row in {site_dir / 'cohort.csv'}.")


@app.command()
def preview(
    image: Annotated[Path, typer.Argument(help="A PNG, JPEG, BMP, TIFF or DICOM file.")],
    out: Annotated[Path, typer.Option(help="The PNG file to write.")],
) -> None:
    """Save an image as it is decoded and cropped, before resizing."""
    from PIL import Image, PngImagePlugin

    from fedward.intake.images.reader import read_image
    from fedward.storage.files import atomic_path, has_mark

    grey = read_image(image)
    if out.exists() and out.samefile(image):
        raise InputError(f"{out} is the image itself. Give another file with --out.")
    if out.exists() and not has_mark(out, PREVIEW_MARK.encode()):
        raise InputError(
            f"{out} is not an earlier preview, and would be replaced. Give another file with --out."
        )
    (info := PngImagePlugin.PngInfo()).add_text("Software", PREVIEW_MARK)
    if out.suffix.lower() != ".png":
        raise InputError(f"The preview is a PNG file. Give --out a name that ends in .png, not {out}.")
    try:
        with atomic_path(out) as scratch:
            Image.fromarray(grey).save(scratch, "PNG", pnginfo=info)
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror}. Give another file with --out.") from None
    typer.echo(f"Saved {out}, {grey.shape[1]} x {grey.shape[0]} pixels.")


@app.command()
def harmonise(
    site_dir: SiteDir, model_dir: Annotated[Path, typer.Argument(help="A harmonised model's folder.")]
) -> None:
    """Fit this hospital's translator for a model that was trained without it. Nothing leaves."""
    from fedward.harmonisation.joining import fit_own_translator

    translation, page = fit_own_translator(site_dir, model_dir)
    if translation.reason:
        typer.echo(f"This site keeps its own images: {translation.reason.explanation}.")
    if page.exists():
        typer.echo(f"Before and after: {page}")
    typer.echo(f"To predict, add --site {site_dir}")


for command in (officer_commands.screen, officer_commands.approve, officer_commands.ledger):
    app.command()(command)


def _print_summary(summary: "CheckSummary") -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a hospital's words may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    for role, choice in summary.choices.items():
        typer.echo(f"{role}: {choice}")
    rows = [["", *summary.counts["train"], "patients"]]
    rows += [
        [name, *map(str, [*counts.values(), summary.groups[name]])] for name, counts in summary.counts.items()
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    typer.echo()
    for name, *cells in rows:
        numbers = (cell.rjust(width + 2) for cell, width in zip(cells, widths[1:], strict=True))
        typer.echo(name.ljust(widths[0]) + "".join(numbers))
    typer.echo(f"Excluded: {summary.excluded}\n")
    for warning in summary.warnings:
        typer.echo(f"Warning: {warning}")
