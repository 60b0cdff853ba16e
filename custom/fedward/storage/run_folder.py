"""The files of a run's folder that outlive the run."""

from pathlib import Path
from typing import Any

from fedward.errors import Damaged, InputError
from fedward.storage import model_folder, packing
from fedward.storage.comparison_plan import PLAN
from fedward.storage.files import has_mark, read_json, require_unused

FORMAT_VERSION = 2
RESULTS = "results.json"  # also the completion record, so it is written last
REPORT = "report.html"
REPORT_FILES = "report-files"  # its tables and figures, one to a file
SAMPLES = "samples.png"
PHANTOMS = "phantoms.png"
RESAMPLES = "resamples.arrays"
SEPARABILITY = "looks.json"
COMPARED = "compared.json"  # the sites that were found to share no picture


def is_completed(folder: Path) -> bool:
    """Whether the study has ended, and its results and its model are whole."""
    try:
        results, model = read_results(folder), folder / "model"
        if results.get("status") != "completed":
            return False
        card = model_folder.read_card(model)
        model_folder.read_weights(model, card)
        if card.harmonisation:
            model_folder.read_pool(model)
    except Damaged:
        return False
    same_model = card.weights_digest == results["weights_digest"]
    return same_model and packing.load(folder / RESAMPLES, packing.Stored) is not None


def has_report(folder: Path) -> bool:
    return (folder / REPORT).is_file() and has_mark(folder / REPORT, b"</html>")


def read_results(folder: Path) -> dict[str, Any]:
    return read_json(folder / RESULTS, format_version=FORMAT_VERSION)


def require_own_outputs(folder: Path) -> None:
    """Raise if a study's files would replace somebody else's."""
    if (folder / PLAN).exists():
        raise InputError(f"{folder} holds a comparison, whose results would be replaced. Give another --out.")
    signs = {
        RESULTS: b'"fedward": "',
        "study.json": b'"members": {',
        f"model/{model_folder.CARD}": b'"fedward": "',
    }
    if not any((folder / name).is_file() and has_mark(folder / name, sign) for name, sign in signs.items()):
        outputs = (
            RESULTS,
            REPORT,
            REPORT_FILES,
            SAMPLES,
            PHANTOMS,
            "study.json",
            "model",
            "tables",
            "checkpoints",
            "stages",
        )
        require_unused(folder, outputs, "Give another --out.")
