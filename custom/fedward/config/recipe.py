"""The `network`, `training` and `strategy` sections of a study."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from fedward.config.settings import Backbone, Fraction, Settings, added_key

MAX_MEMBERS = 8
# An ensemble reads each image at the size of the sites' cache, so that a close-up shows more detail.
ENSEMBLE_INPUT_SIZE = 256


class MemberConfig(Settings):
    """One more network of an ensemble. It classifies the lesion that the lead network has found."""

    backbone: Backbone = "vit_small_patch14_dinov2.lvd142m"
    image_size: int = Field(154, ge=16, le=1024)
    blocks: PositiveInt | Literal["all"] = 6
    omit_stages: NonNegativeInt = 0
    train_blocks: NonNegativeInt | Literal["all"] = 0
    close_up: bool = False


class NetworkConfig(Settings):
    backbone: Backbone = "vit_small_patch14_dinov2.lvd142m"
    pretrained: bool = True
    image_size: int = Field(154, ge=16, le=1024)
    blocks: PositiveInt | Literal["all"] = 6
    head: Literal["mass", "margin", "lesion", "pooled", "probe"] = "margin"
    train_blocks: NonNegativeInt | Literal["all"] = 0
    mirror_test: bool = True
    mixed_precision: bool = True
    keep_proportions: bool = added_key(False)
    omit_stages: int = added_key(0, ge=0)
    finds_lesions: bool = added_key(False)
    members: tuple[MemberConfig, ...] = added_key((), max_length=MAX_MEMBERS)

    @property
    def input_size(self) -> int:
        """The side of the images that the whole model takes."""
        return max(self.image_size, ENSEMBLE_INPUT_SIZE) if self.members else self.image_size

    @property
    def scores_presence(self) -> bool:
        """Only a head that the sites train to score patches can tell whether there is a lesion."""
        return self.finds_lesions and self.head not in ("pooled", "probe")

    @property
    def has_second_stage(self) -> bool:
        return bool(self.members) or self.scores_presence

    @property
    def backbones(self) -> list[str]:
        return [self.backbone, *(member.backbone for member in self.members)]

    def lead(self) -> NetworkConfig:
        """The first network by itself."""
        return self.model_copy(update={"members": (), "finds_lesions": False})

    def of_member(self, member: MemberConfig) -> NetworkConfig:
        return self.lead().model_copy(update=member.model_dump(exclude={"close_up"}))


class TrainingConfig(Settings):
    epochs: PositiveInt = 3
    min_steps: int = added_key(0, ge=0)
    max_steps: int | None = added_key(None, ge=1)
    second_stage: float = added_key(0.33, gt=0, le=0.5)
    batch_size: int = Field(16, ge=2)
    learning_rate: PositiveFloat = 5e-5
    head_rate_factor: PositiveFloat = 80.0
    weight_decay: float = Field(0.01, ge=0, le=1)
    schedule: Literal["cosine", "step"] = "cosine"
    warmup: float = Field(0.08, ge=0, lt=1)
    decay_every: PositiveInt = 30
    augment: Literal["full", "mirror", "none"] = "full"
    views: PositiveInt = 6
    mask_weight: float = Field(1.0, ge=0)
    choose_from_last: Fraction = 0.33


class StrategyConfig(Settings):
    algorithm: Literal["fedavg", "fedprox"] = "fedavg"
    mu: float = Field(0.03, ge=0)
    aggregate: Literal["mean", "median", "trimmed_mean"] = "mean"
    max_counted_images: int | None = added_key(None, ge=1)
    trim: float = Field(0.2, gt=0, lt=0.5)
    server_optimiser: Literal["none", "fedadam"] = "none"
    server_rate: PositiveFloat = 1e-3
