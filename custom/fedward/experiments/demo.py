"""The main job, cut down to run in minutes on three generated hospitals."""

from collections.abc import Sequence
from pathlib import Path

from fedward.config.presets import load_study
from fedward.config.study import StudyConfig
from fedward.synthetic.phantom.exports import write_phantom_hospital

SITES = ("phantom-a", "phantom-b", "phantom-c")
SMALLER = (
    "name=phantom-demo",
    "rounds=6",
    "network.members=[]",
    "network.mirror_test=false",
    "network.finds_lesions=false",
    "synthetic.phantom.count=320",
    "synthetic.phantom.steps=80",
    "synthetic.step_images=32",
)


def demo_study(changes: Sequence[str] = ()) -> StudyConfig:
    return load_study("breast-ultrasound", [*SMALLER, *changes])


def phantom_hospitals(folder: Path, names: Sequence[str] = SITES) -> dict[str, Path]:
    return {
        name: write_phantom_hospital(folder / name, index, patients=(96, 84, 72)[index % 3])
        for index, name in enumerate(names)
    }
