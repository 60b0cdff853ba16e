"""The figures by which a site judges a model. Each stands on several patients."""

from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from fedward.core.settings import Settings, Share

RESAMPLES = 1000
MAX_BINS = 200
MAX_WORD = 80
Word = Annotated[str, Field(max_length=MAX_WORD)]


class Bin(Settings):
    """The images whose log-odds lie from `low` up to the next bin."""

    low: float
    logit: float  # their mean
    spread: float = Field(0, ge=0)  # and standard deviation
    probability: Share  # their mean
    negatives: NonNegativeInt
    positives: NonNegativeInt


Bins = Annotated[tuple[Bin, ...], Field(max_length=MAX_BINS)]


class Decision(Settings):
    """From a two-class network's log-odds z to a probability, sigmoid(slope · z + intercept), and a class."""

    slope: float = Field(1.0, gt=0)
    intercept: float = 0.0
    threshold: Share = 0.5
    # What the threshold gives on the validation images, as their bins tell. None if they could not fix one.
    sensitivity: Share | None = None
    specificity: Share | None = None


class Rates(Settings):
    """A figure is None if it is undefined, or would stand on too few patients."""

    auc: Share | None
    auc_interval: tuple[Share, Share] | None
    accuracy: Share
    sensitivity: Share | None = None
    specificity: Share | None = None
    ppv: Share | None = None
    npv: Share | None = None
    brier: float
    images: PositiveInt
    patients: PositiveInt


class Subgroups(Settings):
    cells: dict[Word, Rates]
    withheld: NonNegativeInt  # how many cells; not even their names leave


class SiteFigures(Rates):
    accuracy_at_half: Share  # as the papers give it: of the likeliest class
    calibration_error: Share | None
    per_patient: Rates
    subgroups: dict[Word, Subgroups]
    bins: Bins


class Familiar(Settings):
    """How far a site's validation images lie from their mean in feature space."""

    centre: tuple[float, ...]
    distance: float  # the mean of 1 - cosine
    spread: float = Field(ge=0)  # its standard deviation
