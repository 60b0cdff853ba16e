"""The metrics that a site sends about a model. Each stands on several patients."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from fedward.config.settings import Settings, Share, added_key
from fedward.config.study import Split

RESAMPLES = 1000
MAX_BINS = 200
MAX_WORD = 80
OTHER_REASONS = "other reasons"  # for exclusion, each too rare to name
Word = Annotated[str, Field(max_length=MAX_WORD)]
# How the images of one exam and side become one score. A case then gets the highest of those.
Pooling = Literal["highest", "mean"]


class Bin(Settings):
    """Images of one class with neighbouring scores."""

    logit: float  # the mean of their log-odds
    spread: float = Field(0, ge=0)  # and the standard deviation
    negatives: NonNegativeInt
    positives: NonNegativeInt


Bins = Annotated[tuple[Bin, ...], Field(max_length=MAX_BINS)]


class CalibrationScores(Settings):
    """A site's validation scores. A class with too few patients has no bins."""

    bins: Bins = ()
    cases: float = Field(0, ge=0, le=1e6)  # how many independent positives are in them
    # From a site with too few positives there: those of its validation and training splits together.
    with_training: Bins = ()
    # The patients who have several images of one exam and side, as each rule scores them.
    pooled: dict[Pooling, Bins] = added_key({})
    cancer_patients: int = added_key(0, ge=0, le=10**6)  # the validation patients behind the next
    lesion_floor: float | None = added_key(
        None, le=0
    )  # a rounded lesion score below those of the site's cancers

    @property
    def has_both_classes(self) -> bool:
        return any(one.positives for one in self.bins) and any(one.negatives for one in self.bins)


class Decision(Settings):
    """From a two-class network's log-odds z to a probability, sigmoid(slope · z + intercept), and a class."""

    slope: float = Field(1.0, gt=0)
    intercept: float = 0.0
    threshold: Share = 0.5
    # What the threshold gives on the validation images, as their bins tell. None if there were too few.
    sensitivity: Share | None = None
    specificity: Share | None = None
    # The positive validation patients behind the threshold, and how many its sensitivity takes. None if no
    # sensitivity was asked for, or if release 0.1 chose the threshold. No number is enough for 100%.
    cases: NonNegativeInt | None = None
    cases_needed: PositiveInt | None = None
    pooling: Pooling = added_key("highest")
    no_lesion_below: float | None = added_key(
        None
    )  # in log-odds that there is any lesion. None dismisses nothing.

    @property
    def is_calibrated(self) -> bool:
        return (self.slope, self.intercept) != (1, 0)

    def caution(self, classes: Sequence[str], wanted: float | None) -> str | None:
        """Why new patients cannot be expected to get the sensitivity that the study asked for."""
        if len(classes) > 2 or wanted is None:
            return None
        start = f"The threshold cannot be relied on to reach {100 * wanted:g}% sensitivity"
        if self.cases is None:
            return f"{start}: release 0.1 chose it with no margin for new patients. Train the model again."
        if self.cases_needed is None:
            return (
                f"{start}: no number of patients could show that. Ask for less with evaluation.sensitivity."
            )
        if self.cases >= self.cases_needed:
            return None
        return (
            f"{start}. That needs {self.cases_needed} {classes[1]} patients in the validation splits, or about "
            f"{6 * self.cases_needed} in all, and {self.cases} could be used."
        )


class Metrics(Settings):
    """A figure is None if it is undefined, or would stand on too few patients."""

    auc: Share | None
    auc_interval: tuple[Share, Share] | None
    accuracy: Share
    sensitivity: Share | None = None
    specificity: Share | None = None
    ppv: Share | None = None
    npv: Share | None = None
    sensitivity_interval: tuple[Share, Share] | None = None
    specificity_interval: tuple[Share, Share] | None = None
    ppv_interval: tuple[Share, Share] | None = None
    npv_interval: tuple[Share, Share] | None = None
    positives: NonNegativeInt | None = None  # images, in a study of two classes
    negatives: NonNegativeInt | None = None
    brier: float
    images: PositiveInt
    patients: PositiveInt


class Subgroups(Settings):
    cells: dict[Word, Metrics]
    withheld: NonNegativeInt  # how many cells; not even their names leave


class SplitSize(Settings):
    """Classes are counted in the study's order, or not at all if one has too few patients."""

    images: NonNegativeInt
    patients: NonNegativeInt | None = None
    images_by_class: tuple[NonNegativeInt, ...] | None = None
    patients_by_class: tuple[NonNegativeInt, ...] | None = None  # by each one's last class


class ImageFlow(Settings):
    """From a site's export to the images that it can use."""

    files: NonNegativeInt
    images: NonNegativeInt  # the other files are masks, tables and the like
    excluded: dict[Word, PositiveInt]  # by reason, in fedward's own fixed words
    normal_scans: int = added_key(0, ge=0)  # not among the excluded: the study used them to find lesions


class Biopsies(Settings):
    """Images at BI-RADS 4 and above, and those that the model calls at the threshold that finds as many cancers."""

    positives: PositiveInt
    negatives: PositiveInt
    found: NonNegativeInt  # positives
    benign_by_radiologist: NonNegativeInt
    benign_by_model: NonNegativeInt
    spared_interval: tuple[float, float]  # of the difference between those two


class BesideRadiologist(Settings):
    """On the test images that have a BI-RADS category."""

    images: PositiveInt
    patients: PositiveInt
    model_auc: Share
    model_auc_interval: tuple[Share, Share]
    radiologist_auc: Share
    radiologist_auc_interval: tuple[Share, Share]
    difference_interval: tuple[float, float]  # of the model's AUC less the radiologist's
    biopsies: Biopsies | None


class Dismissals(Settings):
    """How many test images of one kind got the answer "no lesion"."""

    images: PositiveInt
    dismissed: NonNegativeInt
    share: Share


class LesionFinding(Settings):
    """Each part is None if it does not apply, or would stand on too few patients."""

    normal: Dismissals | None = None
    benign: Dismissals | None = None
    malignant: Dismissals | None = None
    dice: Share | None = None
    outlined: PositiveInt | None = None  # the images behind it


class SiteMetrics(Metrics):
    accuracy_at_half: Share  # as the papers give it: of the likeliest class
    calibration_error: Share | None
    per_patient: Metrics
    subgroups: dict[Word, Subgroups]
    bins: Bins
    # Without an id for every image, `patients` counts an image and its duplicates as one.
    patient_ids: bool
    # Whether the site checked, by its own record, that no tested patient helped to train or tune the model.
    held_out: bool
    label_source: Word | None  # the column that held the truth, or that folders did
    splits: dict[Split, SplitSize] = Field(default_factory=dict)  # those that the study used
    flow: ImageFlow | None = None
    reference_standard: str = added_key("", max_length=200)  # in the site's words
    lesions: LesionFinding | None = added_key(None)
    per_exam: Metrics | None = added_key(None)
    declared_subgroups: dict[Word, Subgroups] = added_key({})  # those of the study that the site maps
    radiologist: BesideRadiologist | None = added_key(None)


class Distances(Settings):
    """How far a site's validation images lie from a point in feature space."""

    distance: float  # the mean of 1 - cosine
    spread: float = Field(ge=0)  # its standard deviation


class FeatureStats(Distances):
    """The point is the model's `reference`. Only a model from release 0.1 has a centre for each site."""

    centre: tuple[float, ...] | None = None
