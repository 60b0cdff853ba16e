"""Which of a site's patients train, validate and test: the `split` section of a study."""

from typing import Literal

from pydantic import Field

from fedward.core.settings import Settings

Split = Literal["train", "validation", "test"]


class SplitConfig(Settings):
    seed: int = Field(0, ge=0)
    fold: int = Field(0, ge=0, le=2, description="Which third of the patients is the test set.")
