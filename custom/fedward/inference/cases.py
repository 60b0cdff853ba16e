"""One answer for each exam or patient, by the rule that the report's figures for each patient use."""

import csv
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from fedward.config.site_settings import load_site_config
from fedward.inference.model import Model, Prediction
from fedward.metrics.lesions import NO_LESION
from fedward.metrics.pooling import numbered, pool
from fedward.metrics.predictions import predicted
from fedward.paths import is_there
from fedward.storage.files import CsvCell

Unit = Literal["exam", "patient"]


class CaseKeys(NamedTuple):
    """Whose an image is. Each is '' where it is unknown."""

    patient: str
    exam: str
    side: str
    issuer: str = ""  # two hospitals may give one id to different people


def known_at(site_dir: Path | None) -> dict[Path, CaseKeys]:
    """What a site's last check found out about the files of its export, from tables and folders too."""
    if site_dir is None or not is_there(site_dir / "cohort.csv"):
        return {}
    export = load_site_config(site_dir).data_dir(site_dir)
    with (site_dir / "cohort.csv").open(encoding="utf-8", newline="") as file:
        return {
            export / row["image"]: CaseKeys(row["patient"], row.get("exam", ""), row.get("side", ""))
            for row in csv.DictReader(file)
            if row["patient"] or row.get("exam")
        }


def keys_of(one: Prediction, known: Mapping[Path, CaseKeys]) -> CaseKeys:
    header = one.header
    own = CaseKeys(header.patient, header.accession or header.study, header.side, header.issuer)
    found = known.get(one.path.resolve())
    return found._replace(issuer=header.issuer) if found else own


def case_rows(
    model: Model, images: Iterable[tuple[str, CaseKeys, Prediction]], unit: Unit
) -> list[list[CsvCell]]:
    """With the header first. An image is given by its name. One that belongs to no known case keeps a row of its own."""
    cases: dict[tuple[str, ...], list[tuple[str, CaseKeys, Prediction]]] = defaultdict(list)
    for name, keys, one in images:
        case = (keys.issuer, keys.patient, keys.exam) if unit == "exam" else (keys.issuer, keys.patient)
        if getattr(keys, unit) or one.is_scan:
            cases[case if getattr(keys, unit) else (name,)].append((name, keys, one))
    rows: list[list[CsvCell]] = [
        [
            unit,
            "probability",
            "prediction",
            "error",
            "unfamiliar",
            "exam" if unit == "patient" else "patient",
            "side",
            "images",
        ]
    ]
    for members in cases.values():
        names, whose, results = zip(*members, strict=True)
        own, other, side = (
            " / ".join(dict.fromkeys(filter(None, (getattr(it, key) for it in whose))))
            for key in (unit, str(rows[0][5]), "side")
        )
        used = [one for one in results if not one.error]
        views = [(keys.exam, keys.side) for keys, one in zip(whose, results, strict=True) if not one.error]
        answer: Sequence[CsvCell] = _pooled(model, used, views) if used and own else (None, None)
        flags = {one.unfamiliar for one in used}
        unfamiliar = "yes" if True in flags else "no" if False in flags else ""
        error = _error(names, results) if own else f"{names[0]} names no {unit}"
        rows.append([own, *answer, error, unfamiliar, other, side, str(len(used))])
    return rows


def _pooled(
    model: Model, images: Sequence[Prediction], views: Sequence[tuple[str, str]]
) -> tuple[float, str]:
    probabilities = np.array([list(one.probabilities.values()) for one in images])
    dismissed = [one.prediction == NO_LESION for one in images]
    pooled = pool(
        probabilities, np.zeros(len(images), np.int64), numbered(views), model.decision.pooling, dismissed
    )
    label = predicted(pooled, model.threshold)[0]
    answer = NO_LESION if all(dismissed) else model.classes[label]
    return float(pooled[0, 1 if len(model.classes) == 2 else label]), answer


def _error(names: Sequence[str], results: Sequence[Prediction]) -> str:
    """A scan that could not be read might have been the suspicious one. A report page is no loss."""
    if unread := [name for name, one in zip(names, results, strict=True) if one.error and one.is_scan]:
        return f"the answer lacks {len(unread)} files that could not be read, such as {unread[0]}"
    return "no plain scan" if all(one.error for one in results) else ""
