"""A study: what is trained and how. It travels with the job and names no hospital path.

Every default is written here, and together they are the `breast-ultrasound` recipe.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from fedward.core.errors import InputError
from fedward.core.settings import Settings
from fedward.core.split import SplitConfig

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]


class NetworkConfig(Settings):
    # No ':' or '/', which would make timm fetch a definition from the internet at each site.
    backbone: str = Field("vit_small_patch14_dinov2.lvd142m", pattern=r"^[\w.-]+$")
    pretrained: bool = True
    image_size: int = Field(154, ge=16, le=1024)
    head: Literal["lesion", "pooled"] = "lesion"
    train_blocks: NonNegativeInt | Literal["all"] = 6
    mirror_test: bool = True


class TrainingConfig(Settings):
    epochs: PositiveInt = 1
    batch_size: int = Field(16, ge=2)
    learning_rate: PositiveFloat = 5e-5
    head_rate_factor: PositiveFloat = 40.0
    weight_decay: float = Field(0.01, ge=0, le=1)
    schedule: Literal["cosine", "step"] = "cosine"
    warmup: float = Field(0.08, ge=0, lt=1)
    decay_every: PositiveInt = 30
    augment: Literal["full", "mirror", "none"] = "full"
    mask_weight: float = Field(1.0, ge=0)


class StrategyConfig(Settings):
    algorithm: Literal["fedavg", "fedprox"] = "fedavg"
    mu: float = Field(0.03, ge=0)
    aggregate: Literal["mean", "median", "trimmed_mean"] = "mean"
    trim: float = Field(0.2, gt=0, lt=0.5)
    server_optimiser: Literal["none", "fedadam"] = "none"
    server_rate: PositiveFloat = 1e-3


class GeneratorConfig(Settings):
    image_size: Literal[32, 64, 128] = 64
    width: int = Field(16, ge=2, le=128)
    conditioning: Literal["none", "mask"] = "mask"
    use_validation: bool = False
    epochs: PositiveInt = 500
    max_steps: PositiveInt | None = 500
    batch_size: int = Field(32, ge=2)
    learning_rate: PositiveFloat = 2e-4


class SyntheticConfig(Settings):
    source: Literal["sites", "folder", "none"] = "sites"
    folder: str | None = None
    per_class: int = Field(150, ge=1, le=20_000)
    step_images: NonNegativeInt = 32
    step_rate: PositiveFloat = 5e-6
    site_share: float = Field(0.0, ge=0, le=0.9)
    generator: GeneratorConfig = GeneratorConfig()

    @model_validator(mode="after")
    def _folder_goes_with_its_source(self) -> Self:
        if (self.source == "folder") != (self.folder is not None):
            raise ValueError("set synthetic.source=folder and synthetic.folder=DIR together.")
        return self


class FederationConfig(Settings):
    """How patient the server is. These may change when a study resumes."""

    quorum: PositiveInt | Literal["majority", "all"] = "majority"
    deadline: PositiveFloat = 3600.0
    generator_deadline: PositiveFloat = 86_400.0
    max_size_ratio: float = Field(100.0, ge=1)

    def sites_needed(self, site_count: int) -> int:
        if isinstance(self.quorum, int):
            return self.quorum
        return site_count if self.quorum == "all" else site_count // 2 + 1


class StudyConfig(Settings):
    format_version: Literal[1] = 1
    name: Name = "study"
    classes: tuple[str, ...] = Field(("benign", "malignant"), min_length=2)
    rounds: PositiveInt = 12
    seed: NonNegativeInt = 0
    split: SplitConfig = SplitConfig()
    network: NetworkConfig = NetworkConfig()
    training: TrainingConfig = TrainingConfig()
    strategy: StrategyConfig = StrategyConfig()
    synthetic: SyntheticConfig = SyntheticConfig()
    federation: FederationConfig = FederationConfig()

    @model_validator(mode="after")
    def _classes_differ(self) -> Self:
        if len({name.casefold() for name in self.classes}) < len(self.classes):
            raise ValueError("classes: name each class once.")
        return self

    def differences(self, earlier: "StudyConfig") -> list[str]:
        """A line for each key that would change the result."""
        old, new = (_flatten(study.model_dump(exclude={"federation"})) for study in (earlier, self))
        return [f"{key} was {old[key]}, now {new[key]}" for key in new if old[key] != new[key]]

    def refuse(self, changes: list[str]) -> None:
        """Raise if anything has changed since the study began."""
        if changes:
            lines = "".join(f"\n  {change}" for change in changes)
            raise InputError(
                f"The study '{self.name}' has changed since it began:{lines}\n"
                "Undo the change, or start a new study: give another --out, and for a server also --set name=NAME."
            )


def _flatten(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in tree.items():
        flat.update(_flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value})
    return flat
