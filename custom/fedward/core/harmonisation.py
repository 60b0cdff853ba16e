"""The `harmonisation` section of a study, and what became of it at one site."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from fedward.core.faults import Reason
from fedward.core.settings import Name, Settings, Share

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


class Translation(Settings):
    """With a `reason`, the site keeps its own images."""

    reason: Reason | None = None
    structure: float | None = None
    auc_before: Share | None = None
    auc_after: Share | None = None
