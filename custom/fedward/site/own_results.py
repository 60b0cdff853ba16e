"""What a study leaves in `studies/NAME/` of a site folder. Nothing here is ever sent."""

import csv
import itertools
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedward.config.settings import Settings
from fedward.config.study import StudyConfig
from fedward.errors import Damaged
from fedward.intake.images.cache import Cache
from fedward.intake.site_data import SiteData
from fedward.metrics.lesions import NO_LESION
from fedward.metrics.predictions import Predictions, predicted
from fedward.protocol.messages import Deliver
from fedward.storage import model_folder
from fedward.storage.files import CsvCell, read_json, write_bytes, write_csv, write_json
from fedward.storage.packing import Arrays
from fedward.storage.pages import write_page
from fedward.storage.run_folder import REPORT

FOLDER, RECEIPT, PREDICTIONS, ERRORS = "studies", "receipt.json", "predictions.csv", "errors.html"
# The page shows so many of each kind of error, the worst first. The table has them all.
MOST_SHOWN, PICTURE_SIZE = 200, 256
# The server wrote the report. Nothing later in a page can loosen this, so it runs no script and loads nothing.
INERT = (
    b'<!doctype html><meta charset="utf-8"><meta http-equiv="Content-Security-Policy" '
    b"content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'; form-action 'none'\">\n"
)
_IDS = ("patient", "exam", "side")


class StoredReceipt(Settings):
    format_version: Literal[1] = 1
    weights_digest: str
    results: str | None  # the SHA-256 of the server's results.json. None while the folder is being written.


class PredictedCase(NamedTuple):
    row: int
    ids: dict[str, str]  # the image's path, and what else cohort.csv knows it by
    label: str
    prediction: str
    probability: float  # of the second class, or with more than two, of the predicted one
    outcome: str
    sureness: float  # the probability of its own class


def results_held(site_dir: Path, study: StudyConfig) -> str | None:
    receipt = _receipt(site_dir / FOLDER / study.name)
    return receipt.results if receipt else None


def keep(
    site_dir: Path,
    request: Deliver,
    weights: Arrays,
    pool: Arrays,
    data: SiteData,
    tested: Predictions,
) -> None:
    """`tested` are the predictions for the test split of `data`."""
    folder, digest = site_dir / FOLDER / request.study.name, request.card.weights_digest
    _move_aside(folder, digest)
    write_json(folder / RECEIPT, StoredReceipt(weights_digest=digest, results=None).model_dump())
    model_folder.write_model(folder / "model", request.card, weights, pool)
    write_bytes(folder / REPORT, INERT + request.report.encode())
    classes, cases = (
        request.study.classes,
        _cases(_ids(site_dir, data, request.study.reader), request.study.classes, tested),
    )
    cases = [it._replace(prediction=NO_LESION) if tested.dismissed[it.row] else it for it in cases]
    header = [*cases[0].ids, "split", "label", "prediction", "probability", "outcome"]
    every = [f"probability {name}" for name in classes] * (len(classes) > 2)
    rounded = tested.probabilities[:, : len(every)].round(6).tolist()
    rows: Iterable[list[CsvCell]] = (
        [
            *it.ids.values(),
            "test",
            it.label,
            it.prediction,
            round(it.probability, 6),
            it.outcome,
            *rounded[it.row],
        ]
        for it in cases
    )
    write_csv(folder / PREDICTIONS, [header + every, *rows])
    _write_errors(folder / ERRORS, request, cases, data)
    write_json(folder / RECEIPT, StoredReceipt(weights_digest=digest, results=request.results).model_dump())


def _receipt(folder: Path) -> StoredReceipt | None:
    try:
        return StoredReceipt.model_validate(read_json(folder / RECEIPT, format_version=1))
    except Damaged, ValueError:
        return None


def _move_aside(folder: Path, digest: str) -> None:
    """Another model of the same name is kept as NAME~1, which no study can be called."""
    receipt = _receipt(folder)
    if folder.exists() and not (receipt and receipt.weights_digest == digest):
        names = (folder.with_name(f"{folder.name}~{number}") for number in itertools.count(1))
        folder.rename(next(name for name in names if not name.exists()))


def _cases(names: list[dict[str, str]], classes: tuple[str, ...], tested: Predictions) -> list[PredictedCase]:
    called, two = predicted(tested.probabilities, tested.threshold), len(classes) == 2
    cases = []
    for row, (ids, label, call) in enumerate(zip(names, tested.labels, called, strict=True)):
        wrong = ("missed" if label else "false alarm") if two else "wrong"
        probabilities = tested.probabilities[row].tolist()
        shown, outcome = probabilities[1 if two else call], "correct" if label == call else wrong
        cases.append(
            PredictedCase(row, ids, classes[label], classes[call], shown, outcome, probabilities[label])
        )
    return cases


def _ids(site_dir: Path, data: SiteData, reader: int) -> list[dict[str, str]]:
    """For each image of the test split. Files with the same pixels come in the order of their paths, as in `data`."""
    with (site_dir / "cohort.csv").open(encoding="utf-8", newline="") as file:
        rows = {row["image"]: row for row in csv.DictReader(file) if not row["reason"]}
    columns = [name for name in _IDS if any(row.get(name) for row in rows.values()) or name == "patient"]
    paths = defaultdict(list)
    for path, digest in sorted(Cache(site_dir).pictures(reader).items()):
        # cohort.csv has an apostrophe before a path that starts like a formula.
        if row := rows.get(path) or rows.get(f"'{path}"):
            paths[digest].append({"image": path, **{name: row[name] for name in columns}})
    unknown = dict.fromkeys(["image", *columns], "")
    return [paths[digest].pop(0) if paths[digest] else unknown for digest in data.pictures("test")]


def _write_errors(path: Path, request: Deliver, cases: list[PredictedCase], data: SiteData) -> None:
    worst_first = sorted(cases, key=lambda case: case.sureness)
    outcomes = ("missed", "false alarm") if len(request.study.classes) == 2 else ("wrong",)
    errors = {outcome: [case for case in worst_first if case.outcome == outcome] for outcome in outcomes}
    pictures: NDArray[np.uint8] = data.images("test", size=PICTURE_SIZE).images
    write_page(
        path,
        "fedward.site",
        "errors.html.j2",
        study=request.study,
        decision=request.card.decision,
        cases=cases,
        errors=errors,
        pictures=pictures,
        shown=MOST_SHOWN,
    )
