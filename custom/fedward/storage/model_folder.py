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
from fedward.config.study import Ancestor, StudyConfig
from fedward.errors import Damaged, InputError
from fedward.metrics.summaries import Decision, FeatureStats, Metrics
from fedward.storage import packing
from fedward.storage.files import read_json, write_bytes, write_json
from fedward.storage.packing import Arrays, digest

CARD, WEIGHTS, POOL = FILES = "model.json", "weights.safetensors", "pool.arrays"
_FREE_NETWORK_KEYS = {"train_blocks", "mirror_test", "mixed_precision"}  # a continued model may change these
PREPROCESSING = (
    "8-bit grey, upright, cropped to the scan as the reader of this version does; resized with Pillow's bilinear "
    "filter to 256 x 256, then to network.image_size (an ensemble does that for each network itself), or with network.keep_proportions to fit within it, centred "
    "across at the top and padded with black; divided by 255; normalised with the backbone's mean and standard deviation"
)


class HarmonisationTarget(Settings):
    """The site whose images a harmonised model expects all others to resemble."""

    translator_id: Digest = Field(alias="key")
    target_site: str


class FirstTest(Metrics):
    """At one site, in the study that made the model. Later tests are set beside it."""

    cohort: Digest


class ModelCard(Settings):
    format_version: Literal[1, 2, 3, 4] = 4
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
    first_test: dict[str, FirstTest] = Field(default_factory=dict)

    def as_ancestor(self) -> Ancestor:
        return Ancestor(
            name=self.study.name,
            weights_digest=self.weights_digest,
            cohorts=self.cohorts,
            split=self.study.split,
            private=bool(self.study.privacy.epsilon),
        )

    @property
    def first_tested_on(self) -> dict[str, str]:
        return {site: test.cohort for site, test in self.first_test.items()}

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
    content = read_json(folder / CARD, format_version=4)
    try:
        # Earlier formats name no reader, because there was only one.
        card = ModelCard.model_validate({"reader": FIRST_READER} | content)
    except ValidationError:
        raise Damaged(f"{folder / CARD} is damaged. Copy the folder again.") from None
    return card.model_copy(update={"study": card.study.model_copy(update={"reader": card.reader})})


def read_weights(folder: Path, card: ModelCard) -> Arrays:
    try:
        weights = safetensors.numpy.load_file(folder / WEIGHTS)
    except OSError, SafetensorError:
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
    if folder := None if study in PRESETS else find_model(Path(study)):
        return _evaluation_of(folder, changes)
    config = load_study(study, changes)
    return (
        _continuing(config, require_model(Path(config.start_from).expanduser()), changes)
        if config.start_from
        else config
    )


def _evaluation_of(folder: Path, changes: Sequence[str]) -> StudyConfig:
    keys = ("images=", "after=", "min_cell=", "subgroups=", "subgroups.")
    free = ("name=", "purpose=", "federation.", *(f"evaluation.{key}" for key in keys))
    if fixed := [change for change in changes if not change.startswith(free)]:
        raise InputError(
            f"--set {fixed[0]} cannot change a finished model. Leave it out. "
            f"To train the model further, give a preset as the study, with --set start_from={folder}."
        )
    card = read_card(folder)
    content = card.study.model_dump(mode="json", exclude={"federation", "purpose"})
    content["name"] = f"{card.study.name[:53]}-evaluation"
    content["evaluation"] |= {"only": [], "images": "all", "model": card.weights_digest}
    content["evaluation"]["model_folder"] = folder.resolve()
    return build_study(content, changes, source=f"the evaluation of {folder}")


def _continuing(study: StudyConfig, folder: Path, changes: Sequence[str]) -> StudyConfig:
    """The study with the model's lineage and its network, whose weights would fit no other."""
    card = read_card(folder)
    earlier, content = card.study, study.model_dump(mode="json", exclude_unset=True)
    if [name.casefold() for name in study.classes] != [name.casefold() for name in earlier.classes]:
        raise InputError(
            f"The model in {folder} tells {' from '.join(earlier.classes)}, and the study's classes are "
            f"{', '.join(study.classes)}. Give the same classes in the same order, or leave start_from out."
        )
    if (study.network.head == "probe") != (earlier.network.head == "probe"):
        raise InputError(
            "The preset breast-ultrasound-private can continue only its own models, and no other preset can continue "
            f"them. Give the preset that made {folder}, or leave start_from out."
        )
    network = earlier.network.model_copy(update=study.network.model_dump(include=_FREE_NETWORK_KEYS))
    for key, value in network:
        if value != getattr(study.network, key) and any(it.startswith(f"network.{key}=") for it in changes):
            raise InputError(
                f"The model in {folder} has network.{key}={value}, which cannot change. Leave that --set out."
            )
    lineage = (*earlier.lineage, card.as_ancestor())
    content |= {"start_from": card.weights_digest, "lineage": lineage, "network": network.model_dump()}
    content["evaluation"] = content.get("evaluation", {}) | {"model_folder": folder.resolve()}
    if study.name in (it.name for it in lineage):  # a server and the sites know a study by its name
        content["name"] = f"{study.name[:58]}-{len(lineage) + 1}"
    return build_study(content, (), source=f"the study '{study.name}', with the network of {folder}")
