"""The calibration and threshold that a hospital has set for one model, in its own site folder."""

from pathlib import Path
from typing import Literal

from fedward.config.settings import Day, Settings, validate
from fedward.metrics.summaries import Decision
from fedward.paths import is_there
from fedward.storage.files import read_json, write_json

FOLDER = "calibrations"


class SiteDecision(Settings):
    format_version: Literal[1] = 1
    decision: Decision
    sensitivity: float  # that was asked for
    patients: int
    day: Day

    def caution(self, positive: str) -> str | None:
        cases, needed = self.decision.cases or 0, self.decision.cases_needed or 0
        if cases >= needed:
            return None
        return (
            f"This site's threshold cannot be relied on to reach {100 * self.sensitivity:g}% sensitivity. That needs "
            f"{needed} {positive} patients who did not train the model, and it had {cases}."
        )


def path_of(site_dir: Path, weights_digest: str) -> Path:
    return site_dir / FOLDER / f"{weights_digest}.json"


def read_site_decision(site_dir: Path, weights_digest: str) -> SiteDecision | None:
    if not is_there(path := path_of(site_dir, weights_digest)):
        return None
    return validate(SiteDecision, read_json(path, format_version=1), source=str(path))


def write_site_decision(site_dir: Path, weights_digest: str, own: SiteDecision) -> None:
    write_json(path_of(site_dir, weights_digest), own.model_dump(mode="json"))
