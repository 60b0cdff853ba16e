"""A study: what is trained and how. It travels with the job and names no hospital path.

Every default is written here. A preset holds only what differs from them.
"""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from fedward.config.harmonisation import HarmonisationConfig
from fedward.config.reader_versions import READER, ReaderVersion
from fedward.config.recipe import NetworkConfig, StrategyConfig, TrainingConfig
from fedward.config.settings import Day, Digest, Fraction, Name, Settings, added_key
from fedward.config.subgroups import Groups
from fedward.config.synthetic import SyntheticConfig
from fedward.errors import InputError

Split = Literal["train", "validation", "test"]


class SplitConfig(Settings):
    seed: int = Field(0, ge=0)
    fold: int = Field(0, ge=0, le=2, description="Which third of the patients is the test set.")
    test_after: Day | None = added_key(None)  # the test set is then the patients first scanned after this day


class Ancestor(Settings):
    """A model that a study continues, or one that this model continued in its turn."""

    name: Name  # of its study
    weights_digest: Digest
    cohorts: dict[str, Digest]  # of the sites that trained it
    split: SplitConfig
    private: bool  # its study asked every site for differential privacy


# In a comparison's centralised arm, the one site that trains. It holds the others' images.
CENTRALISED = "centralised"
PHANTOM_CLASSES = ("benign", "malignant")


class PrivacyConfig(Settings):
    """A hospital's budget applies whatever this says."""

    epsilon: float | None = Field(None, ge=0.1, le=1000)
    clip: PositiveFloat = 1.0


class EvaluationConfig(Settings):
    sensitivity: float | None = Field(0.9, gt=0, le=1)
    min_cell: PositiveInt = 5
    only: tuple[Name, ...] = ()
    images: Literal["all", "test", "new"] = "all"
    after: Day | None = added_key(None)
    subgroups: dict[Name, Groups] = added_key({}, max_length=12)
    model: Digest | None = None  # the weights that an evaluation job tests
    # Where this machine has the model that is tested or continued. It never travels.
    model_folder: Path | None = Field(None, exclude=True)

    @property
    def of_later_patients(self) -> bool:
        return self.images == "new" or self.after is not None

    @model_validator(mode="after")
    def _later_than_a_model(self) -> Self:
        if self.of_later_patients and not self.model:
            raise ValueError(
                "images=new and after test a finished model, so give its folder as the study. "
                "To train on earlier patients and test on later ones, set split.test_after."
            )
        return self


class FederationConfig(Settings):
    """How patient the server is. These may change when a study resumes."""

    quorum: PositiveInt | Literal["majority", "all"] = "majority"
    deadline: PositiveFloat = 3600.0
    generator_deadline: PositiveFloat = 86_400.0
    approval_deadline: PositiveFloat = 604_800.0
    max_size_ratio: float = Field(100.0, ge=1)

    def sites_needed(self, site_count: int) -> int:
        if isinstance(self.quorum, int):
            return self.quorum
        return site_count if self.quorum == "all" else site_count // 2 + 1


class StudyConfig(Settings):
    format_version: Literal[1] = 1
    name: Name = "study"
    purpose: str = added_key("", max_length=1000)  # for the hospitals' officers
    # Set by fedward for a study or a model of release 0.1, whose key must not change with it.
    reader: ReaderVersion = added_key(READER)
    classes: tuple[str, ...] = Field(("benign", "malignant"), min_length=2)
    # The user gives a model's folder. `open_study` puts its digest here, and its ancestors in `lineage`, oldest first.
    start_from: str | None = added_key(None, min_length=1)
    lineage: tuple[Ancestor, ...] = added_key((), max_length=1000)
    rounds: NonNegativeInt = 12
    seed: NonNegativeInt = 0
    split: SplitConfig = SplitConfig()
    label_fraction: Fraction | dict[Name, Fraction] = 1.0
    network: NetworkConfig = NetworkConfig()
    training: TrainingConfig = TrainingConfig()
    strategy: StrategyConfig = StrategyConfig()
    synthetic: SyntheticConfig = SyntheticConfig()
    harmonisation: HarmonisationConfig = HarmonisationConfig()
    privacy: PrivacyConfig = PrivacyConfig()
    evaluation: EvaluationConfig = EvaluationConfig()
    federation: FederationConfig = FederationConfig()

    @model_validator(mode="after")
    def _classes_differ(self) -> Self:
        if len({name.casefold() for name in self.classes}) < len(self.classes):
            raise ValueError("classes: name each class once.")
        return self

    @model_validator(mode="after")
    def _harmonisation_has_its_pool(self) -> Self:
        if self.harmonised and self.synthetic.source not in ("phantom", "sites", "none"):
            raise ValueError(
                "harmonisation takes its pool from one site. Set synthetic.source to phantom, sites or none."
            )
        if self.harmonised and self.privacy.epsilon:
            raise ValueError(
                "privacy.epsilon does not cover harmonisation's generators. Choose one of the two."
            )
        return self

    @model_validator(mode="after")
    def _phantoms_fit(self) -> Self:
        phantoms, probe = self.synthetic.uses_phantoms, self.network.head == "probe"
        uncovered = len(self.classes) > len(PHANTOM_CLASSES)
        if phantoms and not self.has_phantom_classes:
            raise ValueError(
                "phantoms show benign and malignant breast masses, and classes lacks one of those words. "
                "Name both, or set synthetic.source to sites or none."
            )
        if not self.rounds and not self.start_from and (not phantoms or uncovered):
            raise ValueError(
                "rounds=0 tests what the phantoms alone have taught, so it needs synthetic.source=phantom, "
                "and no classes but benign and malignant. Otherwise set rounds to 1 or more."
            )
        if probe and (
            self.synthetic.source != "phantom"
            or uncovered
            or self.network.train_blocks
            or not self.privacy.epsilon
        ):
            raise ValueError(
                "network.head=probe needs synthetic.source=phantom, a privacy.epsilon, network.train_blocks=0, "
                "and no classes but benign and malignant."
            )
        if phantoms and self.privacy.epsilon and not probe:
            raise ValueError(
                "privacy.epsilon would drown this recipe in noise. "
                "Use the preset breast-ultrasound-private, which takes any privacy.epsilon."
            )
        if self.privacy.epsilon and self.network.has_second_stage:
            raise ValueError(
                "privacy.epsilon does not cover an ensemble or the finder of presence. Use the preset "
                "breast-ultrasound-private, or set network.members=[] and network.finds_lesions=false."
            )
        return self

    @property
    def has_phantom_classes(self) -> bool:
        return set(PHANTOM_CLASSES) <= {name.casefold() for name in self.classes}

    @property
    def is_benign_or_malignant(self) -> bool:
        """The question that BI-RADS answers too."""
        return tuple(name.casefold() for name in self.classes) == PHANTOM_CLASSES

    @property
    def may_dismiss(self) -> bool:
        """Whether the model may answer that there is no lesion."""
        return self.network.scores_presence and self.is_benign_or_malignant

    @property
    def outlines_lesions(self) -> bool:
        """Other heads' patch scores may be mere attention."""
        return self.network.scores_presence or (
            self.synthetic.uses_phantoms and self.network.head != "pooled"
        )

    @property
    def key(self) -> str:
        """Changes with every key that would change the result."""
        return hashlib.sha256(self.model_dump_json(exclude={"federation", "reader"}).encode()).hexdigest()

    @property
    def harmonised(self) -> bool:
        return self.harmonisation.method != "none"

    @property
    def screen_network(self) -> NetworkConfig:
        """Whose features judge synthetic images."""
        screen = self.synthetic.screen
        # Random features would judge nothing. Only timm's toy networks, which are for smoke tests, may go without.
        pretrained = self.network.pretrained or not screen.backbone.startswith("test_")
        return NetworkConfig(
            backbone=screen.backbone,
            pretrained=pretrained,
            image_size=screen.image_size,
            blocks="all",
            head="pooled",
            train_blocks=0,
        )

    def trains_at(self, site: str) -> bool:
        return self.evaluation.model is None and site not in self.evaluation.only

    def labelled_at(self, site: str) -> float:
        return (
            self.label_fraction.get(site, 1.0)
            if isinstance(self.label_fraction, dict)
            else self.label_fraction
        )

    def check_sites(self, sites: Sequence[str]) -> None:
        """Raise if a key names a site that is not among these."""
        if self.evaluation.model:  # its keys name the sites that trained it
            return
        named = {
            "evaluation.only": self.evaluation.only,
            "harmonisation.target": [self.harmonisation.target] if self.harmonisation.target else [],
            "label_fraction": self.label_fraction if isinstance(self.label_fraction, dict) else [],
        }
        for key, names in named.items():
            if unknown := [name for name in names if name not in sites]:
                raise InputError(f"{key} names {', '.join(unknown)}, and the sites are {', '.join(sites)}.")
        if not any(map(self.trains_at, sites)):
            raise InputError("evaluation.only names every site, so none would train. Leave one out of it.")
        if self.harmonisation.target in self.evaluation.only:
            raise InputError("harmonisation.target only evaluates. Name a site that trains.")

    def differences(self, earlier: StudyConfig) -> list[str]:
        """A line for each key that would change the result."""
        old, new = (_flatten(study.model_dump(exclude={"federation", "reader"})) for study in (earlier, self))
        pairs = {k: (_setting(earlier, old, k), _setting(self, new, k)) for k in new | old}
        return [f"{k} was {was}, now {now}" for k, (was, now) in pairs.items() if was != now]

    def refuse(self, changes: list[str]) -> None:
        """Raise if anything has changed since the study began."""
        if changes:
            lines = "".join(f"\n  {change}" for change in changes)
            raise InputError(
                f"The study '{self.name}' has changed since it began:{lines}\n"
                "Undo the change, or start a new study: give another --out, and for a server also --set name=NAME."
            )


def _setting(study: StudyConfig, written: dict[str, Any], key: str) -> Any:
    """An added key is not written out while it has its default."""
    with suppress(AttributeError):
        return written[key] if key in written else attrgetter(key)(study)
    return None


def _flatten(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in tree.items():
        flat.update(_flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value})
    return flat
