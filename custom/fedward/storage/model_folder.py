"""A finished model's folder: all that prediction, export and an evaluation job need."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import safetensors.numpy
from pydantic import Field, ValidationError
from safetensors import SafetensorError

from fedward import __version__
from fedward.config.presets import PRESETS, build_study, load_study
from fedward.config.reader_versions import FIRST_READER, READER, ReaderVersion
from fedward.config.settings import Digest, Settings
from fedward.config.study import StudyConfig
from fedward.errors import Damaged, InputError
from fedward.metrics.summaries import Decision, FeatureStats
from fedward.storage import packing
from fedward.storage.files import read_json, write_bytes, write_json
from fedward.storage.packing import Arrays, digest

CARD, WEIGHTS, POOL = FILES = "model.json", "weights.safetensors", "pool.arrays"
PREPROCESSING = (
    "8-bit grey, upright, cropped to the scan as the reader of this version does; resized with Pillow's bilinear "
    "filter to 256 x 256, then to network.image_size, or with network.keep_proportions to fit within it, centred "
    "across at the top and padded with black; divided by 255; normalised with the backbone's mean and standard deviation"
)


class HarmonisationTarget(Settings):
    """The site whose images a harmonised model expects all others to resemble."""

    translator_id: Digest = Field(alias="key")
    target_site: str


class ModelCard(Settings):
    format_version: Literal[1, 2, 3] = 3
    fedward: str = __version__
    study: StudyConfig
    round: int
    weights_digest: Digest
    preprocessing: str = PREPROCESSING
    reader: ReaderVersion = READER
    decision: Decision
    harmonisation: HarmonisationTarget | None = Field(alias="look")
    cohorts: dict[str, Digest]  # of the sites that trained it
    familiar: tuple[FeatureStats, ...]
    reference: tuple[float, ...] = ()  # the mean embedding of drawn speckle

    @property
    def caution(self) -> str | None:
        return self.decision.caution(self.study.classes, self.study.evaluation.sensitivity)


def write_model(folder: Path, card: ModelCard, weights: Arrays, pool: Arrays) -> None:
    """Only a harmonised model keeps the pool, from which a later hospital can fit its translator."""
    write_bytes(folder / WEIGHTS, safetensors.numpy.save(weights))
    if card.harmonisation:
        packing.save(folder / POOL, packing.Stored(arrays=pool))
    write_json(folder / CARD, card.model_dump(mode="json", by_alias=True))


def find_model(folder: Path) -> Path | None:
    """The folder itself, or the one in a run's folder."""
    return next((path for path in (folder, folder / "model") if (path / CARD).is_file()), None)


def require_model(folder: Path) -> Path:
    if found := find_model(folder):
        return found
    raise InputError(f"{folder} holds no {CARD}. Give the 'model' folder of a finished run.")


def read_card(folder: Path) -> ModelCard:
    content = read_json(folder / CARD, format_version=3)
    try:
        # Earlier formats name no reader, because there was only one.
        card = ModelCard.model_validate({"reader": FIRST_READER} | content)
    except ValidationError:
        raise Damaged(f"{folder / CARD} is damaged. Copy the folder again.") from None
    return card.model_copy(update={"study": card.study.model_copy(update={"reader": card.reader})})


def read_weights(folder: Path, card: ModelCard) -> Arrays:
    try:
        weights = safetensors.numpy.load_file(folder / WEIGHTS)
    except (OSError, SafetensorError):
        weights = {}
    if digest(weights) != card.weights_digest:
        raise Damaged(f"{folder / WEIGHTS} is missing, damaged or another model's. Copy the folder again.")
    return weights


def read_pool(folder: Path) -> Arrays:
    if stored := packing.load(folder / POOL, packing.Stored):
        return stored.arrays
    raise Damaged(f"{folder / POOL} is missing or damaged. Copy the folder again.")


def open_study(study: str, changes: Sequence[str] = ()) -> StudyConfig:
    """A preset, a study file, or a model's folder, which gives a study that only tests that model."""
    folder = None if study in PRESETS else find_model(Path(study))
    return _evaluation_of(folder, changes) if folder else load_study(study, changes)


def _evaluation_of(folder: Path, changes: Sequence[str]) -> StudyConfig:
    free = ("name=", "purpose=", "federation.", "evaluation.images=", "evaluation.min_cell=")
    if fixed := [change for change in changes if not change.startswith(free)]:
        raise InputError(f"--set {fixed[0]} cannot change a finished model. Leave it out.")
    card = read_card(folder)
    content = card.study.model_dump(mode="json", exclude={"federation", "purpose"})
    content["name"] = f"{card.study.name[:53]}-evaluation"
    content["evaluation"] |= {"only": [], "images": "all", "model": card.weights_digest}
    content["evaluation"]["model_folder"] = folder.resolve()
    return build_study(content, changes, source=f"the evaluation of {folder}")
