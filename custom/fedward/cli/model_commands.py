"""Commands for a finished run: its report, predictions and exports."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from fedward.cli.options import Table, require_table
from fedward.errors import InputError
from fedward.runtime import imports_without_gc

ModelDir = Annotated[Path, typer.Argument(help="The 'model' folder of a finished run.")]
Site = Annotated[
    Path | None,
    typer.Option(
        help="A site folder, for its crop settings, its patients and a harmonised model's translator."
    ),
]


class Format(StrEnum):
    onnx = "onnx"
    bundle = "monai-bundle"


class By(StrEnum):
    image = "image"
    exam = "exam"
    patient = "patient"


def report(
    run_dir: Annotated[Path, typer.Argument(help="The --out folder of a run or a comparison.")],
) -> None:
    """Write report.html again from the saved results."""
    from fedward.report.comparison_report import write_comparison
    from fedward.report.run_report import write_report
    from fedward.storage.comparison_plan import PLAN

    typer.echo(f"Report: {(write_comparison if (run_dir / PLAN).exists() else write_report)(run_dir)}")


def predict(
    model_dir: ModelDir,
    paths: Annotated[
        list[Path], typer.Argument(help="PNG, JPEG, BMP, TIFF or DICOM files, or folders of them.")
    ],
    out: Table,
    saliency: Annotated[
        Path | None, typer.Option(help="A folder for overlays of where the model looked.")
    ] = None,
    site: Site = None,
    by: Annotated[
        By | None, typer.Option(help="Give a row for each of these, with its patient, exam and side.")
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option(help="The probability from which to call the last class, in place of the model's."),
    ] = None,
) -> None:
    """Classify images. A file that cannot be read gets an error in its row."""
    require_table(out, f"{by or By.image},probability")
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError("--threshold is a probability. Give a number from 0 to 1, such as 0.2.")
    with imports_without_gc():
        from fedward.intake.images.decoding import start_workers

        start_workers()
        from fedward.cli.display import progress_bars, warn
        from fedward.inference import load_model
        from fedward.inference.batch import predict_to_table

    model = load_model(model_dir, site=site)
    if threshold is not None:
        if len(model.classes) > 2:
            raise InputError("A model of more than two classes has no threshold. Leave --threshold out.")
        model.threshold = threshold
    with progress_bars() as show:
        counts = predict_to_table(
            model, paths, out, saliency=saliency, report=show, by=by.value if by else None, site=site
        )
    if threshold is None and (caution := model.card.caution):
        warn(caution)
    if not counts["predicted"]:
        raise InputError(f"No scan could be read. {out} says why.")
    if counts["unassigned"]:
        problem = (
            f"{counts['unassigned']} images name no {by}, and have no answer. It is taken from DICOM headers. For other "
            "files, check them as a site's export, and give that site's folder as --site."
        )
        if counts["unassigned"] == counts["predicted"]:
            raise InputError(problem)
        warn(problem)
    if counts["unreadable"]:
        warn(f"{counts['unreadable']} files could not be read. The column 'error' says why.")
    if counts["not scans"]:
        warn(
            f"{counts['not scans']} files are not plain scans, and were not classified. The column 'error' says what they are."
        )
    if counts["unfamiliar"]:
        warn(
            f"{counts['unfamiliar']} images are unlike the training data. Do not trust rows marked 'unfamiliar'."
        )
    if counts["masks"]:
        typer.echo(f"Skipped {counts['masks']} masks of other images.")
    typer.echo(f"Predicted {counts['predicted']} images: {out}")


def export(
    model_dir: ModelDir,
    kind: Annotated[Format, typer.Option("--format")],
    out: Annotated[Path, typer.Option(help="The .onnx file, or the bundle's folder.")],
    site: Site = None,
) -> None:
    """Export a model with its preprocessing and calibration."""
    from fedward.inference import load_model
    from fedward.inference.export import export_bundle, export_onnx

    model = load_model(model_dir, site=site)
    (export_onnx if kind == Format.onnx else export_bundle)(model, out)
    typer.echo(f"Saved {out}.")
    if model.network.translator:
        typer.echo(
            "It holds this hospital's translator, which learned from real images. Keep it at the hospital."
        )
