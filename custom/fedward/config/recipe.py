"""The `network`, `training` and `strategy` sections of a study."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from fedward.config.settings import Backbone, Fraction, Settings, added_key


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
    finds_lesions: bool = added_key(False)


class TrainingConfig(Settings):
    epochs: PositiveInt = 3
    min_steps: int = added_key(0, ge=0)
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
