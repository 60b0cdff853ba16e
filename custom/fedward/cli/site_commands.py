"""`fedward site`: what a hospital runs on its own data."""

import io
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedward.cli import model_commands, officer_commands
from fedward.cli.options import SiteDir
from fedward.errors import InputError

if TYPE_CHECKING:
    from fedward.intake.check_summary import CheckSummary

app = typer.Typer()
PREVIEW_MARK = "fedward site preview"


def _table_option(help: str, *names: str, metavar: str = "COLUMN") -> Any:
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel="The label table")


def _image_option(help: str, *names: str, metavar: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel="The images")


@app.command()
def init(
    site_dir: SiteDir,
    data_dir: Annotated[Path, typer.Option("--from", help="The image export. It is only ever read.")],
    classes: Annotated[str, typer.Option(help="The study's classes, such as benign,malignant.")],
    labels: Annotated[
        list[str] | None,
        _table_option("A CSV, TSV or XLSX table, or 'folders' to use none. Repeatable.", metavar="TABLE"),
    ] = None,
    sheet: Annotated[str | None, _table_option("The workbook's sheet.", metavar="NAME")] = None,
    encoding: Annotated[
        str | None, _table_option("A text table's encoding, such as cp1252.", metavar="NAME")
    ] = None,
    label_column: Annotated[str | None, _table_option("It holds the labels.")] = None,
    label_map: Annotated[
        list[str] | None, _table_option("Your word for a class. Repeatable.", metavar="WORD=CLASS")
    ] = None,
    image_column: Annotated[str | None, _table_option("It names the image files.")] = None,
    exam_column: Annotated[
        str | None, _table_option("It holds accession numbers, study UIDs or folders.")
    ] = None,
    patient_column: Annotated[str | None, _table_option("It holds the patient ids.")] = None,
    side_column: Annotated[str | None, _table_option("It says left or right.")] = None,
    date_column: Annotated[str | None, _table_option("It dates the exam or the biopsy.")] = None,
    date_order: Annotated[str | None, _table_option("How to read 01/02/2025.", metavar="dmy|mdy")] = None,
    max_days: Annotated[
        int | None, _table_option("How long after its exam a row may be dated.", metavar="DAYS")
    ] = None,
    where: Annotated[
        list[str] | None,
        _table_option(
            "Use only these rows. A DICOM keyword may be the column. Repeatable.", metavar="COLUMN=VALUE"
        ),
    ] = None,
    subgroups: Annotated[
        list[str] | None,
        _table_option("A column or DICOM keyword to report figures by. Repeatable.", "--subgroup"),
    ] = None,
    subgroup_columns: Annotated[
        list[str] | None,
        _table_option(
            "Where a subgroup that a study declares is found. Repeatable.",
            "--subgroup-column",
            metavar="NAME=COLUMN",
        ),
    ] = None,
    subgroup_map: Annotated[
        list[str] | None,
        _table_option("Your word for one of its groups. Repeatable.", metavar="NAME:WORD=GROUP"),
    ] = None,
    birads_column: Annotated[
        str | None, _table_option("It holds the radiologist's BI-RADS category.")
    ] = None,
    patient_pattern: Annotated[
        str | None,
        _image_option("Finds the patient id, as its first group, in a file's name or path.", metavar="REGEX"),
    ] = None,
    exam_pattern: Annotated[str | None, _image_option("The same for the exam.", metavar="REGEX")] = None,
    crop: Annotated[
        str | None,
        _image_option("auto, header or none, or a box in pixels as LEFT,TOP,RIGHT,BOTTOM.", metavar="HOW"),
    ] = None,
    masks: Annotated[
        str | None,
        _image_option("What masks outline. With 'none' they are not used.", metavar="lesions|none"),
    ] = None,
    keep: Annotated[
        list[str] | None, _image_option("Use doppler, dual or drawings too. Repeatable.", metavar="KIND")
    ] = None,
) -> None:
    """Write site.yaml for an export, then check it. What is left out is worked out from the export."""
    from fedward.intake.check import init_site

    init_site(
        site_dir,
        data_dir,
        classes=[name.strip() for name in classes.split(",")],
        labels=labels,
        sheet=sheet,
        encoding=encoding,
        label_column=label_column,
        label_map=_parse_label_map(label_map or []) or None,
        image_column=image_column,
        exam_column=exam_column,
        patient_column=patient_column,
        side_column=side_column,
        date_column=date_column,
        date_order=date_order,
        max_days=max_days,
        where=_parse_where(where or []) or None,
        subgroups=subgroups,
        subgroup_columns=dict(
            _pair(it, "--subgroup-column", "age=Edad", last=False) for it in subgroup_columns or []
        )
        or None,
        subgroup_map=_parse_subgroup_map(subgroup_map or []) or None,
        birads_column=birads_column,
        patient_pattern=patient_pattern,
        exam_pattern=exam_pattern,
        crop=crop.split(",") if crop and "," in crop else crop,
        masks=masks,
        keep=keep,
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
    site: Annotated[Path | None, typer.Option(help="A site folder, whose 'crop' setting applies.")] = None,
    model: Annotated[Path | None, typer.Option(help="A model's folder, whose reader applies.")] = None,
) -> None:
    """Save an image as it is decoded and cropped, before resizing, and say what the crop was."""
    from PIL import Image, PngImagePlugin

    from fedward.config.reader_versions import READER
    from fedward.intake.check_summary import CROPS
    from fedward.intake.images.reader import read_scan
    from fedward.intake.images.scan import reading_at
    from fedward.storage.files import atomic_path, has_mark
    from fedward.storage.model_folder import read_card, require_model

    scan = read_scan(image, reading_at(site, read_card(require_model(model)).reader if model else READER))
    grey, (height, width) = scan.image, scan.picture.frame.shape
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
    if scan.box:
        typer.echo(f"Cropped from {width}x{height} to {list(scan.box)}, the box {CROPS[scan.cropped_by]}.")
    else:
        typer.echo("It is not cropped.")
    if scan.not_a_scan:
        typer.echo(f"A check would set it aside as {scan.not_a_scan}.")


@app.command()
def harmonise(
    site_dir: SiteDir, model_dir: Annotated[Path, typer.Argument(help="A harmonised model's folder.")]
) -> None:
    """Fit this hospital's translator for a model that was trained without it. Nothing leaves."""
    from fedward.harmonisation.joining import fit_own_translator

    translation, page = fit_own_translator(site_dir, model_dir)
    if translation.reason:
        typer.echo(f"This site keeps its own images: {translation.reason.explanation}.")
    if page and page.exists():
        typer.echo(f"Before and after: {page}")
    typer.echo(f"To predict, add --site {site_dir}")


for command in (
    model_commands.calibrate,
    officer_commands.screen,
    officer_commands.approve,
    officer_commands.ledger,
):
    app.command()(command)


def _pair(text: str, option: str, example: str, *, last: bool) -> tuple[str, str]:
    name, sign, value = text.rpartition("=") if last else text.partition("=")
    if not (sign and name.strip()):
        raise InputError(f"{option} {text} is incomplete. Write it as in '{option} {example}'.")
    return name.strip(), value.strip()


def _parse_label_map(pairs: list[str]) -> dict[str, str]:
    words: dict[str, str] = {}
    for word, name in (_pair(text, "--label-map", "fibroadenoma=benign", last=True) for text in pairs):
        if words.setdefault(word, name) != name:
            raise InputError(f"--label-map sends {word!r} to two classes. Keep one.")
    return words


def _parse_subgroup_map(pairs: list[str]) -> dict[str, dict[str, str]]:
    groups: dict[str, dict[str, str]] = {}
    for text in pairs:
        key, group = _pair(text, "--subgroup-map", "density:A=fatty", last=True)
        name, colon, word = map(str.strip, key.partition(":"))
        if not colon or groups.setdefault(name, {}).setdefault(word, group) != group:
            raise InputError(f"Cannot use --subgroup-map {text}. Give each word once, as in density:A=fatty.")
    return groups


def _parse_where(pairs: list[str]) -> dict[str, list[str]]:
    """Several values for one column are alternatives."""
    wanted: dict[str, list[str]] = {}
    for column, value in (_pair(text, "--where", "view=PA", last=False) for text in pairs):
        wanted.setdefault(column, []).append(value)
    return wanted


def _print_summary(summary: CheckSummary) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a hospital's words may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    for role, choice in summary.choices.items():
        typer.echo(f"{role}: {choice}")
    typer.echo()
    steps = [(summary.files, "files found"), *((-n, step) for step, n in summary.flow.items())]
    for count, step in [*steps, (summary.used, "images used")]:
        typer.echo(f"{count:>8,}  {step}")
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
    typer.echo(summary.verdict)
