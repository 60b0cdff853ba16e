"""The `synthetic` section of a study: generators, screening and the server's step."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from fedward.config.settings import Backbone, Settings, added_key


class DitConfig(Settings):
    patch: Literal[2, 4, 8, 16] = 8
    width: int = Field(96, ge=32, le=1152, multiple_of=32)
    depth: int = Field(4, ge=1, le=28)
    learning_rate: PositiveFloat = 2e-3
    sampling_steps: int = Field(8, ge=1, le=250)
    standardise: bool = False
    mixed_precision: bool = True
    guidance: float = Field(1.0, ge=1, le=10)


class GeneratorConfig(Settings):
    kind: Literal["dit", "dcgan"] = "dit"
    image_size: Literal[32, 64, 128, 256] = 64
    conditioning: Literal["none", "mask"] = "mask"
    use_validation: bool = False
    epochs: PositiveInt = 500
    max_steps: PositiveInt | None = 1200
    batch_size: int = Field(16, ge=2)
    rounds: PositiveInt = 10
    width: int = Field(16, ge=2, le=128)
    one_per_class: bool = False
    learning_rate: PositiveFloat = 5e-4
    dit: DitConfig = DitConfig()


class ScreenConfig(Settings):
    """How good samples must be. The copy test is the hospital's own, and no study can loosen it."""

    backbone: Backbone = "resnet18.a1_in1k"
    image_size: int = Field(128, ge=16, le=1024)
    max_distance: PositiveFloat = 0.95
    min_variety: float = Field(0.2, ge=0, le=1)


class PhantomConfig(Settings):
    """The server's training on phantoms before round one. It does not depend on the study's seed or split."""

    count: int = Field(2048, ge=32, le=100_000)
    steps: int = Field(400, ge=1, le=100_000)
    seed: NonNegativeInt = 0


class SyntheticConfig(Settings):
    source: Literal["phantom", "sites", "federated", "folder", "none"] = "sites"
    with_phantoms: bool = added_key(False)
    phantom: PhantomConfig = added_key(PhantomConfig())
    folder: str | None = None
    per_class: int = Field(150, ge=1, le=20_000)
    amount: Literal["validated", "fixed"] = "validated"
    step_images: NonNegativeInt = 128
    step_rate: PositiveFloat = 5e-6
    site_share: float = Field(0.0, ge=0, le=0.9)
    generator: GeneratorConfig = GeneratorConfig()
    screen: ScreenConfig = ScreenConfig()

    @model_validator(mode="after")
    def _folder_goes_with_its_source(self) -> Self:
        if (self.source == "folder") != (self.folder is not None):
            raise ValueError("set synthetic.source=folder and synthetic.folder=DIR together.")
        return self

    @model_validator(mode="after")
    def _sites_never_train_on_phantoms(self) -> Self:
        if self.source == "phantom" and self.site_share:
            raise ValueError(
                "site_share mixes a generator's images into the sites' batches, and phantoms would do harm there. "
                "Set synthetic.source=sites as well, or leave site_share out."
            )
        return self

    @property
    def uses_phantoms(self) -> bool:
        return self.source == "phantom" or (self.with_phantoms and self.source != "none")

    @property
    def uses_generator(self) -> bool:
        """Whether the classifier trains on a generator's images."""
        return self.source not in ("phantom", "none")
