"""What a hospital lets leave, and its privacy budget: the `release` and `privacy` sections of site.yaml."""

from typing import Literal, get_args

from pydantic import Field, PositiveFloat, PositiveInt

from fedward.config.settings import Settings

ReleaseKind = Literal["classifier_weights", "generator_weights", "synthetic_images", "metrics"]
# What shows or draws pictures. Differential privacy covers neither, and a site can take part without them.
PICTURE_KINDS: frozenset[ReleaseKind] = frozenset({"generator_weights", "synthetic_images"})


class ReleasePolicy(Settings):
    """Anything unlisted stays. No job can override it."""

    allow: tuple[ReleaseKind, ...] = ("classifier_weights", "synthetic_images", "metrics")
    min_patients: int = Field(5, ge=1, description="The fewest patients behind any release.")
    review_studies: bool = Field(True, description="In a deployment, each study waits for `site approve`.")
    approval_days: int = Field(90, ge=1, le=3650, description="How long the approval of a study holds.")
    review_images: bool = Field(
        True, description="In a deployment, synthetic images wait for `site approve`."
    )


# For whoever holds all the data on one machine.
OPEN_POLICY = ReleasePolicy(allow=get_args(ReleaseKind), min_patients=1)


class Budget(Settings):
    """All the differential privacy that this site's patients may lose, over every study."""

    epsilon: float = Field(ge=0.1, le=1000)
    delta: float = Field(1e-5, gt=0, le=0.01)
    per_study: float | None = Field(None, ge=0.1, le=1000, description="The most that one study may spend.")


class Spend(Settings):
    """Steps of the Gaussian mechanism on Poisson samples of patients."""

    noise: PositiveFloat  # its standard deviation, over the clipping norm
    rate: float = Field(gt=0, le=1)
    steps: PositiveInt
