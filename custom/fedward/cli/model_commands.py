"""Commands for a finished run: its report, predictions and exports."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedward.cli.options import SiteDir, Table, require_table
from fedward.errors import InputError
from fedward.runtime import imports_without_gc

if TYPE_CHECKING:
    from fedward.storage.site_decision import SiteDecision

ModelDir = Annotated[Path, typer.Argument(help="The 'model' folder of a finished run.")]
Site = Annotated[
    Path | None,
    typer.Option(
        help="A site folder, for its crop settings, its patients, its own threshold and a harmonised model's translator."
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
        typer.Option(
            help="The probability from which to call the last class, in place of the model's or the site's."
        ),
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
    if model.own:
        _say_whose(model.own, threshold=threshold is None)
    if threshold is None and (
        caution := model.own.caution(model.classes[1]) if model.own else model.card.caution
    ):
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
    if model.own:
        _say_whose(model.own, threshold=True)
    if model.network.translator:
        typer.echo(
            "It holds this hospital's translator, which learned from real images. Keep it at the hospital."
        )


def calibrate(
    site_dir: SiteDir,
    model_dir: ModelDir,
    sensitivity: Annotated[
        float | None,
        typer.Option(help="What the threshold is to reach, such as 0.95. The default is the study's."),
    ] = None,
    reset: Annotated[bool, typer.Option("--reset", help="Go back to the model's own.")] = False,
) -> None:
    """Set this hospital's own calibration and threshold for a model. Nothing leaves."""
    from fedward.storage import model_folder, site_decision

    if sensitivity is not None and not 0 < sensitivity < 1:
        raise InputError("--sensitivity is a share. Give a number above 0 and below 1, such as 0.95.")
    if reset:
        card = model_folder.read_card(model_folder.require_model(model_dir))
        site_decision.path_of(site_dir, card.weights_digest).unlink(missing_ok=True)
        typer.echo(
            f"This site uses the model's own calibration, and its threshold of {card.decision.threshold:.3f}."
        )
        return
    from fedward.cli.display import warn
    from fedward.inference.own_decision import calibrate_at_home

    own, before, after, cautions = calibrate_at_home(site_dir, model_dir, sensitivity=sensitivity)
    typer.echo(f"On {after.images} images of {own.patients} patients who did not train the model:")
    for name, it in (("The model's own", before), ("This site's", after)):
        typer.echo(
            f"  {name}: sensitivity {it.sensitivity:.0%}, specificity {it.specificity:.0%}, Brier score {it.brier:.3f}"
        )
    typer.echo("The second line was fitted to those same patients, so expect less on new ones.")
    for caution in cautions:
        warn(caution)
    typer.echo(
        f"The threshold is now {own.decision.threshold:.3f}. To use it, predict with --site {site_dir}"
    )


def _say_whose(own: SiteDecision, *, threshold: bool) -> None:
    more = f", and its threshold of {own.decision.threshold:.3f}" * threshold
    typer.echo(f"Used this site's own calibration of {own.day}{more}.")
