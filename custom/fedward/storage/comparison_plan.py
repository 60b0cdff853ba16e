"""What a comparison has run: the `comparison.json` in its folder."""

from typing import Literal

from fedward.config.settings import Settings
from fedward.config.study import StudyConfig

PLAN = "comparison.json"
ARM_TITLES = {
    "alone": "Each site alone",
    "alone+synthetic": "Each site alone + synthetic",
    "centralised": "Centralised",
    "centralised+synthetic": "Centralised + synthetic",
    "fedavg": "FedAvg",
    "fedavg+synthetic": "FedAvg + synthetic",
    "fedprox": "FedProx",
    "fedprox+synthetic": "FedProx + synthetic",
    "heavy-synthetic": "FedAvg + heavy synthetic",
    "histogram": "Histogram matching",
    "harmonised": "CCVA-FL",
    "leave-one-out": "Site left out",
    "leave-one-out+synthetic": "Site left out + synthetic",
}

# The yardsticks for a study that starts from phantoms. Each differs from "fedavg+synthetic" in a single respect.
PHANTOM_YARDSTICKS = ("alone+synthetic", "centralised+synthetic", "leave-one-out+synthetic")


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
