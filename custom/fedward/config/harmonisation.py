"""The `harmonisation` section of a study."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from fedward.config.settings import Name, Settings, Share

Method = Literal["none", "histogram", "cyclegan"]


class TranslatorConfig(Settings):
    changes: Literal["tones", "pixels"] = "tones"
    image_size: Literal[32, 64, 128, 256] = 32
    width: int = Field(8, ge=2, le=128)
    blocks: int = Field(1, ge=0, le=12)
    epochs: PositiveInt = 100
    max_steps: PositiveInt | None = 250
    batch_size: int = Field(8, ge=2)
    learning_rate: PositiveFloat = 3e-4
    cycle_weight: float = Field(2.0, ge=0)
    identity_weight: float = Field(0.0, ge=0)


class HarmonisationConfig(Settings):
    method: Method = "none"
    target: Name | None = None
    min_structure: Share = 0.7
    max_auc_drop: Share = 0.02
    translator: TranslatorConfig = TranslatorConfig()

    @property
    def trains_twice(self) -> bool:
        """With translation and without it. A study that accepts any loss of AUC has no use for the second."""
        return self.method != "none" and self.max_auc_drop < 1
