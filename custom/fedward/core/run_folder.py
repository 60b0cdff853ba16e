"""The files of a run's folder that outlive the run."""

from pathlib import Path
from typing import Any

from fedward.core import model_folder
from fedward.core.storage import read_json

FORMAT_VERSION = 1
RESULTS = "results.json"  # also the completion record, so it is written last
REPORT = "report.html"
SAMPLES = "samples.png"
RESAMPLES = "resamples.arrays"
LOOKS = "looks.json"


def is_completed(folder: Path) -> bool:
    model_is_whole = all(
        (folder / "model" / name).exists() for name in (model_folder.CARD, model_folder.WEIGHTS)
    )
    return model_is_whole and (folder / RESULTS).exists() and read_results(folder)["status"] == "completed"


def read_results(folder: Path) -> dict[str, Any]:
    return read_json(folder / RESULTS, format_version=FORMAT_VERSION)
