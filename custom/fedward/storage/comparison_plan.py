"""What a comparison has run: the `comparison.json` in its folder."""

from typing import Literal

from fedward.config.settings import Settings
from fedward.config.study import StudyConfig

PLAN = "comparison.json"
ARM_TITLES = {
    "alone": "Each site alone",
    "centralised": "Centralised",
    "fedavg": "FedAvg",
    "fedavg+synthetic": "FedAvg + synthetic",
    "fedprox": "FedProx",
    "fedprox+synthetic": "FedProx + synthetic",
    "heavy-synthetic": "FedAvg + heavy synthetic",
    "histogram": "Histogram matching",
    "harmonised": "CCVA-FL",
    "leave-one-out": "Site left out",
}


class PlannedRun(Settings):
    arm: str
    labels: float | None  # None for the study's own label_fraction
    fold: int
    seed: int
    folder: str  # of the run, under the comparison's
    scored: tuple[str, ...]


class Plan(Settings):
    format_version: Literal[1] = 1
    study: StudyConfig
    own_arm: str
    cells: tuple[PlannedRun, ...]
