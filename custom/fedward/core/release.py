"""What a hospital lets leave: the `release` section of its site.yaml."""

from typing import Literal

from pydantic import Field

from fedward.core.settings import Settings

ReleaseKind = Literal["classifier_weights", "synthetic_images", "metrics"]


class ReleasePolicy(Settings):
    """Anything unlisted stays. No job can override it."""

    allow: tuple[ReleaseKind, ...] = ("classifier_weights", "synthetic_images", "metrics")
    min_patients: int = Field(5, ge=1, description="The fewest patients behind any release.")
